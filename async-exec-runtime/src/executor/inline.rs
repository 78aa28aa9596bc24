//! Running a task during its call: on the `inline` kind, and under `CallerRuns`.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Waker};

use tokio::runtime::Handle;

use super::halt::Status;
use super::rejection::{CANNOT_BLOCK, Overflow};
use super::runner::Runner;
use super::state::State;
use super::submission::Until;
use super::workers::{Group, WorkerId};
use super::{Entry, Executor, Kind, frame};
use crate::util::{blocking, stack};

/// A task that counts as running, and that its caller has yet to poll.
pub(super) struct InCaller {
    worker: WorkerId,
    status: Arc<Status>,
    entry: Entry,
}

impl State {
    /// The task's limit must have a free permit.
    pub(super) fn start_in_caller(&mut self, mut entry: Entry) -> InCaller {
        entry.is_outside_bound = true;
        self.limits.take_permit(&entry);
        let (worker, status) = self.workers.add(None);
        self.start(worker, &entry);
        InCaller { worker, status, entry }
    }
}

impl Executor {
    /// Runs the task outside the executor's bound. `at_limit` decides about a task that its
    /// function's limit holds back.
    pub(super) fn run_in_caller(
        self: &Arc<Self>,
        entry: Entry,
        at_limit: fn(&mut State, Entry) -> Overflow,
    ) -> Option<Overflow> {
        let is_plain_fn = entry.blocking;
        let mut entry = Some(entry);
        let run = || {
            let entry = entry.take()?;
            let task = self.update(|state| match self.closed_to(state, &entry, || true) {
                Some(cause) => Err(Overflow::Refuse(entry, cause)),
                None if state.limits.has_permit_for(&entry) => Ok(state.start_in_caller(entry)),
                None => Err(at_limit(state, entry)),
            });
            task.map(|task| self.run_to_its_end(task)).err()
        };
        match blocking::step_aside(run) {
            Ok(overflow) => overflow,
            Err(mut run) if is_plain_fn => run(),
            Err(_) => entry.map(|entry| Overflow::Refuse(entry, CANNOT_BLOCK)),
        }
    }

    pub(super) fn run_inline(self: &Arc<Self>, task: InCaller) {
        if task.entry.blocking {
            return blocking::block(|| self.run_to_its_end(task));
        }
        let mut task = Some(task);
        // While any thread waits for it, the paused clock's only Tokio thread may be waiting too.
        if !self.env.is_threadless() {
            drop(blocking::step_aside(|| task.take().map(|task| self.run_to_its_end(task))));
        }
        let Some(task) = task else { return };
        let _entered = self.env.tokio.as_ref().map(Handle::enter);
        let mut runner = self.runner_for(task);
        let first_poll = || runner.poll(&mut Context::from_waker(Waker::noop()));
        if stack::has_room() && stack::measured(None, first_poll).is_ready() {
            return;
        }
        self.env.spawn(poll_fn(move |cx| runner.poll(cx)));
    }

    fn runner_for(self: &Arc<Self>, InCaller { worker, status, entry }: InCaller) -> Runner {
        let mut runner = Runner::new(self, None, worker, status);
        runner.load(entry);
        runner
    }

    fn run_to_its_end(self: &Arc<Self>, task: InCaller) {
        let (id, limit) = (task.entry.id, task.entry.limit);
        if stack::has_room() {
            let (tokio, blocking) = (self.env.tokio.as_ref(), task.entry.blocking);
            let mut runner = self.runner_for(task);
            let run = move || {
                // The paused clock cannot reach a plain `fn`'s next attempt while this thread waits.
                if !(blocking && self.env.is_threadless()) {
                    blocking::block_on(poll_fn(move |cx| runner.poll_on_thread(cx)));
                } else if runner.poll(&mut Context::from_waker(Waker::noop())).is_pending() {
                    self.env.spawn(poll_fn(move |cx| runner.poll(cx)));
                }
            };
            let _entered = tokio.map(Handle::enter);
            // A plain `fn` also comes here on a thread that Tokio's other tasks cannot leave.
            return self.while_blocked_on(id, limit, Until::End, || match blocking {
                true => stack::measured(None, run),
                false => blocking::as_own_thread(tokio, None, run),
            });
        }
        self.move_to_extra_thread(task);
        // One caller that goes on lets this stack unwind, so an endless chain needs only two.
        if self.config.kind == Kind::Inline || !frame::take_leave_to_go_on() {
            let ended = poll_fn(|cx| self.poll_call(id, cx, |state| !state.is_unfinished(id)));
            self.while_blocked_on(id, limit, Until::End, || blocking::block_on(ended));
        }
    }

    fn move_to_extra_thread(self: &Arc<Self>, task: InCaller) {
        let halted = self.update(|state| {
            if task.status.is_halted() {
                return Some(task);
            }
            state.running.remove(task.worker);
            state.workers.remove(task.worker);
            state.workers[Group::Extra].ready.push(task.entry);
            None
        });
        // It ends in its first poll, which does not reach the body.
        if let Some(task) = halted {
            let _ended = self.runner_for(task).poll(&mut Context::from_waker(Waker::noop()));
        }
    }
}
