//! One run of a job, and how it ended.

use std::fmt;
use std::process::{ExitCode, Termination};
use std::time::Duration;

use async_exec_core::SkipReason;
use chrono::{DateTime, Utc};

use crate::report::{Cause, Fault, shortened};

/// One run of a job. Returned from `main`, it exits with 0 if the run succeeded or another replica
/// held its lock, and with 1 otherwise.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use = "the run may have failed; return it from `main`, or look at its `outcome`"]
pub struct Run {
    /// The time for which the run was due.
    pub tick: DateTime<Utc>,
    /// The time at which the run began.
    pub started: DateTime<Utc>,
    /// The time that the run took, retries included.
    pub duration: Duration,
    /// The outcome of the run.
    pub outcome: Outcome,
}

/// How a run ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// The body returned `()` or `Ok`.
    Succeeded,
    /// The body returned `Err`, panicked, timed out or was cancelled.
    #[non_exhaustive]
    Failed {
        /// The name of the error's type, or `panic`, `timeout` or `cancelled`.
        kind: &'static str,
        /// What happened, with its causes, cut to 2,000 bytes.
        message: String,
    },
    /// The body returned `()` or `Ok`, but had heard of a shutdown through `should_stop` or
    /// `stop_requested`, or had lost its lock. Its work may be unfinished.
    Stopped,
    /// The run never began. Only [`Builder::run_job`](crate::Builder::run_job) returns this.
    Skipped(SkipReason),
}

impl Outcome {
    pub(super) fn of_fault(fault: &Fault) -> Self {
        Self::Failed { kind: fault.type_name(), message: shortened(fault.message()) }
    }

    pub(super) fn cancelled() -> Self {
        Self::of_fault(&Box::from(Cause::BY_SHUTDOWN))
    }
}

impl Run {
    /// Returns the exit status that stands for this run's outcome.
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
