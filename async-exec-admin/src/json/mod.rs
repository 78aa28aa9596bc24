//! The JSON routes. Their field names are stable API, so each is spelt out here and none is derived
//! from a runtime type.

pub(crate) mod boot;
pub(crate) mod jobs;
pub(crate) mod schedules;
pub(crate) mod service;
pub(crate) mod tasks;

use std::time::Duration;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::attention::Situation;
use crate::history::SAMPLE_EVERY;
use crate::problem::Problem;
use crate::{Shared, store};

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

fn checked_limit(limit: Option<usize>) -> Result<usize, Problem> {
    match limit.unwrap_or(DEFAULT_LIMIT) {
        limit @ 0..=MAX_LIMIT => Ok(limit),
        limit => Err(Problem::new(
            StatusCode::BAD_REQUEST,
            format!("`limit` is {limit}, but can be {MAX_LIMIT} at most"),
        )),
    }
}

pub(crate) async fn attention(State(context): Shared) -> Json<Value> {
    let situation = Situation::read(&context, None).await;
    let findings = situation.findings(&context, &situation.jobs(&context)).into_iter();
    let findings =
        findings.map(|it| json!({ "text": it.text, "link": it.link, "failsHealth": it.is_fault }));
    Json(json!({ "findings": Value::from_iter(findings) }))
}

pub(crate) async fn executors(State(context): Shared) -> Json<Value> {
    let executors = context.handle.executors().into_iter().map(|executor| {
        let (stats, samples) = (executor.stats(), context.history.of(executor.name()));
        json!({
            "name": executor.name(),
            "active": stats.active,
            "queued": stats.queued,
            "waiting": stats.waiting,
            "poolSize": stats.pool_size,
            "coreSize": stats.core_size,
            "maxSize": stats.max_size,
            "queueCapacity": stats.queue_capacity,
            "completed": stats.completed,
            "failed": stats.failed,
            "rejected": stats.rejected,
            "cancelled": stats.cancelled,
            "history": {
                "intervalMs": millis(SAMPLE_EVERY),
                "active": Value::from_iter(samples.iter().map(|sample| sample.active)),
                "queued": Value::from_iter(samples.iter().map(|sample| sample.queued)),
            },
        })
    });
    Json(json!({ "executors": Value::from_iter(executors) }))
}

pub(crate) async fn failures(State(context): Shared) -> Json<Value> {
    let failures = context.handle.recent_failures().into_iter().map(|failure| {
        json!({
            "time": failure.time,
            "name": failure.name,
            "executor": failure.executor,
            "message": failure.message,
        })
    });
    Json(json!({ "failures": Value::from_iter(failures) }))
}

#[derive(Deserialize)]
pub(crate) struct DurableQuery {
    limit: Option<usize>,
}

pub(crate) async fn durable(
    State(context): Shared,
    query: Result<Query<DurableQuery>, QueryRejection>,
) -> Result<Json<Value>, Problem> {
    let limit = checked_limit(query?.limit)?;
    let durable = store::durable(&context.handle, limit).await.map_err(Problem::store)?;
    let store::Durable { backlog, dead } = durable.ok_or_else(Problem::no_task_store)?;
    let dead = dead.into_iter().map(|task| {
        json!({
            "id": task.id,
            "name": task.name,
            "attempts": task.attempts,
            "error": task.error,
            "died": task.died,
        })
    });
    Ok(Json(json!({
        "ready": backlog.ready,
        "delayed": backlog.delayed,
        "running": backlog.running,
        "dead": backlog.dead,
        "oldestReadyMs": millis(backlog.oldest_ready),
        "deadTasks": Value::from_iter(dead),
    })))
}
