//! Telling of skipped ticks. Subscribers, recorders and the error handler are user code, which
//! must stay off the timer, so one Tokio task at a time reports a job's skips.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_exec_core::SkipReason;

use super::scheduled::Scheduled;
use crate::executor::FULL;
use crate::report::log::{TARGET, Throttle};

/// Counts, so that it stays small however long Tokio is blocked.
#[derive(Default)]
pub(super) struct UnreportedSkips {
    pub(super) skips: BTreeMap<SkipReason, u64>,
    /// Runs that a full executor refused.
    pub(super) rejections: u64,
    has_reporter: bool,
    warnings: Throttle,
}

impl UnreportedSkips {
    pub(super) fn needs_a_reporter(&mut self) -> bool {
        (!self.skips.is_empty() || self.rejections > 0)
            && !std::mem::replace(&mut self.has_reporter, true)
    }
}

fn is_routine(reason: SkipReason) -> bool {
    matches!(reason, SkipReason::Locked | SkipReason::Paused | SkipReason::Stopped)
}

impl Scheduled {
    pub(super) async fn report_skips(self: Arc<Self>) {
        let (skips, rejections, warning) = {
            let unreported = &mut self.state.lock().unreported;
            unreported.has_reporter = false;
            let is_notable = !unreported.skips.keys().copied().all(is_routine);
            let warning = is_notable.then(|| unreported.warnings.pass()).flatten();
            (
                std::mem::take(&mut unreported.skips),
                std::mem::take(&mut unreported.rejections),
                warning,
            )
        };
        (0..rejections).for_each(|_| self.env.reporter.report(self.failure(FULL)));
        let job = &self.spec.name;
        for (reason, count) in skips {
            self.meters.skipped(reason, count);
            match warning.as_ref().filter(|_| !is_routine(reason)) {
                Some(more) => {
                    tracing::warn!(target: TARGET, job, count, %reason, "ticks skipped{more}");
                }
                None => tracing::debug!(target: TARGET, job, count, %reason, "ticks skipped"),
            }
        }
    }
}
