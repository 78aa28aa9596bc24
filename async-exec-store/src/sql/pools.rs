//! Which connection a statement runs on.
//!
//! Enqueueing and inspection use the application's pool. Locks and the worker use a small one of
//! their own with the same options: if tasks held every connection, their leases would run out.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use sqlx::pool::PoolConnection;
use sqlx::{Connection as _, Pool};

use super::connection::{each, wraps};
use super::{Connection, Dialect, Row, Statement};
use crate::error::Result;
use crate::store::{Store, Tuning};

/// For the listener, claims, endings, the heartbeat and job locks.
#[cfg(any(feature = "mysql", feature = "postgres"))]
const OWN_CONNECTIONS: u32 = 5;
const TEST_AFTER_IDLE: Duration = Duration::from_millis(250);
const MAX_RACES: usize = 3;

pub(crate) enum Database {
    #[cfg(feature = "sqlite")]
    Sqlite(Pools<sqlx::Sqlite>),
    #[cfg(feature = "postgres")]
    Postgres(Pools<sqlx::Postgres>),
    #[cfg(feature = "mysql")]
    MySql(Pools<sqlx::MySql>),
}

pub(crate) struct Pools<DB: sqlx::Database> {
    shared: Pool<DB>,
    /// Made on first use, since that takes a Tokio runtime.
    own: OnceLock<Pool<DB>>,
    /// Zero if the shared pool serves for everything.
    own_connections: u32,
}

impl<DB: sqlx::Database> Pools<DB> {
    pub(crate) fn new(shared: Pool<DB>, own_connections: u32) -> Self {
        Self { shared, own: OnceLock::new(), own_connections }
    }

    pub(crate) fn own(&self) -> &Pool<DB> {
        if self.own_connections == 0 || self.shared.is_closed() {
            return &self.shared;
        }
        let options = (*self.shared.connect_options()).clone();
        let own = self.own.get_or_init(|| {
            let pool = self.shared.options().clone();
            let pool = pool.min_connections(0).max_connections(self.own_connections);
            let pool = pool.test_before_acquire(false).before_acquire(|connection, facts| {
                Box::pin(async move {
                    let test = tokio::time::timeout(Duration::from_secs(2), connection.ping());
                    Ok(facts.idle_for < TEST_AFTER_IDLE || matches!(test.await, Ok(Ok(()))))
                })
            });
            pool.connect_lazy_with(options.clone())
        });
        // The application may have rotated its password.
        own.set_connect_options(options);
        own
    }
}

impl Database {
    pub(crate) fn into_store(self) -> Store {
        let database = Arc::new(self);
        Store { ledger: database.clone(), database: Some(database), tuning: Tuning::DEFAULT }
    }
}

#[cfg(feature = "sqlite")]
impl From<sqlx::SqlitePool> for Store {
    fn from(shared: sqlx::SqlitePool) -> Self {
        // There is one writer at a time, and a second pool may not see a database in memory.
        let own_connections = shared.connect_options().get_filename().is_file().into();
        Database::Sqlite(Pools::new(shared, own_connections)).into_store()
    }
}

#[cfg(feature = "postgres")]
impl From<sqlx::PgPool> for Store {
    fn from(shared: sqlx::PgPool) -> Self {
        Database::Postgres(Pools::new(shared, OWN_CONNECTIONS)).into_store()
    }
}

#[cfg(feature = "mysql")]
impl From<sqlx::MySqlPool> for Store {
    fn from(shared: sqlx::MySqlPool) -> Self {
        Database::MySql(Pools::new(shared, OWN_CONNECTIONS)).into_store()
    }
}

enum Pooled {
    #[cfg(feature = "sqlite")]
    Sqlite(PoolConnection<sqlx::Sqlite>),
    #[cfg(feature = "postgres")]
    Postgres(PoolConnection<sqlx::Postgres>),
    #[cfg(feature = "mysql")]
    MySql(PoolConnection<sqlx::MySql>),
}

wraps!(Pooled: PoolConnection<sqlx::Sqlite>, PoolConnection<sqlx::Postgres>, PoolConnection<sqlx::MySql>);

impl Pooled {
    fn connection(&mut self) -> Connection<'_> {
        each!(self, pooled => (&mut **pooled).into())
    }

    fn close_on_drop(&mut self) {
        each!(self, pooled => pooled.close_on_drop());
    }
}

/// A connection on loan. Unless it is given back it is closed: one abandoned in mid-request may
/// lead to a server that will never answer, and would keep its place in the pool for good.
pub(crate) struct Loan {
    pooled: Pooled,
    in_doubt: bool,
}

impl Loan {
    pub(crate) fn connection(&mut self) -> Connection<'_> {
        self.pooled.connection()
    }

    pub(crate) fn give_back(mut self) {
        self.in_doubt = false;
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if self.in_doubt && self.connection().dialect() != Dialect::Sqlite {
            self.pooled.close_on_drop();
        }
    }
}

impl Database {
    pub(crate) fn dialect(&self) -> Dialect {
        match self {
            #[cfg(feature = "sqlite")]
            Self::Sqlite(_) => Dialect::Sqlite,
            #[cfg(feature = "postgres")]
            Self::Postgres(_) => Dialect::Postgres,
            #[cfg(feature = "mysql")]
            Self::MySql(_) => Dialect::MySql,
        }
    }

    pub(crate) async fn shared(&self) -> Result<Loan> {
        let pooled = each!(self, pools => pools.shared.acquire().await?.into());
        Ok(Loan { pooled, in_doubt: true })
    }

    pub(crate) async fn own(&self) -> Result<Loan> {
        let pooled = each!(self, pools => pools.own().acquire().await?.into());
        Ok(Loan { pooled, in_doubt: true })
    }

    pub(crate) async fn fetch(&self, statement: Statement<'_>) -> Result<Vec<Row>> {
        let mut loan = self.own().await?;
        let rows = loan.connection().fetch(statement).await?;
        loan.give_back();
        Ok(rows)
    }

    /// Returns how many rows it matched.
    pub(crate) async fn change(&self, statement: Statement<'_>) -> Result<u64> {
        let (mut loan, mut races) = (self.own().await?, 0);
        loop {
            let changed = loan.connection().change(statement.clone()).await;
            match changed {
                Err(error) if error.is_lost_race() && races < MAX_RACES => races += 1,
                changed => return changed.inspect(|_| loan.give_back()),
            }
        }
    }

    /// Returns whether each step matched a row. Only SQLite may be given more than one, since no
    /// transaction is to stay open on a server between requests.
    pub(crate) async fn change_all_or_none(&self, mut steps: Vec<Statement<'_>>) -> Result<bool> {
        match self {
            #[cfg(feature = "sqlite")]
            Self::Sqlite(pools) if steps.len() > 1 => {
                let mut transaction = pools.own().begin_with("BEGIN IMMEDIATE").await?;
                for step in steps {
                    if Connection::from(&mut *transaction).change(step).await? == 0 {
                        transaction.rollback().await?;
                        return Ok(false);
                    }
                }
                transaction.commit().await?;
                Ok(true)
            }
            _ => {
                assert_eq!(steps.len(), 1, "a server does it in one statement");
                Ok(self.change(steps.remove(0)).await? > 0)
            }
        }
    }
}
