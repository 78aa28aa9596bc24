//! Which ticks of a trigger are due, and which of them run.
//!
//! A tick is a `Duration` on its trigger's clock: since the Unix epoch on the wall clock, since
//! start-up on the monotonic one.

use std::time::Duration;

use crate::{Cron, Misfire, Overlap, SkipReason, Zone};

pub const LONGEST: Duration = crate::duration::LONGEST;

/// A lone tick later than this counts as missed.
pub const GRACE: Duration = Duration::from_secs(60);

/// The most runs of one job at once under [`Overlap::Allow`].
pub const MAX_OVERLAPPING_RUNS: usize = 64;

/// Ticks that do not depend on how the runs go.
#[derive(Clone, Copy, Debug)]
pub enum Series<'a> {
    Cron(&'a Cron, Zone),
    Every(Duration),
    /// The next tick, if there is one, is only known once this one has ended.
    Single,
}

/// Consecutive ticks of one series.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticks {
    pub first: Duration,
    pub last: Duration,
    pub count: u64,
}

impl Ticks {
    pub fn one(tick: Duration) -> Self {
        Self { first: tick, last: tick, count: 1 }
    }
}

/// Returns the first multiple of `period` after `time`.
pub fn next_multiple(period: Duration, time: Duration) -> Duration {
    time + period - Duration::from_nanos_u128(time.as_nanos() % period.as_nanos())
}

impl Series<'_> {
    pub fn after(self, tick: Duration) -> Option<Duration> {
        match self {
            Self::Cron(cron, zone) => {
                let next = cron.next_second(tick.as_secs() as i64, |at| zone.offset_at(at))?;
                Some(Duration::from_secs(next as u64))
            }
            Self::Every(period) => tick.checked_add(period),
            Self::Single => None,
        }
    }

    /// Returns the first tick after a time on the wall clock. A fixed rate ticks at the multiples of its period.
    pub fn first_after(self, time: Duration) -> Option<Duration> {
        match self {
            Self::Every(period) => Some(next_multiple(period, time)),
            series => series.after(time),
        }
    }

    /// Returns the ticks from `first`, which must be a tick, up to `now`.
    pub fn due(self, first: Duration, now: Duration) -> Ticks {
        let now = now.max(first);
        match self {
            Self::Cron(cron, zone) => {
                let (from, until) = (first.as_secs() as i64, now.as_secs() as i64);
                let (count, last) = cron.count_ticks(from, until, |at| zone.offset_at(at));
                Ticks { first, last: Duration::from_secs(last as u64), count }
            }
            Self::Every(period) => {
                let periods = (now - first).as_nanos() / period.as_nanos();
                let last = first + Duration::from_nanos_u128(periods * period.as_nanos());
                Ticks { first, last, count: periods as u64 + 1 }
            }
            Self::Single => Ticks::one(first),
        }
    }
}

impl Overlap {
    /// Returns whether one more run may start while `running` are going.
    #[doc(hidden)]
    pub fn has_room(self, running: usize) -> bool {
        running < self.room()
    }

    #[doc(hidden)]
    pub fn room(self) -> usize {
        if self == Self::Allow { MAX_OVERLAPPING_RUNS } else { 1 }
    }
}

/// The ticks of one trigger that wait for a run to begin. They are consecutive, so the memory
/// needed does not depend on their number.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backlog {
    ticks: Option<Ticks>,
    /// A tick after these was skipped, so no later one can join them.
    sealed: bool,
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.ticks.is_none()
    }

    pub fn oldest(&self) -> Option<Duration> {
        self.ticks.map(|ticks| ticks.first)
    }

    /// Takes in ticks that have come due, the last of them `late` ago, while `running` runs of the
    /// job are going. Returns how many ticks, old or new, will now never run, and why.
    pub fn offer(
        &mut self,
        due: Ticks,
        late: Duration,
        running: usize,
        overlap: Overlap,
        misfire: Misfire,
    ) -> (u64, SkipReason) {
        let busy = !overlap.has_room(running);
        self.sealed &= self.ticks.is_some() && misfire == Misfire::CatchUp;
        if self.sealed || (busy && overlap != Overlap::Queue) {
            self.sealed = self.ticks.is_some();
            return (due.count, SkipReason::Overlap);
        }
        if let (Some(held), Misfire::CatchUp) = (&mut self.ticks, misfire) {
            (held.last, held.count) = (due.last, held.count + due.count);
            return (0, SkipReason::Misfire);
        }
        let kept = match misfire {
            Misfire::CatchUp => Some(due),
            Misfire::Skip if busy || due.count > 1 || late > GRACE => None,
            Misfire::Skip | Misfire::RunOnce => Some(Ticks::one(due.last)),
        };
        let dropped = self.clear() + due.count - kept.map_or(0, |ticks| ticks.count);
        self.ticks = kept;
        (dropped, SkipReason::Misfire)
    }

    /// Takes the oldest tick.
    pub fn pop(&mut self, series: Series<'_>) -> Option<Duration> {
        let held = self.ticks.take()?;
        if held.count > 1 {
            self.ticks = series.after(held.first).map(|first| Ticks {
                first,
                count: held.count - 1,
                ..held
            });
        }
        Some(held.first)
    }

    /// Undoes a [`pop`](Self::pop). Returns how many ticks will now never run.
    pub fn put_back(&mut self, tick: Duration, series: Series<'_>, misfire: Misfire) -> u64 {
        match &mut self.ticks {
            None => self.ticks = Some(Ticks::one(tick)),
            Some(held) if misfire == Misfire::CatchUp && series.after(tick) == Some(held.first) => {
                (held.first, held.count) = (tick, held.count + 1);
            }
            Some(_) => return 1,
        }
        0
    }

    /// Drops every tick, and returns their number.
    pub fn clear(&mut self) -> u64 {
        self.ticks.take().map_or(0, |ticks| ticks.count)
    }
}
