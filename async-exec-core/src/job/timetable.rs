//! One schedule, with nothing in it but data.

use std::time::Duration;

use crate::agenda::Series;
use crate::{Cron, Misfire, Overlap, Zone};

#[derive(Clone, Debug)]
pub enum Cadence {
    Off,
    Cron(Cron, Zone),
    Rate(Duration),
    Delay(Duration),
    /// The schedule ticks once, after the initial delay.
    Once,
    /// The schedule ticks once, at this time on the wall clock.
    At(Duration),
    /// The driver is asked for each tick.
    Custom,
}

#[derive(Clone, Debug)]
pub struct Timetable {
    pub cadence: Cadence,
    pub initial_delay: Option<Duration>,
    pub jitter: Duration,
    pub overlap: Overlap,
    pub misfire: Misfire,
}

impl Timetable {
    pub(super) fn series(&self) -> Series<'_> {
        match &self.cadence {
            Cadence::Cron(cron, zone) => Series::Cron(cron, *zone),
            &Cadence::Rate(period) => Series::Every(period),
            _ => Series::Single,
        }
    }

    pub(super) fn is_one_off(&self) -> bool {
        matches!(self.cadence, Cadence::Once | Cadence::At(_))
    }
}
