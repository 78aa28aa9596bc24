use std::collections::BTreeMap;
use std::panic::Location;
use std::time::Duration;

use async_exec_core::SkipReason;
use chrono::{DateTime, Utc};

use super::outcome::Run;
use super::schedule::Schedule;

/// A job as it stands.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JobStatus {
    /// The name of the job.
    pub name: String,
    /// The place in the source where the job is defined.
    pub location: &'static Location<'static>,
    /// The name of its executor.
    pub executor: String,
    /// The name of its lock.
    pub lock: Option<String>,
    /// Its schedules, each with its next tick if that is known.
    pub schedules: Vec<(Schedule, Option<DateTime<Utc>>)>,
    /// The job's ticks are being skipped on request.
    pub paused: bool,
    /// The job is paused on this replica, by [`JobHandle::pause`](crate::JobHandle::pause).
    pub paused_here: bool,
    /// The store has the job paused on every replica.
    pub paused_everywhere: bool,
    /// The time at which the current run began, or the earliest of several that overlap.
    pub running_since: Option<DateTime<Utc>>,
    /// The time for which the current run has been going.
    pub running_for: Duration,
    /// The limit of each attempt.
    pub timeout: Option<Duration>,
    /// The version and origin of its zones' rules, such as `2026f (bundled)`.
    pub zone_rules: String,
    /// The time for which a tick has been due with no run beginning, here or on another replica.
    pub overdue: Duration,
    /// A tick has been dropped here since a run last began, as a misfire or by a full executor.
    pub has_missed_tick: bool,
    /// Its last ten finished runs, newest first.
    pub recent: Vec<Run>,
    /// The time at which a run last succeeded.
    pub last_success: Option<DateTime<Utc>>,
    /// The number of finished runs, failures included. Retries belong to their run.
    pub runs: u64,
    /// The number of runs that returned `Err`, panicked, timed out or were cancelled.
    pub failures: u64,
    /// The number of due ticks that did not run, for each reason.
    pub skips: BTreeMap<SkipReason, u64>,
}

impl JobStatus {
    /// Returns the earliest next tick.
    pub fn next_run(&self) -> Option<DateTime<Utc>> {
        self.schedules.iter().filter_map(|(_, next)| *next).min()
    }

    /// Returns how many ticks were skipped for this reason.
    pub fn skipped(&self, reason: SkipReason) -> u64 {
        self.skips.get(&reason).copied().unwrap_or(0)
    }
}
