//! What one run shares with its worker and with the runtime.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_exec_runtime::spi::{DurableFailure, DurableRoute, EarlyEnd, StoredContext, StoredRun};
use sha2::{Digest, Sha256};

use super::Journal;
use crate::model::units::{Micros, micros};
use crate::model::{Claim, Outcome, Wake};

/// What the claim has said of the task.
pub(crate) struct Facts {
    pub(crate) claim: Claim,
    pub(crate) payload: String,
    pub(crate) context: StoredContext,
    pub(crate) attempt: u32,
    pub(crate) stored_at: Option<Micros>,
    pub(crate) has_steps: bool,
    pub(crate) misfits: u32,
    /// The store counts attempts, crashes or misfits against the task.
    pub(crate) is_troubled: bool,
}

pub(crate) struct RunContext {
    pub(crate) facts: Facts,
    pub(super) journal: Arc<Journal>,
    pub(super) route: Arc<DurableRoute>,
    state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    /// The first reason to stop is the one that counts.
    pub(super) halt: Option<Halt>,
    pub(super) open_step: Option<OpenStep>,
    pub(super) has_advanced: bool,
    value: Option<Result<String, String>>,
    progress: Option<[i64; 2]>,
    stored_progress: Option<[i64; 2]>,
}

pub(super) enum Halt {
    Suspend(Outcome),
    Fail { message: String, is_final: bool },
}

/// A step that has begun, and is not stored yet.
#[derive(Default)]
pub(super) struct OpenStep {
    pub(super) name: String,
    /// Where a cursor stands, since each page has a key of its own.
    pub(super) cursor: Option<String>,
    pub(super) has_failed: bool,
    /// The user's transaction is open, and might fail if the task's row changed meanwhile.
    pub(super) is_transaction: bool,
}

impl OpenStep {
    pub(super) fn fault(&self) -> String {
        let what =
            if self.has_failed { "has failed" } else { "was dropped before it had finished" };
        format!("step `{}` {what}", self.name)
    }
}

impl RunContext {
    pub(crate) fn new(
        facts: Facts,
        journal: &Arc<Journal>,
        route: &Arc<DurableRoute>,
    ) -> Arc<Self> {
        let (journal, route) = (Arc::clone(journal), Arc::clone(route));
        Arc::new(Self { facts, journal, route, state: Mutex::default() })
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Tells the error handler of a failure that is not the body's, and returns it fit to be stored.
    pub(crate) fn report(
        &self,
        message: String,
        step: Option<String>,
        retry_in: Option<Duration>,
    ) -> String {
        let Facts { claim, context, attempt, .. } = &self.facts;
        let facts = DurableFailure {
            id: claim.id,
            step,
            context: context.clone(),
            retry_in,
            is_handed_back: false,
        };
        self.route.report(message, *attempt, facts)
    }

    /// Sets the task's value as JSON, or the reason why it cannot be stored.
    pub(crate) fn set_value(&self, value: Result<String, String>) {
        self.state().value = Some(value);
    }

    pub(crate) fn take_value(&self) -> Option<Result<String, String>> {
        self.state().value.take()
    }

    /// Takes the outcome of a run that has ended as [`EarlyEnd::Suspended`].
    pub(crate) fn take_suspension(&self) -> Outcome {
        match self.state().halt.take() {
            Some(Halt::Suspend(outcome)) => outcome,
            _ => Outcome::HandedBack,
        }
    }

    pub(crate) fn is_cut_short(&self) -> bool {
        self.state().open_step.as_ref().is_some_and(|step| !step.has_failed)
    }

    pub(crate) fn progress(&self) -> Option<[i64; 2]> {
        self.state().progress
    }

    /// Returns the progress that is to be stored now.
    pub(crate) fn new_progress(&self) -> Option<[i64; 2]> {
        let state = self.state();
        let may_write = state.open_step.as_ref().is_none_or(|step| !step.is_transaction);
        state.progress.filter(|_| may_write && state.progress != state.stored_progress)
    }

    pub(crate) fn progress_stored(&self, progress: [i64; 2]) {
        self.state().stored_progress = Some(progress);
    }
}

impl StoredRun for RunContext {
    fn has_advanced(&self) -> bool {
        self.state().has_advanced
    }

    fn context(&self) -> &StoredContext {
        &self.facts.context
    }

    fn open_step(&self) -> Option<String> {
        Some(self.state().open_step.as_ref()?.name.clone())
    }

    /// The time and the payload set a task apart that was replaced or started afresh, or has an id that
    /// was given out before a restore.
    fn idempotency_key(&self) -> String {
        let (Facts { claim, stored_at, payload, .. }, state) = (&self.facts, self.state());
        let step = state.open_step.as_ref().map(|step| (&step.name, &step.cursor));
        let parts = (self.journal.store_id.get(), claim.id, stored_at, payload, step);
        let text = serde_json::to_string(&parts).expect("it is all text and numbers");
        hex::encode(&Sha256::digest(text)[..16])
    }

    fn set_progress(&self, done: u64, total: u64) {
        self.state().progress =
            Some([done, total].map(|count| count.try_into().unwrap_or(i64::MAX)));
    }

    fn snooze(&self, wait: Duration) {
        self.state()
            .halt
            .get_or_insert(Halt::Suspend(Outcome::Suspended(Wake::Snooze(micros(wait)))));
    }

    fn early_end(&self, has_returned_ok: bool) -> Option<EarlyEnd> {
        let state = self.state();
        match &state.halt {
            Some(Halt::Suspend(_)) => Some(EarlyEnd::Suspended),
            Some(Halt::Fail { message, is_final }) => {
                Some(EarlyEnd::Failed { message: message.clone(), is_final: *is_final })
            }
            None => {
                let dropped =
                    state.open_step.as_ref().filter(|step| has_returned_ok && !step.has_failed);
                dropped.map(|step| EarlyEnd::Failed { message: step.fault(), is_final: false })
            }
        }
    }
}
