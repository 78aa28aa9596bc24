//! Which tasks a request is about. The page, the lists, the counts and the actions share this.

use std::fmt;

use async_exec_store::{TaskQuery, TaskState, TaskStatus};
use chrono::{DateTime, Utc};
use serde::de::IntoDeserializer;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::problem::Problem;

/// The statuses are in the order of the page's tabs.
pub(crate) const STATUSES: [TaskStatus; 8] = [
    TaskStatus::Dead,
    TaskStatus::Retrying,
    TaskStatus::Due,
    TaskStatus::Delayed,
    TaskStatus::Running,
    TaskStatus::Waiting,
    TaskStatus::Done,
    TaskStatus::Cancelled,
];

/// The value of `state`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum StateFilter {
    All,
    /// The task is due, delayed or retrying.
    Ready,
    Only(TaskStatus),
}

impl StateFilter {
    pub(crate) fn admits(self, status: TaskStatus) -> bool {
        match self {
            Self::All => true,
            Self::Ready => status.state() == TaskState::Ready,
            Self::Only(only) => only == status,
        }
    }
}

impl fmt::Display for StateFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.write_str("all"),
            Self::Ready => f.write_str("ready"),
            Self::Only(status) => status.fmt(f),
        }
    }
}

impl Serialize for StateFilter {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for StateFilter {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match &*String::deserialize(deserializer)? {
            "all" => Ok(Self::All),
            "ready" => Ok(Self::Ready),
            other => TaskStatus::deserialize(other.into_deserializer()).map(Self::Only),
        }
    }
}

/// An empty text, as a form sends it, filters nothing.
#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct TaskFilter {
    pub(crate) state: Option<StateFilter>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) name: String,
    /// This text matches a part of the name.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) q: String,
    /// This text matches an id or a search key.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) key: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) error: String,
    pub(crate) parent: Option<i64>,
    pub(crate) as_of: Option<DateTime<Utc>>,
    pub(crate) before: Option<i64>,
}

impl TaskFilter {
    pub(crate) const PARAMETERS: [&str; 8] =
        ["state", "name", "q", "key", "error", "parent", "asOf", "before"];

    /// Returns the filter's query, which lists the latest task first.
    pub(crate) fn query(&self) -> Result<TaskQuery, Problem> {
        self.unordered().map(TaskQuery::newest_first)
    }

    pub(crate) fn unordered(&self) -> Result<TaskQuery, Problem> {
        let mut query = TaskQuery::default().before(self.before.unwrap_or(i64::MAX));
        match self.state {
            Some(StateFilter::Only(status)) => query = query.status(status),
            Some(StateFilter::Ready) => query = query.state(TaskState::Ready),
            _ => {}
        }
        if let Some(name) = given("name", &self.name)? {
            query = query.name(name);
        }
        if let Some(part) = given("q", self.q.trim())? {
            query = query.name_contains(part);
        }
        if let Some(part) = given("error", self.error.trim())? {
            query = query.error_contains(part);
        }
        if !self.key.trim().is_empty() {
            query = query.search_key_or_id(self.key.trim());
        }
        query = self.parent.into_iter().fold(query, TaskQuery::parent);
        Ok(self.as_of.into_iter().fold(query, TaskQuery::as_of))
    }

    pub(crate) fn to_query_string(&self) -> String {
        serde_urlencoded::to_string(self).expect("its fields are plain values")
    }
}

fn given<'a>(parameter: &str, text: &'a str) -> Result<Option<&'a str>, Problem> {
    crate::store::checked_text(&format!("`{parameter}`"), text)
        .map(|text| Some(text).filter(|it| !it.is_empty()))
}
