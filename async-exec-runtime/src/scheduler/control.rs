use std::fmt;
use std::sync::Arc;

use async_exec_core::SkipReason;

use super::schedule::Schedule;
use super::scheduled::Scheduled;
use super::status::JobStatus;
use crate::report::ControlError;

/// Inspects and controls one job on this replica. It is cheap to clone, and dropping it changes nothing.
#[derive(Clone)]
pub struct JobHandle(pub(crate) Arc<Scheduled>);

impl JobHandle {
    /// Returns the job's name.
    pub fn name(&self) -> &str {
        &self.0.definition.spec.name
    }

    /// Returns the job's schedules, last runs and counts.
    pub fn status(&self) -> JobStatus {
        self.0.status()
    }

    /// Skips the job's ticks until [`resume`](Self::resume), so no burst follows. A run that has
    /// begun goes on, and a one-off run waits.
    pub fn pause(&self) {
        self.0.set_paused(true);
    }

    /// Goes on with the job's next tick, unless the store has the job paused on every replica.
    pub fn resume(&self) {
        self.0.set_paused(false);
    }

    /// Asks for a run outside the schedule, even while paused. It obeys the job's lock, and the
    /// overlap policy of its first schedule.
    ///
    /// # Errors
    ///
    /// The job is running and skips overlaps, such a run already waits, or the job has stopped.
    pub fn run_now(&self) -> Result<(), ControlError> {
        self.0.request_run(None)
    }

    /// Asks for a run as [`run_now`](Self::run_now) does, and waits until that run has begun.
    ///
    /// # Errors
    ///
    /// Fails as [`run_now`](Self::run_now) does, or on a held lock, an unreachable store or a full executor.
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
                SkipReason::Paused => "it is paused",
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
    pub fn reschedule(&self, schedule: Schedule) -> Result<(), ControlError> {
        self.0.reschedule(schedule)
    }

    /// Stops the job for good, and frees its name. A run that has begun goes on.
    pub fn remove(&self) {
        self.0.remove();
    }
}

impl fmt::Debug for JobHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JobHandle").field(&self.name()).finish()
    }
}
