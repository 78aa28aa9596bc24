#![doc = include_str!("README.md")]

mod admission;
pub(crate) mod config;
mod crew;
mod halt;
mod inbox;
mod lending;
#[cfg(test)]
mod models;
pub(crate) mod overload;
pub(crate) mod public;
mod receipt;
mod seat;
mod state;
pub(crate) mod stats;
mod worker;

use std::sync::Arc;

use crossbeam_utils::CachePadded;

use self::config::{ExecutorConfig, Kind};
pub(crate) use self::halt::Slot;
use self::halt::Verdicts;
use self::inbox::Inbox;
pub(crate) use self::lending::Lineage;
pub(crate) use self::receipt::Receipt;
use self::state::{Effect, State};
use self::stats::Counters;
use crate::env::Env;
use crate::meters::{ExecutorMeters, Stamp};
use crate::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use crate::sync::{Mutex, MutexGuard};
use crate::task::error::{Cause, TaskError};
use crate::task::frame::Frame;
use crate::task::label::Label;
use crate::task::shell::Runnable;

/// A task while it waits.
pub(crate) struct Entry {
    runnable: Runnable,
    ticket: u64,
    label: Label,
    blocking: bool,
    lane: Option<u32>,
    submitted: Stamp,
}

impl Entry {
    #[inline]
    pub(crate) fn new(runnable: Runnable, label: Label, blocking: bool, lane: Option<u32>) -> Self {
        Self { runnable, ticket: 0, label, blocking, lane, submitted: Stamp::now() }
    }
}

pub(crate) struct Executor {
    pub(crate) name: Arc<str>,
    pub(crate) env: Arc<Env>,
    pub(crate) counters: Counters,
    pub(crate) meters: ExecutorMeters,
    config: ExecutorConfig,
    state: CachePadded<Mutex<State>>,
    inbox: CachePadded<Inbox>,
    /// Whether the threads' queue holds anything, for a spinning worker to watch.
    has_work: CachePadded<AtomicBool>,
    verdicts: CachePadded<Mutex<Verdicts>>,
    /// How many spins for a result have been in vain, lately.
    vain_spins: CachePadded<AtomicUsize>,
    threads_named: AtomicUsize,
}

impl Executor {
    /// `config` must have passed its check.
    pub(crate) fn new(name: &str, config: ExecutorConfig, env: &Arc<Env>) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            env: Arc::clone(env),
            counters: Counters::default(),
            meters: ExecutorMeters::new(name),
            state: CachePadded::new(Mutex::new(State::new(&config, env))),
            config,
            inbox: CachePadded::default(),
            has_work: CachePadded::default(),
            verdicts: CachePadded::default(),
            vain_spins: CachePadded::default(),
            threads_named: AtomicUsize::new(0),
        })
    }

    pub(crate) fn is_inline(&self) -> bool {
        self.config.kind == Kind::Inline
    }

    pub(crate) fn add_lane(&self, limit: usize) -> u32 {
        self.state.lock().add_lane(limit)
    }

    pub(crate) fn error(&self, label: Label, cause: Cause) -> TaskError {
        TaskError::new(label, Some(Arc::clone(&self.name)), cause)
    }

    /// Changes the state, restores its invariant, and then acts on what that decided.
    #[inline]
    fn update<R>(self: &Arc<Self>, change: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.whole_state();
        let output = change(&mut state);
        state.rebalance(&self.counters);
        self.release(state);
        output
    }

    /// Unlocks a state that is in balance, and carries out its effects.
    #[inline]
    fn release(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        if let Some(has_work) = state.changed_hint() {
            self.has_work.store(has_work, Ordering::Relaxed);
        }
        let effects = state.take_effects();
        drop(state);
        if let Some((first, rest)) = effects {
            self.carry_out(first, rest);
        }
    }

    fn carry_out(self: &Arc<Self>, first: Effect, rest: Vec<Effect>) {
        for effect in std::iter::once(first).chain(rest) {
            match effect {
                Effect::Wake(waker) => waker.wake(),
                Effect::Hire(hire) => self.launch(*hire),
                Effect::Refuse(refusal) => self.refuse(refusal.0, refusal.1),
            }
        }
    }

    fn note_progress(&self) {
        if self.env.watched.load(Ordering::SeqCst) {
            self.env.progress.notify_waiters();
        }
    }

    /// Ends a task without running it. Drops its arguments, so it counts as user code.
    pub(crate) fn refuse(self: &Arc<Self>, entry: Entry, cause: Cause) {
        let mut frame = Frame::new(Arc::clone(self), None);
        (frame.label, frame.refusal) = (entry.label, Some(cause));
        frame.run(entry.runnable);
    }
}
