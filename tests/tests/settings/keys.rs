//! What each key does, and which keys are ours.

use std::time::Duration;

use async_exec_runtime::chrono::DateTime;
use async_exec_runtime::{
    Builder, ExecutorConfig, Rejection, TestKit, async_task, builder, current_task, executor,
};
use async_exec_tests::{Gate, assert_mentions, subscriber};

use crate::{CORE_SIZE, bounds, core_size, load, logged, with_file, with_job};

const BOOT_YAML: &str = "\
spring:
  task:
    execution:
      thread-name-prefix: async-
      pool: { core-size: 8, max-size: 16, queue-capacity: 500 }
      shutdown: { await-termination: true, await-termination-period: 30s }
";

const BOOT_PROPERTIES: &str = "\
spring.task.execution.pool.core-size=8
spring.task.execution.pool.max-size=32
spring.task.execution.pool.queue-capacity=500
";

#[executor]
fn reports() -> ExecutorConfig {
    ExecutorConfig::thread_pool().core_size(3).queue_capacity(7)
}

#[async_task(executor = "${where.executor:reports}")]
fn placed() -> String {
    current_task().unwrap().executor().to_owned()
}

#[async_task]
fn plain() -> (String, String) {
    let thread = std::thread::current().name().unwrap().to_owned();
    (current_task().unwrap().executor().to_owned(), thread)
}

#[tokio::test]
async fn boot_files_load_unchanged_and_bound_every_task() {
    let beside =
        "  datasource:\n    url: jdbc:h2:mem:${DB_NAME}\n  profiles:\n    active: [a, b]\n";
    let runtime = load("application.yml", format!("{BOOT_YAML}{beside}")).unwrap();
    assert_eq!(
        [bounds(&runtime, "blocking"), bounds(&runtime, "tokio")],
        [(8, 16, 500), (16, 16, 500)]
    );
    assert_eq!(plain().await.unwrap().1, "async-1");
    runtime.shutdown().await;
    let runtime = load("application.properties", BOOT_PROPERTIES).unwrap();
    assert_eq!(bounds(&runtime, "blocking"), (8, 32, 500));
}

#[tokio::test(start_paused = true)]
async fn the_shutdown_keys_set_the_drain() {
    let no_wait = "task.execution.shutdown.await-termination: false";
    for (yaml, seconds) in [(BOOT_YAML, 30), (no_wait, 0)] {
        let start = |builder| TestKit::start(builder, DateTime::UNIX_EPOCH);
        let kit = with_file("a.yaml", yaml, start).unwrap();
        kit.executor("tokio").unwrap().spawn(std::future::pending::<()>());
        assert_eq!(kit.shutdown().await.elapsed, Duration::from_secs(seconds));
    }
}

#[test]
fn a_boot_key_without_meaning_only_warns() {
    let (subscriber, lines) = subscriber();
    let enable = || load("a.properties", "spring.task.execution.mode=force").unwrap();
    drop(tracing::subscriber::with_default(subscriber, enable));
    assert_mentions!(lines.all().concat(), "WARN", "`spring.task.execution.mode`", "no effect");
}

#[test]
fn later_sources_win() {
    let file = "[task.executors.reports]\ncore-size = 4\nmax-size = 5";
    let enable = |builder: Builder| builder.property("task.executors.reports.maxSize", 6).enable();
    assert_eq!(bounds(&with_file("a.toml", file, enable).unwrap(), "reports"), (4, 6, 7));
}

#[tokio::test]
async fn settings_can_define_an_executor_and_send_a_task_to_it() {
    let file = "where.executor: mail-out\ntask.executors.mail-out:\n  kind: tokio\n  \
                concurrency-limit: 2\n  queue-capacity: unbounded\n  rejection: CALLER_RUNS";
    let runtime = load("a.yml", file).unwrap();
    assert_eq!(bounds(&runtime, "mail-out"), (2, 2, usize::MAX));
    assert_eq!(placed().await.unwrap(), "mail-out");
}

#[test]
fn an_unknown_executor_fails_enable_with_the_place() {
    let error = builder().property("where.executor", "reprots").enable().unwrap_err();
    assert_mentions!(error, "task `placed`", "keys.rs:", "`reprots`", "`reports`");
}

#[tokio::test]
async fn virtual_threads_send_plain_functions_to_tokio_and_ignore_the_pool() {
    let keys = "spring.threads.virtual.enabled=true\ntask.execution.simple.concurrency-limit=5";
    let runtime = load("a.properties", format!("{BOOT_PROPERTIES}{keys}")).unwrap();
    assert_eq!(plain().await.unwrap().0, "tokio");
    assert_eq!(bounds(&runtime, "tokio"), (5, 5, 10_000));
}

#[test]
fn the_scheduling_pool_size_is_how_many_jobs_run_at_once() {
    let runtime = load("a.properties", "spring.task.scheduling.pool.size=2").unwrap();
    assert_eq!(bounds(&runtime, "scheduling").1, 2);
}

#[tokio::test]
async fn an_empty_value_hides_neither_a_file_nor_a_default() {
    let key = "task.execution.pool.core-size";
    let enable =
        |builder: Builder| builder.property(key, "").property("where.executor", " ").enable();
    let runtime = with_file("a.properties", format!("{key}=3"), enable).unwrap();
    assert_eq!((bounds(&runtime, "blocking").0, placed().await.unwrap()), (3, "reports".into()));
}

#[test]
fn boot_keys_still_count_when_the_kind_is_changed() {
    let keys = "task.scheduling.pool.size=1\ntask.executors.scheduling.kind=thread-pool";
    assert_eq!(bounds(&load("a.properties", keys).unwrap(), "scheduling").1, 1);
}

#[tokio::test(start_paused = true)]
async fn jobs_can_be_awaited_at_shutdown_while_tasks_are_not() {
    let builder = (builder().property("task.execution.shutdown.await-termination", false))
        .property("task.scheduling.shutdown.await-termination", true);
    let kit = TestKit::start(builder, DateTime::UNIX_EPOCH).unwrap();
    kit.executor("scheduling").unwrap().spawn(tokio::time::sleep(Duration::from_secs(5)));
    assert!(kit.shutdown().await.is_clean());
}

#[test]
fn the_applications_own_keys_under_task_are_left_alone() {
    let own = "task.upload-dir=/srv\ntask.enabled=true\nspring.task.pool.workers=3\n\
               task.executor.threads=2\ntask.job.name=x\ntask.scheduler.enabled=true";
    let (size, log) = logged(|| core_size("a.properties", format!("{own}\n{CORE_SIZE}=4")));
    assert_eq!(size, 4);
    assert!(!log.contains("WARN"), "{log}");
}

#[test]
fn a_misspelt_section_is_still_a_typo() {
    for key in ["task.exection.pool.core-size", "spring.task.executor.pool.core-size"] {
        let error = load("a.properties", format!("{key}=4")).unwrap_err();
        assert_mentions!(error, key, "`task.execution.pool.core-size`");
    }
}

#[test]
fn a_hint_names_only_keys_of_ours() {
    let file = format!("{CORE_SIZE}=${{task.execution.mine:4}}\ntask.execution.mind=1");
    let error = load("a.properties", file).unwrap_err().to_string();
    assert!(error.contains("`task.execution.mind`") && !error.contains("mine"), "{error}");
}

#[test]
fn only_our_keys_go_with_or_without_spring() {
    let size = |key: &str, keys: &str| {
        core_size("a.properties", format!("{CORE_SIZE}=${{{key}:9}}\n{keys}"))
    };
    let both = "application.size=2\nspring.application.size=3";
    assert_eq!((size("application.size", both), size("spring.application.size", both)), (2, 3));
    assert_eq!(size("application.size", "spring.application.size=3"), 3);
    assert_eq!(size("spring.application.size", "application.size=2"), 9);
    assert_eq!(size("spring.task.scheduling.pool.size", "task.scheduling.pool.size=5"), 5);
}

#[test]
fn a_cron_that_never_fires_switches_the_job_off_with_a_warning() {
    let builder = with_job(builder()).property("task.jobs.digest.cron", "0 0 5 31 2 ?");
    let (runtime, log) = logged(|| builder.enable().unwrap());
    assert!(runtime.job("digest").is_none());
    assert_mentions!(log, "WARN", "`task.jobs.digest`", "`0 0 5 31 2 ?` never fires");
}

#[test]
fn a_new_kind_keeps_what_the_code_gave_and_the_kind_can_take() {
    let enable = |kind| {
        let config = ExecutorConfig::tokio().concurrency_limit(1).queue_capacity(0);
        let builder = builder().executor("mail", config.rejection(Rejection::CallerRuns));
        builder.property("task.executors.mail.kind", kind).enable().unwrap()
    };
    assert_eq!(bounds(&enable("thread-pool"), "mail"), (8, 8, 0));
    assert_eq!(bounds(&enable("inline"), "mail").2, usize::MAX);

    let runtime = enable("thread-per-task");
    assert_eq!(bounds(&runtime, "mail"), (1, 1, 0));
    let (mail, gate) = (runtime.executor("mail").unwrap(), Gate::default());
    let held = gate.clone();
    mail.submit(move || held.wait());
    let ran_on = mail.submit(|| std::thread::current().id()).blocking_join();
    gate.open();
    assert_eq!(ran_on.unwrap(), std::thread::current().id());
}

#[test]
fn boots_own_defaults_mean_no_limit() {
    let pool = |key| format!("spring.task.execution.pool.{key}");
    let most =
        builder().property(pool("max-size"), i32::MAX).property(pool("queue-capacity"), i32::MAX);
    let runtime = most.property("task.scheduling.simple.concurrency-limit", -1).enable().unwrap();
    assert_eq!(bounds(&runtime, "blocking"), (8, 100_000, usize::MAX));
    drop(runtime);
    let runtime =
        builder().property("task.execution.simple.concurrency-limit", -1).enable().unwrap();
    assert!(bounds(&runtime, "tokio").1 >= 1_000_000_000);
}

#[test]
fn an_unknown_key_gets_a_hint_only_if_a_valid_one_is_near() {
    let error = |key| builder().property(key, "abort").enable().unwrap_err().to_string();
    let far = error("task.execution.rejected-policy");
    assert!(far.contains("unknown key") && !far.contains("keep-alive"), "{far}");
    assert_mentions!(error("task.execution.pool.rejecton"), "`task.execution.pool.rejection`");
    assert_mentions!(error("task.execution.core-size"), "`task.execution.pool.core-size`");
}
