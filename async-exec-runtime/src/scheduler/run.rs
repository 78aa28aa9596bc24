//! One run, from its dispatch to its record.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use async_exec_core::SkipReason;
use async_exec_core::agenda::Series;
use chrono::{DateTime, Utc};
use tracing::Instrument;

use super::context::JobContext;
use super::job::MakeBody;
use super::lease::Refusal;
use super::schedule::Cadence;
use super::scheduled::Scheduled;
use super::state::{JobState, TriggerId};
use super::status::{Outcome, Run};
use crate::backend::Turn;
use crate::clock::{self, Axis, Now};
use crate::executor::Entry;
use crate::task::attempts::flatten;
use crate::task::current::OwnSignals;
use crate::task::error::Cause;
use crate::task::failure::{ErrorValue, Fault, TaskFailure};
use crate::task::frame;
use crate::task::label::Label;
use crate::task::reporter::shortened;
use crate::task::shell::{self, Baggage, BodyResult};
use crate::unwind;

/// A run that has not begun. Dropping it counts the waiting ticks as skipped.
struct Dispatch(Option<Arc<Scheduled>>);

/// A run that has taken its tick. Dropping it records how it ended.
struct Running {
    job: Arc<Scheduled>,
    /// Its trigger, if that waits for this run to end.
    follows: Option<TriggerId>,
    tick: DateTime<Utc>,
    turn: Turn,
    insists: bool,
    body: MakeBody,
    began: Now,
    /// A locked run has begun only once it holds its lease.
    metered: bool,
    outcome: Option<Outcome>,
    next_try: Option<Duration>,
}

impl Scheduled {
    fn label(&self) -> Label {
        Label::Shared(Arc::clone(&self.site))
    }

    pub(super) fn dispatch(self: &Arc<Self>, is_idle: bool) {
        let run = Dispatch(Some(Arc::clone(self))).run();
        let (runnable, task) = shell::allocate(run, |(): &()| None, Baggage::none());
        // Detached first, or a quick failure would be reported from this thread.
        task.detach();
        let entry = Entry::new(runnable, self.label(), self.spec.blocking, None);
        if let Err((entry, cause)) = self.executor.offer_run(entry, is_idle) {
            self.executor.refuse(entry, Cause::Discarded("the tick is counted as skipped"));
            if !matches!(cause, Cause::ShuttingDown) {
                self.update(|state, _| state.news.rejections += 1);
            }
        }
    }

    pub(super) fn failure(&self, cause: Cause) -> TaskFailure {
        TaskFailure::new(self.executor.error(self.label(), cause))
    }

    fn begin(self: &Arc<Self>, state: &mut JobState, now: Now) -> Option<Running> {
        state.dispatched = false;
        let body = state.body.clone()?;
        let mut insists = false;
        let (tick, turn, follows) = if state.request_may_start() {
            (state.requested.take()?, Turn::Unscheduled, None)
        } else {
            let (index, tick) = state.take_tick(now)?;
            let id = TriggerId { epoch: state.epoch, index };
            let trigger = &mut state.triggers[index];
            insists = trigger.insists_on(tick);
            let turn = match trigger.schedule.cadence {
                Cadence::Delay(delay) => Turn::AfterPause(delay),
                _ if trigger.axis == Axis::Wall => Turn::Tick(tick),
                _ => Turn::Unscheduled,
            };
            trigger.suspended = matches!(trigger.series(), Series::Single);
            (now.date_of(trigger.axis, tick), turn, trigger.suspended.then_some(id))
        };
        state.running.push(clock::to_date(now.wall));
        let job = Arc::clone(self);
        Some(Running {
            job,
            follows,
            tick,
            turn,
            insists,
            body,
            began: now,
            metered: false,
            outcome: None,
            next_try: None,
        })
    }
}

impl Dispatch {
    fn begin(&mut self) -> Option<Pin<Box<dyn Future<Output = BodyResult<()>> + Send>>> {
        let job = self.0.take()?;
        let mut running = job.update(|state, now| {
            let running = job.begin(state, now);
            if running.is_some() && job.backend.is_none() {
                state.caught_up();
            }
            running
        })?;
        Some(match job.backend {
            Some(_) => Box::pin(running.run_locked()),
            None => Box::pin(async move { running.run_body().await }),
        })
    }

    /// The run itself is boxed as it begins, so that one which only waits in a queue stays small.
    fn run(mut self) -> impl Future<Output = BodyResult<()>> {
        let mut run = None;
        poll_fn(move |cx| {
            run = run.take().or_else(|| self.begin());
            run.as_mut().map_or(Poll::Ready(Ok(())), |run| run.as_mut().poll(cx))
        })
    }
}

impl Drop for Dispatch {
    fn drop(&mut self) {
        let Some(job) = self.0.take() else { return };
        job.update(|state, _| {
            state.dispatched = false;
            state.skip_waiting(if state.stopped {
                SkipReason::Stopped
            } else {
                SkipReason::Rejected
            });
            state.starved = true;
        });
    }
}

impl Running {
    async fn run_locked(mut self) -> BodyResult<()> {
        self.outcome = Some(Outcome::Skipped(SkipReason::Stopped));
        let acquired = self.job.acquire(self.turn, self.insists).await;
        if !matches!(acquired, Err(Refusal::Unreachable(_))) {
            self.job.update(|state, _| state.caught_up());
        }
        let (reason, result) = match acquired {
            Ok(lease) => {
                self.outcome = None;
                frame::with(|frame| frame.revocation = Some(Arc::clone(&lease.lost)));
                let result = self.run_body().await;
                lease.release().await;
                return result;
            }
            Err(Refusal::Taken { next_try }) => {
                self.next_try = next_try;
                (SkipReason::Locked, Ok(()))
            }
            Err(Refusal::Busy) => (SkipReason::Locked, Ok(())),
            Err(Refusal::Stopped) => (SkipReason::Stopped, Ok(())),
            Err(Refusal::Unreachable(why)) => {
                self.job.update(|state, _| state.starved = true);
                let why =
                    format!("its tick was skipped, because its lock could not be taken: {why}");
                (SkipReason::StoreUnreachable, Err(Cause::Failed(why).into()))
            }
        };
        self.outcome = Some(Outcome::Skipped(reason));
        result
    }

    async fn run_body(&mut self) -> BodyResult<()> {
        let (job, body, tick) = (&self.job, &self.body, self.tick);
        job.meters.started(self.began.wall.saturating_sub(clock::from_date(tick)));
        self.metered = true;
        let attempt = || {
            let (attempt, stop) = frame::with(|frame| (frame.attempt, OwnSignals::of(frame)));
            body(JobContext { job: Arc::clone(job), tick, attempt, stop })
        };
        let retryable = |result: &Result<(), ErrorValue>| {
            result.as_ref().is_err_and(|error| match (&job.spec.retry_if, &error.value) {
                (Some((_, retry_if)), Some(value)) => retry_if(&**value),
                _ => !error.permanent,
            })
        };
        let span = tracing::info_span!(target: crate::log::TARGET, parent: None, "job", name = %job.site.name, %tick);
        let attempts = async {
            if job.spec.attempts.is_one() {
                return Ok(attempt().await);
            }
            Box::pin(job.spec.attempts.run(None, attempt, retryable)).await
        };
        let result = flatten(unwind::catch_future(attempts.instrument(span)).await);
        self.outcome =
            Some(result.as_ref().map_or_else(|fault| failed(fault), |()| Outcome::Succeeded));
        result
    }
}

fn failed(fault: &Fault) -> Outcome {
    Outcome::Failed { kind: fault.type_name(), message: shortened(fault.message()) }
}

impl Drop for Running {
    fn drop(&mut self) {
        let cancelled = || failed(&Fault { cause: Cause::BY_SHUTDOWN, error: None });
        let outcome = self.outcome.take().unwrap_or_else(cancelled);
        let started = clock::to_date(self.began.wall);
        let (duration, ended) = self.job.update(|state, now| {
            if let Some(at) = state.running.iter().position(|began| *began == started) {
                state.running.remove(at);
            }
            if let Some(trigger) = self.follows.and_then(|id| state.trigger(id)) {
                trigger.suspended = false;
                if let Some(wait) = self.next_try {
                    trigger.plan(Some(now.monotonic + wait));
                }
            }
            let duration = now.monotonic - self.began.monotonic;
            let ended = clock::to_date(now.wall);
            state.record(
                Run { tick: self.tick, started, duration, outcome: outcome.clone() },
                ended,
            );
            (duration, ended)
        });
        if self.metered {
            self.job.meters.finished(&outcome, duration, ended);
        }
    }
}
