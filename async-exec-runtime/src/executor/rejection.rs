//! What an application can choose to happen to a call that finds no room.

use std::fmt;
use std::time::Duration;

use crate::report::{Cause, Label};

pub(crate) const FULL: Cause = Cause::Rejected("the executor is full");
pub(super) const DISCARDED: Cause =
    Cause::Discarded("the executor is full, and discards new tasks");
pub(super) const EVICTED: Cause = Cause::Discarded("a newer task took its place in the queue");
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

/// A call that found no room, as [`ExecutorConfig::on_rejected`](crate::ExecutorConfig::on_rejected)
/// receives it. Dropping it rejects the call. A shutdown does not wait for one that is kept.
pub struct RejectedTask {
    label: Label,
    /// This runs the call, or refuses it for the cause that it is given.
    decide: Option<Decide>,
}

type Decide = Box<dyn FnOnce(Option<Cause>) + Send + Sync>;

impl RejectedTask {
    pub(super) fn new(label: Label, decide: Decide) -> Self {
        Self { label, decide: Some(decide) }
    }

    /// Returns the name of the task.
    pub fn name(&self) -> &str {
        self.label.name()
    }

    /// Runs the task on this thread, as [`Rejection::CallerRuns`] does. A task at its function's
    /// `concurrency_limit` is rejected.
    pub fn run(mut self) {
        self.decide(None);
    }

    /// Drops the task, as [`Rejection::Discard`] does.
    pub fn discard(mut self) {
        self.decide(Some(DISCARDED));
    }

    fn decide(&mut self, refusal: Option<Cause>) {
        if let Some(decide) = self.decide.take() {
            decide(refusal);
        }
    }
}

impl Drop for RejectedTask {
    fn drop(&mut self) {
        self.decide(Some(FULL));
    }
}

impl fmt::Debug for RejectedTask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RejectedTask").field(&self.name()).finish()
    }
}
