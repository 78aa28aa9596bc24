//! The permits of each function's `concurrency_limit`.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};
use std::task::Waker;

use rustc_hash::{FxHashMap, FxHashSet};

use super::entry::{Entry, LimitId, TaskId};
use super::queue::TaskQueue;

#[derive(Default)]
pub(super) struct Limit {
    permits: usize,
    pub(super) holders: FxHashSet<TaskId>,
    /// This maps each borrower to the lender of its permit. A borrower stays listed while it lends the permit on.
    pub(super) lenders: FxHashMap<TaskId, TaskId>,
    /// These running tasks lent their permit and need one again. They come before the line.
    pub(super) resuming: BTreeMap<TaskId, Waker>,
    line: TaskQueue,
}

impl Limit {
    #[inline]
    pub(super) fn has_free_permit(&self) -> bool {
        self.holders.len() < self.permits
    }

    /// Returns admitted calls that wait for a permit.
    pub(super) fn line(&self) -> &TaskQueue {
        &self.line
    }
}

#[derive(Default)]
pub(super) struct Limits {
    all: Vec<Limit>,
    in_lines: usize,
}

impl Limits {
    pub(super) fn add(&mut self, permits: usize) -> LimitId {
        self.all.push(Limit { permits, ..Limit::default() });
        self.ids().last().expect("it has just been added")
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = LimitId> + use<> {
        (1..=self.all.len() as u32).filter_map(NonZeroU32::new).map(LimitId)
    }

    pub(super) fn lines(&self) -> impl Iterator<Item = &TaskQueue> {
        self.all.iter().map(Limit::line)
    }

    #[inline]
    pub(super) fn in_lines(&self) -> usize {
        self.in_lines
    }

    #[inline]
    pub(super) fn has_permit_for(&self, entry: &Entry) -> bool {
        entry.limit.is_none_or(|limit| self[limit].has_free_permit())
    }

    #[inline]
    pub(super) fn take_permit(&mut self, entry: &Entry) {
        if let Some(limit) = entry.limit {
            self[limit].holders.insert(entry.id);
        }
    }

    pub(super) fn join_line(&mut self, limit: LimitId, entry: Entry) {
        self[limit].line.push(entry);
        self.in_lines += 1;
    }

    pub(super) fn leave_line(&mut self, id: TaskId) -> Option<Entry> {
        let entry = self.all.iter_mut().find_map(|limit| limit.line.remove(id))?;
        self.in_lines -= 1;
        Some(entry)
    }
}

impl Index<LimitId> for Limits {
    type Output = Limit;

    fn index(&self, id: LimitId) -> &Limit {
        &self.all[id.0.get() as usize - 1]
    }
}

impl IndexMut<LimitId> for Limits {
    fn index_mut(&mut self, id: LimitId) -> &mut Limit {
        &mut self.all[id.0.get() as usize - 1]
    }
}
