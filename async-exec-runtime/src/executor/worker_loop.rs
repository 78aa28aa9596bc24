//! Starting workers, and their loops on threads and on Tokio.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Wake, Waker};
use std::time::{Duration, Instant};

use super::runner::Runner;
use super::state::{NewWorker, State};
use super::wait_graph::Node;
use super::workers::{Activity, Group, WorkerId};
use super::{Entry, Executor, Kind};
use crate::report::{Cause, log};
use crate::util::blocking::{self, Parker};
use crate::util::sync::atomic::Ordering::Relaxed;
use crate::util::sync::{MutexGuard, thread};
use crate::util::unwind;

/// Without this spin, the benchmark's call and wait takes nine times as long.
const SPIN_FOR_WORK: Duration = Duration::from_micros(20);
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
    Spin,
    Sleep { may_time_out: bool },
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
        let runner = Runner::new(self, Some(group), id, status);
        if group == Group::Tokio {
            return self.env.spawn(work_on_tokio(runner));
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
        let is_surplus = is_pool && state.workers[group].size > state.bounds.max;
        let must_leave = (is_surplus && state.workers[group].ready.is_empty())
            || (has_run && state.kind == Kind::ThreadPerTask && !state.workers.is_short_of_threads);
        if must_leave {
            return Next::Leave;
        }
        if !is_asleep && let Some(entry) = state.workers[group].ready.pop() {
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
            && state.workers.searching(group) == 0
            && !cfg!(test)
        {
            // Even on one core: the spin yields, so a caller fills the queue instead of waking us.
            Next::Spin
        } else {
            Next::Sleep { may_time_out: !is_core }
        }
    }
}

impl State {
    /// The usual step through a backlog, in which a worker swaps its finished task for the next one
    /// and nothing else is concerned. Without it the benchmark's floods take up to a fifth longer.
    #[inline(always)]
    fn swap_task(&mut self, group: Group, worker: WorkerId) -> Option<Entry> {
        let is_plain_backlog = self.waiters.is_empty()
            && self.waits.is_empty()
            && self.slots.none_is_shared()
            && self.callers.is_empty()
            && self.kind != Kind::ThreadPerTask
            && self.slots.taken.max(self.workers[Group::Threads].size) <= self.bounds.max
            && match self.queue.peek() {
                Some(next) => self.group_for(next.blocking) == group,
                // Whoever takes the last ready task must look after the inbox.
                None => self.workers[group].ready.len() > 1 && group != Group::Extra,
            };
        if !is_plain_backlog {
            return None;
        }
        let ready = &mut self.workers[group].ready;
        let entry = match self.queue.pop() {
            Some(next) if ready.is_empty() => next,
            Some(next) => {
                ready.push(next);
                ready.pop()?
            }
            None => {
                self.slots.taken -= 1;
                ready.pop()?
            }
        };
        self.outcomes.succeeded += 1;
        self.workers.all[worker].status.reset();
        self.running.replace(worker, &entry);
        Some(entry)
    }
}

impl Runner {
    /// Gives up the last task and learns what to do now, in one hold of the lock.
    #[inline(always)]
    fn next(&mut self, executor: &Arc<Executor>, last: Last, waker: &Waker) -> Next {
        let (Some(group), Some(worker)) = (self.group, self.worker) else { return Next::Leave };
        let mut state = executor.state.lock();
        if group == Group::Tokio && last == Last::Ran {
            executor.yielded.fetch_sub(1, Relaxed);
        }
        if self.has_only_a_slot()
            && let Some(entry) = state.swap_task(group, worker)
        {
            if state.workers.needs_searcher(group) {
                state.send_searchers();
                executor.unlock(state);
            }
            return Next::Run(entry);
        }
        self.next_in_general(executor, state, (group, worker), last, waker)
    }

    fn next_in_general(
        &mut self,
        executor: &Arc<Executor>,
        mut guard: MutexGuard<'_, State>,
        (group, worker): (Group, WorkerId),
        last: Last,
        waker: &Waker,
    ) -> Next {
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
            Next::Spin => state.workers.set(worker, Activity::Searching),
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

/// Takes one task for each of Tokio's polls, so that Tokio looks at its timers and sockets as often
/// as it would between spawned tasks.
fn work_on_tokio(mut runner: Runner) -> impl Future<Output = ()> {
    let executor = Arc::clone(&runner.executor);
    let (mut last, mut is_loaded) = (Last::Woke, false);
    poll_fn(move |cx| {
        if !is_loaded {
            match runner.next(&executor, std::mem::replace(&mut last, Last::Woke), cx.waker()) {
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

struct ShortageOver(Arc<Executor>);

impl Wake for ShortageOver {
    fn wake(self: Arc<Self>) {
        self.0.update(|state| state.workers.is_short_of_threads = false);
    }
}
