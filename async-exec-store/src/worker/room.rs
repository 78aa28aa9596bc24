//! How many tasks to claim: no more than will start here within a moment.

use std::time::Duration;

use async_exec_runtime::spi::Load;
use tokio::time::Instant;

use super::Worker;
use super::queue::QueueState;
use crate::model::BATCH;

/// Of all tasks that wait for a slot.
const MOST_WAITING: usize = 8 * BATCH;
/// After this no replica seems to have room, and a task takes its place in its executor's queue.
const CROWDED_OUT_FOR: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Room {
    /// For this many, at once.
    Now(usize),
    /// For this many, within a moment.
    Soon(usize),
    /// For one, which waits behind other work for as long as that takes.
    InLine,
    /// None, until one of this worker's tasks ends.
    Full,
    /// None, until other work on the executor ends, which does not tell us.
    Crowded,
}

/// Tasks that have found no room, and so come before others that would need the same.
pub(super) struct Blocked<'a> {
    worker: &'a Worker,
    is_at_concurrency: bool,
    tasks: Vec<usize>,
}

impl Blocked<'_> {
    pub(super) fn add(&mut self, task: usize) {
        self.tasks.push(task);
    }

    pub(super) fn holds_up(&self, task: usize) -> bool {
        self.tasks
            .iter()
            .any(|&other| self.is_at_concurrency || self.worker.share_executor(task, other))
    }
}

impl Worker {
    pub(super) fn blocked(&self) -> Blocked<'_> {
        let is_at_concurrency = self.claims.state().running.len() >= self.tuning.concurrency;
        Blocked { worker: self, is_at_concurrency, tasks: Vec::new() }
    }

    fn share_executor(&self, task: usize, other: usize) -> bool {
        self.tasks[task].route.shares_executor(&self.tasks[other].route)
    }

    /// How many more of this task fit in `concurrency` and, beside our own, in its executor.
    pub(super) fn own_room(&self, task: usize, load: Load) -> usize {
        let state = self.claims.state();
        let beside =
            state.running.values().filter(|run| self.share_executor(task, run.origin.task)).count();
        let allowed = self.tuning.concurrency.saturating_sub(state.running.len());
        load.slots.saturating_sub(beside).min(load.accepts).min(allowed)
    }

    /// With `may_claim_ahead` false, slots are left to come free for a task that needs one.
    pub(super) fn room(&self, queue: &mut QueueState, may_claim_ahead: bool, now: Instant) -> Room {
        let load = self.tasks[queue.task].route.load();
        let own = self.own_room(queue.task, Load { accepts: usize::MAX, ..load });
        let state = &mut *self.claims.state();
        let has_suspect = state.running.values().any(|run| run.origin.suspect);
        let most = if queue.id.suspect { usize::from(!has_suspect) } else { BATCH };
        let queued = state.running.values().filter(|run| run.began.is_none());
        let queued = queued.filter(|run| self.share_executor(queue.task, run.origin.task)).count();
        let all_waiting = state.waiting();
        let before = state
            .waiting
            .iter()
            .filter(|(origin, _)| origin.task == queue.task && origin.priority >= queue.priority);
        let waiting: usize = before.map(|(_, tasks)| tasks.len()).sum();

        if may_claim_ahead && queue.is_in_backlog() {
            let wanted = state.quick_runs[queue.task].per_moment(now).min(queue.most_by_size());
            let more = wanted.saturating_sub(waiting).min(MOST_WAITING.saturating_sub(all_waiting));
            // Small claims would cost a round trip each.
            if more > own && more >= wanted.min(BATCH * 2) / 2 {
                return Room::Soon(more.min(BATCH));
            }
        }
        if own == 0 && waiting == 0 && may_claim_ahead {
            // Each slot that comes free goes to what was claimed ahead, so this must join that.
            let mut others = state.waiting.iter().map(|(origin, _)| origin.task);
            let frees_its_slot =
                |other| load.active < load.slots || self.share_executor(queue.task, other);
            if others
                .any(|other| frees_its_slot(other) && state.quick_runs[other].per_moment(now) > 0)
            {
                return Room::Soon(1);
            }
        }
        if own == 0 || most == 0 {
            return Room::Full;
        }
        let own = own.saturating_sub(waiting).min(load.accepts).min(most);
        let free = load.slots.saturating_sub(load.active).min(own);
        if free > 0 {
            queue.crowded_out_since = None;
            return Room::Now(free);
        }
        let since = *queue.crowded_out_since.get_or_insert(now);
        let soon =
            queue.turnover.per_moment(load.completed, now).saturating_sub(load.queued).min(own);
        if soon > 0 && may_claim_ahead {
            Room::Soon(soon)
        } else if own > 0 && queued == 0 && now.duration_since(since) >= CROWDED_OUT_FOR {
            Room::InLine
        } else {
            Room::Crowded
        }
    }
}
