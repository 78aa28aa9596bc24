//! Telling the store what runs have long been waiting for, so that other replicas can follow that.

use std::collections::HashMap;

use tokio::time::Instant;

use super::scene::Scene;
use crate::backend::{self, Backend};
use crate::model::{Claim, Result, TaskRow};

use std::time::Duration;

/// After this a run's waits are written to the store, a replica counts as stuck, and a drain hands a run back.
pub(super) const LONG_WAIT: Duration = Duration::from_secs(1);

/// This many of a run's waits are written. When those have ended, the next are.
pub(super) const MOST_AWAITS: usize = 50;

/// What each waiting run waits for, and since when, until the store has that.
#[derive(Default)]
pub(super) struct Notes(HashMap<Claim, (Vec<i64>, Option<Instant>)>);

impl Notes {
    pub(super) fn update(&mut self, scene: &Scene) {
        let mut before = std::mem::take(&mut self.0);
        for run in scene.runs.iter().filter(|run| !run.awaits.is_empty()) {
            let mut ids = run.awaits.clone();
            ids.sort_unstable();
            let is_current =
                |(known, _): &(Vec<i64>, _)| known.iter().any(|id| ids.binary_search(id).is_ok());
            let known = before.remove(&run.claim).filter(is_current);
            ids.truncate(MOST_AWAITS);
            self.0.insert(run.claim, known.unwrap_or((ids, Some(Instant::now()))));
        }
    }

    /// Returns when each wait began that is not written yet.
    pub(super) fn unwritten_since(&self) -> impl Iterator<Item = Instant> {
        self.0.values().filter_map(|(_, since)| *since)
    }

    /// Returns whether there were any to write.
    pub(super) async fn write(&mut self, backend: &dyn Backend) -> Result<bool> {
        let is_long = |since: &Option<Instant>| since.is_some_and(|at| at.elapsed() >= LONG_WAIT);
        let long = self.0.iter().filter(|(_, (_, since))| is_long(since));
        let long = Vec::from_iter(long.map(|(&claim, (ids, _))| (claim, ids.clone())));
        if !long.is_empty() {
            let change = |task: &mut TaskRow, ids: &Vec<i64>| {
                task.awaits = Some(Vec::from_iter(ids.iter().map(i64::to_string)).join(","));
            };
            for claim in backend::note(backend, &long, change).await? {
                self.0.entry(claim).and_modify(|(_, since)| *since = None);
            }
        }
        Ok(!long.is_empty())
    }
}
