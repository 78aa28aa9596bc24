//! Stopping tasks: by their handle, by their timeout, and at the end of a drain.

use std::sync::Arc;
use std::task::{Poll, Waker};

use rustc_hash::FxHashMap;

use super::frame::Frame;
use super::state::State;
use super::workers::Group;
use super::{Executor, TaskId};
use crate::report::{Cause, Label, Report, TaskFailure};
use crate::util::sync::atomic::{AtomicU8, Ordering};

const RUNNING: u8 = 0;
const HALTED: u8 = 1;
const DONE: u8 = 2;

/// How a worker's task stands. A cache line each, since the worker writes it for every task.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Status(AtomicU8);

impl Status {
    /// Like a halt, this happens under the executor's lock, so a halt never hits the next task.
    #[inline]
    pub(super) fn reset(&self) {
        self.0.store(RUNNING, Ordering::Relaxed);
    }

    #[inline]
    pub(super) fn is_halted(&self) -> bool {
        self.0.load(Ordering::Acquire) == HALTED
    }
}

/// Locked after the executor's state, never before it.
#[derive(Default)]
pub(super) struct Halts {
    /// Of the tasks that have been halted and have not ended yet.
    reports: FxHashMap<TaskId, Arc<Report>>,
    /// The handles that would not wait for that end.
    watchers: FxHashMap<TaskId, Waker>,
}

impl Executor {
    pub(crate) fn cancel(self: &Arc<Self>, id: TaskId, cause: Cause) {
        self.update(|state| {
            state.turn_out(id, &cause);
            self.halt_running(state, id, &cause);
        });
    }

    /// Cancels the task only if it has not started.
    pub(crate) fn recall(self: &Arc<Self>, id: TaskId, cause: Cause) {
        self.update(|state| state.turn_out(id, &cause));
    }

    /// Stops the task if it is running, and returns the report of that. Runs no user code.
    pub(crate) fn halt(self: &Arc<Self>, id: TaskId, cause: Cause) -> Option<Arc<Report>> {
        self.update(|state| self.halt_running(state, id, &cause))
    }

    /// Returns `None` if the task is not running, or has ended or been halted already.
    fn halt_running(&self, state: &mut State, id: TaskId, cause: &Cause) -> Option<Arc<Report>> {
        let task = state.running.get(&id)?;
        let worker = &state.workers.all[task.worker];
        let mut halts = self.halts.lock();
        worker
            .status
            .0
            .compare_exchange(RUNNING, HALTED, Ordering::AcqRel, Ordering::Acquire)
            .ok()?;
        let failure = TaskFailure::new(self.error(task.label.clone(), cause.clone()));
        let report = Report::new(&self.env.reporter, failure);
        halts.reports.insert(id, Arc::clone(&report));
        let wakers = [halts.watchers.remove(&id), worker.waker.clone()];
        wakers.into_iter().flatten().for_each(|waker| state.wake(waker));
        Some(report)
    }

    /// The frame's task has ended. Returns the report of its halt, if that came first.
    #[inline]
    pub(super) fn take_halt(&self, frame: &Frame) -> Option<Arc<Report>> {
        let was = frame.status.as_ref()?.0.swap(DONE, Ordering::AcqRel);
        if was == HALTED { self.halts.lock().reports.remove(&frame.id) } else { None }
    }

    /// Resolves if the task was halted and may never end: it is a plain `fn`, or Tokio has stopped.
    pub(super) fn watch(&self, id: TaskId, blocking: bool, waker: &Waker) -> Poll<Arc<Report>> {
        let mut halts = self.halts.lock();
        if let Some(report) = halts.reports.get(&id)
            && (blocking || self.env.tokio_lost.is_raised())
        {
            return Poll::Ready(Arc::clone(report));
        }
        halts.watchers.insert(id, waker.clone());
        Poll::Pending
    }

    pub(super) fn unwatch(&self, id: TaskId) {
        let waker = self.halts.lock().watchers.remove(&id);
        drop(waker);
    }

    /// Refuses all further calls, and cancels every task. Returns those that it or the end of Tokio
    /// cut off, each with whether it had started.
    pub(crate) fn close(self: &Arc<Self>) -> Vec<(Label, bool)> {
        self.update(|state| {
            let mut cancelled = std::mem::take(&mut state.lost);
            if !std::mem::replace(&mut state.is_closed, true) {
                // A plain `fn` that timed out or was cancelled earlier, and has not returned since.
                let stuck = (state.running.values()).filter(|task| {
                    task.blocking && state.workers.all[task.worker].status.is_halted()
                });
                cancelled.extend(stuck.map(|task| (task.label.clone(), true)));
            }
            state.rouse_all();
            cancelled.extend(self.cancel_where(state, &Cause::BY_SHUTDOWN, |_| true));
            cancelled
        })
    }

    /// Cancels every task that needs Tokio, for when that can no longer run them.
    pub(crate) fn cancel_async(self: &Arc<Self>) {
        self.update(|state| {
            // Each of Tokio's workers comes here as it is dropped.
            if std::mem::replace(&mut state.has_lost_tokio, true)
                && state.workers[Group::Tokio].ready.is_empty()
            {
                return;
            }
            let is_threadless = state.is_threadless;
            let lost =
                self.cancel_where(state, &Cause::TOKIO_LOST, |blocking| !blocking || is_threadless);
            state.lost.extend(lost);
            let watchers = std::mem::take(&mut self.halts.lock().watchers);
            watchers.into_values().for_each(|waker| state.wake(waker));
        });
        self.env.note_progress();
    }

    pub(crate) fn lost_with_tokio(&self) -> Vec<(Label, bool)> {
        self.state.lock().lost.clone()
    }

    fn cancel_where(
        &self,
        state: &mut State,
        cause: &Cause,
        chosen: impl Fn(bool) -> bool,
    ) -> Vec<(Label, bool)> {
        let running = state.running.values().filter(|task| chosen(task.blocking));
        let running = Vec::from_iter(running.map(|task| (task.id, task.label.clone())));
        let waiting = state.entries().filter(|entry| chosen(entry.blocking));
        let waiting = Vec::from_iter(waiting.map(|entry| (entry.id, entry.label.clone())));
        let halted =
            running.into_iter().filter(|(id, _)| self.halt_running(state, *id, cause).is_some());
        let mut cancelled = Vec::from_iter(halted.map(|(_, label)| (label, true)));
        for (id, label) in waiting {
            state.turn_out(id, cause);
            cancelled.push((label, false));
        }
        cancelled
    }

    /// If nothing that can still make progress is left, the id of the last call.
    pub(crate) fn drained(self: &Arc<Self>) -> Option<TaskId> {
        let has_tokio = !self.env.tokio_lost.is_raised();
        self.update(|state| {
            let is_busy = state.running.values().any(|task| task.blocking || has_tokio);
            (!is_busy && state.entries().next().is_none()).then_some(state.last_id)
        })
    }

    /// Whether all workers of a closed executor have left, but for those stuck in a plain `fn`.
    pub(crate) fn is_vacated(&self) -> bool {
        let state = self.state.lock();
        let on_tokio = |group: Option<Group>| group.is_none_or(|group| group == Group::Tokio);
        let can_leave =
            |id| !(self.env.tokio_lost.is_raised() && on_tokio(state.workers.all[id].group));
        let stuck = state
            .running
            .values()
            .filter(|task| task.blocking && !task.has_ended && can_leave(task.worker));
        stuck.count() == state.workers.all.iter().filter(|(id, _)| can_leave(*id)).count()
    }
}
