//! Whether background work is getting done.

use std::time::Duration;

use async_exec_runtime::{JobHandle, JobStatus, ScheduleKind};
use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::request::Parts;
use serde_json::{Value, json};

use crate::diagnosis::{Diagnosis, diagnose};
use crate::page::words::span;
use crate::{Context, Shared, store};

const NAMED_JOBS: usize = 5;

/// A job with a `timeout` has that for its limit, and shows among the timed-out runs.
fn is_running_long(job: &JobStatus, limit: Duration) -> bool {
    job.timeout.is_none() && job.running_for > limit
}

/// No tick of a fixed delay comes due while it runs, so a run that hangs is all there is to see.
fn is_stuck(job: &JobStatus, limit: Duration) -> bool {
    let mut kinds = job.schedules.iter().map(|(schedule, _)| schedule.kind());
    is_running_long(job, limit) && kinds.any(|kind| matches!(kind, ScheduleKind::FixedDelay { .. }))
}

pub(crate) fn is_overdue(job: &JobStatus, limit: Duration) -> bool {
    job.overdue > limit || is_stuck(job, limit)
}

fn running(job: &JobStatus) -> String {
    format!("job `{}` has been running for {}", job.name, span(job.running_for))
}

/// What an operator should know, though the instance is well.
pub(crate) fn warnings(context: &Context, jobs: &[JobStatus], store: &Diagnosis) -> Vec<String> {
    let limit = context.overdue_after;
    let long = jobs.iter().filter(|job| is_running_long(job, limit) && !is_overdue(job, limit));
    let tasks = context.store.iter().flat_map(|store| store.long_runs(limit)).take(NAMED_JOBS);
    let tasks = tasks.map(|(name, id, age)| {
        format!("durable task `{name}` ({id}) has been running for {}", span(age))
    });
    store.warnings.iter().cloned().chain(long.take(NAMED_JOBS).map(running)).chain(tasks).collect()
}

/// Why the instance is unhealthy; nothing if it is well.
pub(crate) fn reasons(
    context: &Context,
    jobs: &[JobStatus],
    ping: Result<(), String>,
    store: &Diagnosis,
) -> Vec<String> {
    let mut reasons = Vec::new();
    if context.handle.is_stopping() {
        reasons.push("the scheduler has stopped".to_owned());
    }
    reasons.extend(ping.err().map(|why| format!("the store is unreachable: {why}")));
    reasons
        .extend(store.unwritable.iter().map(|why| format!("the store cannot be written: {why}")));
    if context.handle.awaits_pauses() {
        reasons.push("no job runs until the store has said which are paused".to_owned());
    }
    let timed_out = context.handle.timed_out_runs();
    let stuck = |name| format!("`{name}` has timed out, and is still running");
    reasons.extend(timed_out.iter().take(NAMED_JOBS).map(stuck));
    let mut overdue = jobs.iter().filter(|job| is_overdue(job, context.overdue_after));
    reasons.extend(overdue.by_ref().take(NAMED_JOBS).map(|job| {
        match job.overdue > context.overdue_after {
            true => format!("job `{}` is overdue by {}", job.name, span(job.overdue)),
            false => running(job),
        }
    }));
    match overdue.count() {
        0 => {}
        1 => reasons.push("1 more job is overdue".to_owned()),
        more => reasons.push(format!("{more} more jobs are overdue")),
    }
    reasons
}

/// Whether the store answers and, if it does, what is wrong with it.
pub(crate) async fn check_store(context: &Context) -> (Result<(), String>, Diagnosis) {
    let both =
        tokio::try_join!(store::ping(&context.handle), async { Ok(diagnose(context).await) });
    both.map_or_else(|why| (Err(why), Diagnosis::default()), |((), found)| (Ok(()), found))
}

pub(crate) async fn serve(State(context): Shared, request: Parts) -> (StatusCode, Json<Value>) {
    let (ping, diagnosis) = check_store(&context).await;
    let jobs = Vec::from_iter(context.handle.jobs().iter().map(JobHandle::status));
    let (reasons, warnings) =
        (reasons(&context, &jobs, ping, &diagnosis), warnings(&context, &jobs, &diagnosis));
    let (code, status) = if reasons.is_empty() {
        (StatusCode::OK, "UP")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "DOWN")
    };
    if context.access.check_read(&request).is_err() {
        return (code, Json(json!({ "status": status })));
    }
    let mut body = json!({ "status": status, "reasons": reasons });
    if !warnings.is_empty() {
        body["warnings"] = warnings.into();
    }
    (code, Json(body))
}
