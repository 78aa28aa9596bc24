//! A schedule as a series of ticks on which all replicas agree.

use std::time::Duration;

use async_exec_core::agenda::{Series, next_multiple};
use async_exec_core::{Dst, Zone, ZoneRules, format_duration, options};
use chrono::{DateTime, Utc};

use super::schedule::{Cadence, Schedule};
use crate::spi::JobOutline;
use crate::time::clock;

impl Schedule {
    pub(super) fn series(&self) -> Series<'_> {
        match &self.cadence {
            Cadence::Cron(cron) => Series::Cron(cron, self.zone.unwrap_or_default()),
            &Cadence::Rate(period) => Series::Every(period),
            _ => Series::Single,
        }
    }

    /// For any time on the wall clock.
    pub(super) fn first_after(&self, time: Duration) -> Option<Duration> {
        match self.series() {
            Series::Every(period) => Some(next_multiple(period, time)),
            series => series.after(time),
        }
    }

    pub(super) fn has_tick(&self, time: Duration) -> bool {
        self.first_after(time.saturating_sub(Duration::from_nanos(1))) == Some(time)
    }

    /// All that decides its ticks. Stores keep this text, so its form cannot change.
    pub(super) fn series_name(&self) -> Option<String> {
        let dst = if self.dst == Some(Dst::WallClock) { "wall_clock" } else { "once" };
        match self.series() {
            Series::Cron(cron, zone) => Some(format!("cron {zone} {dst} {cron}")),
            Series::Every(period) => Some(format!("every {}", format_duration(period))),
            Series::Single => None,
        }
    }

    pub(super) fn of_series(name: &str, rules: &ZoneRules) -> Option<Self> {
        let mut schedule = match Vec::from_iter(name.splitn(4, ' '))[..] {
            ["cron", zone, dst, cron] => {
                Self::cron(cron).ok()?.zone(zone.parse::<Zone>().ok()?).dst(options::dst(dst).ok()?)
            }
            _ => Self::fixed_rate(options::period(name.strip_prefix("every ")?).ok()?),
        };
        schedule.settle(true, rules).ok().map(|()| schedule)
    }
}

impl JobOutline {
    /// The first tick after this time of one of its `series`.
    pub fn tick_after(series: &str, time: DateTime<Utc>) -> Option<DateTime<Utc>> {
        let schedule = Schedule::of_series(series, &ZoneRules::Bundled)?;
        schedule.first_after(clock::from_date(time)).map(clock::to_date)
    }
}
