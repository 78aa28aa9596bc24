//! The running tasks, by worker and by id.
//!
//! So that a worker's step through a backlog hashes nothing, a task is indexed by its id only if
//! [`RunningTasks::update_index`] is called while it runs.

use std::ops::Index;

use rustc_hash::FxHashMap;

use super::entry::{Entry, LimitId, TaskId};
use super::workers::WorkerId;
use crate::report::Label;

pub(super) struct Running {
    pub(super) id: TaskId,
    pub(super) worker: WorkerId,
    pub(super) label: Label,
    pub(super) blocking: bool,
    pub(super) is_outside_bound: bool,
    pub(super) limit: Option<LimitId>,
    /// The task has given up its slot and permit, and its worker is handing over its result.
    pub(super) has_ended: bool,
}

#[derive(Default)]
pub(super) struct RunningTasks {
    by_worker: Vec<Place>,
    index: FxHashMap<TaskId, WorkerId>,
    unindexed: Vec<WorkerId>,
}

/// Each place has its own cache line, since every worker writes its place for each task.
#[derive(Default)]
#[repr(align(64))]
struct Place {
    task: Option<Running>,
    is_unindexed: bool,
}

impl RunningTasks {
    #[inline]
    pub(super) fn insert(&mut self, worker: WorkerId, entry: &Entry) {
        let Entry { id, blocking, is_outside_bound, limit, .. } = *entry;
        let label = entry.label.clone();
        if self.by_worker.len() <= worker {
            self.by_worker.resize_with(worker + 1, Place::default);
        }
        let place = &mut self.by_worker[worker];
        if !std::mem::replace(&mut place.is_unindexed, true) {
            self.unindexed.push(worker);
        }
        place.task = Some(Running {
            id,
            worker,
            label,
            blocking,
            is_outside_bound,
            limit,
            has_ended: false,
        });
    }

    #[inline]
    pub(super) fn remove(&mut self, worker: WorkerId) -> Option<Running> {
        let place = &mut self.by_worker[worker];
        let task = place.task.take()?;
        if !place.is_unindexed {
            self.index.remove(&task.id);
        }
        Some(task)
    }

    /// Replaces the task of a worker that keeps its slot.
    #[inline]
    pub(super) fn replace(&mut self, worker: WorkerId, entry: &Entry) {
        match &mut self.by_worker[worker] {
            Place { task: Some(task), is_unindexed: true } => {
                (task.id, task.label) = (entry.id, entry.label.clone());
                (task.blocking, task.limit) = (entry.blocking, entry.limit);
            }
            _ => {
                self.remove(worker);
                self.insert(worker, entry);
            }
        }
    }

    /// This call must come before any look-up by id, in the same hold of the lock.
    #[inline]
    pub(super) fn update_index(&mut self) {
        while let Some(worker) = self.unindexed.pop() {
            let place = &mut self.by_worker[worker];
            place.is_unindexed = false;
            self.index.extend(place.task.as_ref().map(|task| (task.id, worker)));
        }
    }

    pub(super) fn get(&self, id: &TaskId) -> Option<&Running> {
        debug_assert!(self.unindexed.is_empty());
        self.by_worker[*self.index.get(id)?].task.as_ref()
    }

    pub(super) fn get_mut(&mut self, id: &TaskId) -> Option<&mut Running> {
        self.by_worker[*self.index.get(id)?].task.as_mut()
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &Running> {
        self.by_worker.iter().filter_map(|place| place.task.as_ref())
    }
}

impl Index<&TaskId> for RunningTasks {
    type Output = Running;

    fn index(&self, id: &TaskId) -> &Running {
        self.get(id).expect("the task is running")
    }
}
