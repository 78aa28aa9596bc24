//! What a job remembers of its runs and its skipped ticks.

use std::collections::{BTreeMap, VecDeque};

use async_exec_core::SkipReason;
use chrono::{DateTime, Utc};

use super::outcome::{Outcome, Run};
use crate::report::log::{TARGET, Throttle};
use crate::report::meters::JobMeters;

const REMEMBERED_RUNS: usize = 10;

#[derive(Default)]
pub(super) struct History {
    /// The latest run is first.
    pub(super) recent: VecDeque<Run>,
    pub(super) last_success: Option<DateTime<Utc>>,
    pub(super) runs: u64,
    pub(super) failures: u64,
    pub(super) skips: BTreeMap<SkipReason, u64>,
    pub(super) has_missed_tick: bool,
    /// These are counts, so that they stay small however long Tokio is blocked.
    unreported: SkipReport,
    has_reporter: bool,
    warnings: Throttle,
}

/// Subscribers, recorders and the error handler are user code, which must stay off the timer's thread. So
/// one Tokio task at a time takes this from the job and tells them.
#[derive(Default)]
pub(super) struct SkipReport {
    skips: BTreeMap<SkipReason, u64>,
    /// A full executor has refused this many runs.
    pub(super) rejections: u64,
    /// This is the end of a warning, if one may be logged now.
    warning: Option<String>,
}

impl History {
    pub(super) fn skip(&mut self, count: u64, reason: SkipReason) {
        self.has_missed_tick |= matches!(reason, SkipReason::Misfire | SkipReason::Rejected);
        *self.skips.entry(reason).or_default() += count;
        *self.unreported.skips.entry(reason).or_default() += count;
    }

    pub(super) fn count_rejection(&mut self) {
        self.unreported.rejections += 1;
    }

    pub(super) fn record(&mut self, run: Run, ended: DateTime<Utc>) {
        match run.outcome {
            Outcome::Skipped(reason) => return self.skip(1, reason),
            Outcome::Succeeded => self.last_success = Some(ended),
            Outcome::Stopped => {}
            Outcome::Failed { .. } => self.failures += 1,
        }
        self.runs += 1;
        self.recent.truncate(REMEMBERED_RUNS - 1);
        self.recent.reserve_exact(REMEMBERED_RUNS - self.recent.len());
        self.recent.push_front(run);
    }

    /// Returns true once for each time that [`take_report`](Self::take_report) must be called.
    pub(super) fn needs_a_reporter(&mut self) -> bool {
        (!self.unreported.skips.is_empty() || self.unreported.rejections > 0)
            && !std::mem::replace(&mut self.has_reporter, true)
    }

    pub(super) fn take_report(&mut self) -> SkipReport {
        self.has_reporter = false;
        let is_notable = !self.unreported.skips.keys().copied().all(is_routine);
        let warning = is_notable.then(|| self.warnings.pass()).flatten();
        SkipReport { warning, ..std::mem::take(&mut self.unreported) }
    }
}

fn is_routine(reason: SkipReason) -> bool {
    matches!(reason, SkipReason::Locked | SkipReason::Paused | SkipReason::Stopped)
}

impl SkipReport {
    pub(super) fn publish(self, job: &str, meters: &JobMeters) {
        for (reason, count) in self.skips {
            meters.skipped(reason, count);
            match self.warning.as_ref().filter(|_| !is_routine(reason)) {
                Some(more) => {
                    tracing::warn!(target: TARGET, job, count, %reason, "ticks skipped{more}")
                }
                None => tracing::debug!(target: TARGET, job, count, %reason, "ticks skipped"),
            }
        }
    }
}
