//! Reading the history of locked jobs.

use std::collections::{BTreeSet, HashMap};

use super::Locks;
use crate::model::{BATCH, JobRun, Result, StoredRun};

impl Locks {
    /// For each job, the latest first.
    pub(crate) async fn runs(&self, jobs: &[&str], limit: usize) -> Result<Vec<Vec<JobRun>>> {
        let (driver, mut all) = (&self.shared.driver, Vec::new());
        for jobs in jobs.chunks(BATCH) {
            let (mut runs, mut locks) = (driver.runs(jobs, limit).await?, HashMap::new());
            let open = runs.iter().flatten().filter(|run| run.ending.is_none());
            let names = Vec::from_iter(BTreeSet::from_iter(open.map(|run| run.lock.clone())));
            if !names.is_empty() {
                locks.extend(names.iter().cloned().zip(driver.read(&names).await?));
                // Or one that has just ended would seem lost.
                runs = driver.runs(jobs, limit).await?;
            }
            let public = |run: StoredRun| {
                let lock = locks.get(&run.lock);
                run.into_public(lock)
            };
            all.extend(runs.into_iter().map(|runs| runs.into_iter().map(public).collect()));
        }
        Ok(all)
    }
}
