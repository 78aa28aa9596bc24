//! A schedule that a store keeps: its text, and what each of its ticks comes to.
#![allow(missing_docs, reason = "public only for the store")]

use std::time::Duration;

use async_exec_core::agenda::GRACE;
use async_exec_core::{Misfire, Overlap, ZoneRules, options};
use chrono::{DateTime, Utc};

use super::schedule::{Cadence, Schedule};
use crate::spi::JobOutline;
use crate::time::clock;

const LARGEST_RULE_CHANGE: Duration = Duration::from_secs(3 * 3600);

/// A checked cron or fixed rate. Times count from the Unix epoch.
#[derive(Clone)]
pub struct StoredSchedule(Schedule);

/// What to do about a schedule whose next tick has come.
#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// The tick is held until the schedule's last task has ended.
    Hold,
    Advance {
        /// The tick for which to store a task, and how long that is to wait.
        task: Option<(Duration, Duration)>,
        next_tick: Option<Duration>,
        /// These count the ticks that were skipped because the last task has not ended, and those that were missed.
        overlapped: u64,
        missed: u64,
    },
}

impl StoredSchedule {
    pub fn new(mut schedule: Schedule, rules: &ZoneRules) -> Result<Self, String> {
        match schedule.cadence {
            Cadence::Rate(period) if period.subsec_nanos() % 1_000_000 != 0 => {
                return Err("its period must be whole milliseconds".to_owned());
            }
            Cadence::Cron(_) | Cadence::Rate(_) => {}
            _ => {
                return Err(format!(
                    "it must be a `cron` or a `fixed_rate`, and is \"{schedule}\""
                ));
            }
        }
        schedule.settle(false, rules).map(|()| Self(schedule))
    }

    /// Stores keep this text, so its form cannot change. It leaves out the initial delay.
    pub fn text(&self) -> String {
        let Schedule { misfire, jitter, .. } = &self.0;
        let (overlap, series) = (self.0.overlap_policy(), self.0.series_name().unwrap_or_default());
        let misfire = match misfire {
            Misfire::Skip => "Skip",
            Misfire::CatchUp => "CatchUp",
            _ => "RunOnce",
        };
        let overlap = match overlap {
            Overlap::Queue => "Queue",
            Overlap::Allow => "Allow",
            _ => "Skip",
        };
        format!("{misfire} {overlap} {} {series}", jitter.as_millis())
    }

    pub fn parse(text: &str, rules: &ZoneRules) -> Option<Self> {
        let [misfire, overlap, jitter, series] = Vec::from_iter(text.splitn(4, ' '))[..] else {
            return None;
        };
        let misfire = options::misfire(misfire).ok()?;
        let overlap = options::overlap(overlap).ok()?;
        let schedule =
            Schedule::of_series(series, rules)?.jitter(Duration::from_millis(jitter.parse().ok()?));
        Some(Self(schedule.misfire(misfire).overlap(overlap)))
    }

    pub fn schedule(&self) -> &Schedule {
        &self.0
    }

    pub fn allows_overlap(&self) -> bool {
        self.0.overlap_policy() == Overlap::Allow
    }

    pub fn has_the_ticks_of(&self, other: &Self) -> bool {
        self.0.series_name() == other.0.series_name()
    }

    /// Returns the first tick of a schedule that is stored at `now`.
    pub fn first_tick(&self, now: Duration) -> Option<Duration> {
        self.0.initial_delay.map_or_else(|| self.0.series().after(now), |delay| Some(now + delay))
    }

    /// Returns the first tick, from `tick` on, that is not in the past.
    pub fn first_to_come(&self, tick: Duration, now: Duration) -> Option<Duration> {
        let series = self.0.series();
        if tick > now { Some(tick) } else { series.after(series.due(tick, now).last) }
    }

    /// `busy_since` is when the schedule's last task was stored, if that has yet to end.
    pub fn step(
        &self,
        tick: Duration,
        last_tick: Option<Duration>,
        now: Duration,
        busy_since: Option<Duration>,
        was_held: bool,
    ) -> Step {
        let (series, Schedule { misfire, jitter, .. }) = (self.0.series(), &self.0);
        if matches!(self.0.cadence, Cadence::Cron(_)) && !self.0.has_tick(tick) {
            // The tick was worked out under other zone rules, and would run beside the true one.
            let from = tick.saturating_sub(LARGEST_RULE_CHANGE).max(last_tick.unwrap_or_default());
            let next_tick = series.after(from);
            return Step::Advance { task: None, next_tick, overlapped: 0, missed: 0 };
        }
        let overlaps = busy_since.is_some() && !self.allows_overlap();
        let waits = match misfire {
            // A tick that was missed before that task was stored has not come due beside it.
            Misfire::CatchUp if Some(tick) <= busy_since => true,
            Misfire::Skip => false,
            _ => self.0.overlap_policy() == Overlap::Queue,
        };
        if overlaps && waits {
            return Step::Hold;
        }
        let due = series.due(tick, if *misfire == Misfire::CatchUp { tick } else { now });
        let is_missed = *misfire == Misfire::Skip && (due.count > 1 || now > due.last + GRACE);
        let task = (!overlaps && !is_missed).then(|| (due.last, jitter.mul_f64(fastrand::f64())));
        let skipped = due.count - u64::from(task.is_some());
        // The ticks that came due while one was held did so beside the last task.
        let has_overlapped = overlaps || (self.0.overlap_policy() == Overlap::Queue && was_held);
        let (overlapped, missed) = if has_overlapped { (skipped, 0) } else { (0, skipped) };
        Step::Advance { task, next_tick: series.after(due.last), overlapped, missed }
    }
}

impl JobOutline {
    /// Gives the first tick after this time of one of its `series`.
    pub fn tick_after(series: &str, time: DateTime<Utc>) -> Option<DateTime<Utc>> {
        let schedule = Schedule::of_series(series, &ZoneRules::Bundled)?;
        schedule.first_after(clock::from_date(time)).map(clock::to_date)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rule_keeps_its_stored_spelling() {
        for (misfire, overlap, text) in [
            (Misfire::Skip, Overlap::Queue, "Skip Queue 0 "),
            (Misfire::CatchUp, Overlap::Allow, "CatchUp Allow 0 "),
            (Misfire::RunOnce, Overlap::Skip, "RunOnce Skip 0 "),
        ] {
            let schedule = Schedule::fixed_rate(Duration::from_secs(1));
            let stored = StoredSchedule(schedule.misfire(misfire).overlap(overlap)).text();
            assert!(stored.starts_with(text), "{stored}");
        }
    }
}
