//! The state of one job, and how each event changes it.

use std::time::Duration;

use smallvec::SmallVec;

use super::event::{Actions, Begun, Declare, End, Event, Patience, TriggerId, Turn};
use super::time::{Axis, Now};
use super::timetable::{Cadence, Timetable};
use super::trigger::Trigger;
use crate::{Overlap, SkipReason};

/// These facts about a job never change.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traits {
    pub is_locked: bool,
    /// Without this, the job runs only on request.
    pub ticks: bool,
    pub runs_on_start: bool,
    /// The job is forgotten once its schedules have run out.
    pub is_transient: bool,
    pub starts_paused: bool,
    /// No run is dispatched until the store has said whether the job is paused.
    pub has_shared_pauses: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Life {
    New,
    Started,
    Stopped,
}

#[derive(Clone, Copy)]
struct Pauses {
    here: bool,
    /// This is `None` until the store has answered.
    everywhere: Option<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Store {
    Reachable,
    /// No run is dispatched.
    Away,
    /// The store may have granted the lock to the request that it did not answer.
    Back,
}

/// A tick has been due with no run beginning.
#[derive(Clone, Copy)]
struct Overdue {
    /// This is on the monotonic clock.
    since: Duration,
    /// This is on the wall clock.
    tick: Duration,
}

#[derive(Default)]
struct Lateness {
    overdue: Option<Overdue>,
    /// The last tick could not run for want of room or of the store, so being idle is no relief.
    is_starved: bool,
    /// The driver asks the store whether another replica has run the overdue tick.
    is_watched: bool,
}

#[derive(Default)]
struct Runs {
    /// Someone asked for a run at this time on the wall clock.
    requested: Option<Duration>,
    is_dispatched: bool,
    /// Each run that is going began at one of these times on the wall clock.
    began: SmallVec<[Duration; 1]>,
    /// The run has had no answer about its lock yet, so a tick that comes due overlaps nothing.
    awaits_lock: bool,
}

pub struct Machine {
    traits: Traits,
    life: Life,
    /// The first is kept inline, since a tick finds its job out of cache and pays for each pointer.
    triggers: SmallVec<[Trigger; 1]>,
    /// This counts how often the job has been rescheduled.
    epoch: u64,
    runs: Runs,
    pauses: Pauses,
    store: Store,
    lateness: Lateness,
    steps_back: u64,
    room: usize,
    random: fastrand::Rng,
}

impl Machine {
    /// `seed` decides the jitter.
    pub fn new(traits: Traits, timetables: impl IntoIterator<Item = Timetable>, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let trigger = |timetable| Trigger::new(timetable, traits.is_locked, random.fork());
        Self {
            traits,
            life: Life::New,
            triggers: timetables.into_iter().map(trigger).collect(),
            epoch: 0,
            runs: Runs::default(),
            pauses: Pauses {
                here: traits.starts_paused,
                everywhere: (!traits.has_shared_pauses).then_some(false),
            },
            store: Store::Reachable,
            lateness: Lateness::default(),
            steps_back: 0,
            room: 0,
            random,
        }
    }

    pub fn handle(&mut self, event: Event, now: Now) -> Actions {
        let mut actions = Actions::default();
        let out = &mut actions;
        match event {
            Event::Start { steps_back } => self.start(steps_back, now, out),
            Event::Alarm { steps_back } => self.take_due(steps_back, now, out),
            Event::Begin => out.begun = self.begin(now, out),
            Event::DispatchDropped => {
                self.runs.is_dispatched = false;
                self.lateness.is_starved = true;
                self.skip_waiting(
                    if self.is_stopped() { SkipReason::Stopped } else { SkipReason::Rejected },
                    out,
                );
            }
            Event::RunEnded { began, run, end } => self.end_run(began, run, end, now, out),
            Event::NextTick(id, tick) => {
                if let Some(trigger) = self.trigger_mut(id).filter(|trigger| !trigger.has_ended()) {
                    trigger.set_suspended(false);
                    trigger.plan(tick);
                }
            }
            Event::Request => out.refusal = self.request(now).err(),
            Event::PauseHere(here) => self.pause(Pauses { here, ..self.pauses }, out),
            Event::Reschedule(timetable) => self.reschedule(*timetable, now, out),
            Event::Stop => self.life = Life::Stopped,
            Event::Remove => {
                out.declare = (!self.is_stopped()).then_some(Declare::Only);
                self.life = Life::Stopped;
                self.skip_waiting(SkipReason::Stopped, out);
            }
            Event::PauseEverywhere(is_paused) => {
                // A run on start was requested before anyone knew of this pause.
                if is_paused && self.pauses.everywhere.is_none() && self.traits.runs_on_start {
                    self.skip_request(SkipReason::Paused, out);
                }
                self.pause(Pauses { everywhere: Some(is_paused), ..self.pauses }, out);
            }
            Event::MissedSince(times) => self.catch_up(times, now),
            Event::LockBusy => self.runs.awaits_lock = false,
            Event::LockAnswered { is_granted } => self.hear_of_lock(is_granted, now, out),
            Event::StoreBack => self.store = Store::Back,
            Event::RanElsewhere(latest) => {
                if self.lateness.overdue.is_none_or(|overdue| latest >= overdue.tick) {
                    self.caught_up();
                }
            }
            Event::WatchEnded => self.lateness.is_watched = false,
        }
        if self.life != Life::New {
            self.settle(now, out);
        }
        actions
    }

    /// The driver is to send [`Event::Alarm`] when this clock reaches the time that is returned.
    pub fn alarm(&self, axis: Axis) -> Option<Duration> {
        self.triggers
            .iter()
            .filter(|trigger| trigger.axis() == axis)
            .filter_map(Trigger::alarm)
            .min()
    }

    /// Gives each trigger's next tick on the wall clock, if that is known.
    pub fn next_ticks(&self, now: Now) -> impl Iterator<Item = Option<Duration>> {
        self.triggers
            .iter()
            .map(move |trigger| Some(now.wall_time_of(trigger.axis(), trigger.next_tick()?)))
    }

    /// Gives the last tick of a custom schedule, or `None` if its next one is no longer wanted.
    pub fn question(&self, id: TriggerId) -> Option<Option<Duration>> {
        let trigger =
            self.triggers.get(id.index).filter(|it| id.epoch == self.epoch && !it.has_ended());
        trigger.map(Trigger::last_tick)
    }

    pub fn is_stopped(&self) -> bool {
        self.life == Life::Stopped
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused_here() || self.is_paused_everywhere()
    }

    pub fn is_paused_here(&self) -> bool {
        self.pauses.here
    }

    pub fn is_paused_everywhere(&self) -> bool {
        self.pauses.everywhere == Some(true)
    }

    /// The earliest of the runs that are going began at this time on the wall clock.
    pub fn running_since(&self) -> Option<Duration> {
        self.runs.began.first().copied()
    }

    /// A tick has been due, with no run beginning, since this time on the monotonic clock.
    pub fn overdue_since(&self) -> Option<Duration> {
        self.lateness.overdue.map(|overdue| overdue.since)
    }

    fn start(&mut self, steps_back: u64, now: Now, out: &mut Actions) {
        if self.life == Life::New {
            self.life = Life::Started;
        }
        self.steps_back = steps_back;
        let is_active = self.traits.ticks && !self.is_paused();
        for trigger in &mut self.triggers {
            if self.traits.ticks {
                trigger.plan_first(now)
            } else {
                trigger.plan(None)
            }
            trigger.set_suspended(self.traits.is_locked && is_active && trigger.is_shared_series());
        }
        out.declare = Some(if is_active { Declare::AndCatchUp } else { Declare::Only });
        if self.traits.runs_on_start
            && is_active
            && !self.triggers.iter().any(|trigger| trigger.is_due(now))
        {
            self.runs.requested = Some(now.wall);
        }
    }

    fn catch_up(&mut self, missed_since: Vec<Duration>, now: Now) {
        if self.epoch > 0 {
            return;
        }
        for (trigger, time) in self.triggers.iter_mut().zip(missed_since) {
            if trigger.is_shared_series() {
                trigger.set_suspended(false);
                trigger.plan_missed(time, now);
            }
        }
    }

    fn take_due(&mut self, steps_back: u64, now: Now, out: &mut Actions) {
        let has_stepped_back = std::mem::replace(&mut self.steps_back, steps_back) != steps_back;
        let (is_paused, running) = (self.is_paused(), self.runs.began.len());
        for trigger in &mut self.triggers {
            if has_stepped_back {
                trigger.follow_step_back(now);
            }
            let Some((due, late)) = trigger.take_due(now) else { continue };
            // A one-off has no next tick, so it waits out a pause.
            if is_paused && !trigger.timetable().is_one_off() {
                out.skip(due.count, SkipReason::Paused);
                continue;
            }
            let (count, reason) =
                trigger.offer(due, late, if self.runs.awaits_lock { 0 } else { running });
            out.skip(count, reason);
            if !is_paused && (running > 0 || trigger.oldest_waiting().is_some()) {
                let tick = now.wall_time_of(trigger.axis(), due.last);
                self.lateness.overdue.get_or_insert(Overdue { since: now.monotonic, tick });
            }
        }
    }

    fn begin(&mut self, now: Now, out: &mut Actions) -> Option<Begun> {
        self.runs.is_dispatched = false;
        let run = if self.request_may_start() {
            let tick = self.runs.requested.take()?;
            Begun { tick, turn: Turn::Unscheduled, patience: Patience::None, source: None }
        } else {
            self.take_tick(now, out)?
        };
        self.runs.began.push(now.wall);
        self.runs.awaits_lock = self.traits.is_locked;
        if !self.traits.is_locked {
            self.caught_up();
        }
        Some(run)
    }

    /// Takes the oldest tick that may start.
    fn take_tick(&mut self, now: Now, out: &mut Actions) -> Option<Begun> {
        let (index, _) = self.startable_ticks(now).min_by_key(|&(_, tick)| tick)?;
        let trigger = &mut self.triggers[index];
        let tick = trigger.pop()?;
        if trigger.is_too_late_for(tick, now) {
            out.skip(1, SkipReason::Misfire);
            return None;
        }
        trigger.set_suspended(trigger.follows_its_runs());
        let run = Begun {
            tick: now.wall_time_of(trigger.axis(), tick),
            turn: trigger.turn_of(tick),
            patience: if self.store == Store::Reachable {
                trigger.patience_of(tick)
            } else {
                Patience::ForAnyHolder
            },
            source: Some((TriggerId { epoch: self.epoch, index }, tick)),
        };
        self.skip_backlogs(SkipReason::Overlap, Trigger::gives_way_to_a_run, out);
        Some(run)
    }

    fn hear_of_lock(&mut self, is_granted: bool, now: Now, out: &mut Actions) {
        self.caught_up();
        self.store = Store::Reachable;
        self.runs.awaits_lock = false;
        if is_granted {
            self.skip_backlogs(SkipReason::Overlap, Trigger::gives_way_to_a_run, out);
        }
        // The wait for the lock is no part of the run, which is the job's only one.
        self.runs.began.fill(now.wall);
    }

    fn end_run(&mut self, began: Duration, run: Begun, end: End, now: Now, out: &mut Actions) {
        if let Some(at) = self.runs.began.iter().position(|&time| time == began) {
            self.runs.began.remove(at);
        }
        self.runs.awaits_lock = false;
        let Some((id, tick)) = run.source else {
            self.lateness.is_starved |= matches!(end, End::StoreAway);
            return;
        };
        if let Some(trigger) = self.trigger_mut(id).filter(|trigger| trigger.follows_its_runs()) {
            trigger.set_suspended(false);
            if let End::NotBefore(wait) = end {
                trigger.plan(Some(now.monotonic + wait));
            }
        }
        if matches!(end, End::StoreAway) {
            self.store = Store::Away;
            let is_paused = self.is_paused();
            match self.trigger_mut(id) {
                None => out.skip(1, SkipReason::Stopped),
                Some(trigger) if is_paused && !trigger.timetable().is_one_off() => {
                    out.skip(1, SkipReason::Paused)
                }
                Some(trigger) => out.skip(trigger.put_back(tick), SkipReason::Misfire),
            }
        }
    }

    fn request(&mut self, now: Now) -> Result<(), &'static str> {
        let overlap = self.overlap_on_request();
        let is_busy =
            !overlap.has_room(self.runs.began.len() + usize::from(self.runs.is_dispatched));
        if self.is_stopped() {
            Err("it has stopped")
        } else if self.runs.requested.is_some() {
            Err("a run on request is already waiting")
        } else if is_busy && overlap != Overlap::Queue {
            Err("it is running, and does not overlap")
        } else {
            self.runs.requested = Some(now.wall);
            Ok(())
        }
    }

    fn pause(&mut self, pauses: Pauses, out: &mut Actions) {
        let was_paused = self.is_paused();
        self.pauses = pauses;
        if self.is_paused() != was_paused && self.life == Life::Started {
            out.declare = Some(Declare::Only);
        }
        if self.is_paused() {
            self.caught_up();
            self.skip_backlogs(
                SkipReason::Paused,
                |trigger| !trigger.timetable().is_one_off(),
                out,
            );
        }
    }

    fn reschedule(&mut self, timetable: Timetable, now: Now, out: &mut Actions) {
        if self.is_stopped() {
            out.refusal = Some("it has stopped");
            return;
        }
        self.skip_backlogs(SkipReason::Stopped, |_| true, out);
        self.end_schedules(now, out);
        let mut trigger = Trigger::new(timetable, self.traits.is_locked, self.random.fork());
        match (self.traits.ticks, self.runs.began.is_empty()) {
            (true, true) => trigger.plan_first(now),
            (true, false) => trigger.plan_first_after_run(now),
            (false, _) => trigger.plan(None),
        }
        self.epoch += 1;
        self.triggers = SmallVec::from([trigger]);
        out.declare = Some(Declare::Only);
    }

    /// Every event ends here, with whatever follows from the new state.
    fn settle(&mut self, now: Now, out: &mut Actions) {
        if self.is_stopped() {
            self.end_schedules(now, out);
            if !self.runs.is_dispatched {
                self.skip_waiting(SkipReason::Stopped, out);
            }
        }
        for (index, trigger) in self.triggers.iter_mut().enumerate() {
            if trigger.plan_next(self.runs.began.is_empty(), now) {
                out.questions.push(TriggerId { epoch: self.epoch, index });
            }
        }
        let lacks_store = self.pauses.everywhere.is_none() || self.store == Store::Away;
        out.dispatch = !self.runs.is_dispatched
            && !lacks_store
            && (self.request_may_start() || self.startable_ticks(now).next().is_some());
        self.runs.is_dispatched |= out.dispatch;

        let is_idle = !self.runs.is_dispatched && self.runs.began.is_empty();
        let has_no_work =
            is_idle && self.triggers.iter().all(|trigger| trigger.oldest_waiting().is_none());
        if has_no_work && !self.lateness.is_starved {
            self.lateness.overdue = None;
        }
        out.watch =
            self.traits.is_locked && self.lateness.overdue.is_some() && !self.lateness.is_watched;
        self.lateness.is_watched |= out.watch;

        let has_run_out =
            |it: &Trigger| it.has_ended() && !matches!(it.timetable().cadence, Cadence::Off);
        out.is_done = self.traits.is_transient
            && self.traits.ticks
            && has_no_work
            && self.triggers.iter().all(has_run_out);
        if out.is_done {
            self.life = Life::Stopped;
        }
        let rooms = self.triggers.iter().map(|trigger| trigger.timetable().overlap.room());
        let room = if self.is_stopped() && is_idle { 0 } else { rooms.max().unwrap_or(1) };
        out.room = (room != self.room).then_some((self.room, room));
        self.room = room;
    }

    fn trigger_mut(&mut self, id: TriggerId) -> Option<&mut Trigger> {
        self.triggers.get_mut(id.index).filter(|_| id.epoch == self.epoch)
    }

    /// Gives each trigger that has a tick which may start, with that tick on the wall clock.
    fn startable_ticks(&self, now: Now) -> impl Iterator<Item = (usize, Duration)> {
        self.triggers.iter().enumerate().filter_map(move |(index, trigger)| {
            let may_start =
                !self.is_paused() && trigger.timetable().overlap.has_room(self.runs.began.len());
            let tick = trigger.oldest_waiting().filter(|_| may_start)?;
            Some((index, now.wall_time_of(trigger.axis(), tick)))
        })
    }

    /// A run on request has the policy of the first schedule.
    fn overlap_on_request(&self) -> Overlap {
        self.triggers.first().map_or(Overlap::Skip, |trigger| trigger.timetable().overlap)
    }

    fn request_may_start(&self) -> bool {
        self.runs.requested.is_some() && self.overlap_on_request().has_room(self.runs.began.len())
    }

    fn caught_up(&mut self) {
        self.lateness.overdue = None;
        self.lateness.is_starved = false;
    }

    fn end_schedules(&mut self, now: Now, out: &mut Actions) {
        out.skip(
            self.triggers.iter_mut().map(|trigger| trigger.end(now)).sum(),
            SkipReason::Stopped,
        );
    }

    fn skip_backlogs(
        &mut self,
        reason: SkipReason,
        is_chosen: impl Fn(&Trigger) -> bool,
        out: &mut Actions,
    ) {
        let chosen = self.triggers.iter_mut().filter(|trigger| is_chosen(trigger));
        out.skip(chosen.map(Trigger::clear).sum(), reason);
    }

    fn skip_request(&mut self, reason: SkipReason, out: &mut Actions) {
        if self.runs.requested.take().is_some() {
            out.skip(1, reason);
            out.request_skipped = Some(reason);
        }
    }

    fn skip_waiting(&mut self, reason: SkipReason, out: &mut Actions) {
        self.skip_backlogs(reason, |_| true, out);
        self.skip_request(reason, out);
    }
}
