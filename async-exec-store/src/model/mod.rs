//! Records, states and the decisions that need no database.

mod edit;
mod error;
mod jobs;
pub(crate) mod json;
mod limits;
mod lock;
mod periods;
mod record;
mod replica;
mod run;
mod schedule;
mod task;
mod ticks;
pub(crate) mod units;

pub(crate) use self::edit::Edit;
#[cfg(feature = "redis")]
pub(crate) use self::error::FORMAT;
pub use self::error::StoreError;
#[cfg(any(feature = "_sql", feature = "redis"))]
pub(crate) use self::error::check_format;
pub(crate) use self::error::{ErrorKind, Result};
pub(crate) use self::limits::{
    Candidate, Grant, LimitedClaim, Look, LookRequest, Starts, limit_key, share_out,
};
pub(crate) use self::lock::{Change, Decision, Lock, new_token};
pub(crate) use self::periods::Heartbeats;
pub use self::record::{FailedAttempt, TaskQuery, TaskRecord, TaskState};
pub(crate) use self::record::{MOST_LISTED, Progress};
pub use self::replica::Replica;
pub(crate) use self::replica::{About, Pausable, listed_for};
pub use self::run::{JobRun, RunOutcome};
pub(crate) use self::run::{MOST_RUNS, RunEnd, RunStart, StoredEnding, StoredRun};
pub use self::schedule::ScheduleRecord;
pub(crate) use self::schedule::{
    Advance, Advanced, DueSchedules, LastTask, ScheduleRow, TaskTemplate, Timing, new_revision,
};
#[cfg(feature = "mysql")]
pub(crate) use self::task::MAX_KEY;
pub(crate) use self::task::{
    BATCH, CRASHES_OF_A_SUSPECT, Claim, ClaimRequest, Claimed, Ended, Head, Position, Queue,
    Recorded, Renewal, Sequel, Start, Survey, check_key,
};
pub use self::task::{Duplicate, NewTask};
