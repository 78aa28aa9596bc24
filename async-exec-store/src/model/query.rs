//! Asking for stored tasks, and acting on them.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};

use super::keys::searchable;
use super::units::Micros;
use super::{TaskState, TaskStatus};

pub(crate) const MOST_LISTED: usize = 1000;

/// Which tasks [`Store::list_tasks`](crate::Store::list_tasks) returns: by default the first 100.
#[derive(Clone, Debug)]
#[must_use]
pub struct TaskQuery {
    pub(crate) name: Option<String>,
    pub(crate) name_part: Option<String>,
    pub(crate) state: Option<TaskState>,
    pub(crate) status: Option<TaskStatus>,
    pub(crate) search_key: Option<String>,
    /// A task with this id is found whatever its search key.
    pub(crate) or_id: Option<i64>,
    pub(crate) error_part: Option<String>,
    pub(crate) parent: Option<i64>,
    pub(crate) as_of: Option<Micros>,
    pub(crate) has_failed: bool,
    pub(crate) is_newest_first: bool,
    pub(crate) after: i64,
    pub(crate) before: i64,
    pub(crate) limit: usize,
}

impl Default for TaskQuery {
    fn default() -> Self {
        Self {
            name: None,
            name_part: None,
            state: None,
            status: None,
            search_key: None,
            or_id: None,
            error_part: None,
            parent: None,
            as_of: None,
            has_failed: false,
            is_newest_first: false,
            after: 0,
            before: i64::MAX,
            limit: 100,
        }
    }
}

impl TaskQuery {
    /// Keeps only the tasks of this stored name.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Keeps only the tasks whose stored name holds this text, in any letter case.
    pub fn name_contains(self, part: impl Into<String>) -> Self {
        Self { name_part: Some(part.into()), ..self }
    }

    /// Keeps only the tasks in this state.
    pub fn state(self, state: TaskState) -> Self {
        Self { state: Some(state), ..self }
    }

    /// Keeps only the tasks with this status.
    pub fn status(self, status: TaskStatus) -> Self {
        Self { status: Some(status), ..self.state(status.state()) }
    }

    /// Keeps only the tasks whose `search_by` argument is this, in any letter case: a string
    /// without its quotes, and any other value as JSON.
    pub fn search_key(self, key: impl Into<String>) -> Self {
        Self { search_key: Some(searchable(&key.into())), or_id: None, ..self }
    }

    /// Finds tasks as [`search_key`](Self::search_key) does, and also the task whose id is `text`.
    pub fn search_key_or_id(self, text: &str) -> Self {
        Self { or_id: text.trim_start_matches('#').parse().ok(), ..self.search_key(text) }
    }

    /// Keeps only the tasks with this text in the error of some attempt, in any letter case.
    pub fn error_contains(self, part: impl Into<String>) -> Self {
        Self { error_part: Some(part.into()), ..self }
    }

    /// Keeps only the children and `undo` calls of this task.
    pub fn parent(self, id: i64) -> Self {
        Self { parent: Some(id), ..self }
    }

    /// Leaves out the tasks that have moved on since this time: they were stored, came due, were claimed,
    /// failed, stored a step or ended after it.
    pub fn as_of(self, time: DateTime<Utc>) -> Self {
        Self { as_of: Some(time.timestamp_micros()), ..self }
    }

    /// Keeps only the tasks with a failed attempt since they were stored or retried.
    pub fn has_failed(self) -> Self {
        Self { has_failed: true, ..self }
    }

    /// Keeps only the tasks with a higher id. Pass the last id of one page to get the next.
    pub fn after(self, id: i64) -> Self {
        Self { after: id, ..self }
    }

    /// Keeps only the tasks with a lower id.
    pub fn before(self, id: i64) -> Self {
        Self { before: id, ..self }
    }

    /// Lists the tasks by falling id. Give [`before`](Self::before) the last id of one page to get the next.
    pub fn newest_first(self) -> Self {
        Self { is_newest_first: true, ..self }
    }

    /// Sets the size of a page, up to 1,000.
    pub fn limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }
}

/// How many tasks a query has found. From [`Store::count_tasks`](crate::Store::count_tasks).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TaskCounts {
    /// When they were counted, by the store's clock.
    pub at: DateTime<Utc>,
    /// The counts by stored name and status. None is zero.
    pub names: BTreeMap<String, BTreeMap<TaskStatus, u64>>,
}

impl TaskCounts {
    pub(crate) fn add(&mut self, name: String, status: TaskStatus, count: u64) {
        *self.names.entry(name).or_default().entry(status).or_default() += count;
    }
}

/// What [`Store::apply`](crate::Store::apply) does. A task in any other state is left as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TaskAction {
    /// Makes a dead task ready again, as [`Store::retry_dead`](crate::Store::retry_dead) does.
    Retry,
    /// Does the same for a cancelled task.
    Requeue,
    /// Makes a task due that waits for its start time or its next attempt.
    Start,
    /// Ends the `sleep` that a task is in.
    Wake,
    /// Cancels a task that has not ended, as [`Store::cancel`](crate::Store::cancel) does.
    Cancel,
    /// Deletes a task that has ended.
    Delete,
}

/// What a [`TaskAction`] has done to one task.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Applied {
    /// The task has changed.
    Changed,
    /// The task is cancelled, but has yet to stop, and may succeed first.
    Stopping,
    /// The task is unchanged, for this reason.
    Refused(String),
}
