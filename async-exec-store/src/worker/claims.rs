//! What the worker's loops and its tasks share. Nothing else is called under its lock.
//!
//! A claim goes from `waiting` to `running` to `unrecorded`, and may leave out the second.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_exec_runtime::spi::Started;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::definition::Task;
use super::pace::{MOMENT, Pace};
use crate::model::units::Micros;
use crate::model::{CRASHES_OF_A_SUSPECT, Claim, Claimed, Outcome, Report};
use crate::steps::RunContext;

/// An outcome is overdue once it has waited this long for the store.
const RECORDED_WITHIN: Duration = Duration::from_millis(10);
/// After this, a claimed task that has not begun goes back for another replica to take.
const LONGEST_WAIT: Duration = MOMENT.saturating_mul(3);
/// This is longer than any task waits after a replica could not decode it.
const MISFIT_REMEMBERED: Duration = Duration::from_secs(330);

pub(super) struct Claims {
    state: Mutex<State>,
    /// Each of these signals wakes one loop: the dispatcher, the starter, the recorder, the lender and the unwinder.
    pub(super) may_claim: Notify,
    pub(super) may_start: Notify,
    pub(super) may_record: Notify,
    pub(super) may_lend: Notify,
    pub(super) may_unwind: Notify,
    /// The lender holds this lock while a claim of its own is on its way.
    pub(super) lending: tokio::sync::Mutex<()>,
    /// This is true while there may be a claim to renew.
    any_held: tokio::sync::watch::Sender<bool>,
}

#[derive(Default)]
pub(super) struct State {
    /// These claimed tasks are not yet in their executor. They go by falling priority, and then as they were claimed.
    pub(super) waiting: Vec<(Origin, VecDeque<Claimed>)>,
    /// Each task's pace counts the runs that took well under a moment. Slower ones say nothing of
    /// when the next will end.
    pub(super) quick_runs: Vec<Pace>,
    /// These tasks are in an executor, begun or not.
    pub(super) running: HashMap<Claim, Running>,
    /// The outcomes that the recorder has not taken yet, each with the index of its task.
    pub(super) reports: Vec<(usize, Report)>,
    /// Each claim counts against its task's rate for this much longer.
    pub(super) starts: Vec<(Claim, Duration)>,
    /// The limits of these tasks, by index, may have room once `reports` and `starts` are recorded.
    pub(super) releasing: HashSet<usize>,
    /// Tasks, by index, of which some have waited too long and are on their way back, with how often
    /// that has happened. No more of them start meanwhile, since those would pass the others.
    pub(super) returning: HashMap<usize, u64>,
    /// Claims whose outcome the store does not have yet, with when they were last renewed.
    pub(super) unrecorded: HashMap<Claim, Instant>,
    /// The suspects whose outcome the store does not have yet, with when they were claimed.
    unrecorded_suspects: HashMap<Claim, Instant>,
    /// The outcomes that the recorder still owes came at these times, the oldest first.
    end_times: VecDeque<Instant>,
    /// For each task, by index, of which a call did not decode, this says when the call is due again at the latest.
    pub(super) misfits: HashMap<usize, Instant>,
    pub(super) hints: Hints,
    pub(super) is_stopping: bool,
    /// The dispatcher has stopped, so no claim is on its way.
    is_closed: bool,
}

/// What the dispatcher has yet to hear of.
#[derive(Default)]
pub(super) struct Hints {
    /// These tasks, by index, may have new work in their usual queue.
    pub(super) enqueued: HashSet<usize>,
    /// The limits of these tasks, by index, may have room.
    pub(super) released: HashSet<usize>,
    /// These tasks, by index, have work under this limit key, wherever in its queue.
    pub(super) keys: Vec<(usize, String)>,
    /// These tasks, by index, have calls that are back in their queues, behind the cursors.
    pub(super) returned: HashSet<usize>,
    /// Anything may have changed.
    pub(super) wants_poll: bool,
}

/// How a task was claimed.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub(super) task: usize,
    pub(super) token: i64,
    pub(super) is_suspect: bool,
    pub(super) priority: i64,
    pub(super) has_limits: bool,
    /// The window of the rate that the claim counts against, until the store is to be told when it began.
    pub(super) window: Option<Duration>,
    /// The store was asked at this time, by our clock and by the store's.
    pub(super) asked: Instant,
    pub(super) store_time: Micros,
    /// The task goes back at this time unless it has begun. With `None` it waits for as long as that takes.
    pub(super) start_by: Option<Instant>,
}

impl Origin {
    /// Makes the origin of tasks that were `asked` for at this time, by our clock and by the store's.
    pub(super) fn new(
        (task, own): (usize, &Task),
        lease: Duration,
        token: i64,
        (asked, store_time): (Instant, Micros),
        claimed: &[Claimed],
    ) -> Self {
        // A task that lacks its limit key is only claimed to be given that.
        let is_counted = own.definition.limit_by.is_none()
            || claimed.iter().any(|task| task.limit_key.is_some());
        Self {
            task,
            token,
            is_suspect: claimed.iter().any(|task| task.crashes >= CRASHES_OF_A_SUSPECT),
            priority: own.priority(None),
            has_limits: own.has_limits(),
            window: own.admission.rate_limit.map(|rate| rate.window).filter(|_| is_counted),
            asked,
            store_time,
            start_by: Some(Instant::now() + LONGEST_WAIT.min(lease / 4)),
        }
    }

    /// Has the task wait for a slot for as long as that takes, or as its start counts against a rate.
    pub(super) fn in_line(self, lease: Duration) -> Self {
        Self { start_by: self.window.map(|_| Instant::now() + lease / 2), ..self }
    }
}

pub(super) struct Running {
    pub(super) origin: Origin,
    pub(super) began: Option<Instant>,
    /// The claim was last known to have a whole lease left at this time. It is `None` once the claim is gone.
    pub(super) renewed: Option<Instant>,
    /// This handle is absent for the moment that the executor takes to accept the task.
    pub(super) started: Option<Arc<Started>>,
    pub(super) context: Arc<RunContext>,
}

impl State {
    pub(super) fn waiting(&self) -> usize {
        self.waiting.iter().map(|(_, tasks)| tasks.len()).sum()
    }

    /// Returns the runs that are in an executor, and have not begun.
    pub(super) fn queued(&self) -> impl Iterator<Item = &Running> {
        self.running.values().filter(|run| run.began.is_none())
    }

    pub(super) fn waits_for_slot(&self, id: i64) -> bool {
        self.waiting.iter().flat_map(|(_, tasks)| tasks).any(|task| task.id == id)
    }

    /// Returns whether the task is running here, or has an outcome on its way from here.
    pub(super) fn holds(&self, id: i64) -> bool {
        self.running.keys().chain(self.unrecorded.keys()).any(|claim| claim.id == id)
    }

    /// Returns when the suspect that this worker holds was claimed. It counts until its outcome is stored,
    /// since a crash before then is held against it.
    pub(super) fn suspect_since(&self) -> Option<Instant> {
        let waiting = self.waiting.iter().map(|(origin, _)| origin);
        let mut origins = waiting.chain(self.running.values().map(|run| &run.origin));
        let at_work = origins.find(|origin| origin.is_suspect).map(|origin| origin.asked);
        at_work.or(self.unrecorded_suspects.values().max().copied())
    }

    /// Returns how many more tasks may start. None may while `concurrency` outcomes are overdue.
    pub(super) fn free_slots(&self, concurrency: usize) -> usize {
        match self.end_times.get(concurrency - 1) {
            Some(ended) if ended.elapsed() > RECORDED_WITHIN => 0,
            _ => concurrency.saturating_sub(self.running.len()),
        }
    }

    /// Returns whether a slot is free, with nothing in line for it, and yet no task may start.
    pub(super) fn waits_only_for_recorder(&self, concurrency: usize) -> bool {
        self.running.len() < concurrency && self.waiting() == 0 && self.free_slots(concurrency) == 0
    }

    /// Returns whether no further outcome will come.
    pub(super) fn is_settled(&self) -> bool {
        self.is_closed && self.waiting() + self.running.len() + self.reports.len() == 0
    }
}

impl Claims {
    pub(super) fn new(tasks: usize) -> Self {
        let state =
            Mutex::new(State { quick_runs: vec![Pace::default(); tasks], ..State::default() });
        let (may_claim, may_start, may_record, may_lend, may_unwind, lending, any_held) =
            Default::default();
        Self { state, may_claim, may_start, may_record, may_lend, may_unwind, lending, any_held }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn add(&self, claimed: VecDeque<Claimed>, origin: Origin) {
        self.note_held();
        let waiting = &mut self.state().waiting;
        let place = waiting.partition_point(|(other, _)| other.priority >= origin.priority);
        waiting.insert(place, (origin, claimed));
        self.may_start.notify_one();
    }

    pub(super) fn note_held(&self) {
        self.any_held.send_replace(true);
    }

    /// Takes a claim out of those that wait for a slot.
    pub(super) fn take_waiting(&self, id: i64) -> Option<(Claimed, Origin)> {
        self.state().waiting.iter_mut().find_map(|(origin, tasks)| {
            Some((tasks.remove(tasks.iter().position(|task| task.id == id)?)?, *origin))
        })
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

    /// Returns whether the task may begin: a process that was frozen may have lost its place under the limits.
    pub(super) fn begin(&self, claim: Claim, lease: Duration) -> bool {
        let (mut state, now) = (self.state(), Instant::now());
        let run = state.running.get_mut(&claim).filter(|run| {
            // A start is counted only until the end of its first lease.
            let since = run.origin.window.map_or(run.renewed, |_| Some(run.origin.asked));
            since.is_some_and(|since| now.duration_since(since) < lease)
        });
        run.map(|run| run.began = Some(now)).is_some()
    }

    /// Begins the claim's rate window now.
    pub(super) fn count_start(&self, claim: Claim) {
        let mut state = self.state();
        let Some(Running { origin, .. }) = state.running.get_mut(&claim) else { return };
        let (task, window) = (origin.task, origin.window.take());
        state.starts.extend(window.map(|window| (claim, window)));
        state.releasing.insert(task);
        self.may_record.notify_one();
    }

    /// Ends a claim that is not, or no longer, waiting.
    pub(super) fn end(&self, origin: &Origin, id: i64, outcome: Outcome) {
        let claim = Claim { id, token: origin.token };
        let (mut state, now) = (self.state(), Instant::now());
        let running = state.running.remove(&claim);
        let renewed = running.as_ref().map_or(Some(origin.asked), |run| run.renewed);
        let began = running.as_ref().and_then(|run| run.began);
        if began.is_some_and(|began| now.duration_since(began) < MOMENT / 2) {
            state.quick_runs[origin.task].add(1, now);
        }
        state.unrecorded.extend(renewed.map(|renewed| (claim, renewed)));
        state.unrecorded_suspects.extend(origin.is_suspect.then_some((claim, origin.asked)));
        let window = running.as_ref().map_or(origin.window, |run| run.origin.window);
        state.starts.extend(window.map(|window| (claim, began.map_or(Duration::ZERO, |_| window))));
        state.releasing.extend((origin.has_limits || origin.is_suspect).then_some(origin.task));
        if matches!(outcome, Outcome::Misfit(_)) {
            state.misfits.insert(origin.task, now + MISFIT_REMEMBERED);
        }
        let progress = running.as_ref().and_then(|run| run.context.progress());
        state.reports.push((origin.task, Report { claim, outcome, progress }));
        state.end_times.push_back(now);
        drop((state, running));
        self.wake_all();
    }

    /// The store has these outcomes, and the recorder owes `count` fewer.
    pub(super) fn recorded(&self, claims: impl Iterator<Item = Claim>, count: usize) {
        let mut state = self.state();
        for claim in claims {
            state.unrecorded.remove(&claim);
            state.unrecorded_suspects.remove(&claim);
        }
        state.end_times.drain(..count);
        self.may_start.notify_one();
        self.may_claim.notify_one();
    }

    /// The store has all that was on its way back when `returning` was as `seen`.
    pub(super) fn returned(&self, seen: &HashMap<usize, u64>) {
        let state = &mut *self.state();
        let returned = state.returning.extract_if(|task, times| seen.get(task) == Some(times));
        state.hints.returned.extend(returned.map(|(task, _)| task));
        self.may_claim.notify_one();
    }

    /// Holds up claims of this name until the recorder has stored the hand-back that comes with this call.
    pub(super) fn note_return(&self, origin: &Origin) {
        *self.state().returning.entry(origin.task).or_default() += 1;
    }

    /// Hands back claims that were waiting.
    pub(super) fn hand_back(&self, origin: &Origin, tasks: &[Claimed]) {
        self.note_return(origin);
        tasks.iter().for_each(|task| self.end(origin, task.id, Outcome::HandedBack));
    }

    /// Returns the claims that were last renewed at least this long ago. No waiting one gets that old.
    pub(super) fn older_than(&self, age: Duration) -> Vec<Claim> {
        let state = self.state();
        let running = state.running.iter().filter_map(|(claim, run)| Some((*claim, run.renewed?)));
        let held = running.chain(state.unrecorded.iter().map(|(claim, at)| (*claim, *at)));
        held.filter_map(|(claim, renewed)| (renewed.elapsed() >= age).then_some(claim)).collect()
    }

    /// Returns the ids of the claims whose task is at work.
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
            run.renewed = at.and(at.max(run.renewed));
        } else if state.unrecorded.remove(&claim).is_some() {
            state.unrecorded.extend(at.map(|at| (claim, at)));
        }
    }

    pub(super) fn hint(&self, add: impl FnOnce(&mut Hints)) {
        add(&mut self.state().hints);
        self.may_claim.notify_one();
    }

    pub(super) fn stop(&self) {
        self.state().is_stopping = true;
        self.wake_all();
    }

    pub(super) fn close(&self) {
        self.state().is_closed = true;
        self.wake_all();
    }

    fn wake_all(&self) {
        for wake in [&self.may_start, &self.may_record, &self.may_claim, &self.may_lend] {
            wake.notify_one();
        }
    }
}
