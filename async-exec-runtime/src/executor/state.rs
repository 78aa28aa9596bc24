//! Everything under an executor's lock, and the moves of a task from place to place.

use std::sync::Arc;

use async_exec_core::growth::Admission;

use super::config::{ExecutorConfig, Kind};
use super::entry::{Entry, TaskId};
use super::env::Env;
use super::lending::{CHAIN_TOO_LONG, Lending};
use super::places::{Effect, Places};
use super::stats::{ExecutorStats, Outcomes};
use super::wait_graph::Node;
use super::workers::{Activity, GROUPS, Group, WorkerId};
use crate::report::{Cause, Label};
use crate::time::Timer;

/// Each thread holds a stack, and takes a few of the 65,530 memory mappings that Linux allows by default.
const MOST_EXTRA_THREADS: usize = 8192;

pub(super) struct State {
    pub(super) places: Places,
    pub(super) lending: Lending,
    pub(super) outcomes: Outcomes,
    pub(super) last_id: TaskId,
    /// The inbox is open for the tasks of this group.
    pub(super) inbox_for: Option<Group>,
    pub(super) is_closed: bool,
    pub(super) has_lost_tokio: bool,
    /// The end of Tokio has cut these tasks off. Each comes with whether it had started.
    pub(super) lost: Vec<(Label, bool)>,
    timer: Arc<Timer>,
}

impl State {
    pub(super) fn new(config: &ExecutorConfig, env: &Env) -> Self {
        Self {
            places: Places::new(config, env),
            lending: Lending::default(),
            outcomes: Outcomes::default(),
            last_id: 0,
            inbox_for: None,
            is_closed: false,
            has_lost_tokio: false,
            lost: Vec::new(),
            timer: Arc::clone(&env.timer),
        }
    }

    /// Restores the four invariants of the README. Every change ends with this.
    #[inline]
    pub(super) fn rebalance(&mut self) {
        self.move_tasks_on();
        self.send_searchers();
    }

    /// Restores the first three invariants.
    #[inline]
    pub(super) fn move_tasks_on(&mut self) {
        loop {
            self.assign_slots();
            if !self.places.waiters.is_empty() && self.admit_a_waiter() {
                continue;
            }
            let Some(node) = self.lending.next_change() else { break };
            self.places.running.update_index();
            self.lend_through(node);
        }
        debug_assert!(
            self.places.queue.is_empty() || !self.has_free_slot(),
            "a task is queued beside a free slot"
        );
        debug_assert!(self.oldest_fitting_waiter().is_none(), "a call waits though there is room");
        debug_assert!(!self.lending.has_missed_a_loan(&self.places), "a loan was not made");
    }

    /// Restores the fourth invariant.
    #[inline]
    pub(super) fn send_searchers(&mut self) {
        for group in GROUPS {
            while self.places.workers.needs_searcher(group) && self.send_searcher(group) {}
        }
        let unserved = |it| self.places.workers.needs_searcher(it) && self.may_add_worker(it);
        debug_assert!(!GROUPS.into_iter().any(unserved), "a task is ready, and nobody searches");
    }

    /// Makes every loan whose lender waits, by way of `node`, for its borrower.
    fn lend_through(&mut self, node: Node) {
        for limit in self.places.limits.ids() {
            self.lending.lend_permits(&mut self.places, limit, node);
        }
        // Whoever has just been lent a permit may not need a loan of a slot as well.
        self.assign_slots();
        while let Err(borrower) = self.lending.lend_slots(&mut self.places, node) {
            self.turn_out(borrower, &CHAIN_TOO_LONG);
        }
        self.lending.find_threads(&mut self.places, node);
    }

    pub(super) fn lend_slot_and_work_on(&mut self, parent: TaskId, child: TaskId) {
        if let Err(borrower) = self.lending.lend_slot_and_work_on(&mut self.places, parent, child) {
            self.turn_out(borrower, &CHAIN_TOO_LONG);
        }
    }

    #[inline]
    fn has_free_slot(&self) -> bool {
        self.lending.slots_taken() < self.places.slot_count()
    }

    #[inline]
    pub(super) fn assign_slots(&mut self) {
        while !self.places.queue.is_empty()
            && self.has_free_slot()
            && let Some(entry) = self.places.queue.pop()
        {
            self.give_slot(entry);
        }
    }

    #[inline]
    fn give_slot(&mut self, entry: Entry) {
        self.lending.take_slot(entry.id);
        let group = self.places.group_for(entry.blocking);
        self.places.workers.ready_mut(group).push(entry);
    }

    fn may_add_worker(&self, group: Group) -> bool {
        let size = self.places.workers.size(group);
        match group {
            Group::Tokio => true,
            Group::Threads if self.places.workers.is_short_of_threads() => size == 0,
            // A task that got its slot before the pool shrank still needs a thread.
            Group::Threads => size < self.places.slot_count().max(self.lending.slots_taken()),
            Group::Extra => size < MOST_EXTRA_THREADS,
        }
    }

    /// Wakes or starts a worker to search for tasks. Returns whether that has changed anything.
    fn send_searcher(&mut self, group: Group) -> bool {
        if let Some(waker) = self.places.workers.rouse(group) {
            self.places.wake(waker);
            return true;
        }
        let may_start = self.may_add_worker(group);
        if may_start {
            self.places.add_worker(group);
        } else if group == Group::Extra {
            self.refuse_a_task_for_extra_threads(Cause::NoWorker(format!(
                "tasks that wait for other tasks already occupy {MOST_EXTRA_THREADS} threads \
                 beyond the executor's size"
            )));
            self.move_tasks_on();
        }
        may_start || group == Group::Extra
    }

    pub(super) fn refuse_a_task_for_extra_threads(&mut self, cause: Cause) {
        let oldest = self.places.workers.ready(Group::Extra).oldest();
        if let Some(id) = oldest {
            self.turn_out(id, &cause);
        }
    }

    #[inline]
    pub(super) fn number(&mut self, entry: &mut Entry) -> TaskId {
        self.last_id += 1;
        entry.id = self.last_id;
        entry.id
    }

    /// Hands the call back if there is no room for it.
    #[inline]
    pub(super) fn admit(&mut self, entry: Entry) -> Result<(), Entry> {
        match self.judge(&entry) {
            Admission::Reject => return Err(entry),
            Admission::NewWorker if !self.places.workers.is_short_of_threads() => {
                self.places.add_worker(Group::Threads);
                if self.has_free_slot() {
                    self.places.limits.take_permit(&entry);
                    self.give_slot(entry);
                } else {
                    self.enqueue(entry);
                }
            }
            _ => self.enqueue(entry),
        }
        Ok(())
    }

    #[inline]
    fn judge(&self, entry: &Entry) -> Admission {
        let places = &self.places;
        let runnable = self.lending.slots_taken() + places.queue.len();
        let workers = match places.kind {
            Kind::ThreadPool => places.workers.size(Group::Threads),
            _ => places.bounds.max,
        };
        match places.bounds.admit(workers, runnable + places.held()) {
            Admission::Reject => Admission::Reject,
            _ if !places.limits.has_permit_for(entry) => {
                let waiting = places.held() + runnable.saturating_sub(places.slot_count());
                if waiting < places.bounds.queue { Admission::Queue } else { Admission::Reject }
            }
            // Held tasks take up room, but leave workers free.
            _ if runnable < workers && workers >= places.bounds.core => Admission::Queue,
            admission => admission,
        }
    }

    /// Returns whether a worker of this group is bound to come to the lock before a further task of
    /// the group could start.
    #[inline]
    pub(super) fn is_attended(&self, group: Group) -> bool {
        self.places.workers.has_enough_searching(group) || !self.has_free_slot()
    }

    /// Puts an admitted task in the queue, or in its limit's line if it gets no permit.
    #[inline]
    pub(super) fn enqueue(&mut self, entry: Entry) {
        self.lending.note_change(Node::Task(entry.id));
        match entry.limit {
            Some(limit) if !self.places.limits.has_permit_for(&entry) => {
                self.places.limits.join_line(limit, entry);
            }
            _ => {
                self.places.limits.take_permit(&entry);
                self.places.queue.push(entry);
            }
        }
    }

    #[inline]
    pub(super) fn start(&mut self, worker: WorkerId, entry: &Entry) {
        self.places.workers.set(worker, Activity::Busy);
        self.places.workers.status(worker).reset();
        self.places.running.insert(worker, entry);
    }

    /// Takes a task out of whichever place it waits in, and frees what it holds.
    pub(super) fn withdraw(&mut self, id: TaskId) -> Option<Entry> {
        let ready =
            GROUPS.iter().find_map(|&group| self.places.workers.ready_mut(group).remove(id));
        let entry = if let Some(entry) = ready {
            self.lending.release(&mut self.places, id, entry.is_outside_bound, entry.limit);
            entry
        } else if let Some(entry) = self.places.queue.remove(id) {
            if let Some(limit) = entry.limit {
                self.lending.return_permit(&mut self.places, limit, id);
            }
            entry
        } else if let Some((entry, alarm)) = self.places.delayed.remove(&id) {
            self.timer.disarm(alarm);
            entry
        } else {
            (self.places.limits.leave_line(id)).or_else(|| {
                self.lending.take_waiter(&mut self.places, id).inspect(Entry::mark_refused)
            })?
        };
        self.lending.end_wait_for(id);
        self.places.wake_caller(id);
        Some(entry)
    }

    /// Ends a task that waits, without running it. Returns whether it was waiting.
    pub(super) fn turn_out(&mut self, id: TaskId, cause: &Cause) -> bool {
        let Some(entry) = self.withdraw(id) else { return false };
        self.places.effects.push(Effect::Refuse(Box::new((entry, cause.clone()))));
        true
    }

    /// Takes a worker's task off it, and frees what that holds.
    #[inline]
    pub(super) fn unload(&mut self, worker: WorkerId) {
        if let Some(task) = self.places.running.remove(worker) {
            self.lending.release(&mut self.places, task.id, task.is_outside_bound, task.limit);
        }
    }

    /// Frees the slot and the permit of a task that is about to make its outcome known. It stays on its
    /// worker, outside the bound, for the destructors and the error handler that may follow.
    pub(super) fn end_early(&mut self, id: TaskId) {
        let Some(task) = self.places.running.get_mut(&id) else { return };
        task.has_ended = true;
        let (is_outside_bound, limit) =
            (std::mem::replace(&mut task.is_outside_bound, true), task.limit.take());
        self.lending.end_wait_for(id);
        self.lending.release(&mut self.places, id, is_outside_bound, limit);
    }

    /// The usual step through a backlog, in which a worker swaps its finished task for the next one
    /// and nothing else is concerned. Without it the benchmark's floods take up to a fifth longer.
    #[inline(always)]
    pub(super) fn swap_task(&mut self, group: Group, worker: WorkerId) -> Option<Entry> {
        let is_plain_backlog = self.places.waiters.is_empty()
            && self.lending.waits().is_empty()
            && self.lending.slots().none_is_shared()
            && self.places.callers.is_empty()
            && self.places.kind != Kind::ThreadPerTask
            && self.lending.slots_taken().max(self.places.workers.size(Group::Threads))
                <= self.places.bounds.max
            && match self.places.queue.peek() {
                Some(next) => self.places.group_for(next.blocking) == group,
                // Whoever takes the last ready task must look after the inbox.
                None => self.places.workers.ready(group).len() > 1 && group != Group::Extra,
            };
        if !is_plain_backlog {
            return None;
        }
        let ready = self.places.workers.ready_mut(group);
        let entry = match self.places.queue.pop() {
            Some(next) if ready.is_empty() => next,
            Some(next) => {
                ready.push(next);
                ready.pop()?
            }
            None => {
                self.lending.free_own_slot();
                ready.pop()?
            }
        };
        self.outcomes.succeeded += 1;
        self.places.workers.status(worker).reset();
        self.places.running.replace(worker, &entry);
        Some(entry)
    }

    fn oldest_fitting_waiter(&self) -> Option<TaskId> {
        let fitting =
            self.places.waiters.heads().filter(|entry| self.judge(entry) != Admission::Reject);
        fitting.map(|entry| entry.id).min()
    }

    /// Admits the oldest waiter for which there is room. Returns whether there was one.
    fn admit_a_waiter(&mut self) -> bool {
        let oldest = self
            .oldest_fitting_waiter()
            .and_then(|id| self.lending.take_waiter(&mut self.places, id));
        oldest.is_some_and(|entry| self.admit(entry).is_ok())
    }

    pub(super) fn stats(&self) -> ExecutorStats {
        let Outcomes { succeeded, failed, rejected, cancelled } = self.outcomes;
        let Places { kind, bounds, waiters, queue, workers, running, .. } = &self.places;
        let in_callers = running.values().filter(|task| task.is_outside_bound && !task.has_ended);
        let inline = if *kind == Kind::Inline { in_callers.count() } else { 0 };
        ExecutorStats {
            active: self.lending.slots_taken() + inline,
            queued: queue.len() + self.places.held(),
            waiting: waiters.len(),
            pool_size: workers.size(Group::Threads) + workers.size(Group::Extra),
            core_size: bounds.core,
            max_size: bounds.max,
            queue_capacity: Some(bounds.queue).filter(|&capacity| capacity != usize::MAX),
            completed: succeeded + failed,
            failed,
            rejected,
            cancelled,
        }
    }
}
