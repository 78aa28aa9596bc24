//! From a URL or a pool to a store.

use std::time::Duration;

use super::Store;
use crate::model::{Result, StoreError};
#[cfg(feature = "redis")]
use crate::redis_store::{Link, Redis};
#[cfg(feature = "_sql")]
use crate::sql::SqlBackend;

const DEADLINE: Duration = Duration::from_secs(10);

impl Store {
    /// Connects to a `sqlite:`, `postgres:`, `mysql:`, `mariadb:` or `redis:` URL. A SQLite file is
    /// created if it is missing, and switched to write-ahead logging.
    ///
    /// ```no_run
    /// # use async_exec_store::Store;
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// let store = Store::connect("sqlite:shop.db").await?;
    /// store.migrate().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The URL is malformed, its back end's feature is off, the server refuses or gives no answer
    /// in ten seconds, or the store has a newer format.
    pub async fn connect(url: impl AsRef<str>) -> Result<Self, StoreError> {
        open(url.as_ref()).await
    }
}

async fn open(url: &str) -> Result<Store> {
    let opened = tokio::time::timeout(DEADLINE, Box::pin(by_scheme(url))).await;
    opened.unwrap_or_else(|_| Err(StoreError::no_answer(DEADLINE))).map_err(|error| {
        StoreError::new(error.kind(), without_password(error.to_string(), url))
            .within("cannot open the store")
    })
}

/// One connection is for the listener, one for renewals and the health check, and three for all else.
#[cfg(any(feature = "mysql", feature = "postgres"))]
const OWN_CONNECTIONS: u32 = 5;

#[cfg(feature = "sqlite")]
impl From<sqlx::SqlitePool> for Store {
    fn from(pool: sqlx::SqlitePool) -> Self {
        // One connection writes and one reads. A second pool may not see a database in memory.
        let own_connections = if pool.connect_options().get_filename().is_file() { 2 } else { 0 };
        Self::new(SqlBackend::new(pool, own_connections))
    }
}

#[cfg(feature = "postgres")]
impl From<sqlx::PgPool> for Store {
    fn from(pool: sqlx::PgPool) -> Self {
        Self::new(SqlBackend::new(pool, OWN_CONNECTIONS))
    }
}

#[cfg(feature = "mysql")]
impl From<sqlx::MySqlPool> for Store {
    fn from(pool: sqlx::MySqlPool) -> Self {
        Self::new(SqlBackend::new(pool, OWN_CONNECTIONS))
    }
}

#[cfg(feature = "redis")]
impl From<redis::aio::ConnectionManager> for Store {
    fn from(connection: redis::aio::ConnectionManager) -> Self {
        Self::new(Redis::new(Link::new(connection)))
    }
}

async fn by_scheme(url: &str) -> Result<Store> {
    let feature = match url.split_once(':').map(|(scheme, _)| scheme) {
        Some("sqlite") => "sqlite",
        Some("postgres" | "postgresql") => "postgres",
        Some("mysql" | "mariadb") => "mysql",
        Some("redis" | "rediss" | "redis+unix" | "valkey" | "valkeys") => "redis",
        _ => {
            return Err(StoreError::refused(
                "its URL must begin with `sqlite:`, `postgres:`, `mysql:`, `mariadb:` or `redis:`",
            ));
        }
    };
    #[cfg(feature = "sqlite")]
    if feature == "sqlite" {
        return checked(sqlite(url).await?.into()).await;
    }
    #[cfg(feature = "postgres")]
    if feature == "postgres" {
        return checked(server::<sqlx::Postgres>(url).await?.into()).await;
    }
    #[cfg(feature = "mysql")]
    if feature == "mysql" {
        return checked(server::<sqlx::MySql>(url).await?.into()).await;
    }
    #[cfg(feature = "redis")]
    if feature == "redis" {
        return checked(Store::new(Redis::new(Link::connect(url).await?))).await;
    }
    Err(StoreError::refused(format_args!("its URL needs async-exec-store's `{feature}` feature")))
}

/// Refuses a newer format. An older one is for `migrate` to mend.
#[cfg(any(feature = "_sql", feature = "redis"))]
async fn checked(store: Store) -> Result<Store> {
    store.backend.warnings().await?;
    Ok(store)
}

#[cfg(any(feature = "mysql", feature = "postgres"))]
async fn server<DB: crate::sql::Database>(url: &str) -> Result<sqlx::Pool<DB>> {
    use sqlx::Connection;

    let options = DB::own_options(url.parse()?);
    // A pool would keep trying, and then blame its own timeout instead of the cause.
    DB::Connection::connect_with(&options).await?.close().await?;
    Ok(sqlx::pool::PoolOptions::new().connect_lazy_with(options))
}

#[cfg(feature = "sqlite")]
async fn sqlite(url: &str) -> Result<sqlx::SqlitePool> {
    use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions};

    let options = url.parse::<SqliteConnectOptions>()?.journal_mode(SqliteJournalMode::Wal);
    let options = if url.contains("mode=") { options } else { options.create_if_missing(true) };
    // A database in memory lives as long as its connection.
    let pool = SqlitePoolOptions::new().max_connections(1).test_before_acquire(false);
    let pool = pool.idle_timeout(None).max_lifetime(None);
    loop {
        match pool.clone().connect_with(options.clone()).await.map_err(StoreError::from) {
            // Switching the journal does not wait for another replica that is doing the same.
            Err(error) if error.kind() == crate::model::ErrorKind::LockTimeout => {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            opened => return opened,
        }
    }
}

/// Drivers do not quote a password, but they may quote the host or path that they took a part of
/// it for, when it holds a delimiter that was not escaped.
fn without_password(message: String, url: &str) -> String {
    let (scheme, rest) = url.split_once(':').unwrap_or_default();
    let (address, _query) = rest.split_once('?').unwrap_or((rest, ""));
    let credentials = rest.rsplit_once('@').map(|(credentials, _)| credentials);
    // An `@` can also come later, as in `?user=me@server`.
    let credentials =
        credentials.filter(|before| !before.contains("?user=") && !before.contains("&user="));
    let password = credentials.and_then(|both| both.split_once(':')).map(|(_, password)| password);
    let is_astray = |password: &str| !rest.starts_with("//") || password.contains(['/', '?', '#']);
    if scheme != "sqlite" && (password.is_some_and(is_astray) || address.contains("password=")) {
        return "its URL seems malformed around the password; write \
                `scheme://user:password@host/database`, and percent-encode `/`, `?` and `#`"
            .into();
    }
    message
}
