//! How much has happened just now.

use std::time::Duration;

use tokio::time::Instant;

/// A task is prefetched only if it should start within this.
pub(super) const MOMENT: Duration = Duration::from_millis(100);

/// Counts events, and tells how many fall in one moment.
#[derive(Clone, Default)]
pub(super) struct Pace {
    since: Option<Instant>,
    current: usize,
    previous: usize,
}

impl Pace {
    pub(super) fn add(&mut self, count: usize, now: Instant) {
        let age = self.since.map_or(Duration::MAX, |since| now.duration_since(since));
        if age >= MOMENT {
            let previous = if age < MOMENT * 2 { self.current } else { 0 };
            *self = Self { since: Some(now), current: 0, previous };
        }
        self.current += count;
    }

    pub(super) fn per_moment(&mut self, now: Instant) -> usize {
        self.add(0, now);
        self.current.max(self.previous)
    }
}

/// The pace of an executor, from its count of completed tasks.
#[derive(Default)]
pub(super) struct Turnover {
    last_sample: Option<(Instant, u64)>,
    pace: Pace,
}

impl Turnover {
    pub(super) fn per_moment(&mut self, completed: u64, now: Instant) -> usize {
        let last_sample = self.last_sample.replace((now, completed));
        if let Some((_, before)) = last_sample.filter(|(at, _)| now.duration_since(*at) < MOMENT) {
            self.pace.add((completed - before) as usize, now);
        }
        self.pace.per_moment(now)
    }
}
