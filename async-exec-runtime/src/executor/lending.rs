//! A parent that awaits a child of its own executor runs that child in its own slot.

use std::sync::Arc;
use std::task::Waker;

use super::config::Kind;
use super::seat::Visit;
use super::state::{Effect, State, insert_in_order, position};
use super::{Entry, Executor, Slot};
use crate::task::frame::{self, Frame};

/// While this lives, the parent's seat tries to claim the child.
pub(super) struct Wish {
    parent: Arc<Slot>,
    ticket: u64,
}

/// What a task takes over from the one that waits for it.
#[derive(Clone, Default)]
pub(crate) struct Lineage {
    /// The concurrency limits of which this task, or a parent waiting for it, holds a permit.
    pub(super) lanes: Vec<u32>,
    /// How many of its parents are on this stack.
    pub(super) depth: u32,
}

impl Lineage {
    /// For a task that runs inside the current one, if that is one of `executor`'s.
    pub(super) fn of_caller(executor: &Executor) -> Self {
        let own = frame::try_with(|frame| frame.runs_on(executor).then(|| frame.lineage.clone()));
        own.flatten().unwrap_or_default()
    }
}

impl Drop for Wish {
    fn drop(&mut self) {
        self.parent.wishes.lock().remove(&self.ticket);
    }
}

impl Executor {
    /// A parent that is blocking anyway runs the child here and now. An async one leaves a wish,
    /// so that its seat polls the two side by side even if it stops polling this handle.
    #[inline]
    pub(super) fn lend_to(
        self: &Arc<Self>,
        ticket: u64,
        wish: &mut Option<Wish>,
        waker: &Waker,
        may_block: bool,
    ) {
        let blocked_parent = frame::try_with(|frame| {
            let parent = frame.slot.as_ref().filter(|_| frame.runs_on(self))?;
            if frame.blocking || may_block {
                return Some((frame.ticket, frame.lineage.clone()));
            }
            if !wish.as_ref().is_some_and(|wish| Arc::ptr_eq(&wish.parent, parent)) {
                *wish = Some(Wish { parent: Arc::clone(parent), ticket });
            }
            parent.wishes.lock().insert(ticket);
            frame.lending = true;
            None
        });
        if let Some((parent, lineage)) = blocked_parent.flatten()
            && let Some(visit) = self.claim_any([ticket], parent, lineage, waker)
        {
            self.run_here(visit);
        }
    }

    pub(super) fn grant_a_wish(self: &Arc<Self>, frame: &Frame, waker: &Waker) -> Option<Visit> {
        let slot = frame.slot.as_ref()?;
        let mut next = 0;
        // One ticket at a time, because the first is nearly always the one.
        let wishes = std::iter::from_fn(|| {
            let ticket = *slot.wishes.lock().range(next..).next()?;
            next = ticket + 1;
            Some(ticket)
        });
        self.claim_any(wishes, frame.ticket, frame.lineage.clone(), waker)
    }

    fn claim_any(
        self: &Arc<Self>,
        tickets: impl IntoIterator<Item = u64>,
        parent: u64,
        mut lineage: Lineage,
        waker: &Waker,
    ) -> Option<Visit> {
        self.update(|state| {
            let borrowed = state.loans.values().filter(|(child, _)| *child == parent);
            lineage.lanes.extend(borrowed.flat_map(|(_, lanes)| lanes));
            lineage.lanes.sort_unstable();
            lineage.lanes.dedup();
            let mut tickets = tickets.into_iter().peekable();
            let first = tickets.peek().copied();
            if let Some(child) = tickets.find_map(|ticket| state.claim(ticket, &lineage.lanes)) {
                state.loans.remove(&parent);
                return Some(state.visit(child, lineage));
            }
            state.lend_permits(parent, first, lineage.lanes);
            state.lenders.insert(parent, waker.clone());
            None
        })
    }
}

impl State {
    /// To one child at a time, so that a permit never has two users.
    fn lend_permits(&mut self, parent: u64, child: Option<u64>, lanes: Vec<u32>) {
        match child.filter(|_| !lanes.is_empty()).map(|child| (child, lanes)) {
            None => drop(self.loans.remove(&parent)),
            Some(loan) if self.loans.get(&parent) == Some(&loan) => {}
            Some(loan) => {
                if let Some(borrower) = self.lenders.remove(&loan.0) {
                    self.later(Effect::Wake(borrower));
                }
                self.loans.insert(parent, loan);
            }
        }
    }

    /// The seat's task has ended before its guest.
    pub(super) fn outlive(&mut self, seat: usize, guest_uses_permit: bool) {
        let record = &mut self.seats[seat];
        let Some(task) = &mut record.task else { return };
        task.outlived = true;
        self.settled += u64::from(record.worker.is_some());
        if let Some(lane) = task.lane.take_if(|_| !guest_uses_permit) {
            self.return_permit(lane);
        }
    }

    /// Takes the child out, with a permit, unless a free slot will reach it anyway.
    fn claim(&mut self, ticket: u64, lent_lanes: &[u32]) -> Option<Entry> {
        if self.crews.iter().any(|crew| position(&crew.queue, ticket).is_some()) {
            let ahead: usize = (self.crews.iter())
                .map(|crew| crew.queue.partition_point(|entry| entry.ticket < ticket))
                .sum();
            // An adapter's free slots may have no free thread behind them.
            let covered = self.kind != Kind::Adapter && self.running + ahead < self.slots();
            return if covered { None } else { self.take_from_queue(ticket) };
        }
        let lane = match self.lobby.get(&ticket) {
            Some((entry, _)) => entry.lane,
            None => {
                let mut lanes = self.lanes.iter();
                Some(lanes.position(|lane| position(&lane.waiting, ticket).is_some())? as u32)
            }
        };
        let own_lane = lane.filter(|lane| !lent_lanes.contains(lane));
        if let Some(lane) = own_lane {
            self.seize_permit(lane)?;
        }
        let child = self.take_from_lobby(ticket).or_else(|| self.take_from_lane(ticket))?;
        Some(Entry { lane: own_lane, ..child })
    }

    /// Takes a free permit, or else that of a task which is only queued, and may never get a slot.
    fn seize_permit(&mut self, lane: u32) -> Option<()> {
        let permits = &mut self.lanes[lane as usize];
        if permits.free > 0 {
            permits.free -= 1;
            return Some(());
        }
        let holder = self.crews.iter_mut().find_map(|crew| {
            let index = crew.queue.iter().rposition(|entry| entry.lane == Some(lane))?;
            crew.queue.remove(index)
        })?;
        insert_in_order(&mut permits.waiting, holder, false);
        self.held += 1;
        Some(())
    }
}
