//! One schedule while it runs: its next tick, and the ticks that wait for a run.

use std::time::Duration;

use super::event::{Patience, Turn};
use super::time::{Axis, Now};
use super::timetable::{Cadence, Timetable};
use crate::agenda::{Backlog, GRACE, Series, Ticks};
use crate::{Misfire, Overlap, SkipReason};

#[derive(Clone, Copy)]
enum Next {
    /// The next tick is found once the last one is over.
    Unknown,
    /// The schedule was set during a run, and its first delay counts from the end of that run.
    AfterRun,
    /// The run is to start at `start`, which is the tick plus its jitter, or later.
    Planned {
        tick: Duration,
        jitter: Duration,
        start: Duration,
    },
    Never,
}

pub(super) struct Trigger {
    timetable: Timetable,
    axis: Axis,
    next: Next,
    /// The next tick waits for this trigger's run to end, for a custom schedule, or for the store.
    is_suspended: bool,
    backlog: Backlog,
    last_tick: Option<Duration>,
    /// This is the latest tick that was not skipped at once.
    last_kept: Option<Duration>,
    /// This tick ran before the wall clock was set back, and must not run again.
    ran_before_step: Option<Duration>,
    /// The ticks before this one passed while no replica was up.
    recovered_before: Duration,
    random: fastrand::Rng,
}

impl Trigger {
    pub(super) fn new(timetable: Timetable, is_locked: bool, random: fastrand::Rng) -> Self {
        let axis = match timetable.cadence {
            Cadence::Cron(..) | Cadence::At(_) | Cadence::Custom => Axis::Wall,
            Cadence::Rate(_) if is_locked => Axis::Wall,
            _ => Axis::Monotonic,
        };
        Self {
            timetable,
            axis,
            next: Next::Unknown,
            is_suspended: false,
            backlog: Backlog::default(),
            last_tick: None,
            last_kept: None,
            ran_before_step: None,
            recovered_before: Duration::ZERO,
            random,
        }
    }

    pub(super) fn timetable(&self) -> &Timetable {
        &self.timetable
    }

    pub(super) fn axis(&self) -> Axis {
        self.axis
    }

    pub(super) fn last_tick(&self) -> Option<Duration> {
        self.last_tick
    }

    pub(super) fn next_tick(&self) -> Option<Duration> {
        if let Next::Planned { tick, .. } = self.next { Some(tick) } else { None }
    }

    pub(super) fn alarm(&self) -> Option<Duration> {
        match self.next {
            Next::Planned { start, .. } if !self.is_suspended => Some(start),
            _ => None,
        }
    }

    pub(super) fn oldest_waiting(&self) -> Option<Duration> {
        self.backlog.oldest()
    }

    pub(super) fn has_ended(&self) -> bool {
        matches!(self.next, Next::Never)
    }

    pub(super) fn is_due(&self, now: Now) -> bool {
        self.next_tick().is_some_and(|tick| tick <= now.on(self.axis))
    }

    /// Tells whether replicas agree on its ticks, and can name the ones that they have run.
    pub(super) fn is_shared_series(&self) -> bool {
        self.axis == Axis::Wall && !matches!(self.timetable.series(), Series::Single)
    }

    pub(super) fn set_suspended(&mut self, is_suspended: bool) {
        self.is_suspended = is_suspended;
    }

    pub(super) fn plan(&mut self, mut tick: Option<Duration>) {
        let most = self.timetable.jitter;
        let jitter = if most.is_zero() { most } else { most.mul_f64(self.random.f64()) };
        if tick == self.ran_before_step {
            tick = tick.and_then(|repeat| self.timetable.series().after(repeat));
        }
        self.next =
            tick.map_or(Next::Never, |tick| Next::Planned { tick, jitter, start: tick + jitter });
    }

    pub(super) fn plan_first(&mut self, now: Now) {
        let start = now.on(self.axis) + self.timetable.initial_delay.unwrap_or_default();
        let first = match self.timetable.cadence {
            Cadence::Custom => return,
            Cadence::Off => None,
            Cadence::At(time) => Some(time),
            _ if self.is_shared_series() => self.timetable.series().first_after(start),
            _ => Some(start),
        };
        self.plan(first);
    }

    /// Plans the first tick of a job that is running, which a fixed rate or delay must not follow at once.
    pub(super) fn plan_first_after_run(&mut self, now: Now) {
        match self.timetable.cadence {
            _ if self.timetable.initial_delay.is_some() => self.plan_first(now),
            Cadence::Delay(_) => self.next = Next::AfterRun,
            Cadence::Rate(period) if self.axis == Axis::Monotonic => {
                self.plan(Some(now.monotonic + period))
            }
            _ => self.plan_first(now),
        }
    }

    /// Goes back to the ticks after `last`, unless it has ticked meanwhile. An initial delay still holds.
    pub(super) fn plan_missed(&mut self, last: Duration, now: Now) {
        let Some(first) = self.next_tick().filter(|_| self.last_tick.is_none()) else { return };
        let Some(tick) = self.timetable.series().first_after(last).filter(|&tick| tick < first)
        else {
            return;
        };
        let start = now.wall + self.timetable.initial_delay.unwrap_or_default();
        self.next = Next::Planned { tick, jitter: Duration::ZERO, start: start.max(tick) };
        self.recovered_before = first;
    }

    /// Finds the next tick if the last one is over. Returns whether a custom schedule must be asked for it.
    pub(super) fn plan_next(&mut self, is_job_idle: bool, now: Now) -> bool {
        if is_job_idle && matches!(self.next, Next::AfterRun) {
            self.next = Next::Unknown;
        }
        if !matches!(self.next, Next::Unknown) || self.is_suspended || !self.backlog.is_empty() {
            return false;
        }
        match self.timetable.cadence {
            Cadence::Delay(delay) => self.plan(Some(now.monotonic + delay)),
            _ => self.is_suspended = true,
        }
        self.is_suspended
    }

    /// After a small step back the planned tick stands, so that none repeats. After a large one that would
    /// silence the job for as long, so the trigger follows the new time, and leaves out only its last tick.
    pub(super) fn follow_step_back(&mut self, now: Now) {
        let Some(planned) = self.next_tick().filter(|_| self.is_shared_series()) else { return };
        self.ran_before_step = self.last_kept;
        self.plan(self.timetable.series().first_after(now.wall).min(Some(planned)));
    }

    /// Ends the schedule. Returns 1 if that drops a due tick, such as one that waits out its jitter.
    pub(super) fn end(&mut self, now: Now) -> u64 {
        let was_due = self.is_due(now);
        self.next = Next::Never;
        u64::from(was_due)
    }

    /// Takes the ticks that have come due, and says how late the last of them is.
    pub(super) fn take_due(&mut self, now: Now) -> Option<(Ticks, Duration)> {
        let Next::Planned { tick, jitter, start } = self.next else { return None };
        let time = now.on(self.axis);
        if time < start || self.is_suspended {
            return None;
        }
        // Ticks within this one's jitter are not missed; they get their own turn.
        let unjittered = time - jitter;
        let series = self.timetable.series();
        let mut next = series.after(tick);
        let mut due = Ticks::one(tick);
        if next.is_some_and(|next| next <= unjittered) {
            due = series.due(tick, unjittered);
            next = series.after(due.last);
        }
        match self.timetable.cadence {
            Cadence::Delay(_) | Cadence::Custom => self.next = Next::Unknown,
            _ => self.plan(next),
        }
        self.last_tick = Some(due.last);
        Some((due, unjittered - due.last))
    }

    /// Adds due ticks to the backlog. Returns how many ticks, old or new, will now never run, and why.
    pub(super) fn offer(
        &mut self,
        due: Ticks,
        late: Duration,
        running: usize,
    ) -> (u64, SkipReason) {
        let skipped =
            self.backlog.offer(due, late, running, self.timetable.overlap, self.timetable.misfire);
        if !self.backlog.is_empty() {
            self.last_kept = Some(due.last);
        }
        skipped
    }

    pub(super) fn pop(&mut self) -> Option<Duration> {
        self.backlog.pop(self.timetable.series())
    }

    /// Undoes a [`pop`](Self::pop). Returns how many ticks will now never run.
    pub(super) fn put_back(&mut self, tick: Duration) -> u64 {
        self.backlog.put_back(tick, self.timetable.series(), self.timetable.misfire)
    }

    /// Drops the backlog, and returns the number of its ticks.
    pub(super) fn clear(&mut self) -> u64 {
        self.backlog.clear()
    }

    /// Tells whether its next tick is known only once the run of the last has ended.
    pub(super) fn follows_its_runs(&self) -> bool {
        matches!(self.timetable.series(), Series::Single)
    }

    /// Tells whether a run that begins leaves no place for its waiting ticks.
    pub(super) fn gives_way_to_a_run(&self) -> bool {
        self.timetable.overlap == Overlap::Skip && self.timetable.misfire != Misfire::CatchUp
    }

    /// Tells whether the tick has waited for its executor for longer than its misfire policy allows.
    pub(super) fn is_too_late_for(&self, tick: Duration, now: Now) -> bool {
        self.timetable.misfire == Misfire::Skip
            && !self.timetable.is_one_off()
            && now.on(self.axis) > tick + self.timetable.jitter + GRACE
    }

    pub(super) fn turn_of(&self, tick: Duration) -> Turn {
        match self.timetable.cadence {
            Cadence::Delay(delay) => Turn::AfterPause(delay),
            _ if self.axis == Axis::Wall => Turn::Tick(tick),
            _ => Turn::Unscheduled,
        }
    }

    pub(super) fn patience_of(&self, tick: Duration) -> Patience {
        match self.timetable.misfire {
            _ if tick < self.recovered_before => Patience::ForAnyHolder,
            Misfire::CatchUp => Patience::ForAnyHolder,
            Misfire::Skip => Patience::None,
            Misfire::RunOnce => Patience::ForOtherJobs,
        }
    }
}
