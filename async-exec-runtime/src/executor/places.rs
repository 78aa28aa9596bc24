//! The places where an executor's tasks can be. The README has their table.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;

use async_exec_core::growth::Bounds;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::config::{ExecutorConfig, Kind};
use super::entry::{Entry, LimitId, TaskId};
use super::env::Env;
use super::limits::Limits;
use super::queue::TaskQueue;
use super::running::RunningTasks;
use super::status::Status;
use super::waiters::Waiters;
use super::workers::{GROUPS, Group, WorkerId, Workers};
use crate::report::Cause;
use crate::time::Alarm;

/// This is decided under the lock, and done after it.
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

pub(super) struct Places {
    pub(super) kind: Kind,
    pub(super) bounds: Bounds,
    pub(super) is_threadless: bool,

    pub(super) waiters: Waiters,
    pub(super) limits: Limits,
    pub(super) delayed: BTreeMap<TaskId, (Entry, Alarm)>,
    pub(super) queue: TaskQueue,
    pub(super) workers: Workers,
    pub(super) running: RunningTasks,

    /// These callers are held until their call has moved on.
    pub(super) callers: FxHashMap<TaskId, Waker>,
    pub(super) effects: SmallVec<[Effect; 1]>,
}

impl Places {
    pub(super) fn new(config: &ExecutorConfig, env: &Env) -> Self {
        let tokio_threads = env.tokio.as_ref().map_or(0, |tokio| tokio.metrics().num_workers());
        Self {
            kind: config.kind,
            bounds: config.bounds(),
            is_threadless: env.is_threadless(),
            waiters: Waiters::default(),
            limits: Limits::default(),
            delayed: BTreeMap::new(),
            queue: TaskQueue::default(),
            workers: Workers::new(config.kind, tokio_threads),
            running: RunningTasks::default(),
            callers: FxHashMap::default(),
            effects: SmallVec::new(),
        }
    }

    #[inline]
    pub(super) fn group_for(&self, blocking: bool) -> Group {
        match self.kind {
            Kind::Tokio | Kind::Inline if !blocking || self.is_threadless => Group::Tokio,
            _ => Group::Threads,
        }
    }

    /// Returns how many tasks can run at once without the pool growing.
    #[inline]
    pub(super) fn slot_count(&self) -> usize {
        let Bounds { core, max, .. } = self.bounds;
        match self.kind {
            Kind::ThreadPool => self.workers.size(Group::Threads).max(core).max(1).min(max),
            _ => max,
        }
    }

    /// Returns admitted tasks that could not use a slot yet.
    #[inline]
    pub(super) fn held(&self) -> usize {
        self.limits.in_lines() + self.delayed.len()
    }

    fn queues(&self) -> impl Iterator<Item = &TaskQueue> {
        self.workers.all_ready().chain([&self.queue]).chain(self.limits.lines())
    }

    /// Returns every task that is not running.
    pub(super) fn entries(&self) -> impl Iterator<Item = &Entry> {
        let delayed = self.delayed.values().map(|(entry, _)| entry);
        self.queues().flat_map(TaskQueue::iter).chain(delayed).chain(self.waiters.iter())
    }

    pub(super) fn is_unfinished(&self, id: TaskId) -> bool {
        self.running.get(&id).is_some_and(|task| !task.has_ended)
            || self.queues().any(|queue| queue.get(id).is_some())
            || self.delayed.contains_key(&id)
            || self.waiters.get(id).is_some()
    }

    /// Returns whether the task cannot go on without a permit of this limit.
    pub(super) fn lacks(&self, limit: LimitId, id: TaskId) -> bool {
        self.limits[limit].line().get(id).is_some()
            || self.limits[limit].resuming.contains_key(&id)
            || self.waiters.get(id).is_some_and(|entry| entry.limit == Some(limit))
    }

    /// Returns the call that waits for room, and for which a permit of this limit is free.
    pub(super) fn next_waiter(&self, limit: LimitId) -> Option<TaskId> {
        self.waiters.head(limit).filter(|_| self.limits[limit].has_free_permit())
    }

    pub(super) fn needs_only_a_slot(&self, id: TaskId) -> bool {
        let is_next = |limit| self.next_waiter(limit) == Some(id);
        self.queue.get(id).is_some()
            || self.waiters.get(id).is_some_and(|entry| entry.limit.is_none_or(is_next))
    }

    /// Returns the limits without whose permit the task cannot go on.
    pub(super) fn lacking(&self, id: TaskId) -> impl Iterator<Item = LimitId> {
        self.limits.ids().filter(move |&limit| self.lacks(limit, id))
    }

    pub(super) fn add_worker(&mut self, group: Group) {
        let (id, status) = self.workers.add(Some(group));
        self.effects.push(Effect::Start(NewWorker { group, id, status }));
    }

    /// Sends every idle worker to check the bounds and `is_closed` again.
    pub(super) fn rouse_all(&mut self) {
        for group in GROUPS {
            while let Some(waker) = self.workers.rouse(group) {
                self.wake(waker);
            }
        }
    }

    pub(super) fn wake(&mut self, waker: Waker) {
        self.effects.push(Effect::Wake(waker));
    }

    #[inline]
    pub(super) fn wake_caller(&mut self, id: TaskId) {
        if !self.callers.is_empty()
            && let Some(caller) = self.callers.remove(&id)
        {
            self.wake(caller);
        }
    }
}
