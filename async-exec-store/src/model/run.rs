//! The history of a locked job.
//!
//! A run is added in the step that takes the lock, and gets its outcome in the step that releases it.
//! So one with no outcome, whose token no longer holds the lock, has lost its replica.

use std::time::Duration;

use chrono::{DateTime, Utc};

use super::Lock;
use super::units::{Micros, date, duration};

/// A job keeps this many runs.
pub(crate) const MOST_RUNS: usize = 100;

/// One run of a locked job, on any replica.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct JobRun {
    /// The tick that the run was for, or the time at which the run was asked for.
    pub tick: DateTime<Utc>,
    /// The [name](crate::Store::replica_name) of the run's replica.
    pub replica: String,
    /// The time at which the run took the lock, by the store's clock.
    pub started_at: DateTime<Utc>,
    /// The run's duration, once it has ended.
    pub duration: Option<Duration>,
    /// The run's outcome so far.
    pub outcome: RunOutcome,
    /// The message that says why the run failed.
    pub error: Option<String>,
}

/// How a [`JobRun`] stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RunOutcome {
    /// The run holds the lock.
    Running,
    /// The run returned without an error.
    Succeeded,
    /// The run returned an error, panicked, timed out or was cancelled.
    Failed,
    /// The run was told to stop, and returned.
    Stopped,
    /// The run's lock ran out with no word of its end: its replica died, or lost the store.
    Lost,
}

#[derive(Clone, Default)]
pub(crate) struct StoredRun {
    pub(crate) lock_name: String,
    pub(crate) token: String,
    pub(crate) tick: Micros,
    pub(crate) replica: String,
    pub(crate) started_at: Micros,
    pub(crate) ended_at: Option<Micros>,
    pub(crate) outcome: Option<String>,
    pub(crate) error: Option<String>,
}

impl StoredRun {
    /// `lock` is the run's lock, as it was read before the run was.
    pub(crate) fn into_public(self, lock: Option<&Lock>) -> JobRun {
        let has_lost = |lock: &Lock| {
            self.started_at < lock.now && !(lock.holder == self.token && lock.is_held())
        };
        let outcome = match self.outcome.as_deref() {
            Some("succeeded") => RunOutcome::Succeeded,
            Some("stopped") => RunOutcome::Stopped,
            Some(_) => RunOutcome::Failed,
            None if lock.is_some_and(has_lost) => RunOutcome::Lost,
            None => RunOutcome::Running,
        };
        JobRun {
            tick: date(self.tick),
            replica: self.replica,
            started_at: date(self.started_at),
            duration: self.ended_at.map(|at| duration(at - self.started_at)),
            outcome,
            error: self.error.filter(|_| outcome == RunOutcome::Failed),
        }
    }
}
