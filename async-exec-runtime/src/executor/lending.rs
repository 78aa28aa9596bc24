//! A parent that awaits a child of its own executor runs that child in its own slot.

use std::sync::Arc;
use std::task::Waker;

use super::config::Kind;
use super::seat::Visit;
use super::state::{State, insert_in_order, position};
use super::{Entry, Executor, Slot};
use crate::task::frame::{self, Frame};

/// While this lives, the parent's seat tries to claim the child.
pub(super) struct Wish {
    parent: Arc<Slot>,
    ticket: u64,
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
                return Some((frame.ticket, frame.lanes.clone()));
            }
            if !wish.as_ref().is_some_and(|wish| Arc::ptr_eq(&wish.parent, parent)) {
                *wish = Some(Wish { parent: Arc::clone(parent), ticket });
            }
            parent.wishes.lock().insert(ticket);
            frame.lending = true;
            None
        });
        if let Some((parent, lanes)) = blocked_parent.flatten()
            && let Some(visit) = self.claim_any([ticket], parent, &lanes, waker)
        {
            self.run_here(visit, lanes);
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
        self.claim_any(wishes, frame.ticket, &frame.lanes, waker)
    }

    fn claim_any(
        self: &Arc<Self>,
        tickets: impl IntoIterator<Item = u64>,
        parent: u64,
        lanes: &[u32],
        waker: &Waker,
    ) -> Option<Visit> {
        self.update(|state| {
            let child = tickets.into_iter().find_map(|ticket| state.claim(ticket, lanes));
            if child.is_none() {
                state.lenders.insert(parent, waker.clone());
            }
            child.map(|child| state.visit(child))
        })
    }
}

impl State {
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
