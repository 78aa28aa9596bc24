//! A job while it runs: the state under its lock, and settling it after each change.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Weak};
use std::task::Wake;
use std::time::Duration;

use async_exec_core::{Overlap, SkipReason};
use chrono::{DateTime, Utc};

use super::Scheduler;
use super::agenda::Trigger;
use super::job::{Job, MakeBody};
use super::schedule::Cadence;
use super::status::Run;
use crate::backend::Backend;
use crate::clock::{Axis, Now};
use crate::env::Env;
use crate::error::subject;
use crate::executor::Executor;
use crate::log::TARGET;
use crate::meters::JobMeters;
use crate::sync::Mutex;
use crate::task::label::Site;
use crate::timer::Alarm;

pub(crate) struct Scheduled {
    /// Its schedules and body have moved into `state`.
    pub(crate) spec: Job,
    pub(super) site: Arc<Site>,
    pub(super) executor: Arc<Executor>,
    pub(super) env: Arc<Env>,
    pub(super) backend: Option<Arc<dyn Backend>>,
    pub(super) scheduler: Weak<Scheduler>,
    pub(super) meters: JobMeters,
    pub(super) state: Mutex<JobState>,
}

/// Names a trigger for as long as the job is not rescheduled.
#[derive(Clone, Copy)]
pub(super) struct TriggerId {
    pub(super) epoch: u64,
    pub(super) index: usize,
}

#[derive(Default)]
pub(super) struct JobState {
    pub(super) body: Option<MakeBody>,
    pub(super) triggers: Vec<Trigger>,
    pub(super) epoch: u64,
    /// A run that was asked for, with when.
    pub(super) requested: Option<DateTime<Utc>>,
    pub(super) dispatched: bool,
    /// When each run that is going began.
    pub(super) running: Vec<DateTime<Utc>>,
    pub(super) paused: bool,
    pub(super) stopped: bool,
    pub(super) overdue_since: Option<Duration>,
    /// The last tick could not run for want of room or of the store, so being idle is no relief.
    pub(super) starved: bool,
    pub(super) recent: VecDeque<Run>,
    pub(super) last_success: Option<DateTime<Utc>>,
    pub(super) runs: u64,
    pub(super) failures: u64,
    pub(super) skips: BTreeMap<SkipReason, u64>,
    pub(super) steps_back: u64,
    /// By axis.
    pub(super) alarms: [Option<Alarm>; 2],
    /// Its share of the `scheduling` executor.
    room: usize,
    unannounced_skips: Vec<(SkipReason, u64)>,
}

/// What is left to do once the lock is released.
#[derive(Default)]
struct Aftermath {
    dispatch: bool,
    questions: Vec<TriggerId>,
    skips: Vec<(SkipReason, u64)>,
    room: Option<(usize, usize)>,
    done: bool,
}

impl JobState {
    pub(super) fn skip(&mut self, count: u64, reason: SkipReason) {
        if count > 0 {
            *self.skips.entry(reason).or_default() += count;
            self.unannounced_skips.push((reason, count));
        }
    }

    pub(super) fn skip_waiting(&mut self, reason: SkipReason) {
        let waiting: u64 = self.triggers.iter_mut().map(|trigger| trigger.backlog.clear()).sum();
        let requested = u64::from(self.requested.take().is_some());
        self.skip(waiting + requested, reason);
    }

    pub(super) fn caught_up(&mut self) {
        (self.overdue_since, self.starved) = (None, false);
    }

    pub(super) fn trigger(&mut self, id: TriggerId) -> Option<&mut Trigger> {
        self.triggers.get_mut(id.index).filter(|_| id.epoch == self.epoch)
    }

    /// The policy for a run on request: that of the first schedule.
    pub(super) fn overlap_on_request(&self) -> Overlap {
        self.triggers.first().map_or(Overlap::Skip, |trigger| trigger.schedule.overlap_policy())
    }

    pub(super) fn request_may_start(&self) -> bool {
        self.requested.is_some() && self.overlap_on_request().has_room(self.running.len())
    }

    pub(super) fn ready_trigger(&self) -> Option<usize> {
        self.triggers.iter().position(|trigger| {
            !self.paused
                && !trigger.backlog.is_empty()
                && trigger.schedule.overlap_policy().has_room(self.running.len())
        })
    }

    pub(super) fn take_due(&mut self, now: Now) {
        for index in 0..self.triggers.len() {
            let trigger = &mut self.triggers[index];
            if !trigger.suspended
                && let Some((due, late)) = trigger.take_due(now)
            {
                self.offer(index, due, late, now);
            }
        }
    }

    pub(super) fn offer(
        &mut self,
        index: usize,
        due: async_exec_core::agenda::Ticks,
        late: Duration,
        now: Now,
    ) {
        let trigger = &mut self.triggers[index];
        // A one-off has no next tick, so it waits out a pause.
        if self.paused && !trigger.is_one_off() {
            return self.skip(due.count, SkipReason::Paused);
        }
        let (overlap, misfire) = (trigger.schedule.overlap_policy(), trigger.schedule.misfire);
        let (count, reason) =
            trigger.backlog.offer(due, late, self.running.len(), overlap, misfire);
        if !self.paused && (!trigger.backlog.is_empty() || !self.running.is_empty()) {
            self.overdue_since.get_or_insert(now.monotonic);
        }
        self.skip(count, reason);
    }
}

impl Scheduled {
    pub(super) fn new(
        mut spec: Job,
        executor: Arc<Executor>,
        scheduler: &Arc<Scheduler>,
    ) -> Arc<Self> {
        let locked = spec.lock.is_some();
        let triggers =
            spec.schedules.drain(..).map(|schedule| Trigger::new(schedule, locked)).collect();
        let paused = spec.transient && !spec.enabled;
        let state = JobState { body: spec.body.take(), triggers, paused, ..JobState::default() };
        Arc::new(Self {
            site: Arc::new(Site { name: spec.name.clone().into(), location: spec.location }),
            executor,
            env: Arc::clone(&scheduler.env),
            backend: scheduler.backend.clone().filter(|_| locked),
            scheduler: Arc::downgrade(scheduler),
            meters: JobMeters::new(&spec),
            state: Mutex::new(state),
            spec,
        })
    }

    pub(super) fn is_ticking(&self) -> bool {
        self.scheduler.upgrade().is_some_and(|scheduler| scheduler.ticking)
    }

    pub(super) fn start(self: &Arc<Self>) {
        let ticking = self.is_ticking();
        let (schedules, recovers) = self.update(|state, now| {
            state.steps_back = self.env.timer.steps_back();
            for trigger in &mut state.triggers {
                if ticking {
                    trigger.plan_first(now)
                } else {
                    trigger.plan(None)
                }
                trigger.suspended = ticking && self.backend.is_some() && trigger.is_shared_series();
            }
            let starts_now = |trigger: &Trigger| {
                trigger.planned.is_some_and(|planned| planned.tick <= now.on(trigger.axis))
            };
            if self.spec.run_on_start
                && ticking
                && !state.paused
                && !state.triggers.iter().any(starts_now)
            {
                state.requested = Some(now.date_of(Axis::Wall, now.wall));
            }
            let schedules: Vec<String> =
                state.triggers.iter().map(|trigger| trigger.schedule.to_string()).collect();
            (schedules, state.triggers.iter().any(|trigger| trigger.suspended))
        });
        if !self.spec.transient {
            let job = subject("job", &self.spec.name, self.spec.location);
            tracing::info!(target: TARGET, "{job}: {}", schedules.join("; "));
        }
        if recovers {
            self.env.spawn(Arc::clone(self).recover_missed_ticks());
        }
    }

    pub(super) fn stop(self: &Arc<Self>) {
        self.update(|state, _| state.stopped = true);
    }

    pub(super) fn release(&self) {
        let body = self.state.lock().body.take();
        crate::unwind::contain(|| drop(body));
    }

    pub(super) fn update<R>(self: &Arc<Self>, change: impl FnOnce(&mut JobState, Now) -> R) -> R {
        let mut state = self.state.lock();
        let now = self.env.timer.clock.now();
        let output = change(&mut state, now);
        let aftermath = self.settle(&mut state, now);
        let is_idle = state.running.is_empty();
        drop(state);
        if aftermath.room.is_some() || aftermath.done {
            self.tell_scheduler(&aftermath);
        }
        if aftermath.dispatch {
            self.dispatch(is_idle);
        }
        for id in aftermath.questions {
            self.env.spawn(Arc::clone(self).ask_for_next_tick(id));
        }
        if !aftermath.skips.is_empty() {
            self.announce(aftermath.skips);
        }
        output
    }

    fn settle(self: &Arc<Self>, state: &mut JobState, now: Now) -> Aftermath {
        let mut aftermath = Aftermath::default();
        if state.stopped {
            state.triggers.iter_mut().for_each(|trigger| trigger.plan(None));
            if !state.dispatched {
                state.skip_waiting(SkipReason::Stopped);
            }
        }
        for (index, trigger) in
            state.triggers.iter_mut().enumerate().filter(|(_, trigger)| trigger.needs_next())
        {
            if let Cadence::Delay(delay) = trigger.schedule.cadence {
                trigger.plan(Some(now.monotonic + delay));
            } else {
                trigger.suspended = true;
                aftermath.questions.push(TriggerId { epoch: state.epoch, index });
            }
        }
        self.rearm(state);
        aftermath.dispatch =
            !state.dispatched && (state.request_may_start() || state.ready_trigger().is_some());
        state.dispatched |= aftermath.dispatch;

        let idle = !state.dispatched && state.running.is_empty();
        let waiting = state.triggers.iter().any(|trigger| !trigger.backlog.is_empty());
        if idle && !waiting && !state.starved {
            state.overdue_since = None;
        }
        let ran_out =
            |trigger: &Trigger| trigger.ended && !matches!(trigger.schedule.cadence, Cadence::Off);
        aftermath.done =
            self.spec.transient && idle && !waiting && state.triggers.iter().all(ran_out);
        state.stopped |= aftermath.done;
        let rooms = state.triggers.iter().map(|trigger| trigger.schedule.overlap_policy().room());
        let room = if state.stopped && idle { 0 } else { rooms.max().unwrap_or(1) };
        aftermath.room =
            (room != state.room).then(|| (std::mem::replace(&mut state.room, room), room));
        aftermath.skips = std::mem::take(&mut state.unannounced_skips);
        aftermath
    }

    fn rearm(self: &Arc<Self>, state: &mut JobState) {
        for axis in [Axis::Monotonic, Axis::Wall] {
            let on_axis =
                state.triggers.iter().filter(|trigger| trigger.axis == axis && !trigger.suspended);
            let next = on_axis.filter_map(|trigger| Some(trigger.planned?.start)).min();
            let alarm = &mut state.alarms[axis as usize];
            if alarm.map(|alarm| alarm.at) != next {
                alarm.take().into_iter().for_each(|alarm| self.env.timer.disarm(alarm));
                *alarm = next.map(|at| self.env.timer.arm(axis, at, Arc::clone(self).into()));
            }
        }
    }

    fn tell_scheduler(&self, aftermath: &Aftermath) {
        let Some(scheduler) = self.scheduler.upgrade() else { return };
        if let Some((old, new)) = aftermath.room {
            scheduler.adjust_room(old, new);
        }
        if aftermath.done && !scheduler.is_stopped() {
            scheduler.forget(self);
        }
    }

    /// Subscribers and recorders are user code, which must stay off the timer.
    fn announce(self: &Arc<Self>, skips: Vec<(SkipReason, u64)>) {
        let job = Arc::clone(self);
        self.env.spawn(async move {
            for (reason, count) in skips {
                job.meters.skipped(reason, count);
                let name = &job.spec.name;
                match reason {
                    SkipReason::Locked | SkipReason::Paused | SkipReason::Stopped => {
                        tracing::debug!(target: TARGET, job = name, count, %reason, "ticks skipped");
                    }
                    _ => tracing::warn!(target: TARGET, job = name, count, %reason, "ticks skipped"),
                }
            }
        });
    }
}

impl Wake for Scheduled {
    fn wake(self: Arc<Self>) {
        self.update(|state, now| {
            let steps_back = self.env.timer.steps_back();
            if std::mem::replace(&mut state.steps_back, steps_back) != steps_back {
                state.triggers.iter_mut().for_each(|trigger| trigger.follow_step_back(now));
            }
            // The alarm that rang is gone from the timer. With one armed, it is known which.
            let armed = state.alarms.iter().flatten().count();
            for alarm in state.alarms.iter_mut().filter_map(Option::take) {
                if armed > 1 || alarm.at > now.on(alarm.axis) {
                    self.env.timer.disarm(alarm);
                }
            }
            state.take_due(now);
        });
    }
}
