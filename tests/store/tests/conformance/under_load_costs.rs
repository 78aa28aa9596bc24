//! What large and awkward backlogs cost the server, by its own statistics and on the wire.
//! With `FULL_SIZE=1`, three of these are some times larger.

use std::time::Duration;

use async_exec_runtime::Inject;
use async_exec_store::{Store, durable_task};
use async_exec_store_tests::tasks::{numbered, once_an_hour};
use async_exec_store_tests::{Bed, Fleet, Kind, Relay, until};

use crate::leases::HOUR;
use crate::probe::{Probe, say};
use crate::replicas::REPLICA;
use crate::under_load::through_relay;

conformance!(sql_servers:
    a_new_key_starts_without_a_walk_over_the_delayed_ones,
    a_replica_is_idle_while_every_key_waits_at_its_rate,
    an_idle_replica_reads_no_delayed_tasks,
    many_priorities_cost_about_as_much_as_one,
    many_priorities_with_keys_cost_about_as_much_as_one,
    a_keyed_drain_is_steady_under_an_old_transaction,
);

#[durable_task(cluster_limit = 1, limit_by = key)]
async fn held_by_key(key: &str, Inject(probe): Inject<Probe>) {
    probe.say_and_wait(key).await;
}

#[durable_task(cluster_limit = 1, limit_by = key)]
async fn counted_by_key(key: u32, Inject(probe): Inject<Probe>) {
    probe.wait_at_gate().await;
    probe.say(key);
}

#[durable_task]
async fn perhaps(value: Option<u32>) -> Option<u32> {
    value
}

fn size(usual: u32, full: u32) -> u32 {
    if std::env::var_os("FULL_SIZE").is_some() { full } else { usual }
}

async fn until_drained(store: &Store) {
    until("the drain", async || store.backlog().await.unwrap() == Default::default()).await;
}

async fn a_new_key_starts_without_a_walk_over_the_delayed_ones(kind: Kind) {
    let keys = i64::from(size(30_000, 300_000));
    let (bed, probe) = (Bed::measured(kind).await, Probe::new());
    let store = bed.store().await;
    let delayed = (0..keys).map(|key| held_by_key(&format!("delayed {key}")).delay(HOUR));
    store.enqueue_all(delayed).await.unwrap();
    store.enqueue_all((0..110).map(|_| held_by_key("busy"))).await.unwrap();
    let before = bed.all_rows_read().await;

    let store = Store::connect(&bed.url).await.unwrap();
    let runtime = probe.enable(&store);
    assert_eq!(probe.next().await, "busy");
    for key in ["a new one", "the newest"] {
        held_by_key(key).enqueue(&store).await.unwrap();
        assert_eq!(probe.next().await, key);
    }
    store.enqueue_all((0..100).map(|_| say("another name"))).await.unwrap();
    assert_eq!(probe.next_few(100).await, ["another name"; 100]);
    probe.let_through(112);
    runtime.shutdown().await;
    let read = bed.all_rows_read().await - before;
    assert!(read < keys / 2, "{read} rows were read");
}

/// The rows read and the round trips made in two seconds, which span PostgreSQL's reports.
async fn cost_of_idling(bed: &Bed, relay: &Relay) -> (i64, usize) {
    let before = (bed.rows_read().await, relay.round_trips());
    // This orders nothing. It is the window in which to count.
    tokio::time::sleep(Duration::from_secs(2)).await;
    (bed.rows_read().await - before.0, relay.round_trips() - before.1)
}

/// Has a replica run `count` tasks and then come to rest. It is a process of its own, since each
/// enqueue of another test would wake a worker in this one.
async fn assert_becomes_idle(bed: &Bed, count: usize) -> (Relay, Fleet) {
    let relay = Relay::to(&bed.url).await;
    let mut fleet = Fleet::new(REPLICA, &relay.url);
    fleet.spawn("default-worker", 0.0);
    for _ in 0..count {
        fleet.next_of("ran").await;
    }
    // The first windows may still hold the work that came before. A poll reads two short pages of
    // keys, and MySQL counts some hundred rows for being asked.
    let mut costs = Vec::new();
    while !costs.last().is_some_and(|&(rows, round_trips)| rows < 2000 && round_trips < 60) {
        assert!(costs.len() < 8, "rows and round trips in each window: {costs:?}");
        costs.push(cost_of_idling(bed, &relay).await);
    }
    (relay, fleet)
}

async fn a_replica_is_idle_while_every_key_waits_at_its_rate(kind: Kind) {
    const KEYS: u32 = 20_000;
    let bed = Bed::measured(kind).await;
    let store = bed.store().await;
    store.enqueue_all((0..KEYS).chain(0..KEYS).map(once_an_hour)).await.unwrap();
    let (_relay, mut fleet) = assert_becomes_idle(&bed, KEYS as usize).await;
    once_an_hour(KEYS).enqueue(&store).await.unwrap();
    assert_eq!(fleet.next_of("ran").await.number, i64::from(KEYS));
}

async fn an_idle_replica_reads_no_delayed_tasks(kind: Kind) {
    let bed = Bed::measured(kind).await;
    let delayed = (0..50_000).map(|number| numbered(number, 0).delay(HOUR));
    bed.store().await.enqueue_all(delayed.chain([numbered(-1, 0)])).await.unwrap();
    assert_becomes_idle(&bed, 1).await;
}

/// The rows read and the round trips made to run 3,000 tasks.
async fn cost_of_priorities(kind: Kind, priorities: u32, has_keys: bool) -> (i64, usize) {
    let (bed, probe) = (Bed::measured(kind).await, Probe::new());
    let (store, priority) = (bed.store().await, |number: u32| (number / 3 % priorities) as i32);
    if has_keys {
        let calls =
            (0..3000).map(|number| counted_by_key(number % 1000).priority(priority(number)));
        store.enqueue_all(calls).await.unwrap();
    } else {
        let calls = (0..3000).map(|number| say("").priority(priority(number)));
        store.enqueue_all(calls).await.unwrap();
    }
    probe.let_through(3000);
    let before = bed.all_rows_read().await;
    let (relay, store) = through_relay(&bed).await;
    let runtime = probe.enable(&store);
    probe.next_few(3000).await;
    runtime.shutdown().await;
    (bed.all_rows_read().await - before, relay.round_trips())
}

async fn compare_priorities(kind: Kind, has_keys: bool) {
    let one = cost_of_priorities(kind, 1, has_keys).await;
    let many = cost_of_priorities(kind, 1000, has_keys).await;
    // The size of a batch follows the machine's pace, so neither count is exact.
    assert!(
        many.0 < 3 * one.0 && many.1 < 3 * one.1 + 100,
        "rows and round trips: {many:?}, against {one:?} for one priority"
    );
}

async fn many_priorities_cost_about_as_much_as_one(kind: Kind) {
    compare_priorities(kind, false).await;
}

async fn many_priorities_with_keys_cost_about_as_much_as_one(kind: Kind) {
    compare_priorities(kind, true).await;
}

async fn a_keyed_drain_is_steady_under_an_old_transaction(kind: Kind) {
    let part = size(2000, 10_000) as usize;
    let (bed, probe) = (Bed::measured(kind).await, Probe::new());
    let store = bed.store().await.poll_interval(HOUR).lease(HOUR);
    // The last part is not measured, so that the backlog is never short of keys.
    let calls = (0..7 * part as u32).map(|number| counted_by_key(number % 200));
    store.enqueue_all(calls).await.unwrap();
    bed.execute("CREATE TABLE orders (id BIGINT)").await;
    let begin = match kind {
        Kind::Postgres => "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT COUNT(*) FROM orders",
        _ => "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; BEGIN; SELECT COUNT(*) FROM orders",
    };
    let mut old = bed.connection().await;
    sqlx::raw_sql(begin).execute(&mut old).await.unwrap();
    let _runtime = probe.enable(&store);
    let mut pages = Vec::new();
    for _ in 0..6 {
        let before = bed.pages_read().await;
        probe.let_through(part);
        probe.next_few(part).await;
        pages.push(bed.pages_read().await - before);
    }
    probe.let_through(part);
    let (early, late) = (pages[0] + pages[1], pages[4] + pages[5]);
    assert!(3 * late < 4 * early, "pages read for each {part} tasks: {pages:?}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn on_postgres_the_set_of_statements_is_fixed() {
    let (bed, probe) = (Bed::measured(Kind::Postgres).await, Probe::new());
    let (store, mut random) = (bed.store().await, fastrand::Rng::with_seed(1));
    let _runtime = probe.enable(&store);
    let mut statements_after = async |sizes: std::ops::Range<u32>| {
        for size in sizes {
            let calls = (0..size).map(|number| perhaps(random.bool().then_some(number)));
            store.enqueue_all(calls).await.unwrap();
            until_drained(&store).await;
        }
        bed.numbers("SELECT COUNT(*) FROM pg_stat_statements").await[0]
    };
    let (first, second) =
        (statements_after(1..20).await, statements_after(20..size(80, 550)).await);
    // A few run only now and then, such as those that prune.
    assert!(second <= first + 8, "{first} statements became {second}");
}
