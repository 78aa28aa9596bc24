//! What becomes of a call that finds no room.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::receipt::Receipt;
use super::state::State;
use super::{Entry, Executor, Lineage};
use crate::task::error::Cause;
use crate::{blocking, unwind};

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
    /// A task that finds its own executor full runs the child itself, since the room that it would
    /// wait for may be its own slot.
    Wait,
    /// [`Wait`](Self::Wait), and reject the call if there is still no room after this long.
    WaitFor(Duration),
}

/// The part of the policy that is left for after the lock is released.
pub(super) enum Overflow {
    Refuse(Entry, Cause),
    Replaced,
    RunInCaller(Entry),
    Custom(Entry),
    InLobby(Option<Duration>),
}

impl Executor {
    #[cold]
    pub(super) fn overflow(&self, state: &mut State, entry: Entry) -> Overflow {
        match self.config.rejection {
            Rejection::Abort if self.config.on_rejected.is_some() => Overflow::Custom(entry),
            Rejection::Abort => Overflow::Refuse(entry, FULL),
            Rejection::CallerRuns => Overflow::RunInCaller(entry),
            Rejection::Discard => Overflow::Refuse(entry, DISCARDED),
            Rejection::DiscardOldest => self.evict_for(state, entry),
            Rejection::Wait => state.wait_in_lobby(entry, None),
            Rejection::WaitFor(limit) => state.wait_in_lobby(entry, Some(limit)),
        }
    }

    fn evict_for(&self, state: &mut State, entry: Entry) -> Overflow {
        // A task with a free slot coming its way has as good as started.
        let starting =
            state.slots().saturating_sub(state.running - state.unsettled(&self.counters));
        let mut queued: Vec<u64> = (state.crews.iter())
            .flat_map(|crew| crew.queue.iter().take(starting + 1).map(|entry| entry.ticket))
            .collect();
        queued.sort_unstable();
        let in_lanes = state.lanes.iter().filter_map(|lane| Some(lane.waiting.front()?.ticket));
        let oldest = in_lanes.chain(queued.get(starting).copied()).min();
        let Some(evicted) = oldest.and_then(|ticket| state.withdraw(ticket, &self.env)) else {
            return Overflow::Refuse(entry, DISCARDED);
        };
        state.refuse_later(evicted, EVICTED);
        state.enqueue(entry);
        Overflow::Replaced
    }

    /// Runs the task on this thread, outside the executor's bound. `at_limit` decides about a task
    /// that its function's limit holds back.
    fn run_in_caller(
        self: &Arc<Self>,
        entry: Entry,
        at_limit: fn(&mut State, Entry) -> Overflow,
    ) -> Option<Overflow> {
        let is_plain_fn = entry.blocking;
        let mut entry = Some(entry);
        let run = || {
            let entry = entry.take()?;
            let visit = self.update(|state| match self.closed_to(state, &entry, || true) {
                Some(cause) => Err(Overflow::Refuse(entry, cause)),
                None if state.has_permit_for(&entry) => {
                    state.take_permit(&entry);
                    Ok(state.visit(entry, Lineage::of_caller(self)))
                }
                None => Err(at_limit(state, entry)),
            });
            visit.map(|visit| self.run_here(visit)).err()
        };
        match blocking::step_aside(run) {
            Ok(overflow) => overflow,
            Err(mut run) if is_plain_fn => run(),
            Err(_) => entry.map(|entry| Overflow::Refuse(entry, CANNOT_BLOCK)),
        }
    }
}

impl State {
    fn wait_in_lobby(&mut self, entry: Entry, limit: Option<Duration>) -> Overflow {
        self.lobby.insert(entry.ticket, (entry, None));
        Overflow::InLobby(limit)
    }
}

impl Overflow {
    #[cold]
    pub(super) fn resolve(self, receipt: &mut Receipt) {
        let executor = Arc::clone(&receipt.executor);
        match self {
            Self::Refuse(entry, cause) => receipt.refuse(entry, cause),
            Self::Replaced => {}
            Self::InLobby(limit) => receipt.enter_lobby(limit),
            Self::RunInCaller(entry) => {
                let at_limit = |state: &mut State, entry| state.wait_in_lobby(entry, None);
                if let Some(overflow) = executor.run_in_caller(entry, at_limit) {
                    overflow.resolve(receipt);
                }
            }
            Self::Custom(entry) => {
                let refused = Arc::<AtomicBool>::default();
                let handler = executor.config.on_rejected.clone();
                let task =
                    RejectedTask { executor, entry: Some(entry), refused: Arc::clone(&refused) };
                unwind::contain(|| handler.expect("chosen because there is one")(task));
                receipt.refused = refused.load(Ordering::Acquire);
            }
        }
    }
}

/// A call that found no room, as [`ExecutorConfig::on_rejected`](crate::ExecutorConfig::on_rejected)
/// receives it. Dropping it rejects the call. A shutdown does not wait for one that is kept.
pub struct RejectedTask {
    executor: Arc<Executor>,
    entry: Option<Entry>,
    refused: Arc<AtomicBool>,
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
        let overflow =
            self.entry.take().and_then(|entry| self.executor.run_in_caller(entry, at_limit));
        if let Some(Overflow::Refuse(entry, cause)) = overflow {
            self.entry = Some(entry);
            self.refuse(cause);
        }
    }

    /// Drops it, as [`Rejection::Discard`] does.
    pub fn discard(mut self) {
        self.refuse(DISCARDED);
    }

    fn refuse(&mut self, cause: Cause) {
        if let Some(entry) = self.entry.take() {
            self.executor.refuse(entry, cause);
            self.refused.store(true, Ordering::Release);
        }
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
