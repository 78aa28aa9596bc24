//! Starting workers, and their loops on threads and on Tokio.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker, ready};
use std::time::{Duration, Instant};

use super::lending::Node;
use super::runner::Runner;
use super::state::{NewWorker, State};
use super::workers::{Activity, Group, WorkerId};
use super::{Entry, Executor, Kind};
use crate::report::{Cause, log};
use crate::util::blocking::{self, Parker};
use crate::util::sync::atomic::Ordering::Relaxed;
use crate::util::sync::thread;
use crate::util::unwind;

const SPIN_FOR_WORK: Duration = Duration::from_micros(20);
/// The inbox is not watched, which would slow its callers, but looked at again after this long.
const SPIN_FOR_BATCH: Duration = Duration::from_micros(5);

/// Tokio tasks that stay parked, to save the next calls a spawn.
const MOST_IDLE_ON_TOKIO: usize = 256;
/// How long no thread is started after the system has refused one.
const THREAD_SHORTAGE: Duration = Duration::from_millis(100);

/// What a worker did last.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Last {
    Woke,
    Ran,
    TimedOut,
}

enum Next {
    Run(Entry),
    /// Come back by itself: on Tokio after yielding, on a thread after spinning for up to this long.
    Search(Duration),
    Sleep {
        may_time_out: bool,
    },
    Leave,
}

impl Executor {
    pub(crate) fn prestart(self: &Arc<Self>) {
        if self.config.prestart {
            self.update(|state| {
                (0..state.bounds.core).for_each(|_| state.add_worker(Group::Threads))
            });
        }
    }

    /// If there is no thread to be had, the runner is dropped, and deals with that.
    pub(super) fn start_worker(self: &Arc<Self>, NewWorker { group, id, status }: NewWorker) {
        let mut runner = Runner::new(self, Some(group), id, status);
        if group == Group::Tokio {
            let (executor, mut is_loaded) = (Arc::clone(self), false);
            let work = poll_fn(move |cx| work_on_tokio(&executor, &mut runner, &mut is_loaded, cx));
            return self.env.spawn(work);
        }
        let (tokio, stack_size) = (self.env.tokio.clone(), self.config.stack_size);
        let work =
            move || blocking::as_own_thread(tokio.as_ref(), stack_size, || work_on_thread(runner));
        if let Some(spawn) = self.config.spawn.as_ref().filter(|_| group == Group::Threads) {
            return unwind::contain(|| spawn(Box::new(work)));
        }
        let number = self.threads_named.fetch_add(1, Relaxed) + 1;
        let mut builder = thread::Builder::new().name(match &self.config.thread_name_prefix {
            Some(prefix) => format!("{prefix}{number}"),
            None => format!("{}-{number}", self.name),
        });
        if let Some(bytes) = stack_size {
            builder = builder.stack_size(bytes);
        }
        if let Err(error) = builder.spawn(work) {
            static FAILURES: log::Throttle = log::Throttle::new();
            if let Some(suffix) = FAILURES.pass() {
                log::error(format_args!("executor `{}` got no thread: {error}{suffix}", self.name));
            }
        }
    }

    /// A worker did not start. Tasks wait for the group's other workers, or end if it has none.
    pub(super) fn do_without_thread(self: &Arc<Self>, state: &mut State, group: Group) {
        let cause = Cause::NoWorker(match (state.kind, group) {
            (Kind::Adapter, Group::Threads) => "the adapter dropped its closure".to_owned(),
            _ => "the system refused a thread".to_owned(),
        });
        if group == Group::Extra {
            if state.workers.needs_searcher(group) {
                state.refuse_a_task_for_extra_threads(cause);
            }
        } else if state.workers[group].size == 0 {
            let stranded = state.entries().filter(|entry| state.group_for(entry.blocking) == group);
            Vec::from_iter(stranded.map(|entry| entry.id))
                .into_iter()
                .for_each(|id| state.turn_out(id, &cause));
        } else if !std::mem::replace(&mut state.workers.is_short_of_threads, true) {
            state.changed.extend(state.waits.parents().map(Node::Task));
            let over = Arc::new(ShortageOver(Arc::clone(self)));
            self.env.timer.arm_after(THREAD_SHORTAGE, over.into());
        }
    }

    #[inline]
    fn choose(&self, state: &mut State, group: Group, worker: WorkerId, last: Last) -> Next {
        let has_run = last == Last::Ran;
        let is_asleep = state.workers.all[worker].activity == Activity::Idle;
        let is_pool = state.kind == Kind::ThreadPool && group == Group::Threads;
        let must_leave = (is_pool && state.workers[group].size > state.bounds.max)
            || (has_run && state.kind == Kind::ThreadPerTask && !state.workers.is_short_of_threads);
        if must_leave {
            return Next::Leave;
        }
        // One task for each of Tokio's polls, so that it looks at its timers and sockets as often
        // as it would between spawned tasks.
        if has_run && group == Group::Tokio {
            if !state.workers[group].ready.is_empty() || state.inbox_for == Some(group) {
                return Next::Search(Duration::ZERO);
            }
        } else if !is_asleep && let Some(entry) = state.workers[group].ready.pop() {
            state.start(worker, &entry);
            return Next::Run(entry);
        }
        state.queue.trim();
        state.workers[group].ready.trim();
        let is_core =
            is_pool && !self.config.core_timeout && state.workers[group].size <= state.bounds.core;
        let other_idle = state.workers[group].idle.len() - usize::from(is_asleep);
        let stays = match (group, state.kind) {
            (Group::Tokio, _) => other_idle < MOST_IDLE_ON_TOKIO,
            (_, Kind::ThreadPerTask) | (Group::Threads, Kind::Adapter) => false,
            (Group::Extra, _) if other_idle >= state.bounds.max => false,
            _ => is_core || (last != Last::TimedOut && !self.config.keep_alive.is_zero()),
        };
        if !stays || state.is_closed {
            Next::Leave
        } else if has_run
            && group == Group::Threads
            && state.workers[group].searching == 0
            && !cfg!(test)
        {
            // Even on one core: the spin yields, so a caller fills the queue instead of waking us.
            Next::Search(if state.inbox_for.is_some() { SPIN_FOR_BATCH } else { SPIN_FOR_WORK })
        } else {
            Next::Sleep { may_time_out: !is_core }
        }
    }
}

impl Runner {
    /// Gives up the last task and learns what to do now, in one hold of the lock.
    #[inline]
    fn next(&mut self, executor: &Arc<Executor>, last: Last, waker: &Waker) -> Next {
        let (Some(group), Some(worker)) = (self.group, self.worker) else { return Next::Leave };
        let mut guard = executor.state.lock();
        let state = &mut *guard;
        let halted = self.unload(state);
        state.assign_slots();
        if state.inbox_for.is_some()
            && state.queue.is_empty()
            && state.workers[group].ready.is_empty()
        {
            drop(executor.empty_inbox(state));
        }
        state.move_tasks_on();
        let next = halted.map_or_else(|| executor.choose(state, group, worker, last), Next::Run);
        match next {
            Next::Run(_) => {}
            Next::Search(_) => state.workers.set(worker, Activity::Searching),
            Next::Sleep { .. } => {
                self.list_waker(state, worker, waker);
                state.workers.set(worker, Activity::Idle);
            }
            Next::Leave => {
                state.workers.remove(worker);
                self.worker = None;
            }
        }
        state.send_searchers();
        let has_left = self.worker.is_none();
        if has_left || state.inbox_for.is_some_and(|served| !state.is_attended(served)) {
            executor.close_inbox(state);
            state.rebalance();
        }
        executor.unlock(guard);
        if last == Last::Ran || has_left {
            executor.env.note_progress();
        }
        next
    }
}

fn work_on_thread(mut runner: Runner) {
    let (executor, parker) = (Arc::clone(&runner.executor), Parker::new());
    let (mut last, mut idle_since) = (Last::Woke, None);
    loop {
        last = match runner.next(&executor, last, &parker.waker) {
            Next::Run(entry) => {
                runner.load(entry);
                parker.wait_for(|cx| runner.poll_on_thread(cx));
                idle_since = None;
                Last::Ran
            }
            Next::Search(limit) => {
                blocking::spin_until(limit, || executor.has_work.load(Relaxed));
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

fn work_on_tokio(
    executor: &Arc<Executor>,
    runner: &mut Runner,
    is_loaded: &mut bool,
    cx: &mut Context<'_>,
) -> Poll<()> {
    let mut last = Last::Woke;
    loop {
        if *is_loaded {
            ready!(runner.poll(cx));
            (*is_loaded, last) = (false, Last::Ran);
        }
        match runner.next(executor, last, cx.waker()) {
            Next::Run(entry) => runner.load(entry),
            Next::Search(_) => {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            Next::Sleep { .. } => return Poll::Pending,
            Next::Leave => return Poll::Ready(()),
        }
        *is_loaded = true;
    }
}

struct ShortageOver(Arc<Executor>);

impl Wake for ShortageOver {
    fn wake(self: Arc<Self>) {
        self.0.update(|state| state.workers.is_short_of_threads = false);
    }
}
