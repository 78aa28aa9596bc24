//! A durable task on its way through the store.
//!
//! | state | `due_at` is when it | leaves by |
//! |---|---|---|
//! | `ready`, `suspect` | may start | a claim |
//! | `running` | loses its claim | its ending, or a rescue |
//! | `done`, `dead` | ended | pruning, or a retry by hand |
//!
//! A claim keeps the old `due_at` in `came_due_at`, so that a task that is handed back or rescued has
//! its place again. A cancelled task is `done` with a `cancelled_at`, which every release prunes. A
//! running one gets that mark first, and keeps its place under the limits until it has stopped.
//!
//! A call that is to follow a running twin is kept in the twin's row, as `next_payload`. The last
//! ending of that row makes it ready again instead. Both lock the row, so either the ending sees the
//! call, or the call finds the key free.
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

/// What becomes of a call whose [`dedup_key`](crate::DurableCall::dedup_key) a twin has. Under the
/// last two, some run always starts after the call is committed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Duplicate {
    /// Nothing is stored.
    #[default]
    Skip,
    /// If the twin is running, one more run follows it, with this call's arguments, time and priority.
    RunAgain,
    /// The same, and a twin that waits takes this call's arguments, time and priority: a debounce.
    Replace,
}

/// A call that is within every limit.
#[derive(Clone)]
#[allow(missing_docs, reason = "public only for the macro and a sealed trait")]
pub struct NewTask {
    pub(crate) name: &'static str,
    pub(crate) payload: String,
    pub(crate) start: Start,
    pub(crate) dedup_key: Option<String>,
    /// `Skip` if there is no key.
    pub(crate) on_duplicate: Duplicate,
    /// `None` stands for the task's own, which each worker knows.
    pub(crate) priority: Option<i64>,
    /// Empty unless the task has a `limit_by`.
    pub(crate) limit_key: String,
}

impl NewTask {
    /// The name to tell workers of. None, so that they look at all, if its queue may be new to them.
    pub(crate) fn announcement(&self) -> Option<&'static str> {
        self.priority.is_none().then_some(self.name)
    }

    /// Whether it needs more than the columns of the first migration.
    pub(crate) fn is_extended(&self) -> bool {
        self.priority.is_some()
            || !self.limit_key.is_empty()
            || self.on_duplicate != Duplicate::Skip
    }
}

/// The waiting tasks of one name and priority.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Queue {
    pub(crate) name: String,
    /// They are suspected of killing their process.
    pub(crate) suspect: bool,
    pub(crate) priority: Option<i64>,
    /// They have a limit key, and are in order only within each.
    pub(crate) is_keyed: bool,
}

/// A place in a queue.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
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
    /// The key under whose limits it was claimed.
    pub(crate) limit_key: String,
    /// For how long it had been due.
    pub(crate) waited: Duration,
}

#[derive(Clone)]
pub(crate) struct Ended {
    pub(crate) claim: Claim,
    /// How many will have failed, if this one has.
    pub(crate) attempts: u32,
    pub(crate) ending: Ending,
    pub(crate) sequel: Sequel,
}

/// What is stored together with an ending.
#[derive(Clone, Default)]
pub(crate) enum Sequel {
    #[default]
    None,
    /// Of a success: JSON, or `!` and why the value could not be stored.
    Value(String),
    /// Of a death.
    OnDead(Box<NewTask>),
    /// Of a task that is handed back because it was stored under another key, or none.
    LimitKey(String),
}

#[derive(Default)]
pub(crate) struct Recorded {
    /// Those that had to be left, because a transaction has their rows locked.
    pub(crate) blocked: Vec<Claim>,
    /// A task that succeeded may be ready again, for a call that came while it ran.
    pub(crate) has_follow_ups: bool,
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
    /// The queues that hold a task, each with when its first is due. For a keyed one that may be
    /// too early.
    pub(crate) queues: Vec<(Queue, Micros)>,
    /// The names that no worker is to claim.
    pub(crate) paused: Vec<String>,
    /// When the first claim runs out.
    pub(crate) next_expiry: Option<Micros>,
    /// How long ago the oldest tasks that are still kept ended: those that are done, and the dead.
    pub(crate) oldest_ended: [Option<Duration>; 2],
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
