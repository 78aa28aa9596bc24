use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_exec_runtime::backend::{Backlog, DeadTask};

use crate::call::NewTask;
use crate::error::{Result, StoreError};
use crate::locks::Ledger;
#[cfg(feature = "_sql")]
use crate::sql::{self, Database};
use crate::units::LONGEST;

/// Where job locks and durable tasks are kept. Give a clone to `builder().with(…)`; clones share
/// their connections.
///
/// It comes from a URL, or through `From` from your own sqlx pool or Redis `ConnectionManager`. On
/// PostgreSQL and MySQL it opens up to five connections beside a pool, with the pool's options, so
/// that leases are renewed even while the application uses every connection.
#[derive(Clone)]
pub struct Store {
    pub(crate) ledger: Arc<dyn Ledger>,
    #[cfg(feature = "_sql")]
    pub(crate) database: Option<Arc<Database>>,
    pub(crate) tuning: Tuning,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Tuning {
    pub(crate) lease: Duration,
    pub(crate) poll_interval: Duration,
    pub(crate) concurrency: usize,
    pub(crate) retention: Duration,
}

impl Tuning {
    pub(crate) const DEFAULT: Self = Self {
        lease: Duration::from_secs(30),
        poll_interval: Duration::from_secs(1),
        concurrency: 64,
        retention: Duration::from_secs(3600),
    };
}

impl Store {
    /// Connects to a `sqlite:`, `postgres:`, `mysql:`, `mariadb:` or `redis:` URL. A SQLite file is
    /// created if it is missing, and switched to write-ahead logging.
    ///
    /// # Errors
    ///
    /// The URL is malformed, its back end's feature is off, the server refuses or gives no answer
    /// in ten seconds, or the store has a newer format.
    pub async fn connect(url: impl AsRef<str>) -> Result<Self, StoreError> {
        crate::connect::open(url.as_ref()).await
    }

    /// Creates or upgrades the tables. Replicas may call it at the same time. It leaves sqlx's own
    /// migration history alone, and only reads if there is nothing to do.
    ///
    /// # Errors
    ///
    /// The store has a newer format, or the database fails.
    pub async fn migrate(&self) -> Result<(), StoreError> {
        self.ledger.migrate().await
    }

    /// How long a durable task stays claimed after its worker has died: 30 seconds by default, and
    /// at least 100 ms. The claim is renewed while the task runs. Jobs use `lock_at_most` instead.
    #[must_use]
    pub fn lease(mut self, lease: Duration) -> Self {
        self.tuning.lease = lease.min(LONGEST);
        self
    }

    /// How often a worker looks for tasks that nothing announced, and for expired claims: every
    /// second by default, and at most every millisecond.
    #[must_use]
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.tuning.poll_interval = interval.min(LONGEST);
        self
    }

    /// How many durable tasks this replica runs at once, if their executors have the room: 64 by
    /// default. With zero it runs none, and needs no state for them.
    #[must_use]
    pub fn concurrency(mut self, tasks: usize) -> Self {
        self.tuning.concurrency = tasks;
        self
    }

    /// How long a task that succeeded is kept: an hour by default. Dead tasks are never pruned.
    #[must_use]
    pub fn retention(mut self, retention: Duration) -> Self {
        self.tuning.retention = retention;
        self
    }

    /// What comes before `:<lock name>` in a Redis key: ShedLock's prefix and environment. The
    /// default is ShedLock's, `job-lock:default`. A SQL store ignores it.
    #[cfg(feature = "redis")]
    #[must_use]
    pub fn redis_key_prefix(mut self, prefix: impl Into<String>) -> Self {
        self.ledger = self.ledger.with_key_prefix(prefix.into()).unwrap_or(self.ledger);
        self
    }

    /// Counts the durable tasks of every name.
    ///
    /// # Errors
    ///
    /// The store is Redis, or the database fails.
    pub async fn backlog(&self) -> Result<Backlog, StoreError> {
        #[cfg(feature = "_sql")]
        if let Some(database) = &self.database {
            return sql::inspect::backlog(database).await;
        }
        Err(keeps_no_tasks())
    }

    /// Up to `limit` dead tasks, the latest first.
    ///
    /// # Errors
    ///
    /// The store is Redis, or the database fails.
    pub async fn dead_tasks(&self, limit: usize) -> Result<Vec<DeadTask>, StoreError> {
        #[cfg(feature = "_sql")]
        if let Some(database) = &self.database {
            return sql::inspect::dead_tasks(database, limit).await;
        }
        let _ = limit;
        Err(keeps_no_tasks())
    }

    /// Makes a dead task ready again, with all its attempts. Returns whether there was one with
    /// this id.
    ///
    /// # Errors
    ///
    /// The store is Redis, or the database fails.
    pub async fn retry_dead(&self, id: i64) -> Result<bool, StoreError> {
        #[cfg(feature = "_sql")]
        if let Some(database) = &self.database {
            let found = sql::inspect::retry_dead(database, id).await?;
            crate::worker::announce(None);
            return Ok(found);
        }
        let _ = id;
        Err(keeps_no_tasks())
    }

    pub(crate) async fn enqueue(&self, task: NewTask) -> Result<i64> {
        #[cfg(feature = "_sql")]
        if let Some(database) = &self.database {
            let id = sql::enqueue::insert_alone(database, &task).await?;
            crate::worker::announce(Some(task.name));
            return Ok(id);
        }
        let _ = task;
        Err(keeps_no_tasks())
    }

    pub(crate) fn keeps_tasks(&self) -> bool {
        #[cfg(feature = "_sql")]
        if self.database.is_some() {
            return true;
        }
        false
    }
}

fn keeps_no_tasks() -> StoreError {
    StoreError::new(
        "a Redis store keeps only locks; durable tasks need SQLite, PostgreSQL or MySQL",
    )
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").field("tuning", &self.tuning).finish_non_exhaustive()
    }
}
