//! A job while it runs, and settling it after each change.

use std::sync::{Arc, Weak};
use std::task::Wake;

use async_exec_core::{SkipReason, ZoneRules};

use super::Scheduler;
use super::job::Job;
use super::pauses::Pauses;
use super::prepared::{Prepared, WINDOW};
use super::presence::Presence;
use super::schedule::Cadence;
use super::state::{JobState, TriggerId};
use super::trigger::Trigger;
use crate::executor::{Env, Executor};
use crate::report::log::TARGET;
use crate::report::meters::JobMeters;
use crate::report::{Site, subject};
use crate::time::{Axis, Now};
use crate::util::{Mutex, unwind};

pub(crate) struct Scheduled {
    /// Its schedules and body have moved into `state`.
    pub(crate) spec: Job,
    pub(super) site: Arc<Site>,
    pub(super) executor: Arc<Executor>,
    pub(super) env: Arc<Env>,
    /// Only if it has a lock.
    pub(super) presence: Option<Arc<Presence>>,
    /// Only with a store.
    pub(super) pauses: Option<Arc<Pauses>>,
    pub(super) zone_rules: Arc<ZoneRules>,
    pub(super) scheduler: Weak<Scheduler>,
    pub(super) ticking: bool,
    /// It has no lock, and its executor is sure to have room for it.
    pub(super) may_prepare: bool,
    pub(super) meters: JobMeters,
    pub(super) state: Mutex<JobState>,
}

/// What is left to do once the lock is released.
#[derive(Default)]
struct Effects {
    dispatch: bool,
    questions: Vec<TriggerId>,
    report_skips: bool,
    watch_other_replicas: bool,
    room: Option<(usize, usize)>,
    done: bool,
}

impl Scheduled {
    pub(super) fn new(
        mut spec: Job,
        executor: Arc<Executor>,
        scheduler: &Arc<Scheduler>,
    ) -> Arc<Self> {
        let locked = spec.lock.is_some();
        let schedules = std::mem::take(&mut spec.schedules);
        let triggers =
            schedules.into_iter().map(|schedule| Trigger::new(schedule, locked)).collect();
        let paused = spec.transient && !spec.enabled;
        let state = JobState {
            body: spec.body.take(),
            triggers,
            paused,
            paused_here: paused,
            ..JobState::default()
        };
        Arc::new(Self {
            site: Arc::new(Site { name: spec.name.clone().into(), location: spec.location }),
            may_prepare: !locked
                && scheduler.follows_jobs == (true, true)
                && Arc::ptr_eq(&executor, &scheduler.own_executor),
            executor,
            env: Arc::clone(&scheduler.env),
            presence: scheduler.presence.clone().filter(|_| locked),
            pauses: scheduler.pauses.clone(),
            zone_rules: Arc::clone(&scheduler.zone_rules),
            scheduler: Arc::downgrade(scheduler),
            ticking: scheduler.ticking,
            meters: JobMeters::new(spec.metrics_label(), spec.module, scheduler.env.naming.clone()),
            state: Mutex::new(state),
            spec,
        })
    }

    pub(super) fn start(self: &Arc<Self>) {
        let ticking = self.ticking;
        let schedules = self.update(|state, now| {
            self.follow_pauses(state, now);
            (state.started, state.steps_back) = (true, self.env.timer.steps_back());
            for trigger in &mut state.triggers {
                if ticking { trigger.plan_first(now) } else { trigger.plan(None) }
            }
            self.declare_start(state, now.wall);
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
            Vec::from_iter(state.triggers.iter().map(|trigger| trigger.schedule.to_string()))
        });
        self.pauses.iter().for_each(|pauses| pauses.follow(&self.scheduler));
        if !self.spec.transient {
            let job = subject("job", &self.spec.name, self.spec.location);
            tracing::info!(target: TARGET, "{job}: {}", schedules.join("; "));
        }
    }

    pub(super) fn stop(self: &Arc<Self>) {
        self.update(|state, _| state.stopped = true);
    }

    pub(super) fn release(&self) {
        let body = self.state.lock().body.take();
        unwind::contain(|| drop(body));
    }

    pub(super) fn update<R>(self: &Arc<Self>, change: impl FnOnce(&mut JobState, Now) -> R) -> R {
        let mut state = self.state.lock();
        if let Some((run, alarm)) = state.prepared.take() {
            run.hand_over(alarm, &mut state);
        }
        let now = self.env.timer.clock.now();
        let output = change(&mut state, now);
        let mut effects = Effects::default();
        if state.started {
            self.settle(&mut state, now, &mut effects);
        }
        let predecessor = state.last_task.filter(|_| state.running.is_empty());
        drop(state);
        if effects.room.is_some() || effects.done {
            self.tell_scheduler(&effects);
        }
        if effects.dispatch {
            self.dispatch(predecessor);
        }
        for id in effects.questions {
            self.env.spawn(Arc::clone(self).ask_for_next_tick(id));
        }
        if effects.report_skips {
            self.env.spawn(Arc::clone(self).report_skips());
        }
        if effects.watch_other_replicas {
            self.env.spawn(Arc::clone(self).watch_other_replicas());
        }
        output
    }

    fn settle(self: &Arc<Self>, state: &mut JobState, now: Now, effects: &mut Effects) {
        if state.running.is_empty() {
            state.triggers.iter_mut().for_each(|trigger| trigger.awaits_idle = false);
        }
        if state.stopped {
            state.end_schedules(now);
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
                effects.questions.push(TriggerId { epoch: state.epoch, index });
            }
        }
        let lacks_store =
            state.awaits_pauses || state.outage.is_some_and(|outage| outage.holds_runs);
        effects.dispatch = !(state.dispatched || lacks_store)
            && (state.request_may_start() || state.ready_triggers().next().is_some());
        state.dispatched |= effects.dispatch;
        state.prepared = Prepared::arm(self, state, now);
        self.rearm(state);

        let idle = !state.dispatched && state.running.is_empty();
        let waiting = state.triggers.iter().any(|trigger| !trigger.backlog.is_empty());
        if idle && !waiting && !state.starved {
            state.overdue_since = None;
        }
        effects.watch_other_replicas = self.presence.is_some()
            && state.overdue_since.is_some()
            && !std::mem::replace(&mut state.is_watched, true);
        let ran_out =
            |trigger: &Trigger| trigger.ended && !matches!(trigger.schedule.cadence, Cadence::Off);
        effects.done = self.spec.transient
            && self.ticking
            && idle
            && !waiting
            && state.triggers.iter().all(ran_out);
        state.stopped |= effects.done;
        let rooms = state.triggers.iter().map(|trigger| trigger.schedule.overlap_policy().room());
        let room = if state.stopped && idle { 0 } else { rooms.max().unwrap_or(1) };
        effects.room =
            (room != state.room).then(|| (std::mem::replace(&mut state.room, room), room));
        effects.report_skips = state.unreported.needs_a_reporter();
    }

    fn rearm(self: &Arc<Self>, state: &mut JobState) {
        for axis in [Axis::Monotonic, Axis::Wall] {
            let on_axis =
                state.triggers.iter().filter(|trigger| trigger.axis == axis && !trigger.suspended);
            let next = on_axis.filter_map(|trigger| Some(trigger.planned?.start)).min();
            let next =
                next.map(|start| if state.prepared.is_some() { start + WINDOW } else { start });
            let alarm = &mut state.alarms[axis as usize];
            if alarm.map(|alarm| alarm.at) != next {
                alarm.take().into_iter().for_each(|alarm| self.env.timer.disarm(alarm));
                *alarm = next.map(|at| self.env.timer.arm(axis, at, Arc::clone(self).into()));
            }
        }
    }

    fn tell_scheduler(self: &Arc<Self>, effects: &Effects) {
        let Some(scheduler) = self.scheduler.upgrade() else { return };
        if let Some((old, new)) = effects.room {
            scheduler.adjust_room(old, new);
        }
        if effects.done && !scheduler.is_stopped() {
            scheduler.forget(self);
            // Its destructor is user code, and this may be the timer.
            let job = Arc::clone(self);
            self.env.spawn(async move { job.release() });
        }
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
