//! The routes that change something.

use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::http::StatusCode;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use crate::access::Authorized;
use crate::problem::Problem;
use crate::{LOG_TARGET, store};

/// Named, since the prefix may have parameters of its own.
#[derive(Deserialize)]
pub(crate) struct JobPath {
    pub(crate) job: String,
}

#[derive(Deserialize)]
pub(crate) struct TaskPath {
    id: i64,
}

/// The path of an action on a job, from the router's root.
pub(crate) fn job_path(name: &str, action: &str) -> String {
    // A browser resolves a segment of dots, even an encoded one.
    let slash = if matches!(name, "." | "..") { "%2F" } else { "/" };
    format!("jobs/{}{slash}{action}", utf8_percent_encode(name, NON_ALPHANUMERIC))
}

pub(crate) async fn job(
    Authorized(context): Authorized,
    path: Result<Path<JobPath>, PathRejection>,
) -> Result<StatusCode, Problem> {
    let path = path?.0.job;
    let no_action = || Problem::not_found("the path must end in `/run`, `/pause` or `/resume`");
    let (name, action) = path.rsplit_once('/').ok_or_else(no_action)?;
    let find = || context.handle.job(name).ok_or_else(|| Problem::no_job(name));
    match action {
        "run" => find()?
            .run_now()
            .map_err(|refusal| Problem::new(StatusCode::CONFLICT, refusal.to_string()))?,
        "pause" => find()?.pause(),
        "resume" => find()?.resume(),
        _ => return Err(no_action()),
    }
    tracing::info!(target: LOG_TARGET, job = name, action, "admin control used");
    Ok(if action == "run" { StatusCode::ACCEPTED } else { StatusCode::NO_CONTENT })
}

pub(crate) async fn retry(
    Authorized(context): Authorized,
    path: Result<Path<TaskPath>, PathRejection>,
) -> Result<StatusCode, Problem> {
    let id = path?.0.id;
    if !store::retry(&context.handle, id).await.map_err(Problem::store)? {
        return Err(Problem::not_found(format!("there is no dead task {id}")));
    }
    tracing::info!(target: LOG_TARGET, dead_task = id, action = "retry", "admin control used");
    Ok(StatusCode::ACCEPTED)
}
