use std::fmt;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use super::tier::Tier;
use crate::backend::{Backend, Batcher, Edit, Edited, Purpose, Setting, TaskSession, Writes};
use crate::locks::Locks;
use crate::memory::Memory;
use crate::model::units::LONGEST;
use crate::model::{NewTask, Progress, Result, StoreError};
use crate::worker::{Retentions, Tuning, Worker, announce};

/// Where job locks and durable tasks are kept. Give a clone to `builder().with(…)`; clones share
/// their connections.
///
/// A store comes from a URL, or through `From` from your own sqlx pool or Redis `ConnectionManager`. On PostgreSQL and
/// MySQL it opens [connections](Self::connections) beside a pool, with the pool's options, so that leases are renewed
/// even while the application uses every connection.
#[derive(Clone)]
pub struct Store {
    pub(super) backend: Arc<dyn Backend>,
    pub(super) locks: Locks,
    pub(super) tuning: Tuning,
    pub(super) filter: Option<Filter>,
    pub(super) tier: Tier,
    pub(super) replica_name: Option<String>,
    pub(super) retentions: Retentions,
    pub(super) writes: Writes,
    /// This worker belongs to the same instance as the store.
    pub(super) worker: Arc<OnceLock<Weak<Worker>>>,
    /// Handles that wait share their requests, and so do edits.
    pub(super) progress: Arc<Batcher<i64, Option<Progress>>>,
    pub(super) edits: Arc<Batcher<(i64, Edit), Edited>>,
}

type Filter = Arc<dyn Fn(&str) -> bool + Send + Sync>;

const DEFAULT_TUNING: Tuning = Tuning {
    lease: Duration::from_secs(30),
    poll_interval: Duration::from_secs(1),
    concurrency: 64,
    retention: Duration::from_secs(3600),
    dead_retention: LONGEST,
};

impl Store {
    pub(super) fn new(backend: impl Backend + 'static) -> Self {
        let backend: Arc<dyn Backend> = Arc::new(backend);
        let writes = Writes::default();
        let (locks, retentions) =
            (Locks::new(Arc::clone(&backend), writes.clone()), Retentions::new());
        let (filter, tier, replica_name, worker, progress, edits) = Default::default();
        Self {
            backend,
            locks,
            tuning: DEFAULT_TUNING,
            filter,
            tier,
            replica_name,
            retentions,
            writes,
            worker,
            progress,
            edits,
        }
    }

    fn with_setting(self, setting: Setting) -> Self {
        let backend = self.backend.with(&setting);
        Self { locks: Locks::new(Arc::clone(&backend), self.writes.clone()), backend, ..self }
    }

    /// Returns a store that lives as long as its clones, with locks and durable tasks and no need to migrate. Give
    /// clones to several instances to make them replicas. It follows the clock of a `TestKit` that is started with it.
    ///
    /// ```
    /// # use async_exec_store::Store;
    /// # #[async_exec_store::durable_task] async fn mail(_order: u64) {}
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// let store = Store::in_memory();
    /// mail(7).enqueue(&store).await?;
    /// assert_eq!(store.clone().backlog().await?.ready, 1);
    /// # Ok(()) }
    /// ```
    pub fn in_memory() -> Self {
        Self::new(Memory::default())
    }

    /// Creates or upgrades the tables. Replicas may call it at the same time. It leaves sqlx's own
    /// migration history alone, and only reads if there is nothing to do. It switches an SQLite file to
    /// write-ahead logging. Stop the replicas of earlier releases first.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// store.migrate().await?;
    /// store.migrate().await?; // There is nothing left to do.
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The store has a newer format, the database's encoding is not UTF-8, or the database fails.
    pub async fn migrate(&self) -> Result<(), StoreError> {
        self.backend.migrate().await
    }

    /// Sets how long a durable task stays claimed after its worker has died: 30 seconds by default, and at least 100
    /// ms. The claim is renewed while the task runs. Jobs use `lock_at_most` instead.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # fn configure(store: async_exec_store::Store) -> async_exec_runtime::Builder {
    /// async_exec_runtime::builder().with(store.lease(Duration::from_secs(10)))
    /// # }
    /// ```
    #[must_use]
    pub fn lease(mut self, lease: Duration) -> Self {
        self.tuning.lease = lease.min(LONGEST);
        self
    }

    /// Sets how often a worker polls for tasks that nothing announced, and for expired claims:
    /// every second by default, and at most every millisecond.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # fn configure(store: async_exec_store::Store) -> async_exec_runtime::Builder {
    /// async_exec_runtime::builder().with(store.poll_interval(Duration::from_millis(200)))
    /// # }
    /// ```
    #[must_use]
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.tuning.poll_interval = interval.min(LONGEST);
        self
    }

    /// Sets how many durable tasks this replica has at work at once, if their executors have the room: 64 by default.
    /// One that awaits a durable handle lends its place. With zero it runs none, and needs no state for them.
    ///
    /// ```
    /// # fn configure(store: async_exec_store::Store) -> async_exec_runtime::Builder {
    /// async_exec_runtime::builder().with(store.concurrency(16))
    /// # }
    /// ```
    #[must_use]
    pub fn concurrency(mut self, tasks: usize) -> Self {
        self.tuning.concurrency = tasks;
        self
    }

    /// Sets which durable tasks this replica runs, by their stored names: all by default. The
    /// others need no state here, and can still be enqueued. The settings `task.store.only-tasks`
    /// and `task.store.except-tasks` narrow it further.
    ///
    /// ```
    /// # fn configure(store: async_exec_store::Store) -> async_exec_runtime::Builder {
    /// async_exec_runtime::builder().with(store.filter_tasks(|name| name.starts_with("video_")))
    /// # }
    /// ```
    #[must_use]
    pub fn filter_tasks(
        mut self,
        runs_here: impl Fn(&str) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.filter = Some(Arc::new(runs_here));
        self
    }

    /// Sets what this replica is called in [`replicas`](Self::replicas) and [`job_runs`](Self::job_runs): by default
    /// its host's name and its process id. Up to 255 bytes.
    ///
    /// ```
    /// # fn configure(store: async_exec_store::Store) -> async_exec_runtime::Builder {
    /// async_exec_runtime::builder().with(store.replica_name("mail-worker-1"))
    /// # }
    /// ```
    #[must_use]
    pub fn replica_name(mut self, name: impl Into<String>) -> Self {
        self.replica_name = Some(name.into());
        self
    }

    /// Sets how long a dead task is kept: by default until it is retried or deleted.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # fn configure(store: async_exec_store::Store) -> async_exec_runtime::Builder {
    /// async_exec_runtime::builder().with(store.dead_retention(Duration::from_secs(30 * 86_400)))
    /// # }
    /// ```
    #[must_use]
    pub fn dead_retention(mut self, retention: Duration) -> Self {
        self.tuning.dead_retention = retention;
        self
    }

    /// Sets how long a task that succeeded or was cancelled is kept, with its value, unless it has
    /// a `retention` of its own: an hour by default.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # fn configure(store: async_exec_store::Store) -> async_exec_runtime::Builder {
    /// async_exec_runtime::builder().with(store.retention(Duration::from_secs(86_400)))
    /// # }
    /// ```
    #[must_use]
    pub fn retention(mut self, retention: Duration) -> Self {
        self.tuning.retention = retention;
        self
    }

    /// Sets how many connections of its own the store opens to PostgreSQL or MySQL: five by default, and at least one.
    /// From two, one is kept for renewals and the health check. From three, one listens for PostgreSQL's notifications.
    /// Clones that were made before this call keep their own.
    ///
    /// ```
    /// # fn configure(store: async_exec_store::Store) -> async_exec_runtime::Builder {
    /// async_exec_runtime::builder().with(store.connections(2))
    /// # }
    /// ```
    #[must_use]
    pub fn connections(self, count: u32) -> Self {
        self.with_setting(Setting::Connections(count.max(1)))
    }

    /// Sets what comes before `:<lock name>` in a Redis key: ShedLock's prefix and environment. The
    /// default is ShedLock's, `job-lock:default`. A SQL store ignores it.
    ///
    /// ```
    /// # fn configure(store: async_exec_store::Store) -> async_exec_runtime::Builder {
    /// async_exec_runtime::builder().with(store.redis_key_prefix("job-lock:staging"))
    /// # }
    /// ```
    #[cfg(feature = "redis")]
    #[must_use]
    pub fn redis_key_prefix(self, prefix: impl Into<String>) -> Self {
        self.with_setting(Setting::KeyPrefix(prefix.into()))
    }

    pub(super) async fn enqueue(&self, tasks: &[NewTask]) -> Result<Vec<i64>> {
        if tasks.is_empty() && self.keeps_tasks() {
            return Ok(Vec::new());
        }
        let ids = self.backend.enqueue(tasks).await?;
        announce(if let [task] = tasks { task.announcement() } else { None });
        Ok(ids)
    }

    /// Returns whether the store keeps durable tasks and stored schedules, as all but Redis do.
    ///
    /// ```
    /// # use async_exec_store::Store;
    /// assert!(Store::in_memory().keeps_tasks());
    /// ```
    pub fn keeps_tasks(&self) -> bool {
        self.backend.keeps_tasks()
    }

    pub(super) async fn inspect(&self) -> Result<Box<dyn TaskSession>> {
        self.backend.tasks(Purpose::Inspection).await
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").field("tuning", &self.tuning).finish_non_exhaustive()
    }
}
