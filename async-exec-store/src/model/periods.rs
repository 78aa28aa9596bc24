//! How each replica has had one job, and for how long.

use std::collections::HashMap;

use async_exec_runtime::spi::{Declaration, Duty, Heartbeat, Period};
use serde::{Deserialize, Serialize};

use super::units::{Micros, duration, micros};

/// Past this many periods, the ticks up to the end of the oldest count as settled.
const MOST_PERIODS: usize = 256;
/// A replica that has been silent for this long will not be back.
const GONE_AFTER: Micros = 24 * 3600 * 1_000_000;
/// A replica's first heartbeat can arrive after its first declaration.
const FIRST_HEARTBEAT_WITHIN: Micros = 5_000_000;

pub(crate) type Heartbeats = HashMap<i64, Heartbeat>;

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Periods {
    /// The periods are in the order in which they were declared.
    periods: Vec<Stored>,
    pub(super) forgotten_until: Micros,
}

#[derive(Clone, Deserialize, Serialize)]
struct Stored {
    replica: i64,
    /// The series is `None` on a replica that excludes the job.
    series: Option<Vec<String>>,
    since: Micros,
    /// The end is `None` if the period lasts for as long as its replica's heartbeat.
    until: Option<Micros>,
}

impl Stored {
    /// Returns when the period surely still held, and when at the latest it ended.
    fn ends(&self, heartbeats: &Heartbeats) -> (Micros, Micros) {
        let (surely, at_most) = match (self.until, heartbeats.get(&self.replica)) {
            (Some(until), _) => (until, until),
            (None, Some(beat)) => (micros(beat.seen_at), micros(beat.alive_until)),
            (None, None) => (self.since, self.since + FIRST_HEARTBEAT_WITHIN),
        };
        (surely.max(self.since), at_most.max(self.since))
    }
}

impl Periods {
    /// Returns the replicas whose heartbeats say when a period ended.
    pub(super) fn open(&self) -> impl Iterator<Item = i64> {
        self.periods.iter().filter(|period| period.until.is_none()).map(|period| period.replica)
    }

    pub(super) fn latest_start(&self) -> Option<Micros> {
        self.periods.last().map(|period| period.since)
    }

    /// Ends the replica's period and begins its next. Returns all but that one.
    pub(super) fn declare(
        &mut self,
        Declaration { replica, since, duty, .. }: &Declaration,
        heartbeats: &Heartbeats,
        settled_until: Micros,
    ) -> Vec<Period> {
        let series = match duty {
            Duty::Runs(series) => Some(series.clone()),
            Duty::Excluded => None,
        };
        let new = Stored { replica: *replica, series, since: micros(*since), until: None };
        // An earlier try may have stored it.
        self.periods.retain(|old| {
            (old.replica, old.since, &old.series, old.until)
                != (new.replica, new.since, &new.series, None)
        });
        for period in self.periods.iter_mut().filter(|period| period.until.is_none()) {
            let (surely, at_most) = period.ends(heartbeats);
            let has_left =
                heartbeats.get(&period.replica).is_some_and(|b| b.seen_at == b.alive_until);
            period.until = match period.replica == new.replica {
                true => Some(new.since),
                false => (has_left || at_most + GONE_AFTER < new.since).then_some(surely),
            };
        }
        self.forget_old(heartbeats, settled_until);
        let earlier = self.periods.iter().map(|period| {
            let (surely, at_most) = period.ends(heartbeats);
            Period {
                duty: period.series.clone().map_or(Duty::Excluded, Duty::Runs),
                since: duration(period.since),
                surely_until: duration(surely),
                at_most_until: duration(at_most),
            }
        });
        let earlier = earlier.collect();
        self.periods.push(new);
        earlier
    }

    fn forget_old(&mut self, heartbeats: &Heartbeats, settled_until: Micros) {
        // The last to end before that stays, since it speaks for the downtime after it.
        let ends = self.periods.iter().filter_map(|period| period.until);
        let kept_from = ends.filter(|&until| until <= settled_until).max();
        self.periods.retain(|period| period.until.is_none() || period.until >= kept_from);

        // Restarts that change nothing add nothing.
        let (all, is_over) = (self.periods.clone(), |period: &Stored| period.until.is_some());
        self.periods.dedup_by(|later, earlier| {
            let is_between = |other: &Stored| {
                other.since <= later.since && Some(other.ends(heartbeats).1) >= earlier.until
            };
            let is_one = is_over(earlier)
                && is_over(later)
                && all.iter().all(|other| other.series == earlier.series || !is_between(other))
                && later.series == earlier.series;
            if is_one {
                earlier.until = earlier.until.max(later.until);
            }
            is_one
        });
        while self.periods.len() >= MOST_PERIODS {
            let ends = self.periods.iter().map(|period| period.ends(heartbeats).0);
            let (end, oldest) = ends.zip(0..).min().expect("there are many");
            self.forgotten_until = self.forgotten_until.max(end);
            self.periods.remove(oldest);
        }
    }
}
