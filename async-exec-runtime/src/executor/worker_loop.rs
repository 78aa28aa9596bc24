//! Starting workers, and their loops on threads and on Tokio.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::config::Kind;
use super::entry::Entry;
use super::places::{NewWorker, Places};
use super::runner::Runner;
use super::shared::Executor;
use super::state::State;
use super::workers::{Activity, Group, WorkerId};
use crate::report::log;
use crate::util::blocking::{self, Parker};
use crate::util::sync::atomic::Ordering::Relaxed;
use crate::util::sync::{MutexGuard, thread};
use crate::util::unwind;

/// Without this spin, the benchmark's call and wait takes nine times as long.
const SPIN_FOR_WORK: Duration = Duration::from_micros(20);
/// This many Tokio tasks may stay parked, to save the next calls a spawn.
const MOST_IDLE_ON_TOKIO: usize = 256;

/// What a worker did last.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Last {
    Woke,
    Ran,
    TimedOut,
}

enum Next {
    Run(Entry),
    Spin,
    Sleep { may_time_out: bool },
    Leave,
}

/// If there is no thread to be had, the runner is dropped, and deals with that.
pub(super) fn start_worker(executor: &Arc<Executor>, NewWorker { group, id, status }: NewWorker) {
    let runner = Runner::new(executor, Some(group), id, status);
    if group == Group::Tokio {
        return executor.env.spawn(work_on_tokio(runner));
    }
    let (tokio, stack_size) = (executor.env.tokio.clone(), executor.config.stack_size);
    let work =
        move || blocking::as_own_thread(tokio.as_ref(), stack_size, || work_on_thread(runner));
    if let Some(spawn) = executor.config.spawn.as_ref().filter(|_| group == Group::Threads) {
        return unwind::contain(|| spawn(Box::new(work)));
    }
    let number = executor.threads_named.fetch_add(1, Relaxed) + 1;
    let mut builder = thread::Builder::new().name(match &executor.config.thread_name_prefix {
        Some(prefix) => format!("{prefix}{number}"),
        None => format!("{}-{number}", executor.name),
    });
    if let Some(bytes) = stack_size {
        builder = builder.stack_size(bytes);
    }
    if let Err(error) = builder.spawn(work) {
        static FAILURES: log::Throttle = log::Throttle::new();
        if let Some(suffix) = FAILURES.pass() {
            log::error(format_args!("executor `{}` got no thread: {error}{suffix}", executor.name));
        }
    }
}

#[inline]
fn choose(
    executor: &Executor,
    state: &mut State,
    group: Group,
    worker: WorkerId,
    last: Last,
) -> Next {
    let Places { kind, bounds, workers, queue, .. } = &mut state.places;
    let has_run = last == Last::Ran;
    let is_asleep = workers.activity(worker) == Activity::Idle;
    let is_pool = *kind == Kind::ThreadPool && group == Group::Threads;
    let is_surplus = is_pool && workers.size(group) > bounds.max;
    let must_leave = (is_surplus && workers.ready(group).is_empty())
        || (has_run && *kind == Kind::ThreadPerTask && !workers.is_short_of_threads());
    if must_leave {
        return Next::Leave;
    }
    if !is_asleep && let Some(entry) = workers.ready_mut(group).pop() {
        state.start(worker, &entry);
        return Next::Run(entry);
    }
    queue.trim();
    workers.ready_mut(group).trim();
    let is_core = is_pool && !executor.config.core_timeout && workers.size(group) <= bounds.core;
    let other_idle = workers.idle(group) - usize::from(is_asleep);
    let stays = match (group, *kind) {
        (Group::Tokio, _) => other_idle < MOST_IDLE_ON_TOKIO,
        (_, Kind::ThreadPerTask) | (Group::Threads, Kind::Adapter) => false,
        (Group::Extra, _) if other_idle >= bounds.max => false,
        _ => is_core || (last != Last::TimedOut && !executor.config.keep_alive.is_zero()),
    };
    if !stays || state.is_closed {
        Next::Leave
    } else if has_run && group == Group::Threads && workers.searching(group) == 0 && !cfg!(test) {
        // A worker spins even on one core: the spin yields, so a caller fills the queue and wakes nobody.
        Next::Spin
    } else {
        Next::Sleep { may_time_out: !is_core }
    }
}

/// Gives up the last task and learns what to do now, in one hold of the lock.
#[inline(always)]
fn next(runner: &mut Runner, executor: &Arc<Executor>, last: Last, waker: &Waker) -> Next {
    let (Some(group), Some(worker)) = (runner.group, runner.worker) else { return Next::Leave };
    let mut state = executor.state.lock();
    if group == Group::Tokio && last == Last::Ran {
        executor.yielded.fetch_sub(1, Relaxed);
    }
    if runner.has_only_a_slot()
        && let Some(entry) = state.swap_task(group, worker)
    {
        if state.places.workers.needs_searcher(group) {
            state.send_searchers();
            executor.unlock(state);
        }
        return Next::Run(entry);
    }
    next_in_general(runner, executor, state, (group, worker), last, waker)
}

fn next_in_general(
    runner: &mut Runner,
    executor: &Arc<Executor>,
    mut guard: MutexGuard<'_, State>,
    (group, worker): (Group, WorkerId),
    last: Last,
    waker: &Waker,
) -> Next {
    let state = &mut *guard;
    let halted = runner.unload(state);
    state.assign_slots();
    if state.inbox_for.is_some()
        && state.places.queue.is_empty()
        && state.places.workers.ready(group).is_empty()
    {
        executor.inbox.empty(state);
    }
    state.move_tasks_on();
    let next = halted.map_or_else(|| choose(executor, state, group, worker, last), Next::Run);
    match next {
        Next::Run(_) => {}
        Next::Spin => state.places.workers.set(worker, Activity::Searching),
        Next::Sleep { .. } => {
            runner.list_waker(state, worker, waker);
            state.places.workers.set(worker, Activity::Idle);
        }
        Next::Leave => {
            state.places.workers.remove(worker);
            runner.worker = None;
        }
    }
    state.send_searchers();
    let has_left = runner.worker.is_none();
    if has_left || state.inbox_for.is_some_and(|served| !state.is_attended(served)) {
        executor.inbox.close(state);
        state.rebalance();
    }
    executor.unlock(guard);
    if last == Last::Ran || has_left {
        executor.env.note_progress();
    }
    next
}

fn work_on_thread(mut runner: Runner) {
    let (executor, parker) = (Arc::clone(&runner.executor), Parker::new());
    let (mut last, mut idle_since) = (Last::Woke, None);
    loop {
        last = match next(&mut runner, &executor, last, &parker.waker) {
            Next::Run(entry) => {
                runner.load(entry);
                parker.wait_for(|cx| runner.poll_on_thread(cx));
                idle_since = None;
                Last::Ran
            }
            Next::Spin => {
                blocking::spin_until(SPIN_FOR_WORK, || executor.has_work.load(Relaxed));
                Last::Woke
            }
            Next::Sleep { may_time_out } => {
                let leave_at =
                    || *idle_since.get_or_insert_with(Instant::now) + executor.config.keep_alive;
                if parker.park(may_time_out.then(leave_at)) { Last::Woke } else { Last::TimedOut }
            }
            Next::Leave => return,
        };
    }
}

/// Takes one task for each of Tokio's polls, so that Tokio polls its timers and sockets as often as
/// it would between spawned tasks.
fn work_on_tokio(mut runner: Runner) -> impl Future<Output = ()> {
    let executor = Arc::clone(&runner.executor);
    let (mut last, mut is_loaded) = (Last::Woke, false);
    poll_fn(move |cx| {
        if !is_loaded {
            match next(&mut runner, &executor, std::mem::replace(&mut last, Last::Woke), cx.waker())
            {
                Next::Run(entry) => runner.load(entry),
                Next::Spin | Next::Sleep { .. } => return Poll::Pending,
                Next::Leave => return Poll::Ready(()),
            }
        }
        is_loaded = runner.poll(cx).is_pending();
        if !is_loaded {
            last = Last::Ran;
            executor.yielded.fetch_add(1, Relaxed);
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    })
}
