use std::any::Any;
use std::error::Error;
use std::panic::Location;
use std::time::Duration;
use std::{fmt, io};

use async_exec_core::agenda::LONGEST;

use super::causes::with_causes;
use super::context::StoredContext;
use super::task_error::{Cause, TaskError};

/// The `Err` of a body, with its type erased.
pub struct ErrorValue {
    pub(crate) message: String,
    pub(crate) type_name: &'static str,
    pub(crate) value: Option<Box<dyn Any + Send>>,
    pub(crate) next_try: NextTry,
}

/// What `retry_if` and `retry_after` make of an error.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "public only for the macros")]
pub enum NextTry {
    Never,
    BackOff,
    After(Duration),
}

impl NextTry {
    /// Returns the wait before the next attempt. `back_off` is `None` if the attempts have run out.
    pub(crate) fn wait(self, back_off: Option<Duration>) -> Option<Duration> {
        match self {
            Self::Never => None,
            Self::BackOff => back_off,
            Self::After(wait) => back_off.and(Some(wait.min(LONGEST))),
        }
    }
}

impl ErrorValue {
    pub(crate) fn new<E>(message: String, value: Option<Box<dyn Any + Send>>) -> Self {
        Self { message, type_name: std::any::type_name::<E>(), value, next_try: NextTry::BackOff }
    }

    pub(crate) fn error<E: Error + Send + 'static>(error: E) -> Self {
        Self::new::<E>(with_causes(&error, error.source()), Some(Box::new(error)))
    }

    /// Generic code cannot ask whether `E` is an `Error`, so this knows only the usual carriers.
    pub(crate) fn display<E: fmt::Display + Send + 'static>(error: E) -> Self {
        let any: &dyn Any = &error;
        let source = any.downcast_ref::<Box<dyn Error + Send + Sync>>().map(|boxed| boxed.source());
        let source = source.or_else(|| Some(any.downcast_ref::<Box<dyn Error + Send>>()?.source()));
        let source = source.or_else(|| any.downcast_ref().map(io::Error::source));
        Self::new::<E>(with_causes(&error, source.flatten()), Some(Box::new(error)))
    }
}

/// How a body ended without a value.
pub(crate) struct Fault {
    pub(crate) cause: Cause,
    pub(crate) error: Option<ErrorValue>,
    /// The fault was reported when it happened, before the body returned.
    pub(crate) is_reported: bool,
}

impl Fault {
    pub(crate) fn message(&self) -> String {
        match &self.cause {
            Cause::Failed(message) => message.clone(),
            other => other.to_string(),
        }
    }

    pub(crate) fn type_name(&self) -> &'static str {
        match (&self.error, &self.cause) {
            (Some(error), _) => error.type_name,
            (None, Cause::Panicked(_)) => "panic",
            (None, Cause::TimedOut(_)) => "timeout",
            (None, _) => "cancelled",
        }
    }
}

impl From<Cause> for Box<Fault> {
    fn from(cause: Cause) -> Self {
        Self::new(Fault { cause, error: None, is_reported: false })
    }
}

impl From<ErrorValue> for Box<Fault> {
    fn from(error: ErrorValue) -> Self {
        let cause = Cause::Failed(error.message.clone());
        Self::new(Fault { cause, error: Some(error), is_reported: false })
    }
}

/// What more there is to say of a durable task's failure.
#[allow(missing_docs, reason = "public only for the store")]
pub struct DurableFailure {
    pub id: i64,
    pub step: Option<String>,
    pub context: StoredContext,
    /// The next attempt follows after this long. A dead task has none.
    pub retry_in: Option<Duration>,
    pub is_handed_back: bool,
}

/// What [`Builder::on_error`](crate::Builder::on_error) receives: a failure that no handle
/// reported, or a failed run of a job or durable task.
pub struct TaskFailure {
    pub(crate) error: TaskError,
    pub(crate) attempt: u32,
    pub(crate) arguments: Option<String>,
    pub(crate) value: Option<Box<dyn Any + Send>>,
    pub(crate) durable: Option<Box<DurableFailure>>,
}

impl TaskFailure {
    pub(crate) fn new(error: TaskError) -> Self {
        Self { error, attempt: 1, arguments: None, value: None, durable: None }
    }

    /// Returns the name of the task or job.
    pub fn name(&self) -> &str {
        self.error.name()
    }

    /// Returns where the task or job is defined.
    pub fn location(&self) -> &'static Location<'static> {
        self.error.location()
    }

    /// Returns the name of its executor.
    pub fn executor(&self) -> &str {
        self.error.executor()
    }

    /// Returns the attempt that failed, counted from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Returns the id of a durable task, or `None` for any other task.
    pub fn id(&self) -> Option<i64> {
        Some(self.durable.as_ref()?.id)
    }

    /// Returns the step of a durable task in which the failure happened.
    pub fn step(&self) -> Option<&str> {
        self.durable.as_ref()?.step.as_deref()
    }

    /// Returns whether no attempt follows. Only a durable task reports attempts before its last.
    pub fn is_final(&self) -> bool {
        self.retry_in().is_none()
    }

    /// Returns how long a durable task waits for its next attempt.
    pub fn retry_in(&self) -> Option<Duration> {
        self.durable.as_ref()?.retry_in
    }

    /// Returns the task-local's text that a durable task has [stored](crate::TaskLocal::stored_as) under this name.
    pub fn context(&self, name: &str) -> Option<&str> {
        self.durable.as_ref()?.context.0.get(name).map(String::as_str)
    }

    /// Returns the call's arguments as `name = value` pairs, if the task has the `report_args` option.
    pub fn arguments(&self) -> Option<&str> {
        self.arguments.as_deref()
    }

    /// Returns the panic, timeout or rejection, or `None` if the body returned `Err`.
    pub fn task_error(&self) -> Option<&TaskError> {
        Some(&self.error).filter(|error| !matches!(TaskError::cause(error), Cause::Failed(_)))
    }

    /// Returns the `Err` that the body returned, if `E` is its declared type. For an
    /// `anyhow::Result`, ask for `anyhow::Error`, and downcast that.
    pub fn downcast_ref<E: 'static>(&self) -> Option<&E> {
        self.value.as_ref()?.downcast_ref()
    }
}

impl fmt::Display for TaskFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(durable) = self.durable.as_deref() {
            let DurableFailure { id, step, context, retry_in, is_handed_back } = durable;
            // The facts must be on the line that names the task.
            let error = self.error.to_string().replace('\n', "\\n");
            write!(f, "{error} (task {id}, attempt {}", self.attempt)?;
            step.iter().try_for_each(|step| write!(f, ", step `{}`", step.escape_debug()))?;
            context.shown().iter().try_for_each(|locals| write!(f, ", {locals}"))?;
            context
                .trace_id()
                .iter()
                .try_for_each(|id| write!(f, ", trace {}", id.escape_debug()))?;
            match retry_in {
                _ if *is_handed_back => {
                    f.write_str("; it was told to stop, and is handed back with no retry used)")?
                }
                Some(wait) => write!(f, "; it is retried in {:.1} s)", wait.as_secs_f64())?,
                None => f.write_str("; it is dead)")?,
            }
        } else if self.attempt > 1 {
            write!(f, "{} (attempt {})", self.error, self.attempt)?;
        } else {
            self.error.fmt(f)?;
        }
        self.arguments.iter().try_for_each(|arguments| write!(f, " [{arguments}]"))
    }
}

impl fmt::Debug for TaskFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TaskFailure({self})")
    }
}
