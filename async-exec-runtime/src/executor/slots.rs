//! The executor's slots: how many are taken, and who shares one that has been lent.

use std::collections::BTreeMap;
use std::task::Waker;

use rustc_hash::FxHashMap;
use slab::Slab;

use super::entry::TaskId;

#[derive(Default)]
pub(super) struct Slots {
    taken: usize,
    /// This many of the shared slots belong to tasks that run outside the bound.
    lent_outside_bound: usize,
    shared: Slab<SharedSlot>,
    /// This maps each sharer to the key of its slot, and to its own key in that slot's chain.
    sharers: FxHashMap<TaskId, (usize, u64)>,
}

/// A slot that has been lent. It is free when all of its chain have ended.
#[derive(Default)]
pub(super) struct SharedSlot {
    is_outside_bound: bool,
    /// Each sharer has lent the slot to the next. Only the last may lend it again.
    chain: BTreeMap<u64, Sharer>,
    /// Only this lender may work beside the last of the chain.
    pub(super) working_lender: Option<TaskId>,
    /// These lenders want to go on.
    pub(super) resuming: BTreeMap<TaskId, Waker>,
}

#[derive(Clone, Copy)]
pub(super) struct Sharer {
    pub(super) id: TaskId,
    /// The lender does not await this borrower, but a permit that the borrower holds.
    pub(super) is_unrelated: bool,
}

impl SharedSlot {
    pub(super) fn last(&self) -> TaskId {
        self.chain.values().next_back().expect("an empty chain is removed").id
    }
}

impl Slots {
    #[inline]
    pub(super) fn taken(&self) -> usize {
        self.taken
    }

    #[inline]
    pub(super) fn take(&mut self) {
        self.taken += 1;
    }

    #[inline]
    pub(super) fn free(&mut self) {
        self.taken -= 1;
    }

    pub(super) fn lent_outside_bound(&self) -> usize {
        self.lent_outside_bound
    }

    #[inline]
    pub(super) fn none_is_shared(&self) -> bool {
        self.sharers.is_empty()
    }

    pub(super) fn shared_by(&self, id: TaskId) -> Option<&SharedSlot> {
        Some(&self.shared[self.sharers.get(&id)?.0])
    }

    pub(super) fn shared_by_mut(&mut self, id: TaskId) -> Option<&mut SharedSlot> {
        Some(&mut self.shared[self.sharers.get(&id)?.0])
    }

    /// Returns how many tasks share the slot that this one is in, or 0 if that has not been lent.
    pub(super) fn sharers_with(&self, id: TaskId) -> usize {
        self.shared_by(id).map_or(0, |slot| slot.chain.len())
    }

    pub(super) fn working_lender_beside(&self, id: TaskId) -> Option<TaskId> {
        self.shared_by(id)?.working_lender
    }

    pub(super) fn working_lenders(&self) -> Vec<TaskId> {
        self.shared.iter().filter_map(|(_, slot)| slot.working_lender).collect()
    }

    pub(super) fn borrower_of(&self, id: TaskId) -> Option<Sharer> {
        let &(slot, rank) = self.sharers.get(&id)?;
        self.shared[slot].chain.range(rank + 1..).next().map(|(_, sharer)| *sharer)
    }

    /// `lender` must have no borrower.
    pub(super) fn lend(&mut self, lender: TaskId, is_outside_bound: bool, borrower: Sharer) {
        let &mut (slot, rank) = self.sharers.entry(lender).or_insert_with(|| {
            self.lent_outside_bound += usize::from(is_outside_bound);
            let chain = BTreeMap::from([(0, Sharer { id: lender, is_unrelated: false })]);
            (self.shared.insert(SharedSlot { is_outside_bound, chain, ..SharedSlot::default() }), 0)
        });
        self.shared[slot].chain.insert(rank + 1, borrower);
        self.sharers.insert(borrower.id, (slot, rank + 1));
    }

    /// If others still share the slot, returns the last of them.
    #[inline]
    pub(super) fn release(&mut self, id: TaskId, mut is_outside_bound: bool) -> Option<TaskId> {
        if !self.sharers.is_empty()
            && let Some((key, rank)) = self.sharers.remove(&id)
        {
            let slot = &mut self.shared[key];
            slot.chain.remove(&rank);
            slot.resuming.remove(&id);
            if !slot.chain.is_empty() {
                let last = slot.last();
                slot.working_lender.take_if(|lender| *lender == id || *lender == last);
                return Some(last);
            }
            is_outside_bound = self.shared.remove(key).is_outside_bound;
            self.lent_outside_bound -= usize::from(is_outside_bound);
        }
        self.taken -= usize::from(!is_outside_bound);
        None
    }
}
