//! How the servers are configured for this run of the suite. `.ci/store-setups` goes through all.

use std::path::PathBuf;

/// From the environment variable `STORE_SETUP`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Setup {
    /// Unset: each server as Debian ships it.
    Plain,
    /// `mysql8:<path of mysqld>`: MySQL itself in place of MariaDB.
    MySql8(PathBuf),
    /// `pgbouncer`: PostgreSQL behind PgBouncer in transaction mode.
    PgBouncer,
    /// `serializable`: the default isolation level.
    Serializable,
    /// `tls:<directory>`: with its `server.crt` and `server.key`, which `SSL_CERT_FILE` must trust.
    Tls(PathBuf),
}

impl Setup {
    /// The one that was asked for.
    pub fn current() -> Self {
        let Ok(setup) = std::env::var("STORE_SETUP") else { return Self::Plain };
        match setup.split_once(':').unwrap_or((&setup, "")) {
            ("mysql8", program) => Self::MySql8(program.into()),
            ("pgbouncer", "") => Self::PgBouncer,
            ("serializable", "") => Self::Serializable,
            ("tls", directory) => Self::Tls(directory.into()),
            _ => panic!("`STORE_SETUP={setup}` is unknown"),
        }
    }
}
