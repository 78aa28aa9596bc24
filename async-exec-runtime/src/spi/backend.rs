//! What a store implements.

use std::any::Any;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};

use super::{Locks, Setup, StoreSettings};
use crate::report::StoreFailure;

pub type Reply<'a, T> = Pin<Box<dyn Future<Output = Result<T, StoreFailure>> + Send + 'a>>;
pub type Worker = Pin<Box<dyn Future<Output = ()> + Send>>;

/// A store of job locks and, perhaps, of durable tasks.
pub trait Backend: Any + Send + Sync {
    /// Returns the store with the settings applied, if it reads any.
    fn configured(&self, _settings: &StoreSettings<'_>) -> Option<Arc<dyn Backend>> {
        None
    }
    /// Checks the durable tasks, and returns the loop that runs them until the instance stops.
    fn prepare(&self, setup: &Setup<'_>) -> Option<Worker>;
    fn ping(&self) -> Reply<'_, ()>;
    fn locks(&self) -> &dyn Locks;
    fn tasks(&self) -> Option<&dyn Tasks>;
    /// Returns whether the program has any durable task.
    fn has_task_functions(&self) -> bool {
        false
    }
    /// Returns whether a task that this instance would run is due, or running anywhere.
    fn has_due_tasks(&self) -> Reply<'_, bool> {
        Box::pin(async { Ok(false) })
    }
    /// Returns whether the test kit is to wait for work on a thread of the store's.
    fn is_busy(&self) -> bool {
        false
    }
    /// The test kit returns to the test, which may go on with a connection that it has kept.
    fn hold_clock(&self) {}
}

/// What metrics and operators ask about durable tasks.
pub trait Tasks: Send + Sync {
    fn backlog(&self) -> Reply<'_, Backlog>;
    fn dead_tasks(&self, limit: usize) -> Reply<'_, Vec<DeadTask>>;
    /// Returns whether there was such a dead task.
    fn retry_dead(&self, id: i64) -> Reply<'_, bool>;
}

/// How many durable tasks a store holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backlog {
    /// The number of tasks that are due and wait for a worker.
    pub ready: u64,
    /// The number of tasks that wait for their start time, their next attempt, a signal or their children.
    pub delayed: u64,
    /// The number of tasks that a worker has claimed.
    pub running: u64,
    /// The number of tasks that are out of attempts, or parked.
    pub dead: u64,
    /// The time for which the oldest ready task has been due.
    pub oldest_ready: Duration,
}

/// A durable task that will not run again unless it is retried.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeadTask {
    /// The id that `enqueue` returned.
    pub id: i64,
    /// Its stored name.
    pub name: String,
    /// The number of attempts that failed.
    pub attempts: u32,
    /// The error of the last attempt.
    pub error: String,
    /// The time at which the task was given up on.
    pub died: DateTime<Utc>,
}
