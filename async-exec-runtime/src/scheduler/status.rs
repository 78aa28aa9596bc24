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
    /// Its name.
    pub name: String,
    /// Where it is defined.
    pub location: &'static Location<'static>,
    /// The name of its executor.
    pub executor: String,
    /// The name of its lock.
    pub lock: Option<String>,
    /// Its schedules, each with its next tick if that is known.
    pub schedules: Vec<(Schedule, Option<DateTime<Utc>>)>,
    /// Whether its ticks are being skipped on request.
    pub paused: bool,
    /// Whether it has a pause of this replica's own, from [`JobHandle::pause`](crate::JobHandle::pause).
    pub paused_here: bool,
    /// Whether the store has it paused on every replica.
    pub paused_everywhere: bool,
    /// When the current run began, or the earliest of several that overlap.
    pub running_since: Option<DateTime<Utc>>,
    /// For how long that run has been going.
    pub running_for: Duration,
    /// The limit of each attempt.
    pub timeout: Option<Duration>,
    /// The version and origin of its zones' rules, such as `2026f (bundled)`.
    pub zone_rules: String,
    /// For how long a tick has been due with no run beginning, here or on another replica.
    pub overdue: Duration,
    /// Whether a tick has been dropped here since a run last began, as a misfire or by a full executor.
    pub has_missed_tick: bool,
    /// Its last ten finished runs, newest first.
    pub recent: Vec<Run>,
    /// When a run last ended well.
    pub last_success: Option<DateTime<Utc>>,
    /// Finished runs, failures included. Retries belong to their run.
    pub runs: u64,
    /// Runs that returned `Err`, panicked, timed out or were cancelled.
    pub failures: u64,
    /// Due ticks that did not run.
    pub skips: BTreeMap<SkipReason, u64>,
}

impl JobStatus {
    /// The earliest next tick.
    pub fn next_run(&self) -> Option<DateTime<Utc>> {
        self.schedules.iter().filter_map(|(_, next)| *next).min()
    }

    /// How many ticks were skipped for this reason.
    pub fn skipped(&self, reason: SkipReason) -> u64 {
        self.skips.get(&reason).copied().unwrap_or(0)
    }
}
