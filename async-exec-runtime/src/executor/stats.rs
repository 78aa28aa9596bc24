use crossbeam_utils::CachePadded;

use super::Executor;
use super::config::Kind;
use super::crew::THREADS;
use crate::sync::atomic::{AtomicU64, Ordering};
use crate::task::error::Cause;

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
    /// Its threads, idle ones included.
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

#[derive(Default)]
struct Tally {
    succeeded: AtomicU64,
    failed: AtomicU64,
    rejected: AtomicU64,
    cancelled: AtomicU64,
}

impl Tally {
    fn read(&self) -> [u64; 4] {
        [&self.succeeded, &self.failed, &self.rejected, &self.cancelled]
            .map(|count| count.load(Ordering::Acquire))
    }
}

/// Outcomes, counted by the task itself: those away from a worker, and those on one.
#[derive(Default)]
pub(crate) struct Counters([CachePadded<Tally>; 2]);

impl Counters {
    #[inline]
    pub(crate) fn count(&self, on_worker: bool, cause: Option<&Cause>) {
        let tally = &self.0[usize::from(on_worker)];
        let count = match cause {
            None => &tally.succeeded,
            Some(Cause::Cancelled(_)) => &tally.cancelled,
            Some(cause) if cause.is_refusal() => &tally.rejected,
            Some(_) => &tally.failed,
        };
        count.fetch_add(1, Ordering::Release);
    }

    pub(super) fn left_workers(&self) -> u64 {
        self.0[1].read().iter().sum()
    }
}

impl Executor {
    pub(crate) fn stats(&self) -> ExecutorStats {
        let state = self.whole_state();
        let [elsewhere, on_workers] = self.counters.0.each_ref().map(|tally| tally.read());
        let [succeeded, failed, rejected, cancelled] =
            [0, 1, 2, 3].map(|at| elsewhere[at] + on_workers[at]);
        let running = state.running - (on_workers.iter().sum::<u64>() - state.settled) as usize;
        let starting = state.queued().min(state.slots().saturating_sub(running));
        let inline = if state.kind == Kind::Inline { state.visiting } else { 0 };
        ExecutorStats {
            active: running + starting + inline,
            queued: state.queued() - starting + state.held,
            waiting: state.lobby.len(),
            pool_size: state.crews[THREADS].workers,
            core_size: state.bounds.core,
            max_size: state.bounds.max,
            queue_capacity: Some(state.bounds.queue).filter(|&capacity| capacity != usize::MAX),
            completed: succeeded + failed,
            failed,
            rejected,
            cancelled,
        }
    }
}
