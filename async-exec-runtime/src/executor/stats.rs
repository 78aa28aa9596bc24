//! An executor's counts.

use crate::report::Cause;

/// How an executor is doing. Once it is quiet, every call is in exactly one of `completed`,
/// `rejected` and `cancelled`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExecutorStats {
    /// Tasks that hold one of its slots.
    pub active: usize,
    /// Tasks that wait for a slot, for their function's limit or for their next attempt.
    pub queued: usize,
    /// Calls that wait for room, under [`Rejection::Wait`](crate::Rejection).
    pub waiting: usize,
    /// Its threads, idle ones and those for borrowed slots included.
    pub pool_size: usize,
    /// Its core size, or its concurrency limit if it is not a pool.
    pub core_size: usize,
    /// Its maximum size, or its concurrency limit if it is not a pool.
    pub max_size: usize,
    /// `None` if the queue is unbounded.
    pub queue_capacity: Option<usize>,
    /// Tasks that ran to their end, failures and those run by their caller included.
    pub completed: u64,
    /// Those of `completed` that returned `Err`, panicked or timed out.
    pub failed: u64,
    /// Calls that were refused, discarded or evicted.
    pub rejected: u64,
    /// Tasks cancelled by their handle or by a shutdown.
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
