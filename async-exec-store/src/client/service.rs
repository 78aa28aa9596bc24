//! The service as a whole: pauses, the history of jobs, and who is up.

use super::Store;
use super::control::check_name;
use crate::model::{JobRun, MOST_RUNS, Pausable, Replica, Result, StoreError};
use crate::worker::announce;

impl Store {
    /// Skips the ticks of the job with this name on every replica, from within two seconds and until
    /// [`resume_job`](Self::resume_job), across restarts. It is as `JobHandle::pause` on each: a run
    /// that has begun goes on, and none is made up for afterwards. The job needs no lock.
    ///
    /// # Errors
    ///
    /// The name has more than 255 bytes or a NUL, or the database fails.
    pub async fn pause_job(&self, job: &str) -> Result<(), StoreError> {
        self.set_paused(Pausable::Job, job, true).await
    }

    /// Ends a [`pause_job`](Self::pause_job), and no replica's own pause.
    ///
    /// # Errors
    ///
    /// As for [`pause_job`](Self::pause_job).
    pub async fn resume_job(&self, job: &str) -> Result<(), StoreError> {
        self.set_paused(Pausable::Job, job, false).await
    }

    /// Has no replica claim tasks of this stored name, from within two seconds and until
    /// [`resume_tasks`](Self::resume_tasks), across restarts. They can still be enqueued, and those
    /// that are running go on.
    ///
    /// # Errors
    ///
    /// The name is one that no task can have, the store is Redis, or the database fails.
    pub async fn pause_tasks(&self, name: &str) -> Result<(), StoreError> {
        self.set_paused(Pausable::Task, name, true).await
    }

    /// Ends a [`pause_tasks`](Self::pause_tasks).
    ///
    /// # Errors
    ///
    /// As for [`pause_tasks`](Self::pause_tasks).
    pub async fn resume_tasks(&self, name: &str) -> Result<(), StoreError> {
        self.set_paused(Pausable::Task, name, false).await
    }

    async fn set_paused(&self, kind: Pausable, name: &str, is_paused: bool) -> Result<()> {
        check_name(name)?;
        if kind == Pausable::Task {
            self.task_driver()?;
        }
        self.drivers.locks.set_paused(kind, name, is_paused).await.inspect(|()| announce(None))
    }

    /// Up to `limit` runs of the locked job with this name, on any replica, the latest first. The
    /// last 100 are kept.
    ///
    /// # Errors
    ///
    /// The name has more than 255 bytes or a NUL, or the database fails.
    pub async fn job_runs(&self, job: &str, limit: usize) -> Result<Vec<JobRun>, StoreError> {
        check_name(job)?;
        Ok(self.locks.runs(&[job], limit.min(MOST_RUNS)).await?.concat())
    }

    /// The replicas that are up, by name. One that dies is listed for 15 seconds more.
    ///
    /// # Errors
    ///
    /// The database fails.
    pub async fn replicas(&self) -> Result<Vec<Replica>, StoreError> {
        let mut replicas = self.drivers.locks.replicas().await?;
        replicas.sort_by_cached_key(|replica| (replica.name.clone(), replica.started_at));
        Ok(replicas)
    }
}
