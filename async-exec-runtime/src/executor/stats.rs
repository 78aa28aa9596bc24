//! An executor's counts.

use crate::report::Cause;

/// How an executor is doing. Once it is quiet, every call is in exactly one of `completed`,
/// `rejected` and `cancelled`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExecutorStats {
    /// The number of tasks that hold one of its slots.
    pub active: usize,
    /// The number of tasks that wait for a slot, for their function's limit or for their next attempt.
    pub queued: usize,
    /// The number of calls that wait for room, under [`Rejection::Wait`](crate::Rejection).
    pub waiting: usize,
    /// The number of its threads, including idle ones and those for borrowed slots.
    pub pool_size: usize,
    /// Its core size, or its concurrency limit if it is not a pool.
    pub core_size: usize,
    /// Its maximum size, or its concurrency limit if it is not a pool.
    pub max_size: usize,
    /// The capacity of the queue, or `None` if the queue is unbounded.
    pub queue_capacity: Option<usize>,
    /// The number of tasks that ran to their end, failures and those run by their caller included.
    pub completed: u64,
    /// The number of completed tasks that returned `Err`, panicked or timed out.
    pub failed: u64,
    /// The number of calls that were refused, discarded or evicted.
    pub rejected: u64,
    /// The number of tasks cancelled by their handle or by a shutdown.
    pub cancelled: u64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Outcomes {
    pub(super) succeeded: u64,
    pub(super) failed: u64,
    pub(super) rejected: u64,
    pub(super) cancelled: u64,
}

impl Outcomes {
    pub(super) fn count(&mut self, failure: Option<&Cause>) {
        *match failure {
            None => &mut self.succeeded,
            Some(Cause::Cancelled(_)) => &mut self.cancelled,
            Some(cause) if cause.is_refusal() => &mut self.rejected,
            Some(_) => &mut self.failed,
        } += 1;
    }
}
