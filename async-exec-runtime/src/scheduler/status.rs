use std::collections::BTreeMap;
use std::fmt;
use std::panic::Location;
use std::process::{ExitCode, Termination};
use std::time::Duration;

use async_exec_core::SkipReason;
use chrono::{DateTime, Utc};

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

/// One run of a job. Returned from `main`, it exits with 0 if the run succeeded or another replica
/// held its lock, and with 1 otherwise.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use = "the run may have failed; return it from `main`, or look at its `outcome`"]
pub struct Run {
    /// The time for which it was due.
    pub tick: DateTime<Utc>,
    /// When it began.
    pub started: DateTime<Utc>,
    /// How long it took, retries included.
    pub duration: Duration,
    /// How it ended.
    pub outcome: Outcome,
}

/// How a run ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// The body returned `()` or `Ok`.
    Succeeded,
    /// It returned `Err`, panicked, timed out or was cancelled.
    #[non_exhaustive]
    Failed {
        /// The name of the error's type, or `panic`, `timeout` or `cancelled`.
        kind: &'static str,
        /// What happened, with its causes, cut to 2,000 bytes.
        message: String,
    },
    /// It returned `()` or `Ok`, but had heard of a shutdown through `should_stop` or
    /// `stop_requested`, or had lost its lock. Its work may be unfinished.
    Stopped,
    /// It never began. Only [`Builder::run_job`](crate::Builder::run_job) returns this.
    Skipped(SkipReason),
}

impl Run {
    /// The exit status that stands for it.
    pub fn exit_code(&self) -> ExitCode {
        match self.outcome {
            Outcome::Succeeded | Outcome::Skipped(SkipReason::Locked) => ExitCode::SUCCESS,
            _ => ExitCode::FAILURE,
        }
    }
}

impl Termination for Run {
    fn report(self) -> ExitCode {
        self.exit_code()
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Succeeded => f.write_str("succeeded"),
            Self::Stopped => f.write_str("stopped"),
            Self::Failed { message, .. } => write!(f, "failed: {message}"),
            Self::Skipped(reason) => write!(f, "skipped: {reason}"),
        }
    }
}
