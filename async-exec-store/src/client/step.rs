//! A step that runs the user's code, and may be given an `undo` before it is awaited.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use super::DurableCall;
use super::step_value::{StepValue, check_child, round_trip};
use crate::model::{NewTask, StepRow, StepState, encode_call};
use crate::steps::Replay;

type MakeCall<'a, T> = Box<dyn FnOnce(&T) -> Result<NewTask, String> + Send + 'a>;

/// Where a step's future finds the `undo` that was added after it was made.
pub(super) struct UndoSlot<'a, T>(Arc<Mutex<Option<MakeCall<'a, T>>>>);

/// A step that [`Steps::run`](crate::Steps::run) or `Steps::transaction` has made.
#[must_use = "a step runs only once it is awaited"]
pub struct Step<'a, T, F> {
    undo: UndoSlot<'a, T>,
    future: F,
}

impl<'a, T, F> Step<'a, T, F> {
    pub(super) fn new(future: impl FnOnce(UndoSlot<'a, T>) -> F) -> Self {
        let slot = Arc::default();
        Self { future: future(UndoSlot(Arc::clone(&slot))), undo: UndoSlot(slot) }
    }

    /// Stores a call with the step, made from its value. If the task later dies or is cancelled, the calls
    /// of its steps run, the last first and each after the one before. A cancellation lets this step finish.
    ///
    /// ```
    /// # use async_exec_store::{Steps, durable_task};
    /// # async fn charge(_order: u64) -> anyhow::Result<String> { Ok(String::new()) }
    /// # #[durable_task] async fn refund(_payment: &str) {}
    /// #[durable_task]
    /// async fn fulfil(order: u64, steps: &mut Steps) -> anyhow::Result<()> {
    ///     steps.run("charge", async || charge(order).await).undo(|payment| refund(payment)).await?;
    ///     Ok(())
    /// }
    /// ```
    pub fn undo<U>(self, call: impl FnOnce(&T) -> DurableCall<U> + Send + 'a) -> Self {
        let checked: MakeCall<'a, T> = Box::new(|value| check_child(call(value)));
        *self.undo.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(checked);
        self
    }
}

impl<T, F: Future> IntoFuture for Step<'_, T, F> {
    type Output = F::Output;
    type IntoFuture = F;

    fn into_future(self) -> F {
        self.future
    }
}

impl<T, F> fmt::Debug for Step<'_, T, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Step").finish_non_exhaustive()
    }
}

impl<T: StepValue> UndoSlot<'_, T> {
    pub(super) fn is_filled(&self) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).is_some()
    }

    /// Makes the step done with this value, and returns that as a replay would. If the value cannot be
    /// stored, the step gets only its `undo`.
    pub(super) fn finish(
        &self,
        replay: &Replay,
        step: &mut StepRow,
        value: T,
    ) -> Result<T, String> {
        let undo = self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
        let undo = undo.map(|call| call(&value)).transpose();
        let undo = undo.map_err(|why| format!("has an `undo` that cannot be stored: {why}"))?;
        step.undo_call = undo.as_ref().map(encode_call);
        let unstorable = |why: &str| format!("has a value that cannot be stored: {why}");
        let (json, decoded) = round_trip(&value).map_err(|why| unstorable(&why))?;
        replay.check_size(step.size() + json.len()).map_err(unstorable)?;
        (step.state, step.value) = (StepState::Done, Some(json));
        Ok(decoded)
    }
}
