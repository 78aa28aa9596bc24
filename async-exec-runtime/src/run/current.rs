//! What the code inside a task can ask about itself.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};

use super::{Execution, StoredTask};
use crate::executor::frame::{self, Frame};
use crate::executor::{Env, Executor, TaskId};
use crate::report::{Label, StoredContext};
use crate::util::{Signal, unless};

/// Returns the task or job run that this code is part of, or `None` outside of one.
pub fn current_task() -> Option<CurrentTask> {
    frame::try_with(|frame| {
        let Attempt { number, is_last, stored, .. } = Attempt::of(frame);
        let attempt = stored.as_ref().map_or(number, |stored| stored.attempt(number));
        let retry = stored.as_ref().map(|stored| stored.retry.back_off(attempt, 0.0));
        CurrentTask {
            label: frame.label.clone(),
            executor: Arc::clone(&frame.executor),
            attempt,
            is_last_attempt: retry.map_or(is_last, |back_off| back_off.is_none()),
            stored,
        }
    })
}

/// Returns whether the current task or job run should wind down: a shutdown has begun, or it was
/// cancelled, timed out or lost its lease. Always `false` outside of one.
///
/// A plain `fn` cannot be interrupted, so a long one should check this now and then.
pub fn should_stop() -> bool {
    frame::try_with(|frame| frame.is_halted() || Attempt::of(frame).must_stop(&frame.executor.env))
        .unwrap_or(false)
}

/// Resolves when a shutdown begins, or the current run loses its lease. Never resolves outside of
/// a task or job run. Cancelling an `async fn` simply drops it, so that needs no signal.
///
/// # Cancel safety
///
/// Dropping the future loses nothing.
pub async fn stop_requested() {
    match frame::try_with(|frame| (Attempt::of(frame), Arc::clone(&frame.executor.env))) {
        Some((attempt, env)) => attempt.told_to_stop(&env).await,
        None => std::future::pending().await,
    }
}

/// Ends this run of a durable task, and has the task run again after `wait`. That uses no retry. The
/// future never resolves: the function is dropped here, and later starts from its top.
///
/// # Panics
///
/// Panics outside of a durable task's `async fn`.
pub async fn snooze(wait: Duration) {
    let stored = frame::try_with(|frame| Attempt::of(frame).stored.filter(|_| !frame.blocking));
    stored.flatten().expect("`snooze` works only in a durable task's `async fn`").run.snooze(wait);
    std::future::pending().await
}

/// The task or job run that [`current_task`] has found.
#[derive(Clone)]
pub struct CurrentTask {
    label: Label,
    executor: Arc<Executor>,
    attempt: u32,
    is_last_attempt: bool,
    stored: Option<Arc<StoredTask>>,
}

impl CurrentTask {
    /// Returns the name of the function or job, or `submitted` for work handed straight to an executor.
    pub fn name(&self) -> &str {
        self.label.name()
    }

    /// Returns the name of its executor.
    pub fn executor(&self) -> &str {
        &self.executor.name
    }

    /// Returns the attempt's number, counted from 1, and anew after each step that a durable task finishes.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Returns whether no retry is left after this attempt.
    pub fn is_last_attempt(&self) -> bool {
        self.is_last_attempt
    }

    /// Returns the time on the wall clock, which is the test kit's if one runs the task.
    pub fn now(&self) -> DateTime<Utc> {
        self.executor.env.timer.clock.date()
    }

    /// In an `on_dead` task, returns the last error of the task that has died, cut to 2,000 bytes.
    pub fn dead_task_error(&self) -> Option<&str> {
        self.stored.as_ref()?.run.context().dead_task_error()
    }

    /// Returns the id of a durable task, which is the same in each attempt, or `None` for any other task.
    pub fn id(&self) -> Option<i64> {
        self.stored.as_ref().map(|stored| stored.id)
    }

    /// Returns the `dedup_key` of a durable task that has one.
    pub fn dedup_key(&self) -> Option<&str> {
        self.stored.as_ref()?.dedup_key.as_deref()
    }

    /// Returns a key for a service that drops repeated requests: 32 hex digits that are the same in each
    /// attempt of a durable task, and differ between stores, tasks and steps. Any other task gets `None`.
    pub fn idempotency_key(&self) -> Option<String> {
        Some(self.stored.as_ref()?.run.idempotency_key())
    }

    /// Notes how far a durable task has come. The store has it within about a second, so this is cheap to
    /// call often. In any other task it does nothing.
    pub fn progress(&self, done: u64, total: u64) {
        if let Some(stored) = &self.stored {
            stored.run.set_progress(done, total);
        }
    }
}

impl fmt::Debug for CurrentTask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CurrentTask")
            .field("name", &self.name())
            .field("executor", &self.executor())
            .field("attempt", &self.attempt)
            .field("id", &self.id())
            .finish_non_exhaustive()
    }
}

/// Returns what a call inherits from the durable task that makes it. This replica need not know all of it.
pub(crate) fn inherited_context() -> StoredContext {
    let stored = frame::try_with(|frame| Attempt::of(frame).stored).flatten();
    stored.map(|stored| stored.run.context().inherited()).unwrap_or_default()
}

tokio::task_local!(static ATTEMPT: Attempt);

/// One attempt of a body, and what can tell it to stop beside a shutdown.
#[derive(Clone, Default)]
pub(crate) struct Attempt {
    pub(crate) number: u32,
    is_last: bool,
    stored: Option<Arc<StoredTask>>,
    timed_out: Option<Arc<Signal>>,
    lease_lost: Option<Arc<Signal>>,
    stop_heard: Option<Arc<Signal>>,
    /// A task that runs inside this one's call must not take the attempt for its own.
    task: (usize, TaskId),
}

fn identify(frame: &Frame) -> (usize, TaskId) {
    (Arc::as_ptr(&frame.executor).addr(), frame.id)
}

impl Attempt {
    pub(super) fn new(number: u32, timed_out: Option<Arc<Signal>>, run: &Execution) -> Self {
        let (lease_lost, stop_heard) = (run.lease_lost.clone(), run.stop_heard.clone());
        Self {
            number,
            is_last: run.attempts.retry.back_off(number, 0.0).is_none(),
            stored: run.stored.clone(),
            timed_out,
            lease_lost,
            stop_heard,
            task: frame::with(|frame| identify(frame)),
        }
    }

    fn of(frame: &Frame) -> Self {
        let task = identify(frame);
        let own = ATTEMPT.try_get().ok().filter(|attempt| attempt.task == task);
        own.unwrap_or(Self { number: 1, is_last: true, task, ..Self::default() })
    }

    /// Lets `work` ask about an attempt of the current durable task that has just ended.
    pub(crate) fn after<R>(number: u32, stored: &Arc<StoredTask>, work: impl FnOnce() -> R) -> R {
        let (stored, rest) = (Some(Arc::clone(stored)), frame::with(|frame| Self::of(frame)));
        ATTEMPT.sync_scope(Self { number, stored, ..rest }, work)
    }

    pub(super) fn scope<F: Future>(self, body: F) -> impl Future<Output = F::Output> {
        ATTEMPT.scope(self, body)
    }

    fn signals<'a>(&'a self, env: &'a Env) -> [&'a Signal; 2] {
        [&self.timed_out, &self.lease_lost].map(|own| own.as_deref().unwrap_or(&env.stopping))
    }

    pub(crate) fn must_stop(&self, env: &Env) -> bool {
        self.hears_of_shutdown(env) || self.signals(env).into_iter().any(Signal::is_raised)
    }

    fn hears_of_shutdown(&self, env: &Env) -> bool {
        let is_stopping = env.stopping.is_raised();
        if is_stopping && let Some(heard) = &self.stop_heard {
            heard.raise();
        }
        is_stopping
    }

    pub(crate) async fn told_to_stop(&self, env: &Env) {
        let [first, second] = self.signals(env).map(Signal::raised);
        unless(first, unless(second, env.stopping.raised())).await;
        self.hears_of_shutdown(env);
    }
}
