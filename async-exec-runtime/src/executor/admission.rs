//! Whether a call gets in.

use std::sync::Arc;

use async_exec_core::growth::Admission;

use super::config::Kind;
use super::crew::THREADS;
use super::overload::Overflow;
use super::receipt::Receipt;
use super::seat::Visit;
use super::state::State;
use super::stats::Counters;
use super::{Entry, Executor, Lineage};
use crate::sync::atomic::Ordering::SeqCst;
use crate::task::error::Cause;
use crate::task::frame;

enum Decision {
    /// Whether it is a plain `fn` with nothing queued ahead of it.
    Admitted(bool),
    Inline(Visit),
    Full(Overflow),
}

impl Executor {
    #[inline]
    pub(crate) fn submit(self: Arc<Self>, entry: Entry) -> Receipt {
        let blocking = entry.blocking;
        match self.drop_off(entry) {
            Ok(ticket) => Receipt::new(self, ticket, blocking),
            Err(entry) => self.submit_under_lock(entry),
        }
    }

    fn decide(&self, state: &mut State, entry: Entry) -> Decision {
        if state.kind == Kind::Inline && state.has_permit_for(&entry) {
            state.take_permit(&entry);
            return Decision::Inline(state.visit(entry, Lineage::of_caller(self)));
        }
        let is_next = entry.blocking && state.crews[THREADS].queue.is_empty();
        match state.admit(entry, &self.counters) {
            Ok(()) => Decision::Admitted(is_next),
            Err(entry) => Decision::Full(self.overflow(state, entry)),
        }
    }

    fn submit_under_lock(self: Arc<Self>, mut entry: Entry) -> Receipt {
        let mut state = self.whole_state();
        let blocking = entry.blocking;
        // Gets no ticket, which a drain would take for work that came and went.
        if let Some(cause) = self.closed_to(&state, &entry, || self.is_called_from_inside()) {
            state.rebalance(&self.counters);
            self.release(state);
            let mut receipt = Receipt::new(self, 0, blocking);
            receipt.refuse(entry, cause);
            return receipt;
        }
        let ticket = state.issue_ticket(&mut entry);
        let decision = self.decide(&mut state, entry);
        state.rebalance(&self.counters);
        if let Decision::Admitted(false) = decision {
            self.open_inbox(&mut state, blocking);
        }
        self.release(state);
        let mut receipt = Receipt::new(self, ticket, blocking);
        match decision {
            Decision::Admitted(is_next) => receipt.worth_a_spin = is_next,
            Decision::Inline(visit) => receipt.executor.run_inline(visit),
            Decision::Full(overflow) => overflow.resolve(&mut receipt),
        }
        receipt
    }

    /// Submits without the rejection policy, which could block or run user code.
    pub(crate) fn offer(self: &Arc<Self>, entry: Entry) -> Result<u64, (Entry, Cause)> {
        self.offer_run(entry, false)
    }

    /// If its job `is_idle`, a run of that job which is still seated is on its way out, and this
    /// one takes over its room.
    pub(crate) fn offer_run(
        self: &Arc<Self>,
        mut entry: Entry,
        is_idle: bool,
    ) -> Result<u64, (Entry, Cause)> {
        entry = match self.drop_off(entry) {
            Ok(ticket) => return Ok(ticket),
            Err(entry) => entry,
        };
        self.update(|state| {
            if let Some(cause) = self.closed_to(state, &entry, || false) {
                return Err((entry, cause));
            }
            let (blocking, ticket) = (entry.blocking, state.issue_ticket(&mut entry));
            if let Err(entry) = state.admit(entry, &self.counters) {
                let mut seated = state.seats.iter().filter_map(|(_, seat)| seat.task.as_ref());
                if !(is_idle && seated.any(|task| task.label.is_same_job(&entry.label))) {
                    return Err((entry, super::overload::FULL));
                }
                state.enqueue(entry);
            }
            self.open_inbox(state, blocking);
            Ok(ticket)
        })
    }

    #[inline]
    pub(super) fn closed_to(
        &self,
        state: &State,
        entry: &Entry,
        from_inside: impl FnOnce() -> bool,
    ) -> Option<Cause> {
        let closed = state.closed
            || (self.env.draining.load(SeqCst) && !from_inside())
            || (!entry.blocking && self.env.tokio_lost.is_raised());
        closed.then_some(Cause::ShuttingDown)
    }

    fn is_called_from_inside(&self) -> bool {
        frame::try_with(|frame| Arc::ptr_eq(&frame.executor.env, &self.env)).unwrap_or(false)
    }
}

impl State {
    #[inline]
    fn issue_ticket(&mut self, entry: &mut Entry) -> u64 {
        self.tickets += 1;
        entry.ticket = self.tickets;
        self.tickets
    }

    #[inline]
    pub(super) fn admit(&mut self, entry: Entry, counters: &Counters) -> Result<(), Entry> {
        let mut admission = self.judge(&entry, 0);
        // The room that finishing tasks leave belongs to the calls that already wait for it.
        if admission != Admission::Queue && self.lobby.is_empty() {
            admission = self.judge(&entry, self.unsettled(counters));
        }
        match admission {
            Admission::Reject => return Err(entry),
            admission => self.place(entry, admission),
        }
        Ok(())
    }

    #[inline]
    fn judge(&self, entry: &Entry, unsettled: usize) -> Admission {
        let ready = self.running - unsettled + self.queued();
        let workers = match self.kind {
            Kind::ThreadPool => self.crews[THREADS].workers,
            _ => self.bounds.max,
        };
        match self.bounds.admit(workers, ready + self.held) {
            Admission::Reject => Admission::Reject,
            _ if !self.has_permit_for(entry) => {
                let waiting = self.held + ready.saturating_sub(self.slots());
                let fits = waiting < self.bounds.queue.saturating_add(unsettled);
                if fits { Admission::Queue } else { Admission::Reject }
            }
            // Held tasks take up room, but leave workers free.
            _ if ready < workers && workers >= self.bounds.core => Admission::Queue,
            admission => admission,
        }
    }

    #[inline]
    fn place(&mut self, entry: Entry, admission: Admission) {
        if admission == Admission::NewWorker {
            self.take_permit(&entry);
            self.hire(THREADS, Some(entry));
        } else {
            self.enqueue(entry);
        }
    }

    pub(super) fn admit_from_lobby(&mut self, counters: &Counters) {
        while let Some((&ticket, (entry, _))) = self.lobby.first_key_value() {
            let admission = self.judge(entry, self.unsettled(counters));
            if admission == Admission::Reject {
                break;
            }
            if let Some(entry) = self.take_from_lobby(ticket) {
                self.place(entry, admission);
                self.wake_lenders();
            }
        }
    }
}
