//! Reading the history of locked jobs.

use std::collections::{BTreeSet, HashMap};

use super::Locks;
use crate::backend::Purpose;
use crate::model::{BATCH, JobRun, Result, StoredRun};

impl Locks {
    /// Returns the runs of each job, the latest first.
    pub(crate) async fn runs(&self, jobs: &[&str], limit: usize) -> Result<Vec<Vec<JobRun>>> {
        let (backend, mut all) = (&self.shared.backend, Vec::new());
        for jobs in jobs.chunks(BATCH) {
            let mut session = backend.locks(Purpose::Inspection).await?;
            let (mut runs, mut locks) = (session.runs(jobs, limit).await?, HashMap::new());
            let open = runs.iter().flatten().filter(|run| run.outcome.is_none());
            let names = Vec::from_iter(BTreeSet::from_iter(open.map(|run| run.lock_name.clone())));
            if !names.is_empty() {
                locks.extend(names.iter().cloned().zip(session.read_locks(&names).await?));
                // The runs are read again, or one that has just ended would seem lost.
                runs = session.runs(jobs, limit).await?;
            }
            let public = |run: StoredRun| {
                let lock = locks.get(&run.lock_name).and_then(Option::as_ref);
                run.into_public(lock)
            };
            all.extend(runs.into_iter().map(|runs| runs.into_iter().map(public).collect()));
        }
        Ok(all)
    }
}
