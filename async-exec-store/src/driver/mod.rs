//! What each back end supplies: a few atomic operations, each with a deadline.
//!
//! No operation of a lock or a worker keeps a row locked between two requests, where a frozen
//! replica would block the rest, and none waits for a row that another transaction has locked.

pub(crate) mod batcher;
pub(crate) mod memory;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "redis")]
pub(crate) mod redis;
#[cfg(feature = "_sql")]
pub(crate) mod sql;
#[cfg(feature = "sqlite")]
mod sqlite;
pub(crate) mod statement;
mod template;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_exec_runtime::spi::{Heartbeat, WallClock};
use async_exec_runtime::{Backlog, DeadTask};
use futures_util::future::BoxFuture;
use tokio::sync::watch;

use crate::model::units::Micros;
use crate::model::{
    Advance, Advanced, Candidate, Change, Claim, ClaimRequest, Claimed, DueSchedules, Edit, Ended,
    Grant, Head, LimitedClaim, Lock, Look, LookRequest, NewTask, Pausable, Progress, Queue,
    Recorded, Renewal, Replica, Result, ScheduleRow, Starts, StoreError, StoredRun, Survey,
    TaskQuery, TaskRecord, TaskTemplate,
};

pub(crate) type Answer<'a, T> = BoxFuture<'a, Result<T>>;

/// Short, since after a network fault a new connection works long before TCP revives an old one.
const DEADLINE: Duration = Duration::from_secs(5);

/// Whoever declares a job notes the ends of replicas in its lock, so this is ample.
const HEARTBEAT_RETENTION: Duration = Duration::from_secs(30 * 24 * 3600);

/// One back end.
#[derive(Clone)]
pub(crate) struct Drivers {
    pub(crate) database: Arc<dyn DatabaseDriver>,
    pub(crate) locks: Arc<dyn LockDriver>,
    /// `None` if it keeps only locks.
    pub(crate) tasks: Option<Arc<dyn TaskDriver>>,
}

/// What a store's setters say about its back end.
#[derive(Clone, Default)]
pub(crate) struct Options {
    pub(crate) connections: Option<u32>,
    #[cfg(feature = "redis")]
    pub(crate) key_prefix: Option<String>,
}

pub(crate) struct Migration {
    /// Its path under `migrations/`.
    pub(crate) file: &'static str,
    pub(crate) sql: &'static str,
}

pub(crate) trait DatabaseDriver: Send + Sync {
    fn with(&self, options: &Options) -> Drivers;
    /// Fails if the store cannot be used.
    fn ping(&self) -> Answer<'_, ()>;
    /// Changes nothing, and fails if the store refuses to be written.
    fn check_writable(&self) -> Answer<'_, ()>;
    /// All of them, in order.
    fn migrations(&self) -> &'static [Migration];
    /// How many have been applied, by this release or a later one. A newer format is an error.
    fn applied(&self) -> Answer<'_, usize>;
    /// Applies the one with this index, unless another replica has by now.
    fn apply(&self, index: usize) -> Answer<'_, ()>;
    /// What works, but will cause trouble.
    fn warnings(&self) -> Answer<'_, Vec<String>>;
    /// Takes the test kit's clock, if it has none of its own.
    fn follow(&self, _clock: WallClock) {}
}

/// Each operation serves many locks in one round trip, and answers in the order of the question.
pub(crate) trait LockDriver: ServiceDriver {
    /// Creates the locks that are new.
    fn read<'a>(&'a self, names: &'a [String]) -> Answer<'a, Vec<Lock>>;
    /// Returns whether each change was made.
    fn change<'a>(&'a self, changes: &'a [(String, Change)]) -> Answer<'a, Vec<bool>>;
    /// A new token, in the form that ShedLock gives a holder here.
    fn token(&self, _seen: &Lock) -> String {
        crate::model::new_token()
    }
}

/// What is known of the service as a whole. A store that is not migrated has none of it.
pub(crate) trait ServiceDriver: Send + Sync {
    /// Replaces the replica's last one. It keeps the last `about` unless it is given a new one, and
    /// returns whether it has any.
    fn beat<'a>(&'a self, heartbeat: Heartbeat, about: Option<&'a str>) -> Answer<'a, bool>;
    /// Of those that have left one, in any order.
    fn heartbeats<'a>(&'a self, replicas: &'a [i64]) -> Answer<'a, Vec<Heartbeat>>;
    /// In any order.
    fn replicas(&self) -> Answer<'_, Vec<Replica>>;
    /// For each job, the latest first.
    fn runs<'a>(&'a self, jobs: &'a [&'a str], limit: usize) -> Answer<'a, Vec<Vec<StoredRun>>>;
    fn set_paused<'a>(&'a self, kind: Pausable, name: &'a str, is_paused: bool) -> Answer<'a, ()>;
    fn paused(&self, kind: Pausable) -> Answer<'_, Vec<String>>;
    /// When the last pause of each job ended, for those that have had one.
    fn resumed_jobs(&self) -> Answer<'_, HashMap<String, Micros>>;
    /// Tells of every change to the pauses, if it can.
    fn pause_changes(&self) -> Option<watch::Receiver<()>> {
        None
    }
}

pub(crate) trait TaskDriver: LimitDriver + RecordDriver + ScheduleDriver {
    /// Whether the second migration is there. Without it, only plain tasks work.
    fn is_migrated(&self) -> Answer<'_, bool>;
    /// Commits the task. Returns its id, or that of the task that has its key.
    fn enqueue<'a>(&'a self, task: &'a NewTask) -> Answer<'a, i64>;
    /// The same for many, all or none, with the ids in their order.
    fn enqueue_all<'a>(&'a self, tasks: &'a [NewTask]) -> Answer<'a, Vec<i64>>;
    fn survey(&self) -> Answer<'_, Survey>;
    /// Due tasks, the oldest of the queue.
    fn claim<'a>(&'a self, request: ClaimRequest<'a>) -> Answer<'a, (Vec<Claimed>, Option<Head>)>;
    /// `begun` are the ids of those whose task has begun.
    fn renew<'a>(
        &'a self,
        claims: &'a [Claim],
        begun: &'a [i64],
        lease: Duration,
    ) -> Answer<'a, Vec<Renewal>>;
    /// Those of these claims whose tasks have been cancelled.
    fn cancelled<'a>(&'a self, claims: &'a [Claim]) -> Answer<'a, Vec<Claim>>;
    fn record<'a>(&'a self, endings: &'a [Ended]) -> Answer<'a, Recorded>;
    /// Takes a batch of expired claims back. Returns whether there may be more.
    fn rescue(&self) -> Answer<'_, bool>;
    /// Deletes a batch of the tasks that are dead, or else done, for long enough. Returns whether
    /// there may be more.
    fn prune(&self, dead: bool, retention: Duration) -> Answer<'_, bool>;
    /// Passes on what other processes announce, a name or `None` for any, until the link fails.
    fn listen<'a>(&'a self, hint: &'a (dyn Fn(Option<&str>) + Sync)) -> Answer<'a, ()>;
    /// Whether `listen` hears of every change, so that there is no need to poll.
    fn announces_everything(&self) -> bool {
        false
    }
}

/// The steps of a claim under limits. `worker::limited` has the protocol.
pub(crate) trait LimitDriver: Send + Sync {
    fn look<'a>(&'a self, request: LookRequest<'a>) -> Answer<'a, Look>;
    /// For those of these keys that have any.
    fn starts<'a>(
        &'a self,
        name: &'a str,
        keys: &'a [&'a str],
    ) -> Answer<'a, HashMap<String, Starts>>;
    /// For each queue, the first due tasks of each key, as many as it is granted.
    fn candidates<'a>(
        &'a self,
        queues: &'a [Queue],
        grants: &'a [Grant<'a>],
    ) -> Answer<'a, Vec<Vec<Candidate>>>;
    fn claim_limited<'a>(&'a self, request: LimitedClaim<'a>) -> Answer<'a, Vec<Claimed>>;
    /// Each of these claims counts as a start for this much longer.
    fn settle_starts<'a>(&'a self, starts: &'a [(Claim, Duration)]) -> Answer<'a, ()>;
}

/// `model::schedule` has the protocol.
pub(crate) trait ScheduleDriver: Send + Sync {
    /// The store's time, and up to `limit` schedules by name, beginning at `from`.
    fn schedules<'a>(
        &'a self,
        from: &'a str,
        limit: usize,
    ) -> Answer<'a, (Micros, Vec<(ScheduleRow, TaskTemplate)>)>;
    /// Adds the row, or replaces the one whose revision was `seen`. Returns whether it could.
    fn put_schedule<'a>(
        &'a self,
        row: &'a ScheduleRow,
        task: &'a TaskTemplate,
        seen: Option<i64>,
    ) -> Answer<'a, bool>;
    fn remove_schedule<'a>(&'a self, name: &'a str) -> Answer<'a, bool>;
    /// `after` is the last row of the page before.
    fn due_schedules<'a>(
        &'a self,
        after: Option<&'a ScheduleRow>,
        limit: usize,
    ) -> Answer<'a, DueSchedules>;
    fn advance<'a>(&'a self, advances: &'a [Advance]) -> Answer<'a, Vec<Advanced>>;
    /// Tells of every change to the schedules, if it can.
    fn schedule_changes(&self) -> Option<watch::Receiver<()>> {
        None
    }
}

/// What applications and operators ask about stored tasks.
pub(crate) trait RecordDriver: Send + Sync {
    fn list<'a>(&'a self, query: &'a TaskQuery) -> Answer<'a, Vec<TaskRecord>>;
    fn progress<'a>(&'a self, ids: &'a [i64]) -> Answer<'a, Vec<Option<Progress>>>;
    fn backlog(&self) -> Answer<'_, Backlog>;
    fn dead_tasks(&self, limit: usize) -> Answer<'_, Vec<DeadTask>>;
    /// One batch, by rising id.
    fn dead_ids<'a>(&'a self, name: Option<&'a str>, after: i64) -> Answer<'a, Vec<i64>>;
    /// Returns how many tasks it changed.
    fn edit<'a>(&'a self, edit: Edit<'a>) -> Answer<'a, u64>;
}

pub(crate) async fn within<T>(
    limit: Duration,
    request: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::time::timeout(limit, request).await.unwrap_or_else(|_| Err(StoreError::no_answer(limit)))
}
