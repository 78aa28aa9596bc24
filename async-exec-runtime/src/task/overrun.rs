//! Reports the timeout of a plain `fn` without waiting for its body, which may never return.

use std::sync::{Arc, OnceLock};

use super::outcome::Report;

/// Shared by the handle and the last attempt's deadline. Once both have let go, a timeout that the
/// handle has not read goes to the error handler.
pub(crate) struct Overrun {
    arguments: Option<String>,
    report: OnceLock<Arc<Report>>,
}

impl Overrun {
    pub(super) fn new(arguments: Option<String>) -> Arc<Self> {
        Arc::new(Self { arguments, report: OnceLock::new() })
    }

    pub(super) fn record(&self, report: Arc<Report>, attempt: u32) {
        report.amend(|failure| {
            (failure.attempt, failure.arguments) = (attempt, self.arguments.clone());
        });
        self.report.get_or_init(|| report);
    }
}

impl Drop for Overrun {
    fn drop(&mut self) {
        if let Some(report) = self.report.get() {
            report.deliver();
        }
    }
}
