//! `cluster_limit` and `rate_limit`: what a worker must know of them, and what it may then claim.

use std::time::Duration;

use async_exec_runtime::spi::Admission;
use serde::Serialize;

use super::units::Micros;
use super::{Position, QueueId, QueuedTask};

#[cfg_attr(
    not(any(feature = "postgres", feature = "mysql")),
    allow(dead_code, reason = "only a server has dead rows to pass")
)]
pub(crate) struct UsageRequest<'a> {
    pub(crate) name: &'a str,
    pub(crate) is_keyed: bool,
    /// This many tasks are read from the front of the queue of calls with a priority.
    pub(crate) with_priority: usize,
    /// This many are read from the queue of calls without a priority, beginning at `from`.
    pub(crate) oldest: usize,
    pub(crate) from: Position,
    /// This many are read from the back of that queue, among the tasks that came due after `since`.
    pub(crate) newest: usize,
    pub(crate) since: Micros,
}

impl UsageRequest<'_> {
    pub(crate) fn queue(&self, has_priority: bool) -> QueueId {
        QueueId { name: self.name.to_owned(), is_keyed: self.is_keyed, has_priority }
    }
}

pub(crate) struct Usage {
    pub(crate) now: Micros,
    /// The revision is read first, and each claim under the name's limits raises it. There is none before the first.
    pub(crate) revision: Option<i64>,
    pub(crate) running: Vec<QueuedTask>,
    /// Some task's time has come, and it is not in its queue yet.
    pub(crate) has_unpromoted: bool,
    pub(crate) with_priority: Vec<QueuedTask>,
    pub(crate) oldest: Vec<QueuedTask>,
    /// The newest task is first.
    pub(crate) newest: Vec<QueuedTask>,
}

/// Limit keys that have a task in a queue, in order.
pub(crate) struct KeyPage {
    pub(crate) keys: Vec<String>,
    pub(crate) is_last: bool,
}

/// Asks for the first `count` tasks of a key in each queue. Those without a priority begin at a place.
#[derive(Serialize)]
pub(crate) struct KeyRequest<'a> {
    pub(crate) limit_key: &'a str,
    pub(crate) count: usize,
    pub(crate) due_at: Micros,
    pub(crate) id: i64,
}

/// The starts that count against a rate. A rate that is not by key has them under the empty one.
pub(crate) struct Starts {
    pub(crate) limit_key: String,
    pub(crate) count: usize,
    /// The first of the starts leaves the window at this time.
    pub(crate) free_at: Micros,
}

/// Claims those of these tasks that are still in their queue, if the revision has not changed, and raises it.
pub(crate) struct LimitedClaim<'a> {
    pub(crate) name: &'a str,
    pub(crate) revision: i64,
    pub(crate) ids: &'a [i64],
    pub(crate) token: i64,
    pub(crate) replica: &'a str,
    pub(crate) lease: Duration,
    pub(crate) is_prefetch: bool,
    /// With a rate, each task counts as a start for this long.
    pub(crate) counts_for: Option<Duration>,
    pub(crate) is_by_key: bool,
}

/// Returns how many more may start, if this many are running and this many have started within the window.
pub(crate) fn room_under(limits: Admission, running: usize, started: usize) -> usize {
    let at_once = limits.cluster_limit.map(|limit| limit.saturating_sub(running));
    let in_window = limits.rate_limit.map(|rate| rate.starts.saturating_sub(started));
    at_once.into_iter().chain(in_window).min().unwrap_or(usize::MAX)
}
