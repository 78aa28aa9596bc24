//! `scheduledtasks`, as Spring Boot's actuator answers it: one entry for each schedule, four arrays
//! that are always there, and no null fields.

use std::time::Duration;

use async_exec_runtime::{JobStatus, Outcome, ScheduleKind};
use axum::Json;
use axum::extract::State;
use chrono::Utc;
use serde::Serialize;
use serde_json::{Value, json};

use super::millis;
use crate::Shared;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ScheduledTasks {
    cron: Vec<Value>,
    fixed_delay: Vec<Value>,
    fixed_rate: Vec<Value>,
    custom: Vec<Value>,
}

pub(crate) async fn scheduled_tasks(State(context): Shared) -> Json<ScheduledTasks> {
    let mut tasks = ScheduledTasks::default();
    context.handle.jobs().iter().for_each(|job| tasks.add(&job.status()));
    Json(tasks)
}

impl ScheduledTasks {
    fn add(&mut self, job: &JobStatus) {
        for (schedule, next) in &job.schedules {
            let (list, mut entry) = match schedule.kind() {
                ScheduleKind::Cron { expression, .. } => {
                    (&mut self.cron, json!({ "expression": expression }))
                }
                ScheduleKind::FixedDelay { interval, initial_delay, .. } => {
                    (&mut self.fixed_delay, periodic(interval, initial_delay))
                }
                ScheduleKind::FixedRate { interval, initial_delay, .. } => {
                    (&mut self.fixed_rate, periodic(interval, initial_delay))
                }
                ScheduleKind::Custom => (&mut self.custom, json!({ "trigger": "custom" })),
                _ => continue,
            };
            entry["runnable"] = json!({ "target": job.name });
            if let Some(time) = next.filter(|&time| time > Utc::now() && !job.paused) {
                entry["nextExecution"] = json!({ "time": time });
            }
            if let Some(last) = last_execution(job) {
                entry["lastExecution"] = last;
            }
            list.push(entry);
        }
    }
}

fn periodic(interval: Duration, initial_delay: Duration) -> Value {
    json!({ "interval": millis(interval), "initialDelay": millis(initial_delay) })
}

fn last_execution(job: &JobStatus) -> Option<Value> {
    if let Some(time) = job.running_since {
        return Some(json!({ "status": "STARTED", "time": time }));
    }
    let run = job.recent.first()?;
    Some(match &run.outcome {
        Outcome::Failed { kind, message, .. } => json!({
            "status": "ERROR",
            "time": run.started,
            "exception": { "type": kind, "message": message },
        }),
        outcome => json!({ "status": super::jobs::status(outcome), "time": run.started }),
    })
}
