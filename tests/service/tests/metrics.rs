//! The metrics as Prometheus would scrape them, and the spans of job runs.
//!
//! The recorder is global, so each test looks only at names of its own.

use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use async_exec_runtime::chrono::{TimeDelta, Utc};
use async_exec_runtime::{Builder, ExecutorConfig, Job, Schedule, async_task, scheduled};
use async_exec_service_tests::{FakeStore, Gate, Service, manual, wait_for, wait_until};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

static PROMETHEUS: LazyLock<PrometheusHandle> = LazyLock::new(|| {
    PrometheusBuilder::new().with_recommended_naming(true).install_recorder().unwrap()
});

/// Installs the recorder first.
fn builder() -> Builder {
    LazyLock::force(&PROMETHEUS);
    async_exec_runtime::builder().on_error(|_| {})
}

fn value(name: &str, labels: &[&str]) -> Option<f64> {
    let scrape = PROMETHEUS.render();
    let series = scrape.lines().find(|line| {
        line.split(['{', ' ']).next() == Some(name) && labels.iter().all(|it| line.contains(it))
    });
    series?.rsplit(' ').next()?.parse().ok()
}

#[track_caller]
fn expect(name: &str, labels: &[&str], expected: f64) {
    wait_until(&format!("{name}{labels:?} to be {expected}"), || {
        value(name, labels) == Some(expected)
    });
}

#[async_task(executor = "${mail.executor:tokio}")]
async fn deliver(gate: Gate, bounces: bool) -> Result<(), &'static str> {
    gate.passed().await;
    if bounces { Err("bounced") } else { Ok(()) }
}

#[scheduled(cron = "0 0 3 29 2 *", enabled = "${tidy.enabled:false}")]
fn tidy() {}

#[test]
fn an_executor_has_micrometers_meters_and_counts_what_went_wrong() {
    let config = ExecutorConfig::thread_pool().core_size(1).max_size(2).queue_capacity(3);
    let service =
        Service::start(builder().executor("mail", config).property("mail.executor", "mail"));
    let (gate, mail) = (Gate::default(), &[r#"name="mail""#]);
    let calls =
        || [true, false, false, false, false, false].map(|bounces| deliver(gate.clone(), bounces));
    let handles = service.tokio.block_on(async { calls() });
    handles[2].cancel();
    service.handle.publish_metrics();
    let loaded = [
        ("executor_active", 2.),
        ("executor_queued", 2.),
        ("executor_queue_remaining", 1.),
        ("executor_pool_size", 2.),
        ("executor_pool_core", 1.),
        ("executor_pool_max", 2.),
        ("executor_rejected_total", 1.),
        ("executor_cancelled_total", 1.),
    ];
    for (name, expected) in loaded {
        assert_eq!(value(name, mail), Some(expected), "{name}");
    }

    // From here on, it is the periodic publishing that has to deliver.
    gate.open();
    expect("executor_completed_total", mail, 4.);
    expect("executor_failed_total", mail, 1.);
    expect("executor_active", mail, 0.);
    expect("executor_seconds_count", mail, 4.);
    expect("executor_idle_seconds_count", mail, 4.);
}

#[test]
fn an_unbounded_queue_has_the_room_that_micrometer_reports() {
    let _service =
        Service::start(builder().executor("open", ExecutorConfig::tokio().unbounded_queue()));
    expect("executor_queue_remaining", &[r#"name="open""#], i32::MAX.into());
}

#[test]
fn a_run_is_timed_under_its_function_and_outcome() {
    let broken = Job::new("broken", manual(), |_| async { "x".parse::<u8>() });
    let service = Service::start(builder().property("tidy.enabled", true).job(broken));
    let before = UNIX_EPOCH.elapsed().unwrap().as_secs() as f64;
    service.run("tidy");
    service.run("broken");

    let tidy = r#"code_function="tidy",code_namespace="metrics""#;
    let succeeded = r#"outcome="SUCCESS",exception="none",error="none""#;
    expect("tasks_scheduled_execution_seconds_count", &[tidy, succeeded], 1.);
    let ended = wait_for("a success", || value("tasks_scheduled_last_success_seconds", &[tidy]));
    assert!((before..=UNIX_EPOCH.elapsed().unwrap().as_secs_f64()).contains(&ended));

    let broken = r#"code_function="broken""#;
    let exception = std::any::type_name::<std::num::ParseIntError>();
    let failed = &format!(r#"outcome="ERROR",exception="{exception}""#);
    expect("tasks_scheduled_execution_seconds_count", &[broken, failed], 1.);
    assert_eq!(value("tasks_scheduled_last_success_seconds", &[broken]), None);
}

#[test]
fn active_runs_skips_and_lateness_are_measured() {
    let gate = Gate::default();
    let held = gate.clone();
    let often =
        Schedule::fixed_rate(Duration::from_millis(10)).overlap(async_exec_runtime::Overlap::Skip);
    let missed = Schedule::once_at(Utc::now() - TimeDelta::hours(1));
    let builder = builder().job(Job::new("slow", often, move |_| held.passed()));
    let service = Service::start(builder.job(Job::new("late", missed, |_| async {})));

    let slow = r#"code_function="slow""#;
    expect("tasks_scheduled_execution_active", &[slow], 1.);
    let skipped = |reason| value("tasks_scheduled_skipped_total", &[slow, reason]);
    wait_for("an overlap", || skipped(r#"reason="overlap""#));
    service.handle.job("slow").unwrap().pause();
    wait_for("a paused tick", || skipped(r#"reason="paused""#));
    gate.open();
    expect("tasks_scheduled_execution_active", &[slow], 0.);

    let late = &[r#"code_function="late""#];
    expect("tasks_scheduled_lateness_seconds_count", late, 1.);
    let lateness = value("tasks_scheduled_lateness_seconds_sum", late).unwrap();
    assert!((3600.0..3700.0).contains(&lateness), "{lateness}");
}

#[test]
fn jobs_added_while_running_share_their_labels() {
    let service = Service::start(builder());
    for tenant in 0..300 {
        let job =
            Job::new(format!("tenant-{tenant}"), Schedule::once_after(Duration::ZERO), |_| async {
            });
        let job = if tenant < 100 { job.metrics_group("invoices") } else { job };
        service.handle.add_job(job).unwrap();
    }
    expect("tasks_scheduled_execution_seconds_count", &[r#"code_function="invoices""#], 100.);
    expect("tasks_scheduled_execution_seconds_count", &[r#"code_function="dynamic""#], 200.);
    assert!(!PROMETHEUS.render().contains("tenant-"));
}

#[test]
fn the_durable_backlog_and_its_age_are_published() {
    let store = FakeStore::default();
    store.set_backlog(4, 2, 9, Duration::from_millis(1500));
    store.add_dead(1, "mail", "bounced");
    let _service = Service::start(builder().with(store));
    for (state, count) in [("ready", 4.), ("running", 2.), ("delayed", 9.), ("dead", 1.)] {
        expect("tasks_durable_backlog", &[state], count);
    }
    expect("tasks_durable_backlog_age_seconds", &[], 1.5);
}

#[async_exec_store::durable_task(retries = 1, retry_delay = "1ms", retry_jitter = "0s")]
async fn charge(is_declined: bool) -> Result<(), &'static str> {
    if is_declined { Err("declined") } else { Ok(()) }
}

/// A recorder for this thread alone, which runs everything.
fn scraper() -> (impl Fn() -> String, impl Sized) {
    let recorder = Box::leak(Box::new(
        PrometheusBuilder::new().with_recommended_naming(true).build_recorder(),
    ));
    let handle = recorder.handle();
    (move || handle.render(), async_exec_runtime::metrics::set_default_local_recorder(recorder))
}

#[tokio::test]
async fn durable_tasks_are_timed_by_name_and_outcome() {
    let ((scrape, _recording), store) = (scraper(), async_exec_store::Store::in_memory());
    let runtime =
        async_exec_runtime::builder().on_error(|_| {}).with(store.clone()).enable().unwrap();
    for is_declined in [false, true] {
        assert_eq!(
            charge(is_declined).submit::<()>(&store).await.unwrap().await.is_err(),
            is_declined
        );
    }
    runtime.shutdown().await;
    let runs = ["SUCCESS", "RETRY", "DEAD"].map(|it| {
        format!(r#"tasks_durable_execution_seconds_count{{name="charge",outcome="{it}"}} 1"#)
    });
    for line in runs
        .iter()
        .map(String::as_str)
        .chain([r#"tasks_durable_wait_seconds_count{name="charge"} 3"#])
    {
        assert!(scrape().contains(line), "{line} is not in {}", scrape());
    }
}

#[async_exec_store::durable_task(retries = 0)]
async fn mail_all(steps: &mut async_exec_store::Steps) -> Result<(), &'static str> {
    for number in 0..3 {
        steps
            .run(format!("mail-{number}"), async || (number < 2).then_some(()).ok_or("bounced"))
            .await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_steps_of_a_loop_are_timed_under_one_label() {
    let ((scrape, _recording), store) = (scraper(), async_exec_store::Store::in_memory());
    let _runtime =
        async_exec_runtime::builder().on_error(|_| {}).with(store.clone()).enable().unwrap();
    mail_all().submit(&store).await.unwrap().await.unwrap_err();
    for (outcome, count) in [("SUCCESS", 2), ("ERROR", 1)] {
        let line = format!(
            r#"tasks_durable_step_seconds_count{{name="mail_all",step="mail",outcome="{outcome}"}} {count}"#
        );
        assert!(scrape().contains(&line), "{line} is not in {}", scrape());
    }
}

#[tokio::test]
async fn a_setting_gives_micrometers_names() {
    let (scrape, _recording) = scraper();
    let builder = async_exec_runtime::builder().property("task.metrics.names", "micrometer");
    let (ran, has_run) = tokio::sync::watch::channel(false);
    let job = Job::new("once", Schedule::once_after(Duration::ZERO), move |_| {
        ran.send_replace(true);
        async {}
    });
    let runtime = builder.job(job).enable().unwrap();
    has_run.clone().wait_for(|&has_run| has_run).await.unwrap();
    let handle = runtime.handle();
    runtime.shutdown().await;
    handle.publish_metrics();
    let scraped = scrape();
    let names = Vec::from_iter(scraped.lines().filter_map(|line| line.split(['{', ' ']).next()));
    let timers = [
        "executor",
        "executor_idle",
        "tasks_scheduled_execution",
        "tasks_scheduled_execution_active",
    ];
    let timers = timers
        .iter()
        .flat_map(|timer| ["count", "sum", "max"].map(|part| format!("{timer}_seconds_{part}")));
    let others = [
        "completed_tasks_total",
        "active_threads",
        "queued_tasks",
        "queue_remaining_tasks",
        "pool_size_threads",
        "pool_core_threads",
        "pool_max_threads",
    ];
    for name in timers.chain(others.map(|name| format!("executor_{name}"))) {
        assert!(names.contains(&&*name), "{name} is not in {scraped}");
    }
    assert!(!names.contains(&"executor_active") && !scraped.contains("seconds_seconds"));
}

#[test]
fn each_run_has_a_span_of_its_own() {
    let log = tempfile::NamedTempFile::new().unwrap();
    tracing_subscriber::fmt().with_ansi(false).with_writer(log.reopen().unwrap()).init();
    let ticks = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&ticks);
    let service =
        Service::start(builder().job(Job::blocking("traced", manual(), move |context| {
            tracing::info!("inside the run");
            seen.lock().unwrap().push(context.tick());
        })));
    tracing::info_span!("caller").in_scope(|| (0..2).for_each(|_| service.run("traced")));

    let log = std::fs::read_to_string(log.path()).unwrap();
    let lines: Vec<&str> = log.lines().filter(|line| line.contains("inside the run")).collect();
    assert_eq!(lines.len(), 2, "{log}");
    for (line, tick) in lines.iter().zip(&*ticks.lock().unwrap()) {
        assert!(line.contains(&format!("INFO job{{name=traced tick={tick}}}:")), "{line}");
    }
}
