//! A task's output, which reports itself from its `Drop` if nobody read it.

use std::sync::Arc;

use crate::report::{Cause, ErrorValue, Report, TaskError};
use crate::util::unwind;

/// Turns an `Err` into what the error handler receives.
pub(crate) type Describe<T> = fn(T) -> ErrorValue;

pub(crate) struct Outcome<T> {
    pub(super) value: Option<T>,
    pub(super) report: Option<Arc<Report>>,
    /// This is present if `value` is an `Err`.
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
