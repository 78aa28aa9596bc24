//! Telling the store how this replica has each locked job, and that it is still up, so that whoever
//! starts later can tell which ticks were [`missed`](super::missed).
//!
//! A job declares itself when it starts and at each change. A declaration holds until the next one
//! of that job's name, or until the replica's heartbeat ends. The declarations of one name are sent
//! one after the other: each is listed under the job's lock, and waits for the one before it.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use async_exec_core::agenda::LONGEST;

use super::job::Job;
use super::lease::{PAUSE, within};
use super::missed;
use super::scheduled::Scheduled;
use super::state::JobState;
use crate::executor::Env;
use crate::report::{StoreFailure, log};
use crate::spi::{Backend, Declaration, Duty, Heartbeat, History};
use crate::time::Axis;
use crate::util::{Mutex, Signal, unless};

const HEARTBEAT_EVERY: Duration = Duration::from_secs(2);
const ALIVE_FOR: Duration = Duration::from_secs(5);
/// How long a silent store can hold up a shutdown.
const GOODBYE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Presence {
    pub(super) backend: Arc<dyn Backend>,
    env: Arc<Env>,
    replica: i64,
    /// Not under `run_job`, which says nothing about the schedule.
    is_service: bool,
    /// By job, what is raised once its latest declaration has been stored.
    unsent: Mutex<HashMap<String, Arc<Signal>>>,
}

impl Presence {
    pub(super) fn new(env: &Arc<Env>, backend: Arc<dyn Backend>, is_service: bool) -> Arc<Self> {
        // Keyed by the operating system, since the application may seed its own generators.
        let replica = (RandomState::new().hash_one(std::process::id()) >> 1) as i64;
        let (env, unsent) = (Arc::clone(env), Mutex::default());
        Arc::new(Self { backend, env, replica, is_service, unsent })
    }

    pub(super) fn start_heartbeat(self: &Arc<Self>) {
        if self.is_service {
            self.env.spawn_chore(Arc::clone(self).beat());
        }
    }

    /// `hear` gets the answer to each try.
    pub(super) fn declare(
        self: &Arc<Self>,
        job: &Job,
        duty: Duty,
        since: Duration,
        mut hear: impl FnMut(Result<History, StoreFailure>) + Send + 'static,
    ) {
        let Some(lock) = job.lock.clone().filter(|_| self.is_service) else { return };
        let declaration = Declaration {
            lock,
            job: job.name.clone(),
            lineage: job.lineage.clone(),
            replica: self.replica,
            since,
            duty,
        };
        let (this, limit, sent) = (Arc::clone(self), job.lease(), Arc::<Signal>::default());
        let earlier = self.unsent.lock().insert(job.name.clone(), Arc::clone(&sent));
        self.env.spawn_chore(async move {
            let env = &this.env;
            loop {
                let call = async {
                    if let Some(earlier) = &earlier {
                        earlier.raised().await;
                    }
                    this.backend.locks().declare(&declaration).await
                };
                let answer = within(env, limit, Box::pin(call)).await;
                let is_over = answer.is_ok() || env.stopping.is_raised();
                hear(answer);
                if is_over {
                    break;
                }
                unless(env.stopping.raised(), env.timer.sleep(PAUSE)).await;
            }
            sent.raise();
            let mut unsent = this.unsent.lock();
            if unsent.get(&declaration.job).is_some_and(|latest| Arc::ptr_eq(latest, &sent)) {
                unsent.remove(&declaration.job);
            }
        });
    }

    async fn beat(self: Arc<Self>) {
        // A replica of the test kit ends only when it says so, and virtual months have to be quick.
        let (every, alive_for) = match self.env.timer.clock.is_paused() {
            true => (LONGEST, LONGEST),
            false => (HEARTBEAT_EVERY, ALIVE_FOR),
        };
        let beat = async {
            loop {
                self.send_heartbeat(alive_for, ALIVE_FOR).await;
                self.env.timer.sleep(every).await;
            }
        };
        unless(self.env.stopping.raised(), beat).await;
        self.say_goodbye().await;
    }

    pub(super) async fn say_goodbye(&self) {
        if self.is_service {
            self.send_heartbeat(Duration::ZERO, GOODBYE_TIMEOUT).await;
        }
    }

    /// A failure is not reported, since the jobs' own calls report a store that is down.
    async fn send_heartbeat(&self, alive_for: Duration, limit: Duration) {
        let seen_at = self.env.timer.clock.read(Axis::Wall);
        let beat = Heartbeat { replica: self.replica, seen_at, alive_until: seen_at + alive_for };
        drop(within(&self.env, limit, self.backend.locks().heartbeat(beat)).await);
    }
}

impl JobState {
    fn duty(&self, ticking: bool) -> Duty {
        let is_on = !self.paused && !self.stopped;
        let series = self.triggers.iter().filter_map(|trigger| trigger.schedule.series_name());
        if ticking { Duty::Runs(series.filter(|_| is_on).collect()) } else { Duty::Excluded }
    }
}

impl Scheduled {
    /// Under the job's lock, after a change to what it runs.
    pub(super) fn declare(&self, state: &JobState, now: Duration) {
        if let Some(presence) = &self.presence {
            presence.declare(&self.spec, state.duty(self.ticking), now, drop);
        }
    }

    /// Also offers the ticks that were missed before `start`. The job's triggers wait for the answer.
    pub(super) fn declare_start(self: &Arc<Self>, state: &mut JobState, start: Duration) {
        let Some(presence) = &self.presence else { return };
        let catches_up = self.ticking && !state.paused;
        for trigger in &mut state.triggers {
            trigger.suspended = catches_up && trigger.is_shared_series();
        }
        let (job, mut has_warned) = (Arc::clone(self), false);
        presence.declare(&self.spec, state.duty(self.ticking), start, move |answer| {
            if let (Err(why), true) = (&answer, catches_up && !has_warned) {
                let name = &job.spec.name;
                log::warn(format_args!(
                    "job `{name}` cannot tell yet which ticks it missed: {why}"
                ));
                has_warned = true;
            }
            if let (Ok(history), true) = (answer, catches_up) {
                job.plan_missed(&history, start);
            }
        });
    }

    fn plan_missed(self: &Arc<Self>, history: &History, start: Duration) {
        self.update(|state, now| {
            if state.epoch != 0 {
                return;
            }
            let all = Vec::from_iter(state.triggers.iter().map(|trigger| &trigger.schedule));
            let due_since = Vec::from_iter(all.iter().map(|schedule| {
                missed::due_since(schedule, &all, history, start, &self.zone_rules)
            }));
            let triggers = state.triggers.iter_mut().zip(due_since);
            for (trigger, due_since) in triggers.filter(|(trigger, _)| trigger.is_shared_series()) {
                trigger.suspended = false;
                trigger.plan_missed(due_since, now);
            }
        });
    }
}
