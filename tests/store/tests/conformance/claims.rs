//! What a worker claims, keeps and hands back.

use std::time::Duration;

use async_exec_runtime::{ExecutorConfig, Inject};
use async_exec_store::durable_task;
use async_exec_store_tests::{Bed, Kind, until, with_pool};

use crate::probe::{Probe, gated, replica, say, until_stopped};

conformance!(tasks:
    workers_share_a_queue_and_run_each_task_once,
    only_what_can_start_is_claimed,
    a_backlog_of_one_name_does_not_starve_another,
    shutdown_records_what_finishes_and_hands_back_the_rest,
    a_full_executor_holds_tasks_up_and_loses_none,
    every_kind_of_executor_runs_them,
    giving_up_for_a_shutdown_costs_no_attempt,
);
conformance!(sql:
    heartbeats_keep_a_long_task,
    a_replaced_holder_is_stopped_and_changes_nothing,
    a_prune_that_fails_holds_nothing_up,
    claims_are_renewed_while_the_application_holds_every_connection,
);

#[durable_task(executor = "${narrow:tokio}")]
async fn narrow(Inject(probe): Inject<Probe>) {
    probe.say_and_wait("narrow").await;
}

#[durable_task(executor = "${narrow:blocking}")]
pub(crate) fn plain(Inject(probe): Inject<Probe>) {
    probe.say("plain");
}

async fn workers_share_a_queue_and_run_each_task_once(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let texts: Vec<String> = (0..600).map(|number| format!("{number:03}")).collect();
    let mut workers = Vec::new();
    for _ in 0..3 {
        workers.push(replica(probe.builder(&bed.store().await.concurrency(7))));
    }
    bed.store().await.enqueue_all(texts.iter().map(|text| say(text))).await.unwrap();
    bed.until_count("state = 'done'", 600).await;
    let mut ran = probe.rest().await;
    ran.sort();
    assert_eq!(ran, texts);
}

async fn only_what_can_start_is_claimed(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await.concurrency(5);
    for _ in 0..6 {
        narrow().enqueue(&store).await.unwrap();
    }
    let builder = probe.builder(&store).property("narrow", "pair");
    let _runtime =
        builder.executor("pair", ExecutorConfig::tokio().concurrency_limit(2)).enable().unwrap();
    assert_eq!([probe.next().await, probe.next().await], ["narrow"; 2]);
    for _ in 0..6 {
        gated("wide").enqueue(&store).await.unwrap();
    }
    for _ in 0..3 {
        assert_eq!(probe.next().await, "wide");
    }
    let backlog = store.backlog().await.unwrap();
    assert_eq!((backlog.running, backlog.ready), (5, 7));
    probe.let_through(12);
    bed.until_count("state = 'done'", 12).await;
}

async fn a_backlog_of_one_name_does_not_starve_another(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await.concurrency(1);
    for number in 0..10 {
        say(&number.to_string()).enqueue(&store).await.unwrap();
    }
    gated("late").enqueue(&store).await.unwrap();
    probe.let_through(1);
    let _runtime = probe.enable(&store);
    bed.until_count("state = 'done'", 11).await;
    let mut ran = probe.rest().await;
    let late = ran.iter().position(|text| text == "late").unwrap();
    ran.remove(late);
    assert!(late < 2 && ran.is_sorted(), "{late}, {ran:?}");
}

async fn heartbeats_keep_a_long_task(kind: Kind) {
    let (bed, probe, lease) = (Bed::new(kind).await, Probe::new(), Duration::from_millis(1500));
    let store = bed.store().await.lease(lease);
    let _first = probe.enable(&store);
    let _second = replica(probe.builder(&bed.store().await.lease(lease)));
    until_stopped().enqueue(&store).await.unwrap();
    assert_eq!(probe.next().await, "began");
    let expiry = bed.numbers("SELECT lease_until FROM async_exec_task").await[0];
    let renewed = format!("lease_until > {}", expiry + 2 * lease.as_micros() as i64);
    bed.until_count(&renewed, 1).await;
    assert_eq!(bed.count("state = 'running' AND crashes = 0").await, 1);
    assert!(probe.rest().await.is_empty());
}

async fn a_replaced_holder_is_stopped_and_changes_nothing(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await.lease(Duration::from_secs(2));
    let runtime = probe.enable(&store);
    until_stopped().enqueue(&store).await.unwrap();
    assert_eq!(probe.next().await, "began");
    bed.execute("UPDATE async_exec_task SET claim_token = 7, lease_until = 9000000000000000").await;
    assert_eq!(probe.next().await, "told to stop");
    runtime.shutdown().await;
    assert_eq!(
        bed.count("state = 'running' AND claim_token = 7 AND lease_until = 9000000000000000").await,
        1
    );
}

async fn shutdown_records_what_finishes_and_hands_back_the_rest(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await.concurrency(2);
    let runtime = probe.builder(&store).drain_timeout(Duration::from_secs(1)).on_error(|_| {});
    let runtime = runtime.enable().unwrap();
    for call in [until_stopped(), gated("stuck")] {
        call.enqueue(&store).await.unwrap();
        probe.next().await;
    }
    say("unclaimed").enqueue(&store).await.unwrap();
    assert_eq!(runtime.shutdown().await.cancelled.len(), 1);
    assert_eq!(probe.rest().await, ["told to stop"]);
    assert_eq!(bed.count("state = 'done' AND name = 'until_stopped'").await, 1);
    assert_eq!(bed.count("state = 'ready' AND attempts = 0 AND crashes = 0").await, 2);
}

async fn a_full_executor_holds_tasks_up_and_loses_none(kind: Kind) {
    for capacity in [1, 0] {
        let (bed, probe, other) = (Bed::new(kind).await, Probe::new(), Probe::new());
        let store = bed.store().await;
        let one = ExecutorConfig::tokio().concurrency_limit(1).queue_capacity(capacity);
        let runtime = probe.builder(&store.clone().lease(Duration::from_secs(3600)));
        let runtime = runtime.property("narrow", "one").executor("one", one);
        // The ordinary task takes the only slot before any durable one is there to be claimed.
        let (runtime, gate) = (runtime.enable().unwrap(), other.clone());
        let executor = runtime.executor("one").unwrap();
        executor.spawn(async move { gate.wait_at_gate().await });
        narrow().enqueue(&store).await.unwrap();
        if capacity == 1 {
            until("the claim to queue", async || executor.stats().queued == 1).await;
            let handed_back = async {
                bed.until_count("state = 'ready' AND attempts = 0 AND crashes = 0", 1).await;
                other.let_through(1);
            };
            tokio::join!(runtime.shutdown(), handed_back);
            assert!(probe.rest().await.is_empty());
        } else {
            say("passes").enqueue(&store).await.unwrap();
            assert_eq!(probe.next().await, "passes");
            assert_eq!(bed.count("name = 'narrow' AND state = 'ready'").await, 1);
            other.let_through(1);
            probe.let_through(1);
            assert_eq!(probe.next().await, "narrow");
        }
    }
}

async fn every_kind_of_executor_runs_them(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    for config in [
        ExecutorConfig::thread_pool().core_size(0).max_size(2).queue_capacity(0),
        ExecutorConfig::thread_pool().core_size(1).max_size(4).queue_capacity(1),
        ExecutorConfig::thread_per_task().concurrency_limit(2),
        ExecutorConfig::inline(),
        ExecutorConfig::adapter(|run| drop(std::thread::spawn(run))),
    ] {
        for _ in 0..5 {
            narrow().enqueue(&store).await.unwrap();
            plain().enqueue(&store).await.unwrap();
        }
        probe.let_through(5);
        let builder = probe.builder(&store).property("narrow", "chosen");
        let runtime = builder.executor("chosen", config).enable().unwrap();
        bed.until_count("state <> 'done'", 0).await;
        assert_eq!(probe.rest().await.len(), 10);
        runtime.shutdown().await;
    }
}

#[durable_task(retries = 0)]
async fn obedient(Inject(probe): Inject<Probe>) -> Result<(), &'static str> {
    probe.say("began");
    async_exec_runtime::stop_requested().await;
    Err("stopped early")
}

async fn giving_up_for_a_shutdown_costs_no_attempt(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let runtime = probe.enable(&store);
    obedient().enqueue(&store).await.unwrap();
    probe.next().await;
    runtime.shutdown().await;
    assert_eq!(bed.count("state = 'ready' AND attempts = 0").await, 1);
}

async fn a_prune_that_fails_holds_nothing_up(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await.retention(Duration::ZERO);
    bed.execute(
        "INSERT INTO async_exec_ended (id, name, payload, state, ended_at, attempts, failures, crashes) \
         VALUES (99, 'say', '{}', 'done', 0, 0, 0, 0); \
         CREATE TABLE receipts (task BIGINT, FOREIGN KEY (task) REFERENCES async_exec_ended (id)); \
         INSERT INTO receipts VALUES (99)",
    )
    .await;
    say("runs").enqueue(&store).await.unwrap();
    let _runtime = probe.enable(&store);
    assert_eq!(probe.next().await, "runs");
}

async fn claims_are_renewed_while_the_application_holds_every_connection(kind: Kind) {
    let (bed, probe, lease) = (Bed::new(kind).await, Probe::new(), Duration::from_millis(1500));
    with_pool!(bed, 1, |pool| {
        let store = async_exec_store::Store::from(pool.clone()).lease(lease);
        until_stopped().enqueue(&store).await.unwrap();
        let _held = pool.acquire().await.unwrap();
        let _runtime = probe.enable(&store);
        assert_eq!(probe.next().await, "began");
        let expiry = bed.numbers("SELECT lease_until FROM async_exec_task").await[0];
        bed.until_count(&format!("lease_until > {expiry} AND crashes = 0"), 1).await;
    });
}
