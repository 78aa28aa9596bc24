//! Telling the error handler of a durable task's failed attempt.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use tracing::Span;

use crate::executor::Executor;
use crate::report::{Cause, DurableFailure, Fault, Label, Site, TaskFailure, shortened, trace};
use crate::run::{Attempt, Overrun, OverrunListener, StoredTask};

#[derive(Clone, Copy)]
pub(super) enum Next {
    /// The next attempt follows after this long. A dead task has none.
    RetryIn(Option<Duration>),
    HandedBack,
}

pub(super) struct AttemptReporter {
    pub(super) executor: Arc<Executor>,
    pub(super) site: Arc<Site>,
    pub(super) stored: Arc<StoredTask>,
    pub(super) span: Span,
    /// The attempt had this number as it began.
    pub(super) attempt: u32,
    pub(super) arguments: Option<String>,
    /// The jitter is drawn once, so that an early report names the wait that is later stored.
    pub(super) jitter: f64,
}

impl AttemptReporter {
    pub(super) fn back_off(&self) -> Option<Duration> {
        self.stored.retry.back_off(self.stored.attempt(self.attempt), self.jitter)
    }

    /// Runs inside the task, so that the handler sees its span, its task-locals and its attempt.
    pub(super) fn report(&self, fault: &mut Fault, next: Next) {
        trace::mark_failed(&self.span, fault.type_name());
        if !std::mem::replace(&mut fault.is_reported, true) {
            let value = fault.error.as_mut().and_then(|error| error.value.take());
            let send = || self.send(fault.cause.clone(), value, next);
            Attempt::after(self.attempt, &self.stored, send);
        }
    }

    fn send(&self, cause: Cause, value: Option<Box<dyn Any + Send>>, next: Next) {
        let (retry_in, is_handed_back) = match next {
            Next::RetryIn(wait) => (wait, false),
            Next::HandedBack => (Some(Duration::ZERO), true),
        };
        let StoredTask { id, run, .. } = &*self.stored;
        let durable = DurableFailure {
            id: *id,
            step: run.open_step(),
            context: run.context().clone(),
            retry_in,
            is_handed_back,
        };
        let failure = TaskFailure {
            attempt: self.stored.attempt(self.attempt),
            arguments: self.arguments.clone().map(shortened),
            value,
            durable: Some(Box::new(durable)),
            ..self.executor.failure(Label::Shared(Arc::clone(&self.site)), cause)
        };
        self.span.in_scope(|| self.executor.env.reporter.report(failure));
    }
}

/// The claim is kept until the body returns, so that no further attempt runs beside it.
impl OverrunListener for AttemptReporter {
    fn overran(self: Arc<Self>, overrun: &Overrun) {
        let (env, cause) = (&overrun.executor.env, Cause::TimedOut(overrun.limit));
        env.spawn_chore(async move { self.send(cause, None, Next::RetryIn(self.back_off())) });
    }
}
