//! What the worker's loops and its tasks share. Nothing else is called under its lock.
//!
//! A claim goes from `waiting` to `running` to `unrecorded`, and may leave out the second.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_exec_runtime::spi::{Ending, Started};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::pace::{MOMENT, Pace};
use crate::model::units::Micros;
use crate::model::{Claim, Claimed, Ended};

pub(super) struct Claims {
    state: Mutex<State>,
    /// Wakes the dispatcher.
    pub(super) changed: Notify,
    /// Wakes the starter.
    pub(super) may_start: Notify,
    /// Whether there may be a claim to renew.
    any_held: tokio::sync::watch::Sender<bool>,
}

#[derive(Default)]
pub(super) struct State {
    /// By task.
    pub(super) tasks: Vec<TaskLoad>,
    /// In an executor, begun or not.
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

#[derive(Default)]
pub(super) struct TaskLoad {
    /// Claimed, and not yet in their executor.
    pub(super) waiting: VecDeque<(Claimed, Origin)>,
    /// Runs that took well under a moment. Slower ones say nothing of when the next will end.
    pub(super) quick_runs: Pace,
}

/// How a task was claimed.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub(super) task: usize,
    pub(super) suspect: bool,
    /// When the store was asked.
    pub(super) asked: Instant,
    /// When it goes back unless it has begun. `None` if it waits for as long as that takes.
    pub(super) start_by: Option<Instant>,
    /// See [`Ended::place`].
    pub(super) place: Option<Micros>,
}

pub(super) struct Running {
    pub(super) origin: Origin,
    pub(super) began: Option<Instant>,
    /// When the claim was last known to have a whole lease left. `None` once it is gone.
    pub(super) renewed: Option<Instant>,
    /// Absent for the moment that the executor takes to accept it.
    pub(super) started: Option<Arc<Started>>,
}

impl State {
    pub(super) fn waiting(&self) -> usize {
        self.tasks.iter().map(|task| task.waiting.len()).sum()
    }
}

impl Claims {
    pub(super) fn new(tasks: usize) -> Self {
        let tasks = std::iter::repeat_with(TaskLoad::default).take(tasks).collect();
        let state = Mutex::new(State { tasks, ..State::default() });
        Self {
            state,
            changed: Notify::new(),
            may_start: Notify::new(),
            any_held: Default::default(),
        }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn add(&self, claimed: Vec<Claimed>, origin: Origin) {
        self.any_held.send_replace(true);
        self.state().tasks[origin.task]
            .waiting
            .extend(claimed.into_iter().map(|task| (task, origin)));
        self.may_start.notify_one();
    }

    /// Waits until a claim is held. An idle worker sets no timer, so virtual months pass quickly.
    pub(super) async fn until_any(&self) {
        {
            let state = self.state();
            if state.waiting() + state.running.len() + state.unrecorded.len() > 0 {
                return;
            }
        }
        // The loop that adds claims runs on the same task as this one, so none comes in between.
        self.any_held.send_replace(false);
        drop(self.any_held.subscribe().wait_for(|&any| any).await);
    }

    pub(super) fn begin(&self, claim: Claim) {
        if let Some(run) = self.state().running.get_mut(&claim) {
            run.began = Some(Instant::now());
        }
    }

    /// For a claim that is not, or no longer, waiting.
    pub(super) fn end(&self, claim: Claim, origin: &Origin, attempts: u32, ending: Ending) {
        let (mut state, now) = (self.state(), Instant::now());
        let running = state.running.remove(&claim);
        let renewed = running.as_ref().map_or(Some(origin.asked), |run| run.renewed);
        let began = running.as_ref().and_then(|run| run.began);
        if began.is_some_and(|began| now.duration_since(began) < MOMENT / 2) {
            state.tasks[origin.task].quick_runs.add(1, now);
        }
        state.unrecorded.extend(renewed.map(|renewed| (claim, renewed)));
        let place = origin.place.filter(|_| began.is_none());
        state.ended.push(Ended { claim, attempts, ending, place });
        drop((state, running));
        self.may_start.notify_one();
        self.changed.notify_one();
    }

    pub(super) fn recorded(&self, claims: &[Claim]) {
        let mut state = self.state();
        for claim in claims {
            state.unrecorded.remove(claim);
        }
    }

    /// The claims that were last renewed at least this long ago. No waiting one gets that old.
    pub(super) fn older_than(&self, age: Duration) -> Vec<Claim> {
        let state = self.state();
        let running = state.running.iter().filter_map(|(claim, run)| Some((*claim, run.renewed?)));
        let held = running.chain(state.unrecorded.iter().map(|(claim, at)| (*claim, *at)));
        held.filter_map(|(claim, renewed)| (renewed.elapsed() >= age).then_some(claim)).collect()
    }

    /// The ids of those whose task is at work.
    pub(super) fn begun(&self, claims: &[Claim]) -> Vec<i64> {
        let state = self.state();
        let has_begun =
            |claim: &&Claim| state.running.get(claim).is_some_and(|run| run.began.is_some());
        claims.iter().filter(has_begun).map(|claim| claim.id).collect()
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
        self.state().stopping = true;
        self.may_start.notify_one();
        self.changed.notify_one();
    }
}
