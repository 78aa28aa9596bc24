//! What a store implements.

use std::pin::Pin;
use std::time::Duration;

use chrono::{DateTime, Utc};

use super::Setup;
use crate::report::StoreFailure;

pub type Reply<'a, T> = Pin<Box<dyn Future<Output = Result<T, StoreFailure>> + Send + 'a>>;
pub type Worker = Pin<Box<dyn Future<Output = ()> + Send>>;

/// A store of job locks and, perhaps, of durable tasks.
pub trait Backend: Send + Sync + 'static {
    /// Checks the durable tasks, and returns the loop that runs them until the instance stops.
    fn prepare(&self, setup: &Setup<'_>) -> Option<Worker>;
    fn ping(&self) -> Reply<'_, ()>;
    fn locks(&self) -> &dyn Locks;
    fn tasks(&self) -> Option<&dyn Tasks>;
}

/// What the scheduler needs for a job with a `lock`.
pub trait Locks: Send + Sync {
    fn acquire<'a>(&'a self, request: &'a LockRequest) -> Reply<'a, Grant>;
    /// Returns whether the lock was still ours.
    fn renew<'a>(&'a self, request: &'a LockRequest, token: &'a str) -> Reply<'a, bool>;
    fn release<'a>(&'a self, request: &'a LockRequest, token: &'a str) -> Reply<'a, ()>;
    /// The latest tick that was claimed, or else when the lock was first asked about.
    fn last_tick<'a>(&'a self, lock: &'a str) -> Reply<'a, Duration>;
}

/// What metrics and operators ask about durable tasks.
pub trait Tasks: Send + Sync {
    fn backlog(&self) -> Reply<'_, Backlog>;
    fn dead_tasks(&self, limit: usize) -> Reply<'_, Vec<DeadTask>>;
    /// Returns whether there was such a dead task.
    fn retry_dead(&self, id: i64) -> Reply<'_, bool>;
}

#[derive(Clone, Debug)]
pub struct LockRequest {
    pub name: String,
    pub turn: Turn,
    pub lease: Duration,
    pub at_least: Duration,
}

/// What must hold, beside the lock being free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// No replica has claimed this tick, given since the Unix epoch.
    Tick(Duration),
    /// The last run on any replica ended at least this long ago.
    AfterPause(Duration),
    Unscheduled,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Grant {
    /// With the token that renews and releases it.
    Held(String),
    Taken,
    /// Nobody has claimed the tick, but the lock is held.
    Busy,
    /// The pause has this long to go.
    NotBefore(Duration),
}

/// How many durable tasks a store holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backlog {
    /// Due, and waiting for a worker.
    pub ready: u64,
    /// Waiting for their start time or their next attempt.
    pub delayed: u64,
    /// Claimed by a worker.
    pub running: u64,
    /// Out of attempts, or parked.
    pub dead: u64,
    /// For how long the oldest ready task has been due.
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
    /// How many attempts failed.
    pub attempts: u32,
    /// Why the last one did.
    pub error: String,
    /// When it was given up on.
    pub died: DateTime<Utc>,
}
