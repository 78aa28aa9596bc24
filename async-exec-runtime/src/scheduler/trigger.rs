//! One schedule while it runs: its next tick, and those that wait.

use std::time::Duration;

use async_exec_core::Misfire;
use async_exec_core::agenda::{Backlog, GRACE, Series, Ticks};

use super::lease::Patience;
use super::schedule::{Cadence, Schedule};
use crate::time::{Axis, Now, clock};

#[derive(Clone, Copy)]
pub(super) struct Planned {
    pub(super) tick: Duration,
    jitter: Duration,
    /// When to wake: the tick plus its jitter, or later.
    pub(super) start: Duration,
}

pub(super) struct Trigger {
    pub(super) schedule: Schedule,
    pub(super) axis: Axis,
    pub(super) planned: Option<Planned>,
    pub(super) backlog: Backlog,
    pub(super) last_tick: Option<Duration>,
    /// The latest tick that was not skipped at once.
    pub(super) last_kept: Option<Duration>,
    ran_before_step: Option<Duration>,
    /// Ticks before this one passed while no replica was up.
    recovered_before: Duration,
    /// It was set during a run, and its first delay counts from the end of that run.
    pub(super) awaits_idle: bool,
    /// Its next tick waits for something: its run to end, the user's function, or the store.
    pub(super) suspended: bool,
    pub(super) ended: bool,
}

impl Trigger {
    pub(super) fn new(schedule: Schedule, locked: bool) -> Self {
        let axis = match schedule.cadence {
            Cadence::Cron(_) | Cadence::At(_) | Cadence::Custom(_) => Axis::Wall,
            Cadence::Rate(_) if locked => Axis::Wall,
            _ => Axis::Monotonic,
        };
        let backlog = Backlog::default();
        Self {
            schedule,
            axis,
            planned: None,
            backlog,
            last_tick: None,
            last_kept: None,
            ran_before_step: None,
            recovered_before: Duration::ZERO,
            awaits_idle: false,
            suspended: false,
            ended: false,
        }
    }

    pub(super) fn series(&self) -> Series<'_> {
        self.schedule.series()
    }

    /// Whether replicas agree on its ticks, and can name the ones that they have run.
    pub(super) fn is_shared_series(&self) -> bool {
        self.axis == Axis::Wall && !matches!(self.series(), Series::Single)
    }

    pub(super) fn is_one_off(&self) -> bool {
        matches!(self.schedule.cadence, Cadence::Once | Cadence::At(_))
    }

    pub(super) fn plan(&mut self, tick: Option<Duration>) {
        let jitter = self.schedule.jitter;
        let jitter = if jitter.is_zero() { jitter } else { jitter.mul_f64(fastrand::f64()) };
        let tick = match tick {
            Some(repeat) if tick == self.ran_before_step => self.series().after(repeat),
            tick => tick,
        };
        self.planned = tick.map(|tick| Planned { tick, jitter, start: tick + jitter });
        self.ended = tick.is_none();
    }

    pub(super) fn plan_first(&mut self, now: Now) {
        let start = now.on(self.axis) + self.schedule.initial_delay.unwrap_or_default();
        let first = match self.schedule.cadence {
            Cadence::Custom(_) => return,
            Cadence::Off | Cadence::Faulty => None,
            Cadence::At(time) => Some(clock::from_date(time)),
            _ if self.is_shared_series() => self.schedule.first_after(start),
            _ => Some(start),
        };
        self.plan(first);
    }

    /// For a job that is running, which a fixed rate or delay must not follow at once.
    pub(super) fn plan_first_after_run(&mut self, now: Now) {
        match self.schedule.cadence {
            _ if self.schedule.initial_delay.is_some() => self.plan_first(now),
            Cadence::Delay(_) => self.awaits_idle = true,
            Cadence::Rate(period) if self.axis == Axis::Monotonic => {
                self.plan(Some(now.monotonic + period));
            }
            _ => self.plan_first(now),
        }
    }

    /// Goes back to the ticks after `last`, unless it has ticked meanwhile. An initial delay still
    /// holds.
    pub(super) fn plan_missed(&mut self, last: Duration, now: Now) {
        let Some(first) = self.planned.filter(|_| self.last_tick.is_none()) else { return };
        let Some(tick) = self.schedule.first_after(last).filter(|&tick| tick < first.tick) else {
            return;
        };
        let start = now.wall + self.schedule.initial_delay.unwrap_or_default();
        self.planned = Some(Planned { tick, jitter: Duration::ZERO, start: start.max(tick) });
        self.recovered_before = first.tick;
    }

    pub(super) fn patience_of(&self, tick: Duration) -> Patience {
        match self.schedule.misfire {
            _ if tick < self.recovered_before => Patience::ForAnyHolder,
            Misfire::CatchUp => Patience::ForAnyHolder,
            Misfire::Skip => Patience::None,
            _ => Patience::ForOtherJobs,
        }
    }

    /// Whether the tick has waited for its executor for longer than its misfire policy allows.
    pub(super) fn is_too_late_for(&self, tick: Duration, now: Now) -> bool {
        self.schedule.misfire == Misfire::Skip
            && !self.is_one_off()
            && now.on(self.axis) > tick + self.schedule.jitter + GRACE
    }

    /// Ends the schedule. Returns 1 if that drops a due tick, as one that waits out its jitter.
    pub(super) fn end(&mut self, now: Now) -> u64 {
        let was_due = self.planned.is_some_and(|planned| planned.tick <= now.on(self.axis));
        self.plan(None);
        u64::from(was_due)
    }

    /// The ticks that have come due, with how late the last of them is.
    pub(super) fn take_due(&mut self, now: Now) -> Option<(Ticks, Duration)> {
        let Planned { tick, jitter, start } = self.planned?;
        let time = now.on(self.axis);
        if time < start {
            return None;
        }
        // Ticks within this one's jitter are not missed; they get their own turn.
        let unjittered = time - jitter;
        let series = self.series();
        let mut next = series.after(tick);
        let mut due = Ticks::one(tick);
        if next.is_some_and(|next| next <= unjittered) {
            due = series.due(tick, unjittered);
            next = series.after(due.last);
        }
        self.plan(next);
        self.ended &= !matches!(self.schedule.cadence, Cadence::Delay(_) | Cadence::Custom(_));
        self.last_tick = Some(due.last);
        Some((due, unjittered - due.last))
    }

    /// After a small step back the planned tick stands, so none repeats. After a large one that
    /// would silence the job for as long, so it follows the new time, but for its last tick.
    pub(super) fn follow_step_back(&mut self, now: Now) {
        let Some(Planned { tick: planned, .. }) = self.planned.filter(|_| self.is_shared_series())
        else {
            return;
        };
        self.ran_before_step = self.last_kept;
        self.plan(self.schedule.first_after(now.wall).min(Some(planned)));
    }

    pub(super) fn pop(&mut self) -> Option<Duration> {
        self.backlog.pop(self.schedule.series())
    }

    /// Its last tick is over, and the next one has yet to be found.
    pub(super) fn needs_next(&self) -> bool {
        self.planned.is_none()
            && self.backlog.is_empty()
            && !(self.suspended || self.awaits_idle || self.ended)
    }
}
