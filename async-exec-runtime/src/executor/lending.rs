//! What a waiting task lends to the calls that it waits for, and when it may go on.

use std::task::Waker;

use super::slots::Sharer;
use super::state::State;
use super::wait_graph::{Found, Node, Towards};
use super::waits::Wait;
use super::workers::Group;
use super::{Kind, LimitId, TaskId};
use crate::report::Cause;

const LONGEST_CHAIN: usize = 100_000;
const CHAIN_TOO_LONG: Cause =
    Cause::Rejected("100000 tasks already wait for each other in its slot");

impl State {
    /// Makes every loan whose lender waits, by way of `node`, for its borrower.
    pub(super) fn lend_through(&mut self, node: Node) {
        for limit in self.limits.ids() {
            self.lend_permits(limit, node);
        }
        self.lend_slots(node);
        self.find_threads(node);
    }

    fn lend_permits(&mut self, limit: LimitId, node: Node) {
        let can_lend = |state: &Self, id| {
            state.limits[limit].holders.contains(&id) && state.waits.is_waiting(id)
        };
        while !self.limits[limit].has_free_permit()
            && self.limits[limit].holders.iter().any(|&holder| self.waits.is_waiting(holder))
            && let Some((_, borrower)) =
                self.find_pair(node, |id| can_lend(self, id), |id| self.lacks(limit, id))
        {
            let nearest = self
                .walk(Node::Task(borrower), Towards::Waiting)
                .find(|found| can_lend(self, found.task));
            let Some(Found { task: lender, from: Node::Task(child) }) = nearest else { return };
            if self.waits.is_certain(lender, child) {
                self.limits[limit].holders.remove(&lender);
                self.limits[limit].lenders.insert(borrower, lender);
                self.grant_permit(limit, borrower);
            } else {
                // If the handle is still awaited, this gets it polled, which brings us back here.
                let waker = self.waits.remove(child).and_then(|wait| wait.manner.waker().cloned());
                return waker.into_iter().for_each(|waker| self.wake(waker));
            }
        }
    }

    pub(super) fn return_permit(&mut self, limit: LimitId, id: TaskId) {
        let permits = &mut self.limits[limit];
        permits.resuming.remove(&id);
        let lender = permits.lenders.remove(&id);
        if !permits.holders.remove(&id) {
            return;
        }
        let lender = lender
            .filter(|lender| self.waits.is_waiting(*lender) && !permits.holders.contains(lender));
        let next = lender.or_else(|| permits.resuming.keys().next().copied());
        match next.or_else(|| permits.line().oldest()) {
            Some(next) => self.grant_permit(limit, next),
            None => self.note_change(Node::Limit(limit)),
        }
    }

    fn grant_permit(&mut self, limit: LimitId, id: TaskId) {
        self.limits[limit].holders.insert(id);
        self.note_change(Node::Task(id));
        // A lender gets to see its child's result before it lends again.
        self.waits.doubt(id);
        if let Some(waker) = self.limits[limit].resuming.remove(&id) {
            self.wake(waker);
        } else if let Some(entry) = self.limits.leave_line(id).or_else(|| self.take_waiter(id)) {
            self.queue.push(entry);
        }
    }

    fn lend_slots(&mut self, node: Node) {
        // Whoever has just been lent a permit may not need a loan of a slot as well.
        self.assign_slots();
        while (!self.queue.is_empty()
            || self.waiters.heads().any(|head| self.needs_only_a_slot(head.id)))
            && let Some((lender, borrower)) = self.find_pair(
                node,
                |id| self.waits.is_waiting(id) && self.can_lend_slot(id),
                |id| self.needs_only_a_slot(id),
            )
        {
            self.lend_slot(lender, borrower, !self.waits.is_descendant(lender, borrower));
        }
    }

    /// A caller that runs task after task could otherwise leave a borrower behind for each.
    pub(super) fn can_lend_slot(&self, id: TaskId) -> bool {
        match self.slots.shared_by(id) {
            Some(slot) => slot.last() == id && !self.yields_to_lender(id),
            None => {
                !self.running[&id].is_outside_bound
                    || self.slots.lent_outside_bound < self.bounds.max
            }
        }
    }

    /// For a parent that looks at a handle now and then, and works in between.
    pub(super) fn lend_slot_and_work_on(&mut self, parent: TaskId, child: TaskId) {
        let may_overlap =
            self.slots.shared_by(parent).is_none_or(|slot| slot.working_lender.is_none());
        if may_overlap && self.needs_only_a_slot(child) && self.can_lend_slot(parent) {
            self.lend_slot(parent, child, false);
            if let Some(slot) = self.slots.shared_by_mut(parent).filter(|slot| slot.last() == child)
            {
                slot.working_lender = Some(parent);
            }
        }
    }

    fn needs_only_a_slot(&self, id: TaskId) -> bool {
        let is_next = |limit| self.next_waiter(limit) == Some(id);
        self.queue.get(id).is_some()
            || self.waiters.get(id).is_some_and(|entry| entry.limit.is_none_or(is_next))
    }

    fn lend_slot(&mut self, lender: TaskId, id: TaskId, is_unrelated: bool) {
        if self.slots.shared_by(lender).is_some_and(|slot| slot.depth() >= LONGEST_CHAIN) {
            return self.turn_out(id, &CHAIN_TOO_LONG);
        }
        let entry = (self.queue.remove(id))
            .or_else(|| self.take_waiter(id).inspect(|entry| self.limits.take_permit(entry)))
            .expect("it needs only a slot");
        let borrower = Sharer { id, is_unrelated };
        self.slots.lend(lender, self.running[&lender].is_outside_bound, borrower);
        let group = match self.group_for(entry.blocking) {
            Group::Tokio => Group::Tokio,
            _ => Group::Extra,
        };
        self.workers[group].ready.push(entry);
        self.note_change(Node::Task(id));
    }

    /// Gives an extra thread to an awaited task that has a slot, where the thread that would run it
    /// may be the one that waits for it.
    fn find_threads(&mut self, node: Node) {
        let is_handing_over = matches!(node, Node::Task(id) if self.running.get(&id).is_some_and(|task| task.has_ended));
        let group = self.group_for(true);
        let is_threadless = group == Group::Tokio;
        if !(self.kind == Kind::Adapter
            || self.workers.is_short_of_threads
            || is_threadless
            || is_handing_over)
        {
            return;
        }
        let holds_thread = |state: &Self, id| {
            state.waits.is_waiting(id) && (!is_threadless || state.running[&id].blocking)
        };
        let needs_thread = |state: &Self, id| {
            state.workers[group].ready.get(id).is_some_and(|entry| entry.blocking || !is_threadless)
        };
        while !self.workers[group].ready.is_empty()
            && let Some((_, id)) =
                self.find_pair(node, |id| holds_thread(self, id), |id| needs_thread(self, id))
            && let Some(entry) = self.workers[group].ready.remove(id)
        {
            self.workers[Group::Extra].ready.push(entry);
        }
    }

    pub(super) fn add_wait(&mut self, parent: TaskId, wait: Wait) {
        if self.is_unfinished(wait.call.id) {
            self.waits.add(parent, wait);
        }
    }

    /// The task counts as waiting from now on, if it has a child to wait for. Returns whether it does.
    pub(super) fn begin_waiting(&mut self, id: TaskId) -> bool {
        if self.waits.children(id).next().is_some() {
            self.waits.set_waiting(id, true);
            if let Some(slot) = self.slots.shared_by_mut(id) {
                let has_given_way = slot.working_lender.take_if(|lender| *lender == id).is_some();
                self.changed.extend(has_given_way.then_some(Node::Task(slot.last())));
                self.let_lenders_resume(id);
            }
            self.changed.push(Node::Task(id));
        }
        self.waits.is_waiting(id)
    }

    /// Returns whether a waiting task may go on. If not, it is woken when it should ask again.
    pub(super) fn try_resume(&mut self, id: TaskId, waker: &Waker) -> bool {
        self.waits.doubt(id);
        if let Some(limit) = self.running[&id].limit
            && !self.limits[limit].holders.contains(&id)
        {
            if !self.limits[limit].has_free_permit() {
                self.limits[limit].resuming.insert(id, waker.clone());
                self.changed.push(Node::Task(id));
                return false;
            }
            self.limits[limit].holders.insert(id);
        }
        let may_overlap = self.may_work_beside_borrower(id);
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
    fn may_work_beside_borrower(&self, id: TaskId) -> bool {
        self.slots.borrower_of(id).is_none_or(|borrower| !borrower.is_unrelated)
            || self.waits.descendants(id).any(|child| self.is_unfinished(child))
            || self.slots.shared_by(id).is_some_and(|slot| self.waits.is_waiting(slot.last()))
    }

    /// A lender that has gone on while an unrelated borrower waited keeps the slot to itself.
    fn yields_to_lender(&self, id: TaskId) -> bool {
        let lender = self.slots.shared_by(id).and_then(|slot| slot.working_lender);
        lender.is_some_and(|lender| {
            lender != id && self.slots.borrower_of(lender).is_some_and(|next| next.is_unrelated)
        })
    }

    /// Wakes those who can go on now, in the slot that `sharer` is in.
    pub(super) fn let_lenders_resume(&mut self, sharer: TaskId) {
        let Some(slot) = self.slots.shared_by(sharer) else { return };
        let last = slot.last();
        let mut others = slot.resuming.keys().copied().filter(|&id| id != last);
        let next = match slot.working_lender {
            None => others.find(|&id| self.may_work_beside_borrower(id)),
            Some(_) => None,
        };
        let Some(slot) = self.slots.shared_by_mut(sharer) else { return };
        slot.working_lender = slot.working_lender.or(next);
        let wakers = [Some(last), next].map(|id| slot.resuming.remove(&id?));
        wakers.into_iter().flatten().for_each(|waker| self.wake(waker));
    }
}
