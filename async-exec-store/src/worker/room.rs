//! How many tasks to claim: no more than will start here within a moment.

use std::time::Duration;

use async_exec_runtime::spi::Load;
use tokio::time::Instant;

use super::Worker;
use super::queue::QueueState;
use crate::model::BATCH;

/// Of all tasks that wait for a slot, and of the payloads of one name.
const MOST_WAITING: usize = 8 * BATCH;
const MOST_WAITING_BYTES: usize = 16 << 20;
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

impl Worker {
    /// How many more of this task fit in `concurrency` and, beside our own, in its executor.
    pub(super) fn own_room(&self, task: usize, load: Load) -> usize {
        let (route, state) = (&self.tasks[task].1, self.claims.state());
        let tasks = state.running.values().map(|run| &self.tasks[run.origin.task].1);
        let beside = tasks.filter(|other| other.shares_executor(route)).count();
        let allowed = self.tuning.concurrency.saturating_sub(state.running.len());
        load.slots.saturating_sub(beside).min(load.accepts).min(allowed)
    }

    /// With `may_claim_ahead` false, slots are left to come free for a task that needs one.
    pub(super) fn room(&self, queue: &mut QueueState, may_claim_ahead: bool, now: Instant) -> Room {
        let (route, load) = (&self.tasks[queue.task].1, self.tasks[queue.task].1.load());
        let own = self.own_room(queue.task, Load { accepts: usize::MAX, ..load });
        let mut state = self.claims.state();
        let has_suspect = || state.running.values().any(|run| run.origin.suspect);
        let most = if queue.id.suspect { usize::from(!has_suspect()) } else { BATCH };
        let queued = state.running.values().filter(|run| run.began.is_none());
        let queued =
            queued.filter(|run| self.tasks[run.origin.task].1.shares_executor(route)).count();
        let all_waiting = state.waiting();
        let task = &mut state.tasks[queue.task];
        let waiting = task.waiting.len();

        if may_claim_ahead && queue.cursor.is_some() {
            let by_size = MOST_WAITING_BYTES / queue.payload_size.max(1);
            let wanted = task.quick_runs.per_moment(now).min(by_size);
            let more = wanted.saturating_sub(waiting).min(MOST_WAITING.saturating_sub(all_waiting));
            // Small claims would cost a round trip each.
            if more > own && more >= wanted.min(BATCH * 2) / 2 {
                return Room::Soon(more.min(BATCH));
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
