//! Jobs: what they are, when they are due, and their runs.
//!
//! # Protocol
//!
//! Each job has its own lock, and no user code runs under it. Three things change a job: the timer
//! waking it, a run beginning or ending, and a control call. Each goes through `Scheduled::update`,
//! which ends by settling the job, and acts on the result outside the lock.
//!
//! A due tick goes into its trigger's backlog, or is counted as skipped. While the backlog holds a
//! tick that may start, exactly one run is *dispatched*: submitted, but not begun. A run takes its
//! tick only as it begins, so one that sat out a stall stands for the latest tick, and the misfire
//! policy has the last word. A dispatched run that is dropped, because it was rejected, evicted or
//! cancelled, counts the backlog as skipped from its destructor. A tick thus leaves the backlog
//! exactly once, by being run or counted.
//!
//! The timer wakes the job, not a trigger, and the job checks the clock itself. A stale or early
//! wake-up therefore starts nothing. Where a tick is certain to run, `prepared` makes these same
//! steps after the run has begun.

mod context;
mod control;
mod custom;
pub(crate) mod from_settings;
mod job;
mod lease;
mod missed;
mod outage;
mod overdue;
mod pauses;
mod prepared;
mod presence;
mod run;
mod schedule;
mod scheduled;
mod series;
mod skips;
mod state;
mod status;
pub(crate) mod stored;
mod trigger;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use async_exec_core::growth::Bounds;
use async_exec_core::{ZoneRules, options};

pub use self::context::JobContext;
pub use self::control::JobHandle;
pub use self::job::{Job, JobOutput};
use self::pauses::Pauses;
use self::presence::Presence;
pub use self::schedule::{Schedule, ScheduleKind, TriggerContext};
use self::scheduled::Scheduled;
pub use self::status::{JobStatus, Outcome, Run};
use crate::executor::{Env, Executor, ExecutorConfig, Executors, Kind, SCHEDULING};
use crate::report::{ControlError, subject};
use crate::spi::{Backend, Duty};
use crate::time::Axis;
use crate::util::Mutex;

/// A lock's row holds the ticks of all its jobs.
const MOST_JOBS_OF_A_LOCK: usize = 64;

pub(crate) struct Scheduler {
    env: Arc<Env>,
    executors: Executors,
    own_executor: Arc<Executor>,
    /// Which of its executor's limit and queue the user has left to follow the number of jobs.
    follows_jobs: (bool, bool),
    presence: Option<Arc<Presence>>,
    pauses: Option<Arc<Pauses>>,
    pub(crate) zone_rules: Arc<ZoneRules>,
    ticking: bool,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    jobs: BTreeMap<String, Arc<Scheduled>>,
    /// How many jobs have each lock.
    locks: HashMap<String, usize>,
    /// How many runs the jobs can have going at once.
    room: isize,
    stopped: bool,
}

impl Scheduler {
    pub(crate) fn new(
        env: &Arc<Env>,
        executors: &Executors,
        config: &ExecutorConfig,
        backend: Option<Arc<dyn Backend>>,
        zone_rules: ZoneRules,
        ticking: bool,
        is_service: bool,
    ) -> Arc<Self> {
        let free_limit = config.kind == Kind::Tokio && config.concurrency_limit.is_none();
        Arc::new(Self {
            env: Arc::clone(env),
            executors: executors.clone(),
            own_executor: Arc::clone(&executors.0[SCHEDULING]),
            follows_jobs: (free_limit, config.queue_capacity.is_none()),
            pauses: backend.clone().filter(|_| is_service).map(|backend| Pauses::new(env, backend)),
            presence: backend.map(|backend| Presence::new(env, backend, is_service)),
            zone_rules: Arc::new(zone_rules),
            ticking,
            table: Mutex::default(),
        })
    }

    /// Checks the job, without starting it.
    pub(crate) fn prepare(self: &Arc<Self>, mut job: Job) -> Result<Arc<Scheduled>, Vec<String>> {
        let mut faults = job.check(&self.zone_rules);
        if job.lock.is_some() && self.presence.is_none() {
            faults.push(
                "it has a `lock` but there is no store; add `builder().with(store)`".to_owned(),
            );
        }
        let executor = self.executors.find(job.executor.as_deref().unwrap_or(SCHEDULING));
        match executor.map_err(|fault| faults.push(fault)) {
            Ok(executor) if faults.is_empty() => {
                // An inline executor would run the job on the timer.
                let executor = if executor.config().kind == Kind::Inline {
                    Arc::clone(&self.own_executor)
                } else {
                    executor
                };
                Ok(Scheduled::new(job, executor, self))
            }
            _ => {
                let subject = subject("job", &job.name, job.location);
                Err(faults.iter().map(|fault| format!("{subject}: {fault}")).collect())
            }
        }
    }

    pub(crate) fn start(&self, job: Arc<Scheduled>) -> Result<(), ControlError> {
        {
            let mut table = self.table.lock();
            let name = &job.spec.name;
            if table.stopped {
                return Err(ControlError::invalid("the scheduler has stopped"));
            } else if table.jobs.contains_key(name) {
                return Err(ControlError::invalid(format!("there is already a job `{name}`")));
            } else if let Some(lock) = &job.spec.lock {
                let jobs = table.locks.entry(lock.clone()).or_default();
                if *jobs == MOST_JOBS_OF_A_LOCK {
                    return Err(ControlError::invalid(format!(
                        "job `{name}`: at most {MOST_JOBS_OF_A_LOCK} jobs can share the lock `{lock}`"
                    )));
                }
                *jobs += 1;
            }
            table.jobs.insert(name.clone(), Arc::clone(&job));
        }
        job.start();
        Ok(())
    }

    /// Starts the heartbeat, if there is a store.
    pub(crate) fn announce(&self) {
        self.presence.iter().for_each(Presence::start_heartbeat);
    }

    /// Tells the store of a job that this replica knows, and does not run.
    pub(crate) fn declare_off(&self, job: &Job) {
        let is_valid = job.lock.as_deref().is_some_and(|lock| options::lock_name(lock).is_ok());
        if let Some(presence) = self.presence.as_ref().filter(|_| is_valid) {
            let duty = if job.is_on() { Duty::Excluded } else { Duty::Runs(Vec::new()) };
            presence.declare(job, duty, self.env.timer.clock.read(Axis::Wall), drop);
        }
    }

    /// For a crash in the test kit, whose replicas send no regular heartbeats.
    #[cfg(feature = "test-kit")]
    pub(crate) async fn send_last_heartbeat(&self) {
        if let Some(presence) = &self.presence {
            presence.say_goodbye().await;
        }
    }

    /// A job's share of the `scheduling` executor has changed.
    fn adjust_room(&self, old: usize, new: usize) {
        {
            let mut table = self.table.lock();
            // Signed, because two changes of one job can arrive in either order.
            table.room += new as isize - old as isize;
        }
        // Read under the executor's lock, so that the last change wins. Room is always in range.
        let _ = self.own_executor.change_bounds(|bounds| {
            let room = self.table.lock().room.max(1) as usize;
            let (core, max) =
                if self.follows_jobs.0 { (room, room) } else { (bounds.core, bounds.max) };
            // A run dispatches its successor before it gives up its own slot.
            Bounds {
                core,
                max,
                queue: if self.follows_jobs.1 { 2 * room + 64 } else { bounds.queue },
            }
        });
    }

    fn forget(&self, job: &Scheduled) {
        let mut table = self.table.lock();
        if table.jobs.get(&job.spec.name).is_some_and(|listed| std::ptr::eq(&**listed, job)) {
            table.jobs.remove(&job.spec.name);
            if let Some((lock, jobs)) =
                job.spec.lock.as_ref().and_then(|lock| table.locks.remove_entry(lock))
            {
                table.locks.extend((jobs > 1).then_some((lock, jobs - 1)));
            }
        }
    }

    pub(crate) fn find(&self, name: &str) -> Option<Arc<Scheduled>> {
        self.table.lock().jobs.get(name).cloned()
    }

    pub(crate) fn all(&self) -> Vec<Arc<Scheduled>> {
        self.table.lock().jobs.values().cloned().collect()
    }

    /// Whether its jobs are held until the store has said which of them are paused.
    pub(crate) fn awaits_pauses(&self) -> bool {
        self.pauses.as_ref().is_some_and(|pauses| pauses.has_asked_in_vain())
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.table.lock().stopped
    }

    /// No tick comes due after this. Runs that were dispatched go on.
    pub(crate) fn stop(&self) {
        self.table.lock().stopped = true;
        self.all().iter().for_each(Scheduled::stop);
    }

    /// Lets go of the jobs' bodies, and so of the application's state.
    pub(crate) fn release(&self) {
        self.all().iter().for_each(|job| job.release());
    }
}
