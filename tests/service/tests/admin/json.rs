//! Whole objects are compared, because the field names are stable API.

use std::any::type_name;
use std::time::Duration;

use async_exec_runtime::chrono::{DateTime, TimeDelta, Utc};
use async_exec_runtime::{ExecutorConfig, Job, Schedule, Zone};
use async_exec_service_tests::{FakeStore, Gate, Service, wait_for, wait_until};
use serde_json::{Value, json};

use crate::{failing, idle, with_jobs};

/// Blanks what differs from run to run.
fn steady(value: Value) -> Value {
    match value {
        Value::String(text) if text.ends_with('Z') && text.parse::<DateTime<Utc>>().is_ok() => {
            json!("<time>")
        }
        Value::Array(items) => items.into_iter().map(steady).collect(),
        Value::Object(fields) => (fields.into_iter())
            .map(|(key, value)| match &*key {
                "durationMs" if value.is_u64() => (key, json!("<ms>")),
                "location" if value.as_str().unwrap().contains(".rs:") => (key, json!("<place>")),
                _ => (key, steady(value)),
            })
            .collect(),
        other => other,
    }
}

fn leap_day() -> Schedule {
    Schedule::cron("0 0 3 29 2 *").unwrap().zone("Europe/Berlin".parse::<Zone>().unwrap())
}

#[test]
fn scheduledtasks_has_boots_shape() {
    let gate = Gate::default();
    let (held, hour) = (gate.clone(), Duration::from_secs(3600));
    let later = Schedule::custom(|context| async move { Some(context.now + TimeDelta::days(1)) });
    let service = Service::start(with_jobs([
        Job::new("digest", leap_day(), |_| async { Err::<(), _>(std::io::Error::other("disk")) }),
        Job::new("Feed::poll", Schedule::fixed_delay(hour), move |_| held.passed()),
        Job::new("beat", Schedule::fixed_rate(hour).initial_delay(2 * hour), |_| async {}),
        Job::new("other", later, |_| async {}),
        Job::new("once", Schedule::once_after(hour), |_| async {}),
        Job::new("off", Schedule::cron("-").unwrap(), |_| async {}),
    ]));
    service.run("digest");
    service.run("beat");
    wait_until("the poll to begin", || service.job("Feed::poll").running_since.is_some());
    wait_until("the custom tick", || service.job("other").next_run().is_some());
    let next = json!({"time": "<time>"});
    assert_eq!(
        steady(service.http.get("/admin/scheduledtasks").json()),
        json!({
            "cron": [{
                "runnable": {"target": "digest"}, "expression": "0 0 3 29 2 *", "nextExecution": next,
                "lastExecution": {
                    "status": "ERROR", "time": "<time>",
                    "exception": {"type": type_name::<std::io::Error>(), "message": "disk"},
                },
            }],
            "fixedDelay": [{
                "runnable": {"target": "Feed::poll"}, "initialDelay": 0, "interval": 3_600_000,
                "lastExecution": {"status": "STARTED", "time": "<time>"},
            }],
            "fixedRate": [{
                "runnable": {"target": "beat"}, "initialDelay": 7_200_000, "interval": 3_600_000,
                "nextExecution": next, "lastExecution": {"status": "SUCCESS", "time": "<time>"},
            }],
            "custom": [{"runnable": {"target": "other"}, "trigger": "custom", "nextExecution": next}],
        })
    );
    gate.open();
}

#[test]
fn an_empty_instance_still_has_all_four_arrays() {
    let service = Service::start(with_jobs([]));
    let expected = json!({"cron": [], "fixedDelay": [], "fixedRate": [], "custom": []});
    assert_eq!(service.http.get("/admin/scheduledtasks").json(), expected);
    service.http.get("/admin/durable").assert_refused(404, "no store");
}

#[test]
fn a_job_and_its_failure_in_full() {
    let service = Service::start(with_jobs([failing("sync", "no route").also(leap_day())]));
    service.run("sync");
    let job = json!({
        "name": "sync", "location": "<place>", "executor": "scheduling", "lock": null,
        "schedules": [
            {
                "kind": "fixedRate", "intervalMs": 86_400_000, "initialDelayMs": 86_400_000,
                "description": "every 1d", "nextRun": "<time>",
            },
            {
                "kind": "cron", "expression": "0 0 3 29 2 *", "zone": "Europe/Berlin",
                "description": "cron `0 0 3 29 2 *` in Europe/Berlin", "nextRun": "<time>",
            },
        ],
        "nextRun": "<time>", "paused": false, "runningSince": null, "overdueMs": 0,
        "zoneRules": service.job("sync").zone_rules,
        "lastSuccess": null, "runs": 1, "failures": 1, "skipped": {},
        "recent": [{
            "tick": "<time>", "started": "<time>", "durationMs": "<ms>", "status": "ERROR",
            "error": {"type": type_name::<std::io::Error>(), "message": "no route"},
        }],
    });
    assert_eq!(steady(service.http.get("/admin/jobs/sync").json()), job);
    assert_eq!(steady(service.http.get("/admin/jobs").json()), json!({"total": 1, "jobs": [job]}));

    wait_until("the report", || !service.handle.recent_failures().is_empty());
    let message = &service.handle.recent_failures()[0].message;
    assert!(message.contains("no route"), "{message}");
    let failure =
        json!({"time": "<time>", "name": "sync", "executor": "scheduling", "message": message});
    assert_eq!(steady(service.http.get("/admin/failures").json()), json!({"failures": [failure]}));
}

#[test]
fn jobs_come_in_bounded_pages() {
    let service = Service::start(with_jobs((0..250).map(|at| idle(&format!("Job-{at:03}")))));
    let list = |query: &str| {
        let list = service.http.get(&format!("/admin/jobs?{query}")).json();
        let jobs = list["jobs"].as_array().unwrap();
        json!([list["total"], jobs.len(), list["jobs"][0]["name"]])
    };
    assert_eq!(list(""), json!([250, 100, "Job-000"]));
    assert_eq!(list("offset=240&limit=1000"), json!([250, 10, "Job-240"]));
    assert_eq!(list("q=job-12&offset=2"), json!([10, 8, "Job-122"]));
    assert_eq!(list(&format!("offset={}", usize::MAX)), json!([250, 0, null]));
    service.http.get("/admin/jobs?limit=1001").assert_refused(400, "1000 at most");
    service.http.get("/admin/jobs?offset=-1").assert_refused(400, "offset");
}

#[test]
fn an_executor_in_full_with_its_history() {
    let config = ExecutorConfig::tokio().concurrency_limit(2).queue_capacity(3);
    let service = Service::start(with_jobs([]).executor("mail", config));
    let (mail, gate) = (service.handle.executor("mail").unwrap(), Gate::default());
    (0..6).for_each(|_| drop(mail.spawn(gate.passed())));
    let mut found = wait_for("a sample of the load", || {
        let found = service.http.get("/admin/executors").json()["executors"][1].take();
        (found["history"]["queued"].as_array()?.last()? == 3).then_some(found)
    });
    let history = found["history"].take();
    assert_eq!(history["intervalMs"], 1000);
    assert_eq!(history["active"].as_array().unwrap().last().unwrap(), 2);
    let expected = json!({
        "name": "mail", "active": 2, "queued": 3, "waiting": 0, "poolSize": 0, "coreSize": 2,
        "maxSize": 2, "queueCapacity": 3, "completed": 0, "failed": 0, "rejected": 1,
        "cancelled": 0, "history": null,
    });
    assert_eq!(found, expected);
    assert!(service.http.get("/admin").text.contains(">full<"));
    gate.open();
}

#[tokio::test(start_paused = true)]
async fn the_history_keeps_five_minutes() {
    use tower::ServiceExt;

    let runtime = with_jobs([]).enable().unwrap();
    let admin = async_exec_admin::Admin::new(runtime.handle()).open_reads().into_router();
    tokio::time::sleep(Duration::from_secs(1000)).await;
    let request = axum::http::Request::get("/executors").body(String::new()).unwrap();
    let body = admin.oneshot(request).await.unwrap().into_body();
    let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
    let found: Value = serde_json::from_slice(&body).unwrap();
    assert_eq!(found["executors"][0]["history"]["active"].as_array().unwrap().len(), 300);
}

#[test]
fn durable_tasks_in_full() {
    let store = FakeStore::default();
    store.set_backlog(4, 2, 9, Duration::from_millis(1500));
    (7..10).for_each(|id| store.add_dead(id, "mail", "bounced"));
    let service = Service::start(with_jobs([]).with(store));
    assert_eq!(
        steady(service.http.get("/admin/durable?limit=1").json()),
        json!({
            "ready": 4, "running": 2, "delayed": 9, "dead": 3, "oldestReadyMs": 1500,
            "deadTasks": [
                {"id": 7, "name": "mail", "attempts": 21, "error": "bounced", "died": "<time>"},
            ],
        })
    );
}
