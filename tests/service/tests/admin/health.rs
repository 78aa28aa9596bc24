use std::time::Duration;

use async_exec_runtime::{Job, Schedule};
use async_exec_service_tests::{FakeStore, Gate, Link, Service, manual, wait_until};
use serde_json::json;

use crate::{failing, with_jobs};

fn reasons(service: &Service) -> Vec<String> {
    let answer = service.http.get("/admin/health");
    let reasons: Vec<String> = serde_json::from_value(answer.json()["reasons"].take()).unwrap();
    let (status, word) = if reasons.is_empty() { (200, "UP") } else { (503, "DOWN") };
    assert_eq!((answer.status, &answer.json()["status"]), (status, &json!(word)));
    reasons
}

fn stuck(name: &str, gate: &Gate) -> Job {
    let gate = gate.clone();
    Job::new(name, Schedule::fixed_rate(Duration::from_millis(20)), move |_| gate.passed())
}

#[test]
fn a_failed_run_or_a_short_delay_is_not_ill_health() {
    let gate = Gate::default();
    let service = Service::start(with_jobs([failing("sync", "no route"), stuck("slow", &gate)]));
    service.run("sync");
    wait_until("a tick to be held", || !service.job("slow").overdue.is_zero());
    assert_eq!(reasons(&service), [""; 0]);
    gate.open();
}

#[test]
fn overdue_jobs_are_named_up_to_five_until_they_recover() {
    let gate = Gate::default();
    let jobs = (1..=8).map(|number| stuck(&format!("stuck-{number}"), &gate));
    let service = Service::with_admin(with_jobs(jobs), |admin| {
        admin.open_reads().overdue_after(Duration::from_millis(50))
    });
    wait_until("all to be overdue", || {
        reasons(&service).last().is_some_and(|last| last == "3 more jobs are overdue")
    });
    let found = reasons(&service);
    assert_eq!(found.len(), 6);
    assert!(found[0].starts_with("job `stuck-1` is overdue by "), "{found:?}");
    gate.open();
    wait_until("health to return", || reasons(&service).is_empty());
}

#[test]
fn a_plain_job_that_hangs_past_its_timeout_fails_it_until_it_returns() {
    let (release, released) = std::sync::mpsc::channel::<()>();
    let released = std::sync::Mutex::new(released);
    let job = Job::blocking("hung", manual(), move |_| released.lock().unwrap().recv());
    let service = Service::start(with_jobs([job.timeout(Duration::from_millis(10))]));
    service.handle.job("hung").unwrap().run_now().unwrap();
    wait_until("the timeout", || {
        reasons(&service) == ["`hung` has timed out, and is still running"]
    });
    drop(release);
    wait_until("health to return", || reasons(&service).is_empty());
}

#[test]
fn a_long_run_fails_it_under_a_fixed_delay_and_is_a_warning_otherwise() {
    let (gate, day) = (Gate::default(), Duration::from_secs(86_400));
    let held = |name, schedule| {
        let gate = gate.clone();
        Job::new(name, schedule, move |_| gate.passed())
    };
    let jobs = [
        held("delay", Schedule::fixed_delay(day)),
        held("patient", Schedule::fixed_delay(day)).timeout(day),
        held("rate", Schedule::fixed_rate(day)),
    ];
    let service = Service::with_admin(with_jobs(jobs), |admin| {
        admin.open_reads().overdue_after(Duration::from_millis(50))
    });
    wait_until("all to run long", || {
        ["delay", "patient", "rate"].iter().all(|job| service.job(job).running_for.as_millis() > 50)
    });
    let [reason] = &reasons(&service)[..] else { panic!("{:?}", reasons(&service)) };
    assert!(reason.starts_with("job `delay` has been running for "), "{reason}");
    let warnings = service.http.get("/admin/health").json()["warnings"].take();
    assert!(
        warnings[0].as_str().unwrap().starts_with("job `rate` has been") && warnings[1].is_null()
    );
    assert!(service.http.get("/admin").text.contains("job <b>rate</b> has been running"));
    gate.open();
    wait_until("health to return", || reasons(&service).is_empty());
}

#[test]
fn an_async_job_that_blocks_its_thread_past_its_timeout_fails_it() {
    let (release, released) = std::sync::mpsc::channel::<()>();
    let released = std::sync::Mutex::new(released);
    let job =
        Job::new("hung", manual(), move |_| std::future::ready(released.lock().unwrap().recv()));
    let pool = async_exec_runtime::ExecutorConfig::thread_pool();
    let job = job.executor("own").timeout(Duration::from_millis(10));
    let service = Service::start(with_jobs([job]).executor("own", pool));
    service.handle.job("hung").unwrap().run_now().unwrap();
    wait_until("the timeout", || {
        reasons(&service) == ["`hung` has timed out, and is still running"]
    });
    drop(release);
    wait_until("health to return", || reasons(&service).is_empty());
}

#[test]
fn a_stopped_scheduler_fails_it() {
    let mut service = Service::start(with_jobs([]));
    service.shut_down();
    assert_eq!(reasons(&service), ["the scheduler has stopped"]);
    assert!(service.http.get("/admin").text.contains("the scheduler has stopped"));
}

#[test]
fn a_store_that_refuses_or_hangs_fails_it() {
    let store = FakeStore::default();
    let service = Service::start(with_jobs([]).with(store.clone()));
    store.set_link(Link::Refusing);
    assert_eq!(reasons(&service), ["the store is unreachable: connection refused"]);
    service.http.get("/admin/durable").assert_refused(503, "connection refused");
    store.set_link(Link::Hanging);
    assert_eq!(reasons(&service), ["the store is unreachable: it gave no answer in 2s"]);
    assert!(service.http.get("/admin").text.contains("it gave no answer in 2s"));
    store.set_link(Link::Up);
    assert_eq!(reasons(&service), [""; 0]);
}

#[tokio::test]
async fn the_store_is_asked_for_its_backlog_only_if_metrics_are_recorded() {
    let backlog_reads = async || {
        let store = FakeStore::default();
        let runtime = async_exec_runtime::builder().with(store.clone()).enable().unwrap();
        // On this one thread, it runs after the first round of publishing.
        tokio::spawn(async {}).await.unwrap();
        runtime.shutdown().await;
        store.backlog_reads()
    };
    assert_eq!(backlog_reads().await, 0);
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    let _recording = async_exec_runtime::metrics::set_default_local_recorder(&recorder);
    assert_eq!(backlog_reads().await, 1);
}

#[async_exec_store::durable_task]
async fn endless() {
    async_exec_runtime::stop_requested().await;
}

#[test]
fn a_durable_task_that_runs_long_without_a_timeout_is_a_warning() {
    let store = async_exec_store::Store::in_memory().filter_tasks(|name| name == "endless");
    let service = Service::with_admin(with_jobs([]).with(store.clone()), |admin| {
        admin.token(async_exec_service_tests::TOKEN).overdue_after(Duration::from_millis(50))
    });
    service.tokio.block_on(endless().enqueue(&store)).unwrap();
    wait_until("the warning", || {
        service.http.get("/admin/health").text.contains("`endless` (1) has been running for ")
    });
    assert_eq!(reasons(&service), [""; 0]);
}
