//! `schedules` and `schedules/<name>`.

use async_exec_store::ScheduleRecord;
use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{checked_limit, jobs, tasks};
use crate::Shared;
use crate::control::NamedPath;
use crate::problem::Problem;
use crate::store::{checked_name, read};

#[derive(Deserialize)]
pub(crate) struct ListQuery {
    #[serde(default)]
    q: String,
    after: Option<String>,
    limit: Option<usize>,
}

pub(crate) async fn list(
    State(context): Shared,
    query: Result<Query<ListQuery>, QueryRejection>,
) -> Result<Json<Value>, Problem> {
    let (store, Query(query)) = (context.needs_task_store()?, query?);
    let after = query.after.as_deref().map(checked_name).transpose()?;
    let found = read(store.find_schedules(
        checked_name(query.q.trim())?,
        after,
        checked_limit(query.limit)?,
    ))
    .await?;
    Ok(Json(json!({ "schedules": Value::from_iter(found.iter().map(schedule)) })))
}

pub(crate) async fn one(State(context): Shared, path: NamedPath) -> Result<Json<Value>, Problem> {
    let (store, name) = (context.needs_task_store()?, path?.0.subject);
    let found = read(store.stored_schedule(checked_name(&name)?)).await?;
    Ok(Json(schedule(&found.ok_or_else(|| Problem::no_schedule(&name))?)))
}

fn schedule(stored: &ScheduleRecord) -> Value {
    json!({
        "name": stored.name,
        "schedule": stored.schedule.as_ref().map(|schedule| jobs::schedule(schedule, stored.next_tick)),
        "task": stored.task,
        "arguments": tasks::if_reported(&stored.task, &stored.arguments),
        "paused": stored.paused,
        "nextTick": stored.next_tick,
        "lastTick": stored.last_tick,
        "lastTask": stored.last_task,
        "skipped": Value::from_iter(stored.skips.iter().map(|(reason, &count)| (reason.to_string(), count))),
    })
}
