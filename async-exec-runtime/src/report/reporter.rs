//! The end of the line for failures that nobody observed.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::Arc;

use chrono::{DateTime, Utc};

use super::causes::shortened;
use super::failure::TaskFailure;
use super::log::{self, Throttle};
use super::task_error::{Cause, TaskError};
use crate::time::Timer;
use crate::util::sync::{Mutex, thread_local};
use crate::util::unwind;

const REMEMBERED: usize = 100;

pub(crate) type ErrorHandler = Box<dyn Fn(&TaskFailure) + Send + Sync>;

thread_local! {
    /// A handler whose own call is rejected must not be entered again, without end.
    static IN_HANDLER: Cell<bool> = const { Cell::new(false) };
}

/// One of the latest failures that went to the error handler.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RecentFailure {
    /// The time at which the failure was reported.
    pub time: DateTime<Utc>,
    /// The name of the task or job.
    pub name: String,
    /// The name of its executor.
    pub executor: String,
    /// What happened, cut to 2,000 bytes. The call's arguments are left out.
    pub message: String,
}

pub(crate) struct Reporter {
    handler: Option<ErrorHandler>,
    recent: Mutex<VecDeque<RecentFailure>>,
    refusals: Throttle,
    timer: Arc<Timer>,
}

impl Reporter {
    pub(crate) fn new(handler: Option<ErrorHandler>, timer: Arc<Timer>) -> Self {
        Self { handler, recent: Mutex::default(), refusals: Throttle::new(), timer }
    }

    pub(crate) fn recent(&self) -> Vec<RecentFailure> {
        self.recent.lock().iter().cloned().collect()
    }

    /// Returns whether a handler took the failure without panicking.
    fn hand_over(&self, failure: &TaskFailure) -> bool {
        let Some(handler) = &self.handler else { return false };
        if IN_HANDLER.with(|inside| inside.replace(true)) {
            return false;
        }
        let handled = unwind::catch(|| handler(failure));
        IN_HANDLER.with(|inside| inside.set(false));
        handled.is_ok()
    }

    /// This runs user code, so it must never be called under a lock or on the timer.
    pub(crate) fn report(&self, failure: TaskFailure) {
        let cause = failure.error.cause();
        let suffix = if cause.is_refusal() { self.refusals.pass() } else { Some(String::new()) };
        if suffix.is_some() {
            let remembered = RecentFailure {
                time: self.timer.clock.date(),
                name: failure.name().to_owned(),
                executor: failure.executor().to_owned(),
                message: shortened(cause.to_string()),
            };
            let mut recent = self.recent.lock();
            recent.truncate(REMEMBERED - 1);
            recent.push_front(remembered);
        }
        let handled = self.hand_over(&failure);
        unwind::contain(move || {
            if let Some(suffix) = suffix.filter(|_| !handled) {
                log::error(format_args!("{failure}{suffix}"));
            }
        });
    }
}

/// A failure on its way to the error handler. It is shared because a handle can resolve before a
/// blocking body ends; whichever of the two lets go last reports it, unless the handle has read it.
pub(crate) struct Report {
    error: TaskError,
    unseen: Mutex<Option<TaskFailure>>,
    reporter: Arc<Reporter>,
}

impl Report {
    pub(crate) fn new(reporter: &Arc<Reporter>, failure: TaskFailure) -> Arc<Self> {
        let error = failure.error.clone();
        let unseen = Some(failure).filter(|_| !error.cause().is_expected());
        Arc::new(Self { error, unseen: Mutex::new(unseen), reporter: Arc::clone(reporter) })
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

    /// Hands the failure to the error handler, unless someone has seen it.
    pub(crate) fn deliver(&self) {
        let failure = self.unseen.lock().take();
        if let Some(failure) = failure {
            self.reporter.report(failure);
        }
    }
}

impl Drop for Report {
    fn drop(&mut self) {
        self.deliver();
    }
}
