//! How many tasks to claim: no more than will start here within a moment.

use std::time::Duration;

use async_exec_runtime::spi::Load;
use tokio::time::Instant;

use super::queue::QueueState;
use super::shared::Worker;
use crate::model::BATCH;

/// At most this many tasks wait for a slot, over all names.
const MOST_WAITING: usize = 8 * BATCH;
/// After this no replica seems to have room, and a task takes its place in its executor's queue.
const CROWDED_OUT_FOR: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Room {
    /// There is room for this many at once.
    Now(usize),
    /// There is room for this many within a moment.
    Soon(usize),
    /// There is room for one, which waits behind other work for as long as that takes.
    InLine,
    /// There is no room until one of this worker's tasks ends.
    Full,
    /// There is no room until other work on the executor ends, which does not tell us.
    Crowded,
}

/// Tasks that have found no room, and so come before others that would need the same.
pub(super) struct Blocked<'a> {
    worker: &'a Worker,
    is_at_concurrency: bool,
    tasks: Vec<usize>,
}

impl<'a> Blocked<'a> {
    pub(super) fn new(worker: &'a Worker) -> Self {
        let is_at_concurrency = worker.claims.state().free_slots(worker.tuning.concurrency) == 0;
        Self { worker, is_at_concurrency, tasks: Vec::new() }
    }

    pub(super) fn add(&mut self, task: usize) {
        self.tasks.push(task);
    }

    pub(super) fn holds_up(&self, task: usize) -> bool {
        self.tasks
            .iter()
            .any(|&other| self.is_at_concurrency || share_executor(self.worker, task, other))
    }
}

fn share_executor(worker: &Worker, task: usize, other: usize) -> bool {
    worker.tasks[task].route.shares_executor(&worker.tasks[other].route)
}

/// Returns how many more of this task fit in `concurrency` and, beside our own, in its executor.
pub(super) fn own_room(worker: &Worker, task: usize, load: Load) -> usize {
    let state = worker.claims.state();
    let beside =
        state.running.values().filter(|run| share_executor(worker, task, run.origin.task)).count();
    let allowed = state.free_slots(worker.tuning.concurrency);
    load.slots.saturating_sub(beside).min(load.accepts).min(allowed)
}

/// With `may_prefetch` false, slots are left to come free for a task that needs one.
pub(super) fn room(
    worker: &Worker,
    queue: &mut QueueState,
    may_prefetch: bool,
    now: Instant,
) -> Room {
    let load = worker.tasks[queue.task].route.load();
    let own = own_room(worker, queue.task, Load { accepts: usize::MAX, ..load });
    let state = &mut *worker.claims.state();
    if state.returning.contains_key(&queue.task) {
        return Room::Full;
    }
    let queued =
        state.queued().filter(|run| share_executor(worker, queue.task, run.origin.task)).count();
    let all_waiting = state.waiting();
    let before = state
        .waiting
        .iter()
        .filter(|(origin, _)| origin.task == queue.task && origin.priority >= queue.priority);
    let waiting: usize = before.map(|(_, tasks)| tasks.len()).sum();

    if may_prefetch && queue.is_in_backlog {
        let wanted = state.quick_runs[queue.task].per_moment(now).min(queue.most_by_size());
        let more = wanted.saturating_sub(waiting).min(MOST_WAITING.saturating_sub(all_waiting));
        // Small claims would cost a round trip each.
        if more > own && more >= wanted.min(BATCH * 2) / 2 {
            return Room::Soon(more.min(BATCH));
        }
    }
    if own == 0 && waiting == 0 && may_prefetch {
        // Each slot that comes free goes to what was prefetched, so this must join that.
        let mut others = state.waiting.iter().map(|(origin, _)| origin.task);
        let frees_its_slot =
            |other| load.active < load.slots || share_executor(worker, queue.task, other);
        if others.any(|other| frees_its_slot(other) && state.quick_runs[other].per_moment(now) > 0)
        {
            return Room::Soon(1);
        }
    }
    if own == 0 {
        return Room::Full;
    }
    let own = own.saturating_sub(waiting).min(load.accepts).min(BATCH);
    let free = load.slots.saturating_sub(load.active).min(own);
    if free > 0 {
        queue.crowded_out_since = None;
        return Room::Now(free);
    }
    let since = *queue.crowded_out_since.get_or_insert(now);
    let soon = queue.turnover.per_moment(load.completed, now).saturating_sub(load.queued).min(own);
    if soon > 0 && may_prefetch {
        Room::Soon(soon)
    } else if own > 0 && queued == 0 && now.duration_since(since) >= CROWDED_OUT_FOR {
        Room::InLine
    } else {
        Room::Crowded
    }
}
