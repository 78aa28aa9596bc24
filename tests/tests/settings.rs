//! Settings files and keys.

use std::time::Duration;

use async_exec_runtime::chrono::DateTime;
use async_exec_runtime::{
    AsyncExec, Builder, EnableError, ExecutorConfig, TestKit, async_task, builder, current_task,
    executor,
};
use async_exec_tests::{assert_mentions, subscriber};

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

fn with_file<R>(name: &str, bytes: impl AsRef<[u8]>, start: impl FnOnce(Builder) -> R) -> R {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join(name);
    std::fs::write(&path, bytes).unwrap();
    start(builder().settings_file(path))
}

fn load(name: &str, bytes: impl AsRef<[u8]>) -> Result<AsyncExec, EnableError> {
    with_file(name, bytes, Builder::enable)
}

fn bounds(runtime: &AsyncExec, executor: &str) -> (usize, usize, usize) {
    let stats = runtime.executor(executor).unwrap().stats();
    (stats.core_size, stats.max_size, stats.queue_capacity.unwrap_or(usize::MAX))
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
fn every_way_to_write_and_save_a_file_gives_the_same_result() {
    let files = [
        ("a.yml", "task:\n  execution:\n    pool:\n      coreSize: 3\n      max_size: '4'\n"),
        (
            "a.YAML",
            "---\n# Größe\nspring.task.execution:\n  pool.core-size: \"3\"\n  pool.maxSize: 4",
        ),
        ("a.toml", "[spring.task.execution.pool]\ncore_size = 3\nmax-size = \"4\"\n"),
        ("a.toml", "\"task.execution.pool.core-size\" = 3\ntask.execution.pool.maxSize = 4"),
        (
            "a.properties",
            "task.execution.pool.coreSize : 3 \n! c\n  task.execution.pool.max_size 4",
        ),
    ];
    for (name, text) in files {
        let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), marked.as_bytes(), &utf16] {
            assert_eq!(bounds(&load(name, bytes).unwrap(), "blocking"), (3, 4, 10_000), "{text}");
        }
    }
    for name in ["a.yml", "a.toml", "a.properties"] {
        assert_eq!(bounds(&load(name, "# nothing\n").unwrap(), "blocking"), (8, 8, 10_000));
    }
}

#[test]
fn bad_files_are_refused_with_the_cause() {
    let refusal = |name, text: &str| load(name, text).unwrap_err();
    assert_mentions!(
        refusal("app.yml", "spring.task.execution.pool.core-sise: 8"),
        "app.yml",
        "`spring.task.execution.pool.core-sise`",
        "`task.execution.pool.core-size`",
    );
    let pool = |keys| refusal("a.yml", &format!("task.execution.pool: {{ {keys} }}"));
    assert_mentions!(pool("core-size: -1"), "`task.execution.pool.core-size` in ", "-1");
    assert_mentions!(pool("max-size: 0"), "max-size");
    assert_mentions!(pool("core-size: 9, max-size: 2"), "`core_size` is 9");
    assert_mentions!(pool("core-size: 99999999"), "100000");
    assert_mentions!(pool("queue-capacity: 1e99"), "queue-capacity", "`unbounded`");
    assert_mentions!(pool("core-size: 1, coreSize: 2"), "one key with two values");
    assert_mentions!(pool("keep-alive: soon"), "keep-alive", "soon");
    assert_mentions!(refusal("a.toml", "[task"), "a.toml", "line 1");
    assert_mentions!(refusal("a.json", "{}"), "must end in .toml");
    assert_mentions!(refusal("a.yml", &"#".repeat(2 << 20)), "a.yml", "1 MiB");
    assert_mentions!(builder().settings_file("absent.toml").enable().unwrap_err(), "absent.toml");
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
    assert_mentions!(error, "task `placed`", "settings.rs:", "`reprots`", "`reports`");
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
