//! Running a task during its call: on the `inline` kind, and under `CallerRuns`.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Waker};

use tokio::runtime::Handle;

use super::blocked::{Until, while_blocked_on};
use super::config::Kind;
use super::entry::Entry;
use super::frame;
use super::runner::Runner;
use super::shared::Executor;
use super::state::State;
use super::status::Status;
use super::workers::{Group, WorkerId};
use crate::util::{blocking, stack};

/// A task that counts as running, and that its caller has yet to poll.
pub(super) struct InCaller {
    worker: WorkerId,
    status: Arc<Status>,
    entry: Entry,
}

impl InCaller {
    /// The task's limit must have a free permit.
    pub(super) fn start(state: &mut State, mut entry: Entry) -> Self {
        entry.is_outside_bound = true;
        state.places.limits.take_permit(&entry);
        let (worker, status) = state.places.workers.add(None);
        state.start(worker, &entry);
        Self { worker, status, entry }
    }
}

pub(super) fn run_inline(executor: &Arc<Executor>, task: InCaller) {
    if task.entry.blocking {
        return blocking::block(|| run_to_its_end(executor, task));
    }
    let mut task = Some(task);
    // While any thread waits for it, the paused clock's only Tokio thread may be waiting too.
    if !executor.env.is_threadless() {
        drop(blocking::step_aside(|| task.take().map(|task| run_to_its_end(executor, task))));
    }
    let Some(task) = task else { return };
    let _entered = executor.env.tokio.as_ref().map(Handle::enter);
    let mut runner = runner_for(executor, task);
    let first_poll = || runner.poll(&mut Context::from_waker(Waker::noop()));
    if stack::has_room() && stack::measured(None, first_poll).is_ready() {
        return;
    }
    executor.env.spawn(poll_fn(move |cx| runner.poll(cx)));
}

fn runner_for(executor: &Arc<Executor>, InCaller { worker, status, entry }: InCaller) -> Runner {
    let mut runner = Runner::new(executor, None, worker, status);
    runner.load(entry);
    runner
}

pub(super) fn run_to_its_end(executor: &Arc<Executor>, task: InCaller) {
    let (id, limit) = (task.entry.id, task.entry.limit);
    if stack::has_room() {
        let (tokio, blocking) = (executor.env.tokio.as_ref(), task.entry.blocking);
        let mut runner = runner_for(executor, task);
        let run = move || {
            // The paused clock cannot reach a plain `fn`'s next attempt while this thread waits.
            if !(blocking && executor.env.is_threadless()) {
                blocking::block_on(poll_fn(move |cx| runner.poll_on_thread(cx)));
            } else if runner.poll(&mut Context::from_waker(Waker::noop())).is_pending() {
                executor.env.spawn(poll_fn(move |cx| runner.poll(cx)));
            }
        };
        let _entered = tokio.map(Handle::enter);
        // A plain `fn` also comes here on a thread that Tokio's other tasks cannot leave.
        return while_blocked_on(executor, id, limit, Until::End, || match blocking {
            true => stack::measured(None, run),
            false => blocking::as_own_thread(tokio, None, run),
        });
    }
    move_to_extra_thread(executor, task);
    // One caller that goes on lets this stack unwind, so an endless chain needs only two.
    if executor.config.kind == Kind::Inline || !frame::take_leave_to_go_on() {
        let ended =
            poll_fn(|cx| executor.poll_call(id, cx, |state| !state.places.is_unfinished(id)));
        while_blocked_on(executor, id, limit, Until::End, || blocking::block_on(ended));
    }
}

fn move_to_extra_thread(executor: &Arc<Executor>, task: InCaller) {
    let halted = executor.update(|state| {
        if task.status.is_halted() {
            return Some(task);
        }
        state.places.running.remove(task.worker);
        state.places.workers.remove(task.worker);
        state.places.workers.ready_mut(Group::Extra).push(task.entry);
        None
    });
    // A halted task ends in its first poll, which does not reach the body.
    if let Some(task) = halted {
        let _ended = runner_for(executor, task).poll(&mut Context::from_waker(Waker::noop()));
    }
}
