//! Tasks in the order of their calls, from which any one can be taken quickly.

use std::collections::{BTreeMap, VecDeque};

use super::entry::{Entry, TaskId};

/// An empty queue gives back the memory of a burst, down to this many places.
const SPARE_CAPACITY: usize = 65_536;

#[derive(Default)]
pub(super) struct TaskQueue {
    /// The first place is never a gap, and gaps are never the majority.
    in_order: VecDeque<Place>,
    gaps: usize,
    /// These tasks came in behind newer ones, as after a delay.
    late: BTreeMap<TaskId, Entry>,
}

enum Place {
    Taken(Entry),
    Gap(TaskId),
}

impl Place {
    #[inline]
    fn id(&self) -> TaskId {
        match *self {
            Self::Taken(Entry { id, .. }) | Self::Gap(id) => id,
        }
    }

    #[inline]
    fn entry(&self) -> Option<&Entry> {
        if let Self::Taken(entry) = self { Some(entry) } else { None }
    }

    #[inline]
    fn into_entry(self) -> Option<Entry> {
        if let Self::Taken(entry) = self { Some(entry) } else { None }
    }
}

impl TaskQueue {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.in_order.len() - self.gaps + self.late.len()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.in_order.is_empty() && self.late.is_empty()
    }

    pub(super) fn oldest(&self) -> Option<TaskId> {
        let firsts = [self.in_order.front().map(Place::id), self.late.keys().next().copied()];
        firsts.into_iter().flatten().min()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.late.values().chain(self.in_order.iter().filter_map(Place::entry))
    }

    #[inline(always)]
    pub(super) fn push(&mut self, entry: Entry) {
        if self.in_order.back().is_none_or(|last| last.id() < entry.id) {
            self.in_order.push_back(Place::Taken(entry));
        } else {
            self.push_late(entry);
        }
    }

    #[cold]
    fn push_late(&mut self, entry: Entry) {
        self.late.insert(entry.id, entry);
    }

    pub(super) fn append(&mut self, other: &mut Self) {
        if self.is_empty() {
            std::mem::swap(self, other);
        }
        while let Some(entry) = other.pop() {
            self.push(entry);
        }
    }

    /// Returns whether the queue holds only tasks that came in order, so that the first is the oldest.
    #[inline]
    fn is_plain(&self) -> bool {
        self.gaps == 0 && self.late.is_empty()
    }

    #[inline]
    pub(super) fn peek(&self) -> Option<&Entry> {
        if self.is_plain() { self.in_order.front()?.entry() } else { self.get(self.oldest()?) }
    }

    #[inline(always)]
    pub(super) fn pop(&mut self) -> Option<Entry> {
        if self.is_plain() {
            self.in_order.pop_front()?.into_entry()
        } else {
            self.remove(self.oldest()?)
        }
    }

    pub(super) fn get(&self, id: TaskId) -> Option<&Entry> {
        self.late.get(&id).or_else(|| self.in_order[self.position(id)?].entry())
    }

    pub(super) fn remove(&mut self, id: TaskId) -> Option<Entry> {
        self.late.remove(&id).or_else(|| {
            let at = self.position(id)?;
            let entry = std::mem::replace(&mut self.in_order[at], Place::Gap(id)).into_entry()?;
            self.gaps += 1;
            self.close_gaps();
            Some(entry)
        })
    }

    fn position(&self, id: TaskId) -> Option<usize> {
        self.in_order.binary_search_by_key(&id, Place::id).ok()
    }

    fn close_gaps(&mut self) {
        while self.gaps > 0 && self.in_order[0].entry().is_none() {
            self.in_order.pop_front();
            self.gaps -= 1;
        }
        if self.gaps * 2 > self.in_order.len() {
            self.in_order.retain(|place| place.entry().is_some());
            self.gaps = 0;
        }
    }

    pub(super) fn trim(&mut self) {
        if self.in_order.is_empty() {
            self.in_order.shrink_to(SPARE_CAPACITY);
        }
    }
}
