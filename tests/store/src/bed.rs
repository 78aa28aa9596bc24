//! An empty database for one test.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use async_exec_store::{Store, TaskQuery, TaskRecord};
use sqlx::{AnyConnection, AssertSqlSafe, Connection};

use crate::{Kind, Server};

/// A test's database.
pub struct Bed {
    /// Its back end.
    pub kind: Kind,
    /// Where it is.
    pub url: String,
    /// The same, past any pooler.
    direct_url: String,
    /// Its server, unless it shares one with other tests.
    pub server: Option<Server>,
    /// For [`Kind::Memory`].
    memory: Store,
    _dir: tempfile::TempDir,
}

/// An application's own pool. See [`with_pool`](crate::with_pool).
#[derive(Clone)]
#[allow(missing_docs, reason = "they are the products' names")]
pub enum Pool {
    Sqlite(sqlx::SqlitePool),
    #[cfg(feature = "servers")]
    Postgres(sqlx::PgPool),
    #[cfg(feature = "servers")]
    MySql(sqlx::MySqlPool),
}

impl Pool {
    /// Connects as the current set-up needs.
    pub async fn connect(url: &str, size: u32) -> Self {
        Self::open(url, size, crate::Setup::current() == crate::Setup::PgBouncer).await
    }

    /// Behind a pooler its statements have no names, as PgBouncer needs before 1.21, and so are safe
    /// only inside a transaction.
    #[cfg_attr(not(feature = "servers"), expect(unused_variables, reason = "SQLite has no pooler"))]
    async fn open(url: &str, size: u32, is_pooled: bool) -> Self {
        fn options<DB: sqlx::Database>(size: u32) -> sqlx::pool::PoolOptions<DB> {
            sqlx::pool::PoolOptions::new().max_connections(size)
        }
        match url.split(':').next().unwrap() {
            "sqlite" => Self::Sqlite(options(size).connect(url).await.unwrap()),
            #[cfg(feature = "servers")]
            "postgres" => {
                let mut given: sqlx::postgres::PgConnectOptions = url.parse().unwrap();
                if is_pooled {
                    given = given.statement_cache_capacity(0).extra_float_digits(None);
                }
                Self::Postgres(options(size).connect_with(given).await.unwrap())
            }
            #[cfg(feature = "servers")]
            "mysql" => Self::MySql(options(size).connect(url).await.unwrap()),
            scheme => panic!("{scheme} has no pool"),
        }
    }
}

/// Runs a block with a pool of this many connections, of the bed's own database type.
#[macro_export]
macro_rules! with_pool {
    ($bed:expr, $size:expr, |$pool:ident| $body:expr) => {
        match $bed.pool($size).await {
            $crate::Pool::Sqlite($pool) => $body,
            #[cfg(feature = "servers")]
            $crate::Pool::Postgres($pool) => $body,
            #[cfg(feature = "servers")]
            $crate::Pool::MySql($pool) => $body,
        }
    };
}

async fn connect(url: &str) -> AnyConnection {
    sqlx::any::install_default_drivers();
    AnyConnection::connect(url).await.unwrap()
}

impl Bed {
    /// With no tables.
    pub async fn empty(kind: Kind) -> Self {
        static POSTGRES: LazyLock<Server> = LazyLock::new(|| Server::start(Kind::Postgres));
        static MYSQL: LazyLock<Server> = LazyLock::new(|| Server::start(Kind::MySql));
        match kind {
            Kind::Memory | Kind::Sqlite => Self::create(kind, None).await,
            Kind::Postgres => Self::create(kind, Some(&POSTGRES)).await,
            Kind::MySql => Self::create(kind, Some(&MYSQL)).await,
            Kind::Redis => Self::on(Server::start(kind)).await,
        }
    }

    /// Migrated.
    pub async fn new(kind: Kind) -> Self {
        Self::empty(kind).await.migrated().await
    }

    /// Migrated, on a server of its own that the test may crash.
    pub async fn alone(kind: Kind) -> Self {
        match kind {
            Kind::Memory | Kind::Sqlite => Self::new(kind).await,
            _ => Self::on(Server::start(kind)).await.migrated().await,
        }
    }

    /// Migrated, on a server of its own with more on its command line.
    pub async fn with_options(kind: Kind, options: &str) -> Self {
        Self::on(Server::with_options(kind, options)).await.migrated().await
    }

    /// With no tables, on a server that waits for the disk, for measuring.
    pub async fn durable(kind: Kind) -> Self {
        static POSTGRES: LazyLock<Server> = LazyLock::new(|| Server::durable(Kind::Postgres));
        static MYSQL: LazyLock<Server> = LazyLock::new(|| Server::durable(Kind::MySql));
        match kind {
            Kind::Memory | Kind::Sqlite => Self::create(kind, None).await,
            Kind::Postgres => Self::create(kind, Some(&POSTGRES)).await,
            Kind::MySql => Self::create(kind, Some(&MYSQL)).await,
            Kind::Redis => Self::on(Server::durable(kind)).await,
        }
    }

    /// With no tables, on this server.
    pub async fn on(server: Server) -> Self {
        let bed = Self::create(server.kind, Some(&server)).await;
        Self { server: Some(server), ..bed }
    }

    /// Makes the tables.
    pub async fn migrated(self) -> Self {
        self.store().await.migrate().await.unwrap();
        self
    }

    async fn create(kind: Kind, server: Option<&Server>) -> Self {
        static DATABASES: AtomicUsize = AtomicUsize::new(0);

        let dir = tempfile::tempdir().unwrap();
        let name = format!("bed{}", DATABASES.fetch_add(1, Ordering::Relaxed));
        let [url, direct_url] = match kind {
            Kind::Memory => ["sqlite::memory:"; 2].map(String::from),
            Kind::Sqlite => {
                [(); 2].map(|()| format!("sqlite://{}/store.db?mode=rwc", dir.path().display()))
            }
            Kind::Redis => [(); 2].map(|()| server.unwrap().url(&name)),
            Kind::Postgres | Kind::MySql => {
                let server = server.unwrap();
                let system = if kind == Kind::Postgres { "postgres" } else { "mysql" };
                let create = sqlx::raw_sql(AssertSqlSafe(format!("CREATE DATABASE {name}")));
                create.execute(&mut connect(&server.direct_url(system)).await).await.unwrap();
                [server.url(&name), server.direct_url(&name)]
            }
        };
        Self { kind, url, direct_url, server: None, memory: Store::in_memory(), _dir: dir }
    }

    /// A store with connections of its own, as another replica would have, that polls often.
    pub async fn store(&self) -> Store {
        let store = match self.kind {
            Kind::Memory => self.memory.clone(),
            _ => Store::connect(&self.url).await.unwrap(),
        };
        store.poll_interval(Duration::from_millis(50))
    }

    /// An application's pool of up to `size` connections.
    pub async fn pool(&self, size: u32) -> Pool {
        assert_ne!(self.kind, Kind::Memory, "it has no pool");
        Pool::open(&self.url, size, self.url != self.direct_url).await
    }

    /// A connection behind the store's back.
    pub async fn connection(&self) -> AnyConnection {
        assert_ne!(self.kind, Kind::Memory, "it has no back door");
        connect(&self.direct_url).await
    }

    /// A table of what the store in memory lists, so that one query serves every back end.
    async fn copy_of_memory(&self) -> AnyConnection {
        let mut copy = connect(&self.url).await;
        let table = "CREATE TABLE async_exec_task (id, name, state, attempts, crashes)";
        sqlx::raw_sql(table).execute(&mut copy).await.unwrap();
        let tasks = self.memory.list_tasks(TaskQuery::default().limit(1000)).await.unwrap();
        assert!(tasks.len() < 1000, "that is one page");
        let rows = tasks.iter().map(|TaskRecord { id, name, state, attempts, crashes, .. }| {
            format!("({id}, '{name}', lower('{state:?}'), {attempts}, {crashes})")
        });
        if !tasks.is_empty() {
            let insert =
                format!("INSERT INTO async_exec_task VALUES {}", Vec::from_iter(rows).join(","));
            sqlx::raw_sql(AssertSqlSafe(insert)).execute(&mut copy).await.unwrap();
        }
        copy
    }

    /// Runs SQL behind the store's back.
    pub async fn execute(&self, sql: impl Into<String>) {
        let mut connection = self.connection().await;
        sqlx::raw_sql(AssertSqlSafe(sql.into())).execute(&mut connection).await.unwrap();
        connection.close().await.unwrap();
    }

    /// The first column of a query.
    pub async fn numbers(&self, sql: impl Into<String>) -> Vec<i64> {
        let mut connection = match self.kind {
            Kind::Memory => self.copy_of_memory().await,
            _ => self.connection().await,
        };
        let numbers =
            sqlx::query_scalar(AssertSqlSafe(sql.into())).fetch_all(&mut connection).await;
        connection.close().await.unwrap();
        numbers.unwrap()
    }

    /// How many stored tasks meet a condition, whether they have ended or not.
    pub async fn count(&self, condition: &str) -> i64 {
        let both = "id, name, state, attempts, crashes, payload, priority, limit_key, dedup_key";
        let tasks = match self.kind {
            Kind::Memory => "async_exec_task".to_owned(),
            _ => format!(
                "(SELECT {both}, claim_token, lease_until, is_prefetched, needs_slot FROM async_exec_task
                  UNION ALL SELECT {both}, NULL, NULL, NULL, NULL FROM async_exec_ended) AS tasks"
            ),
        };
        self.numbers(format!("SELECT COUNT(*) FROM {tasks} WHERE {condition}")).await[0]
    }

    /// Gives the tasks that meet a condition to a worker that does not exist, until a time in
    /// microseconds. Each has its id for a token.
    pub async fn claim(&self, condition: &str, until: i64) {
        let mut sql = format!(
            "UPDATE async_exec_task SET state = 'running', claim_token = id, lease_until = {until} WHERE {condition}"
        );
        if self.kind == Kind::Postgres {
            sql += &format!(
                "; INSERT INTO async_exec_claim SELECT id, name, ARRAY[id], 1 FROM async_exec_task WHERE {condition}"
            );
        }
        self.execute(sql).await;
    }

    /// Waits until exactly `count` stored tasks meet a condition. It gives up only once their number has
    /// stopped coming closer, so a hang fails and a slow machine does not.
    pub async fn until_count(&self, condition: &str, count: i64) {
        let mut least_gap = u64::MAX;
        while least_gap > 0 {
            let (before, began) = (least_gap, tokio::time::Instant::now());
            crate::until(condition, async || {
                least_gap = least_gap.min(self.count(condition).await.abs_diff(count));
                least_gap == 0 || (least_gap < before && began.elapsed() > crate::PATIENCE / 2)
            })
            .await;
        }
    }

    /// Sends a Redis command, given as words.
    #[cfg(feature = "servers")]
    pub async fn redis<T: async_exec_store::redis::FromRedisValue>(&self, words: &str) -> T {
        self.redis_words(&Vec::from_iter(words.split(' ').map(String::from))).await
    }

    /// The same for words that may hold spaces.
    #[cfg(feature = "servers")]
    pub async fn redis_words<T: async_exec_store::redis::FromRedisValue>(
        &self,
        words: &[String],
    ) -> T {
        use async_exec_store::redis::{Client, Cmd};

        let client = Client::open(&*self.url).unwrap();
        let mut connection = client.get_multiplexed_async_connection().await.unwrap();
        Cmd::new().arg(words).query_async(&mut connection).await.unwrap()
    }
}
