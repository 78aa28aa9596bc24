//! The driver of one job's state machine.
//!
//! Each job has a lock of its own, and no user code runs under it. The timer, a run, the cluster and a control
//! call all change the job through [`Scheduled::update`]. That hands events to the machine under the lock, and
//! carries out the machine's actions: those whose order matters under the lock, and the rest after it.

use std::sync::{Arc, Weak};
use std::task::Wake;
use std::time::Duration;

use async_exec_core::job::{Actions, Event, Machine, Traits, TriggerId};
use async_exec_core::{SkipReason, ZoneRules};

use super::cluster::{Cluster, Listener};
use super::custom;
use super::definition::Definition;
use super::history::History;
use super::job::{Job, MakeBody};
use super::outcome::{Outcome, Run};
use super::run::{JobRun, Owner, Requester};
use super::schedule::{Cadence, Schedule, TriggerContext};
use super::status::JobStatus;
use crate::executor::{self, Entry, Executor, FULL, TaskId, frame};
use crate::report::log::TARGET;
use crate::report::meters::JobMeters;
use crate::report::{Cause, ControlError, Site, subject};
use crate::run::{Finished, allocate_detached};
use crate::time::{Alarm, Axis, Now, clock};
use crate::util::{Mutex, unwind};

/// A job tells this to the scheduler that lists it.
pub(super) trait Roster: Send + Sync {
    /// The number of runs that one job can have at once has changed.
    fn adjust_room(&self, old: usize, new: usize);

    fn forget(&self, job: &Arc<Scheduled>);

    fn is_stopped(&self) -> bool;
}

pub(crate) struct Scheduled {
    pub(crate) definition: Definition,
    zone_rules: Arc<ZoneRules>,
    roster: Weak<dyn Roster>,
    state: Mutex<State>,
}

struct State {
    machine: Machine,
    schedules: Vec<Schedule>,
    /// This is `None` once the job has let go of the application's state.
    body: Option<MakeBody>,
    history: History,
    /// Each axis has one alarm.
    alarms: [Option<Alarm>; 2],
    /// This is the task of the run that began last.
    last_task: Option<TaskId>,
    requester: Option<Requester>,
}

impl State {
    fn handle(&mut self, event: Event, now: Now) -> Actions {
        let actions = self.machine.handle(event, now);
        for &(count, reason) in &actions.skipped {
            self.history.skip(count, reason);
        }
        if let Some(reason) = actions.request_skipped
            && let Some(requester) = self.requester.take()
        {
            let _ = requester.send(Err(reason));
        }
        actions
    }
}

impl Scheduled {
    pub(super) fn new(
        mut spec: Job,
        executor: Arc<Executor>,
        cluster: Option<&Arc<Cluster>>,
        zone_rules: Arc<ZoneRules>,
        roster: Weak<dyn Roster>,
        ticks: bool,
    ) -> Arc<Self> {
        let traits = Traits {
            is_locked: spec.lock.is_some(),
            ticks,
            runs_on_start: spec.run_on_start,
            is_transient: spec.transient,
            starts_paused: spec.transient && !spec.enabled,
            has_shared_pauses: cluster.is_some_and(|cluster| cluster.is_service()),
        };
        let schedules = std::mem::take(&mut spec.schedules);
        let timetables = schedules.iter().map(Schedule::timetable);
        let state = State {
            machine: Machine::new(traits, timetables, fastrand::u64(..)),
            schedules,
            body: spec.body.take(),
            history: History::default(),
            alarms: [None; 2],
            last_task: None,
            requester: None,
        };
        let (spec, env) = (Arc::new(spec), Arc::clone(&executor.env));
        let definition = Definition {
            site: Arc::new(Site { name: spec.name.clone().into(), location: spec.location }),
            member: cluster.map(|cluster| cluster.member(&spec, ticks)),
            meters: JobMeters::new(spec.metrics_label(), spec.module, env.naming.clone()),
            spec,
            executor,
            env,
        };
        Arc::new(Self { definition, zone_rules, roster, state: Mutex::new(state) })
    }

    /// `change` gives the machine at most one event, and returns its actions with a value of its own.
    fn update<R>(self: &Arc<Self>, change: impl FnOnce(&mut State, Now) -> (Actions, R)) -> R {
        let Definition { env, member, .. } = &self.definition;
        let mut state = self.state.lock();
        let now = env.timer.clock.now();
        let (actions, output) = change(&mut state, now);
        if let Some((member, declare)) = member.as_ref().zip(actions.declare) {
            let listener = Arc::clone(self);
            member.declare(declare, &state.machine, &state.schedules, now.wall, listener);
        }
        self.rearm(&mut state);
        let needs_reporter = state.history.needs_a_reporter();
        let predecessor = state.last_task.filter(|_| state.machine.running_since().is_none());
        drop(state);

        if actions.room.is_some() || actions.is_done {
            self.tell_roster(&actions);
        }
        if actions.dispatch {
            self.dispatch(predecessor);
        }
        for id in actions.questions {
            env.spawn(Arc::clone(self).ask_for_next_tick(id));
        }
        if needs_reporter {
            env.spawn(Arc::clone(self).report_skips());
        }
        if let Some(member) = member.as_ref().filter(|_| actions.watch) {
            member.watch_other_replicas(Arc::clone(self) as _);
        }
        output
    }

    fn send(self: &Arc<Self>, event: Event) {
        self.update(|state, now| (state.handle(event, now), ()));
    }

    /// `on_accepted` runs under the lock, unless the machine refuses the event.
    fn try_send(
        self: &Arc<Self>,
        event: Event,
        on_accepted: impl FnOnce(&mut State),
    ) -> Result<(), ControlError> {
        let refusal = self.update(|state, now| {
            let actions = state.handle(event, now);
            let refusal = actions.refusal;
            if refusal.is_none() {
                on_accepted(state);
            }
            (actions, refusal)
        });
        refusal.map_or(Ok(()), |why| Err(self.refusal(why)))
    }

    fn rearm(self: &Arc<Self>, state: &mut State) {
        let timer = &self.definition.env.timer;
        for axis in [Axis::Monotonic, Axis::Wall] {
            let (wanted, alarm) = (state.machine.alarm(axis), &mut state.alarms[axis as usize]);
            if alarm.map(|alarm| alarm.at) != wanted {
                if let Some(stale) = *alarm {
                    timer.disarm(stale);
                }
                *alarm = wanted.map(|at| timer.arm(axis, at, Arc::clone(self).into()));
            }
        }
    }

    fn tell_roster(self: &Arc<Self>, actions: &Actions) {
        let Some(roster) = self.roster.upgrade() else { return };
        if let Some((old, new)) = actions.room {
            roster.adjust_room(old, new);
        }
        if actions.is_done && !roster.is_stopped() {
            roster.forget(self);
            // The body's destructor is user code, and this may be the timer's thread.
            let job = Arc::clone(self);
            self.definition.env.spawn(async move { job.release() });
        }
    }

    /// `predecessor` is a run of this job that has ended, and may still hold its slot.
    fn dispatch(self: &Arc<Self>, predecessor: Option<TaskId>) {
        let mut dispatch = Dispatch(Some(Arc::clone(self)));
        let runnable = allocate_detached(async move {
            let Some(run) = dispatch.0.take().and_then(|job| job.begin()).map(JobRun::run) else {
                return Finished::first(Ok(()));
            };
            drop(dispatch);
            run.await
        });
        let Definition { spec, executor, .. } = &self.definition;
        let entry = Entry::new(runnable, self.definition.label(), spec.blocking, None);
        let follows = |is_running: &dyn Fn(TaskId) -> bool| predecessor.is_some_and(is_running);
        if let Err((entry, cause)) = executor::offer(executor, entry, follows) {
            executor.refuse(entry, Cause::Discarded("the tick is counted as skipped"));
            if !matches!(cause, Cause::ShuttingDown) {
                self.update(|state, _| (Actions::default(), state.history.count_rejection()));
            }
        }
    }

    fn begin(self: &Arc<Self>) -> Option<JobRun<Self>> {
        self.update(|state, now| {
            let Some(body) = state.body.clone() else {
                return (state.handle(Event::DispatchDropped, now), None);
            };
            let actions = state.handle(Event::Begin, now);
            let run = actions.begun.map(|begun| {
                state.last_task = Some(frame::with(|frame| frame.id));
                state.history.has_missed_tick = false;
                let requester = state.requester.take_if(|_| begun.is_on_request());
                JobRun::new(Arc::clone(self), begun, body, now, requester)
            });
            (actions, run)
        })
    }

    async fn ask_for_next_tick(self: Arc<Self>, id: TriggerId) {
        let question = || {
            let state = self.state.lock();
            let last_tick = state.machine.question(id)?.map(clock::to_date);
            let Cadence::Custom(next) = &state.schedules[id.index].cadence else { return None };
            let now = self.definition.env.timer.clock.date();
            let last_run = state.history.recent.front().cloned();
            Some((Arc::clone(next), TriggerContext { now, last_tick, last_run }))
        };
        if let Some(tick) = custom::ask(&self.definition, question).await {
            self.send(Event::NextTick(id, tick));
        }
    }

    async fn report_skips(self: Arc<Self>) {
        let report = self.state.lock().history.take_report();
        for _ in 0..report.rejections {
            self.definition.report(FULL);
        }
        report.publish(&self.definition.spec.name, &self.definition.meters);
    }

    pub(super) fn start(self: &Arc<Self>) {
        let Definition { spec, env, member, .. } = &self.definition;
        if let Some(member) = member {
            member.follow_pauses(Arc::clone(self) as _);
        }
        let schedules = self.update(|state, now| {
            let actions = state.handle(Event::Start { steps_back: env.timer.steps_back() }, now);
            (actions, Vec::from_iter(state.schedules.iter().map(Schedule::to_string)))
        });
        if !spec.transient {
            tracing::info!(target: TARGET, "{}: {}", subject("job", &spec.name, spec.location), schedules.join("; "));
        }
    }

    pub(super) fn stop(self: &Arc<Self>) {
        self.send(Event::Stop);
    }

    /// Lets go of the body, and so of the application's state.
    pub(super) fn release(&self) {
        let body = self.state.lock().body.take();
        unwind::contain(|| drop(body));
    }

    pub(crate) fn request_run(
        self: &Arc<Self>,
        requester: Option<Requester>,
    ) -> Result<(), ControlError> {
        self.try_send(Event::Request, |state| state.requester = requester)
    }

    pub(super) fn set_paused(self: &Arc<Self>, is_paused: bool) {
        self.update(|state, now| {
            if let Some(member) = &self.definition.member {
                member.note_own_pause(is_paused);
            }
            (state.handle(Event::PauseHere(is_paused), now), ())
        });
    }

    pub(super) fn reschedule(self: &Arc<Self>, mut schedule: Schedule) -> Result<(), ControlError> {
        let Definition { spec, member, .. } = &self.definition;
        schedule.settle(spec.lock.is_some(), &self.zone_rules).map_err(|why| self.refusal(&why))?;
        // Either list may hold the user's closure, so the one that is left over is dropped outside the lock.
        let mut schedules = vec![schedule];
        self.try_send(Event::Reschedule(Box::new(schedules[0].timetable())), |state| {
            std::mem::swap(&mut state.schedules, &mut schedules);
            if let Some(member) = member {
                member.note_schedules(Some(&state.schedules));
            }
        })
    }

    pub(super) fn remove(self: &Arc<Self>) {
        self.update(|state, now| {
            if let Some(member) =
                self.definition.member.as_ref().filter(|_| !state.machine.is_stopped())
            {
                member.note_schedules(None);
                if state.machine.is_paused_here() {
                    member.note_own_pause(false);
                }
            }
            (state.handle(Event::Remove, now), ())
        });
        if let Some(roster) = self.roster.upgrade() {
            roster.forget(self);
        }
        self.release();
    }

    pub(super) fn status(&self) -> JobStatus {
        let Definition { spec, executor, env, .. } = &self.definition;
        let State { machine, schedules, history, .. } = &*self.state.lock();
        let now = env.timer.clock.now();
        let next_ticks = machine.next_ticks(now).map(|tick| tick.map(clock::to_date));
        JobStatus {
            name: spec.name.clone(),
            location: spec.location,
            executor: executor.name.to_string(),
            lock: spec.lock.clone(),
            schedules: schedules.iter().cloned().zip(next_ticks).collect(),
            paused: machine.is_paused(),
            paused_here: machine.is_paused_here(),
            paused_everywhere: machine.is_paused_everywhere(),
            running_since: machine.running_since().map(clock::to_date),
            running_for: machine
                .running_since()
                .map_or(Duration::ZERO, |since| now.wall.saturating_sub(since)),
            timeout: spec.attempts.timeout,
            zone_rules: self.zone_rules.to_string(),
            overdue: machine.overdue_since().map_or(Duration::ZERO, |since| now.monotonic - since),
            has_missed_tick: history.has_missed_tick,
            recent: history.recent.iter().cloned().collect(),
            last_success: history.last_success,
            runs: history.runs,
            failures: history.failures,
            skips: history.skips.clone(),
        }
    }

    /// Tells what became of the one run that `Builder::run_job` asked for.
    pub(crate) fn last_tick_result(&self) -> Run {
        let history = &self.state.lock().history;
        history.recent.front().cloned().unwrap_or_else(|| {
            let now = self.definition.env.timer.clock.date();
            let reason = history.skips.keys().next().copied().unwrap_or(SkipReason::Stopped);
            let outcome = Outcome::Skipped(reason);
            Run { tick: now, started: now, duration: Duration::ZERO, outcome }
        })
    }

    pub(super) fn refusal(&self, why: &str) -> ControlError {
        ControlError::invalid(format!("job `{}`: {why}", self.definition.spec.name))
    }
}

impl Wake for Scheduled {
    fn wake(self: Arc<Self>) {
        let timer = &self.definition.env.timer;
        self.update(|state, now| {
            // The alarm that rang is gone from the timer. With only one armed, it is known which that was.
            let armed = state.alarms.iter().flatten().count();
            for alarm in state.alarms.iter_mut().filter_map(Option::take) {
                if armed > 1 || alarm.at > now.on(alarm.axis) {
                    timer.disarm(alarm);
                }
            }
            (state.handle(Event::Alarm { steps_back: timer.steps_back() }, now), ())
        });
    }
}

impl Listener for Scheduled {
    fn hear(self: Arc<Self>, event: &mut dyn FnMut(&Machine) -> Option<Event>) -> Now {
        self.update(|state, now| {
            (event(&state.machine).map(|event| state.handle(event, now)).unwrap_or_default(), now)
        })
    }
}

impl Owner for Scheduled {
    fn definition(&self) -> &Definition {
        &self.definition
    }

    fn record(self: &Arc<Self>, run: Option<Run>, event: Option<Event>) {
        self.update(|state, now| {
            if let Some(run) = run {
                state.history.record(run, clock::to_date(now.wall));
            }
            (event.map(|event| state.handle(event, now)).unwrap_or_default(), ())
        });
    }
}

/// This is a run that has not begun. The machine hears of it if the executor drops it.
struct Dispatch(Option<Arc<Scheduled>>);

impl Drop for Dispatch {
    fn drop(&mut self) {
        if let Some(job) = self.0.take() {
            job.send(Event::DispatchDropped);
        }
    }
}
