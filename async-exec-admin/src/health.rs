//! Whether background work is getting done.

use std::time::Duration;

use async_exec_runtime::{JobHandle, JobStatus};
use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde_json::{Value, json};

use crate::page::words::span;
use crate::{Context, Shared, store};

const NAMED_JOBS: usize = 5;

pub(crate) fn is_overdue(job: &JobStatus, limit: Duration) -> bool {
    job.overdue > limit
}

/// Why the instance is unhealthy; nothing if it is well.
pub(crate) fn reasons(
    context: &Context,
    jobs: impl Iterator<Item = impl std::borrow::Borrow<JobStatus>>,
    ping: Result<(), String>,
) -> Vec<String> {
    let mut reasons = Vec::new();
    if context.handle.is_stopping() {
        reasons.push("the scheduler has stopped".to_owned());
    }
    reasons.extend(ping.err().map(|why| format!("the store is unreachable: {why}")));
    let timed_out = context.handle.timed_out_runs();
    let stuck = |name| format!("`{name}` has timed out, and is still running");
    reasons.extend(timed_out.iter().take(NAMED_JOBS).map(stuck));
    let mut overdue = jobs.filter(|job| is_overdue(job.borrow(), context.overdue_after));
    reasons.extend(overdue.by_ref().take(NAMED_JOBS).map(|job| {
        let job = job.borrow();
        format!("job `{}` is overdue by {}", job.name, span(job.overdue))
    }));
    match overdue.count() {
        0 => {}
        1 => reasons.push("1 more job is overdue".to_owned()),
        more => reasons.push(format!("{more} more jobs are overdue")),
    }
    reasons
}

pub(crate) async fn serve(State(context): Shared) -> (StatusCode, Json<Value>) {
    let ping = store::ping(&context.handle).await;
    let reasons = reasons(&context, context.handle.jobs().iter().map(JobHandle::status), ping);
    let (code, status) = if reasons.is_empty() {
        (StatusCode::OK, "UP")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "DOWN")
    };
    (code, Json(json!({ "status": status, "reasons": reasons })))
}
