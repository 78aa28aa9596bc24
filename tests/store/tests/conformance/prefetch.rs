//! Claiming ahead, and not claiming for an executor that is busy.

use std::time::Duration;

use async_exec_runtime::{ExecutorConfig, Inject};
use async_exec_store::{DurableCall, durable_task};
use async_exec_store_tests::{Bed, Kind, until};

use crate::probe::{Probe, replica, say};

conformance!(tasks:
    an_idle_replica_gets_what_a_busy_one_has_no_slot_for,
    what_was_prefetched_goes_back_to_its_place_when_tasks_turn_slow,
);
conformance!(sql: a_task_behind_the_cursor_is_found_within_the_backlog);

#[durable_task]
pub(crate) async fn step(number: u32, is_slow: bool, Inject(probe): Inject<Probe>) {
    if is_slow {
        probe.say_and_wait(number).await;
    } else {
        probe.say(number);
    }
}

/// 300 quick tasks, then `slow` that wait at the gate, and then quick ones up to 600.
pub(crate) fn backlog(slow: u32) -> impl Iterator<Item = DurableCall> {
    (0..600).map(move |number| step(number, (300..300 + slow).contains(&number)))
}

async fn an_idle_replica_gets_what_a_busy_one_has_no_slot_for(kind: Kind) {
    let (bed, [busy, idle]) = (Bed::new(kind).await, [Probe::new(), Probe::new()]);
    let (store, of_32) = (bed.store().await, ExecutorConfig::tokio().concurrency_limit(32));
    let runtime = busy.builder(&store).executor("tokio", of_32).enable().unwrap();
    for gate in [(); 32].map(|()| busy.clone()) {
        runtime.executor("tokio").unwrap().spawn(async move { gate.wait_at_gate().await });
    }
    store.enqueue_all((0..32).map(|_| say(""))).await.unwrap();
    // It runs on the other executor, and its queue has its turn after theirs.
    crate::claims::plain().enqueue(&store).await.unwrap();
    assert_eq!(busy.next().await, "plain");
    assert_eq!(bed.count("name = 'say' AND state = 'ready'").await, 32);
    let _other = replica(idle.builder(&bed.store().await));
    bed.until_count("state = 'done'", 33).await;
    assert_eq!((idle.rest().await.len(), busy.rest().await.len()), (32, 0));
    busy.let_through(32);
}

async fn what_was_prefetched_goes_back_to_its_place_when_tasks_turn_slow(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await.concurrency(1).lease(Duration::from_secs(3600));
    store.enqueue_all(backlog(1)).await.unwrap();
    let _runtime = probe.enable(&store);
    bed.until_count("state = 'done'", 300).await;
    bed.until_count("state = 'ready' AND attempts = 0 AND crashes = 0", 299).await;
    probe.let_through(1);
    bed.until_count("state = 'done'", 600).await;
    assert_eq!(probe.rest().await, Vec::from_iter((0..600).map(|number| number.to_string())));
}

async fn a_task_behind_the_cursor_is_found_within_the_backlog(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await.concurrency(1);
    store.enqueue_all((0..900).map(|number| step(number, true))).await.unwrap();
    let _runtime = probe.enable(&store);
    assert_eq!(probe.next().await, "0");
    // As from a transaction that began long ago.
    let late = r#"('step', '{"number": 999, "is_slow": false}', 1)"#;
    bed.execute(format!("INSERT INTO async_exec_task (name, payload, due_at) VALUES {late}")).await;
    until("its turn", async || {
        probe.let_through(1);
        probe.next().await == "999"
    })
    .await;
    assert!(bed.count("state = 'done'").await < 800);
    probe.let_through(900);
}

conformance!(sql: only_a_task_that_had_begun_counts_a_crash);

async fn only_a_task_that_had_begun_counts_a_crash(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await.concurrency(1).lease(Duration::from_secs(2));
    store.enqueue_all(backlog(1)).await.unwrap();
    bed.claim("id > 200", 1).await;
    bed.execute("UPDATE async_exec_task SET is_prefetched = true WHERE id > 200 AND id < 600")
        .await;
    let _runtime = probe.enable(&store);
    bed.until_count("id = 301 AND lease_until > 1 AND NOT is_prefetched AND crashes = 0", 1).await;
    assert_eq!(bed.count("state = 'ready' AND needs_slot AND crashes = 0").await, 298);
    probe.let_through(1);
    bed.until_count("state = 'done'", 600).await;
    assert_eq!(bed.numbers("SELECT id FROM async_exec_ended WHERE crashes > 0").await, [600]);
}
