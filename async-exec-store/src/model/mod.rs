//! Records, states and the decisions that need no database.

mod error;
mod lock;
mod task;
mod ticks;
pub(crate) mod units;

pub use self::error::StoreError;
pub(crate) use self::error::{ErrorKind, FORMAT, Result, check_format};
pub(crate) use self::lock::{Change, Decision, Lock, new_token};
pub(crate) use self::task::{
    BATCH, Claim, Claimed, Ended, MAX_KEY, NewTask, Queue, Renewal, Start, Survey, check_key,
};
