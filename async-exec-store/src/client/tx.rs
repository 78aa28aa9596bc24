use std::collections::BTreeSet;
use std::fmt;
use std::ops::{Deref, DerefMut};

use async_exec_runtime::AfterCommit;
use sqlx::pool::PoolConnection;
use sqlx::{Pool, Transaction};

use crate::driver::Answer;
use crate::driver::sql::{self, Dialect};
use crate::model::{ErrorKind, NewTask, StoreError};
use crate::worker::announce;

type Names = BTreeSet<Option<&'static str>>;

/// A sqlx transaction that can start tasks once it has committed. Dropping it rolls it back.
///
/// It derefs to the connection, so queries take `&mut *tx`. On SQLite it begins as a writer.
///
/// ```
/// # #[async_exec_runtime::async_task] async fn notify(order: u64) {}
/// # #[cfg(feature = "sqlite")]
/// # async fn save(pool: async_exec_store::sqlx::SqlitePool) -> anyhow::Result<()> {
/// use async_exec_store::{Tx, sqlx};
///
/// let mut tx = Tx::begin(&pool).await?;
/// sqlx::query("INSERT INTO orders VALUES (42)").execute(&mut *tx).await?;
/// tx.after_commit(|| notify(42));
/// tx.commit().await?;
/// # Ok(()) }
/// ```
#[must_use = "it is rolled back unless `commit` is called"]
pub struct Tx<DB: SqlDatabase> {
    transaction: Transaction<'static, DB>,
    after: AfterCommit,
    enqueued: Names,
}

impl<DB: SqlDatabase> Tx<DB> {
    /// Begins a transaction on a connection of `pool`.
    ///
    /// # Errors
    ///
    /// The database fails.
    pub async fn begin(pool: &Pool<DB>) -> Result<Self, StoreError> {
        // Apart, since sqlx leaves the connection inside the transaction if this is dropped half-way.
        let pool = pool.clone();
        let begin = tokio::spawn(async move {
            let mut transaction = match DB::IS_EMBEDDED {
                true => pool.begin_with(DB::SQL.begin).await?,
                false => pool.begin().await?,
            };
            run_if_any::<DB>(&mut transaction, DB::SQL.after_begin).await.map(|()| transaction)
        });
        let transaction =
            begin.await.map_err(|error| StoreError::new(ErrorKind::Unreachable, error))??;
        Ok(Self { transaction, after: AfterCommit::new(), enqueued: Names::new() })
    }

    /// Makes `call` after the commit, and never after a rollback. What it returns is dropped. It is
    /// kept in memory, so a crash loses it; a durable task is for work that must not be lost.
    pub fn after_commit<R>(&mut self, call: impl FnOnce() -> R + Send + 'static) {
        self.after.defer(call);
    }

    /// Commits, and then makes the deferred calls in order.
    ///
    /// # Errors
    ///
    /// The commit fails, or the database had already ended the transaction: after a failed
    /// statement on PostgreSQL, and after a deadlock or a schema change on MySQL.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped the calls are not made, though the commit may have gone through.
    pub async fn commit(mut self) -> Result<(), StoreError> {
        run_if_any::<DB>(&mut self.transaction, DB::SQL.before_commit).await?;
        self.after.commit(self.transaction.commit()).await?;
        self.enqueued.into_iter().for_each(announce);
        Ok(())
    }

    /// Rolls back, and forgets the deferred calls.
    ///
    /// # Errors
    ///
    /// The database fails.
    pub async fn rollback(self) -> Result<(), StoreError> {
        Ok(self.transaction.rollback().await?)
    }
}

async fn run_if_any<DB: Dialect>(
    connection: &mut DB::Connection,
    sql: Option<&str>,
) -> Result<(), StoreError> {
    let Some(sql) = sql else { return Ok(()) };
    DB::run(connection, sql.to_owned()).await.map(drop)
}

impl<DB: SqlDatabase> Deref for Tx<DB> {
    type Target = DB::Connection;

    fn deref(&self) -> &Self::Target {
        &self.transaction
    }
}

impl<DB: SqlDatabase> DerefMut for Tx<DB> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.transaction
    }
}

impl<DB: SqlDatabase> fmt::Debug for Tx<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tx").field("after", &self.after).finish_non_exhaustive()
    }
}

/// sqlx's `Sqlite`, `Postgres` or `MySql`. Sealed.
pub trait SqlDatabase: sealed::Database {}

/// What [`enqueue_in`](crate::DurableCall::enqueue_in) writes to: a sqlx transaction or connection,
/// or a [`Tx`]. Sealed.
pub trait Outbox: sealed::Outbox {}

mod sealed {
    use super::{Answer, Dialect, Names, NewTask};

    pub trait Database: Dialect {
        fn connection(connection: &mut Self::Connection) -> &mut dyn Connection;
    }

    pub trait Connection: Send {
        fn insert<'a>(&'a mut self, task: &'a NewTask) -> Answer<'a, i64>;
    }

    pub trait Outbox {
        /// Its connection and, if it will learn of the commit, the names to announce then.
        fn parts(&mut self) -> (&mut dyn Connection, Option<&mut Names>);
    }
}

use self::sealed::Connection;

macro_rules! database {
    ($feature:literal, $database:ty, $connection:ty) => {
        #[cfg(feature = $feature)]
        const _: () = {
            impl SqlDatabase for $database {}
            impl sealed::Database for $database {
                fn connection(connection: &mut $connection) -> &mut dyn Connection {
                    connection
                }
            }

            impl Connection for $connection {
                // Cached as the application's own statements are, which its pooler must allow.
                fn insert<'a>(&'a mut self, task: &'a NewTask) -> Answer<'a, i64> {
                    Box::pin(sql::insert::<$database>(self, task, true))
                }
            }

            impl Outbox for $connection {}
            impl sealed::Outbox for $connection {
                fn parts(&mut self) -> (&mut dyn Connection, Option<&mut Names>) {
                    (self, None)
                }
            }
        };
    };
}

database!("sqlite", sqlx::Sqlite, sqlx::SqliteConnection);
database!("postgres", sqlx::Postgres, sqlx::PgConnection);
database!("mysql", sqlx::MySql, sqlx::MySqlConnection);

impl<DB: SqlDatabase> Outbox for Transaction<'_, DB> {}
impl<DB: SqlDatabase> sealed::Outbox for Transaction<'_, DB> {
    fn parts(&mut self) -> (&mut dyn Connection, Option<&mut Names>) {
        (DB::connection(self), None)
    }
}

impl<DB: SqlDatabase> Outbox for PoolConnection<DB> {}
impl<DB: SqlDatabase> sealed::Outbox for PoolConnection<DB> {
    fn parts(&mut self) -> (&mut dyn Connection, Option<&mut Names>) {
        (DB::connection(self), None)
    }
}

impl<DB: SqlDatabase> Outbox for Tx<DB> {}
impl<DB: SqlDatabase> sealed::Outbox for Tx<DB> {
    fn parts(&mut self) -> (&mut dyn Connection, Option<&mut Names>) {
        (DB::connection(&mut self.transaction), Some(&mut self.enqueued))
    }
}

impl<T: Outbox + ?Sized> Outbox for &mut T {}
impl<T: Outbox + ?Sized> sealed::Outbox for &mut T {
    fn parts(&mut self) -> (&mut dyn Connection, Option<&mut Names>) {
        (**self).parts()
    }
}
