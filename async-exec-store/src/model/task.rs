//! A durable task on its way through the store.
//!
//! | state | `due_at` is when it | leaves by |
//! |---|---|---|
//! | `ready`, `suspect` | may start | a claim |
//! | `running` | loses its claim | its ending, or a rescue |
//! | `done`, `dead` | ended | pruning, or a retry by hand |
//!
//! `claim` is set only while a task is running, and is new each time. Every statement of a holder
//! names it, so one that has been replaced changes nothing, and each is safe to repeat.

use std::time::Duration;

use async_exec_runtime::spi::Ending;

use super::units::Micros;

/// The most rows that one statement names.
pub(crate) const BATCH: usize = 500;
pub(crate) const MAX_KEY: usize = 255;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Start {
    After(Micros),
    At(Micros),
}

impl Start {
    /// The task is due after the delay, and not before the time. A time long past would jump the
    /// queue, and read as a backlog of that age.
    pub(crate) fn delay_and_earliest(self) -> (Micros, Micros) {
        match self {
            Self::After(delay) => (delay, 0),
            Self::At(time) => (0, time),
        }
    }
}

/// A call that is within every limit.
#[allow(unreachable_pub, reason = "a sealed trait names it")]
pub struct NewTask {
    pub(crate) name: &'static str,
    pub(crate) payload: String,
    pub(crate) start: Start,
    pub(crate) dedup_key: Option<String>,
}

/// The waiting tasks of one name that are, or are not, suspected of killing their process.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Queue {
    pub(crate) name: String,
    pub(crate) suspect: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Claim {
    pub(crate) id: i64,
    pub(crate) token: i64,
}

pub(crate) struct Claimed {
    pub(crate) claim: Claim,
    pub(crate) payload: String,
    /// How many have failed.
    pub(crate) attempts: u32,
    pub(crate) crashes: i64,
}

#[derive(Clone)]
pub(crate) struct Ended {
    pub(crate) claim: Claim,
    /// How many will have failed, if this one has.
    pub(crate) attempts: u32,
    pub(crate) ending: Ending,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Renewal {
    Renewed,
    /// It is still ours, but a transaction has its row locked.
    Blocked,
    Gone,
}

/// What there is to do.
pub(crate) struct Survey {
    /// The queues that hold a task, each with how long ago its first came due. That is negative
    /// if it has yet to.
    pub(crate) queues: Vec<(Queue, Micros)>,
    pub(crate) has_expired_claim: bool,
    /// How long ago the oldest task that is still kept succeeded.
    pub(crate) oldest_done: Option<Duration>,
}

pub(crate) fn check_key(what: &str, key: &str) -> Result<(), String> {
    if key.len() > MAX_KEY {
        Err(format!("{what} has {} bytes, and the limit is {MAX_KEY}", key.len()))
    } else if key.contains('\0') {
        Err(format!("{what} contains a NUL character"))
    } else {
        Ok(())
    }
}
