//! Calls that wait for room, in one line for each function limit and one for all others.

use std::collections::{BTreeMap, BTreeSet};

use super::entry::{Entry, LimitId, TaskId};

#[derive(Default)]
pub(super) struct Waiters {
    /// No line is empty.
    lines: BTreeMap<Option<LimitId>, BTreeMap<TaskId, Entry>>,
    /// The callers of these calls have gone on without them.
    pub(super) unattended: BTreeSet<TaskId>,
}

impl Waiters {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub(super) fn len(&self) -> usize {
        self.lines.values().map(BTreeMap::len).sum()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.lines.values().flat_map(BTreeMap::values)
    }

    /// Returns the first of each line.
    pub(super) fn heads(&self) -> impl Iterator<Item = &Entry> {
        self.lines.values().filter_map(|line| line.values().next())
    }

    pub(super) fn head(&self, limit: LimitId) -> Option<TaskId> {
        self.lines.get(&Some(limit))?.keys().next().copied()
    }

    pub(super) fn get(&self, id: TaskId) -> Option<&Entry> {
        self.lines.values().find_map(|line| line.get(&id))
    }

    pub(super) fn push(&mut self, entry: Entry) {
        self.lines.entry(entry.limit).or_default().insert(entry.id, entry);
    }

    pub(super) fn remove(&mut self, id: TaskId) -> Option<Entry> {
        let entry = self.lines.values_mut().find_map(|line| line.remove(&id))?;
        self.lines.retain(|_, line| !line.is_empty());
        self.unattended.remove(&id);
        Some(entry)
    }
}
