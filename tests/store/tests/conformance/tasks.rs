//! A durable task's life, from its call to its end.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant, SystemTime};

use async_exec_runtime::chrono::{DateTime, Utc};
use async_exec_runtime::{Inject, builder, current_task};
use async_exec_store::durable_task;
use async_exec_store_tests::{Bed, Kind};
use serde::{Deserialize, Serialize};

use crate::probe::{Probe, gated, say};

conformance!(tasks:
    arguments_arrive_unchanged,
    failures_are_retried_until_dead_and_can_be_revived,
    panics_timeouts_and_permanent_errors_are_failures,
    a_plain_function_that_hangs_is_reported_at_its_timeout_and_keeps_its_claim,
    a_delayed_task_starts_on_time_without_polling,
    a_key_holds_until_its_task_ends,
    input_past_a_limit_is_refused,
);
conformance!(sql:
    bad_payloads_and_unknown_names_are_left,
);

const HOUR: Duration = Duration::from_secs(3600);

#[derive(Debug, Serialize, Deserialize)]
struct Order {
    lines: BTreeMap<u64, f64>,
    total: u128,
}

#[durable_task(name = "stored-name")]
fn renamed(order: Order, tags: &[String], note: Option<i8>, probe: Inject<Probe>) {
    probe.say(format!("{order:?} {tags:?} {note:?}"));
}

#[durable_task(retries = 2, retry_delay = "40ms", retry_jitter = "0s")]
async fn failing(Inject(probe): Inject<Probe>) -> anyhow::Result<()> {
    probe.say(current_task().unwrap().attempt());
    anyhow::bail!("no luck \0 '🍀'")
}

#[durable_task(retries = 0, timeout = "50ms")]
async fn misbehaving(hangs: bool) {
    assert!(hangs, "on purpose");
    std::future::pending::<()>().await;
}

fn is_transient(error: &u16) -> bool {
    *error >= 500
}

#[durable_task(retry_if = is_transient)]
async fn refused() -> Result<(), u16> {
    Err(404)
}

#[durable_task]
async fn unserializable(_map: HashMap<(u8, u8), u8>) {}

async fn arguments_arrive_unchanged(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let order = Order { lines: [(u64::MAX, 0.1 + 0.2)].into(), total: u128::MAX };
    let tags = ["'); DROP TABLE async_exec_task; -- $1 ? \\ \0 🦀".to_owned()];
    let expected = format!("{order:?} {tags:?} Some(-1)");
    renamed(order, &tags, Some(-1)).enqueue(&store).await.unwrap();
    assert_eq!(bed.count("name = 'stored-name' AND state = 'ready'").await, 1);

    let _runtime = probe.enable(&store);
    assert_eq!(probe.next().await, expected);
    bed.until_count("state = 'done'", 1).await;
    assert!(probe.rest().await.is_empty());
}

async fn failures_are_retried_until_dead_and_can_be_revived(kind: Kind) {
    let (bed, probe, errors) = (Bed::new(kind).await, Probe::new(), Probe::new());
    let (store, handler) = (bed.store().await.poll_interval(HOUR).lease(HOUR), errors.clone());
    let builder = probe.builder(&store).on_error(move |failure| handler.say(failure.attempt()));
    let (_runtime, began) = (builder.enable().unwrap(), Instant::now());
    let id = failing().enqueue(&store).await.unwrap();
    for _ in 0..2 {
        for attempt in ["1", "2", "3"] {
            assert_eq!((probe.next().await, errors.next().await), (attempt.into(), attempt.into()));
        }
        assert!(began.elapsed() >= Duration::from_millis(40 + 80));
        bed.until_count("state = 'dead'", 1).await;
        let dead = store.dead_tasks(usize::MAX).await.unwrap().remove(0);
        assert_eq!((dead.id, &*dead.name, dead.attempts), (id, "failing", 3));
        assert!(dead.error.contains("no luck \\0 '🍀'"), "{}", dead.error);
        assert!((DateTime::<Utc>::from(SystemTime::now()) - dead.died).num_minutes().abs() < 5);
        assert!(!store.retry_dead(id + 1).await.unwrap());
        assert!(store.retry_dead(id).await.unwrap());
    }
}

async fn panics_timeouts_and_permanent_errors_are_failures(kind: Kind) {
    let bed = Bed::new(kind).await;
    let store = bed.store().await;
    for call in [misbehaving(false), misbehaving(true), refused()] {
        call.enqueue(&store).await.unwrap();
    }
    let _runtime = Probe::new().enable(&store);
    bed.until_count("state = 'dead' AND attempts = 1", 3).await;
    let mut dead = store.dead_tasks(10).await.unwrap();
    dead.sort_by_key(|task| task.id);
    for (task, cause) in dead.iter().zip(["on purpose", "50ms", "404"]) {
        assert!(task.error.contains(cause), "{}", task.error);
    }
    assert_eq!(store.dead_tasks(2).await.unwrap().len(), 2);
}

async fn a_plain_function_that_hangs_is_reported_at_its_timeout_and_keeps_its_claim(kind: Kind) {
    #[durable_task(retries = 0, timeout = "20ms")]
    fn hangs(Inject(probe): Inject<Probe>) {
        tokio::runtime::Handle::current().block_on(probe.wait_at_gate());
    }
    let (bed, probe, errors) = (Bed::new(kind).await, Probe::new(), Probe::new());
    let (store, handler) = (bed.store().await, errors.clone());
    let runtime =
        probe.builder(&store).on_error(move |failure| handler.say(failure)).enable().unwrap();
    hangs().enqueue(&store).await.unwrap();
    assert!(errors.next().await.contains("timed out after 20ms"));
    assert_eq!(
        (runtime.timed_out_runs(), bed.count("state = 'running'").await),
        (vec!["hangs".to_owned()], 1)
    );
    probe.let_through(1);
    bed.until_count("state = 'dead' AND attempts = 1", 1).await;
    assert!(errors.rest().await.is_empty() && runtime.timed_out_runs().is_empty());
}

async fn a_delayed_task_starts_on_time_without_polling(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await.poll_interval(HOUR).lease(HOUR);
    let _runtime = probe.enable(&store);
    say("never").delay(Duration::MAX).enqueue(&store).await.unwrap();
    say("never").run_at(DateTime::<Utc>::MAX_UTC).enqueue(&store).await.unwrap();
    say("past").run_at(DateTime::<Utc>::MIN_UTC).enqueue(&store).await.unwrap();
    assert_eq!(probe.next().await, "past");

    let (delay, began) = (Duration::from_millis(200), SystemTime::now());
    say("delay").delay(delay).enqueue(&store).await.unwrap();
    say("time").run_at(DateTime::<Utc>::from(began + delay * 2)).enqueue(&store).await.unwrap();
    for _ in 0..2 {
        let earliest = if probe.next().await == "delay" { delay } else { delay * 2 };
        assert!(began.elapsed().unwrap() >= earliest);
    }
    let backlog = store.backlog().await.unwrap();
    assert_eq!((backlog.ready, backlog.delayed, backlog.oldest_ready), (0, 2, Duration::ZERO));
}

async fn a_key_holds_until_its_task_ends(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let racers = (0..8).map(|_| {
        let store = store.clone();
        async move { gated("first").dedup_key("key").enqueue(&store).await.unwrap() }
    });
    let ids = racers.collect::<tokio::task::JoinSet<_>>().join_all().await;
    assert_eq!(ids, [ids[0]; 8]);
    for key in ["key", "KEY", "key ", "", "' OR 1 --"] {
        say("other").dedup_key(key).delay(HOUR).enqueue(&store).await.unwrap();
    }
    assert_eq!(bed.count("1 = 1").await, 6, "keys are exact, and belong to one name");

    let _runtime = probe.enable(&store);
    assert_eq!(probe.next().await, "first");
    assert_eq!(gated("while running").dedup_key("key").enqueue(&store).await.unwrap(), ids[0]);
    probe.let_through(2);
    bed.until_count("state = 'done'", 1).await;
    assert_ne!(gated("second").dedup_key("key").enqueue(&store).await.unwrap(), ids[0]);
    assert_eq!(probe.next().await, "second");
}

async fn input_past_a_limit_is_refused(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let largest = "x".repeat((1 << 20) - r#"{"text":""}"#.len());
    for (call, cause) in [
        (say(&format!("{largest}x")), "1 MiB"),
        (say("").dedup_key("é".repeat(128)), "256 bytes"),
        (say("").dedup_key("a\0"), "NUL"),
        (unserializable([((1, 2), 3)].into()), "argument `map`"),
    ] {
        let error = call.enqueue(&store).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(bed.count("1 = 1").await, 0);
    say(&largest).dedup_key("k".repeat(255)).enqueue(&store).await.unwrap();
    let _runtime = probe.enable(&store);
    assert!(probe.next().await == largest);
}

async fn bad_payloads_and_unknown_names_are_left(kind: Kind) {
    let (bed, probe, errors) = (Bed::new(kind).await, Probe::new(), Probe::new());
    bed.execute(
        r#"INSERT INTO async_exec_task (name, payload) VALUES ('elsewhere', '{}'), ('SAY', '{}'),
           ('say', '{"text":7}'), ('say', '{}'), ('say', 'not JSON'),
           ('stored-name', '{"order":{"lines":{},"total":1},"tags":[],"dropped":null}')"#,
    )
    .await;
    let (store, handler) = (bed.store().await, errors.clone());
    let _runtime =
        probe.builder(&store).on_error(move |failure| handler.say(failure)).enable().unwrap();
    assert_eq!(probe.next().await, "Order { lines: {}, total: 1 } [] None");
    for cause in ["argument `text`: invalid type", "argument `text` is missing", "does not fit"] {
        let error = errors.next().await;
        assert!(error.contains(cause), "{error}");
    }
    bed.until_count("state = 'ready' AND attempts = 0 AND crashes = 0", 5).await;
}

#[tokio::test]
async fn mistakes_fail_enable_together() {
    let store = Bed::empty(Kind::Sqlite).await.store().await;
    let mistuned = store.clone().lease(Duration::ZERO).poll_interval(Duration::ZERO);
    let error = builder().with(mistuned).enable().unwrap_err().to_string();
    for fault in ["`lease`", "`poll_interval`", "durable task `say`", "Probe"] {
        assert!(error.contains(fault), "{error}");
    }
    let producer = builder().with(store.concurrency(0)).enable().unwrap();
    assert!(producer.shutdown().await.is_clean());
}

#[cfg(feature = "servers")]
#[tokio::test]
async fn redis_refuses_tasks() {
    let bed = Bed::new(Kind::Redis).await;
    let error = say("").enqueue(&bed.store().await).await.unwrap_err().to_string();
    assert!(error.contains("keeps only locks"), "{error}");
}

#[derive(Debug)]
struct Throttled(std::io::Error);

impl std::fmt::Display for Throttled {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("request failed")
    }
}

impl std::error::Error for Throttled {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&self.0)
    }
}

type Request = std::pin::Pin<Box<dyn Future<Output = Result<(), Throttled>> + Send>>;

const ONCE_MORE: u8 = 1;

#[durable_task(retries = ONCE_MORE, retry_delay = "1d", retry_after = |_| Some(Duration::ZERO))]
fn throttled(Inject(store): Inject<async_exec_store::Store>) -> Request {
    Box::pin(async move {
        let running = store.backlog().await.unwrap().running;
        Err(Throttled(std::io::Error::other(format!("429 for {running} task"))))
    })
}

conformance!(tasks: a_returned_future_is_retried_when_its_error_says_and_dies_with_its_causes);

async fn a_returned_future_is_retried_when_its_error_says_and_dies_with_its_causes(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    throttled().enqueue(&store).await.unwrap();
    let _runtime = probe.enable(&store);
    bed.until_count("state = 'dead' AND attempts = 2", 1).await;
    assert_eq!(store.dead_tasks(1).await.unwrap()[0].error, "request failed: 429 for 1 task");
}

#[tokio::test]
async fn one_job_runs_without_the_state_of_durable_tasks() {
    use async_exec_runtime::{Job, Outcome, Schedule, builder};

    let bed = Bed::new(Kind::Sqlite).await;
    let job = Job::blocking("only", Schedule::cron("-").unwrap(), |_| ());
    let run = builder().with(bed.store().await).job(job).run_job("only").await.unwrap();
    assert_eq!(run.outcome, Outcome::Succeeded);
}
