//! An executor's slots, what a waiting task lends to the calls that it waits for, and when it may go on.
//!
//! The README has the rules. [`Lending`] owns the slots and the waits, and moves borrowers between the
//! [`Places`] that it is given.

use std::task::Waker;

use super::config::Kind;
use super::entry::{Entry, LimitId, TaskId};
use super::places::Places;
use super::slots::{Sharer, Slots};
use super::wait_graph::{Found, Node, Towards, WaitGraph};
use super::waits::{Wait, Waits};
use super::workers::Group;
use crate::report::Cause;

const LONGEST_CHAIN: usize = 100_000;
pub(super) const CHAIN_TOO_LONG: Cause =
    Cause::Rejected("100000 tasks already wait for each other in its slot");

#[derive(Default)]
pub(super) struct Lending {
    slots: Slots,
    waits: Waits,
    /// A loan may have become possible at these nodes since the last rebalancing.
    changed: Vec<Node>,
}

impl Lending {
    #[inline]
    pub(super) fn slots_taken(&self) -> usize {
        self.slots.taken()
    }

    #[inline]
    pub(super) fn slots(&self) -> &Slots {
        &self.slots
    }

    #[inline]
    pub(super) fn waits(&self) -> &Waits {
        &self.waits
    }

    fn graph<'a>(&'a self, places: &'a Places) -> WaitGraph<'a> {
        WaitGraph { places, waits: &self.waits }
    }

    #[inline]
    pub(super) fn note_change(&mut self, node: Node) {
        if !self.waits.is_empty() {
            self.changed.push(node);
        }
    }

    pub(super) fn note_all_parents(&mut self) {
        self.changed.extend(self.waits.parents().map(Node::Task));
    }

    #[inline]
    pub(super) fn next_change(&mut self) -> Option<Node> {
        self.changed.pop()
    }

    #[inline]
    pub(super) fn take_slot(&mut self, id: TaskId) {
        self.slots.take();
        self.note_change(Node::Task(id));
    }

    /// Frees the slot of a task that waits for nobody, while no slot is shared.
    #[inline]
    pub(super) fn free_own_slot(&mut self) {
        self.slots.free();
    }

    /// Frees the slot and the permit of a task that ends, or that its worker puts aside.
    #[inline]
    pub(super) fn release(
        &mut self,
        places: &mut Places,
        id: TaskId,
        is_outside_bound: bool,
        limit: Option<LimitId>,
    ) {
        if !self.waits.is_empty() {
            self.waits.remove_parent(id);
        }
        if let Some(last) = self.slots.release(id, is_outside_bound) {
            self.let_lenders_resume(places, last);
            self.note_change(Node::Task(last));
        }
        if let Some(limit) = limit {
            self.return_permit(places, limit, id);
        }
        places.wake_caller(id);
    }

    pub(super) fn take_waiter(&mut self, places: &mut Places, id: TaskId) -> Option<Entry> {
        let entry = places.waiters.remove(id)?;
        places.wake_caller(id);
        if let Some(limit) = entry.limit {
            self.note_change(Node::Limit(limit));
        }
        Some(entry)
    }

    /// Ends the wait for a call that has ended, whoever its parent is.
    #[inline]
    pub(super) fn end_wait_for(&mut self, child: TaskId) {
        if !self.waits.is_empty() {
            self.waits.remove(child);
        }
    }

    pub(super) fn stop_waiting(&mut self, parent: TaskId, child: TaskId) {
        self.waits.remove_from(parent, child);
    }

    /// Forgets the direct waits of the parent's last poll. Those that go on are added again.
    pub(super) fn forget_last_poll(&mut self, parent: TaskId) {
        self.waits.remove_direct(parent);
    }

    pub(super) fn doubt(&mut self, parent: TaskId) {
        self.waits.doubt(parent);
    }

    /// Checks a few parents for a child in the queue that could have had its parent's own slot.
    pub(super) fn has_missed_a_loan(&self, places: &Places) -> bool {
        const SAMPLE: usize = 4;
        let has_own_slot = |id| {
            self.slots.shared_by(id).is_none()
                && places.running.values().any(|task| task.id == id && !task.is_outside_bound)
        };
        let is_queued = |child| places.queue.get(child).is_some();
        let has_queued_child = |id| self.waits.children(id).take(SAMPLE).any(is_queued);
        let mut parents = self.waits.parents().take(SAMPLE);
        parents.any(|id| self.waits.is_waiting(id) && has_queued_child(id) && has_own_slot(id))
    }

    pub(super) fn lend_permits(&mut self, places: &mut Places, limit: LimitId, node: Node) {
        let can_lend = |graph: WaitGraph<'_>, id| {
            graph.places.limits[limit].holders.contains(&id) && graph.waits.is_waiting(id)
        };
        while !places.limits[limit].has_free_permit()
            && places.limits[limit].holders.iter().any(|&holder| self.waits.is_waiting(holder))
            && let Some((_, borrower)) = self.graph(places).find_pair(
                node,
                |id| can_lend(self.graph(places), id),
                |id| places.lacks(limit, id),
            )
        {
            let nearest = self
                .graph(places)
                .walk(Node::Task(borrower), Towards::Waiting)
                .find(|found| can_lend(self.graph(places), found.task));
            let Some(Found { task: lender, from: Node::Task(child) }) = nearest else { return };
            if self.waits.is_certain(lender, child) {
                places.limits[limit].holders.remove(&lender);
                places.limits[limit].lenders.insert(borrower, lender);
                self.grant_permit(places, limit, borrower);
            } else {
                // If the handle is still awaited, this gets it polled, which brings us back here.
                let waker = self.waits.remove(child).and_then(|wait| wait.manner.waker().cloned());
                if let Some(waker) = waker {
                    places.wake(waker);
                }
                return;
            }
        }
    }

    pub(super) fn return_permit(&mut self, places: &mut Places, limit: LimitId, id: TaskId) {
        let permits = &mut places.limits[limit];
        permits.resuming.remove(&id);
        let lender = permits.lenders.remove(&id);
        if !permits.holders.remove(&id) {
            return;
        }
        let lender = lender
            .filter(|lender| self.waits.is_waiting(*lender) && !permits.holders.contains(lender));
        let next = lender.or_else(|| permits.resuming.keys().next().copied());
        match next.or_else(|| permits.line().oldest()) {
            Some(next) => self.grant_permit(places, limit, next),
            None => self.note_change(Node::Limit(limit)),
        }
    }

    fn grant_permit(&mut self, places: &mut Places, limit: LimitId, id: TaskId) {
        places.limits[limit].holders.insert(id);
        self.note_change(Node::Task(id));
        // A lender gets to see its child's result before it lends again.
        self.waits.doubt(id);
        if let Some(waker) = places.limits[limit].resuming.remove(&id) {
            places.wake(waker);
        } else if let Some(entry) =
            places.limits.leave_line(id).or_else(|| self.take_waiter(places, id))
        {
            places.queue.push(entry);
        }
    }

    /// The error is a task that cannot borrow, since its chain would be too long.
    pub(super) fn lend_slots(&mut self, places: &mut Places, node: Node) -> Result<(), TaskId> {
        while (!places.queue.is_empty()
            || places.waiters.heads().any(|head| places.needs_only_a_slot(head.id)))
            && let Some((lender, borrower)) = self.graph(places).find_pair(
                node,
                |id| self.waits.is_waiting(id) && self.can_lend_slot(places, id),
                |id| places.needs_only_a_slot(id),
            )
        {
            self.lend_slot(places, lender, borrower, !self.waits.is_descendant(lender, borrower))?;
        }
        Ok(())
    }

    /// A caller that runs task after task could otherwise leave a borrower behind for each.
    pub(super) fn can_lend_slot(&self, places: &Places, id: TaskId) -> bool {
        match self.slots.shared_by(id) {
            Some(slot) => slot.last() == id && !self.yields_to_lender(id),
            None => {
                !places.running[&id].is_outside_bound
                    || self.slots.lent_outside_bound() < places.bounds.max
            }
        }
    }

    /// Lends the slot of a parent that polls a handle now and then, and works in between.
    pub(super) fn lend_slot_and_work_on(
        &mut self,
        places: &mut Places,
        parent: TaskId,
        child: TaskId,
    ) -> Result<(), TaskId> {
        let may_overlap = self.slots.working_lender_beside(parent).is_none();
        if may_overlap && places.needs_only_a_slot(child) && self.can_lend_slot(places, parent) {
            self.lend_slot(places, parent, child, false)?;
            if let Some(slot) = self.slots.shared_by_mut(parent).filter(|slot| slot.last() == child)
            {
                slot.working_lender = Some(parent);
            }
        }
        Ok(())
    }

    fn lend_slot(
        &mut self,
        places: &mut Places,
        lender: TaskId,
        id: TaskId,
        is_unrelated: bool,
    ) -> Result<(), TaskId> {
        if self.slots.sharers_with(lender) >= LONGEST_CHAIN {
            return Err(id);
        }
        let entry = (places.queue.remove(id))
            .or_else(|| {
                self.take_waiter(places, id).inspect(|entry| places.limits.take_permit(entry))
            })
            .expect("it needs only a slot");
        let borrower = Sharer { id, is_unrelated };
        self.slots.lend(lender, places.running[&lender].is_outside_bound, borrower);
        let group = match places.group_for(entry.blocking) {
            Group::Tokio => Group::Tokio,
            _ => Group::Extra,
        };
        places.workers.ready_mut(group).push(entry);
        self.note_change(Node::Task(id));
        Ok(())
    }

    /// Gives an extra thread to an awaited task that has a slot, where the thread that would run it
    /// may be the one that waits for it.
    pub(super) fn find_threads(&self, places: &mut Places, node: Node) {
        let has_ended = |id| places.running.get(&id).is_some_and(|task| task.has_ended);
        let is_handing_over = matches!(node, Node::Task(id) if has_ended(id));
        let group = places.group_for(true);
        let is_threadless = group == Group::Tokio;
        if !(places.kind == Kind::Adapter
            || places.workers.is_short_of_threads()
            || is_threadless
            || is_handing_over)
        {
            return;
        }
        let holds_thread = |places: &Places, id| {
            self.waits.is_waiting(id) && (!is_threadless || places.running[&id].blocking)
        };
        let needs_thread = |places: &Places, id| {
            let entry = places.workers.ready(group).get(id);
            entry.is_some_and(|entry| entry.blocking || !is_threadless)
        };
        while !places.workers.ready(group).is_empty()
            && let Some((_, id)) = self.graph(places).find_pair(
                node,
                |id| holds_thread(places, id),
                |id| needs_thread(places, id),
            )
            && let Some(entry) = places.workers.ready_mut(group).remove(id)
        {
            places.workers.ready_mut(Group::Extra).push(entry);
        }
    }

    pub(super) fn add_wait(&mut self, places: &Places, parent: TaskId, wait: Wait) {
        if places.is_unfinished(wait.call.id) {
            self.waits.add(parent, wait);
        }
    }

    /// The task counts as waiting from now on, if it has a child to wait for. Returns whether it does.
    pub(super) fn begin_waiting(&mut self, places: &mut Places, id: TaskId) -> bool {
        if self.waits.children(id).next().is_some() {
            self.waits.set_waiting(id, true);
            if let Some(slot) = self.slots.shared_by_mut(id) {
                let has_given_way = slot.working_lender.take_if(|lender| *lender == id).is_some();
                self.changed.extend(has_given_way.then_some(Node::Task(slot.last())));
                self.let_lenders_resume(places, id);
            }
            self.changed.push(Node::Task(id));
        }
        self.waits.is_waiting(id)
    }

    /// Returns whether a waiting task may go on. If not, it is woken when it should ask again.
    pub(super) fn try_resume(&mut self, places: &mut Places, id: TaskId, waker: &Waker) -> bool {
        self.waits.doubt(id);
        if let Some(limit) = places.running[&id].limit
            && !places.limits[limit].holders.contains(&id)
        {
            if !places.limits[limit].has_free_permit() {
                places.limits[limit].resuming.insert(id, waker.clone());
                self.changed.push(Node::Task(id));
                return false;
            }
            places.limits[limit].holders.insert(id);
        }
        let may_overlap = self.may_work_beside_borrower(places, id);
        let must_yield = self.yields_to_lender(id);
        if let Some(slot) = self.slots.shared_by_mut(id) {
            if slot.last() != id && may_overlap {
                slot.working_lender.get_or_insert(id);
            }
            if must_yield || (slot.last() != id && slot.working_lender != Some(id)) {
                slot.resuming.insert(id, waker.clone());
                return false;
            }
            slot.resuming.remove(&id);
        }
        self.waits.set_waiting(id, false);
        true
    }

    /// A lender that has all its results has given up on nobody, so it lets an unrelated borrower
    /// finish, unless that one waits in turn.
    fn may_work_beside_borrower(&self, places: &Places, id: TaskId) -> bool {
        self.slots.borrower_of(id).is_none_or(|borrower| !borrower.is_unrelated)
            || self.waits.descendants(id).any(|child| places.is_unfinished(child))
            || self.slots.shared_by(id).is_some_and(|slot| self.waits.is_waiting(slot.last()))
    }

    /// A lender that has gone on while an unrelated borrower waited keeps the slot to itself.
    fn yields_to_lender(&self, id: TaskId) -> bool {
        self.slots.working_lender_beside(id).is_some_and(|lender| {
            lender != id && self.slots.borrower_of(lender).is_some_and(|next| next.is_unrelated)
        })
    }

    /// Wakes the lenders that can go on now, in the slot that `sharer` is in.
    pub(super) fn let_lenders_resume(&mut self, places: &mut Places, sharer: TaskId) {
        let Some(slot) = self.slots.shared_by(sharer) else { return };
        let last = slot.last();
        let mut others = slot.resuming.keys().copied().filter(|&id| id != last);
        let next = match slot.working_lender {
            None => others.find(|&id| self.may_work_beside_borrower(places, id)),
            Some(_) => None,
        };
        let Some(slot) = self.slots.shared_by_mut(sharer) else { return };
        slot.working_lender = slot.working_lender.or(next);
        let wakers = [Some(last), next].map(|id| slot.resuming.remove(&id?));
        wakers.into_iter().flatten().for_each(|waker| places.wake(waker));
    }
}
