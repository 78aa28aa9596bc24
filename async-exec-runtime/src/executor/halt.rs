//! Stopping tasks: by their handle, by their timeout, and at the end of a drain.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::task::{Poll, Waker};

use super::Executor;
use super::state::{Effect, State};
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicU8, Ordering};
use crate::task::error::Cause;
use crate::task::failure::TaskFailure;
use crate::task::frame::Frame;
use crate::task::label::Label;
use crate::task::outcome::Report;

const RUNNING: u8 = 0;
const HALTED: u8 = 1;
const DONE: u8 = 2;

/// The part of a seat that other threads can reach.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Slot {
    status: AtomicU8,
    pub(super) waker: Mutex<Option<Waker>>,
    /// The tickets of the children that the seated task awaits.
    pub(super) wishes: Mutex<BTreeSet<u64>>,
}

impl Slot {
    /// Like a halt, this happens under the executor's lock, so a halt never hits the next task.
    #[inline]
    pub(super) fn begin(&self) {
        self.status.store(RUNNING, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn is_halted(&self) -> bool {
        self.status.load(Ordering::Acquire) == HALTED
    }
}

/// Locked after the executor's state, never before it.
#[derive(Default)]
pub(super) struct Verdicts {
    halted: HashMap<u64, Arc<Report>>,
    watchers: HashMap<u64, Waker>,
}

impl Executor {
    pub(crate) fn cancel(self: &Arc<Self>, ticket: u64, cause: Cause) {
        self.update(|state| match state.withdraw(ticket, &self.env) {
            Some(entry) => state.refuse_later(entry, cause),
            None => self.halt_ticket(state, ticket, &cause),
        });
        self.note_progress();
    }

    /// Cancels the task only if it has not started.
    pub(crate) fn recall(self: &Arc<Self>, ticket: u64, cause: Cause) {
        if let Some(entry) = self.update(|state| state.withdraw(ticket, &self.env)) {
            self.refuse(entry, cause);
            self.note_progress();
        }
    }

    /// Stops the task if it is seated, and returns its verdict. Runs no user code.
    pub(crate) fn halt(self: &Arc<Self>, ticket: u64, cause: Cause) -> Option<Arc<Report>> {
        self.update(|state| self.halt_ticket(state, ticket, &cause));
        self.verdicts.lock().halted.get(&ticket).cloned()
    }

    fn halt_ticket(&self, state: &mut State, ticket: u64, cause: &Cause) {
        let mut seats = state.seats.iter();
        let seat =
            seats.find(|(_, seat)| seat.task.as_ref().is_some_and(|task| task.ticket == ticket));
        if let Some((seat, _)) = seat {
            self.halt_seat(state, seat, cause);
        }
    }

    /// Returns the task's label, unless it was idle, done or halted already.
    fn halt_seat(&self, state: &mut State, seat: usize, cause: &Cause) -> Option<Label> {
        let record = &state.seats[seat];
        let task = record.task.as_ref()?;
        let mut verdicts = self.verdicts.lock();
        let status = &record.slot.status;
        status.compare_exchange(RUNNING, HALTED, Ordering::AcqRel, Ordering::Acquire).ok()?;
        let label = task.label.clone();
        let failure = TaskFailure::new(self.error(label.clone(), cause.clone()));
        verdicts.halted.insert(task.ticket, Report::new(&self.env, failure));
        let wakers = [verdicts.watchers.remove(&task.ticket), record.slot.waker.lock().clone()];
        drop(verdicts);
        wakers.into_iter().flatten().for_each(|waker| state.later(Effect::Wake(waker)));
        Some(label)
    }

    /// The seated task has ended. Returns the verdict that overrides its result, if it was halted.
    #[inline]
    pub(crate) fn conclude(&self, frame: &Frame) -> Option<Arc<Report>> {
        if frame.slot.as_ref()?.status.swap(DONE, Ordering::AcqRel) != HALTED {
            return None;
        }
        self.verdicts.lock().halted.remove(&frame.ticket)
    }

    pub(super) fn watch(&self, ticket: u64, blocking: bool, waker: &Waker) -> Poll<Arc<Report>> {
        let mut verdicts = self.verdicts.lock();
        if let Some(report) = verdicts.halted.get(&ticket)
            && (blocking || self.env.tokio_lost.is_raised())
        {
            return Poll::Ready(Arc::clone(report));
        }
        verdicts.watchers.insert(ticket, waker.clone());
        Poll::Pending
    }

    pub(super) fn unwatch(&self, ticket: u64) {
        let waker = self.verdicts.lock().watchers.remove(&ticket);
        drop(waker);
    }

    /// Refuses all further calls, and cancels every task. Returns each with whether it had started.
    pub(crate) fn close(self: &Arc<Self>) -> Vec<(Label, bool)> {
        self.update(|state| {
            let was_closed = std::mem::replace(&mut state.closed, true);
            state.rouse_all();
            // A plain `fn` that timed out or was cancelled earlier, and has not returned since.
            let stuck: Vec<(Label, bool)> = (state.seats.iter())
                .filter(|(_, seat)| !was_closed && seat.slot.is_halted())
                .filter_map(|(_, seat)| seat.task.as_ref().filter(|task| task.blocking))
                .map(|task| (task.label.clone(), true))
                .collect();
            [stuck, self.cancel_where(state, &Cause::BY_SHUTDOWN, |_| true)].concat()
        })
    }

    /// Cancels every `async fn`, for when Tokio can no longer run them.
    pub(crate) fn cancel_async(self: &Arc<Self>) -> Vec<(Label, bool)> {
        let cancelled =
            self.update(|state| self.cancel_where(state, &Cause::TOKIO_LOST, |blocking| !blocking));
        let watchers = std::mem::take(&mut self.verdicts.lock().watchers);
        watchers.into_values().for_each(Waker::wake);
        self.note_progress();
        cancelled
    }

    fn cancel_where(
        &self,
        state: &mut State,
        cause: &Cause,
        chosen: fn(blocking: bool) -> bool,
    ) -> Vec<(Label, bool)> {
        let mut cancelled = Vec::new();
        let seats: Vec<usize> = (state.seats.iter())
            .filter(|(_, seat)| seat.task.as_ref().is_some_and(|task| chosen(task.blocking)))
            .map(|(seat, _)| seat)
            .collect();
        for seat in seats {
            cancelled.extend(self.halt_seat(state, seat, cause).map(|label| (label, true)));
        }
        let waiting: Vec<u64> = state
            .waiting()
            .filter(|entry| chosen(entry.blocking))
            .map(|entry| entry.ticket)
            .collect();
        for ticket in waiting {
            if let Some(entry) = state.withdraw(ticket, &self.env) {
                cancelled.push((entry.label.clone(), false));
                state.refuse_later(entry, cause.clone());
            }
        }
        cancelled
    }

    /// If nothing that can still make progress is left, how many tickets have been issued.
    pub(crate) fn drained(&self) -> Option<u64> {
        let state = self.whole_state();
        let empty = if self.env.tokio_lost.is_raised() {
            let mut seated = state.seats.iter().filter_map(|(_, seat)| seat.task.as_ref());
            !seated.any(|task| task.blocking) && state.waiting().next().is_none()
        } else {
            state.unfinished() == 0
        };
        empty.then_some(state.tickets)
    }

    /// Whether all workers of a closed executor have left, but for those stuck in a plain `fn`.
    pub(crate) fn is_vacated(&self) -> bool {
        let tokio_lost = self.env.tokio_lost.is_raised();
        self.state.lock().seats.iter().all(|(_, seat)| {
            let on_tokio = seat.worker.is_none_or(|(crew, _)| crew == super::crew::TOKIO);
            (tokio_lost && on_tokio) || seat.task.as_ref().is_some_and(|task| task.blocking)
        })
    }
}
