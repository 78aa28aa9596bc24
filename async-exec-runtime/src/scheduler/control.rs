use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_exec_core::{Overlap, SkipReason};

use super::schedule::Schedule;
use super::scheduled::Scheduled;
use super::status::{JobStatus, Outcome, Run};
use super::trigger::Trigger;
use crate::report::ControlError;
use crate::time::clock;

/// Inspects and controls one job on this replica. Cheap to clone; dropping it changes nothing.
#[derive(Clone)]
pub struct JobHandle(pub(crate) Arc<Scheduled>);

impl JobHandle {
    /// The job's name.
    pub fn name(&self) -> &str {
        &self.0.spec.name
    }

    /// Its schedules, last runs and counts.
    pub fn status(&self) -> JobStatus {
        let job = &self.0;
        if job.state.lock().prepared.as_ref().is_some_and(|(run, _)| run.has_begun()) {
            job.update(|_, _| ());
        }
        let state = job.state.lock();
        let now = job.env.timer.clock.now();
        let next = |trigger: &Trigger| Some(now.date_of(trigger.axis, trigger.planned?.tick));
        JobStatus {
            name: job.spec.name.clone(),
            location: job.spec.location,
            executor: job.executor.name.to_string(),
            lock: job.spec.lock.clone(),
            schedules: state
                .triggers
                .iter()
                .map(|trigger| (trigger.schedule.clone(), next(trigger)))
                .collect(),
            paused: state.paused,
            paused_here: state.paused_here,
            paused_everywhere: state.paused_everywhere,
            running_since: state.running.first().copied(),
            running_for: state
                .running
                .first()
                .map_or(Duration::ZERO, |&since| now.wall.saturating_sub(clock::from_date(since))),
            timeout: job.spec.attempts.timeout,
            zone_rules: job.zone_rules.to_string(),
            overdue: state.overdue_since.map_or(Duration::ZERO, |since| now.monotonic - since),
            has_missed_tick: state.has_missed_tick,
            recent: state.recent.iter().cloned().collect(),
            last_success: state.last_success,
            runs: state.runs,
            failures: state.failures,
            skips: state.skips.clone(),
        }
    }

    /// Skips its ticks until [`resume`](Self::resume), so no burst follows. A run that has begun
    /// goes on, and a one-off run waits.
    pub fn pause(&self) {
        self.set_paused(true);
    }

    /// Goes on with its next tick, unless the store has it paused on every replica.
    pub fn resume(&self) {
        self.set_paused(false);
    }

    fn set_paused(&self, paused: bool) {
        self.0.update(|state, now| {
            state.paused_here = paused;
            self.0.pauses.iter().for_each(|pauses| pauses.note_own(self.name(), paused));
            self.0.apply_pause(state, now);
        });
    }

    /// Asks for a run outside the schedule, even while paused. It obeys the job's lock, and the
    /// overlap policy of its first schedule.
    ///
    /// # Errors
    ///
    /// The job is running and skips overlaps, such a run already waits, or the job has stopped.
    pub fn run_now(&self) -> Result<(), ControlError> {
        self.0.run_now()
    }

    /// Does the same, and waits until that run has begun.
    ///
    /// # Errors
    ///
    /// As for [`run_now`](Self::run_now). Or its lock is held, the store is unreachable, or its executor is full.
    ///
    /// # Cancel safety
    ///
    /// Once the future has been polled, the request stands even if it is dropped.
    pub async fn start_run(&self) -> Result<(), ControlError> {
        let (requester, answer) = tokio::sync::oneshot::channel();
        self.0.request_run(Some(requester))?;
        answer.await.unwrap_or(Err(SkipReason::Stopped)).map_err(|reason| {
            self.0.refusal(match reason {
                SkipReason::Locked => "another run holds its lock",
                SkipReason::StoreUnreachable => "its lock could not be taken in the store",
                SkipReason::Rejected => "its executor is full",
                _ => "it has stopped",
            })
        })
    }

    /// Replaces all its schedules with this one, counted from now. A run that has begun goes on,
    /// and stands for the first run of a fixed rate or delay.
    ///
    /// # Errors
    ///
    /// The schedule is faulty, or the job has stopped. The old schedules stay.
    pub fn reschedule(&self, mut schedule: Schedule) -> Result<(), ControlError> {
        let job = &self.0;
        let locked = job.spec.lock.is_some();
        schedule.settle(locked, &job.zone_rules).map_err(|why| job.refusal(&why))?;
        let outline = job.spec.outline_with(std::slice::from_ref(&schedule));
        let mut trigger = Trigger::new(schedule, locked);
        // The old schedules may hold the user's closure, so they are dropped outside the lock.
        let _old = job.update(|state, now| {
            if state.stopped {
                return Err(job.refusal("it has stopped"));
            }
            state.skip_backlogs(SkipReason::Stopped, |_| true);
            state.end_schedules(now);
            match (job.ticking, state.running.is_empty()) {
                (true, true) => trigger.plan_first(now),
                (true, false) => trigger.plan_first_after_run(now),
                (false, _) => trigger.plan(None),
            }
            state.epoch += 1;
            job.pauses
                .iter()
                .for_each(|pauses| pauses.note_outline(&job.spec, Some(outline.clone())));
            let old = std::mem::replace(&mut state.triggers, smallvec::smallvec![trigger]);
            job.declare(state, now.wall);
            Ok(old)
        })?;
        Ok(())
    }

    /// Stops the job for good, and frees its name. A run that has begun goes on.
    pub fn remove(&self) {
        self.0.update(|state, now| {
            if !std::mem::replace(&mut state.stopped, true) {
                self.0.declare(state, now.wall);
                self.0.pauses.iter().for_each(|pauses| pauses.note_outline(&self.0.spec, None));
            }
            state.skip_waiting(SkipReason::Stopped);
            if state.paused_here {
                self.0.pauses.iter().for_each(|pauses| pauses.note_own(self.name(), false));
            }
        });
        if let Some(scheduler) = self.0.scheduler.upgrade() {
            scheduler.forget(&self.0);
        }
        self.0.release();
    }
}

impl Scheduled {
    pub(crate) fn run_now(self: &Arc<Self>) -> Result<(), ControlError> {
        self.request_run(None)
    }

    fn request_run(
        self: &Arc<Self>,
        requester: Option<super::state::Requester>,
    ) -> Result<(), ControlError> {
        let refused = self.update(|state, now| {
            let overlap = state.overlap_on_request();
            let busy = !overlap.has_room(state.running.len() + usize::from(state.dispatched));
            if state.stopped {
                Some("it has stopped")
            } else if state.requested.is_some() {
                Some("a run on request is already waiting")
            } else if busy && overlap != Overlap::Queue {
                Some("it is running, and does not overlap")
            } else {
                state.requested = Some(clock::to_date(now.wall));
                state.requester = requester;
                None
            }
        });
        refused.map_or(Ok(()), |why| Err(self.refusal(why)))
    }

    /// What became of the one run that `Builder::run_job` asked for.
    pub(crate) fn last_tick_result(&self) -> Run {
        let state = self.state.lock();
        state.recent.front().cloned().unwrap_or_else(|| {
            let now = clock::to_date(self.env.timer.clock.now().wall);
            let reason = state.skips.keys().next().copied().unwrap_or(SkipReason::Stopped);
            Run {
                tick: now,
                started: now,
                duration: Duration::ZERO,
                outcome: Outcome::Skipped(reason),
            }
        })
    }

    fn refusal(&self, why: &str) -> ControlError {
        ControlError::invalid(format!("job `{}`: {why}", self.spec.name))
    }
}

impl fmt::Debug for JobHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JobHandle").field(&self.name()).finish()
    }
}
