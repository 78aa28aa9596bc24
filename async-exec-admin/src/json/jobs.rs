//! `jobs` and `jobs/<name>`.

use async_exec_runtime::{JobStatus, Outcome, Run, Schedule, ScheduleKind};
use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use chrono::{DateTime, Utc};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{checked_limit, millis};
use crate::Shared;
use crate::control::NamedPath;
use crate::problem::Problem;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct ListQuery {
    q: String,
    offset: usize,
    limit: Option<usize>,
}

/// Tells whether a name holds the searched text, in any case.
pub(crate) fn name_filter(search: &str) -> impl Fn(&str) -> bool + use<> {
    let search = search.trim().to_lowercase();
    move |name| search.is_empty() || name.to_lowercase().contains(&search)
}

pub(crate) async fn list(
    State(context): Shared,
    query: Result<Query<ListQuery>, QueryRejection>,
) -> Result<Json<Value>, Problem> {
    let Query(query) = query?;
    let (limit, wanted) = (checked_limit(query.limit)?, name_filter(&query.q));
    let mut jobs = context.handle.jobs();
    jobs.retain(|job| wanted(job.name()));
    let listed = jobs.iter().skip(query.offset).take(limit).map(|listed| job(&listed.status()));
    Ok(Json(json!({ "total": jobs.len(), "jobs": Value::from_iter(listed) })))
}

pub(crate) async fn one(State(context): Shared, path: NamedPath) -> Result<Json<Value>, Problem> {
    let name = path?.0.subject;
    let found = context.handle.job(&name).ok_or_else(|| Problem::no_job(&name))?;
    Ok(Json(job(&found.status())))
}

fn job(job: &JobStatus) -> Value {
    let skips = job.skips.iter().map(|(reason, &count)| (reason.to_string(), count));
    json!({
        "name": job.name,
        "location": job.location.to_string(),
        "executor": job.executor,
        "lock": job.lock,
        "schedules": Value::from_iter(job.schedules.iter().map(|(it, next)| schedule(it, *next))),
        "nextRun": job.next_run(),
        "paused": job.paused,
        "runningSince": job.running_since,
        "zoneRules": job.zone_rules,
        "overdueMs": millis(job.overdue),
        "lastSuccess": job.last_success,
        "runs": job.runs,
        "failures": job.failures,
        "skipped": Value::from_iter(skips),
        "recent": Value::from_iter(job.recent.iter().map(run)),
    })
}

pub(super) fn schedule(schedule: &Schedule, next: Option<DateTime<Utc>>) -> Value {
    let periodic = |kind, interval, initial_delay| {
        let (interval, initial_delay) = (millis(interval), millis(initial_delay));
        json!({ "kind": kind, "intervalMs": interval, "initialDelayMs": initial_delay })
    };
    let mut value = match schedule.kind() {
        ScheduleKind::Cron { expression, zone, .. } => {
            json!({ "kind": "cron", "expression": expression, "zone": zone.to_string() })
        }
        ScheduleKind::FixedRate { interval, initial_delay, .. } => {
            periodic("fixedRate", interval, initial_delay)
        }
        ScheduleKind::FixedDelay { interval, initial_delay, .. } => {
            periodic("fixedDelay", interval, initial_delay)
        }
        ScheduleKind::Once => json!({ "kind": "once" }),
        ScheduleKind::Never => json!({ "kind": "never" }),
        _ => json!({ "kind": "custom" }),
    };
    value["description"] = schedule.to_string().into();
    value["nextRun"] = json!(next);
    value
}

fn run(run: &Run) -> Value {
    let error = match &run.outcome {
        Outcome::Failed { kind, message, .. } => Some(json!({ "type": kind, "message": message })),
        _ => None,
    };
    json!({
        "tick": run.tick,
        "started": run.started,
        "durationMs": millis(run.duration),
        "status": status(&run.outcome),
        "error": error,
    })
}

pub(super) fn status(outcome: &Outcome) -> &'static str {
    match outcome {
        Outcome::Failed { .. } => "ERROR",
        Outcome::Stopped => "STOPPED",
        _ => "SUCCESS",
    }
}
