//! The service as a whole: pauses, the history of jobs, and who is up.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Weak;
use std::time::Duration;

use super::Store;
use super::control::check_name;
use crate::backend::Purpose;
use crate::model::units::{LONGEST, micros};
use crate::model::{Activity, JobRun, MOST_RUNS, Pausable, Replica, Result, StoreError};
use crate::worker::announce;

impl Store {
    /// Skips the ticks of the job with this name on every replica, from within two seconds and until
    /// [`resume_job`](Self::resume_job), across restarts. It is as `JobHandle::pause` on each: a run
    /// that has begun goes on, and none is made up for afterwards. The job needs no lock.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// store.pause_job("digest").await?;
    /// assert_eq!(store.paused_jobs().await?, ["digest"]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The name has more than 255 bytes or a NUL, or the database fails.
    pub async fn pause_job(&self, job: &str) -> Result<(), StoreError> {
        self.set_paused(Pausable::Job, job, true).await
    }

    /// Ends a [`pause_job`](Self::pause_job), and no replica's own pause.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// store.pause_job("digest").await?;
    /// store.resume_job("digest").await?;
    /// assert!(store.paused_jobs().await?.is_empty());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Fails as [`pause_job`](Self::pause_job) does.
    pub async fn resume_job(&self, job: &str) -> Result<(), StoreError> {
        self.set_paused(Pausable::Job, job, false).await
    }

    /// Has no replica claim tasks of this stored name, from within two seconds and until
    /// [`resume_tasks`](Self::resume_tasks), across restarts. They can still be enqueued, and those
    /// that are running go on.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// store.pause_tasks("mail").await?;
    /// assert!(store.queues().await?["mail"].is_paused);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The name is one that no task can have, the store is Redis, or the database fails.
    pub async fn pause_tasks(&self, name: &str) -> Result<(), StoreError> {
        self.set_paused(Pausable::Task, name, true).await
    }

    /// Ends a [`pause_tasks`](Self::pause_tasks).
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// store.pause_tasks("mail").await?;
    /// store.resume_tasks("mail").await?;
    /// assert!(store.queues().await?.is_empty());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Fails as [`pause_tasks`](Self::pause_tasks) does.
    pub async fn resume_tasks(&self, name: &str) -> Result<(), StoreError> {
        self.set_paused(Pausable::Task, name, false).await
    }

    async fn set_paused(&self, kind: Pausable, name: &str, is_paused: bool) -> Result<()> {
        check_name(name)?;
        if kind == Pausable::Task && !self.keeps_tasks() {
            self.inspect().await?;
        }
        self.backend.locks(Purpose::Control).await?.set_paused(kind, name, is_paused).await?;
        announce(None);
        Ok(())
    }

    /// Returns the jobs that are paused on every replica, by name.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// store.pause_job("digest").await?;
    /// assert_eq!(store.paused_jobs().await?, ["digest"]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The database fails.
    pub async fn paused_jobs(&self) -> Result<Vec<String>, StoreError> {
        let mut jobs = self.locks.paused(Purpose::Inspection).await?;
        jobs.sort();
        Ok(jobs)
    }

    /// Returns up to `limit` runs of the locked job with this name, on any replica, the latest
    /// first. The last 100 are kept.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// for run in store.job_runs("digest", 10).await? {
    ///     println!("{} on {}: {:?}", run.tick, run.replica, run.outcome);
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The name has more than 255 bytes or a NUL, or the database fails.
    pub async fn job_runs(&self, job: &str, limit: usize) -> Result<Vec<JobRun>, StoreError> {
        Ok(self.runs_of_jobs(&[job], limit).await?.concat())
    }

    /// Returns up to `limit` runs of each job, as [`job_runs`](Self::job_runs) does, in one request.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// let histories = store.runs_of_jobs(&["digest", "sweep"], 10).await?;
    /// assert_eq!(histories.len(), 2);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Fails as [`job_runs`](Self::job_runs) does.
    pub async fn runs_of_jobs(
        &self,
        jobs: &[&str],
        limit: usize,
    ) -> Result<Vec<Vec<JobRun>>, StoreError> {
        jobs.iter().try_for_each(|job| check_name(job))?;
        self.locks.runs(jobs, limit.min(MOST_RUNS)).await
    }

    /// Returns what this replica is called in [`replicas`](Self::replicas). Settings count only on
    /// the store that an instance hands out.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// println!("this is {}", store.this_replica());
    /// # Ok(()) }
    /// ```
    pub fn this_replica(&self) -> &str {
        &self.locks.identity.name
    }

    /// Tries to write, and changes nothing.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// assert!(store.check_writable().await.is_ok());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The database is read-only or fails, its role lacks a right, or this replica's own writes have been
    /// failing for a few seconds, as on a full disk.
    pub async fn check_writable(&self) -> Result<(), StoreError> {
        self.writes.check()?;
        self.backend.check_writable().await
    }

    /// Returns the durable tasks without a `timeout` that have been running on this replica for
    /// longer than `limit`, the oldest first: the name and id of each, and for how long. Only the
    /// store that an instance hands out knows of any.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// for (name, id, age) in store.long_runs(Duration::from_secs(3600)) {
    ///     println!("`{name}` task {id} has been running for {age:?}");
    /// }
    /// # Ok(()) }
    /// ```
    pub fn long_runs(&self, limit: Duration) -> Vec<(String, i64, Duration)> {
        let worker = self.worker.get().and_then(Weak::upgrade);
        let mut runs = worker.map(|worker| worker.unbounded_runs()).unwrap_or_default();
        runs.retain(|&(.., age)| age > limit);
        runs.sort_by_key(|&(.., age)| Reverse(age));
        runs
    }

    /// Returns the replicas that are up, by name. One that dies is listed for 15 seconds more.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// for replica in store.replicas().await? {
    ///     println!("{} runs {:?}", replica.name, replica.tasks);
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The database fails.
    pub async fn replicas(&self) -> Result<Vec<Replica>, StoreError> {
        self.listed_replicas(false).await
    }

    /// Returns the replicas that have fallen silent in the last day without shutting down, by name.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// for replica in store.lost_replicas().await? {
    ///     println!("{} fell silent at {}", replica.name, replica.seen_at);
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The database fails.
    pub async fn lost_replicas(&self) -> Result<Vec<Replica>, StoreError> {
        self.listed_replicas(true).await
    }

    async fn listed_replicas(&self, are_lost: bool) -> Result<Vec<Replica>> {
        let mut session = self.backend.locks(Purpose::Inspection).await?;
        let mut replicas = session.replicas(are_lost).await?;
        replicas.sort_by_cached_key(|replica| (replica.name.clone(), replica.started_at));
        Ok(replicas)
    }

    /// Returns what has been done with the tasks of each stored name in the last 12 hours, oldest
    /// first. An idle period is left out. Workers report every five seconds.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// for (name, periods) in store.activity().await? {
    ///     let failed: u64 = periods.iter().map(|period| period.failed).sum();
    ///     println!("{failed} attempts of `{name}` have failed");
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The store is Redis, or the database fails.
    pub async fn activity(&self) -> Result<BTreeMap<String, Vec<Activity>>, StoreError> {
        let mut session = self.inspect().await?;
        let from = session.now().await? - micros(Activity::KEPT_FOR);
        let mut names = BTreeMap::<_, Vec<_>>::new();
        for row in session.activity(from).await? {
            let activity = row.to_public();
            names.entry(row.name).or_default().push(activity);
        }
        names.values_mut().for_each(|periods| periods.sort_by_key(|period| period.since));
        Ok(names)
    }

    /// Returns how long this replica keeps a task that succeeded or was cancelled, unless that has
    /// a `retention` of its own, and for how long a dead one, if not for good.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// assert_eq!(store.kept_for(), (Duration::from_secs(3600), None));
    /// # Ok(()) }
    /// ```
    pub fn kept_for(&self) -> (Duration, Option<Duration>) {
        (self.tuning.retention, Some(self.tuning.dead_retention).filter(|&kept| kept < LONGEST))
    }
}
