//! The routes under `durable/` that read.

use async_exec_store::{Activity, StepRecord, TaskDefinition, TaskRecord, TaskStatus};
use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{checked_limit, millis};
use crate::Shared;
use crate::control::NamedPath;
use crate::control::tasks::parse_id;
use crate::filter::TaskFilter;
use crate::problem::Problem;
use crate::store::{read, retention_note};

type Filter = Result<Query<TaskFilter>, QueryRejection>;

/// Arguments, the keys that are made from them, and the values of steps may be private.
pub(crate) fn if_reported<T>(task: &str, private: T) -> Option<T> {
    TaskDefinition::find(task).is_some_and(|task| task.reports_args).then_some(private)
}

#[derive(Deserialize)]
pub(crate) struct Page {
    limit: Option<usize>,
}

pub(crate) async fn list(
    State(context): Shared,
    filter: Filter,
    page: Result<Query<Page>, QueryRejection>,
) -> Result<Json<Value>, Problem> {
    let (store, query) = (context.needs_task_store()?, filter?.query()?);
    let found = read(store.list_tasks(query.limit(checked_limit(page?.limit)?))).await?;
    Ok(Json(json!({ "tasks": Value::from_iter(found.iter().map(summary)) })))
}

pub(crate) async fn counts(State(context): Shared, filter: Filter) -> Result<Json<Value>, Problem> {
    let counts = read(context.needs_task_store()?.count_tasks(filter?.query()?)).await?;
    Ok(Json(json!({ "asOf": counts.at, "names": counts.names })))
}

pub(crate) async fn activity(State(context): Shared) -> Result<Json<Value>, Problem> {
    let period = |period: &Activity| {
        let Activity { since, done, failed, longest_wait, .. } = period;
        json!({ "since": since, "done": done, "failed": failed, "longestWaitMs": millis(*longest_wait) })
    };
    let names = read(context.needs_task_store()?.activity()).await?.into_iter();
    let names = names.map(|(name, periods)| (name, Value::from_iter(periods.iter().map(period))));
    Ok(Json(json!({ "periodMs": millis(Activity::PERIOD), "names": Value::from_iter(names) })))
}

pub(crate) async fn one(State(context): Shared, path: NamedPath) -> Result<Json<Value>, Problem> {
    let (store, id) = (context.needs_task_store()?, parse_id(&path?.0.subject)?);
    let missing =
        || Problem::not_found(format!("there is no task {id}; {}", retention_note(&store)));
    let task = read(store.task(id)).await?.ok_or_else(missing)?;
    let steps = read(store.steps(id)).await?;
    let failures = task
        .failures
        .iter()
        .map(|it| json!({ "attempt": it.attempt, "time": it.at, "error": it.error, "replica": it.replica }));
    let mut value = summary(&task);
    value["failures"] = failures.collect();
    value["steps"] = steps.iter().map(|it| step(&task, it)).collect();
    value["parent"] = json!(task.parent);
    value["signal"] = json!(task.awaited_signal);
    value["traceId"] = json!(task.trace_id);
    value["progress"] =
        json!(task.progress.map(|(done, total)| json!({ "done": done, "total": total })));
    value["arguments"] = json!(if_reported(&task.name, &task.arguments));
    value["dedupKey"] = json!(if_reported(&task.name, &task.dedup_key));
    Ok(Json(value))
}

fn step(task: &TaskRecord, step: &StepRecord) -> Value {
    json!({
        "name": step.name,
        "kind": step.kind,
        "state": step.state,
        "time": step.stored_at,
        "until": step.wake_at,
        "value": if_reported(&task.name, &step.value),
        "children": step.children,
        "undo": step.undo.map(|(id, status)| json!({ "id": id, "status": status })),
    })
}

fn summary(task: &TaskRecord) -> Value {
    let is_ready = matches!(task.status, TaskStatus::Due | TaskStatus::Delayed);
    json!({
        "id": task.id,
        "name": task.name,
        "state": if is_ready { json!("ready") } else { json!(task.status) },
        "status": task.status,
        "replica": task.replica,
        "stored": task.stored_at,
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
