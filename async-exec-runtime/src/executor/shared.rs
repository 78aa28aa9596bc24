//! An executor as its callers and its workers share it: its lock, and what stops its tasks.

use std::sync::Arc;
use std::task::{Context, Poll};

use async_exec_core::growth::Bounds;
use crossbeam_utils::CachePadded;

use super::config::{ExecutorConfig, check_bounds};
use super::entry::{Entry, LimitId, TaskId};
use super::env::Env;
use super::inbox::Inbox;
use super::places::{Effect, NewWorker, Places};
use super::state::State;
use super::stats::ExecutorStats;
use super::status::Halts;
use super::workers::Group;
use crate::report::meters::ExecutorMeters;
use crate::report::{Cause, Label, Report, TaskError, TaskFailure};
use crate::util::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use crate::util::sync::{Mutex, MutexGuard};

/// These two effects poll tasks, which is the business of the files above this one.
pub(super) struct Runners {
    pub(super) start_worker: fn(&Arc<Executor>, NewWorker),
    pub(super) refuse: fn(&Arc<Executor>, Entry, Cause),
}

pub(crate) struct Executor {
    pub(crate) name: Arc<str>,
    pub(crate) env: Arc<Env>,
    pub(super) config: ExecutorConfig,
    pub(super) meters: ExecutorMeters,
    pub(super) state: CachePadded<Mutex<State>>,
    pub(super) inbox: CachePadded<Inbox>,
    pub(super) halts: CachePadded<Halts>,
    /// A spinning worker watches this to learn that a task is ready for a thread.
    pub(super) has_work: CachePadded<AtomicBool>,
    /// This many spins for a result in a row have been in vain.
    pub(super) vain_spins: CachePadded<AtomicUsize>,
    pub(super) threads_named: AtomicUsize,
    /// The workers' state shares this count.
    pub(super) yielded: Arc<CachePadded<AtomicUsize>>,
    runners: Runners,
}

impl Executor {
    pub(super) fn new(
        name: &str,
        config: ExecutorConfig,
        env: &Arc<Env>,
        runners: Runners,
    ) -> Arc<Self> {
        let state = State::new(&config, env);
        Arc::new(Self {
            yielded: state.places.workers.yielded(),
            name: name.into(),
            env: Arc::clone(env),
            meters: ExecutorMeters::new(name, env.naming.clone()),
            state: CachePadded::new(Mutex::new(state)),
            config,
            inbox: CachePadded::default(),
            halts: CachePadded::default(),
            has_work: CachePadded::default(),
            vain_spins: CachePadded::default(),
            threads_named: AtomicUsize::new(0),
            runners,
        })
    }

    pub(crate) fn config(&self) -> &ExecutorConfig {
        &self.config
    }

    pub(crate) fn add_limit(&self, permits: usize) -> LimitId {
        self.state.lock().places.limits.add(permits)
    }

    pub(crate) fn failure(&self, label: Label, cause: Cause) -> TaskFailure {
        TaskFailure::new(TaskError::new(label, Some(Arc::clone(&self.name)), cause))
    }

    /// Changes the state, restores its invariants, and then acts on what that decided.
    #[inline]
    pub(super) fn update<R>(self: &Arc<Self>, change: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.whole_state();
        state.places.running.update_index();
        let output = change(&mut state);
        state.rebalance();
        self.unlock(state);
        output
    }

    /// Unlocks a state whose invariants hold, and carries out its effects.
    #[inline]
    pub(super) fn unlock(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        if let Some(has_work) = state.places.workers.changed_hint() {
            self.has_work.store(has_work, Ordering::Relaxed);
        }
        if !state.places.effects.is_empty() {
            let effects = std::mem::take(&mut state.places.effects);
            drop(state);
            effects.into_iter().for_each(|effect| self.carry_out(effect));
        }
    }

    fn carry_out(self: &Arc<Self>, effect: Effect) {
        match effect {
            Effect::Wake(waker) => waker.wake(),
            Effect::Start(worker) => (self.runners.start_worker)(self, worker),
            Effect::Refuse(refusal) => self.refuse(refusal.0, refusal.1),
        }
    }

    /// Returns the state with every admitted task in it.
    #[inline]
    pub(super) fn whole_state(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        self.inbox.close(&mut state);
        state
    }

    /// `is_over` is asked again when the task stops waiting for room, and when it leaves its slot.
    pub(super) fn poll_call(
        &self,
        id: TaskId,
        cx: &Context<'_>,
        is_over: impl FnOnce(&State) -> bool,
    ) -> Poll<()> {
        let mut state = self.state.lock();
        state.places.running.update_index();
        if is_over(&state) {
            return Poll::Ready(());
        }
        state.places.callers.insert(id, cx.waker().clone());
        Poll::Pending
    }

    pub(crate) fn prestart(self: &Arc<Self>) {
        if self.config.prestart {
            self.update(|state| {
                (0..state.places.bounds.core).for_each(|_| state.places.add_worker(Group::Threads))
            });
        }
    }

    pub(crate) fn change_bounds(
        self: &Arc<Self>,
        change: impl FnOnce(Bounds) -> Bounds,
    ) -> Result<(), String> {
        self.update(|state| {
            let (old, new) = (state.places.bounds, change(state.places.bounds));
            check_bounds(state.places.kind, new)?;
            state.places.bounds = new;
            if new.core < old.core || new.max < old.max {
                state.places.rouse_all();
            }
            Ok(())
        })
    }

    /// Ends a task without running it. That drops its arguments, so it counts as user code.
    pub(crate) fn refuse(self: &Arc<Self>, entry: Entry, cause: Cause) {
        (self.runners.refuse)(self, entry, cause);
    }

    pub(crate) fn stats(self: &Arc<Self>) -> ExecutorStats {
        self.update(|state| state.stats())
    }

    pub(crate) fn cancel(self: &Arc<Self>, id: TaskId, cause: Cause) {
        self.update(|state| {
            state.turn_out(id, &cause);
            self.halt_running(state, id, &cause);
        });
    }

    /// Cancels the task only if it has not started, and returns whether it did.
    pub(crate) fn recall(self: &Arc<Self>, id: TaskId, cause: Cause) -> bool {
        self.update(|state| state.turn_out(id, &cause))
    }

    /// Stops the task if it is running, and returns the report of that. Runs no user code.
    pub(crate) fn halt(self: &Arc<Self>, id: TaskId, cause: Cause) -> Option<Arc<Report>> {
        self.update(|state| self.halt_running(state, id, &cause))
    }

    /// Returns `None` if the task is not running, or has ended or been halted already.
    fn halt_running(&self, state: &mut State, id: TaskId, cause: &Cause) -> Option<Arc<Report>> {
        let task = state.places.running.get(&id)?;
        let failure = || self.failure(task.label.clone(), cause.clone());
        let report = || Report::new(&self.env.reporter, failure());
        let workers = &state.places.workers;
        let (report, watcher) = self.halts.halt(id, workers.status(task.worker), report)?;
        for waker in [watcher, workers.waker(task.worker).cloned()].into_iter().flatten() {
            state.places.wake(waker);
        }
        Some(report)
    }

    /// Refuses all further calls, and cancels every task. Returns the tasks that this or the end of
    /// Tokio cut off, each with whether it had started.
    pub(crate) fn close(self: &Arc<Self>) -> Vec<(Label, bool)> {
        self.update(|state| {
            let mut cancelled = std::mem::take(&mut state.lost);
            if !std::mem::replace(&mut state.is_closed, true) {
                // A plain `fn` is stuck if it timed out or was cancelled earlier, and has not returned since.
                let stuck = (state.places.running.values()).filter(|task| {
                    task.blocking && state.places.workers.status(task.worker).is_halted()
                });
                cancelled.extend(stuck.map(|task| (task.label.clone(), true)));
            }
            state.places.rouse_all();
            cancelled.extend(self.cancel_where(state, &Cause::BY_SHUTDOWN, |_| true));
            cancelled
        })
    }

    /// Cancels every task that needs Tokio, for when that can no longer run them.
    pub(crate) fn cancel_async(self: &Arc<Self>) {
        self.update(|state| {
            // Each of Tokio's workers comes here as it is dropped.
            if std::mem::replace(&mut state.has_lost_tokio, true)
                && state.places.workers.ready(Group::Tokio).is_empty()
            {
                return;
            }
            let is_threadless = state.places.is_threadless;
            let lost =
                self.cancel_where(state, &Cause::TOKIO_LOST, |blocking| !blocking || is_threadless);
            state.lost.extend(lost);
            self.halts.take_watchers().for_each(|waker| state.places.wake(waker));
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
        let running = state.places.running.values().filter(|task| chosen(task.blocking));
        let running = Vec::from_iter(running.map(|task| (task.id, task.label.clone())));
        let waiting = state.places.entries().filter(|entry| chosen(entry.blocking));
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

    /// Returns the id of the last call, if nothing is left that can still make progress.
    pub(crate) fn drained(self: &Arc<Self>) -> Option<TaskId> {
        let has_tokio = !self.env.tokio_lost.is_raised();
        self.update(|state| {
            let is_busy = state.places.running.values().any(|task| task.blocking || has_tokio);
            (!is_busy && state.places.entries().next().is_none()).then_some(state.last_id)
        })
    }

    /// Returns whether all workers of a closed executor have left, but for those stuck in a plain `fn`.
    pub(crate) fn is_vacated(&self) -> bool {
        let Places { workers, running, .. } = &self.state.lock().places;
        let on_tokio = |id| workers.group(id).is_none_or(|group| group == Group::Tokio);
        let can_leave = |id| !(self.env.tokio_lost.is_raised() && on_tokio(id));
        let stuck = running.values().filter(|task| task.blocking && !task.has_ended);
        stuck.filter(|task| can_leave(task.worker)).count()
            == workers.ids().filter(|&id| can_leave(id)).count()
    }
}
