//! One run of a job, from its beginning to its record.

use std::pin::Pin;
use std::sync::Arc;

use async_exec_core::SkipReason;
use async_exec_core::job::{Begun, End, Event};
use chrono::{DateTime, Utc};
use tokio::sync::oneshot;

use super::cluster::{Listener, Member, Refusal};
use super::context::JobContext;
use super::definition::Definition;
use super::job::MakeBody;
use super::outcome::{Outcome, Run};
use crate::report::{Cause, ErrorValue, NextTry, log};
use crate::run::{Attempt, Execution, Finished, Overrun, OverrunListener};
use crate::time::{Now, clock};
use crate::util::Signal;

/// Someone waits here to learn whether the run that they asked for begins.
pub(super) type Requester = oneshot::Sender<Result<(), SkipReason>>;

/// A run needs this much of its job.
pub(super) trait Owner: Listener + Sized + 'static {
    fn definition(&self) -> &Definition;

    /// Adds the run to the history and handles the event in one step, so that nobody sees only one of them.
    fn record(self: &Arc<Self>, run: Option<Run>, event: Option<Event>);
}

/// Dropping this records how the run ended, so no path can lose that.
pub(super) struct JobRun<J: Owner> {
    job: Arc<J>,
    begun: Begun,
    body: MakeBody,
    began: Now,
    requester: Option<Requester>,
    /// This stays `None` while the body runs, and so stands for a cancellation.
    outcome: Option<Outcome>,
    end: End,
    /// The body has begun, which for a locked job is only once it holds the lease.
    is_metered: bool,
    /// The history needs no entry at the end, since it has one or the tick has gone back.
    is_recorded: bool,
}

impl<J: Owner> JobRun<J> {
    pub(super) fn new(
        job: Arc<J>,
        begun: Begun,
        body: MakeBody,
        began: Now,
        requester: Option<Requester>,
    ) -> Self {
        Self {
            job,
            begun,
            body,
            began,
            requester,
            outcome: None,
            end: End::Over,
            is_metered: false,
            is_recorded: false,
        }
    }

    /// The future is boxed as the run begins, so that a run which only waits in a queue stays small.
    pub(super) fn run(mut self) -> Pin<Box<dyn Future<Output = Finished<()>> + Send>> {
        let Definition { spec, member, .. } = self.job.definition();
        match member.as_ref().filter(|_| spec.lock.is_some()).cloned() {
            Some(member) => Box::pin(self.run_locked(member)),
            None => Box::pin(async move { self.run_body(None).await }),
        }
    }

    async fn run_locked(mut self, member: Arc<Member>) -> Finished<()> {
        self.outcome = Some(Outcome::Skipped(SkipReason::Stopped));
        let acquired = member.acquire(self.begun, Arc::clone(&self.job) as _).await;
        if !matches!(acquired, Err(Refusal::Unreachable { .. })) {
            let is_granted = acquired.is_ok();
            self.began =
                Arc::clone(&self.job).hear(&mut |_| Some(Event::LockAnswered { is_granted }));
        }
        let (reason, complaint) = match acquired {
            Ok(lease) => {
                self.outcome = None;
                let finished = self.run_body(Some(Arc::clone(&lease.lost))).await;
                lease.release(self.outcome.clone().unwrap_or_else(Outcome::cancelled)).await;
                return finished;
            }
            Err(Refusal::Taken { next_try }) => {
                self.end = next_try.map_or(End::Over, End::NotBefore);
                (SkipReason::Locked, None)
            }
            Err(Refusal::Busy(_)) => (SkipReason::Locked, None),
            Err(Refusal::Paused) => (SkipReason::Paused, None),
            Err(Refusal::Stopped) => (SkipReason::Stopped, None),
            Err(Refusal::Unreachable { why, is_repeat }) => {
                self.end = End::StoreAway;
                self.is_recorded = !self.begun.is_on_request();
                let complaint = match self.begun.is_on_request() {
                    true => Some(format!(
                        "the run was skipped, because its lock could not be taken: {why}"
                    )),
                    false if is_repeat => None,
                    false => Some(format!(
                        "its tick waits for the store, since its lock could not be taken: {why}"
                    )),
                };
                (SkipReason::StoreUnreachable, complaint)
            }
        };
        self.outcome = Some(Outcome::Skipped(reason));
        Finished::first(complaint.map_or(Ok(()), |why| Err(Cause::Failed(why).into())))
    }

    async fn run_body(&mut self, lease_lost: Option<Arc<Signal>>) -> Finished<()> {
        if let Some(requester) = self.requester.take() {
            let _ = requester.send(Ok(()));
        }
        let Definition { spec, site, env, meters, .. } = self.job.definition();
        let (body, tick) = (&self.body, clock::to_date(self.begun.tick));
        meters.started(self.began.wall, self.begun.tick);
        self.is_metered = true;
        let attempt = |attempt: &Attempt| {
            body(JobContext {
                site: Arc::clone(site),
                env: Arc::clone(env),
                tick,
                attempt: attempt.clone(),
            })
        };
        let next_try = |result: &Result<(), ErrorValue>| {
            result.as_ref().err().map_or(NextTry::Never, |error| spec.next_try(error))
        };
        let stop_heard = Arc::<Signal>::default();
        let may_overrun = spec.blocking && spec.attempts.timeout.is_some();
        let listener =
            || Arc::new(RecordAtOnce { job: Arc::clone(&self.job), tick, began: self.began }) as _;
        let execution = Execution {
            span: tracing::info_span!(target: log::TARGET, parent: None, "job", name = %site.name, %tick),
            lease_lost: lease_lost.clone(),
            stop_heard: Some(Arc::clone(&stop_heard)),
            listener: may_overrun.then(listener),
            ..Execution::new(spec.attempts)
        };
        let finished = execution.run(attempt, next_try).await.flatten();
        let fault = finished.result.as_ref().err();
        self.is_recorded = fault.is_some_and(|fault| fault.is_reported);
        let was_stopped = stop_heard.is_raised() || lease_lost.is_some_and(|lost| lost.is_raised());
        self.outcome = Some(match fault {
            Some(fault) => Outcome::of_fault(fault),
            None if was_stopped => Outcome::Stopped,
            None => Outcome::Succeeded,
        });
        finished
    }
}

impl<J: Owner> Drop for JobRun<J> {
    fn drop(&mut self) {
        let Definition { env, meters, member, .. } = self.job.definition();
        let (outcome, ended) =
            (self.outcome.take().unwrap_or_else(Outcome::cancelled), env.timer.clock.now());
        if self.is_metered {
            let status = match outcome {
                Outcome::Failed { kind, .. } => ("ERROR", kind),
                Outcome::Stopped => ("STOPPED", "none"),
                _ => ("SUCCESS", "none"),
            };
            meters.finished(status, self.began, ended);
        }
        let refusal = if let Outcome::Skipped(reason) = outcome { Some(reason) } else { None };
        let run = (!self.is_recorded)
            .then(|| finished_run(clock::to_date(self.begun.tick), self.began, ended, outcome));
        let event = Event::RunEnded { began: self.began.wall, run: self.begun, end: self.end };
        self.job.record(run, Some(event));
        if let Some((requester, reason)) = self.requester.take().zip(refusal) {
            let _ = requester.send(Err(reason));
        }
        if let (End::StoreAway, false, Some(member)) =
            (self.end, self.begun.is_on_request(), member)
        {
            member.wait_out_outage(Arc::clone(&self.job) as _);
        }
    }
}

fn finished_run(tick: DateTime<Utc>, began: Now, ended: Now, outcome: Outcome) -> Run {
    let duration = ended.monotonic - began.monotonic;
    Run { tick, started: clock::to_date(began.wall), duration, outcome }
}

/// This records the failure of a plain `fn` at its deadline. Until the function returns, the job still counts
/// as running and keeps its lock, so that no other run begins beside it.
struct RecordAtOnce<J> {
    job: Arc<J>,
    tick: DateTime<Utc>,
    began: Now,
}

impl<J: Owner> OverrunListener for RecordAtOnce<J> {
    fn overran(self: Arc<Self>, overrun: &Overrun) {
        let outcome = Outcome::of_fault(&Box::from(Cause::TimedOut(overrun.limit)));
        let now = self.job.definition().env.timer.clock.now();
        self.job.record(Some(finished_run(self.tick, self.began, now, outcome)), None);
        overrun.report();
    }
}
