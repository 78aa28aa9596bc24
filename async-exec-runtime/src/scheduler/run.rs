//! One run, from its dispatch to its record.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use async_exec_core::SkipReason;
use async_exec_core::agenda::Series;
use chrono::{DateTime, Utc};

use super::context::JobContext;
use super::job::MakeBody;
use super::lease::Refusal;
use super::schedule::Cadence;
use super::scheduled::Scheduled;
use super::state::{JobState, TriggerId};
use super::status::Outcome;
use crate::executor::{Entry, TaskId, frame};
use crate::report::{Cause, ErrorValue, Fault, Label, TaskFailure, log, shortened};
use crate::run::{self, Attempt, Ended, Overrun, OverrunListener, allocate_detached};
use crate::spi::Turn;
use crate::time::{Axis, Now, clock};
use crate::util::Signal;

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
    is_recorded: bool,
    next_try: Option<Duration>,
}

impl Scheduled {
    fn label(&self) -> Label {
        Label::Shared(Arc::clone(&self.site))
    }

    /// `predecessor` is a run of this job that has ended, and may still hold its slot.
    pub(super) fn dispatch(self: &Arc<Self>, predecessor: Option<TaskId>) {
        let runnable = allocate_detached(Dispatch(Some(Arc::clone(self))).run());
        let entry = Entry::new(runnable, self.label(), self.spec.blocking, None);
        if let Err((entry, cause)) = self.executor.offer(entry, predecessor) {
            self.executor.refuse(entry, Cause::Discarded("the tick is counted as skipped"));
            if !matches!(cause, Cause::ShuttingDown) {
                self.update(|state, _| state.unreported.rejections += 1);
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
        state.last_task = Some(frame::with(|frame| frame.id));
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
            is_recorded: false,
            next_try: None,
        })
    }
}

impl Dispatch {
    fn begin(&mut self) -> Option<Pin<Box<dyn Future<Output = Ended<()>> + Send>>> {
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
            None => Box::pin(async move { running.run_body(None).await }),
        })
    }

    /// The run itself is boxed as it begins, so that one which only waits in a queue stays small.
    fn run(mut self) -> impl Future<Output = Ended<()>> {
        let mut run = None;
        poll_fn(move |cx| {
            run = run.take().or_else(|| self.begin());
            run.as_mut().map_or(Poll::Ready(Ended::first(Ok(()))), |run| run.as_mut().poll(cx))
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
    async fn run_locked(mut self) -> Ended<()> {
        self.outcome = Some(Outcome::Skipped(SkipReason::Stopped));
        let acquired = self.job.acquire(self.turn, self.insists).await;
        if !matches!(acquired, Err(Refusal::Unreachable(_))) {
            self.job.update(|state, _| state.caught_up());
        }
        let (reason, result) = match acquired {
            Ok(lease) => {
                self.outcome = None;
                let ended = self.run_body(Some(Arc::clone(&lease.lost))).await;
                lease.release().await;
                return ended;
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
        Ended::first(result)
    }

    async fn run_body(&mut self, lease_lost: Option<Arc<Signal>>) -> Ended<()> {
        let (job, body, tick) = (&self.job, &self.body, self.tick);
        job.meters.started(self.began.wall.saturating_sub(clock::from_date(tick)));
        self.metered = true;
        let attempt = |attempt: &Attempt| {
            body(JobContext { job: Arc::clone(job), tick, attempt: attempt.clone() })
        };
        let retryable = |result: &Result<(), ErrorValue>| {
            result.as_ref().is_err_and(|error| match (&job.spec.retry_if, &error.value) {
                (Some((_, retry_if)), Some(value)) => retry_if(&**value),
                _ => !error.permanent,
            })
        };
        let may_overrun = job.spec.blocking && job.spec.attempts.timeout.is_some();
        let listener =
            || Arc::new(RecordAtOnce { job: Arc::clone(job), tick, began: self.began }) as _;
        let run = run::Run {
            span: tracing::info_span!(target: log::TARGET, parent: None, "job", name = %job.site.name, %tick),
            lease_lost,
            listener: may_overrun.then(listener),
            ..run::Run::new(job.spec.attempts)
        };
        let ended = run.run(attempt, retryable).await.flatten();
        let fault = ended.result.as_ref().err();
        self.is_recorded = fault.is_some_and(|fault| fault.is_reported);
        self.outcome = Some(fault.map_or(Outcome::Succeeded, |fault| failed(fault)));
        ended
    }
}

/// Records the failure of a plain `fn` at its deadline. Until it returns the job still counts as
/// running, and keeps its lock, so that no other run begins beside it.
struct RecordAtOnce {
    job: Arc<Scheduled>,
    tick: DateTime<Utc>,
    began: Now,
}

impl OverrunListener for RecordAtOnce {
    fn overran(self: Arc<Self>, overrun: &Overrun) {
        let outcome = failed(&Box::from(Cause::TimedOut(overrun.limit)));
        self.job.update(|state, now| state.record(self.tick, self.began, now, outcome));
        overrun.report();
    }
}

fn failed(fault: &Fault) -> Outcome {
    Outcome::Failed { kind: fault.type_name(), message: shortened(fault.message()) }
}

impl Drop for Running {
    fn drop(&mut self) {
        let cancelled = || failed(&Box::from(Cause::BY_SHUTDOWN));
        let outcome = self.outcome.take().unwrap_or_else(cancelled);
        let started = clock::to_date(self.began.wall);
        let failure = if let Outcome::Failed { kind, .. } = outcome { Some(kind) } else { None };
        let ended = self.job.update(|state, now| {
            if let Some(at) = state.running.iter().position(|began| *began == started) {
                state.running.remove(at);
            }
            if let Some(trigger) = self.follows.and_then(|id| state.trigger(id)) {
                trigger.suspended = false;
                if let Some(wait) = self.next_try {
                    trigger.plan(Some(now.monotonic + wait));
                }
            }
            if !self.is_recorded {
                state.record(self.tick, self.began, now, outcome);
            }
            now
        });
        if self.metered {
            let duration = ended.monotonic - self.began.monotonic;
            self.job.meters.finished(failure, duration, clock::to_date(ended.wall));
        }
    }
}
