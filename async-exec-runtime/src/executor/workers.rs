//! The workers as the lock sees them: who is busy, who searches, who sleeps.

use std::sync::Arc;
use std::task::Waker;

use crossbeam_utils::CachePadded;
use slab::Slab;

use super::config::Kind;
use super::queue::TaskQueue;
use super::status::Status;
use crate::util::sync::atomic::{AtomicUsize, Ordering};

pub(super) type WorkerId = usize;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Group {
    /// A pool's threads, an adapter's, or those for the plain `fn` tasks of any other kind.
    Threads,
    /// Tokio tasks, each of which takes one task after another.
    Tokio,
    /// Threads beyond the executor's size, for tasks whose parent occupies a thread.
    Extra,
}

/// `Extra` comes first, since a task that it refuses can make others ready.
pub(super) const GROUPS: [Group; 3] = [Group::Extra, Group::Threads, Group::Tokio];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Activity {
    Busy,
    /// The worker will look for a ready task without being woken.
    Searching,
    Idle,
}

/// A worker, or a caller while it runs a task itself.
struct Worker {
    /// A caller that runs a task itself has no group.
    group: Option<Group>,
    activity: Activity,
    status: Arc<Status>,
    waker: Option<Waker>,
}

#[derive(Default)]
struct GroupState {
    /// These tasks have their slot and their permit, and wait for a worker.
    ready: TaskQueue,
    size: usize,
    searching: usize,
    /// It takes this many searchers to be sure that a ready task is found soon.
    enough_searching: usize,
    /// This is a stack, so that the same few workers stay warm and the others time out.
    idle: Vec<WorkerId>,
}

#[derive(Default)]
pub(super) struct Workers {
    groups: [GroupState; 3],
    all: Slab<Worker>,
    /// The system has just refused a thread, so none is started for a moment.
    is_short_of_threads: bool,
    hint: bool,
    /// This counts the Tokio workers that have finished a task and yielded, which they do without the lock.
    yielded: Arc<CachePadded<AtomicUsize>>,
}

impl Workers {
    pub(super) fn new(kind: Kind, tokio_threads: usize) -> Self {
        let mut workers = Self::default();
        // Where workers do not linger, each task needs one sent for it.
        let one_each = matches!(kind, Kind::ThreadPerTask | Kind::Adapter);
        workers.groups[Group::Threads as usize].enough_searching =
            if one_each { usize::MAX } else { 1 };
        workers.groups[Group::Extra as usize].enough_searching = usize::MAX;
        // Tokio keeps a freshly woken task on its waker's thread, where no other thread can get it.
        workers.groups[Group::Tokio as usize].enough_searching = tokio_threads + 1;
        workers
    }

    #[inline]
    pub(super) fn size(&self, group: Group) -> usize {
        self.groups[group as usize].size
    }

    pub(super) fn idle(&self, group: Group) -> usize {
        self.groups[group as usize].idle.len()
    }

    #[inline]
    pub(super) fn ready(&self, group: Group) -> &TaskQueue {
        &self.groups[group as usize].ready
    }

    #[inline]
    pub(super) fn ready_mut(&mut self, group: Group) -> &mut TaskQueue {
        &mut self.groups[group as usize].ready
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = WorkerId> {
        self.all.iter().map(|(id, _)| id)
    }

    pub(super) fn group(&self, id: WorkerId) -> Option<Group> {
        self.all[id].group
    }

    pub(super) fn activity(&self, id: WorkerId) -> Activity {
        self.all[id].activity
    }

    #[inline]
    pub(super) fn status(&self, id: WorkerId) -> &Status {
        &self.all[id].status
    }

    pub(super) fn waker(&self, id: WorkerId) -> Option<&Waker> {
        self.all[id].waker.as_ref()
    }

    pub(super) fn set_waker(&mut self, id: WorkerId, waker: &Waker) {
        self.all[id].waker = Some(waker.clone());
    }

    #[inline]
    pub(super) fn is_short_of_threads(&self) -> bool {
        self.is_short_of_threads
    }

    pub(super) fn set_short_of_threads(&mut self, is_short: bool) {
        self.is_short_of_threads = is_short;
    }

    pub(super) fn yielded(&self) -> Arc<CachePadded<AtomicUsize>> {
        Arc::clone(&self.yielded)
    }

    #[inline]
    pub(super) fn has_enough_searching(&self, group: Group) -> bool {
        self.searching(group) >= self.groups[group as usize].enough_searching
    }

    /// A worker begins by searching.
    pub(super) fn add(&mut self, group: Option<Group>) -> (WorkerId, Arc<Status>) {
        let (activity, status) = (Activity::Busy, Arc::<Status>::default());
        let id =
            self.all.insert(Worker { group, activity, status: Arc::clone(&status), waker: None });
        if let Some(group) = group {
            self.groups[group as usize].size += 1;
            self.set(id, Activity::Searching);
        }
        (id, status)
    }

    pub(super) fn remove(&mut self, id: WorkerId) {
        self.set(id, Activity::Busy);
        if let Some(group) = self.all.remove(id).group {
            self.groups[group as usize].size -= 1;
        }
    }

    #[inline]
    pub(super) fn set(&mut self, id: WorkerId, new: Activity) {
        let worker = &mut self.all[id];
        let Some(group) = worker.group.filter(|_| worker.activity != new) else { return };
        let group = &mut self.groups[group as usize];
        match std::mem::replace(&mut worker.activity, new) {
            Activity::Busy => {}
            Activity::Searching => group.searching -= 1,
            Activity::Idle => {
                group.idle.iter().rposition(|&idle| idle == id).map(|at| group.idle.remove(at));
            }
        }
        match new {
            Activity::Busy => {}
            Activity::Searching => group.searching += 1,
            Activity::Idle => group.idle.push(id),
        }
    }

    /// Sends the worker that went to sleep last to search, and returns the waker that tells it.
    pub(super) fn rouse(&mut self, group: Group) -> Option<Waker> {
        let id = *self.groups[group as usize].idle.last()?;
        self.set(id, Activity::Searching);
        self.all[id].waker.clone()
    }

    /// Returns how many workers will look for a ready task without being woken.
    #[inline]
    pub(super) fn searching(&self, group: Group) -> usize {
        let yielded = if group == Group::Tokio { self.yielded.load(Ordering::Relaxed) } else { 0 };
        self.groups[group as usize].searching + yielded
    }

    #[inline]
    pub(super) fn needs_searcher(&self, group: Group) -> bool {
        let GroupState { ready, enough_searching, .. } = &self.groups[group as usize];
        !ready.is_empty() && self.searching(group) < ready.len().min(*enough_searching)
    }

    pub(super) fn all_ready(&self) -> impl Iterator<Item = &TaskQueue> {
        self.groups.iter().map(|group| &group.ready)
    }

    /// Returns whether a task is ready for a thread, if that has changed since the last call.
    #[inline]
    pub(super) fn changed_hint(&mut self) -> Option<bool> {
        let has_work = !self.groups[Group::Threads as usize].ready.is_empty();
        (has_work != self.hint).then(|| {
            self.hint = has_work;
            has_work
        })
    }
}
