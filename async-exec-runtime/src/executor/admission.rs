//! Whether a call gets in, and what becomes of one that finds no room.

use std::sync::Arc;
use std::time::Duration;

use super::config::Kind;
use super::entry::{Entry, TaskId};
use super::frame;
use super::inline::{InCaller, run_inline, run_to_its_end};
use super::queue::TaskQueue;
use super::rejection::{CANNOT_BLOCK, DISCARDED, EVICTED, FULL, RejectedTask, Rejection};
use super::shared::Executor;
use super::state::State;
use super::workers::Group;
use crate::report::Cause;
use crate::util::sync::atomic::Ordering::SeqCst;
use crate::util::{blocking, unwind};

/// What is left to do, after the lock is released, about a call that was not queued.
pub(super) enum Overflow {
    Refuse(Entry, Cause),
    Replaced,
    Inline(InCaller),
    CallerRuns(Entry),
    Custom(Entry),
    Waiting(Option<Duration>),
}

/// Returns the call's id, whether it is a plain `fn` that a worker is about to take, and what is
/// left to do if it was not admitted.
pub(super) fn decide(
    executor: &Arc<Executor>,
    mut entry: Entry,
) -> (TaskId, bool, Option<Overflow>) {
    let mut state = executor.whole_state();
    let (blocking, mut id) = (entry.blocking, 0);
    // A refused call gets no id, which a drain would take for work that came and went.
    let overflow = match closed_to(executor, &state, &entry, || is_called_from_inside(executor)) {
        Some(cause) => Some(Overflow::Refuse(entry, cause)),
        None => {
            id = state.number(&mut entry);
            if state.places.kind == Kind::Inline && state.places.limits.has_permit_for(&entry) {
                Some(Overflow::Inline(InCaller::start(&mut state, entry)))
            } else {
                state.admit(entry).err().map(|entry| overflow(executor, &mut state, entry))
            }
        }
    };
    state.rebalance();
    let is_next = blocking && state.places.workers.ready(Group::Threads).oldest() == Some(id);
    executor.inbox.open(&mut state, blocking);
    executor.unlock(state);
    (id, is_next, overflow)
}

/// Submits without the rejection policy, which could block or run user code. If the queue is
/// full, `has_room` may still admit it, given a way to ask whether a task is running.
pub(crate) fn offer(
    executor: &Arc<Executor>,
    entry: Entry,
    has_room: impl FnOnce(&dyn Fn(TaskId) -> bool) -> bool,
) -> Result<TaskId, (Entry, Cause)> {
    executor.inbox.put(entry, &executor.env).or_else(|mut entry| {
        let (mut state, blocking) = (executor.whole_state(), entry.blocking);
        let offered = match closed_to(executor, &state, &entry, || false) {
            Some(cause) => Err((entry, cause)),
            None => {
                let id = state.number(&mut entry);
                state.admit(entry).map(|()| id).or_else(|entry| {
                    state.places.running.update_index();
                    if !has_room(&|id| state.places.running.get(&id).is_some()) {
                        return Err((entry, FULL));
                    }
                    state.enqueue(entry);
                    Ok(id)
                })
            }
        };
        state.rebalance();
        executor.inbox.open(&mut state, blocking);
        executor.unlock(state);
        offered
    })
}

#[inline]
fn closed_to(
    executor: &Executor,
    state: &State,
    entry: &Entry,
    from_inside: impl FnOnce() -> bool,
) -> Option<Cause> {
    let closed = state.is_closed
        || (executor.env.draining.load(SeqCst) && !from_inside())
        || (!entry.blocking && executor.env.tokio_lost.is_raised());
    closed.then_some(Cause::ShuttingDown)
}

fn is_called_from_inside(executor: &Executor) -> bool {
    frame::try_with(|frame| Arc::ptr_eq(&frame.executor.env, &executor.env)).unwrap_or(false)
}

#[cold]
fn overflow(executor: &Executor, state: &mut State, entry: Entry) -> Overflow {
    match executor.config.rejection {
        Rejection::Abort if executor.config.on_rejected.is_some() => Overflow::Custom(entry),
        Rejection::Abort => Overflow::Refuse(entry, FULL),
        Rejection::CallerRuns => Overflow::CallerRuns(entry),
        Rejection::Discard => Overflow::Refuse(entry, DISCARDED),
        Rejection::DiscardOldest => evict_for(state, entry),
        Rejection::Wait => wait_for_room(state, entry, None),
        Rejection::WaitFor(limit) => wait_for_room(state, entry, Some(limit)),
    }
}

/// Returns only what is left to the caller's handle: waiting for room.
#[cold]
pub(super) fn resolve(executor: &Arc<Executor>, overflow: Overflow) -> Option<Overflow> {
    match overflow {
        Overflow::Refuse(entry, cause) => {
            entry.mark_refused();
            executor.refuse(entry, cause);
        }
        Overflow::Replaced => {}
        Overflow::Inline(task) => run_inline(executor, task),
        Overflow::CallerRuns(entry) => {
            let at_limit = |state: &mut State, entry| wait_for_room(state, entry, None);
            return resolve(executor, run_in_caller(executor, entry, at_limit)?);
        }
        Overflow::Custom(entry) => {
            let task = rejected_task(Arc::clone(executor), entry);
            let handler =
                executor.config.on_rejected.as_ref().expect("chosen because there is one");
            unwind::contain(|| handler(task));
        }
        Overflow::Waiting(_) => return Some(overflow),
    }
    None
}

/// Runs the task outside the executor's bound. `at_limit` decides about a task that its
/// function's limit holds back.
fn run_in_caller(
    executor: &Arc<Executor>,
    entry: Entry,
    at_limit: fn(&mut State, Entry) -> Overflow,
) -> Option<Overflow> {
    let is_plain_fn = entry.blocking;
    let mut entry = Some(entry);
    let run = || {
        let entry = entry.take()?;
        let task = executor.update(|state| match closed_to(executor, state, &entry, || true) {
            Some(cause) => Err(Overflow::Refuse(entry, cause)),
            None if state.places.limits.has_permit_for(&entry) => Ok(InCaller::start(state, entry)),
            None => Err(at_limit(state, entry)),
        });
        task.map(|task| run_to_its_end(executor, task)).err()
    };
    match blocking::step_aside(run) {
        Ok(overflow) => overflow,
        Err(mut run) if is_plain_fn => run(),
        Err(_) => entry.map(|entry| Overflow::Refuse(entry, CANNOT_BLOCK)),
    }
}

fn wait_for_room(state: &mut State, entry: Entry, limit: Option<Duration>) -> Overflow {
    state.places.waiters.push(entry);
    Overflow::Waiting(limit)
}

fn evict_for(state: &mut State, entry: Entry) -> Overflow {
    let queues = state.places.limits.lines().chain([&state.places.queue]);
    let oldest = queues.filter_map(TaskQueue::oldest).min();
    let Some(oldest) = oldest else { return Overflow::Refuse(entry, DISCARDED) };
    state.turn_out(oldest, &EVICTED);
    state.enqueue(entry);
    Overflow::Replaced
}

fn rejected_task(executor: Arc<Executor>, entry: Entry) -> RejectedTask {
    let label = entry.label.clone();
    let decide = move |refusal| {
        let rest = match refusal {
            Some(cause) => Some(Overflow::Refuse(entry, cause)),
            None => run_in_caller(&executor, entry, |_, entry| Overflow::Refuse(entry, FULL)),
        };
        if let Some(rest) = rest {
            resolve(&executor, rest);
        }
    };
    RejectedTask::new(label, Box::new(decide))
}
