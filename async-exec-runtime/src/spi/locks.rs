//! What a store keeps for locked jobs. Times count from the Unix epoch, on a replica's wall clock.

use std::time::Duration;

pub use async_exec_core::job::Turn;
use tokio::sync::watch;

use super::Reply;

/// What the scheduler needs for a job with a `lock`.
pub trait Locks: Send + Sync {
    fn acquire<'a>(&'a self, request: &'a LockRequest) -> Reply<'a, Grant>;
    /// Returns whether the lock was still ours.
    fn renew<'a>(&'a self, request: &'a LockRequest, token: &'a str) -> Reply<'a, bool>;
    fn release<'a>(&'a self, request: &'a LockRequest, token: &'a str) -> Reply<'a, ()>;
    /// Begins a new [`Period`] of that replica, and returns what came before it. It is safe to repeat.
    fn declare<'a>(&'a self, declaration: &'a Declaration) -> Reply<'a, History>;
    fn heartbeat(&self, heartbeat: Heartbeat) -> Reply<'_, ()>;
    /// Returns the latest tick of the job that any replica has claimed, or the end of its last run if later.
    fn last_activity<'a>(&'a self, _lock: &'a str, _job: &'a str) -> Reply<'a, Duration> {
        Box::pin(async { Ok(Duration::ZERO) })
    }
    /// Has the next heartbeat say whether a job is paused on this replica alone.
    fn note_own_pause(&self, _job: &str, _is_paused: bool) {}
    /// Has the next heartbeat say that a job from start-up has been rescheduled or removed.
    fn note_outline(&self, _job: &str, _outline: Option<JobOutline>) {}
    /// Returns the jobs that are paused on every replica.
    fn paused_jobs(&self) -> Reply<'_, Vec<String>> {
        Box::pin(async { Ok(Vec::new()) })
    }
    /// Tells of each change to the paused jobs, if the store can.
    fn pause_changes(&self) -> Option<watch::Receiver<()>> {
        None
    }
}

#[derive(Clone, Debug)]
pub struct LockRequest {
    pub name: String,
    pub job: String,
    pub lineage: Option<Lineage>,
    /// A request that repeats this number after a failure has not run the tick, and may have it again.
    pub attempt: u64,
    pub turn: Turn,
    pub lease: Duration,
    pub at_least: Duration,
    pub run: RunNote,
}

/// How to know a job that is named after its function, once that has been renamed.
#[derive(Clone, Debug)]
pub struct Lineage {
    /// The job's crate and schedules, as text.
    pub traits: String,
    /// The names of this program's other jobs.
    pub siblings: Vec<String>,
}

/// What a replica tells the others of a job in its program.
#[derive(Clone, Debug)]
pub struct JobOutline {
    pub name: String,
    pub schedule: String,
    pub has_lock: bool,
    pub jitter: Duration,
    /// The series whose ticks are the same on every replica.
    pub series: Vec<String>,
}

/// What the job's history records of a run.
#[derive(Clone, Debug, Default)]
pub struct RunNote {
    pub tick: Duration,
    /// The release of a run that had begun gives `succeeded`, `stopped` or `failed`, and any error.
    pub outcome: Option<(&'static str, Option<String>)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Grant {
    /// The lock is granted, with the token that renews and releases it.
    Held(String),
    Taken,
    /// Nobody has claimed the tick, but the lock is held.
    Busy,
    /// Nobody has claimed the tick, but another job holds the lock.
    BusyWithOtherJob,
    /// The pause has this long to go.
    NotBefore(Duration),
}

/// How one replica has a job from now on.
#[derive(Clone, Debug)]
pub struct Declaration {
    pub lock: String,
    pub job: String,
    pub lineage: Option<Lineage>,
    pub replica: i64,
    pub since: Duration,
    pub duty: Duty,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Duty {
    /// The replica runs the ticks of these series. There are none while the job is paused, removed or switched off.
    Runs(Vec<String>),
    /// A filter or `task.scheduling.enabled` keeps the job off this replica.
    Excluded,
}

/// A time in which one replica had the job in one way.
#[derive(Clone, Debug)]
pub struct Period {
    pub duty: Duty,
    pub since: Duration,
    /// A replica that has not said goodbye may have lived on after its last heartbeat.
    pub surely_until: Duration,
    pub at_most_until: Duration,
}

#[derive(Clone, Debug, Default)]
pub struct History {
    /// No tick up to here is left to run.
    pub settled_until: Duration,
    /// A run by a replica that leaves no periods, as a sign that the job was on.
    pub last_run: Option<LastRun>,
    /// The periods are in the order in which they were declared.
    pub periods: Vec<Period>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LastRun {
    Tick(Duration),
    /// The job ran around this time under an unknown schedule, such as a ShedLock client's.
    Around(Duration),
}

#[derive(Clone, Copy, Debug)]
pub struct Heartbeat {
    pub replica: i64,
    pub seen_at: Duration,
    /// This equals `seen_at` in a replica's last heartbeat.
    pub alive_until: Duration,
}
