//! A job, on this replica or on all.

use axum::http::StatusCode;

use super::{NamedPath, change, name_and_action};
use crate::LOG_TARGET;
use crate::access::Authorized;
use crate::problem::Problem;
use crate::store::{checked_name, read};

pub(crate) async fn here(
    Authorized(context): Authorized,
    path: NamedPath,
) -> Result<StatusCode, Problem> {
    let (name, action) = name_and_action(path, &["run", "pause", "resume"])?;
    let job = context.handle.job(&name).ok_or_else(|| Problem::no_job(&name))?;
    match action {
        "run" => job
            .run_now()
            .map_err(|refusal| Problem::new(StatusCode::CONFLICT, refusal.to_string()))?,
        "pause" => job.pause(),
        _ => job.resume(),
    }
    tracing::info!(target: LOG_TARGET, job = name, action, "admin control used");
    Ok(if action == "run" { StatusCode::ACCEPTED } else { StatusCode::NO_CONTENT })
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
