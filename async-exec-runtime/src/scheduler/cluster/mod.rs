//! All that jobs share with other replicas: leases, presence and pauses.
//!
//! The scheduler has one [`Cluster`], and each job a [`Member`] of it. A member asks the store, and sends the
//! answers to its job as events. It decides nothing about ticks.

mod lease;
mod link;
mod missed;
mod pauses;
mod presence;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use async_exec_core::job::{Begun, Declare, Event, Machine};
use async_exec_core::{ZoneRules, options};

use self::lease::Lease;
pub(super) use self::lease::Refusal;
pub(super) use self::link::Listener;
pub(crate) use self::link::Pacing;
use self::link::{Link, PAUSE};
use self::pauses::Pauses;
use self::presence::Presence;
use super::job::Job;
use super::schedule::Schedule;
use crate::executor::Env;
use crate::report::log;
use crate::spi::{Backend, Duty, LockRequest, RunNote};
use crate::time::Axis;
use crate::util::{Mutex, unless};

/// In an outage, the pause before each question to the store doubles from the first of these to the second.
const OUTAGE_PAUSES: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(1)];
/// An overdue job first asks after this long whether another replica has run it.
const FIRST_WATCH: Duration = Duration::from_secs(2);

pub(crate) struct Cluster {
    link: Link,
    zone_rules: Arc<ZoneRules>,
    /// A process that only runs one job has neither, since it says nothing about the schedule.
    service: Option<(Arc<Presence>, Arc<Pauses>)>,
}

impl Cluster {
    pub(crate) fn new(
        env: &Arc<Env>,
        backend: Arc<dyn Backend>,
        zone_rules: &Arc<ZoneRules>,
        pacing: Pacing,
        is_service: bool,
    ) -> Arc<Self> {
        let link = Link { env: Arc::clone(env), backend, pacing };
        let service = is_service.then(|| (Presence::new(link.clone()), Pauses::new(link.clone())));
        Arc::new(Self { link, zone_rules: Arc::clone(zone_rules), service })
    }

    pub(super) fn is_service(&self) -> bool {
        self.service.is_some()
    }

    pub(super) fn member(self: &Arc<Self>, job: &Arc<Job>, ticks: bool) -> Arc<Member> {
        Arc::new(Member {
            cluster: Arc::clone(self),
            job: Arc::clone(job),
            ticks,
            outage: Mutex::default(),
        })
    }

    /// Starts the heartbeat, and tells the store of the jobs that this replica knows and does not run.
    pub(crate) fn join(&self, jobs_off: &[Job]) {
        let (env, Some((presence, _))) = (&self.link.env, &self.service) else { return };
        env.spawn_chore(Arc::clone(presence).beat());
        for job in jobs_off {
            if job.lock.as_deref().is_some_and(|lock| options::lock_name(lock).is_ok()) {
                let duty = if job.is_on() { Duty::Excluded } else { Duty::Runs(Vec::new()) };
                presence.declare(job, duty, env.timer.clock.read(Axis::Wall), drop);
            }
        }
    }

    /// Ends this replica's heartbeat now. A shutdown does that by itself.
    #[cfg_attr(not(feature = "test-kit"), expect(dead_code))]
    pub(crate) async fn leave(&self) {
        if let Some((presence, _)) = &self.service {
            presence.say_goodbye().await;
        }
    }

    /// Tells whether the jobs are held because the store has not said which of them are paused.
    pub(crate) fn awaits_pauses(&self) -> bool {
        self.service.as_ref().is_some_and(|(_, pauses)| pauses.has_asked_in_vain())
    }

    pub(super) fn forget(&self, job: &str) {
        if let Some((_, pauses)) = &self.service {
            pauses.forget(job);
        }
    }
}

/// This lasts from a request for the lock that failed until one is answered.
#[derive(Clone, Copy)]
struct Outage {
    /// The next attempt goes by this number too, since the store may have granted the tick to the last.
    attempt: u64,
    pause: Duration,
}

pub(super) struct Member {
    cluster: Arc<Cluster>,
    job: Arc<Job>,
    ticks: bool,
    outage: Mutex<Option<Outage>>,
}

impl Member {
    pub(super) fn follow_pauses(&self, job: Arc<dyn Listener>) {
        if let Some((_, pauses)) = &self.cluster.service {
            pauses.follow(&self.job.name, job);
        }
    }

    pub(super) fn note_own_pause(&self, is_paused: bool) {
        self.cluster.link.locks().note_own_pause(&self.job.name, is_paused);
    }

    /// `None` says that the job has been removed.
    pub(super) fn note_schedules(&self, schedules: Option<&[Schedule]>) {
        if !self.job.transient {
            let outline = schedules.map(|schedules| self.job.outline_with(schedules));
            self.cluster.link.locks().note_outline(&self.job.name, outline);
        }
    }

    /// The caller holds the job's lock, which keeps the declarations in order.
    pub(super) fn declare(
        &self,
        declare: Declare,
        machine: &Machine,
        schedules: &[Schedule],
        now: Duration,
        job: Arc<dyn Listener>,
    ) {
        let Some((presence, _)) = self.cluster.service.as_ref().filter(|_| self.job.lock.is_some())
        else {
            return;
        };
        let is_on = !machine.is_paused() && !machine.is_stopped();
        let series = schedules.iter().filter(|_| is_on).filter_map(Schedule::series_name);
        let duty = if self.ticks { Duty::Runs(series.collect()) } else { Duty::Excluded };
        if declare == Declare::Only {
            return presence.declare(&self.job, duty, now, drop);
        }
        let (schedules, rules) = (schedules.to_vec(), Arc::clone(&self.cluster.zone_rules));
        let mut unwarned = Some(self.job.name.clone());
        presence.declare(&self.job, duty, now, move |answer| match answer {
            Ok(history) => {
                let all = Vec::from_iter(&schedules);
                let times = Vec::from_iter(
                    all.iter().map(|it| missed::due_since(it, &all, &history, now, &rules)),
                );
                Arc::clone(&job).hear(&mut |_| Some(Event::MissedSince(times.clone())));
            }
            Err(why) => {
                if let Some(name) = unwarned.take() {
                    log::warn(format_args!(
                        "job `{name}` cannot tell yet which ticks it missed: {why}"
                    ));
                }
            }
        });
    }

    /// A run that waits for a busy lock does so until it or another replica has claimed its tick.
    pub(super) async fn acquire(
        &self,
        run: Begun,
        job: Arc<dyn Listener>,
    ) -> Result<Lease, Refusal> {
        let earlier = *self.outage.lock();
        let attempt =
            earlier.map_or_else(|| RandomState::new().hash_one(run.tick), |outage| outage.attempt);
        match self.acquire_patiently(run, attempt, job).await {
            Err(Refusal::Unreachable { why, .. }) => {
                if !run.is_on_request() {
                    let pause = earlier.map_or(OUTAGE_PAUSES[0], |outage| longer(outage.pause));
                    *self.outage.lock() = Some(Outage { attempt, pause });
                }
                Err(Refusal::Unreachable { why, is_repeat: earlier.is_some() })
            }
            answered => {
                *self.outage.lock() = None;
                answered
            }
        }
    }

    async fn acquire_patiently(
        &self,
        run: Begun,
        attempt: u64,
        job: Arc<dyn Listener>,
    ) -> Result<Lease, Refusal> {
        let (link, env) = (&self.cluster.link, &self.cluster.link.env);
        let request = LockRequest {
            name: self.job.lock.clone().unwrap_or_default(),
            job: self.job.name.clone(),
            lineage: self.job.lineage.clone(),
            attempt,
            turn: run.turn,
            lease: self.job.lease(),
            at_least: self.job.lock_at_least.unwrap_or_default(),
            run: RunNote { tick: run.tick, outcome: None },
        };
        loop {
            match Lease::take(link, request.clone()).await {
                Err(Refusal::Busy(needed)) if run.patience >= needed => {}
                acquired => return acquired,
            }
            Arc::clone(&job).hear(&mut |_| Some(Event::LockBusy));
            unless(env.stopping.raised(), env.timer.sleep(PAUSE.min(request.lease / 10))).await;
            let mut refusal = None;
            Arc::clone(&job).hear(&mut |machine| {
                let paused = machine.is_paused().then_some(Refusal::Paused);
                refusal = if machine.is_stopped() { Some(Refusal::Stopped) } else { paused };
                None
            });
            refusal.map_or(Ok(()), Err)?;
        }
    }

    /// Asks the store for the pauses until that answers, so that a pause from during the outage holds.
    pub(super) fn wait_out_outage(self: &Arc<Self>, job: Arc<dyn Listener>) {
        let this = Arc::clone(self);
        self.cluster.link.env.spawn(async move {
            let (env, Some((_, pauses))) = (&this.cluster.link.env, &this.cluster.service) else {
                return;
            };
            let Some(mut outage) = *this.outage.lock() else { return };
            let ask = async {
                env.timer.sleep(outage.pause).await;
                while pauses.read().await.is_err() {
                    outage.pause = longer(outage.pause);
                    env.timer.sleep(outage.pause).await;
                }
            };
            unless(env.stopping.raised(), ask).await;
            *this.outage.lock() = Some(outage);
            job.hear(&mut |_| Some(Event::StoreBack));
        });
    }

    /// A job that is overdue here is so only until any replica runs it. This asks for as long as it is overdue.
    pub(super) fn watch_other_replicas(self: &Arc<Self>, job: Arc<dyn Listener>) {
        let this = Arc::clone(self);
        self.cluster.link.env.spawn(async move {
            unless(this.cluster.link.env.stopping.raised(), this.watch(job)).await;
        });
    }

    async fn watch(&self, job: Arc<dyn Listener>) {
        let (link, lock) = (&self.cluster.link, self.job.lock.as_deref().unwrap_or_default());
        let mut pause = FIRST_WATCH;
        loop {
            link.env.timer.sleep(pause).await;
            let mut is_overdue = false;
            Arc::clone(&job).hear(&mut |machine| {
                is_overdue = machine.overdue_since().is_some();
                (!is_overdue).then_some(Event::WatchEnded)
            });
            if !is_overdue {
                return;
            }
            if let Ok(latest) =
                link.within(Duration::MAX, link.locks().last_activity(lock, &self.job.name)).await
            {
                Arc::clone(&job).hear(&mut |_| Some(Event::RanElsewhere(latest)));
            }
            pause = (pause + pause / 8).min(link.pacing.overdue_watched_every);
        }
    }
}

fn longer(pause: Duration) -> Duration {
    (pause * 2).min(OUTAGE_PAUSES[1])
}
