//! Which running task waits for which call, within one executor.

use std::collections::{BTreeMap, BTreeSet};
use std::task::Waker;

use rustc_hash::FxHashMap;

use super::entry::{LimitId, TaskId};

/// A call that is waited for.
#[derive(Clone, Copy)]
pub(super) struct Call {
    pub(super) id: TaskId,
    pub(super) limit: Option<LimitId>,
    /// The call is no descendant of the parent, but holds up one on another executor.
    pub(super) is_unrelated: bool,
}

/// A parent's wait for one child.
pub(super) struct Wait {
    pub(super) call: Call,
    pub(super) manner: Manner,
}

pub(super) enum Manner {
    /// The parent's thread is blocked until the wait is over.
    Blocked,
    /// The handle was polled with the parent's own waker, so it is polled in each of the parent's
    /// polls for as long as it is awaited.
    Direct(Waker),
    /// A combinator such as `FuturesUnordered` polled the handle, and polls it again only when it is woken.
    Indirect(Waker),
}

impl Manner {
    pub(super) fn waker(&self) -> Option<&Waker> {
        if let Self::Direct(waker) | Self::Indirect(waker) = self { Some(waker) } else { None }
    }
}

#[derive(Default)]
struct Parent {
    /// Each wait comes with the round in which its handle was last polled.
    waits: BTreeMap<TaskId, (Wait, u64)>,
    direct: Vec<TaskId>,
    round: u64,
    is_waiting: bool,
}

#[derive(Default)]
pub(super) struct Waits {
    parents: FxHashMap<TaskId, Parent>,
    parent_of: FxHashMap<TaskId, TaskId>,
    /// The waits for calls of limited functions, as limit, parent and child.
    by_limit: BTreeSet<(LimitId, TaskId, TaskId)>,
}

impl Waits {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.parents.is_empty()
    }

    /// A task is waiting from the end of a poll that left it so, until it has been allowed to go on.
    pub(super) fn is_waiting(&self, id: TaskId) -> bool {
        self.parents.get(&id).is_some_and(|parent| parent.is_waiting)
    }

    pub(super) fn set_waiting(&mut self, id: TaskId, is_waiting: bool) {
        self.parents.entry(id).or_default().is_waiting = is_waiting;
    }

    pub(super) fn parents(&self) -> impl Iterator<Item = TaskId> {
        self.parents.keys().copied()
    }

    pub(super) fn parent_of(&self, child: TaskId) -> Option<TaskId> {
        self.parent_of.get(&child).copied()
    }

    pub(super) fn children(&self, id: TaskId) -> impl Iterator<Item = TaskId> {
        self.parents.get(&id).into_iter().flat_map(|parent| parent.waits.keys().copied())
    }

    /// Returns the task's children, and the calls that its children on other executors wait for.
    pub(super) fn descendants(&self, id: TaskId) -> impl Iterator<Item = TaskId> {
        let waits = self.parents.get(&id).into_iter().flat_map(|parent| parent.waits.values());
        waits.filter(|(wait, _)| !wait.call.is_unrelated).map(|(wait, _)| wait.call.id)
    }

    pub(super) fn is_descendant(&self, id: TaskId, child: TaskId) -> bool {
        let wait = self.parents.get(&id).and_then(|parent| parent.waits.get(&child));
        wait.is_some_and(|(wait, _)| !wait.call.is_unrelated)
    }

    /// Returns, for each parent, the first of its awaited calls under this limit that is `chosen`.
    pub(super) fn calls_of(
        &self,
        limit: LimitId,
        chosen: impl Fn(TaskId) -> bool,
    ) -> impl Iterator<Item = TaskId> {
        let mut next_parent = 0;
        std::iter::from_fn(move || {
            let rest = (limit, next_parent, 0)..=(limit, TaskId::MAX, 0);
            let &(_, parent, child) = self.by_limit.range(rest).find(|call| chosen(call.2))?;
            next_parent = parent + 1;
            Some(child)
        })
    }

    pub(super) fn add(&mut self, id: TaskId, wait: Wait) {
        self.remove(wait.call.id);
        self.parent_of.insert(wait.call.id, id);
        self.by_limit.extend(wait.call.limit.map(|limit| (limit, id, wait.call.id)));
        let parent = self.parents.entry(id).or_default();
        if let Manner::Direct(_) = wait.manner {
            parent.direct.push(wait.call.id);
        }
        parent.waits.insert(wait.call.id, (wait, parent.round));
    }

    pub(super) fn remove(&mut self, child: TaskId) -> Option<Wait> {
        let id = self.parent_of.remove(&child)?;
        let (wait, _) = self.parents.get_mut(&id)?.waits.remove(&child)?;
        wait.call.limit.map(|limit| self.by_limit.remove(&(limit, id, child)));
        Some(wait)
    }

    /// Removes the wait, unless the handle has moved on to another parent.
    pub(super) fn remove_from(&mut self, id: TaskId, child: TaskId) {
        if self.parent_of(child) == Some(id) {
            self.remove(child);
        }
    }

    /// Forgets the direct waits of the parent's last poll. Those that go on are added again.
    pub(super) fn remove_direct(&mut self, id: TaskId) {
        let direct = self.parents.get_mut(&id).map(|parent| std::mem::take(&mut parent.direct));
        direct.into_iter().flatten().for_each(|child| self.remove_from(id, child));
    }

    pub(super) fn remove_parent(&mut self, id: TaskId) {
        for child in Vec::from_iter(self.children(id)) {
            self.remove(child);
        }
        self.parents.remove(&id);
    }

    /// Returns the wakers of the parent's oldest and newest wait, one of which is likely still awaited.
    pub(super) fn some_wakers(&self, id: TaskId) -> Vec<Waker> {
        let mut waits = self.parents.get(&id).into_iter().flat_map(|parent| parent.waits.values());
        let ends = [waits.next(), waits.next_back()];
        ends.into_iter().flatten().filter_map(|(wait, _)| wait.manner.waker().cloned()).collect()
    }

    /// From now on, none of the parent's waits is certain until its handle is polled again.
    pub(super) fn doubt(&mut self, id: TaskId) {
        self.parents.entry(id).and_modify(|parent| parent.round += 1);
    }

    /// Returns whether the parent is known to wait for this child now, and has not merely kept its handle.
    pub(super) fn is_certain(&self, id: TaskId, child: TaskId) -> bool {
        self.parents.get(&id).is_some_and(|parent| {
            (parent.waits.get(&child)).is_some_and(|(wait, round)| {
                *round == parent.round || matches!(wait.manner, Manner::Blocked)
            })
        })
    }
}
