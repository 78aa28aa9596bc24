//! The workers as the lock sees them: who is busy, who searches, who sleeps.

use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::task::Waker;

use crossbeam_utils::CachePadded;
use slab::Slab;

use super::halt::Status;
use super::queue::Queue;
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
    /// It will look for a ready task without being woken.
    Searching,
    Idle,
}

/// A worker, or a caller while it runs a task itself.
pub(super) struct Worker {
    /// `None` for a caller.
    pub(super) group: Option<Group>,
    pub(super) activity: Activity,
    pub(super) status: Arc<Status>,
    pub(super) waker: Option<Waker>,
}

#[derive(Default)]
pub(super) struct GroupState {
    /// Tasks that have their slot and their permit, and wait for a worker.
    pub(super) ready: Queue,
    pub(super) size: usize,
    searching: usize,
    /// How many searchers it takes to be sure that a ready task is found soon.
    pub(super) enough_searching: usize,
    /// A stack, so that the same few workers stay warm and the others time out.
    pub(super) idle: Vec<WorkerId>,
}

#[derive(Default)]
pub(super) struct Workers {
    groups: [GroupState; 3],
    pub(super) all: Slab<Worker>,
    /// The system has just refused a thread, so none is started for a moment.
    pub(super) is_short_of_threads: bool,
    hint: bool,
    /// Tokio workers that have finished a task and yielded, which they do without the lock.
    pub(super) yielded: Arc<CachePadded<AtomicUsize>>,
}

impl Workers {
    /// A worker begins by searching.
    pub(super) fn add(&mut self, group: Option<Group>) -> (WorkerId, Arc<Status>) {
        let (activity, status) = (Activity::Busy, Arc::<Status>::default());
        let id =
            self.all.insert(Worker { group, activity, status: Arc::clone(&status), waker: None });
        if let Some(group) = group {
            self[group].size += 1;
            self.set(id, Activity::Searching);
        }
        (id, status)
    }

    pub(super) fn remove(&mut self, id: WorkerId) {
        self.set(id, Activity::Busy);
        if let Some(group) = self.all.remove(id).group {
            self[group].size -= 1;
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
        let id = *self[group].idle.last()?;
        self.set(id, Activity::Searching);
        self.all[id].waker.clone()
    }

    /// How many will look for a ready task without being woken.
    #[inline]
    pub(super) fn searching(&self, group: Group) -> usize {
        let yielded = if group == Group::Tokio { self.yielded.load(Ordering::Relaxed) } else { 0 };
        self[group].searching + yielded
    }

    #[inline]
    pub(super) fn needs_searcher(&self, group: Group) -> bool {
        let GroupState { ready, enough_searching, .. } = &self[group];
        !ready.is_empty() && self.searching(group) < ready.len().min(*enough_searching)
    }

    pub(super) fn ready(&self) -> impl Iterator<Item = &Queue> {
        self.groups.iter().map(|group| &group.ready)
    }

    /// Whether a task is ready for a thread, if that has changed since the last call.
    #[inline]
    pub(super) fn changed_hint(&mut self) -> Option<bool> {
        let has_work = !self[Group::Threads].ready.is_empty();
        (has_work != self.hint).then(|| {
            self.hint = has_work;
            has_work
        })
    }
}

impl Index<Group> for Workers {
    type Output = GroupState;

    #[inline]
    fn index(&self, group: Group) -> &GroupState {
        &self.groups[group as usize]
    }
}

impl IndexMut<Group> for Workers {
    #[inline]
    fn index_mut(&mut self, group: Group) -> &mut GroupState {
        &mut self.groups[group as usize]
    }
}
