//! `service/replicas`, `service/jobs` and `service/jobs/<name>`.

use async_exec_runtime::JobHandle;
use async_exec_store::{JobRun, Replica, RunOutcome};
use axum::Json;
use axum::extract::State;
use chrono::Utc;
use serde_json::{Value, json};

use super::millis;
use crate::Shared;
use crate::control::NamedPath;
use crate::jobs::{ListedJob, SharedJobs};
use crate::problem::Problem;
use crate::store::{checked_name, read};

pub(crate) async fn replicas(State(context): Shared) -> Result<Json<Value>, Problem> {
    let store = context.needs_store()?;
    let (up, lost) = (read(store.replicas()).await?, read(store.lost_replicas()).await?);
    let [up, lost] = [up, lost].map(|replicas| Value::from_iter(replicas.iter().map(replica)));
    Ok(Json(json!({ "this": store.this_replica(), "replicas": up, "lost": lost })))
}

fn replica(replica: &Replica) -> Value {
    json!({
        "name": replica.name,
        "started": replica.started_at,
        "lastSeen": replica.seen_at,
        "tasks": replica.tasks,
        "jobs": replica.jobs,
        "pausedJobs": replica.paused_jobs,
    })
}

pub(crate) async fn jobs(State(context): Shared) -> Result<Json<Value>, Problem> {
    let (store, here) = (
        context.needs_store()?,
        Vec::from_iter(context.handle.jobs().iter().map(JobHandle::status)),
    );
    let shared = read(SharedJobs::read(&store, &here, None)).await?;
    let jobs = ListedJob::all(&here, Some(&shared), context.overdue_after).into_iter().map(|job| {
        let here = job.is_paused_here().then_some(store.this_replica());
        json!({
            "name": job.name,
            "schedule": job.declared.map(|declared| &declared.schedule),
            "nextRun": job.next_run(Utc::now()),
            "runsOn": job.runs_on,
            "paused": job.is_paused_everywhere,
            "pausedOn": Value::from_iter(job.paused_on.iter().copied().chain(here)),
            "failing": job.is_failing(),
            "missed": job.has_missed(),
        })
    });
    Ok(Json(json!({ "jobs": Value::from_iter(jobs) })))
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
