//! Everything under an executor's lock, and the moves of a task from place to place.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;

use async_exec_core::growth::Bounds;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::halt::Status;
use super::limits::Limits;
use super::queue::Queue;
use super::running::RunningTasks;
use super::slots::Slots;
use super::stats::Outcomes;
use super::wait_graph::Node;
use super::waiters::Waiters;
use super::waits::Waits;
use super::workers::{Activity, GROUPS, Group, WorkerId, Workers};
use super::{Entry, Env, ExecutorConfig, Kind, LimitId, TaskId};
use crate::report::{Cause, Label};
use crate::time::{Alarm, Timer};

/// Each holds a stack, and takes a few of the 65,530 memory mappings that Linux allows by default.
const MOST_EXTRA_THREADS: usize = 8192;

/// Decided under the lock, and done after it.
pub(super) enum Effect {
    Wake(Waker),
    Start(NewWorker),
    Refuse(Box<(Entry, Cause)>),
}

/// A worker that is already counted, and has yet to be started.
pub(super) struct NewWorker {
    pub(super) group: Group,
    pub(super) id: WorkerId,
    pub(super) status: Arc<Status>,
}

pub(super) struct State {
    pub(super) kind: Kind,
    pub(super) bounds: Bounds,
    pub(super) is_threadless: bool,
    pub(super) is_closed: bool,
    pub(super) has_lost_tokio: bool,
    /// The group for whose tasks the inbox is open.
    pub(super) inbox_for: Option<Group>,
    pub(super) last_id: TaskId,
    pub(super) outcomes: Outcomes,

    pub(super) waiters: Waiters,
    pub(super) limits: Limits,
    pub(super) delayed: BTreeMap<TaskId, (Entry, Alarm)>,
    pub(super) queue: Queue,
    pub(super) slots: Slots,
    pub(super) workers: Workers,
    pub(super) running: RunningTasks,

    pub(super) waits: Waits,
    /// Where a loan may have become possible since the last rebalancing.
    pub(super) changed: Vec<Node>,
    /// Callers that are held until their call has moved on.
    pub(super) callers: FxHashMap<TaskId, Waker>,
    /// Tasks that the end of Tokio cut off, each with whether it had started.
    pub(super) lost: Vec<(Label, bool)>,
    pub(super) effects: SmallVec<[Effect; 1]>,
    timer: Arc<Timer>,
}

impl State {
    pub(super) fn new(config: &ExecutorConfig, env: &Env) -> Self {
        let mut workers = Workers::default();
        // Where workers do not linger, each task needs one sent for it.
        let one_each = matches!(config.kind, Kind::ThreadPerTask | Kind::Adapter);
        workers[Group::Threads].enough_searching = if one_each { usize::MAX } else { 1 };
        workers[Group::Extra].enough_searching = usize::MAX;
        // Tokio keeps a freshly woken task on its waker's thread, where no other thread can get it.
        let tokio_threads = env.tokio.as_ref().map_or(0, |tokio| tokio.metrics().num_workers());
        workers[Group::Tokio].enough_searching = tokio_threads + 1;
        Self {
            kind: config.kind,
            bounds: config.bounds(),
            is_threadless: env.is_threadless(),
            is_closed: false,
            has_lost_tokio: false,
            inbox_for: None,
            last_id: 0,
            outcomes: Outcomes::default(),
            waiters: Waiters::default(),
            limits: Limits::default(),
            delayed: BTreeMap::new(),
            queue: Queue::default(),
            slots: Slots::default(),
            workers,
            running: RunningTasks::default(),
            waits: Waits::default(),
            changed: Vec::new(),
            callers: FxHashMap::default(),
            lost: Vec::new(),
            effects: SmallVec::new(),
            timer: Arc::clone(&env.timer),
        }
    }

    #[inline]
    pub(super) fn group_for(&self, blocking: bool) -> Group {
        match self.kind {
            Kind::Tokio | Kind::Inline if !blocking || self.is_threadless => Group::Tokio,
            _ => Group::Threads,
        }
    }

    /// How many tasks can run at once without the pool growing.
    #[inline]
    pub(super) fn slot_count(&self) -> usize {
        let Bounds { core, max, .. } = self.bounds;
        match self.kind {
            Kind::ThreadPool => self.workers[Group::Threads].size.max(core).max(1).min(max),
            _ => max,
        }
    }

    /// Admitted tasks that could not use a slot yet.
    #[inline]
    pub(super) fn held(&self) -> usize {
        self.limits.in_lines() + self.delayed.len()
    }

    /// Every task that is not running.
    pub(super) fn entries(&self) -> impl Iterator<Item = &Entry> {
        (self.workers.ready().chain([&self.queue]).chain(self.limits.lines()))
            .flat_map(Queue::iter)
            .chain(self.delayed.values().map(|(entry, _)| entry))
            .chain(self.waiters.iter())
    }

    pub(super) fn is_unfinished(&self, id: TaskId) -> bool {
        let mut queues = self.workers.ready().chain([&self.queue]).chain(self.limits.lines());
        self.running.get(&id).is_some_and(|task| !task.has_ended)
            || queues.any(|queue| queue.get(id).is_some())
            || self.delayed.contains_key(&id)
            || self.waiters.get(id).is_some()
    }

    /// Restores the invariants. Every change ends with this.
    #[inline]
    pub(super) fn rebalance(&mut self) {
        self.move_tasks_on();
        self.send_searchers();
    }

    #[inline]
    pub(super) fn move_tasks_on(&mut self) {
        loop {
            self.assign_slots();
            if !self.waiters.is_empty() && self.admit_a_waiter() {
                continue;
            }
            let Some(node) = self.changed.pop() else { break };
            self.running.update_index();
            self.lend_through(node);
        }
    }

    #[inline]
    pub(super) fn send_searchers(&mut self) {
        for group in GROUPS {
            while self.workers.needs_searcher(group) && self.send_searcher(group) {}
        }
    }

    #[inline]
    pub(super) fn assign_slots(&mut self) {
        while !self.queue.is_empty() && self.slots.taken < self.slot_count() {
            self.queue.pop().into_iter().for_each(|entry| self.give_slot(entry));
        }
    }

    #[inline]
    pub(super) fn give_slot(&mut self, entry: Entry) {
        self.slots.taken += 1;
        self.note_change(Node::Task(entry.id));
        let group = self.group_for(entry.blocking);
        self.workers[group].ready.push(entry);
    }

    /// Returns whether that has changed anything.
    fn send_searcher(&mut self, group: Group) -> bool {
        if let Some(waker) = self.workers.rouse(group) {
            self.wake(waker);
            return true;
        }
        let size = self.workers[group].size;
        let may_start = match group {
            Group::Tokio => true,
            Group::Threads if self.workers.is_short_of_threads => size == 0,
            // A task that got its slot before the pool shrank still needs a thread.
            Group::Threads => size < self.slot_count().max(self.slots.taken),
            Group::Extra => size < MOST_EXTRA_THREADS,
        };
        if may_start {
            self.add_worker(group);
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
        let oldest = self.workers[Group::Extra].ready.oldest();
        oldest.into_iter().for_each(|id| self.turn_out(id, &cause));
    }

    pub(super) fn add_worker(&mut self, group: Group) {
        let (id, status) = self.workers.add(Some(group));
        self.effects.push(Effect::Start(NewWorker { group, id, status }));
    }

    /// Sends every idle worker to look again, at new bounds or at `is_closed`.
    pub(super) fn rouse_all(&mut self) {
        for group in GROUPS {
            while let Some(waker) = self.workers.rouse(group) {
                self.wake(waker);
            }
        }
    }

    /// Puts an admitted task in the queue, or in its limit's line if it gets no permit.
    #[inline]
    pub(super) fn enqueue(&mut self, entry: Entry) {
        self.note_change(Node::Task(entry.id));
        match entry.limit {
            Some(limit) if !self.limits.has_permit_for(&entry) => {
                self.limits.join_line(limit, entry);
            }
            _ => {
                self.limits.take_permit(&entry);
                self.queue.push(entry);
            }
        }
    }

    #[inline]
    pub(super) fn start(&mut self, worker: WorkerId, entry: &Entry) {
        self.workers.set(worker, Activity::Busy);
        self.workers.all[worker].status.reset();
        self.running.insert(worker, entry);
    }

    /// Frees the slot and the permit of a task that ends, or that its worker puts aside.
    #[inline]
    pub(super) fn release(&mut self, id: TaskId, is_outside_bound: bool, limit: Option<LimitId>) {
        if !self.waits.is_empty() {
            self.waits.remove_parent(id);
        }
        if let Some(last) = self.slots.release(id, is_outside_bound) {
            self.let_lenders_resume(last);
            self.note_change(Node::Task(last));
        }
        if let Some(limit) = limit {
            self.return_permit(limit, id);
        }
        self.wake_caller(id);
    }

    pub(super) fn take_waiter(&mut self, id: TaskId) -> Option<Entry> {
        let entry = self.waiters.remove(id)?;
        self.wake_caller(id);
        entry.limit.into_iter().for_each(|limit| self.note_change(Node::Limit(limit)));
        Some(entry)
    }

    /// Takes a task out of whichever place it waits in, and frees what it holds.
    pub(super) fn withdraw(&mut self, id: TaskId) -> Option<Entry> {
        let ready = GROUPS.iter().find_map(|&group| self.workers[group].ready.remove(id));
        let entry = if let Some(entry) = ready {
            self.release(id, entry.is_outside_bound, entry.limit);
            entry
        } else if let Some(entry) = self.queue.remove(id) {
            entry.limit.into_iter().for_each(|limit| self.return_permit(limit, id));
            entry
        } else if let Some((entry, alarm)) = self.delayed.remove(&id) {
            self.timer.disarm(alarm);
            entry
        } else {
            (self.limits.leave_line(id))
                .or_else(|| self.take_waiter(id).inspect(Entry::mark_refused))?
        };
        self.waits.remove(id);
        self.wake_caller(id);
        Some(entry)
    }

    /// Ends a task that waits, without running it.
    pub(super) fn turn_out(&mut self, id: TaskId, cause: &Cause) {
        if let Some(entry) = self.withdraw(id) {
            self.effects.push(Effect::Refuse(Box::new((entry, cause.clone()))));
        }
    }

    #[inline]
    pub(super) fn note_change(&mut self, node: Node) {
        if !self.waits.is_empty() {
            self.changed.push(node);
        }
    }

    pub(super) fn wake(&mut self, waker: Waker) {
        self.effects.push(Effect::Wake(waker));
    }

    #[inline]
    fn wake_caller(&mut self, id: TaskId) {
        if !self.callers.is_empty()
            && let Some(caller) = self.callers.remove(&id)
        {
            self.wake(caller);
        }
    }
}
