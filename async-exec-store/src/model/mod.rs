//! Records, states and the decisions that need no database.

mod error;
mod jobs;
mod lock;
mod periods;
mod record;
mod task;
mod ticks;
pub(crate) mod units;

#[cfg(feature = "redis")]
pub(crate) use self::error::FORMAT;
pub use self::error::StoreError;
#[cfg(any(feature = "_sql", feature = "redis"))]
pub(crate) use self::error::check_format;
pub(crate) use self::error::{ErrorKind, Result};
pub(crate) use self::lock::{Change, Decision, Lock, new_token};
pub(crate) use self::periods::Heartbeats;
pub(crate) use self::record::MOST_LISTED;
pub use self::record::{TaskQuery, TaskRecord, TaskState};
#[cfg(feature = "mysql")]
pub(crate) use self::task::MAX_KEY;
pub(crate) use self::task::{
    BATCH, CRASHES_OF_A_SUSPECT, Claim, ClaimRequest, Claimed, Ended, Head, NewTask, Position,
    Queue, Renewal, Start, Survey, check_key,
};
