//! The shop's database. A service that has one kind of database needs only its pool.

use std::time::Duration;

use async_exec_store::Store;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode};
use sqlx::{PgPool, SqlitePool};

/// How soon the receipts of a process that died are taken up again.
const LEASE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) enum Db {
    Sqlite(SqlitePool),
    Postgres(PgPool),
}

/// Compiles `$body` once for each kind of pool. The shop's SQL is the same on both.
macro_rules! with_pool {
    ($db:expr, |$pool:ident| $body:expr) => {
        match &$db {
            $crate::db::Db::Sqlite($pool) => $body,
            $crate::db::Db::Postgres($pool) => $body,
        }
    };
}
pub(crate) use with_pool;

macro_rules! orders_table {
    ($id_type:literal) => {
        concat!(
            "CREATE TABLE IF NOT EXISTS orders (id ",
            $id_type,
            " PRIMARY KEY, email TEXT NOT NULL, item TEXT NOT NULL, placed_at BIGINT NOT NULL,
             receipt_sent BOOLEAN NOT NULL DEFAULT FALSE, closed BOOLEAN NOT NULL DEFAULT FALSE)"
        )
    };
}

const SHIPMENTS: &str = "CREATE TABLE IF NOT EXISTS shipments (order_id BIGINT PRIMARY KEY, payment TEXT NOT NULL, labels TEXT NOT NULL)";

impl Db {
    /// The store shares the pool, so that an order and its receipt commit together.
    pub(crate) async fn open(url: &str) -> anyhow::Result<(Self, Store)> {
        let db = match url.split(':').next() {
            Some("sqlite") => {
                let options: SqliteConnectOptions = url.parse()?;
                let options = options.create_if_missing(true).journal_mode(SqliteJournalMode::Wal);
                Self::Sqlite(SqlitePool::connect_with(options).await?)
            }
            Some("postgres" | "postgresql") => Self::Postgres(PgPool::connect(url).await?),
            _ => anyhow::bail!("the URL must begin with `sqlite:` or `postgres:`"),
        };
        db.create_tables().await?;
        let store = with_pool!(db, |pool| Store::from(pool.clone())).lease(LEASE);
        store.migrate().await?;
        Ok((db, store))
    }

    pub(crate) async fn create_tables(&self) -> sqlx::Result<()> {
        let orders = match self {
            Self::Sqlite(_) => orders_table!("INTEGER"),
            Self::Postgres(_) => orders_table!("BIGSERIAL"),
        };
        for table in [orders, SHIPMENTS] {
            with_pool!(self, |pool| sqlx::query(table).execute(pool).await.map(drop))?;
        }
        Ok(())
    }
}
