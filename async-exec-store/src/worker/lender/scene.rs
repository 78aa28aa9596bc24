//! The runs of a replica, and their waits for durable handles, at one moment.

use std::sync::Arc;

use async_exec_runtime::spi::{Awaited, Started, StoredWaits};

use crate::model::Claim;
use crate::worker::Worker;

pub(super) struct SceneRun {
    pub(super) claim: Claim,
    pub(super) task: usize,
    pub(super) started: Arc<Started>,
    /// The run waits for these ids.
    pub(super) awaits: Vec<i64>,
}

pub(super) struct Scene {
    pub(super) runs: Vec<SceneRun>,
    pub(super) waits: Vec<Awaited>,
    /// This many runs wait for nothing.
    pub(super) at_work: usize,
}

impl Scene {
    pub(super) fn new(worker: &Worker, waits: &StoredWaits) -> Self {
        let (mut runs, running) = {
            let state = worker.claims.state();
            let running = state.running.iter().filter(|_| waits.may_have_any());
            let runs = running.filter_map(|(&claim, run)| {
                let started = run.started.clone()?;
                Some(SceneRun { claim, task: run.origin.task, started, awaits: Vec::new() })
            });
            (Vec::from_iter(runs), state.running.len())
        };
        let waits = waits.all(&Vec::from_iter(runs.iter().map(|run| &*run.started)));
        for wait in &waits {
            wait.ancestors.iter().for_each(|&run| runs[run].awaits.push(wait.id));
        }
        let at_work = running - runs.iter().filter(|run| !run.awaits.is_empty()).count();
        Self { runs, waits, at_work }
    }

    pub(super) fn run_of(&self, id: i64) -> Option<&SceneRun> {
        self.runs.iter().find(|run| run.claim.id == id)
    }

    /// Returns the runs that wait for this handle, themselves or through their descendants.
    pub(super) fn ancestors<'a>(&'a self, wait: &'a Awaited) -> impl Iterator<Item = &'a SceneRun> {
        wait.ancestors.iter().map(|&run| &self.runs[run])
    }

    /// Lets handles resolve as far as there are places, and keeps only the waits that go on. The runs
    /// further up a chain still wait, so each takes one place.
    pub(super) fn release_resolved(&mut self, places: usize, must_stay: impl Fn(Claim) -> bool) {
        for wait in Vec::from_iter(self.waits.extract_if(.., |wait| wait.is_resolved)) {
            let resuming = self.ancestors(&wait).filter(|run| run.awaits.len() == 1);
            let resuming = Vec::from_iter(resuming.map(|run| run.claim));
            if resuming.is_empty() {
                wait.release();
            } else if self.at_work < places && !resuming.into_iter().any(&must_stay) {
                self.at_work += 1;
                wait.release();
            }
        }
    }
}
