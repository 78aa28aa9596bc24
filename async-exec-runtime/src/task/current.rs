//! What the code inside a task can ask about itself.

use std::sync::Arc;

use super::frame::{self, Frame};
use super::label::Label;
use crate::env::Env;
use crate::signal::{Signal, unless};

/// The task or job run that this code is part of, or `None` outside of one.
pub fn current_task() -> Option<CurrentTask> {
    frame::try_with(|frame| CurrentTask {
        label: frame.label.clone(),
        executor: Arc::clone(&frame.executor.name),
        attempt: frame.attempt,
    })
}

/// Whether the current task or job run should wind down: a shutdown has begun, or it was
/// cancelled, timed out or lost its lease. Always `false` outside of one.
///
/// A plain `fn` cannot be interrupted, so a long one should check this now and then.
pub fn should_stop() -> bool {
    frame::try_with(|frame| {
        frame.is_halted() || OwnSignals::of(frame).is_raised(&frame.executor.env)
    })
    .unwrap_or(false)
}

/// Resolves when a shutdown begins, or the current run loses its lease. Never resolves outside of
/// a task or job run. Cancelling an `async fn` simply drops it, so that needs no signal.
///
/// # Cancel safety
///
/// Dropping the future loses nothing.
pub async fn stop_requested() {
    match frame::try_with(|frame| (OwnSignals::of(frame), Arc::clone(&frame.executor.env))) {
        Some((signals, env)) => signals.raised(&env).await,
        None => std::future::pending().await,
    }
}

/// See [`current_task`].
#[derive(Clone, Debug)]
pub struct CurrentTask {
    label: Label,
    executor: Arc<str>,
    attempt: u32,
}

impl CurrentTask {
    /// The name of the function or job, or `submitted` for work handed straight to an executor.
    pub fn name(&self) -> &str {
        self.label.name()
    }

    /// The name of its executor.
    pub fn executor(&self) -> &str {
        &self.executor
    }

    /// Which attempt this is, counted from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }
}

/// What can tell one attempt to stop, beside a shutdown: its timeout, and the loss of its lease.
#[derive(Clone)]
pub(crate) struct OwnSignals([Option<Arc<Signal>>; 2]);

impl OwnSignals {
    pub(crate) fn of(frame: &Frame) -> Self {
        Self([frame.expiry.clone(), frame.revocation.clone()])
    }

    pub(crate) fn is_raised(&self, env: &Env) -> bool {
        env.stopping.is_raised() || self.0.iter().flatten().any(|signal| signal.is_raised())
    }

    pub(crate) async fn raised(&self, env: &Env) {
        let [first, second] =
            self.0.each_ref().map(|own| own.as_deref().unwrap_or(&env.stopping).raised());
        unless(first, unless(second, env.stopping.raised())).await;
    }
}
