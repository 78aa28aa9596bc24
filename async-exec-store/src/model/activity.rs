//! What workers have done in the last hours.

use std::time::Duration;

use chrono::{DateTime, Utc};

use super::units::{Micros, date, duration};

/// What all replicas have done with the tasks of one name in five minutes. From
/// [`Store::activity`](crate::Store::activity).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Activity {
    /// The time at which the period began.
    pub since: DateTime<Utc>,
    /// How many tasks have succeeded.
    pub done: u64,
    /// How many attempts have failed.
    pub failed: u64,
    /// The longest that a task was due before it started.
    pub longest_wait: Duration,
}

impl Activity {
    /// The length of each period.
    pub const PERIOD: Duration = Duration::from_secs(5 * 60);
    /// For how long a period is kept.
    pub const KEPT_FOR: Duration = Duration::from_secs(12 * 3600);
}

/// The third migration describes each column.
#[derive(Clone, Default)]
pub(crate) struct ActivityRow {
    pub(crate) since: Micros,
    pub(crate) name: String,
    pub(crate) done: i64,
    pub(crate) failed: i64,
    pub(crate) longest_wait: Micros,
}

impl ActivityRow {
    pub(crate) fn add(&mut self, other: &Self) {
        self.done += other.done;
        self.failed += other.failed;
        self.longest_wait = self.longest_wait.max(other.longest_wait);
    }

    pub(crate) fn to_public(&self) -> Activity {
        Activity {
            since: date(self.since),
            done: self.done.unsigned_abs(),
            failed: self.failed.unsigned_abs(),
            longest_wait: duration(self.longest_wait),
        }
    }
}
