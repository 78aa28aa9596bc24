//! `service/replicas` and `service/jobs/<name>`.

use async_exec_store::{JobRun, RunOutcome};
use axum::Json;
use axum::extract::State;
use serde_json::{Value, json};

use super::millis;
use crate::Shared;
use crate::control::NamedPath;
use crate::problem::Problem;
use crate::store::{checked_name, read};

pub(crate) async fn replicas(State(context): Shared) -> Result<Json<Value>, Problem> {
    let store = context.needs_store()?;
    let replicas = read(store.replicas()).await?.into_iter().map(|replica| {
        json!({
            "name": replica.name,
            "started": replica.started_at,
            "lastSeen": replica.seen_at,
            "tasks": replica.tasks,
            "jobs": replica.jobs,
        })
    });
    Ok(Json(json!({ "this": store.this_replica(), "replicas": Value::from_iter(replicas) })))
}

pub(crate) async fn job(State(context): Shared, path: NamedPath) -> Result<Json<Value>, Problem> {
    let (store, name) = (context.needs_store()?, path?.0.subject);
    let runs = read(store.job_runs(checked_name(&name)?, usize::MAX)).await?;
    let is_paused = read(store.paused_jobs()).await?.contains(&name);
    Ok(Json(
        json!({ "name": name, "paused": is_paused, "runs": Value::from_iter(runs.iter().map(run)) }),
    ))
}

fn run(run: &JobRun) -> Value {
    let status = match run.outcome {
        RunOutcome::Running => "STARTED",
        RunOutcome::Succeeded => "SUCCESS",
        RunOutcome::Stopped => "STOPPED",
        RunOutcome::Lost => "LOST",
        _ => "ERROR",
    };
    json!({
        "tick": run.tick,
        "replica": run.replica,
        "started": run.started_at,
        "durationMs": run.duration.map(millis),
        "status": status,
        "error": run.error,
    })
}
