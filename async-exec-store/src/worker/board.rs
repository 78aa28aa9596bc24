//! What the worker's loops and its tasks share. Nothing else is called under its lock.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_exec_runtime::backend::{Ending, Started};
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::sql::queue::Claim;

#[derive(Default)]
pub(super) struct Board {
    notes: Mutex<Notes>,
    /// Wakes the dispatcher.
    pub(super) changed: Notify,
}

#[derive(Default)]
pub(super) struct Notes {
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

pub(super) struct Ended {
    pub(super) claim: Claim,
    /// How many will have failed, if this one has.
    pub(super) attempts: u32,
    pub(super) ending: Ending,
}

impl Board {
    pub(super) fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn end(&self, ended: Ended) {
        let mut notes = self.notes();
        let running = notes.running.remove(&ended.claim);
        let renewed = running.as_ref().and_then(|run| run.renewed);
        notes.unrecorded.extend(renewed.map(|renewed| (ended.claim, renewed)));
        notes.ended.push(ended);
        drop((notes, running));
        self.changed.notify_one();
    }

    pub(super) fn recorded(&self, claims: &[Claim]) {
        let mut notes = self.notes();
        for claim in claims {
            notes.unrecorded.remove(claim);
        }
    }

    /// The claims that were last renewed at least this long ago.
    pub(super) fn older_than(&self, age: Duration) -> Vec<Claim> {
        let notes = self.notes();
        let running = notes.running.iter().filter_map(|(claim, run)| Some((*claim, run.renewed?)));
        let held = running.chain(notes.unrecorded.iter().map(|(claim, at)| (*claim, *at)));
        held.filter_map(|(claim, renewed)| (renewed.elapsed() >= age).then_some(claim)).collect()
    }

    /// With `None`, the claim was found gone.
    pub(super) fn renewed(&self, claim: Claim, at: Option<Instant>) {
        let mut notes = self.notes();
        if let Some(run) = notes.running.get_mut(&claim) {
            run.renewed = at;
        } else if notes.unrecorded.remove(&claim).is_some() {
            notes.unrecorded.extend(at.map(|at| (claim, at)));
        }
    }

    /// `None` stands for any task.
    pub(super) fn hint(&self, task: Option<usize>) {
        match task {
            Some(task) => self.notes().hinted.extend([task]),
            None => self.notes().wants_survey = true,
        }
        self.changed.notify_one();
    }

    pub(super) fn stop(&self) {
        let mut notes = self.notes();
        notes.stopping = true;
        let started: Vec<_> =
            notes.running.values().filter_map(|run| run.started.clone()).collect();
        drop(notes);
        started.iter().for_each(|started| started.recall());
        self.changed.notify_one();
    }
}
