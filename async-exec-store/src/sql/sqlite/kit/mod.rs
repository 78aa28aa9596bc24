//! An SQLite store for the test kit. It runs the usual statements, on the kit's clock. Like the store in
//! memory it tells of every change, so nothing polls it and an idle day costs nothing.

mod hold;
mod hooks;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_exec_runtime::spi::WallClock;
use async_trait::async_trait;
use sqlx::SqlitePool;
use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions, SqliteSynchronous};
use tokio::time::Instant;

use self::hooks::Hooks;
use crate::backend::{Backend, LockSession, Purpose, Setting, TaskSession, Watches};
use crate::model::{NewSignal, NewTask, Receipt, Result, StoreError};
use crate::sql::SqlBackend;

/// All connections are opened at the start, since no hook could hold the clock while one opens.
const CONNECTIONS: u32 = 10;

#[derive(Clone)]
pub(crate) struct KitDatabase(Arc<Parts>);

struct Parts {
    database: SqlBackend<sqlx::Sqlite>,
    hooks: Arc<Hooks>,
}

impl Drop for Parts {
    fn drop(&mut self) {
        self.hooks.hold.watch(None);
    }
}

impl KitDatabase {
    /// The store's clock starts at `now`, and follows Tokio's until a kit takes over.
    pub(crate) async fn open(now: Duration) -> Result<(Self, SqlitePool)> {
        hold::during(async {
            let folder = tempfile::tempdir().map_err(StoreError::refused)?;
            let options = SqliteConnectOptions::new()
                .filename(folder.path().join("store.db"))
                .create_if_missing(true)
                .synchronous(SqliteSynchronous::Off)
                .pragma("temp_store", "memory");
            let plain = SqlitePool::connect_with(options.clone()).await?;
            SqlBackend::new(plain.clone(), 0).migrate().await?;
            plain.close().await;

            let (began, (hold, watches)) = (Instant::now(), Default::default());
            let clock = Mutex::new(Arc::new(move || now + began.elapsed()) as WallClock);
            let hooks = Arc::new(Hooks { clock, hold, watches, _folder: folder });
            let pool = pool_options(&hooks).connect_with(options).await?;
            hooks.hold.watch(Some(pool.clone()));
            let database = SqlBackend::new(pool.clone(), 0);
            Ok((Self(Arc::new(Parts { database, hooks })), pool))
        })
        .await
    }
}

fn pool_options(hooks: &Arc<Hooks>) -> SqlitePoolOptions {
    let [opened, taken, returned] = [hooks; 3].map(Arc::clone);
    SqlitePoolOptions::new()
        .min_connections(CONNECTIONS)
        .max_connections(CONNECTIONS)
        // The pool would warn by the real clock, which says nothing about a test in virtual time.
        .acquire_slow_threshold(Duration::MAX)
        .idle_timeout(None)
        .max_lifetime(None)
        .test_before_acquire(false)
        .after_connect(move |connection, _| {
            let hooks = Arc::clone(&opened);
            Box::pin(async move { hooks.opened(connection).await })
        })
        .before_acquire(move |connection, _| {
            let hooks = Arc::clone(&taken);
            Box::pin(async move { hooks.taken(connection).await.map(|()| true) })
        })
        .after_release(move |connection, _| {
            let hooks = Arc::clone(&returned);
            Box::pin(async move { hooks.returned(connection).await.map(|()| true) })
        })
}

#[async_trait]
impl Backend for KitDatabase {
    fn with(&self, _: &Setting) -> Arc<dyn Backend> {
        Arc::new(self.clone())
    }

    async fn ping(&self) -> Result<()> {
        self.0.database.ping().await
    }

    async fn check_writable(&self) -> Result<()> {
        self.0.database.check_writable().await
    }

    async fn migrate(&self) -> Result<()> {
        Ok(())
    }

    async fn warnings(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn locks(&self, purpose: Purpose) -> Result<Box<dyn LockSession>> {
        self.0.database.locks(purpose).await
    }

    async fn tasks(&self, purpose: Purpose) -> Result<Box<dyn TaskSession>> {
        self.0.database.tasks(purpose).await
    }

    async fn enqueue(&self, tasks: &[NewTask]) -> Result<Vec<i64>> {
        self.0.database.enqueue(tasks).await
    }

    async fn signal(&self, signal: &NewSignal) -> Result<Receipt> {
        self.0.database.signal(signal).await
    }

    fn watches(&self) -> Option<&Watches> {
        Some(&self.0.hooks.watches)
    }

    fn follow(&self, clock: WallClock) -> bool {
        *self.0.hooks.clock.lock().unwrap_or_else(PoisonError::into_inner) = clock;
        true
    }

    fn is_busy(&self) -> bool {
        self.0.hooks.hold.is_on()
    }

    fn hold_clock(&self) {
        self.0.hooks.hold.renew();
    }
}
