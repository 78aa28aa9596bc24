//! What a waiting task lends to the calls that it waits for, and when it may go on.

use std::task::Waker;

use rustc_hash::FxHashSet;

use super::slots::Sharer;
use super::state::State;
use super::waits::{Manner, Wait};
use super::workers::Group;
use super::{Kind, LimitId, TaskId};
use crate::report::Cause;

const LONGEST_CHAIN: usize = 100_000;
const CHAIN_TOO_LONG: Cause =
    Cause::Rejected("100000 tasks already wait for each other in its slot");

/// In the graph of who waits for whom. A parent waits for its children, a task without a permit
/// for its limit, and a limit for those who hold its permits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Node {
    Task(TaskId),
    Limit(LimitId),
}

#[derive(Clone, Copy)]
enum Towards {
    Waiting,
    Awaited,
}

/// The result of a search, and the node from which it was reached.
struct Found {
    task: TaskId,
    from: Node,
}

type Nodes<'a> = Box<dyn Iterator<Item = Node> + 'a>;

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
        let lender_for = |state: &Self, node| {
            let holders = &state.limits[limit].holders;
            state.search(node, Towards::Waiting, |id| {
                holders.contains(&id) && state.waits.is_waiting(id)
            })
        };
        let permits = &self.limits[limit];
        if permits.has_free_permit()
            || !permits.holders.iter().any(|&holder| self.waits.is_waiting(holder))
            || lender_for(self, node).is_none()
        {
            return;
        }
        while let Some(borrower) = self.search(node, Towards::Awaited, |id| self.lacks(limit, id))
            && let Some(Found { task: lender, from: Node::Task(child) }) =
                lender_for(self, Node::Task(borrower.task))
        {
            if !self.waits.is_certain(lender, child) {
                // If the handle is still awaited, this gets it polled, which brings us back here.
                if let Some(Manner::Direct(waker) | Manner::Indirect(waker)) =
                    self.waits.remove(child).map(|wait| wait.manner)
                {
                    self.wake(waker);
                }
                self.changed.push(node);
                return;
            }
            self.limits[limit].holders.remove(&lender);
            self.limits[limit].lenders.insert(borrower.task, lender);
            self.grant_permit(limit, borrower.task);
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
        let can_lend =
            |state: &Self, id| state.waits.is_waiting(id) && state.slots.borrower_of(id).is_none();
        while !(self.queue.is_empty() && self.waiters.is_empty())
            && let Some(lender) = self.search(node, Towards::Waiting, |id| can_lend(self, id))
            && let Some(borrower) =
                self.search(node, Towards::Awaited, |id| self.needs_only_a_slot(id))
        {
            self.lend_slot(lender.task, borrower.task);
        }
    }

    fn needs_only_a_slot(&self, id: TaskId) -> bool {
        let is_next = |limit| self.next_waiter(limit) == Some(id);
        self.queue.get(id).is_some()
            || self.waiters.get(id).is_some_and(|entry| entry.limit.is_none_or(is_next))
    }

    fn lend_slot(&mut self, lender: TaskId, id: TaskId) {
        if self.slots.shared_by(lender).is_some_and(|slot| slot.depth() >= LONGEST_CHAIN) {
            return self.turn_out(id, &CHAIN_TOO_LONG);
        }
        let entry = (self.queue.remove(id))
            .or_else(|| self.take_waiter(id).inspect(|entry| self.limits.take_permit(entry)))
            .expect("it needs only a slot");
        let borrower = Sharer { id, is_unrelated: self.waits.parent_of(id) != Some(lender) };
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
            && self.search(node, Towards::Waiting, |id| holds_thread(self, id)).is_some()
            && let Some(found) = self.search(node, Towards::Awaited, |id| needs_thread(self, id))
            && let Some(entry) = self.workers[group].ready.remove(found.task)
        {
            self.workers[Group::Extra].ready.push(entry);
        }
    }

    pub(super) fn add_wait(&mut self, parent: TaskId, wait: Wait) {
        if self.is_unfinished(wait.child) {
            self.waits.add(parent, wait);
        }
    }

    /// The task counts as waiting from now on, if it has a child to wait for. Returns whether it does.
    pub(super) fn begin_waiting(&mut self, id: TaskId) -> bool {
        if self.waits.children(id).next().is_some() {
            self.waits.set_waiting(id, true);
            if let Some(slot) = self.slots.shared_by_mut(id) {
                slot.working_lender.take_if(|lender| *lender == id);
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
        if let Some(slot) = self.slots.shared_by_mut(id) {
            if slot.last() != id && may_overlap {
                slot.working_lender.get_or_insert(id);
            }
            if slot.last() != id && slot.working_lender != Some(id) {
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
            || self.waits.children(id).next().is_some()
            || self.slots.shared_by(id).is_some_and(|slot| self.waits.is_waiting(slot.last()))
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

    /// Whether the task cannot go on without a permit of this limit.
    fn lacks(&self, limit: LimitId, id: TaskId) -> bool {
        self.limits[limit].line().get(id).is_some()
            || self.limits[limit].resuming.contains_key(&id)
            || self.waiters.get(id).is_some_and(|entry| entry.limit == Some(limit))
    }

    /// The call that waits for room, and for which a permit of this limit is free.
    fn next_waiter(&self, limit: LimitId) -> Option<TaskId> {
        self.waiters.head(limit).filter(|_| self.limits[limit].has_free_permit())
    }

    fn neighbours(&self, node: Node, towards: Towards) -> Nodes<'_> {
        match (node, towards) {
            (Node::Task(id), Towards::Awaited) => {
                let children = self.waits.is_waiting(id).then(|| self.waits.children(id));
                let limits = self.limits.ids().filter(move |&limit| self.lacks(limit, id));
                Box::new(
                    children.into_iter().flatten().map(Node::Task).chain(limits.map(Node::Limit)),
                )
            }
            (Node::Limit(limit), Towards::Awaited) => {
                let holders = self.limits[limit].holders.iter().copied();
                Box::new(holders.chain(self.next_waiter(limit)).map(Node::Task))
            }
            (Node::Task(id), Towards::Waiting) => {
                let parent =
                    self.waits.parent_of(id).filter(|&parent| self.waits.is_waiting(parent));
                let limits = self.limits.ids().filter(move |&limit| {
                    self.limits[limit].holders.contains(&id) || self.next_waiter(limit) == Some(id)
                });
                Box::new(parent.map(Node::Task).into_iter().chain(limits.map(Node::Limit)))
            }
            (Node::Limit(limit), Towards::Waiting) => {
                let calls = self.waits.calls_of(limit, move |id| self.lacks(limit, id));
                Box::new(self.limits[limit].resuming.keys().copied().chain(calls).map(Node::Task))
            }
        }
    }

    /// Depth first, `start` included. The first task that it meets is nearly always the one.
    fn search(
        &self,
        start: Node,
        towards: Towards,
        wanted: impl Fn(TaskId) -> bool,
    ) -> Option<Found> {
        let (mut seen, mut path) = (FxHashSet::default(), Vec::<(Node, Nodes<'_>)>::new());
        let (mut from, mut node) = (start, start);
        loop {
            match node {
                Node::Task(task) if wanted(task) => return Some(Found { task, from }),
                _ if seen.insert(node) => path.push((node, self.neighbours(node, towards))),
                _ => {}
            }
            (from, node) = loop {
                let (from, neighbours) = path.last_mut()?;
                match neighbours.next() {
                    Some(next) => break (*from, next),
                    None => drop(path.pop()),
                }
            };
        }
    }
}
