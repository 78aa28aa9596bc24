//! Telling of skipped ticks. Subscribers, recorders and the error handler are user code, which
//! must stay off the timer, so one Tokio task at a time carries a job's news.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_exec_core::SkipReason;

use super::scheduled::Scheduled;
use crate::executor::overload::FULL;
use crate::log::{TARGET, Throttle};

/// Counts, so that it stays small however long Tokio is blocked.
#[derive(Default)]
pub(super) struct News {
    pub(super) skips: BTreeMap<SkipReason, u64>,
    /// Runs that a full executor refused.
    pub(super) rejections: u64,
    has_herald: bool,
    warnings: Throttle,
}

impl News {
    pub(super) fn needs_a_herald(&mut self) -> bool {
        (!self.skips.is_empty() || self.rejections > 0)
            && !std::mem::replace(&mut self.has_herald, true)
    }
}

fn is_routine(reason: SkipReason) -> bool {
    matches!(reason, SkipReason::Locked | SkipReason::Paused | SkipReason::Stopped)
}

impl Scheduled {
    pub(super) async fn announce(self: Arc<Self>) {
        let (skips, rejections, warning) = {
            let news = &mut self.state.lock().news;
            news.has_herald = false;
            let is_notable = !news.skips.keys().copied().all(is_routine);
            let warning = is_notable.then(|| news.warnings.pass()).flatten();
            (std::mem::take(&mut news.skips), std::mem::take(&mut news.rejections), warning)
        };
        (0..rejections).for_each(|_| self.env.report(self.failure(FULL)));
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
