//! A database server in a temporary directory, on a free loopback port.

use crate::Setup;
use crate::daemon::{Daemon, program};

/// A back end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "they are the products' names")]
pub enum Kind {
    Memory,
    Sqlite,
    Postgres,
    MySql,
    Redis,
}

/// For how long PgBouncer lends a client a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolMode {
    /// Its stock setting.
    Session,
    /// What most people run it for.
    Transaction,
}

/// Dropping it stops the server and deletes its data.
pub struct Server {
    pub(crate) kind: Kind,
    setup: Setup,
    /// They come last on its command line.
    options: String,
    daemon: Daemon,
    pooler: Option<Daemon>,
    pool_mode: PoolMode,
}

/// Nothing waits for the disk. Each commit still reaches the operating system before it is
/// answered, so killing the server loses none.
fn without_fsync(kind: Kind, setup: &Setup) -> String {
    let innodb = "--innodb-flush-log-at-trx-commit=2 --innodb-flush-method=nosync --sync-binlog=0";
    match (kind, setup) {
        (Kind::Postgres, _) => "-c fsync=off".to_owned(),
        (Kind::MySql, Setup::MySql8(_)) => innodb.to_owned(),
        (Kind::MySql, _) => format!("{innodb} --debug-no-sync"),
        _ => "--appendfsync no".to_owned(),
    }
}

/// In transaction mode it moves clients between connections as often as it can, and has room
/// for the many databases of the tests.
fn start_pgbouncer(pooler: &mut Daemon, server_port: u16, mode: PoolMode) {
    if pooler.port == 0 {
        pooler.pick_port();
    }
    let beyond_stock = match mode {
        PoolMode::Session => "",
        PoolMode::Transaction => {
            "pool_mode = transaction\nserver_round_robin = 1\nmax_client_conn = 400\n\
             server_idle_timeout = 2\n"
        }
    };
    let settings = format!(
        "[databases]\n* = host=127.0.0.1 port={server_port} user=postgres\n\
         [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =\n\
         auth_type = any\n{beyond_stock}",
        pooler.port
    );
    std::fs::write(pooler.dir.join("pgbouncer.ini"), settings).unwrap();
    pooler.start(&program("pgbouncer"), "pgbouncer.ini", "KILL", "process up");
}

impl Server {
    /// Returns once it accepts requests. It never waits for the disk.
    pub fn start(kind: Kind) -> Self {
        Self::with_options(kind, "")
    }

    /// The same, with more on its command line.
    pub fn with_options(kind: Kind, options: &str) -> Self {
        let setup = Setup::current();
        let options = format!("{} {options}", without_fsync(kind, &setup));
        Self::launch(kind, setup, options, PoolMode::Transaction)
    }

    /// One that waits for the disk as its makers ship it, for measuring.
    pub fn durable(kind: Kind) -> Self {
        Self::launch(kind, Setup::current(), String::new(), PoolMode::Transaction)
    }

    /// PostgreSQL behind PgBouncer, whatever the set-up.
    pub fn behind_pgbouncer(mode: PoolMode) -> Self {
        let (kind, setup) = (Kind::Postgres, Setup::PgBouncer);
        let options = without_fsync(kind, &setup);
        Self::launch(kind, setup, options, mode)
    }

    fn launch(kind: Kind, setup: Setup, options: String, pool_mode: PoolMode) -> Self {
        let daemon = Daemon::new(kind == Kind::Postgres);
        let is_pooled = kind == Kind::Postgres && setup == Setup::PgBouncer;
        let pooler = is_pooled.then(|| Daemon::new(true));
        let mut server = Self { kind, setup, options, daemon, pooler, pool_mode };
        server.initialize();
        server.daemon.pick_port();
        server.resume();
        server
    }

    /// The URL of one of its databases, as an application reaches it.
    pub fn url(&self, database: &str) -> String {
        self.url_at(self.pooler.as_ref().unwrap_or(&self.daemon).port, database)
    }

    /// What it has logged since it last started.
    pub fn log(&self) -> String {
        self.daemon.log()
    }

    /// The same as [`url`](Self::url), past any pooler.
    pub fn direct_url(&self, database: &str) -> String {
        self.url_at(self.daemon.port, database)
    }

    fn url_at(&self, port: u16, database: &str) -> String {
        let (postgres, mysql, redis) = match self.setup {
            Setup::Tls(_) => ("verify-full", "verify_identity", "rediss"),
            _ => ("disable", "disabled", "redis"),
        };
        let at = format!("127.0.0.1:{port}");
        match self.kind {
            Kind::Postgres => format!("postgres://postgres@{at}/{database}?sslmode={postgres}"),
            Kind::MySql => format!("mysql://root@{at}/{database}?ssl-mode={mysql}"),
            _ => format!("{redis}://{at}"),
        }
    }

    /// The zone is far from UTC, to catch a statement that depends on it.
    fn mysql_options(&self) -> String {
        let dir = self.daemon.dir.display();
        format!(
            "--no-defaults --datadir={dir}/data --tmpdir={dir} --innodb-log-file-size=16M \
             --default-time-zone=+09:00"
        )
    }

    fn initialize(&self) {
        let (daemon, mysql) = (&self.daemon, self.mysql_options());
        let mysql = format!("{mysql} {}", without_fsync(Kind::MySql, &self.setup));
        match (self.kind, &self.setup) {
            (Kind::Postgres, _) => daemon.run(
                &program("initdb"),
                "-D data -U postgres -A trust -E UTF8 --locale=C --no-sync",
            ),
            (Kind::MySql, Setup::MySql8(mysqld)) => {
                daemon.run(mysqld, &format!("{mysql} --initialize-insecure"));
            }
            (Kind::MySql, _) => daemon.run(
                &program("mariadb-install-db"),
                &format!("{mysql} --auth-root-authentication-method=normal --skip-test-db"),
            ),
            _ => {}
        }
        if let Setup::Tls(certificates) = &self.setup {
            for file in ["server.crt", "server.key"] {
                std::fs::copy(certificates.join(file), daemon.dir.join(file)).unwrap();
                daemon.own(&daemon.dir.join(file));
            }
        }
    }

    /// Starts it again after [`crash`](Self::crash), with its data and on its port.
    pub fn resume(&mut self) {
        let (port, dir) = (self.daemon.port, self.daemon.dir.display().to_string());
        let (cert, key) = (format!("{dir}/server.crt"), format!("{dir}/server.key"));
        let extra = match (self.kind, &self.setup) {
            (Kind::Postgres, Setup::Serializable) => {
                "-c default_transaction_isolation=serializable".to_owned()
            }
            (Kind::Postgres, Setup::Tls(_)) => {
                format!("-c ssl=on -c ssl_cert_file={cert} -c ssl_key_file={key}")
            }
            (Kind::MySql, Setup::MySql8(_)) => "--mysqlx=OFF".to_owned(),
            (Kind::MySql, Setup::Serializable) => "--transaction-isolation=SERIALIZABLE".to_owned(),
            (Kind::MySql, Setup::Tls(_)) => format!("--ssl-cert={cert} --ssl-key={key}"),
            (Kind::Redis, Setup::Tls(_)) => format!(
                "--port 0 --tls-port {port} --tls-cert-file {cert} --tls-key-file {key} \
                 --tls-auth-clients no"
            ),
            _ => String::new(),
        };
        let extra = format!("{extra} {}", self.options);
        match self.kind {
            Kind::Postgres => {
                let options = format!(
                    "-D data -h 127.0.0.1 -p {port} -k {dir} -N 400 -c timezone=Asia/Tokyo {extra}"
                );
                // SIGKILL would leave its children behind. SIGQUIT ends them with no checkpoint.
                let ready = "ready to accept connections";
                self.daemon.start(&program("postgres"), &options, "QUIT", ready);
                if let Some(pooler) = &mut self.pooler {
                    start_pgbouncer(pooler, port, self.pool_mode);
                }
            }
            Kind::MySql => {
                let options = format!(
                    "{} --bind-address=127.0.0.1 --port={port} --socket={dir}/socket \
                     --max-connections=400 --user=root {extra}",
                    self.mysql_options()
                );
                let mysqld = match &self.setup {
                    Setup::MySql8(mysqld) => mysqld.clone(),
                    _ => program("mariadbd"),
                };
                self.daemon.start(&mysqld, &options, "KILL", "ready for connections");
            }
            Kind::Redis => {
                let options = format!("--bind 127.0.0.1 --port {port} --appendonly yes {extra}");
                let ready = "Ready to accept connections";
                self.daemon.start(&program("redis-server"), &options, "KILL", ready);
            }
            kind => panic!("{kind:?} has no server"),
        }
    }

    /// Stops it with no chance to write anything more.
    pub fn crash(&mut self) {
        self.daemon.kill();
        // Or it would go on refusing logins for a while after `resume`.
        self.pooler.iter_mut().for_each(Daemon::kill);
    }
}
