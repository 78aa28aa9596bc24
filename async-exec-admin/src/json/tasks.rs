//! `durable/tasks`, `durable/tasks/<id>` and `durable/names`.

use async_exec_store::{TaskDefinition, TaskQuery, TaskRecord, TaskState};
use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{checked_limit, millis};
use crate::Shared;
use crate::control::NamedPath;
use crate::control::tasks::parse_id;
use crate::problem::Problem;
use crate::store::{checked_name, read};

/// Which tasks are listed.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Filter {
    Dead,
    /// Ready, after a failed attempt.
    Retrying,
    Ready,
    Running,
    Waiting,
    Done,
    Cancelled,
    All,
}

impl Filter {
    pub(crate) const ALL: [Self; 8] = [
        Self::Dead,
        Self::Retrying,
        Self::Ready,
        Self::Running,
        Self::Waiting,
        Self::Done,
        Self::Cancelled,
        Self::All,
    ];

    pub(crate) fn name(self) -> &'static str {
        ["dead", "retrying", "ready", "running", "waiting", "done", "cancelled", "all"]
            [self as usize]
    }

    /// The latest first, of those whose name holds `search`.
    pub(crate) fn query(self, search: &str, before: Option<i64>, limit: usize) -> TaskQuery {
        let state = match self {
            Self::Dead => Some(TaskState::Dead),
            Self::Retrying | Self::Ready => Some(TaskState::Ready),
            Self::Running => Some(TaskState::Running),
            Self::Waiting => Some(TaskState::Waiting),
            Self::Done => Some(TaskState::Done),
            Self::Cancelled => Some(TaskState::Cancelled),
            Self::All => None,
        };
        let query = state.into_iter().fold(TaskQuery::default().limit(limit), TaskQuery::state);
        let query =
            query.name_contains(search.trim()).newest_first().before(before.unwrap_or(i64::MAX));
        if self == Self::Retrying { query.has_failed() } else { query }
    }

    /// The narrowest that lists it.
    pub(crate) fn of(task: &TaskRecord) -> Self {
        match task.state {
            TaskState::Dead => Self::Dead,
            TaskState::Ready if task.attempts > 0 => Self::Retrying,
            TaskState::Ready => Self::Ready,
            TaskState::Running => Self::Running,
            TaskState::Waiting => Self::Waiting,
            TaskState::Cancelled => Self::Cancelled,
            _ => Self::Done,
        }
    }
}

/// Arguments, and keys made from them, may be private.
pub(crate) fn if_reported<T>(task: &str, private: T) -> Option<T> {
    TaskDefinition::find(task).is_some_and(|task| task.reports_args).then_some(private)
}

#[derive(Deserialize)]
pub(crate) struct ListQuery {
    state: Option<Filter>,
    #[serde(default)]
    q: String,
    before: Option<i64>,
    limit: Option<usize>,
}

pub(crate) async fn list(
    State(context): Shared,
    query: Result<Query<ListQuery>, QueryRejection>,
) -> Result<Json<Value>, Problem> {
    let (store, Query(query)) = (context.needs_task_store()?, query?);
    let (filter, limit) = (query.state.unwrap_or(Filter::All), checked_limit(query.limit)?);
    let found =
        read(store.list_tasks(filter.query(checked_name(&query.q)?, query.before, limit))).await?;
    Ok(Json(json!({ "tasks": Value::from_iter(found.iter().map(summary)) })))
}

pub(crate) async fn one(State(context): Shared, path: NamedPath) -> Result<Json<Value>, Problem> {
    let (store, id) = (context.needs_task_store()?, parse_id(&path?.0.subject)?);
    let task = read(store.task(id)).await?;
    let task = task.ok_or_else(|| Problem::not_found(format!("there is no task {id}")))?;
    let failures = task
        .failures
        .iter()
        .map(|it| json!({ "attempt": it.attempt, "time": it.at, "error": it.error }));
    let mut value = summary(&task);
    value["failures"] = failures.collect();
    value["parent"] = json!(task.parent);
    value["progress"] =
        json!(task.progress.map(|(done, total)| json!({ "done": done, "total": total })));
    value["arguments"] = json!(if_reported(&task.name, &task.arguments));
    value["dedupKey"] = json!(if_reported(&task.name, &task.dedup_key));
    Ok(Json(value))
}

fn summary(task: &TaskRecord) -> Value {
    json!({
        "id": task.id,
        "name": task.name,
        "state": Filter::of(task),
        "searchKey": task.search_key,
        "attempts": task.attempts,
        "crashes": task.crashes,
        "error": task.error,
        "due": task.due_at,
        "started": task.started_at,
        "ended": task.ended_at,
    })
}

pub(crate) async fn names(State(context): Shared) -> Result<Json<Value>, Problem> {
    let names = read(context.needs_task_store()?.queues()).await?.into_iter().map(|(name, queue)| {
        json!({ "name": name, "paused": queue.is_paused, "oldestReadyMs": queue.longest_wait.map(millis) })
    });
    Ok(Json(json!({ "names": Value::from_iter(names) })))
}
