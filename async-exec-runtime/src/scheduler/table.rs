//! The jobs of one instance, by name.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use async_exec_core::ZoneRules;
use async_exec_core::growth::Bounds;

use super::cluster::Cluster;
use super::job::Job;
use super::scheduled::{Roster, Scheduled};
use crate::executor::{Executor, ExecutorConfig, Executors, Kind, SCHEDULING};
use crate::report::{ControlError, subject};
use crate::util::Mutex;

/// A lock's row holds the ticks of all its jobs.
const MOST_JOBS_OF_A_LOCK: usize = 64;

pub(crate) struct Scheduler {
    executors: Executors,
    own_executor: Arc<Executor>,
    /// The user has left that executor's limit, or its queue, to follow the number of jobs.
    limit_follows_jobs: bool,
    queue_follows_jobs: bool,
    /// An instance has this if it has a store.
    pub(crate) cluster: Option<Arc<Cluster>>,
    pub(crate) zone_rules: Arc<ZoneRules>,
    ticking: bool,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    jobs: BTreeMap<String, Arc<Scheduled>>,
    /// This counts the jobs that have each lock.
    locks: HashMap<String, usize>,
    /// The jobs can have this many runs going at once.
    room: isize,
    stopped: bool,
}

impl Scheduler {
    pub(crate) fn new(
        executors: &Executors,
        config: &ExecutorConfig,
        cluster: Option<Arc<Cluster>>,
        zone_rules: Arc<ZoneRules>,
        ticking: bool,
    ) -> Arc<Self> {
        Arc::new(Self {
            executors: executors.clone(),
            own_executor: Arc::clone(&executors.0[SCHEDULING]),
            limit_follows_jobs: config.kind == Kind::Tokio && config.concurrency_limit.is_none(),
            queue_follows_jobs: config.queue_capacity.is_none(),
            cluster,
            zone_rules,
            ticking,
            table: Mutex::default(),
        })
    }

    /// Checks the job, without starting it.
    pub(crate) fn prepare(self: &Arc<Self>, mut job: Job) -> Result<Arc<Scheduled>, Vec<String>> {
        let mut faults = job.check(&self.zone_rules);
        if job.lock.is_some() && self.cluster.is_none() {
            faults.push(
                "it has a `lock` but there is no store; add `builder().with(store)`".to_owned(),
            );
        }
        let executor = self.executors.find(job.executor.as_deref().unwrap_or(SCHEDULING));
        match executor.map_err(|fault| faults.push(fault)) {
            Ok(executor) if faults.is_empty() => {
                // An inline executor would run the job on the timer.
                let is_inline = executor.config().kind == Kind::Inline;
                let executor = if is_inline { Arc::clone(&self.own_executor) } else { executor };
                let (rules, roster) = (Arc::clone(&self.zone_rules), Arc::downgrade(self));
                let cluster = self.cluster.as_ref();
                Ok(Scheduled::new(job, executor, cluster, rules, roster, self.ticking))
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
            let name = &job.definition.spec.name;
            if table.stopped {
                return Err(ControlError::invalid("the scheduler has stopped"));
            } else if table.jobs.contains_key(name) {
                return Err(ControlError::invalid(format!("there is already a job `{name}`")));
            } else if let Some(lock) = &job.definition.spec.lock {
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

    pub(crate) fn find(&self, name: &str) -> Option<Arc<Scheduled>> {
        self.table.lock().jobs.get(name).cloned()
    }

    pub(crate) fn all(&self) -> Vec<Arc<Scheduled>> {
        self.table.lock().jobs.values().cloned().collect()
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

impl Roster for Scheduler {
    fn adjust_room(&self, old: usize, new: usize) {
        // This is signed, because two changes of one job can arrive in either order.
        self.table.lock().room += new as isize - old as isize;
        // The sum is read under the executor's lock, so that the last change wins. It is always in range.
        let _ = self.own_executor.change_bounds(|bounds| {
            let room = self.table.lock().room.max(1) as usize;
            let (core, max) =
                if self.limit_follows_jobs { (room, room) } else { (bounds.core, bounds.max) };
            // A run dispatches its successor before it gives up its own slot.
            let queue = if self.queue_follows_jobs { 2 * room + 64 } else { bounds.queue };
            Bounds { core, max, queue }
        });
    }

    fn forget(&self, job: &Arc<Scheduled>) {
        let (mut table, spec) = (self.table.lock(), &job.definition.spec);
        if !table.jobs.get(&spec.name).is_some_and(|listed| Arc::ptr_eq(listed, job)) {
            return;
        }
        table.jobs.remove(&spec.name);
        if let Some((lock, jobs)) =
            spec.lock.as_ref().and_then(|lock| table.locks.remove_entry(lock))
        {
            table.locks.extend((jobs > 1).then_some((lock, jobs - 1)));
        }
        if let Some(cluster) = &self.cluster {
            cluster.forget(&spec.name);
        }
    }

    fn is_stopped(&self) -> bool {
        Scheduler::is_stopped(self)
    }
}
