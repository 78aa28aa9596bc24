use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use super::label::Label;

#[derive(Clone, Debug)]
pub(crate) enum Cause {
    Rejected(&'static str),
    /// A rejection that the policy expects, so the error handler is spared it.
    Discarded(&'static str),
    NoWorker(String),
    Cancelled(&'static str),
    Panicked(String),
    TimedOut(Duration),
    NotEnabled(&'static str),
    ShuttingDown,
    /// The body returned `Err`, with this message. A handle yields the `Err` itself instead.
    Failed(String),
}

impl Cause {
    pub(crate) const BY_HANDLE: Self = Self::Cancelled("`cancel()` was called");
    pub(crate) const BY_SHUTDOWN: Self = Self::Cancelled("the shutdown could wait no longer");
    pub(crate) const TOKIO_LOST: Self = Self::Cancelled("its Tokio runtime has stopped");

    /// The task was turned away, and never started.
    pub(crate) fn is_refusal(&self) -> bool {
        use Cause::{Discarded, NoWorker, NotEnabled, Rejected, ShuttingDown};
        matches!(self, Rejected(_) | Discarded(_) | NoWorker(_) | NotEnabled(_) | ShuttingDown)
    }

    pub(crate) fn is_expected(&self) -> bool {
        matches!(self, Self::Discarded(_) | Self::Cancelled(_))
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rejected(why) | Self::Discarded(why) => write!(f, "was rejected: {why}"),
            Self::NoWorker(why) => write!(f, "was rejected: no worker could be started: {why}"),
            Self::Cancelled(why) => write!(f, "was cancelled: {why}"),
            Self::Panicked(message) => write!(f, "panicked: {message}"),
            Self::TimedOut(limit) => write!(f, "timed out after {limit:?}"),
            Self::NotEnabled(why) => write!(f, "did not run: {why}"),
            Self::ShuttingDown => f.write_str("was refused: async-exec is shutting down"),
            Self::Failed(message) => write!(f, "failed: {message}"),
        }
    }
}

/// Why a task has no value to give. Its message names the task, its place and its executor.
#[derive(Clone)]
pub struct TaskError(Arc<Details>);

struct Details {
    label: Label,
    executor: Option<Arc<str>>,
    cause: Cause,
}

impl TaskError {
    pub(crate) fn new(label: Label, executor: Option<Arc<str>>, cause: Cause) -> Self {
        Self(Arc::new(Details { label, executor, cause }))
    }

    pub(crate) fn because(&self, cause: Cause) -> Self {
        Self::new(self.0.label.clone(), self.0.executor.clone(), cause)
    }

    pub(crate) fn cause(&self) -> &Cause {
        &self.0.cause
    }

    pub(crate) fn executor(&self) -> &str {
        self.0.executor.as_deref().unwrap_or_default()
    }

    /// Returns the name of the function or job, or `submitted` for work handed straight to an executor.
    pub fn name(&self) -> &str {
        self.0.label.name()
    }

    /// Returns where the task is defined.
    pub fn location(&self) -> &'static Location<'static> {
        self.0.label.location()
    }

    /// The executor had no room: the task was refused, discarded or evicted.
    pub fn is_rejected(&self) -> bool {
        matches!(self.cause(), Cause::Rejected(_) | Cause::Discarded(_) | Cause::NoWorker(_))
    }

    /// The task was cancelled through its handle, or by the end of a shutdown's drain.
    pub fn is_cancelled(&self) -> bool {
        matches!(self.cause(), Cause::Cancelled(_))
    }

    /// The body, or a decorator around it, panicked.
    pub fn is_panic(&self) -> bool {
        matches!(self.cause(), Cause::Panicked(_))
    }

    /// The last attempt outlasted its `timeout`.
    pub fn is_timeout(&self) -> bool {
        matches!(self.cause(), Cause::TimedOut(_))
    }

    /// The call found no instance to run on.
    pub fn is_not_enabled(&self) -> bool {
        matches!(self.cause(), Cause::NotEnabled(_))
    }

    /// The call came after its instance began to shut down.
    pub fn is_shutting_down(&self) -> bool {
        matches!(self.cause(), Cause::ShuttingDown)
    }
}

impl fmt::Display for TaskError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "task {}", self.0.label)?;
        if let Some(executor) = &self.0.executor {
            write!(f, " on executor `{executor}`")?;
        }
        write!(f, " {}", self.0.cause)
    }
}

impl fmt::Debug for TaskError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TaskError({self})")
    }
}

impl std::error::Error for TaskError {}
