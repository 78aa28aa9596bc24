//! What becomes of a call that finds no room.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::inline::InCaller;
use super::queue::Queue;
use super::state::State;
use super::{Entry, Executor};
use crate::report::Cause;
use crate::util::unwind;

pub(crate) const FULL: Cause = Cause::Rejected("the executor is full");
const DISCARDED: Cause = Cause::Discarded("the executor is full, and discards new tasks");
const EVICTED: Cause = Cause::Discarded("a newer task took its place in the queue");
pub(super) const CANNOT_BLOCK: Cause = Cause::Rejected(
    "the executor is full, and the caller cannot block on a current-thread runtime or in a `LocalSet`",
);

/// What an executor does with a call when it has no room. Every task that does not run resolves
/// its handle with an error for which [`is_rejected`](crate::TaskError::is_rejected) is true.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rejection {
    /// The call is rejected.
    #[default]
    Abort,
    /// The caller runs the task during the call, which slows it and nobody else. On a
    /// current-thread runtime or in a `LocalSet`, a plain `fn` blocks the thread and an `async fn`
    /// is rejected. A task at its function's `concurrency_limit` waits for room instead.
    CallerRuns,
    /// The task is dropped and counted, and the error handler is not told.
    Discard,
    /// The oldest waiting task is discarded in its place, or this one if none waits.
    DiscardOldest,
    /// The caller waits for room. A plain thread blocks in the call. Async code is suspended when
    /// it awaits the handle or [`admitted`](crate::TaskHandle::admitted).
    ///
    /// A handle that is dropped unawaited blocks the caller there, as `CallerRuns` would; where
    /// that is not possible, and if it is dropped in the middle of an await, the call is rejected.
    /// A task that finds its own executor full lends the child its slot for the length of the call,
    /// since the room that it would wait for may be that slot.
    Wait,
    /// [`Wait`](Self::Wait), and reject the call if there is still no room after this long.
    WaitFor(Duration),
}

/// What is left to do, after the lock is released, about a call that was not queued.
pub(super) enum Overflow {
    Refuse(Entry, Cause),
    Replaced,
    Inline(InCaller),
    CallerRuns(Entry),
    Custom(Entry),
    Waiting(Option<Duration>),
}

impl Executor {
    #[cold]
    pub(super) fn overflow(&self, state: &mut State, entry: Entry) -> Overflow {
        match self.config.rejection {
            Rejection::Abort if self.config.on_rejected.is_some() => Overflow::Custom(entry),
            Rejection::Abort => Overflow::Refuse(entry, FULL),
            Rejection::CallerRuns => Overflow::CallerRuns(entry),
            Rejection::Discard => Overflow::Refuse(entry, DISCARDED),
            Rejection::DiscardOldest => state.evict_for(entry),
            Rejection::Wait => state.wait_for_room(entry, None),
            Rejection::WaitFor(limit) => state.wait_for_room(entry, Some(limit)),
        }
    }

    /// Returns only what is left to the caller's handle: waiting for room.
    #[cold]
    pub(super) fn resolve(self: &Arc<Self>, overflow: Overflow) -> Option<Overflow> {
        match overflow {
            Overflow::Refuse(entry, cause) => {
                entry.mark_refused();
                self.refuse(entry, cause);
            }
            Overflow::Replaced => {}
            Overflow::Inline(task) => self.run_inline(task),
            Overflow::CallerRuns(entry) => {
                let at_limit = |state: &mut State, entry| state.wait_for_room(entry, None);
                return self.resolve(self.run_in_caller(entry, at_limit)?);
            }
            Overflow::Custom(entry) => {
                let task = RejectedTask { executor: Arc::clone(self), entry: Some(entry) };
                let handler =
                    self.config.on_rejected.as_ref().expect("chosen because there is one");
                unwind::contain(|| handler(task));
            }
            Overflow::Waiting(_) => return Some(overflow),
        }
        None
    }
}

impl State {
    fn wait_for_room(&mut self, entry: Entry, limit: Option<Duration>) -> Overflow {
        self.waiters.push(entry);
        Overflow::Waiting(limit)
    }

    fn evict_for(&mut self, entry: Entry) -> Overflow {
        let oldest = self.limits.lines().chain([&self.queue]).filter_map(Queue::oldest).min();
        let Some(oldest) = oldest else { return Overflow::Refuse(entry, DISCARDED) };
        self.turn_out(oldest, &EVICTED);
        self.enqueue(entry);
        Overflow::Replaced
    }
}

/// A call that found no room, as [`ExecutorConfig::on_rejected`](crate::ExecutorConfig::on_rejected)
/// receives it. Dropping it rejects the call. A shutdown does not wait for one that is kept.
pub struct RejectedTask {
    executor: Arc<Executor>,
    entry: Option<Entry>,
}

impl RejectedTask {
    /// The name of the task.
    pub fn name(&self) -> &str {
        self.entry.as_ref().map_or("", |entry| entry.label.name())
    }

    /// Runs it on this thread, as [`Rejection::CallerRuns`] does. A task at its function's
    /// `concurrency_limit` is rejected.
    pub fn run(mut self) {
        let at_limit = |_: &mut State, entry| Overflow::Refuse(entry, FULL);
        let refusal =
            self.entry.take().and_then(|entry| self.executor.run_in_caller(entry, at_limit));
        refusal.and_then(|refusal| self.executor.resolve(refusal));
    }

    /// Drops it, as [`Rejection::Discard`] does.
    pub fn discard(mut self) {
        self.refuse(DISCARDED);
    }

    fn refuse(&mut self, cause: Cause) {
        self.entry.take().and_then(|entry| self.executor.resolve(Overflow::Refuse(entry, cause)));
    }
}

impl Drop for RejectedTask {
    fn drop(&mut self) {
        self.refuse(FULL);
    }
}

impl fmt::Debug for RejectedTask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RejectedTask").field(&self.name()).finish()
    }
}
