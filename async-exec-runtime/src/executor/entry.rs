//! A task, as the executor holds it.

use std::num::NonZeroU32;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::report::Label;
use crate::report::meters::Stamp;

/// An id rises with each call to one executor, so it also orders them.
pub(crate) type TaskId = u64;

/// This names the `concurrency_limit` of one function.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LimitId(pub(super) NonZeroU32);

pub(crate) type Runnable = async_task::Runnable<Flags>;
pub(crate) type Task<O> = async_task::Task<O, Flags>;

/// What a task and its handle tell each other. It lives in the task's allocation.
#[derive(Default)]
pub(crate) struct Flags {
    pub(super) has_handle: AtomicBool,
    /// The task was turned away before it was admitted.
    pub(super) is_refused: AtomicBool,
}

/// A task that is not running.
pub(crate) struct Entry {
    pub(super) runnable: Runnable,
    pub(super) id: TaskId,
    pub(super) label: Label,
    pub(super) blocking: bool,
    /// The caller runs the task, so the task takes none of the executor's slots.
    pub(super) is_outside_bound: bool,
    pub(super) limit: Option<LimitId>,
    pub(super) submitted: Stamp,
}

impl Entry {
    #[inline]
    pub(crate) fn new(
        runnable: Runnable,
        label: Label,
        blocking: bool,
        limit: Option<LimitId>,
    ) -> Self {
        let submitted = Stamp::now();
        Self { runnable, id: 0, label, blocking, is_outside_bound: false, limit, submitted }
    }

    pub(super) fn mark_refused(&self) {
        self.runnable.metadata().is_refused.store(true, Ordering::Release);
    }
}
