//! What the banner and the title say, and what a replica shows of the others' jobs.

use std::time::Duration;

use async_exec_runtime::{ExecutorConfig, Job, Schedule};
use async_exec_service_tests::{Database, Gate, Service, manual, wait_until};
use async_exec_store_tests::Kind;
use serde_json::json;

use crate::{failing, idle, with_jobs};

on_stores!([postgres Postgres mysql MySql]: a_missed_night_a_death_and_dead_tasks_are_named);
on_stores!([postgres Postgres mysql MySql redis Redis]:
    a_web_tier_shows_the_jobs_of_the_workers_and_says_when_there_is_none,
    run_is_refused_while_another_replica_has_the_lock,
    a_pause_of_one_replica_shows_on_the_other,
);

/// Waits until the banner says this, and returns its link.
#[track_caller]
fn until_named(service: &Service, text: &str) -> String {
    let link = async_exec_service_tests::wait_for(text, || {
        let findings = service.http.get("/admin/attention").json()["findings"].take();
        let found =
            findings.as_array()?.iter().find(|it| it["text"].as_str().unwrap().contains(text))?;
        Some(found["link"].as_str()?.to_owned())
    });
    let page = service.http.get("/admin").text;
    assert!(
        page.contains("<title>Needs attention: ")
            && page.replace("<b>", "`").replace("</b>", "`").contains(text),
        "{page}"
    );
    link
}

fn nightly() -> Job {
    Job::new("nightly", Schedule::cron("0 0 3 * * *").unwrap(), |_| async {}).lock("nightly")
}

fn a_missed_night_a_death_and_dead_tasks_are_named(kind: Kind) {
    let database = Database::new(kind);
    let service = Service::start(with_jobs([nightly()]).with(database.replica("web")));
    service.run("nightly");
    assert!(service.http.get("/admin").text.contains("<title>Healthy"));
    database
        .execute(format!("UPDATE async_exec_job_run SET tick = tick - {}", 2 * 86_400_000_000_i64));
    assert_eq!(until_named(&service, "job `nightly` missed its tick of"), "?job=nightly");
    service.run("nightly");
    assert!(service.http.get("/admin").text.contains("<title>Healthy"));

    let ago = async_exec_store::chrono::Utc::now().timestamp_micros() - 60_000_000;
    database.execute(format!(
        r#"INSERT INTO async_exec_replica (id, seen_at, alive_until, heard_at, listed_until, about)
           VALUES (7, {ago}, {ago} + 1, {ago}, {ago} + 1, '{{"name": "killed"}}')"#
    ));
    until_named(&service, "replica `killed` fell silent");
    assert_eq!(service.http.get("/admin/service/replicas").json()["lost"][0]["name"], "killed");
    database.add_dead(1..=3, "mail", "bounced");
    assert_eq!(until_named(&service, "3 dead `mail` tasks"), "?name=mail&state=dead#durable");
}

fn a_web_tier_shows_the_jobs_of_the_workers_and_says_when_there_is_none(kind: Kind) {
    let database = Database::new(kind);
    let program = |name| {
        with_jobs([nightly(), failing("sync", "no route").lock("sync"), idle("sweep")])
            .with(database.replica(name))
    };
    let (mut worker, web) = (
        Service::start(program("worker")),
        Service::start(program("web").property("task.scheduling.enabled", false)),
    );
    worker.run("sync");
    until_named(&web, "job `sync` failed in its last run");
    let job = |at: usize| web.http.get("/admin/service/jobs").json()["jobs"][at].take();
    wait_until("the worker's heartbeat", || job(0)["runsOn"] == json!(["worker"]));
    assert_eq!(job(0)["nextRun"], json!(worker.job("nightly").next_run()));
    let page = |job| web.http.get(&format!("/admin?job={job}")).text;
    assert!(page("nightly").contains("None yet") && page("sweep").contains("Unknown."));
    assert!(["failed", "no route", ">worker<"].iter().all(|text| page("sync").contains(text)));

    worker.handle.job("nightly").unwrap().reschedule(Schedule::cron("@yearly").unwrap()).unwrap();
    wait_until("the new schedule", || job(0)["nextRun"] == json!(worker.job("nightly").next_run()));
    worker.shut_down();
    until_named(&web, "job `nightly` runs on no replica");
    assert_eq!(web.http.get("/admin/service/replicas").json()["lost"], json!([]));
}

fn run_is_refused_while_another_replica_has_the_lock(kind: Kind) {
    let (database, gate) = (Database::new(kind), Gate::default());
    let [first, second] = ["first", "second"].map(|name| {
        let gate = gate.clone();
        let job = Job::new("long", manual(), move |_| gate.passed()).lock("long");
        Service::start(with_jobs([job]).with(database.replica(name)))
    });
    assert_eq!(first.http.control("/admin/jobs/long/run").json(), json!({ "begun": true }));
    second.http.control("/admin/jobs/long/run").assert_refused(409, "another run holds its lock");
    gate.open();
}

fn a_pause_of_one_replica_shows_on_the_other(kind: Kind) {
    let database = Database::new(kind);
    let [first, second] = ["first", "second"]
        .map(|name| Service::start(with_jobs([idle("sweep")]).with(database.replica(name))));
    first.http.control("/admin/jobs/sweep/pause");
    second.http.control("/admin/service/jobs/sweep/pause");
    let paused_on = || second.http.get("/admin/service/jobs").json()["jobs"][0]["pausedOn"].take();
    wait_until("the first replica's heartbeat", || paused_on() == json!(["first"]));
    for (service, replica) in [(&first, "this replica"), (&second, "first")] {
        let page = service.http.get("/admin").text;
        assert!(
            page.contains(&format!("still paused on {replica}"))
                && !page.contains("resumed on every")
        );
    }
    first.http.control("/admin/jobs/sweep/resume");
    wait_until("its next heartbeat", || paused_on() == json!([]));
}

#[test]
fn rejected_calls_and_a_tick_that_found_its_executor_full_are_named() {
    let config = ExecutorConfig::tokio().concurrency_limit(1).queue_capacity(0);
    let (service, gate) = (Service::start(with_jobs([]).executor("mail", config)), Gate::default());
    let mail = service.handle.executor("mail").unwrap();
    (0..2001).for_each(|_| drop(mail.spawn(gate.passed())));
    until_named(&service, "executor `mail` has rejected 2,000 calls");
    let hourly = Job::new("digest", Schedule::fixed_rate(Duration::from_secs(3600)), |_| async {});
    service.handle.add_job(hourly.executor("mail")).unwrap();
    until_named(&service, "job `digest` missed its last tick");
    service.http.control("/admin/jobs/digest/run").assert_refused(409, "its executor is full");
    gate.open();
}
