//! Stored tasks as an application or an operator sees them.

use std::fmt;

use chrono::{DateTime, Utc};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::StoreError;

pub(crate) const MOST_LISTED: usize = 1000;

/// Where a durable task stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TaskState {
    /// It waits for a worker, for its start time or for its next attempt.
    Ready,
    /// A worker has claimed it.
    Running,
    /// It has succeeded.
    Done,
    /// It will not run again unless it is retried.
    Dead,
}

/// One stored task. Its `Debug` leaves the arguments out, since they may be private.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TaskRecord {
    /// The id that `enqueue` returned.
    pub id: i64,
    /// Its stored name.
    pub name: String,
    /// Where it stands.
    pub state: TaskState,
    /// A JSON object, with each argument under its name.
    pub arguments: String,
    /// How many attempts have failed.
    pub attempts: u32,
    /// How many times in a row its worker has died while running it.
    pub crashes: u32,
    /// Why the last attempt that failed did so.
    pub error: Option<String>,
    /// When it may start, while it is ready.
    pub due_at: Option<DateTime<Utc>>,
    /// When it ended, if it has.
    pub ended_at: Option<DateTime<Utc>>,
}

impl TaskRecord {
    /// Decodes one of its arguments.
    ///
    /// # Errors
    ///
    /// It has no such argument, or that is no `T`.
    pub fn argument<T: DeserializeOwned>(&self, name: &str) -> Result<T, StoreError> {
        let refuse = |why: &dyn fmt::Display| {
            StoreError::refused(format_args!("argument `{name}` of task {}: {why}", self.id))
        };
        let all: std::collections::BTreeMap<String, &RawValue> =
            serde_json::from_str(&self.arguments).map_err(|error| refuse(&error))?;
        let stored = all.get(name).ok_or_else(|| refuse(&"it is missing"))?;
        serde_json::from_str(stored.get()).map_err(|error| refuse(&error))
    }

    /// A row has one time, whose meaning goes with its state.
    pub(crate) fn times(state: TaskState, stored: i64) -> [Option<DateTime<Utc>>; 2] {
        let time = DateTime::from_timestamp_micros(stored);
        match state {
            TaskState::Ready => [time, None],
            TaskState::Running => [None, None],
            TaskState::Done | TaskState::Dead => [None, time],
        }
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

/// Which tasks [`Store::list_tasks`](crate::Store::list_tasks) returns: by default the first 100.
#[derive(Clone, Debug)]
#[must_use]
pub struct TaskQuery {
    pub(crate) name: Option<String>,
    pub(crate) state: Option<TaskState>,
    pub(crate) after: i64,
    pub(crate) limit: usize,
}

impl Default for TaskQuery {
    fn default() -> Self {
        Self { name: None, state: None, after: 0, limit: 100 }
    }
}

impl TaskQuery {
    /// Only those of this stored name.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Only those in this state.
    pub fn state(self, state: TaskState) -> Self {
        Self { state: Some(state), ..self }
    }

    /// Only those with a higher id. Give it the last id of one page to get the next.
    pub fn after(self, id: i64) -> Self {
        Self { after: id, ..self }
    }

    /// The size of a page, up to 1,000.
    pub fn limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }
}
