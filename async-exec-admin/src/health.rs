//! Whether background work is getting done.

use std::time::Duration;

use async_exec_runtime::{JobHandle, JobStatus, ScheduleKind};
use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::request::Parts;
use serde_json::{Value, json};

use crate::diagnosis::{Diagnosis, diagnose};
use crate::finding::{Finding, link};
use crate::words::span;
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

fn running(job: &JobStatus) -> Finding {
    Finding::new(
        format!("job `{}` has been running for {}", job.name, span(job.running_for)),
        link("job", &job.name),
    )
}

/// Returns what an operator should know, though the instance is well.
pub(crate) fn warnings(context: &Context, jobs: &[JobStatus], store: &Diagnosis) -> Vec<Finding> {
    let limit = context.overdue_after;
    let long = jobs.iter().filter(|job| is_running_long(job, limit) && !is_overdue(job, limit));
    let tasks = context.store.iter().flat_map(|store| store.long_runs(limit)).take(NAMED_JOBS);
    let tasks = tasks.map(|(name, id, age)| {
        Finding::new(
            format!("durable task `{name}` ({id}) has been running for {}", span(age)),
            format!("?task={id}"),
        )
    });
    store.warnings.iter().cloned().chain(long.take(NAMED_JOBS).map(running)).chain(tasks).collect()
}

/// Returns why the instance is unhealthy; nothing if it is well.
pub(crate) fn reasons(
    context: &Context,
    jobs: &[JobStatus],
    ping: Result<(), String>,
    store: &Diagnosis,
) -> Vec<Finding> {
    let mut reasons = Vec::new();
    if context.handle.is_stopping() {
        reasons.push(Finding::new("the scheduler has stopped", "?#jobs"));
    }
    if let Err(why) = ping {
        reasons.push(Finding::new(format!("the store is unreachable: {why}"), "?#durable"));
    }
    if let Some(why) = &store.unwritable {
        reasons.push(Finding::new(format!("the store cannot be written: {why}"), "?#durable"));
    }
    if context.handle.awaits_pauses() {
        reasons
            .push(Finding::new("no job runs until the store has said which are paused", "?#jobs"));
    }
    for name in context.handle.timed_out_runs().iter().take(NAMED_JOBS) {
        reasons.push(Finding::new(
            format!("`{name}` has timed out, and is still running"),
            "?#failures",
        ));
    }
    let mut overdue = jobs.iter().filter(|job| is_overdue(job, context.overdue_after));
    for job in overdue.by_ref().take(NAMED_JOBS) {
        let late = format!("job `{}` is overdue by {}", job.name, span(job.overdue));
        let is_late = job.overdue > context.overdue_after;
        reasons.push(if is_late {
            Finding::new(late, link("job", &job.name))
        } else {
            running(job)
        });
    }
    let others = match overdue.count() {
        0 => None,
        1 => Some("1 more job is overdue".to_owned()),
        more => Some(format!("{more} more jobs are overdue")),
    };
    reasons.extend(others.map(|text| Finding::new(text, "?show=overdue#jobs")));
    reasons.into_iter().map(|reason| Finding { is_fault: true, ..reason }).collect()
}

/// Returns whether the store answers and, if it does, what is wrong with it.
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
    let texts = |findings: Vec<Finding>| Value::from_iter(findings.into_iter().map(|it| it.text));
    let mut body = json!({ "status": status, "reasons": texts(reasons) });
    if !warnings.is_empty() {
        body["warnings"] = texts(warnings);
    }
    (code, Json(body))
}
