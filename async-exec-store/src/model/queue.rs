//! What a worker asks about the queues, and what it is told.

use std::cmp::Reverse;
use std::time::Duration;

use super::units::Micros;
use super::{CRASHES_OF_A_SUSPECT, Claim};

/// The most tasks that one claim, or one report of outcomes, names.
pub(crate) const BATCH: usize = 500;

/// Returns how many of the sizes fit in `bytes`. The first always does.
pub(crate) fn within_bytes(sizes: impl IntoIterator<Item = usize>, bytes: usize) -> usize {
    let mut total = 0;
    let fitting = sizes.into_iter().enumerate().take_while(|&(index, size)| {
        total += size;
        index == 0 || total <= bytes
    });
    fitting.count()
}

/// The tasks of one name that are due form up to four queues.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueueId {
    pub(crate) name: String,
    /// The queue's tasks have a limit key.
    pub(crate) is_keyed: bool,
    /// The queue's calls have a priority of their own.
    pub(crate) has_priority: bool,
}

/// A place in a queue.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    pub(crate) priority: Reverse<Option<i64>>,
    pub(crate) due_at: Micros,
    pub(crate) id: i64,
}

impl Position {
    /// No task lies before this position.
    pub(crate) const START: Self =
        Self { priority: Reverse(Some(i32::MAX as i64)), due_at: -i64::MAX, id: 0 };
}

/// A task in its queue.
#[derive(Clone)]
pub(crate) struct QueuedTask {
    pub(crate) id: i64,
    pub(crate) name: String,
    pub(crate) limit_key: Option<String>,
    pub(crate) priority: Option<i64>,
    pub(crate) due_at: Micros,
    /// The task's payload is this long.
    pub(crate) size: usize,
    pub(crate) needs_slot: bool,
    pub(crate) crashes: u32,
}

impl QueuedTask {
    pub(crate) fn queue(&self) -> QueueId {
        let (is_keyed, has_priority) = (self.limit_key.is_some(), self.priority.is_some());
        QueueId { name: self.name.clone(), is_keyed, has_priority }
    }

    pub(crate) fn position(&self) -> Position {
        Position { priority: Reverse(self.priority), due_at: self.due_at, id: self.id }
    }

    /// Returns the least that a claim must admit to take it.
    pub(crate) fn needs(&self) -> Admits {
        match self.crashes {
            CRASHES_OF_A_SUSPECT.. => Admits::Suspects,
            _ if self.needs_slot => Admits::Rescued,
            _ => Admits::Untroubled,
        }
    }
}

/// Which tasks a claim may take. Each includes those before it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Admits {
    /// A claim may take tasks that have lost no claim. Only such tasks are prefetched.
    #[default]
    Untroubled,
    Rescued,
    /// A claim may also take tasks that are suspected of killing their process.
    Suspects,
}

impl Admits {
    /// Returns whether a task may have been rescued, and how many crashes it may have.
    pub(crate) fn rescued_and_crashes(self) -> (bool, u32) {
        let most_crashes =
            if self == Self::Suspects { i32::MAX as u32 } else { CRASHES_OF_A_SUSPECT - 1 };
        (self > Self::Untroubled, most_crashes)
    }
}

/// What there is to do.
#[derive(Default)]
pub(crate) struct Poll {
    pub(crate) now: Micros,
    /// The first task of each queue that has one.
    pub(crate) heads: Vec<QueuedTask>,
    /// For each name that has tasks which wait for their time, the earliest of those times.
    pub(crate) delayed: Vec<(String, Micros)>,
    /// No worker is to claim these names.
    pub(crate) paused: Vec<String>,
}

/// Asks for the first tasks of a queue without limit keys.
#[cfg_attr(
    not(any(feature = "postgres", feature = "mysql")),
    allow(dead_code, reason = "only a server has dead rows to pass")
)]
pub(crate) struct ClaimRequest<'a> {
    pub(crate) queue: &'a QueueId,
    /// Tasks before this position are not read. While any old transaction is open, an index keeps
    /// the entries of those that have left, and a claim from the start would walk them all.
    pub(crate) from: Position,
    /// Tasks of a lower priority are left, since another queue comes before them.
    pub(crate) least_priority: i64,
    pub(crate) count: usize,
    /// The claim takes no further task once the payloads have reached this length.
    pub(crate) bytes: usize,
    pub(crate) admits: Admits,
    pub(crate) is_prefetch: bool,
    pub(crate) token: i64,
    pub(crate) replica: &'a str,
    pub(crate) lease: Duration,
}

pub(crate) struct Claimed {
    pub(crate) id: i64,
    pub(crate) payload: String,
    pub(crate) priority: Option<i64>,
    pub(crate) limit_key: Option<String>,
    pub(crate) dedup_key: Option<String>,
    pub(crate) due_at: Micros,
    /// This many attempts have failed.
    pub(crate) attempts: u32,
    pub(crate) crashes: u32,
    pub(crate) misfits: u32,
    pub(crate) stored_at: Option<Micros>,
    pub(crate) has_steps: bool,
    pub(crate) context: Option<String>,
}

/// What a claim has taken, in any order.
pub(crate) struct Batch {
    pub(crate) now: Micros,
    pub(crate) tasks: Vec<Claimed>,
    /// The first task that it left, from where it began.
    pub(crate) head: Option<QueuedTask>,
}

/// A task that is running.
pub(crate) struct Held {
    pub(crate) id: i64,
    pub(crate) claim_token: i64,
    pub(crate) lease_until: Micros,
    pub(crate) must_stop: bool,
}

impl Held {
    pub(crate) fn claim(&self) -> Claim {
        Claim { id: self.id, token: self.claim_token }
    }
}

/// The earliest of each kind of time after which there is something to tidy up.
pub(crate) struct Upkeep {
    pub(crate) lease_until: Option<Micros>,
    pub(crate) ended_at: Option<Micros>,
    pub(crate) died_at: Option<Micros>,
    pub(crate) kept_until: Option<Micros>,
    /// Some task waits for the next step of its unwinding.
    pub(crate) is_any_unwinding: bool,
}

/// Which ended tasks to prune, up to some time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Expiry {
    /// Selects the tasks that succeeded or were cancelled and have no retention of their own, by when they ended.
    Ended,
    Died,
    /// Selects the tasks that have a retention of their own, by when that is over.
    Kept,
}
