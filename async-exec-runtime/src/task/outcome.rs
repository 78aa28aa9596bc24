//! A task's output, which reports itself from its `Drop` if nobody read it.

use std::sync::Arc;

use super::error::{Cause, TaskError};
use super::failure::{ErrorValue, TaskFailure};
use crate::env::Env;
use crate::sync::Mutex;
use crate::unwind;

/// Turns an `Err` into what the error handler receives.
pub(crate) type Describe<T> = fn(T) -> ErrorValue;

/// A failure on its way to the error handler. It is shared because a handle can resolve before a
/// blocking body ends; whichever of the two lets go last reports it, unless the handle has read it.
pub(crate) struct Report {
    error: TaskError,
    unseen: Mutex<Option<TaskFailure>>,
    env: Arc<Env>,
}

impl Report {
    pub(crate) fn new(env: &Arc<Env>, failure: TaskFailure) -> Arc<Self> {
        let error = failure.error.clone();
        let unseen = Some(failure).filter(|_| !error.cause().is_expected());
        Arc::new(Self { error, unseen: Mutex::new(unseen), env: Arc::clone(env) })
    }

    pub(crate) fn cause(&self) -> &Cause {
        self.error.cause()
    }

    pub(crate) fn amend(&self, change: impl FnOnce(&mut TaskFailure)) {
        self.unseen.lock().as_mut().map(change);
    }

    pub(crate) fn observe(&self) -> TaskError {
        let failure = self.unseen.lock().take();
        drop(failure);
        self.error.clone()
    }

    /// Hands it to the error handler, unless someone has seen it.
    pub(super) fn deliver(&self) {
        let failure = self.unseen.lock().take();
        if let Some(failure) = failure {
            self.env.report(failure);
        }
    }
}

impl Drop for Report {
    fn drop(&mut self) {
        self.deliver();
    }
}

pub(crate) struct Outcome<T> {
    pub(super) value: Option<T>,
    pub(super) report: Option<Arc<Report>>,
    /// Present if `value` is an `Err`.
    pub(super) describe: Option<Describe<T>>,
}

impl<T> Outcome<T> {
    pub(crate) fn observe(mut self) -> Result<T, TaskError> {
        let error = self.report.take().map(|report| report.observe());
        self.value.take().ok_or_else(|| error.expect("an outcome has a value or a report"))
    }
}

impl<T> Drop for Outcome<T> {
    // `async-task` aborts the process if this unwinds.
    #[inline]
    fn drop(&mut self) {
        let Some(value) = self.value.take() else { return };
        match (self.describe, &self.report) {
            (Some(describe), Some(report)) => {
                let (message, value) = match unwind::catch(|| describe(value)) {
                    Ok(error) => (error.message, error.value),
                    Err(panic) => (format!("showing its error panicked: {panic}"), None),
                };
                report.amend(|failure| {
                    failure.error = failure.error.because(Cause::Failed(message));
                    failure.value = value;
                });
            }
            _ => unwind::contain(|| drop(value)),
        }
    }
}
