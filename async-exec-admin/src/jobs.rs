//! The service's jobs: what this replica knows of each, joined with what the store does.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use async_exec_runtime::{JobStatus, Outcome, Run};
use async_exec_store::{DeclaredJob, JobRun, Replica, RunOutcome, Store, StoreError};
use chrono::{DateTime, Utc};

use crate::health;
use crate::store::checked_name;

const RUNS_READ: usize = 10;
/// A tick for which no run has begun after this long, beside its jitter, is missed.
const GRACE: Duration = Duration::from_secs(60);

/// What the store says of jobs and replicas.
pub(crate) struct SharedJobs {
    pub(crate) this_replica: String,
    pub(crate) replicas: Vec<Replica>,
    pub(crate) lost: Vec<Replica>,
    paused: BTreeSet<String>,
    /// Runs are read for each job that has a lock here, or is known only from the store.
    runs: BTreeMap<String, Vec<JobRun>>,
}

impl SharedJobs {
    pub(crate) fn is_up(&self, replica: &str) -> bool {
        self.replicas.iter().any(|up| up.name == replica)
    }

    /// Reads the whole history of the job that is `opened`.
    pub(crate) async fn read(
        store: &Store,
        here: &[JobStatus],
        opened: Option<&str>,
    ) -> Result<Self, StoreError> {
        let (replicas, lost) = (store.replicas().await?, store.lost_replicas().await?);
        let paused = BTreeSet::from_iter(store.paused_jobs().await?);
        let declared = replicas.iter().chain(&lost).flat_map(|replica| &replica.declared_jobs);
        let mut names = BTreeSet::from_iter(declared.map(|job| &job.name).chain(&paused));
        for job in here {
            match job.lock {
                Some(_) => names.insert(&job.name),
                None => names.remove(&job.name),
            };
        }
        let names = Vec::from_iter(
            names.into_iter().map(String::as_str).filter(|name| checked_name(name).is_ok()),
        );
        let runs = store.runs_of_jobs(&names, RUNS_READ).await?;
        let mut runs = BTreeMap::from_iter(names.into_iter().map(str::to_owned).zip(runs));
        if let Some((name, runs)) = opened.and_then(|name| Some((name, runs.get_mut(name)?))) {
            *runs = store.job_runs(name, usize::MAX).await?;
        }
        Ok(Self { this_replica: store.this_replica().to_owned(), replicas, lost, paused, runs })
    }
}

pub(crate) struct ListedRun<'a> {
    pub(crate) started: DateTime<Utc>,
    pub(crate) duration: Option<Duration>,
    pub(crate) outcome: RunOutcome,
    pub(crate) error: Option<&'a str>,
    /// Only a run from the store's history names its replica.
    pub(crate) replica: Option<&'a str>,
}

impl<'a> From<&'a Run> for ListedRun<'a> {
    fn from(run: &'a Run) -> Self {
        let (outcome, error) = match &run.outcome {
            Outcome::Failed { message, .. } => (RunOutcome::Failed, Some(&**message)),
            Outcome::Stopped => (RunOutcome::Stopped, None),
            _ => (RunOutcome::Succeeded, None),
        };
        Self { started: run.started, duration: Some(run.duration), outcome, error, replica: None }
    }
}

impl<'a> From<&'a JobRun> for ListedRun<'a> {
    fn from(run: &'a JobRun) -> Self {
        let lost = (run.outcome == RunOutcome::Lost)
            .then_some("lost: its replica died, or could not reach the store");
        Self {
            started: run.started_at,
            duration: run.duration,
            outcome: run.outcome,
            error: run.error.as_deref().or(lost),
            replica: Some(&run.replica),
        }
    }
}

#[derive(Default)]
pub(crate) struct ListedJob<'a> {
    pub(crate) name: &'a str,
    /// The status is `None` if the job does not run on this replica.
    pub(crate) here: Option<&'a JobStatus>,
    /// The description comes from the newest replica that runs the job, or else the newest that has it.
    pub(crate) declared: Option<&'a DeclaredJob>,
    /// The runs are the store's if it has any, and otherwise this replica's. The latest is first.
    pub(crate) runs: Vec<ListedRun<'a>>,
    /// If this is false, the job may have runs that cannot be seen from here.
    pub(crate) is_history_known: bool,
    pub(crate) runs_on: Vec<&'a str>,
    pub(crate) is_paused_everywhere: bool,
    /// The job is paused locally on these other replicas.
    pub(crate) paused_on: Vec<&'a str>,
    pub(crate) is_overdue: bool,
    /// This is the first tick after the job's last run, if that tick is long past.
    pub(crate) missed_tick: Option<DateTime<Utc>>,
}

impl<'a> ListedJob<'a> {
    /// Returns this replica's jobs, and then the others.
    pub(crate) fn all(
        here: &'a [JobStatus],
        shared: Option<&'a SharedJobs>,
        overdue_after: Duration,
    ) -> Vec<Self> {
        let mut jobs = Vec::from_iter(here.iter().map(|job| Self {
            name: &job.name,
            here: Some(job),
            runs: job.recent.iter().map(ListedRun::from).collect(),
            is_history_known: job.lock.is_none(),
            is_paused_everywhere: job.paused_everywhere,
            is_overdue: health::is_overdue(job, overdue_after),
            ..Self::default()
        }));
        let Some(shared) = shared else { return jobs };
        let mut places = HashMap::<_, _>::from_iter(here.iter().map(|job| &*job.name).zip(0..));
        for name in shared.runs.keys() {
            places.entry(name).or_insert_with(|| {
                jobs.push(Self { name, ..Self::default() });
                jobs.len() - 1
            });
        }
        let mut up = Vec::from_iter(&shared.replicas);
        up.sort_by_key(|replica| replica.started_at);
        let place = |name: &str| places.get(name).copied();
        for must_run_it in [false, true] {
            for replica in shared.lost.iter().filter(|_| !must_run_it).chain(up.iter().copied()) {
                let running = HashSet::<_>::from_iter(&replica.jobs);
                for declared in &replica.declared_jobs {
                    if let Some(at) = place(&declared.name)
                        .filter(|_| !must_run_it || running.contains(&declared.name))
                    {
                        jobs[at].declared = Some(declared);
                    }
                }
            }
        }
        for replica in &shared.replicas {
            for at in replica.jobs.iter().filter_map(|name| place(name)) {
                jobs[at].runs_on.push(&replica.name);
            }
            let paused = replica.paused_jobs.iter().filter(|_| replica.name != shared.this_replica);
            for at in paused.filter_map(|name| place(name)) {
                jobs[at].paused_on.push(&replica.name);
            }
        }
        jobs.iter_mut().for_each(|job| job.add_history(shared));
        jobs
    }

    fn add_history(&mut self, shared: &'a SharedJobs) {
        // The store's word is the more recent.
        self.is_paused_everywhere = shared.paused.contains(self.name);
        self.is_history_known =
            self.here.is_some() || self.declared.is_some_and(|job| job.has_lock);
        let Some(runs) = shared.runs.get(self.name).filter(|runs| !runs.is_empty()) else { return };
        self.runs = runs.iter().map(ListedRun::from).collect();
        let expects_runs = !self.is_paused_everywhere && self.running().is_none();
        let Some(declared) = self.declared.filter(|job| job.has_lock && expects_runs) else {
            return;
        };
        let next = runs.iter().map(|run| run.tick).max().and_then(|last| declared.tick_after(last));
        let grace = GRACE.saturating_add(declared.jitter);
        self.missed_tick =
            next.filter(|&tick| (Utc::now() - tick).to_std().is_ok_and(|late| late > grace));
    }

    pub(crate) fn last_ended(&self) -> Option<&ListedRun<'a>> {
        self.runs.iter().find(|run| run.outcome != RunOutcome::Running)
    }

    pub(crate) fn is_failing(&self) -> bool {
        self.last_ended().is_some_and(|run| run.error.is_some())
    }

    /// A job with a lock may have run on another replica since this one dropped a tick, so its history decides.
    pub(crate) fn has_missed(&self) -> bool {
        let has_shared_runs = self.runs.first().is_some_and(|run| run.replica.is_some());
        self.missed_tick.is_some()
            || (!has_shared_runs && self.here.is_some_and(|job| job.has_missed_tick))
    }

    /// Returns whether some replica's program has the job switched on, and yet none that is up runs it.
    pub(crate) fn is_unserved(&self) -> bool {
        self.here.is_none() && self.declared.is_some() && self.runs_on.is_empty()
    }

    /// Returns since when the job has been running, and on which replica if the store knows.
    pub(crate) fn running(&self) -> Option<(DateTime<Utc>, Option<&'a str>)> {
        let shared = self.runs.first().filter(|run| run.outcome == RunOutcome::Running);
        shared
            .map(|run| (run.started, run.replica))
            .or_else(|| Some((self.here?.running_since?, None)))
    }

    pub(crate) fn is_paused_here(&self) -> bool {
        self.here.is_some_and(|job| job.paused_here)
    }

    /// Returns `None` if the job has no next run, or only the replicas that run it know.
    pub(crate) fn next_run(&self, now: DateTime<Utc>) -> Option<DateTime<Utc>> {
        let runs_elsewhere = self.runs_on.iter().any(|replica| !self.paused_on.contains(replica));
        match self.here {
            _ if self.is_paused_everywhere => None,
            Some(job) => job.next_run().filter(|_| !job.paused_here),
            None => self.declared.filter(|_| runs_elsewhere)?.tick_after(now),
        }
    }
}
