//! A job, on this replica or on all.

use std::time::Duration;

use async_exec_runtime::JobHandle;
use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use super::{NamedPath, change, name_and_action};
use crate::access::Authorized;
use crate::problem::Problem;
use crate::store::{briefly, checked_name, ping, read};
use crate::{Context, LOG_TARGET};

/// `run` waits this long to hear whether the run begins.
const START_WITHIN: Duration = Duration::from_secs(3);

pub(crate) async fn here(
    Authorized(context): Authorized,
    path: NamedPath,
) -> Result<Response, Problem> {
    let (name, action) = name_and_action(path, &["run", "pause", "resume"])?;
    let job = context.handle.job(&name).ok_or_else(|| Problem::no_job(&name))?;
    let mut answer = StatusCode::NO_CONTENT.into_response();
    match action {
        "run" => {
            answer = (StatusCode::ACCEPTED, Json(json!({ "begun": run(&context, &job).await? })))
                .into_response()
        }
        "pause" => job.pause(),
        _ => job.resume(),
    }
    tracing::info!(target: LOG_TARGET, job = name, action, "admin control used");
    Ok(answer)
}

/// Returns whether the run has begun. If not, it still waits for its turn.
async fn run(context: &Context, job: &JobHandle) -> Result<bool, Problem> {
    if job.status().lock.is_some() || context.handle.awaits_pauses() {
        ping(&context.handle).await.map_err(Problem::store)?;
    }
    if let Some(store) = context.store.as_ref().filter(|_| job.status().lock.is_some()) {
        let unwritable = |why| {
            Problem::new(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("the store cannot be written: {why}"),
            )
        };
        briefly(store.check_writable()).await.map_err(unwritable)?;
    }
    match tokio::time::timeout(START_WITHIN, job.start_run()).await {
        Ok(Err(refusal)) => Err(Problem::new(StatusCode::CONFLICT, refusal.to_string())),
        answered => Ok(answered.is_ok()),
    }
}

pub(crate) async fn everywhere(
    Authorized(context): Authorized,
    path: NamedPath,
) -> Result<StatusCode, Problem> {
    let (name, action) = name_and_action(path, &["pause", "resume"])?;
    let (store, subject) =
        (context.needs_store()?, format!("job `{}` on every replica", checked_name(&name)?));
    // A misspelt name would otherwise seem to have stopped the job.
    if action == "pause"
        && context.handle.job(&name).is_none()
        && !read(store.replicas()).await?.iter().any(|replica| replica.jobs.contains(&name))
        && read(store.job_runs(&name, 1)).await?.is_empty()
    {
        return Err(Problem::no_job(&name));
    }
    change((subject, action), async move {
        match action {
            "pause" => store.pause_job(&name).await?,
            _ => store.resume_job(&name).await?,
        }
        Ok(StatusCode::NO_CONTENT)
    })
    .await
}
