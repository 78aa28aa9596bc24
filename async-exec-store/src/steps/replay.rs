//! Going through a task's steps: past those that are stored, and on from there.
//!
//! A step is known by its name. One that is not stored is new, unless stored steps lie ahead of all that this
//! run has passed. Then the task was begun by a release with other steps, and is left for such a one.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_exec_runtime::should_stop;
use serde::de::DeserializeOwned;
use tokio::time::Instant;
use tracing::Instrument;

use super::children::{digest, match_up};
use super::context::{Halt, OpenStep, RunContext};
use crate::model::json::discreet;
use crate::model::keys::check_key;
use crate::model::{
    ChildRow, Claim, Deadline, MOST_CHILDREN, MOST_MISFITS, MOST_STEPS, NewTask, Outcome,
    StepChange, StepKind, StepRow, StepState, StepWrite, Wake, Written, misfit_wait,
};

/// A task's step values and `undo` calls may total this much, since each run loads them.
const MOST_BYTES: usize = 64 << 20;

pub(crate) struct Replay {
    run: Arc<RunContext>,
    /// The replay has not come to these stored steps yet.
    stored: HashMap<String, StepRow>,
    /// The children are keyed by the number of their step.
    children: HashMap<u32, Vec<ChildRow>>,
    passed: HashSet<String>,
    /// `changed` has given these answers, by name.
    changes: HashMap<String, bool>,
    /// The highest step number that the replay has come to, and the highest there is.
    position: u32,
    last: u32,
    bytes: usize,
    child_count: usize,
    /// The store has said that the task is cancelled.
    must_stop: bool,
    step_began: Instant,
}

impl Replay {
    pub(crate) async fn load(run: Arc<RunContext>) -> Self {
        let (steps, all_children) = match run.facts.has_steps {
            true => run.journal.load(run.facts.claim.id).await,
            false => Default::default(),
        };
        let (child_count, mut children) = (all_children.len(), HashMap::<_, Vec<_>>::new());
        for child in all_children {
            children.entry(child.step).or_default().push(child);
        }
        Self {
            run,
            last: steps.last().map_or(0, |step| step.number),
            bytes: steps.iter().filter(|step| step.is_done()).map(StepRow::size).sum(),
            stored: steps.into_iter().map(|step| (step.name.clone(), step)).collect(),
            children,
            passed: HashSet::new(),
            changes: HashMap::new(),
            position: 0,
            child_count,
            must_stop: false,
            step_began: Instant::now(),
        }
    }

    pub(crate) fn claim(&self) -> Claim {
        self.run.facts.claim
    }

    async fn halt<T>(&self, halt: Halt) -> T {
        self.run.state().halt.get_or_insert(halt);
        std::future::pending().await
    }

    pub(crate) async fn hand_back<T>(&self) -> T {
        self.halt(Halt::Suspend(Outcome::HandedBack)).await
    }

    async fn suspend<T>(&self, step: &StepRow, wake: Wake) -> T {
        self.count(step, "SUSPENDED");
        self.halt(Halt::Suspend(Outcome::Suspended(wake))).await
    }

    /// Ends this attempt as failed.
    pub(crate) async fn fail<T>(&self, step: &StepRow, why: String) -> T {
        self.note_failure(step);
        self.halt(Halt::Fail { message: format!("step `{}` {why}", step.name), is_final: false })
            .await
    }

    /// Ends the task as dead, for a fault that each attempt would meet again.
    pub(crate) async fn refuse<T>(&self, step: &StepRow, why: String) -> T {
        self.note_failure(step);
        self.halt(Halt::Fail { message: format!("step `{}` {why}", step.name), is_final: true })
            .await
    }

    /// Leaves the task for a release whose steps fit.
    pub(crate) async fn misfit<T>(&self, step: &StepRow, why: String) -> T {
        let (misfits, id) = (self.run.facts.misfits, self.claim().id);
        if misfits >= MOST_MISFITS {
            return self.refuse(step, format!("has fitted no release for a day: {why}")).await;
        }
        let report = (misfits == 0).then(|| {
            let name = &step.name;
            let message = format!(
                "task {id} is left for another release, since step `{name}` does not fit this one: {why}"
            );
            self.run.report(message, Some(name.clone()), Some(misfit_wait(0)))
        });
        self.halt(Halt::Suspend(Outcome::Misfit(report))).await
    }

    fn count(&self, step: &StepRow, outcome: &'static str) {
        self.run.route.count_step(&step.name, outcome, self.step_began.elapsed());
    }

    pub(crate) fn note_failure(&self, step: &StepRow) {
        self.run.state().open_step.iter_mut().for_each(|open| open.has_failed = true);
        self.count(step, "ERROR");
    }

    /// Returns the step as it is stored, or a new one. Unless it is done, it is open from here on.
    pub(crate) async fn enter(&mut self, name: String, kind: StepKind) -> StepRow {
        let stored = self.stored.remove(&name);
        let is_new = stored.is_none();
        let step = stored.unwrap_or_else(|| StepRow {
            task_id: self.claim().id,
            number: self.last + 1,
            name,
            kind,
            state: StepState::Begun,
            value: None,
            undo_call: None,
            wake_at: None,
            stored_at: 0,
        });
        self.check_order(&step).await;
        if step.kind != kind {
            return self.misfit(&step, "it is stored as another kind of step".to_owned()).await;
        } else if is_new && self.position < self.last {
            let ahead = self.stored.values().filter(|other| other.number > self.position);
            let ahead = ahead.min_by_key(|other| other.number).map_or("", |other| &other.name);
            return self
                .misfit(&step, format!("it is new, and the stored step `{ahead}` is still ahead"))
                .await;
        } else if step.number > MOST_STEPS {
            return self.refuse(&step, format!("is over the limit of {MOST_STEPS} steps; `cursor` takes one for a whole loop")).await;
        }
        (self.position, self.last) = (self.position.max(step.number), self.last.max(step.number));
        if !step.is_done() {
            self.open(&step).await;
        }
        step
    }

    async fn check_order(&mut self, step: &StepRow) {
        let before = self.run.state().open_step.as_ref().map(OpenStep::fault);
        if let Some(before) = before {
            let message = format!("step `{}` cannot run, since {before}", step.name);
            self.halt(Halt::Fail { message, is_final: false }).await
        } else if let Err(why) = check_key("its name", &step.name) {
            let name = step.name[..step.name.floor_char_boundary(40)].replace('\0', " ");
            self.refuse(&StepRow { name, ..step.clone() }, format!("is refused, since {why}")).await
        } else if !self.passed.insert(step.name.clone()) {
            self.refuse(step, "comes twice; in a loop, put the index in its name".to_owned()).await
        }
    }

    /// Runs before a step's work or a cursor's next page. This is where a shutdown stops the task.
    pub(crate) async fn open(&mut self, step: &StepRow) {
        let is_halted = self.run.state().halt.is_some();
        if is_halted || self.must_stop || should_stop() {
            return self.hand_back().await;
        }
        let cursor = step.value.clone().filter(|_| step.kind == StepKind::Cursor);
        self.run.state().open_step =
            Some(OpenStep { name: step.name.clone(), cursor, ..OpenStep::default() });
        self.step_began = Instant::now();
    }

    pub(crate) fn in_span<F: Future>(
        &self,
        step: &StepRow,
        work: F,
    ) -> tracing::instrument::Instrumented<F> {
        work.instrument(self.run.route.step_span(&step.name))
    }

    /// `None` stands for a step without a value.
    pub(crate) async fn decode<T: DeserializeOwned>(
        &self,
        step: &StepRow,
        json: Option<&str>,
    ) -> T {
        let why = match serde_json::from_str(json.unwrap_or("null")) {
            Ok(value) => return value,
            Err(why) => format!("its stored value does not decode: {}", discreet(&why)),
        };
        self.misfit(step, why).await
    }

    /// Returns only if the claim holds.
    pub(crate) async fn write(&mut self, step: &StepRow, change: StepChange) -> Option<StepRow> {
        match self.run.journal.write(StepWrite { claim: self.claim(), change }).await {
            Ok(Written::Stored { step, must_stop }) => {
                self.must_stop = must_stop;
                step
            }
            Ok(Written::ClaimLost | Written::Locked) => self.hand_back().await,
            Err(why) => self.refuse(step, format!("cannot be stored: {why}")).await,
        }
    }

    /// Runs before work whose effects need undoing, or that stores its step by itself.
    pub(crate) async fn begin(&mut self, step: &StepRow, has_undo: bool, is_transaction: bool) {
        let has_steps = self.run.facts.has_steps || self.run.state().has_advanced;
        if has_undo || (is_transaction && !has_steps) {
            self.write(step, StepChange::Begin { has_undo, pins: !is_transaction }).await;
        }
        if self.must_stop {
            return self.hand_back().await;
        }
        self.run.state().open_step.iter_mut().for_each(|open| open.is_transaction = is_transaction);
    }

    pub(crate) fn check_size(&self, bytes: usize) -> Result<(), &'static str> {
        let why =
            "the task's step values are over the limit of 64 MiB in all; store the data elsewhere";
        (self.bytes + bytes <= MOST_BYTES).then_some(()).ok_or(why)
    }

    pub(crate) async fn store(&mut self, step: &StepRow) {
        self.write(step, StepChange::Store(step.clone())).await;
        self.close(step).await;
    }

    /// Notes a step that the user's transaction has stored.
    pub(crate) async fn committed(&mut self, step: &StepRow) {
        if self.run.facts.is_troubled && !self.run.state().has_advanced {
            self.write(step, StepChange::Advance).await;
        }
        self.close(step).await;
    }

    async fn close(&mut self, step: &StepRow) {
        self.bytes += if step.is_done() { step.size() } else { 0 };
        self.count(step, "SUCCESS");
        {
            let mut state = self.run.state();
            (state.open_step, state.has_advanced) = (None, true);
        }
        if self.run.journal.host.replays_steps() {
            self.hand_back().await
        }
    }

    /// Returns the step once its signal or its time has come.
    pub(crate) async fn wait(
        &mut self,
        name: String,
        signal: Option<&'static str>,
        deadline: Deadline,
    ) -> StepRow {
        let step = self.enter(name, signal.map_or(StepKind::Sleep, |_| StepKind::Wait)).await;
        if step.is_done() {
            return step;
        }
        let span = self.run.route.step_span(&step.name);
        let change = StepChange::Await { step: step.clone(), signal, deadline };
        let Some(step) = self.write(&step, change).instrument(span).await else {
            return self.hand_back().await;
        };
        match (step.wake_at.filter(|_| !step.is_done()), signal) {
            (Some(timeout_at), Some(_)) => self.suspend(&step, Wake::Signal { timeout_at }).await,
            (Some(time), None) => self.suspend(&step, Wake::At(time)).await,
            (None, _) => self.close(&step).await,
        }
        step
    }

    /// Returns the step and each call's child, once all have ended.
    pub(crate) async fn children(
        &mut self,
        name: String,
        calls: Result<Vec<NewTask>, String>,
    ) -> (StepRow, Vec<ChildRow>) {
        let mut step = self.enter(name, StepKind::Children).await;
        let calls = match calls {
            Ok(calls) => calls,
            Err(why) => return self.refuse(&step, format!("cannot be stored: {why}")).await,
        };
        let (count, digests) = (calls.len().to_string(), Vec::from_iter(calls.iter().map(digest)));
        let stored = self.children.remove(&step.number).unwrap_or_default();
        let has_same_count = *step.value.get_or_insert(count.clone()) == count;
        let Some(matched) = match_up(&digests, stored).filter(|_| has_same_count) else {
            let why =
                "its calls are not those that are stored; make their list in a step before it";
            return self.misfit(&step, why.to_owned()).await;
        };
        let missing =
            calls.into_iter().zip(digests).enumerate().filter(|(at, _)| matched[*at].is_none());
        let missing = missing.map(|(place, (call, digest))| {
            let child =
                ChildRow { task_id: step.task_id, step: step.number, ..ChildRow::default() };
            (
                ChildRow { place: place as u32, digest, ..child },
                NewTask { parent_id: Some(step.task_id), ..call },
            )
        });
        let (children, calls): (Vec<_>, Vec<_>) = missing.unzip();
        if self.child_count + calls.len() > MOST_CHILDREN {
            return self
                .refuse(&step, format!("is over the limit of {MOST_CHILDREN} children for a task"))
                .await;
        } else if !calls.is_empty() {
            let span = self.run.route.step_span(&step.name);
            self.write(&step, StepChange::Spawn { step: step.clone(), children, calls })
                .instrument(span)
                .await;
        }
        if !matched.iter().all(|child| child.as_ref().is_some_and(|child| child.outcome.is_some()))
        {
            return self.suspend(&step, Wake::Children).await;
        } else if !step.is_done() {
            step.state = StepState::Done;
            self.store(&step).await;
        }
        (step, matched.into_iter().flatten().collect())
    }

    /// Only a task that comes here with no stored step ahead stores the change.
    pub(crate) async fn changed(&mut self, name: String) -> bool {
        if let Some(&answer) = self.changes.get(&name) {
            return answer;
        }
        let has_change = self.stored.contains_key(&name) || self.position == self.last;
        self.changes.insert(name.clone(), has_change);
        if has_change {
            let step = self.enter(name, StepKind::Changed).await;
            if !step.is_done() {
                self.store(&StepRow { state: StepState::Done, ..step }).await;
            }
        }
        has_change
    }
}
