use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use async_exec_core::agenda::{LONGEST, Series};
use async_exec_core::job::{self, Timetable};
use async_exec_core::{
    Cron, Dst, Misfire, Overlap, ParseError, Zone, ZoneRules, format_duration, options,
};
use chrono::{DateTime, Utc};

use super::outcome::Run;
use crate::time::clock;

type NextTime = Pin<Box<dyn Future<Output = Option<DateTime<Utc>>> + Send>>;
pub(super) type CustomTrigger = Arc<dyn Fn(TriggerContext) -> NextTime + Send + Sync>;

#[derive(Clone)]
pub(super) enum Cadence {
    Off,
    /// The schedule's text did not parse. Unlike `Off`, it leaves the job on, so that the fault counts.
    Faulty,
    Cron(Cron),
    Rate(Duration),
    Delay(Duration),
    /// The schedule ticks once, after the initial delay.
    Once,
    At(DateTime<Utc>),
    Custom(CustomTrigger),
}

/// When a [`Job`](crate::Job) runs. Its `Display` is a short description.
#[derive(Clone)]
#[must_use]
pub struct Schedule {
    pub(super) cadence: Cadence,
    pub(super) zone: Option<Zone>,
    pub(super) dst: Option<Dst>,
    pub(super) initial_delay: Option<Duration>,
    pub(super) jitter: Duration,
    pub(super) overlap: Option<Overlap>,
    pub(super) misfire: Misfire,
}

/// What a [custom schedule](Schedule::custom) decides by.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TriggerContext {
    /// The time on the instance's clock, which a test may control.
    pub now: DateTime<Utc>,
    /// The tick that the schedule's function returned last.
    pub last_tick: Option<DateTime<Utc>>,
    /// The job's latest finished run.
    pub last_run: Option<Run>,
}

/// A [`Schedule`] taken apart, to show it. [`Schedule::kind`] returns it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ScheduleKind {
    /// A cron expression in a zone.
    #[non_exhaustive]
    Cron {
        /// The expression.
        expression: String,
        /// Its zone.
        zone: Zone,
    },
    /// The interval counts from the start of one run to the start of the next.
    #[non_exhaustive]
    FixedRate {
        /// The period.
        interval: Duration,
        /// The wait before the first run.
        initial_delay: Duration,
    },
    /// The interval counts from the end of one run to the start of the next.
    #[non_exhaustive]
    FixedDelay {
        /// The pause.
        interval: Duration,
        /// The wait before the first run.
        initial_delay: Duration,
    },
    /// A single run.
    Once,
    /// A function of the application's decides each tick.
    Custom,
    /// The schedule has no ticks, so the job runs only when told to.
    Never,
}

impl Schedule {
    pub(super) fn of(cadence: Cadence) -> Self {
        let (jitter, misfire) = (Duration::ZERO, Misfire::default());
        Self { cadence, zone: None, dst: None, initial_delay: None, jitter, overlap: None, misfire }
    }

    /// Ticks on the wall clock, in UTC unless a [`zone`](Self::zone) is given. `-` never ticks.
    ///
    /// # Errors
    ///
    /// The expression is not valid [`Cron`], or never fires.
    pub fn cron(expression: impl AsRef<str>) -> Result<Self, ParseError> {
        let cron = options::cron(expression.as_ref())?;
        Ok(Self::of(cron.map_or(Cadence::Off, Cadence::Cron)))
    }

    /// Ticks at once, and then every `period` on the monotonic clock, without drift. With a lock, it ticks at
    /// the multiples of `period` since the Unix epoch, so that replicas share their ticks.
    pub fn fixed_rate(period: Duration) -> Self {
        Self::of(Cadence::Rate(period.min(LONGEST)))
    }

    /// Ticks at once, and then `delay` after each run ends. With a lock, a run on any replica counts.
    pub fn fixed_delay(delay: Duration) -> Self {
        Self::of(Cadence::Delay(delay.min(LONGEST)))
    }

    /// Ticks once, this long after the job is started.
    pub fn once_after(delay: Duration) -> Self {
        Self::of(Cadence::Once).initial_delay(delay)
    }

    /// Ticks once, at a time on the wall clock. A time that has passed is a missed tick.
    pub fn once_at<Z: chrono::TimeZone>(time: DateTime<Z>) -> Self {
        Self::of(Cadence::At(time.to_utc()))
    }

    /// Asks `next` for the first tick, and again whenever a tick has run or been skipped. `None`
    /// ends the schedule. If it repeats a tick that was skipped, the job runs a minute later. If
    /// it panics or repeats a tick that ran, that is reported, and it is asked again a minute later.
    pub fn custom<F>(next: impl Fn(TriggerContext) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Option<DateTime<Utc>>> + Send + 'static,
    {
        Self::of(Cadence::Custom(Arc::new(move |context| Box::pin(next(context)))))
    }

    /// Sets the zone of a cron schedule.
    pub fn zone(self, zone: impl Into<Zone>) -> Self {
        Self { zone: Some(zone.into()), ..self }
    }

    /// Sets what a cron schedule does when the clocks change.
    pub fn dst(self, dst: Dst) -> Self {
        Self { dst: Some(dst), ..self }
    }

    /// Sets the wait before the first run at a fixed rate or delay.
    pub fn initial_delay(self, delay: Duration) -> Self {
        Self { initial_delay: Some(delay.min(LONGEST)), ..self }
    }

    /// Starts each run up to this long after its tick, at random. The ticks do not move.
    pub fn jitter(self, jitter: Duration) -> Self {
        Self { jitter: jitter.min(LONGEST), ..self }
    }

    /// Sets what a tick does while the previous run is still going.
    pub fn overlap(self, overlap: Overlap) -> Self {
        Self { overlap: Some(overlap), ..self }
    }

    /// Sets what becomes of ticks that were held or missed.
    pub fn misfire(self, misfire: Misfire) -> Self {
        Self { misfire, ..self }
    }

    /// Returns which kind of schedule this is, and its figures.
    pub fn kind(&self) -> ScheduleKind {
        let initial_delay = self.initial_delay.unwrap_or_default();
        match &self.cadence {
            Cadence::Cron(cron) => ScheduleKind::Cron {
                expression: cron.to_string(),
                zone: self.zone.unwrap_or_default(),
            },
            &Cadence::Rate(interval) => ScheduleKind::FixedRate { interval, initial_delay },
            &Cadence::Delay(interval) => ScheduleKind::FixedDelay { interval, initial_delay },
            Cadence::Once | Cadence::At(_) => ScheduleKind::Once,
            Cadence::Custom(_) => ScheduleKind::Custom,
            Cadence::Off | Cadence::Faulty => ScheduleKind::Never,
        }
    }

    pub(super) fn overlap_policy(&self) -> Overlap {
        let is_cron = matches!(self.cadence, Cadence::Cron(_));
        self.overlap.unwrap_or(if is_cron { Overlap::Skip } else { Overlap::Queue })
    }

    pub(super) fn series(&self) -> Series<'_> {
        match &self.cadence {
            Cadence::Cron(cron) => Series::Cron(cron, self.zone.unwrap_or_default()),
            &Cadence::Rate(period) => Series::Every(period),
            _ => Series::Single,
        }
    }

    pub(super) fn first_after(&self, time: Duration) -> Option<Duration> {
        self.series().first_after(time)
    }

    pub(super) fn has_tick(&self, time: Duration) -> bool {
        self.first_after(time.saturating_sub(Duration::from_nanos(1))) == Some(time)
    }

    /// This names all that decides its ticks. Stores keep this text, so its form cannot change.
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

    pub(super) fn timetable(&self) -> Timetable {
        let cadence = match &self.cadence {
            Cadence::Off | Cadence::Faulty => job::Cadence::Off,
            Cadence::Cron(cron) => job::Cadence::Cron(cron.clone(), self.zone.unwrap_or_default()),
            &Cadence::Rate(period) => job::Cadence::Rate(period),
            &Cadence::Delay(delay) => job::Cadence::Delay(delay),
            Cadence::Once => job::Cadence::Once,
            &Cadence::At(time) => job::Cadence::At(clock::from_date(time)),
            Cadence::Custom(_) => job::Cadence::Custom,
        };
        let Self { initial_delay, jitter, misfire, .. } = *self;
        Timetable { cadence, initial_delay, jitter, overlap: self.overlap_policy(), misfire }
    }

    /// Checks the schedule, and folds `dst` and the zone's rules into it.
    pub(super) fn settle(&mut self, locked: bool, rules: &ZoneRules) -> Result<(), String> {
        if locked && self.overlap == Some(Overlap::Allow) {
            return Err("a `lock` admits one run at a time, so `overlap` cannot be `allow`".into());
        }
        match &mut self.cadence {
            Cadence::Off | Cadence::Faulty => {}
            Cadence::Cron(_) | Cadence::At(_) | Cadence::Custom(_)
                if self.initial_delay.is_some() =>
            {
                return Err("`initial_delay` applies only to a fixed rate or delay".into());
            }
            Cadence::Cron(cron) => {
                *cron = cron.clone().with_dst(self.dst.unwrap_or_default());
                let zone = self.zone.map(|zone| rules.apply(zone)).transpose();
                self.zone = zone.map_err(|error| error.to_string())?;
            }
            _ if self.zone.is_some() || self.dst.is_some() => {
                return Err("`zone` and `dst` apply only to `cron`".into());
            }
            Cadence::Rate(period) | Cadence::Delay(period) if period.is_zero() => {
                return Err("a fixed rate or delay cannot be zero".into());
            }
            _ => {}
        }
        Ok(())
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = format_duration;
        match &self.cadence {
            Cadence::Off | Cadence::Faulty => f.write_str("never"),
            Cadence::Cron(cron) => write!(f, "cron `{cron}` in {}", self.zone.unwrap_or_default()),
            Cadence::Rate(period) => write!(f, "every {}", show(*period)),
            Cadence::Delay(delay) => write!(f, "{} after each run", show(*delay)),
            Cadence::Once => {
                write!(f, "once, after {}", show(self.initial_delay.unwrap_or_default()))
            }
            Cadence::At(time) => write!(f, "once, at {time}"),
            Cadence::Custom(_) => f.write_str("custom"),
        }
    }
}

impl fmt::Debug for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Schedule({self})")
    }
}
