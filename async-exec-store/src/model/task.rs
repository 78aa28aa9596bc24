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
//!
//! A claim that is made *ahead* of a free slot is stored negated, and turns positive when it is
//! renewed for a task that has begun. If it expires while negative it counts no crash, and leaves a
//! zero behind. Such a task is not claimed ahead again, so one that kills its process is found out.

use std::time::Duration;

use async_exec_runtime::spi::Ending;

use super::units::{Micros, wait_micros};

/// The most rows that one statement names.
pub(crate) const BATCH: usize = 500;
pub(crate) const MAX_KEY: usize = 255;
/// One crash says little, since it strikes every task in the process.
pub(crate) const CRASHES_OF_A_SUSPECT: i64 = 2;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Start {
    After(Duration),
    At(Micros),
}

impl Start {
    /// The task is due after the delay, and not before the time. A time long past would jump the
    /// queue, and read as a backlog of that age.
    pub(crate) fn delay_and_earliest(self) -> (Micros, Micros) {
        match self {
            Self::After(delay) => (wait_micros(delay), 0),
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

/// A place in a queue.
#[derive(Clone, Copy)]
pub(crate) struct Position {
    pub(crate) due_at: Micros,
    pub(crate) id: i64,
}

pub(crate) struct ClaimRequest<'a> {
    pub(crate) queue: &'a Queue,
    /// Tasks before it are not looked at. While any old transaction is open, an index keeps the
    /// entries of those that have left, and a claim from the start would walk them all.
    pub(crate) from: Option<Position>,
    pub(crate) limit: usize,
    pub(crate) lease: Duration,
    pub(crate) is_ahead: bool,
}

/// The first task that a claim has left in its queue.
#[derive(Clone, Copy)]
pub(crate) struct Head {
    pub(crate) position: Position,
    pub(crate) due_in: Duration,
    /// It cannot be claimed ahead.
    pub(crate) needs_a_slot: bool,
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
    /// For a task that never began: the `due_at` that gives it its place in the queue back.
    pub(crate) place: Option<Micros>,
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
    pub(crate) now: Micros,
    /// The queues that hold a task, each with when its first is due.
    pub(crate) queues: Vec<(Queue, Micros)>,
    /// When the first claim runs out.
    pub(crate) next_expiry: Option<Micros>,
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
