//! What the runtime offers a store: running durable tasks on its executors.

use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use super::failures::{AttemptReporter, Next};
use crate::executor::{self, Entry, Executor, ExecutorStats, TaskId, TaskRef};
use crate::report::meters::{DurableMeters, DurableOutcome, Stamp};
use crate::report::{
    Cause, DurableFailure, ErrorValue, Fault, Label, NextTry, Site, TaskFailure, log, shortened,
    trace,
};
use crate::run::{Attempts, Body, EarlyEnd, Execution, StoredRun, StoredTask, allocate};
use crate::task::Locals;
use crate::util::Signal;

/// How one attempt of a durable task ended.
#[derive(Clone, Debug)]
pub enum AttemptOutcome {
    Succeeded,
    /// The attempt failed. `retry_in` is the wait before the next one, if there is to be one.
    Failed {
        attempt: u32,
        message: String,
        retry_in: Option<Duration>,
    },
    /// The attempt was recalled, evicted, cancelled or told to stop, through no fault of the task's.
    Interrupted,
    /// The store has stopped the attempt, and knows when the task is to go on.
    Suspended,
}

pub struct DurableRoute {
    pub(super) executor: Arc<Executor>,
    pub(super) site: Arc<Site>,
    pub(super) blocking: bool,
    pub(super) attempts: Attempts,
    pub(super) meters: Arc<DurableMeters>,
}

/// One attempt that is to be made.
pub struct Offer {
    pub id: i64,
    pub dedup_key: Option<String>,
    pub attempt: u32,
    /// The task has been due for this long.
    pub waited: Duration,
    /// The arguments are present only under `report_args`.
    pub arguments: Option<String>,
    /// A task that waits for this one has a slot to lend, so this one needs no room in the queue.
    pub is_on_loan: bool,
    pub locals: Locals,
    pub run: Arc<dyn StoredRun>,
}

/// How busy an executor is, with work of any kind.
#[derive(Clone, Copy)]
pub struct Load {
    /// This many tasks can run at once.
    pub slots: usize,
    pub active: usize,
    pub queued: usize,
    /// The executor would take this many more tasks.
    pub accepts: usize,
    pub completed: u64,
}

/// A durable task that is in an executor.
pub struct Started {
    executor: Arc<Executor>,
    id: TaskId,
    lease_lost: Arc<Signal>,
}

impl Started {
    pub(super) fn task(&self) -> TaskRef {
        TaskRef { executor: Arc::clone(&self.executor), id: self.id }
    }

    /// Takes the task back if it has not begun, and returns whether it did.
    pub fn recall(&self) -> bool {
        self.executor.recall(self.id, Cause::Cancelled("its claim was handed back"))
    }

    /// Stops the task as `TaskHandle::cancel` would.
    pub fn cancel(&self) {
        self.executor.cancel(self.id, Cause::BY_HANDLE);
    }

    /// Tells the task that its claim is lost: it must not begin, and should stop if it has.
    pub fn revoke(&self) {
        self.lease_lost.raise();
        self.recall();
    }
}

/// Tells the worker how the attempt ended, even if it is dropped without running.
struct Tell<F: FnOnce(AttemptOutcome)> {
    tell: Option<F>,
    outcome: AttemptOutcome,
    meters: Arc<DurableMeters>,
    began: Option<Stamp>,
}

impl<F: FnOnce(AttemptOutcome)> Drop for Tell<F> {
    fn drop(&mut self) {
        let outcome = match self.outcome {
            AttemptOutcome::Succeeded => DurableOutcome::Success,
            AttemptOutcome::Failed { retry_in: Some(_), .. } => DurableOutcome::Retry,
            AttemptOutcome::Failed { retry_in: None, .. } => DurableOutcome::Dead,
            AttemptOutcome::Interrupted => DurableOutcome::Interrupted,
            AttemptOutcome::Suspended => DurableOutcome::Suspended,
        };
        if let Some(began) = self.began {
            self.meters.finished(outcome, began);
        }
        if let Some(tell) = self.tell.take() {
            tell(std::mem::replace(&mut self.outcome, AttemptOutcome::Interrupted));
        }
    }
}

fn until_early_end(
    mut body: Body,
    run: &dyn StoredRun,
) -> impl Future<Output = Result<(), ErrorValue>> {
    std::future::poll_fn(move |context| {
        let polled = body.as_mut().poll(context);
        match run.early_end(matches!(polled, Poll::Ready(Ok(())))) {
            None => polled,
            Some(EarlyEnd::Suspended) => Poll::Ready(Ok(())),
            Some(EarlyEnd::Failed { message, is_final }) => {
                let next_try = if is_final { NextTry::Never } else { NextTry::BackOff };
                let error = ErrorValue::new::<String>(message, None);
                Poll::Ready(Err(ErrorValue { next_try, ..error }))
            }
        }
    })
}

impl DurableRoute {
    /// Returns the span of a step's work.
    pub fn step_span(&self, step: &str) -> tracing::Span {
        tracing::info_span!(target: log::TARGET, "durable_step", step)
    }

    /// Records a finished step in the metric of steps.
    pub fn count_step(&self, step: &str, outcome: &'static str, took: Duration) {
        self.meters.step_ended(step, outcome, took);
    }

    pub fn shares_executor(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.executor, &other.executor)
    }

    pub fn has_timeout(&self) -> bool {
        self.attempts.timeout.is_some()
    }

    pub fn load(&self) -> Load {
        let stats = self.executor.stats();
        let capacity = stats.queue_capacity.unwrap_or(usize::MAX);
        let slots = if capacity == 0 {
            stats.max_size
        } else {
            stats.core_size.max(stats.pool_size).max(1)
        };
        let ExecutorStats { active, queued, completed, max_size, .. } = stats;
        let accepts = max_size.saturating_add(capacity).saturating_sub(active + queued);
        Load { slots, active, queued, accepts, completed }
    }

    /// If `body` gives nothing when its turn comes, the attempt counts as interrupted.
    pub fn start(
        &self,
        Offer { id, dedup_key, attempt, waited, arguments, is_on_loan, locals, run }: Offer,
        body: impl FnOnce() -> Option<Body> + Send + 'static,
        on_end: impl FnOnce(AttemptOutcome) + Send + 'static,
    ) -> Option<Started> {
        let (Attempts { timeout, retry }, lease_lost) = (self.attempts, Arc::<Signal>::default());
        let span = trace::attempt_span(&self.site.name, id, attempt, run.context());
        let stored = Arc::new(StoredTask { id, dedup_key, retry, run });
        let reporter = Arc::new(AttemptReporter {
            executor: Arc::clone(&self.executor),
            site: Arc::clone(&self.site),
            stored: Arc::clone(&stored),
            span: span.clone(),
            attempt,
            arguments,
            jitter: fastrand::f64(),
        });
        let run = Execution {
            first_attempt: attempt,
            stored: Some(Arc::clone(&stored)),
            span,
            lease_lost: Some(Arc::clone(&lease_lost)),
            listener: Some(Arc::clone(&reporter) as _),
            // The store makes the further attempts.
            ..Execution::new(Attempts { timeout, ..Attempts::ONE })
        };
        let lost = Arc::clone(&lease_lost);
        let outcome_of = move |fault: &mut Fault, attempt| {
            if matches!(fault.cause, Cause::Failed(_))
                && (reporter.executor.env.stopping.is_raised() || lost.is_raised())
            {
                reporter.report(fault, Next::HandedBack);
                return AttemptOutcome::Interrupted;
            }
            let next_try = fault.error.as_ref().map_or(NextTry::BackOff, |error| error.next_try);
            let retry_in = next_try.wait(reporter.back_off());
            reporter.report(fault, Next::RetryIn(retry_in));
            AttemptOutcome::Failed { attempt, message: shortened(fault.message()), retry_in }
        };
        let (meters, offered, mut body) = (Arc::clone(&self.meters), Stamp::now(), Some(body));
        let tell =
            Tell { tell: Some(on_end), outcome: AttemptOutcome::Interrupted, meters, began: None };
        let attempt = async move {
            let mut tell = tell;
            let mut is_declined = false;
            let once = |_: &_| {
                let body = body.take().and_then(|body| body());
                is_declined = body.is_none();
                tell.began = body.as_ref().map(|_| tell.meters.started(waited, offered));
                let body = body.unwrap_or_else(|| Box::pin(std::future::ready(Ok(()))));
                until_early_end(body, &*stored.run)
            };
            let mut ended = run.run(once, |_| NextTry::Never).await.flatten();
            ended.attempt = stored.attempt(attempt);
            tell.outcome = match &mut ended.result {
                _ if is_declined => AttemptOutcome::Interrupted,
                Ok(()) if stored.run.early_end(true).is_some() => AttemptOutcome::Suspended,
                Ok(()) => AttemptOutcome::Succeeded,
                Err(fault) => outcome_of(fault, ended.attempt),
            };
            ended
        };
        let (runnable, task) = allocate(attempt, |()| None, locals);
        task.detach();
        let entry =
            Entry::new(runnable, Label::Shared(Arc::clone(&self.site)), self.blocking, None);
        let id = executor::offer(&self.executor, entry, |_| is_on_loan).map_err(|(entry, _)| {
            self.executor.refuse(entry, Cause::Discarded("its claim was handed back"))
        });
        Some(Started { executor: Arc::clone(&self.executor), id: id.ok()?, lease_lost })
    }

    /// Sends a failure that no attempt saw to the error handler, and returns it fit to be stored.
    pub fn report(&self, message: String, attempt: u32, facts: DurableFailure) -> String {
        let message = shortened(message);
        let label = Label::Shared(Arc::clone(&self.site));
        let failure = self.executor.failure(label, Cause::Failed(message.clone()));
        let failure = TaskFailure { attempt, durable: Some(Box::new(facts)), ..failure };
        self.executor.env.reporter.report(failure);
        message
    }
}
