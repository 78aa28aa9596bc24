use std::collections::BTreeSet;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use async_exec_runtime::AfterCommit;
use futures_util::future::BoxFuture;
use sqlx::pool::PoolConnection;
use sqlx::{Pool, Transaction};

use super::DurableCall;
use super::call::check_all;
use crate::model::{Claim, ErrorKind, NewSignal, NewTask, Receipt, Result, StepRow, StoreError};
use crate::sql::{self, Database, Wire};
use crate::worker::{Announcement, announce};

type Names = BTreeSet<Announcement>;

/// A sqlx transaction that can start tasks once it has committed. Dropping it rolls it back.
///
/// A `Tx` derefs to the connection, so queries take `&mut *tx`. On SQLite it begins as a writer.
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
        // This runs apart, since sqlx leaves the connection inside the transaction if this is dropped half-way.
        let pool = pool.clone();
        let begin = tokio::spawn(async move {
            let mut transaction = pool.begin_with(DB::BEGIN).await?;
            DB::connection(&mut transaction).check(0).await.map(|()| transaction)
        });
        let transaction =
            begin.await.map_err(|error| StoreError::new(ErrorKind::Unreachable, error))??;
        Ok(Self { transaction, after: AfterCommit::new(), enqueued: Names::new() })
    }

    /// Stores all of these calls in this transaction or none, and returns their ids in order.
    ///
    /// ```
    /// # use async_exec_store::Tx;
    /// # #[async_exec_store::durable_task] async fn mail(_order: u64) {}
    /// # async fn example(pool: &async_exec_store::sqlx::SqlitePool) -> anyhow::Result<()> {
    /// let mut tx = Tx::begin(pool).await?;
    /// tx.enqueue_all([mail(7), mail(8)]).await?;
    /// tx.commit().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Fails as [`DurableCall::enqueue_in`] does.
    pub fn enqueue_all<T, I: IntoIterator<Item = DurableCall<T>>>(
        &mut self,
        calls: I,
    ) -> impl Future<Output = Result<Vec<i64>, StoreError>> + Send + use<'_, DB, T, I> {
        enqueue_in(sealed::Outbox::parts(self), check_all(calls))
    }

    /// Makes `call` after the commit, and never after a rollback. What it returns is dropped. It is
    /// kept in memory, so a crash loses it; a durable task is for work that must not be lost.
    ///
    /// ```
    /// # use async_exec_store::Tx;
    /// # async fn example(pool: &async_exec_store::sqlx::SqlitePool) -> anyhow::Result<()> {
    /// let mut tx = Tx::begin(pool).await?;
    /// tx.after_commit(|| println!("the order is placed"));
    /// tx.commit().await?;
    /// # Ok(()) }
    /// ```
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
        DB::connection(&mut self.transaction).check(1).await?;
        let committed = self.after.commit(self.transaction.commit()).await;
        committed.map_err(|error| StoreError::from(error).at_commit())?;
        self.enqueued.into_iter().for_each(announce);
        Ok(())
    }

    /// Adds a step, and returns whether its claim holds on this database.
    pub(super) async fn store_step(&mut self, claim: Claim, step: &StepRow) -> Result<bool> {
        let connection = DB::connection(&mut self.transaction);
        // If the database has ended the transaction, the step would be committed by itself.
        connection.check(1).await?;
        connection.check(0).await?;
        connection.store_step(claim.id, claim.token, step).await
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

impl<T> DurableCall<T> {
    /// Stores the task in your own transaction, so that it runs if and only if that commits. Takes
    /// `&mut tx` or `&mut *tx`, and returns the task's id.
    ///
    /// ```
    /// # use async_exec_store::{Tx, sqlx};
    /// # #[async_exec_store::durable_task] async fn mail(_order: u64) {}
    /// # async fn example(pool: &async_exec_store::sqlx::SqlitePool) -> anyhow::Result<()> {
    /// let mut tx = Tx::begin(pool).await?;
    /// sqlx::query("INSERT INTO orders VALUES (7)").execute(&mut *tx).await?;
    /// mail(7).enqueue_in(&mut tx).await?;
    /// tx.commit().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Fails as [`enqueue`](Self::enqueue) does. A call past a limit leaves the transaction usable.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the task may or may not be part of the transaction. On MySQL the
    /// connection may then be closed, which rolls that back.
    pub fn enqueue_in<'a>(
        self,
        transaction: &'a mut dyn Outbox,
    ) -> impl Future<Output = Result<i64, StoreError>> + Send + use<'a, T> {
        let stored = enqueue_in(transaction.parts(), self.check().map(|task| vec![task]));
        async { Ok(stored.await?[0]) }
    }
}

async fn enqueue_in(
    (connection, enqueued): sealed::Parts<'_>,
    tasks: Result<Vec<NewTask>>,
) -> Result<Vec<i64>> {
    let tasks = tasks?;
    let ids = connection.insert(&tasks).await?;
    if let Some(enqueued) = enqueued {
        enqueued.extend(tasks.iter().map(NewTask::announcement));
    }
    Ok(ids)
}

pub(super) async fn send_in(
    (connection, enqueued): sealed::Parts<'_>,
    signal: &NewSignal,
) -> Result<Receipt> {
    let receipt = connection.signal(signal).await?;
    enqueued.into_iter().for_each(|enqueued| enqueued.extend([None]));
    Ok(receipt)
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
pub trait Outbox: sealed::Outbox {
    /// Stores all of these calls in the transaction or none, and returns their ids in order.
    ///
    /// # Errors
    ///
    /// Fails as [`DurableCall::enqueue_in`] does.
    fn enqueue_all<T>(
        &mut self,
        calls: impl IntoIterator<Item = DurableCall<T>>,
    ) -> BoxFuture<'_, Result<Vec<i64>, StoreError>>
    where
        Self: Sized,
    {
        Box::pin(enqueue_in(self.parts(), check_all(calls)))
    }
}

mod sealed {
    use super::{BoxFuture, Names, NewSignal, NewTask, Receipt, Result, StepRow};

    pub trait Database: sqlx::Database {
        const BEGIN: &'static str;

        fn connection(connection: &mut Self::Connection) -> &mut dyn Connection;
    }

    pub trait Connection: Send {
        fn insert<'a>(&'a mut self, tasks: &'a [NewTask]) -> BoxFuture<'a, Result<Vec<i64>>>;

        fn signal<'a>(&'a mut self, signal: &'a NewSignal) -> BoxFuture<'a, Result<Receipt>>;

        fn store_step<'a>(
            &'a mut self,
            id: i64,
            token: i64,
            step: &'a StepRow,
        ) -> BoxFuture<'a, Result<bool>>;

        /// Runs the first or the second half of the check that the transaction is still alive.
        fn check(&mut self, half: usize) -> BoxFuture<'_, Result<()>>;
    }

    /// A connection and, if its owner will learn of the commit, what to announce then.
    pub(crate) type Parts<'a> = (&'a mut dyn Connection, Option<&'a mut Names>);

    pub trait Outbox {
        fn parts(&mut self) -> Parts<'_>;
    }
}

use self::sealed::Connection;

macro_rules! database {
    ($feature:literal, $database:ty, $connection:ty) => {
        #[cfg(feature = $feature)]
        const _: () = {
            impl SqlDatabase for $database {}
            impl sealed::Database for $database {
                const BEGIN: &'static str = <$database as Database>::BEGIN;

                fn connection(connection: &mut $connection) -> &mut dyn Connection {
                    connection
                }
            }

            impl Connection for $connection {
                fn insert<'a>(
                    &'a mut self,
                    tasks: &'a [NewTask],
                ) -> BoxFuture<'a, Result<Vec<i64>>> {
                    Box::pin(sql::add_in::<$database, _>(self, tasks))
                }

                fn signal<'a>(
                    &'a mut self,
                    signal: &'a NewSignal,
                ) -> BoxFuture<'a, Result<Receipt>> {
                    Box::pin(sql::add_in::<$database, _>(self, signal))
                }

                fn store_step<'a>(
                    &'a mut self,
                    id: i64,
                    token: i64,
                    step: &'a StepRow,
                ) -> BoxFuture<'a, Result<bool>> {
                    Box::pin(async move {
                        let may_cache = <$database>::may_cache(self);
                        let mut wire =
                            Wire::<$database>::new(self, Duration::MAX).caching(may_cache);
                        sql::store_in(&mut wire, Claim { id, token }, step).await
                    })
                }

                fn check(&mut self, half: usize) -> BoxFuture<'_, Result<()>> {
                    Box::pin(async move {
                        let Some(sql) = <$database>::COMMIT_CHECK[half] else { return Ok(()) };
                        Wire::<$database>::new(self, Duration::MAX).script(sql).await.map(drop)
                    })
                }
            }

            impl Outbox for $connection {}
            impl sealed::Outbox for $connection {
                fn parts(&mut self) -> sealed::Parts<'_> {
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
    fn parts(&mut self) -> sealed::Parts<'_> {
        (DB::connection(self), None)
    }
}

impl<DB: SqlDatabase> Outbox for PoolConnection<DB> {}
impl<DB: SqlDatabase> sealed::Outbox for PoolConnection<DB> {
    fn parts(&mut self) -> sealed::Parts<'_> {
        (DB::connection(self), None)
    }
}

impl<DB: SqlDatabase> Outbox for Tx<DB> {}
impl<DB: SqlDatabase> sealed::Outbox for Tx<DB> {
    fn parts(&mut self) -> sealed::Parts<'_> {
        (DB::connection(&mut self.transaction), Some(&mut self.enqueued))
    }
}

impl<T: Outbox + ?Sized> Outbox for &mut T {}
impl<T: Outbox + ?Sized> sealed::Outbox for &mut T {
    fn parts(&mut self) -> sealed::Parts<'_> {
        (**self).parts()
    }
}
