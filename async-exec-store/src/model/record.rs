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
    /// It was cancelled, and has stopped.
    Cancelled,
}

/// One attempt that failed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FailedAttempt {
    /// Counted from 1, and anew once a dead task is retried.
    pub attempt: u32,
    /// When its failure was stored.
    pub at: DateTime<Utc>,
    /// Why it failed.
    pub error: String,
}

impl FailedAttempt {
    /// How many characters of lines a task keeps, the latest first.
    pub(crate) const MOST_KEPT: usize = 16_000;

    /// What follows the time in this attempt's line.
    pub(crate) fn rest_of_line(attempt: u32, error: &str) -> String {
        format!(" {}\n", serde_json::json!([attempt, error]))
    }

    /// The last line may have been cut off.
    pub(crate) fn parse_all(lines: &str) -> Vec<Self> {
        let parsed = lines.lines().map_while(|line| {
            let (at, rest) = line.split_once(' ')?;
            let (attempt, error) = serde_json::from_str(rest).ok()?;
            Some(Self { attempt, at: DateTime::from_timestamp_micros(at.parse().ok()?)?, error })
        });
        parsed.collect()
    }
}

/// What a handle needs to know.
#[derive(Clone)]
pub(crate) struct Progress {
    pub(crate) state: TaskState,
    /// See [`Sequel::Value`](super::Sequel::Value).
    pub(crate) value: Option<String>,
    pub(crate) error: Option<String>,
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
    /// Its latest failures, the last first.
    pub failures: Vec<FailedAttempt>,
    /// The key that it has, or had when it died.
    pub dedup_key: Option<String>,
    /// When it may start, while it is ready.
    pub due_at: Option<DateTime<Utc>>,
    /// When it was last claimed.
    pub started_at: Option<DateTime<Utc>>,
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
            TaskState::Done | TaskState::Dead | TaskState::Cancelled => [None, time],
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
    /// Of a task that has not ended.
    pub(crate) dedup_key: Option<String>,
    pub(crate) name_part: Option<String>,
    pub(crate) has_failed: bool,
    pub(crate) is_newest_first: bool,
    pub(crate) after: i64,
    pub(crate) up_to: i64,
    pub(crate) limit: usize,
}

impl Default for TaskQuery {
    fn default() -> Self {
        Self {
            name: None,
            state: None,
            dedup_key: None,
            name_part: None,
            has_failed: false,
            is_newest_first: false,
            after: 0,
            up_to: i64::MAX,
            limit: 100,
        }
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
