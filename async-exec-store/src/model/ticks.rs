//! The ticks of one job that have been claimed.
//!
//! The latest alone would not do: a replica whose clock is ahead would make the others drop the
//! ticks in between. So they are a set, stored as `first-last,tick,tick`. To keep it bounded, old
//! neighbours are merged into a range, and a tick inside a range counts as claimed. A very late
//! tick may therefore be refused, but none is ever granted twice.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::units::Micros;
use super::{Result, StoreError};

const MAX_RANGES: usize = 128;

/// The ranges are disjoint, inclusive and in order.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub(super) struct Ticks(Vec<(Micros, Micros)>);

impl Ticks {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let ranges = text.split_terminator(',').map(|range| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            Some((first.parse().ok()?, last.parse().ok()?))
        });
        let ranges = ranges.collect::<Option<_>>();
        ranges
            .map(Self)
            .ok_or_else(|| StoreError::refused("the lock's stored `ticks` are malformed"))
    }

    pub(super) fn latest(&self) -> Option<Micros> {
        self.0.last().map(|&(_, last)| last)
    }

    /// Returns where the tick would go, unless it is claimed.
    fn place(&self, tick: Micros) -> Option<usize> {
        let at = self.0.partition_point(|&(_, last)| last < tick);
        self.0.get(at).is_none_or(|&(first, _)| tick < first).then_some(at)
    }

    pub(super) fn contains(&self, tick: Micros) -> bool {
        self.place(tick).is_none()
    }

    /// Returns whether `tick` was unclaimed.
    pub(super) fn claim(&mut self, tick: Micros, now: Micros) -> bool {
        let Some(at) = self.place(tick) else { return false };
        self.0.insert(at, (tick, tick));
        if self.0.len() > MAX_RANGES {
            // The gap that holds the present stays open, or one wrong clock would silence the job.
            let oldest = usize::from((self.0[0].1..self.0[1].0).contains(&now));
            self.0[oldest].1 = self.0.remove(oldest + 1).1;
        }
        true
    }
}

impl TryFrom<String> for Ticks {
    type Error = StoreError;

    fn try_from(text: String) -> Result<Self> {
        Self::parse(&text)
    }
}

impl From<Ticks> for String {
    fn from(ticks: Ticks) -> Self {
        ticks.to_string()
    }
}

impl fmt::Display for Ticks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(index, &(first, last))| {
            let comma = if index == 0 { "" } else { "," };
            if first == last {
                write!(f, "{comma}{first}")
            } else {
                write!(f, "{comma}{first}-{last}")
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_tick_is_granted_twice_and_the_set_stays_bounded() {
        let mut ticks = Ticks::default();
        for now in (0..1000).step_by(2) {
            assert!(ticks.claim(now + 1, now));
            assert!(ticks.claim(now, now), "a tick that is a little late still runs");
            ticks = Ticks::parse(&ticks.to_string()).unwrap();
        }
        assert_eq!(ticks.0.len(), MAX_RANGES);
        assert!((0..1000).all(|tick| !ticks.claim(tick, 1000)));
    }

    #[test]
    fn a_clock_far_ahead_does_not_use_up_the_present() {
        let mut ticks = Ticks::default();
        assert!(ticks.claim(0, 0));
        assert!((1..500).all(|now| ticks.claim(now + 10_000, now)));
        assert!((500..2000).all(|now| ticks.claim(now, now)));
    }
}
