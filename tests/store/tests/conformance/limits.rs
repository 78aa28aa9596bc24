//! `cluster_limit`, `rate_limit` and `limit_by`.

use std::time::Duration;

use async_exec_runtime::chrono::Utc;
use async_exec_runtime::{Inject, TestKit};
use async_exec_store::{Dialect, Duplicate, Store, Tx, durable_task};
use async_exec_store_tests::{Bed, Kind, with_pool};

use crate::leases::HOUR;
use crate::probe::{Probe, replica, say};

conformance!(tasks:
    a_limit_holds_over_replicas_and_keeps_the_order,
    a_key_at_its_limit_holds_up_no_other,
    keys_take_turns_when_there_are_more_than_slots,
    a_due_key_is_found_among_many_that_are_not,
    a_priority_counts_within_a_key,
    a_rate_counts_starts_on_every_replica,
    a_replaced_call_counts_under_its_new_key,
    a_run_that_follows_counts_under_its_own_key,
    keys_at_their_limit_hold_up_no_lower_priority,
);
conformance!(sql: rows_from_elsewhere_get_their_keys, a_dead_workers_place_comes_back_with_its_lease);
conformance!(sql_servers: a_locked_row_holds_up_no_other_key);

#[durable_task(cluster_limit = 1)]
pub(crate) async fn one_at_a_time(number: u32, Inject(probe): Inject<Probe>) {
    probe.say_and_wait(number).await;
}

#[durable_task(cluster_limit = 1, limit_by = tenant)]
async fn export(tenant: &str, number: u32, Inject(probe): Inject<Probe>) {
    probe.say_and_wait(format!("{tenant}{number}")).await;
}

#[durable_task(rate_limit = "2/1h", limit_by = tenant)]
pub(crate) async fn hourly(tenant: &str, Inject(probe): Inject<Probe>) {
    probe.say(tenant);
}

/// Every queue of a worker has had a turn by the time that these have run.
async fn assert_nothing_else_starts(store: &Store, probe: &Probe) {
    for _ in 0..3 {
        say("marker").enqueue(store).await.unwrap();
        assert_eq!(probe.next().await, "marker");
    }
}

async fn sorted(probe: &Probe, count: usize) -> Vec<String> {
    let mut events = probe.next_few(count).await;
    events.sort();
    events
}

async fn a_limit_holds_over_replicas_and_keeps_the_order(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let _replicas = [replica(probe.builder(&store)), replica(probe.builder(&bed.store().await))];
    store.enqueue_all((0..5).map(one_at_a_time)).await.unwrap();
    for number in 0..5 {
        assert_eq!(probe.next().await, number.to_string());
        assert_nothing_else_starts(&store, &probe).await;
        probe.let_through(1);
    }
}

async fn a_key_at_its_limit_holds_up_no_other(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await.poll_interval(HOUR);
    store.enqueue_all((0..10_000).map(|number| export("large", number))).await.unwrap();
    let _runtime = probe.enable(&store);
    assert_eq!(probe.next().await, "large0");
    for tenant in ["a", "z", "'; é \"🦀", &"long".repeat(100)] {
        export(tenant, 0).enqueue(&store).await.unwrap();
        assert_eq!(probe.next().await, format!("{tenant}0"));
    }
    assert_nothing_else_starts(&store, &probe).await;
    probe.let_through(20_000);
}

async fn keys_take_turns_when_there_are_more_than_slots(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await.concurrency(1);
    let calls = ["a", "b", "c"]
        .into_iter()
        .flat_map(|tenant| (0..200).map(move |number| export(tenant, number)));
    store.enqueue_all(calls).await.unwrap();
    let _runtime = probe.enable(&store);
    assert_eq!(probe.next().await, "a0");
    probe.let_through(4);
    assert!(sorted(&probe, 4).await.iter().any(|event| event == "c0"));
    probe.let_through(600);
}

async fn a_due_key_is_found_among_many_that_are_not(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await.poll_interval(HOUR);
    store.enqueue_all((0..3000).map(|key| export(&key.to_string(), 0).delay(HOUR))).await.unwrap();
    let _runtime = probe.enable(&store);
    export("x", 0).enqueue(&store).await.unwrap();
    assert_eq!(probe.next().await, "x0");
    // These hide the other from a look at the oldest.
    store.enqueue_all((1..500).map(|number| export("x", number))).await.unwrap();
    export("y", 0).enqueue(&store).await.unwrap();
    assert_eq!(probe.next().await, "y0");
    probe.let_through(600);
}

async fn a_priority_counts_within_a_key(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let calls = [
        export("a", 3).priority(-1),
        export("a", 1).priority(0),
        export("a", 2),
        export("a", 0).priority(1),
    ];
    store.enqueue_all(calls).await.unwrap();
    probe.let_through(4);
    let _runtime = probe.enable(&store);
    assert_eq!(probe.next_few(4).await, ["a0", "a1", "a2", "a3"]);
}

async fn a_rate_counts_starts_on_every_replica(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    hourly("a").enqueue(&store).await.unwrap();
    let first = replica(probe.builder(&bed.store().await));
    assert_eq!(probe.next().await, "a");
    first.shutdown().await;
    store.enqueue_all(["a", "a", "a", "b", "b", "b"].map(hourly)).await.unwrap();
    let _replicas = [replica(probe.builder(&store)), replica(probe.builder(&bed.store().await))];
    assert_eq!(sorted(&probe, 3).await, ["a", "b", "b"]);
    assert_nothing_else_starts(&store, &probe).await;
}

#[tokio::test(start_paused = true)]
async fn a_rate_holds_in_every_window_and_not_only_in_fixed_ones() {
    let (store, probe, instant) = (Store::in_memory(), Probe::new(), Duration::from_millis(1));
    let kit = TestKit::start(probe.builder(&store), Utc::now()).unwrap();
    hourly("a").enqueue(&store).await.unwrap();
    kit.advance(HOUR / 2).await;
    store.enqueue_all(["a"; 4].map(hourly)).await.unwrap();
    for started in [2, 0, 0] {
        kit.advance(HOUR / 2 - instant).await;
        assert_eq!(probe.rest().await.len(), started);
        kit.advance(instant).await;
        assert_eq!(probe.rest().await.len(), 1);
    }
}

async fn a_replaced_call_counts_under_its_new_key(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let _runtime = probe.enable(&store);
    let replace =
        |tenant, number| export(tenant, number).dedup_key("k").on_duplicate(Duplicate::Replace);
    replace("a", 0).enqueue(&store).await.unwrap();
    assert_eq!(probe.next().await, "a0");
    export("b", 0).enqueue(&store).await.unwrap();
    assert_eq!(probe.next().await, "b0");
    replace("b", 1).enqueue(&store).await.unwrap();
    probe.let_through(1);
    bed.until_count("id = 1 AND state = 'done'", 1).await;
    assert_nothing_else_starts(&store, &probe).await;
    probe.let_through(2);
    assert_eq!(probe.next().await, "b1");
}

async fn rows_from_elsewhere_get_their_keys(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let dialect = match kind {
        Kind::Postgres => Dialect::Postgres,
        Kind::MySql => Dialect::MySql,
        _ => Dialect::Sqlite,
    };
    let statement = export("é", 0).priority(-3).statement(dialect).unwrap();
    let insert = sqlx::query(statement.sql()).bind(statement.parameter());
    insert.execute(&mut bed.connection().await).await.unwrap();
    assert_eq!(bed.count("priority = -3 AND limit_key = '\"é\"'").await, 1);
    let _runtime = probe.enable(&store);
    assert_eq!(probe.next().await, "é0");
    let rows = [("é", 1), ("b", 0), ("b", 1)].map(|(tenant, number)| {
        format!(r#"('export', '{{"number": {number}, "tenant" : "{tenant}"}}')"#)
    });
    bed.execute(format!("INSERT INTO async_exec_task (name, payload) VALUES {}", rows.join(",")))
        .await;
    assert_eq!(probe.next().await, "b0");
    assert_nothing_else_starts(&store, &probe).await;
    probe.let_through(4);
    assert_eq!(sorted(&probe, 2).await, ["b1", "é1"]);
}

async fn a_dead_workers_place_comes_back_with_its_lease(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    store.enqueue_all((0..2).map(|number| export("a", number))).await.unwrap();
    bed.claim("id = 1", 9_000_000_000_000_000).await;
    bed.execute("UPDATE async_exec_task SET crashes = 1 WHERE id = 1").await;
    let _runtime = probe.enable(&store);
    assert_nothing_else_starts(&store, &probe).await;
    bed.execute("UPDATE async_exec_task SET lease_until = 1 WHERE id = 1").await;
    probe.let_through(2);
    assert_eq!(probe.next_few(2).await, ["a0", "a1"], "even as a suspect it is first");
}

#[durable_task(rate_limit = "1/1h", limit_by = tenant)]
async fn rare(tenant: &str, Inject(probe): Inject<Probe>) {
    probe.say_and_wait(tenant).await;
}

async fn a_run_that_follows_counts_under_its_own_key(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let _runtime = probe.enable(&store);
    for (rule, [first, next]) in
        [(Duplicate::Replace, ["a", "b"]), (Duplicate::RunAgain, ["c", "d"])]
    {
        let call = |tenant| rare(tenant).dedup_key(first).on_duplicate(rule).enqueue(&store);
        call(first).await.unwrap();
        assert_eq!(probe.next().await, first);
        call(next).await.unwrap();
        probe.let_through(2);
        assert_eq!(probe.next().await, next);
    }
}

/// Each priority is a queue of its own, and looking at them all outlasts the poll interval.
async fn keys_at_their_limit_hold_up_no_lower_priority(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await.poll_interval(Duration::from_millis(1));
    let _runtime = probe.enable(&store);
    export("busy", 0).enqueue(&store).await.unwrap();
    assert_eq!(probe.next().await, "busy0");
    store
        .enqueue_all((1..=100).map(|number| export("busy", number).priority(number as i32)))
        .await
        .unwrap();
    export("other", 0).enqueue(&store).await.unwrap();
    assert_eq!(probe.next().await, "other0");
    assert_nothing_else_starts(&store, &probe).await;
    probe.let_through(2);
    assert_eq!(probe.next().await, "busy100");
    probe.let_through(100);
}

#[cfg_attr(not(feature = "servers"), expect(dead_code))]
async fn a_locked_row_holds_up_no_other_key(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await.concurrency(1);
    let debounced = || export("b", 0).dedup_key("k").on_duplicate(Duplicate::Replace);
    let id = debounced().enqueue(&store).await.unwrap();
    store.enqueue_all([export("a", 0), export("c", 0), export("c", 1)]).await.unwrap();
    probe.let_through(4);
    with_pool!(bed, 1, |pool| {
        let mut tx = Tx::begin(&pool).await.unwrap();
        debounced().enqueue_in(&mut tx).await.unwrap();
        let _runtime = probe.enable(&store);
        assert_eq!(sorted(&probe, 3).await, ["a0", "c0", "c1"]);
        let error = store.cancel(id).await.unwrap_err().to_string();
        assert!(error.starts_with("another transaction holds a lock"), "{error}");
        tx.commit().await.unwrap();
        assert_eq!(probe.next().await, "b0");
    });
}
