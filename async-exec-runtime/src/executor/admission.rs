//! Whether a call gets in.

use std::sync::Arc;

use async_exec_core::growth::{Admission, Bounds};

use super::config::check_bounds;
use super::rejection::{FULL, Overflow};
use super::state::State;
use super::workers::Group;
use super::{Entry, Executor, Kind, Submission, Task, TaskId, frame};
use crate::report::Cause;
use crate::util::sync::atomic::Ordering::{Relaxed, SeqCst};

impl Executor {
    #[inline(always)]
    pub(crate) fn submit<O>(self: Arc<Self>, entry: Entry, task: Task<O>) -> Submission<O> {
        task.metadata().has_handle.store(true, Relaxed);
        let mut submission = Submission::new(self, task, &entry);
        match submission.executor.put_in_inbox(entry) {
            Ok(id) => submission.id = id,
            Err(entry) => Self::submit_under_lock(entry, &mut submission),
        }
        submission
    }

    fn submit_under_lock<O>(entry: Entry, submission: &mut Submission<O>) {
        let (id, is_next, overflow) = submission.executor.decide(entry);
        (submission.id, submission.is_worth_a_spin) = (id, is_next);
        if let Some(Overflow::Waiting(limit)) =
            overflow.and_then(|rest| submission.executor.resolve(rest))
        {
            submission.begin_waiting_for_room(limit);
        }
    }

    /// Returns the call's id, whether it is a plain `fn` that a worker is about to take, and what is
    /// left to do if it was not admitted.
    fn decide(self: &Arc<Self>, mut entry: Entry) -> (TaskId, bool, Option<Overflow>) {
        let mut state = self.whole_state();
        let (blocking, mut id) = (entry.blocking, 0);
        // A refused call gets no id, which a drain would take for work that came and went.
        let overflow = match self.closed_to(&state, &entry, || self.is_called_from_inside()) {
            Some(cause) => Some(Overflow::Refuse(entry, cause)),
            None => {
                id = state.number(&mut entry);
                if state.kind == Kind::Inline && state.limits.has_permit_for(&entry) {
                    Some(Overflow::Inline(state.start_in_caller(entry)))
                } else {
                    state.admit(entry).err().map(|entry| self.overflow(&mut state, entry))
                }
            }
        };
        state.rebalance();
        let is_next = blocking && state.workers[Group::Threads].ready.oldest() == Some(id);
        self.open_inbox(&mut state, blocking);
        self.unlock(state);
        (id, is_next, overflow)
    }

    /// Submits without the rejection policy, which could block or run user code. If the queue is
    /// full, `has_room` may still admit it, given a way to ask whether a task is running.
    pub(crate) fn offer(
        self: &Arc<Self>,
        entry: Entry,
        has_room: impl FnOnce(&dyn Fn(TaskId) -> bool) -> bool,
    ) -> Result<TaskId, (Entry, Cause)> {
        self.put_in_inbox(entry).or_else(|mut entry| {
            let (mut state, blocking) = (self.whole_state(), entry.blocking);
            let offered = match self.closed_to(&state, &entry, || false) {
                Some(cause) => Err((entry, cause)),
                None => {
                    let id = state.number(&mut entry);
                    let admitted = state.admit(entry);
                    if admitted.is_err() {
                        state.running.update_index();
                    }
                    match admitted {
                        Err(entry) if !has_room(&|id| state.running.get(&id).is_some()) => {
                            Err((entry, FULL))
                        }
                        admitted => {
                            admitted.unwrap_or_else(|entry| state.enqueue(entry));
                            Ok(id)
                        }
                    }
                }
            };
            state.rebalance();
            self.open_inbox(&mut state, blocking);
            self.unlock(state);
            offered
        })
    }

    #[inline]
    pub(super) fn closed_to(
        &self,
        state: &State,
        entry: &Entry,
        from_inside: impl FnOnce() -> bool,
    ) -> Option<Cause> {
        let closed = state.is_closed
            || (self.env.draining.load(SeqCst) && !from_inside())
            || (!entry.blocking && self.env.tokio_lost.is_raised());
        closed.then_some(Cause::ShuttingDown)
    }

    fn is_called_from_inside(&self) -> bool {
        frame::try_with(|frame| Arc::ptr_eq(&frame.executor.env, &self.env)).unwrap_or(false)
    }

    pub(crate) fn change_bounds(
        self: &Arc<Self>,
        change: impl FnOnce(Bounds) -> Bounds,
    ) -> Result<(), String> {
        self.update(|state| {
            let (old, new) = (state.bounds, change(state.bounds));
            check_bounds(state.kind, new)?;
            state.bounds = new;
            if new.core < old.core || new.max < old.max {
                state.rouse_all();
            }
            Ok(())
        })
    }
}

impl State {
    #[inline]
    fn number(&mut self, entry: &mut Entry) -> TaskId {
        self.last_id += 1;
        entry.id = self.last_id;
        entry.id
    }

    /// Hands the call back if there is no room for it.
    #[inline]
    fn admit(&mut self, entry: Entry) -> Result<(), Entry> {
        match self.judge(&entry) {
            Admission::Reject => return Err(entry),
            Admission::NewWorker if !self.workers.is_short_of_threads => {
                self.add_worker(Group::Threads);
                if self.slots.taken < self.slot_count() {
                    self.limits.take_permit(&entry);
                    self.give_slot(entry);
                } else {
                    self.enqueue(entry);
                }
            }
            _ => self.enqueue(entry),
        }
        Ok(())
    }

    #[inline]
    fn judge(&self, entry: &Entry) -> Admission {
        let runnable = self.slots.taken + self.queue.len();
        let workers = match self.kind {
            Kind::ThreadPool => self.workers[Group::Threads].size,
            _ => self.bounds.max,
        };
        match self.bounds.admit(workers, runnable + self.held()) {
            Admission::Reject => Admission::Reject,
            _ if !self.limits.has_permit_for(entry) => {
                let waiting = self.held() + runnable.saturating_sub(self.slot_count());
                if waiting < self.bounds.queue { Admission::Queue } else { Admission::Reject }
            }
            // Held tasks take up room, but leave workers free.
            _ if runnable < workers && workers >= self.bounds.core => Admission::Queue,
            admission => admission,
        }
    }

    /// Admits the oldest waiter for which there is room. Returns whether there was one.
    pub(super) fn admit_a_waiter(&mut self) -> bool {
        let fitting = self.waiters.heads().filter(|entry| self.judge(entry) != Admission::Reject);
        let oldest = fitting.map(|entry| entry.id).min();
        oldest.and_then(|id| self.take_waiter(id)).is_some_and(|entry| self.admit(entry).is_ok())
    }
}
