#![doc = include_str!("README.md")]

mod admission;
mod chains;
mod config;
mod crossings;
mod env;
pub(crate) mod frame;
mod halt;
mod inbox;
mod inline;
mod lending;
mod limits;
mod named;
mod parent;
mod queue;
mod rejection;
mod runner;
mod running;
mod settings;
mod slots;
mod state;
mod stats;
mod submission;
mod wait_graph;
mod waiters;
mod waits;
mod worker_loop;
mod workers;

use std::sync::Arc;

use crossbeam_utils::CachePadded;

pub(crate) use self::chains::{Link, Reach, TaskRef};
pub use self::config::ExecutorConfig;
pub(crate) use self::config::Kind;
pub(crate) use self::crossings::{Crossing, OutsideWait, Stage, Target};
pub(crate) use self::env::Env;
use self::halt::Halts;
use self::inbox::Inbox;
pub(crate) use self::limits::LimitId;
pub(crate) use self::named::{BLOCKING, Configs, Executors, SCHEDULING, TOKIO};
pub(crate) use self::rejection::FULL;
pub use self::rejection::{RejectedTask, Rejection};
use self::state::{Effect, State};
pub use self::stats::ExecutorStats;
pub(crate) use self::submission::Submission;
use crate::report::meters::{ExecutorMeters, Stamp};
use crate::report::{Cause, Label, TaskError};
use crate::util::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use crate::util::sync::{Mutex, MutexGuard};

/// Rises with each call to one executor, so it also orders them.
pub(crate) type TaskId = u64;

pub(crate) type Runnable = async_task::Runnable<Flags>;
pub(crate) type Task<O> = async_task::Task<O, Flags>;

/// What a task and its handle tell each other. It lives in the task's allocation.
#[derive(Default)]
pub(crate) struct Flags {
    has_handle: std::sync::atomic::AtomicBool,
    /// It was turned away before it was admitted.
    is_refused: std::sync::atomic::AtomicBool,
}

/// A task that is not running.
pub(crate) struct Entry {
    runnable: Runnable,
    id: TaskId,
    label: Label,
    blocking: bool,
    /// Its caller runs it, so it takes none of the executor's slots.
    is_outside_bound: bool,
    limit: Option<LimitId>,
    submitted: Stamp,
}

impl Entry {
    #[inline]
    pub(crate) fn new(
        runnable: Runnable,
        label: Label,
        blocking: bool,
        limit: Option<LimitId>,
    ) -> Self {
        let submitted = Stamp::now();
        Self { runnable, id: 0, label, blocking, is_outside_bound: false, limit, submitted }
    }

    fn mark_refused(&self) {
        self.runnable.metadata().is_refused.store(true, Ordering::Release);
    }
}

pub(crate) struct Executor {
    pub(crate) name: Arc<str>,
    pub(crate) env: Arc<Env>,
    config: ExecutorConfig,
    meters: ExecutorMeters,
    state: CachePadded<Mutex<State>>,
    inbox: CachePadded<Inbox>,
    halts: CachePadded<Mutex<Halts>>,
    /// Whether a task is ready for a thread, for a spinning worker to watch.
    has_work: CachePadded<AtomicBool>,
    /// How many spins for a result in a row have been in vain.
    vain_spins: CachePadded<AtomicUsize>,
    threads_named: AtomicUsize,
    /// Shared with the workers' state.
    yielded: Arc<CachePadded<AtomicUsize>>,
}

impl Executor {
    /// `config` must have passed its check.
    pub(crate) fn new(name: &str, config: ExecutorConfig, env: &Arc<Env>) -> Arc<Self> {
        let state = State::new(&config, env);
        Arc::new(Self {
            yielded: Arc::clone(&state.workers.yielded),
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
        })
    }

    pub(crate) fn config(&self) -> &ExecutorConfig {
        &self.config
    }

    pub(crate) fn add_limit(&self, permits: usize) -> LimitId {
        self.state.lock().limits.add(permits)
    }

    pub(crate) fn error(&self, label: Label, cause: Cause) -> TaskError {
        TaskError::new(label, Some(Arc::clone(&self.name)), cause)
    }

    /// Changes the state, restores its invariants, and then acts on what that decided.
    #[inline]
    fn update<R>(self: &Arc<Self>, change: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.whole_state();
        state.running.update_index();
        let output = change(&mut state);
        state.rebalance();
        self.unlock(state);
        output
    }

    /// Unlocks a state whose invariants hold, and carries out its effects.
    #[inline]
    fn unlock(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        if let Some(has_work) = state.workers.changed_hint() {
            self.has_work.store(has_work, Ordering::Relaxed);
        }
        if !state.effects.is_empty() {
            let effects = std::mem::take(&mut state.effects);
            drop(state);
            effects.into_iter().for_each(|effect| self.carry_out(effect));
        }
    }

    fn carry_out(self: &Arc<Self>, effect: Effect) {
        match effect {
            Effect::Wake(waker) => waker.wake(),
            Effect::Start(worker) => self.start_worker(worker),
            Effect::Refuse(refusal) => self.refuse(refusal.0, refusal.1),
        }
    }

    /// Ends a task without running it. Drops its arguments, so it counts as user code.
    pub(crate) fn refuse(self: &Arc<Self>, entry: Entry, cause: Cause) {
        let mut frame = frame::Frame::new(Arc::clone(self), None);
        (frame.label, frame.refusal) = (entry.label, Some(cause));
        frame.run(entry.runnable);
        self.env.note_progress();
    }
}
