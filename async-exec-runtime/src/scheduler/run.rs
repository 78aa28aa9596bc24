//! One run, from its dispatch to its record.

use std::hash::{BuildHasher, RandomState};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use async_exec_core::SkipReason;
use async_exec_core::agenda::Series;
use chrono::{DateTime, Utc};

use super::context::JobContext;
use super::job::MakeBody;
use super::lease::{Patience, Refusal};
use super::outage::Outage;
use super::prepared::Prepared;
use super::schedule::Cadence;
use super::scheduled::Scheduled;
use super::state::{JobState, Requester, TriggerId};
use super::status::Outcome;
use crate::executor::{Entry, TaskId, frame};
use crate::report::{Cause, ErrorValue, Fault, Label, NextTry, TaskFailure, log, shortened};
use crate::run::{self, Attempt, Ended, Overrun, OverrunListener, allocate_detached};
use crate::spi::Turn;
use crate::time::{Axis, Now, clock};
use crate::util::Signal;

/// A run that has not begun. Dropping it counts the waiting ticks as skipped.
struct Dispatch(Option<Arc<Scheduled>>);

/// A run that has taken its tick. Dropping it records how it ended.
pub(super) struct Running {
    job: Arc<Scheduled>,
    pub(super) prepared: Option<Arc<Prepared>>,
    /// Its trigger, if that waits for this run to end.
    follows: Option<TriggerId>,
    /// Where its tick is from, unless it was asked for.
    taken: Option<(TriggerId, Duration)>,
    /// That tick goes back there, since the store has failed it.
    outage: Option<Outage>,
    tick: DateTime<Utc>,
    turn: Turn,
    patience: Patience,
    body: MakeBody,
    began: Now,
    /// A locked run has begun only once it holds its lease.
    metered: bool,
    outcome: Option<Outcome>,
    is_recorded: bool,
    next_try: Option<Duration>,
    requester: Option<Requester>,
}

impl Scheduled {
    fn label(&self) -> Label {
        Label::Shared(Arc::clone(&self.site))
    }

    /// `predecessor` is a run of this job that has ended, and may still hold its slot.
    pub(super) fn dispatch(self: &Arc<Self>, predecessor: Option<TaskId>) {
        let mut dispatch = Dispatch(Some(Arc::clone(self)));
        if self
            .offer(predecessor, move || dispatch.begin())
            .is_err_and(|cause| !matches!(cause, Cause::ShuttingDown))
        {
            self.update(|state, _| state.unreported.rejections += 1);
        }
    }

    /// If it is refused, the job's own alarm finds the tick still due.
    pub(super) fn dispatch_prepared(&self, run: Arc<Prepared>) {
        drop(self.offer(None, move || run.begin()));
    }

    fn offer(
        &self,
        predecessor: Option<TaskId>,
        begin: impl FnOnce() -> Option<Running> + Send + 'static,
    ) -> Result<TaskId, Cause> {
        let runnable = allocate_detached(async move {
            // Boxed as it begins, so that a run which only waits in a queue stays small.
            let run: Pin<Box<dyn Future<Output = _> + Send>> = match begin() {
                Some(running) if running.job.presence.is_some() => Box::pin(running.run_locked()),
                Some(mut running) => Box::pin(async move { running.run_body(None).await }),
                None => return Ended::first(Ok(())),
            };
            run.await
        });
        let entry = Entry::new(runnable, self.label(), self.spec.blocking, None);
        let follows = |is_running: &dyn Fn(TaskId) -> bool| predecessor.is_some_and(is_running);
        self.executor.offer(entry, follows).map_err(|(entry, cause)| {
            self.executor.refuse(entry, Cause::Discarded("the tick is counted as skipped"));
            cause
        })
    }

    pub(super) fn failure(&self, cause: Cause) -> TaskFailure {
        TaskFailure::new(self.executor.error(self.label(), cause))
    }

    fn begin(self: &Arc<Self>, state: &mut JobState, now: Now) -> Option<Running> {
        state.dispatched = false;
        let body = state.body.clone()?;
        let (mut patience, mut taken) = (Patience::None, None);
        let (tick, turn, follows) = if state.request_may_start() {
            (state.requested.take()?, Turn::Unscheduled, None)
        } else {
            let (index, tick) = state.take_tick(now)?;
            let id = TriggerId { epoch: state.epoch, index };
            let trigger = &mut state.triggers[index];
            // The lock may still be held by the attempt that failed.
            let may_be_ours = state.outage.map(|_| Patience::ForAnyHolder);
            (patience, taken) =
                (may_be_ours.unwrap_or(trigger.patience_of(tick)), Some((id, tick)));
            let turn = match trigger.schedule.cadence {
                Cadence::Delay(delay) => Turn::AfterPause(delay),
                _ if trigger.axis == Axis::Wall => Turn::Tick(tick),
                _ => Turn::Unscheduled,
            };
            trigger.suspended = matches!(trigger.series(), Series::Single);
            (now.date_of(trigger.axis, tick), turn, trigger.suspended.then_some(id))
        };
        state.note_start(frame::with(|frame| frame.id), now);
        state.awaits_lock = self.presence.is_some();
        if self.presence.is_none() {
            state.caught_up();
        }
        let mut running = Running::new(self, body, tick, now);
        (running.follows, running.turn, running.patience) = (follows, turn, patience);
        running.taken = taken;
        running.requester = state.requester.take_if(|_| taken.is_none());
        Some(running)
    }
}

impl Dispatch {
    fn begin(&mut self) -> Option<Running> {
        let job = self.0.take()?;
        job.update(|state, now| job.begin(state, now))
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
    pub(super) fn new(
        job: &Arc<Scheduled>,
        body: MakeBody,
        tick: DateTime<Utc>,
        began: Now,
    ) -> Self {
        Self {
            job: Arc::clone(job),
            prepared: None,
            follows: None,
            taken: None,
            outage: None,
            tick,
            turn: Turn::Unscheduled,
            patience: Patience::None,
            body,
            began,
            metered: false,
            outcome: None,
            is_recorded: false,
            next_try: None,
            requester: None,
        }
    }

    async fn run_locked(mut self) -> Ended<()> {
        self.outcome = Some(Outcome::Skipped(SkipReason::Stopped));
        let earlier = self.job.state.lock().outage;
        let attempt =
            earlier.map_or_else(|| RandomState::new().hash_one(self.tick), |it| it.attempt);
        let turn = (self.turn, clock::from_date(self.tick));
        let acquired = self.job.acquire(turn, attempt, self.patience).await;
        if !matches!(acquired, Err(Refusal::Unreachable(_))) {
            self.began = self.job.update(|state, now| {
                state.caught_up();
                (state.outage, state.awaits_lock) = (None, false);
                if acquired.is_ok() {
                    state.skip_overlapped();
                }
                // Its wait for the lock is no part of the run. It is the job's only one.
                state.running.fill(clock::to_date(now.wall));
                now
            });
        }
        let (reason, result) = match acquired {
            Ok(lease) => {
                self.outcome = None;
                let ended = self.run_body(Some(Arc::clone(&lease.lost))).await;
                lease.release(self.outcome.clone().unwrap_or_else(cancelled)).await;
                return ended;
            }
            Err(Refusal::Taken { next_try }) => {
                self.next_try = next_try;
                (SkipReason::Locked, Ok(()))
            }
            Err(Refusal::Busy(_)) => (SkipReason::Locked, Ok(())),
            Err(Refusal::Paused) => (SkipReason::Paused, Ok(())),
            Err(Refusal::Stopped) => (SkipReason::Stopped, Ok(())),
            Err(Refusal::Unreachable(why)) if self.taken.is_some() => {
                self.outage = Some(Outage::after(attempt, earlier));
                let why = format!(
                    "its tick waits for the store, since its lock could not be taken: {why}"
                );
                return Ended::first(
                    earlier.map_or_else(|| Err(Cause::Failed(why).into()), |_| Ok(())),
                );
            }
            Err(Refusal::Unreachable(why)) => {
                self.job.update(|state, _| state.starved = true);
                let why =
                    format!("the run was skipped, because its lock could not be taken: {why}");
                (SkipReason::StoreUnreachable, Err(Cause::Failed(why).into()))
            }
        };
        self.outcome = Some(Outcome::Skipped(reason));
        Ended::first(result)
    }

    async fn run_body(&mut self, lease_lost: Option<Arc<Signal>>) -> Ended<()> {
        if let Some(requester) = self.requester.take() {
            let _ = requester.send(Ok(()));
        }
        let (job, body, tick) = (&self.job, &self.body, self.tick);
        job.meters.started(self.began.wall, tick);
        self.metered = true;
        let attempt = |attempt: &Attempt| {
            body(JobContext { job: Arc::clone(job), tick, attempt: attempt.clone() })
        };
        let next_try = |result: &Result<(), ErrorValue>| {
            result.as_ref().err().map_or(NextTry::Never, |error| job.spec.next_try(error))
        };
        let stop_heard = Arc::<Signal>::default();
        let may_overrun = job.spec.blocking && job.spec.attempts.timeout.is_some();
        let listener =
            || Arc::new(RecordAtOnce { job: Arc::clone(job), tick, began: self.began }) as _;
        let run = run::Run {
            span: tracing::info_span!(target: log::TARGET, parent: None, "job", name = %job.site.name, %tick),
            lease_lost: lease_lost.clone(),
            stop_heard: Some(Arc::clone(&stop_heard)),
            listener: may_overrun.then(listener),
            ..run::Run::new(job.spec.attempts)
        };
        let ended = run.run(attempt, next_try).await.flatten();
        let fault = ended.result.as_ref().err();
        self.is_recorded = fault.is_some_and(|fault| fault.is_reported);
        let was_stopped = stop_heard.is_raised() || lease_lost.is_some_and(|lost| lost.is_raised());
        self.outcome = Some(match fault {
            Some(fault) => failed(fault),
            None if was_stopped => Outcome::Stopped,
            None => Outcome::Succeeded,
        });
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

pub(super) fn cancelled() -> Outcome {
    failed(&Box::from(Cause::BY_SHUTDOWN))
}

impl Drop for Running {
    fn drop(&mut self) {
        let outcome = self.outcome.take().unwrap_or_else(cancelled);
        if let (Some(requester), &Outcome::Skipped(reason)) = (self.requester.take(), &outcome) {
            let _ = requester.send(Err(reason));
        }
        let status = match outcome {
            Outcome::Failed { kind, .. } => ("ERROR", kind),
            Outcome::Stopped => ("STOPPED", "none"),
            _ => ("SUCCESS", "none"),
        };
        let ended = self.job.env.timer.clock.now();
        if self.metered {
            self.job.meters.finished(
                status,
                ended.monotonic - self.began.monotonic,
                [self.began.wall, ended.wall],
            );
        }
        let outcome = match &self.prepared {
            Some(prepared) => prepared.end(ended, outcome),
            None => Some(outcome),
        };
        let Some(outcome) = outcome else { return };
        let started = clock::to_date(self.began.wall);
        self.job.update(|state, now| {
            if let Some(at) = state.running.iter().position(|began| *began == started) {
                state.running.remove(at);
            }
            if let Some(trigger) = self.follows.and_then(|id| state.trigger(id)) {
                trigger.suspended = false;
                if let Some(wait) = self.next_try {
                    trigger.plan(Some(now.monotonic + wait));
                }
            }
            state.awaits_lock = false;
            if let Some((outage, (trigger, tick))) = self.outage.zip(self.taken) {
                state.outage = Some(outage);
                state.put_back(trigger, tick);
            } else if !self.is_recorded {
                state.record(self.tick, self.began, now, outcome);
            }
        });
        if let Some(outage) = self.outage {
            self.job.env.spawn(outage.wait_out(Arc::clone(&self.job)));
        }
    }
}
