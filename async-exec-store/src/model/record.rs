//! Stored tasks as an application or an operator sees them.

use std::fmt;
use std::time::Duration;

use async_exec_runtime::spi::StoredContext;
use chrono::{DateTime, Utc};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::StoreError;
use super::json::discreet;

/// Where a durable task stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TaskState {
    /// The task waits for a worker, for its start time, for its next attempt or for the run that it follows.
    Ready,
    /// A worker has claimed the task.
    Running,
    /// The task has succeeded.
    Done,
    /// The task will not run again unless it is retried.
    Dead,
    /// The task was cancelled, and has stopped.
    Cancelled,
    /// The task sleeps, or waits for a signal, its children or its `undo` calls. It holds no slot meanwhile.
    Waiting,
}

impl TaskState {
    /// Returns the state's spelling in the `state` columns.
    pub(crate) fn stored(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::Running => "running",
            Self::Done => "done",
            Self::Dead => "dead",
            Self::Cancelled => "cancelled",
            Self::Waiting => "waiting",
        }
    }

    pub(crate) fn has_ended(self) -> bool {
        matches!(self, Self::Done | Self::Dead | Self::Cancelled)
    }
}

/// A task's [`TaskState`] as an operator needs it, with three kinds of ready tasks told apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TaskStatus {
    /// The task is ready, and needs only a worker.
    Due,
    /// The task is ready, and waits for its start time or for the run that it follows.
    Delayed,
    /// The task is ready, after a failed attempt.
    Retrying,
    /// See [`TaskState::Running`].
    Running,
    /// See [`TaskState::Waiting`].
    Waiting,
    /// See [`TaskState::Done`].
    Done,
    /// See [`TaskState::Dead`].
    Dead,
    /// See [`TaskState::Cancelled`].
    Cancelled,
}

impl TaskStatus {
    /// Returns the state that this status is a kind of.
    pub fn state(self) -> TaskState {
        match self {
            Self::Due | Self::Delayed | Self::Retrying => TaskState::Ready,
            Self::Running => TaskState::Running,
            Self::Waiting => TaskState::Waiting,
            Self::Done => TaskState::Done,
            Self::Dead => TaskState::Dead,
            Self::Cancelled => TaskState::Cancelled,
        }
    }
}

/// Writes the status's name in lower case, as in JSON.
impl fmt::Display for TaskStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What [`Store::cancel`](crate::Store::cancel) has done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cancellation {
    /// No worker had the task, and none will run it.
    Cancelled,
    /// A worker has the task, or it has children to stop or steps to undo. It ends as [`TaskState::Cancelled`], or as
    /// [`TaskState::Done`] if it succeeds first.
    Requested,
    /// The task had ended, or there is no such task.
    NotFound,
}

/// One attempt that failed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FailedAttempt {
    /// The attempt's number, counted from 1, and anew once a dead task is retried.
    pub attempt: u32,
    /// The time at which the failure was stored.
    pub at: DateTime<Utc>,
    /// The message that says why the attempt failed.
    pub error: String,
    /// The replica that made the attempt. A store did not note that before format 3.
    pub replica: Option<String>,
}

/// What a handle needs to know.
#[derive(Clone)]
pub(crate) struct Progress {
    pub(crate) id: i64,
    pub(crate) state: TaskState,
    /// The value is left out if it is larger than was asked for.
    pub(crate) value: Option<String>,
    pub(crate) has_value: bool,
    pub(crate) value_error: Option<String>,
    /// The task's last failed attempt had this error.
    pub(crate) error: Option<String>,
}

/// The tasks of one stored name. From [`Store::queues`](crate::Store::queues).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TaskQueue {
    /// The tasks of this name are paused.
    pub is_paused: bool,
    /// The time for which the longest-waiting task has been due, if any is due.
    pub longest_wait: Option<Duration>,
}

/// One stored task. Its `Debug` leaves the arguments out, since they may be private.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TaskRecord {
    /// The id that `enqueue` returned.
    pub id: i64,
    /// The task's stored name.
    pub name: String,
    /// The task's state.
    pub state: TaskState,
    /// The task's status, which tells three kinds of ready tasks apart.
    pub status: TaskStatus,
    /// A JSON object, with each argument under its name.
    pub arguments: String,
    /// How many attempts have failed.
    pub attempts: u32,
    /// How many times in a row a worker has died while running the task.
    pub crashes: u32,
    /// Why the last attempt that failed did so.
    pub error: Option<String>,
    /// The task's latest 25 failures, the last first.
    pub failures: Vec<FailedAttempt>,
    /// The key that the task has, or had when it ended.
    pub dedup_key: Option<String>,
    /// The task's `search_by` argument, as text.
    pub search_key: Option<String>,
    /// The time at which the task was enqueued. A store did not note that before format 3.
    pub stored_at: Option<DateTime<Utc>>,
    /// The time at which a ready task may start, or at which the task's sleep or wait for a signal ends.
    pub due_at: Option<DateTime<Utc>>,
    /// The time at which the task was last claimed.
    pub started_at: Option<DateTime<Utc>>,
    /// The time at which the task ended, if it has.
    pub ended_at: Option<DateTime<Utc>>,
    /// The task whose child or `undo` this task is.
    pub parent: Option<i64>,
    /// The done and total counts that the task last gave to `current_task().progress`.
    pub progress: Option<(u64, u64)>,
    /// Whether the task has begun to store [steps](crate::Store::steps).
    pub has_steps: bool,
    /// The replica that claimed the task last.
    pub replica: Option<String>,
    /// The name of the signal that the task waits for.
    pub awaited_signal: Option<String>,
    /// The W3C id of the trace in which the task was enqueued.
    pub trace_id: Option<String>,
}

/// Reads the `context` column.
pub(crate) fn trace_id(context: Option<&str>) -> Option<String> {
    StoredContext(serde_json::from_str(context?).ok()?).trace_id().map(str::to_owned)
}

impl TaskRecord {
    /// Decodes one of its arguments.
    ///
    /// # Errors
    ///
    /// The task has no such argument, or the argument is not a `T`.
    pub fn argument<T: DeserializeOwned>(&self, name: &str) -> Result<T, StoreError> {
        let refuse = |why: &dyn fmt::Display| {
            StoreError::refused(format_args!("argument `{name}` of task {}: {why}", self.id))
        };
        let all: std::collections::BTreeMap<String, &RawValue> =
            serde_json::from_str(&self.arguments).map_err(|error| refuse(&discreet(&error)))?;
        let stored = all.get(name).ok_or_else(|| refuse(&"it is missing"))?;
        serde_json::from_str(stored.get()).map_err(|error| refuse(&discreet(&error)))
    }
}

impl fmt::Debug for TaskRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskRecord")
            .field("id", &self.id)
            .field("name", &self.name)
            .field("state", &self.state)
            .field("attempts", &self.attempts)
            .field("error", &self.error)
            .finish_non_exhaustive()
    }
}
