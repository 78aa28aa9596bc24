//! Records, states and the decisions that need no database.

mod error;
mod jobs;
mod lock;
mod periods;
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
#[cfg(feature = "mysql")]
pub(crate) use self::task::MAX_KEY;
pub(crate) use self::task::{
    BATCH, Claim, Claimed, Ended, NewTask, Queue, Renewal, Start, Survey, check_key,
};
