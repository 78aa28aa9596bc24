//! Durable tasks: by id, by name, or all that are dead.

use async_exec_store::{Applied, Store, TaskAction, TaskDefinition, TaskStatus};
use axum::Json;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use chrono::{DateTime, Utc};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{NamedPath, change, name_and_action};
use crate::access::Authorized;
use crate::problem::Problem;
use crate::store::{checked_name, read};

const MOST_IDS: usize = 100;

#[derive(Deserialize)]
pub(crate) struct TaskPath {
    id: i64,
}

pub(crate) async fn retry_dead(
    Authorized(context): Authorized,
    path: Result<Path<TaskPath>, PathRejection>,
) -> Result<StatusCode, Problem> {
    let id = path?.0.id;
    let missing = move || Problem::not_found(format!("there is no dead task {id}"));
    let store = context.needs_task_store().map_err(|_| missing())?;
    let retry = async move {
        store.retry_dead(id).await?.then_some(StatusCode::ACCEPTED).ok_or_else(missing)
    };
    change((format!("dead task {id}"), "retry"), retry).await
}

/// The name of each action in a path.
pub(super) const ACTIONS: [(&str, TaskAction); 6] = [
    ("retry", TaskAction::Retry),
    ("requeue", TaskAction::Requeue),
    ("start", TaskAction::Start),
    ("wake", TaskAction::Wake),
    ("cancel", TaskAction::Cancel),
    ("delete", TaskAction::Delete),
];

pub(super) fn action_named(name: &str) -> Result<(&'static str, TaskAction), Problem> {
    let found = ACTIONS.into_iter().find(|(known, _)| *known == name);
    found.ok_or_else(|| Problem::not_found(format!("there is no action `{name}`")))
}

pub(crate) fn parse_id(id: &str) -> Result<i64, Problem> {
    id.parse().map_err(|_| Problem::bad_request(format!("`{id}` is no task's id")))
}

fn parse_ids(list: &str) -> Result<Vec<i64>, Problem> {
    if list.split(',').count() > MOST_IDS {
        return Err(Problem::bad_request(format!("a request can name {MOST_IDS} tasks at most")));
    }
    list.split(',').map(parse_id).collect()
}

/// With `until`, a request is only for the sleep or the wait that ends at that time.
#[derive(Deserialize)]
pub(crate) struct SeenWait {
    until: Option<DateTime<Utc>>,
}

impl SeenWait {
    /// Someone else may have ended that wait, and the task may be in its next.
    async fn check(&self, store: &Store, id: i64) -> Result<(), Problem> {
        let Some(until) = self.until else { return Ok(()) };
        match read(store.task(id)).await? {
            Some(task) if task.status == TaskStatus::Waiting && task.due_at == Some(until) => {
                Ok(())
            }
            _ => Err(Problem::new(
                StatusCode::CONFLICT,
                format!("task {id} has gone on from that step"),
            )),
        }
    }
}

pub(crate) async fn by_ids(
    Authorized(context): Authorized,
    path: NamedPath,
    seen: Result<Query<SeenWait>, QueryRejection>,
) -> Result<Json<Value>, Problem> {
    let (list, name) = name_and_action(path, &ACTIONS.map(|(name, _)| name))?;
    let (store, ids, (_, action)) =
        (context.needs_task_store()?, parse_ids(&list)?, action_named(name)?);
    let Query(seen) = seen?;
    for &id in &ids {
        seen.check(&store, id).await?;
    }
    change((format!("tasks {list}"), name), async move {
        let (mut changed, mut stopping, mut refusals) = (Vec::new(), Vec::new(), Vec::new());
        for (&id, applied) in ids.iter().zip(store.apply(action, &ids).await?) {
            match applied {
                Applied::Refused(why) => refusals.push(why),
                _ => {
                    changed.push(id);
                    stopping.extend((applied == Applied::Stopping).then_some(id));
                }
            }
        }
        if changed.is_empty() {
            return Err(Problem::new(StatusCode::CONFLICT, refusals.join("; ")));
        }
        Ok(Json(json!({ "changed": changed, "stopping": stopping, "refusals": refusals })))
    })
    .await
}

#[derive(Deserialize)]
pub(crate) struct SignalQuery {
    task: i64,
    name: String,
}

pub(crate) async fn signal(
    Authorized(context): Authorized,
    query: Result<Query<SignalQuery>, QueryRejection>,
    seen: Result<Query<SeenWait>, QueryRejection>,
    value: String,
) -> Result<StatusCode, Problem> {
    let (store, Query(SignalQuery { task, name })) = (context.needs_task_store()?, query?);
    let call = context.signals.call(&name, task, &value)?;
    seen?.check(&store, task).await?;
    change((format!("signal `{name}` of task {task}"), "send"), async move {
        call.send(&store).await?;
        Ok(StatusCode::ACCEPTED)
    })
    .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct DeadQuery {
    name: Option<String>,
}

type DeadFilter = Result<Query<DeadQuery>, QueryRejection>;

pub(crate) async fn retry_all_dead(
    access: Authorized,
    query: DeadFilter,
) -> Result<Json<Value>, Problem> {
    all_dead(access, query, "retry").await
}

pub(crate) async fn delete_all_dead(
    access: Authorized,
    query: DeadFilter,
) -> Result<Json<Value>, Problem> {
    all_dead(access, query, "delete").await
}

async fn all_dead(
    Authorized(context): Authorized,
    query: DeadFilter,
    action: &'static str,
) -> Result<Json<Value>, Problem> {
    let (store, name) = (context.needs_task_store()?, query?.0.name);
    let subject =
        format!("the dead tasks of {}", name.as_deref().map_or(Ok("every name"), checked_name)?);
    change((subject, action), async move {
        let count = match action {
            "retry" => store.retry_all_dead(name.as_deref()).await,
            _ => store.delete_all_dead(name.as_deref()).await,
        };
        Ok(Json(json!({ "count": count? })))
    })
    .await
}

pub(crate) async fn by_name(
    Authorized(context): Authorized,
    path: NamedPath,
) -> Result<StatusCode, Problem> {
    let (name, action) = name_and_action(path, &["pause", "resume"])?;
    let (store, subject) =
        (context.needs_task_store()?, format!("tasks named `{}`", checked_name(&name)?));
    // A misspelt name would otherwise seem to have stopped the tasks.
    if action == "pause"
        && TaskDefinition::find(&name).is_none()
        && !read(store.queues()).await?.contains_key(&name)
        && !read(store.replicas()).await?.iter().any(|replica| replica.tasks.contains(&name))
    {
        return Err(Problem::not_found(format!("no task named `{name}` is known")));
    }
    change((subject, action), async move {
        match action {
            "pause" => store.pause_tasks(&name).await?,
            _ => store.resume_tasks(&name).await?,
        }
        Ok(StatusCode::NO_CONTENT)
    })
    .await
}
