//! The history of a locked job.
//!
//! A run is added in the step that takes the lock, and gets its outcome in the step that releases it.
//! So one with no outcome, whose token no longer holds the lock, has lost its replica.

use std::time::Duration;

use chrono::{DateTime, Utc};

use super::Lock;
use super::units::{Micros, date, duration};

/// Of one job.
pub(crate) const MOST_RUNS: usize = 100;

/// One run of a locked job, on any replica.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct JobRun {
    /// The tick that it ran for, or when it was asked for.
    pub tick: DateTime<Utc>,
    /// The [name](crate::Store::replica_name) of its replica.
    pub replica: String,
    /// When it took the lock, by the store's clock.
    pub started_at: DateTime<Utc>,
    /// How long it took, once it has ended.
    pub duration: Option<Duration>,
    /// How it stands.
    pub outcome: RunOutcome,
    /// Why it failed.
    pub error: Option<String>,
}

/// How a [`JobRun`] stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RunOutcome {
    /// It holds the lock.
    Running,
    /// It returned without an error.
    Succeeded,
    /// It returned an error, panicked, timed out or was cancelled.
    Failed,
    /// It was told to stop, and returned.
    Stopped,
    /// Its lock ran out with no word of its end: its replica died, or lost the store.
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
    /// `lock` is its lock, as it was read before the run was.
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
