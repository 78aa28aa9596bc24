//! What the worker's loops and its tasks share. Nothing else is called under its lock.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_exec_runtime::spi::Started;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::model::{Claim, Ended};

#[derive(Default)]
pub(super) struct Claims {
    state: Mutex<State>,
    /// Wakes the dispatcher.
    pub(super) changed: Notify,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) running: HashMap<Claim, Running>,
    pub(super) ended: Vec<Ended>,
    /// Claims whose ending the store does not have yet, with when they were last renewed.
    pub(super) unrecorded: HashMap<Claim, Instant>,
    /// Tasks, by index, that may have new work.
    pub(super) hinted: HashSet<usize>,
    /// Hints may have been missed.
    pub(super) wants_survey: bool,
    pub(super) stopping: bool,
}

pub(super) struct Running {
    pub(super) task: usize,
    pub(super) suspect: bool,
    pub(super) claimed: Instant,
    /// When the claim was last known to have a whole lease left. `None` once it is gone.
    pub(super) renewed: Option<Instant>,
    /// Absent for the moment that the executor takes to accept it.
    pub(super) started: Option<Arc<Started>>,
}

impl Claims {
    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn end(&self, ended: Ended) {
        let mut state = self.state();
        let running = state.running.remove(&ended.claim);
        let renewed = running.as_ref().and_then(|run| run.renewed);
        state.unrecorded.extend(renewed.map(|renewed| (ended.claim, renewed)));
        state.ended.push(ended);
        drop((state, running));
        self.changed.notify_one();
    }

    pub(super) fn recorded(&self, claims: &[Claim]) {
        let mut state = self.state();
        for claim in claims {
            state.unrecorded.remove(claim);
        }
    }

    /// The claims that were last renewed at least this long ago.
    pub(super) fn older_than(&self, age: Duration) -> Vec<Claim> {
        let state = self.state();
        let running = state.running.iter().filter_map(|(claim, run)| Some((*claim, run.renewed?)));
        let held = running.chain(state.unrecorded.iter().map(|(claim, at)| (*claim, *at)));
        held.filter_map(|(claim, renewed)| (renewed.elapsed() >= age).then_some(claim)).collect()
    }

    /// With `None`, the claim was found gone.
    pub(super) fn renewed(&self, claim: Claim, at: Option<Instant>) {
        let mut state = self.state();
        if let Some(run) = state.running.get_mut(&claim) {
            run.renewed = at;
        } else if state.unrecorded.remove(&claim).is_some() {
            state.unrecorded.extend(at.map(|at| (claim, at)));
        }
    }

    /// `None` stands for any task.
    pub(super) fn hint(&self, task: Option<usize>) {
        match task {
            Some(task) => self.state().hinted.extend([task]),
            None => self.state().wants_survey = true,
        }
        self.changed.notify_one();
    }

    pub(super) fn stop(&self) {
        let mut state = self.state();
        state.stopping = true;
        let started: Vec<_> =
            state.running.values().filter_map(|run| run.started.clone()).collect();
        drop(state);
        started.iter().for_each(|started| started.recall());
        self.changed.notify_one();
    }
}
