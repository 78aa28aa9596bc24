//! What we ask of the server, counted on the wire, and what happens when the wire goes dead.

use std::time::Duration;

use async_exec_runtime::spi::{Backend, LockRequest, Turn};
use async_exec_store::{Store, StoreError};
use async_exec_store_tests::{Bed, Kind, Relay, until};
use tokio::task::JoinSet;

use crate::leases::{HOUR, request, runs, tick};
use crate::probe::{Probe, say};

conformance!(sql_servers:
    a_thousand_locks_on_one_tick_share_round_trips,
    an_idle_worker_does_not_ask_about_each_name,
    a_large_backlog_is_estimated,
    it_opens_no_more_connections_than_it_is_given,
    enqueue_finds_a_live_connection_among_dead_ones,
    work_goes_on_after_the_network_was_silent,
    a_connection_that_goes_silent_on_its_way_back_to_the_pool_is_replaced,
    an_error_says_whether_the_change_may_have_been_made,
);

async fn through_relay(bed: &Bed) -> (Relay, Store) {
    let relay = Relay::to(&bed.url).await;
    let store = Store::connect(&relay.url).await.unwrap();
    (relay, store.poll_interval(Duration::from_millis(50)))
}

async fn a_thousand_locks_on_one_tick_share_round_trips(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let ((relay, store), other) = (through_relay(&bed).await, bed.store().await);
    let _runtime = probe.enable(&other);
    for turn in [tick(1), tick(2)].map(Turn::Tick) {
        let mut racers = JoinSet::new();
        for name in 0..1000 {
            for store in [store.clone(), other.clone()] {
                let request = LockRequest { name: name.to_string(), ..request(turn) };
                racers.spawn(async move { runs(&store, &request).await.then_some(name) });
            }
        }
        Backend::ping(&other).await.unwrap();
        say("beside").enqueue(&other).await.unwrap();
        assert_eq!(probe.next().await, "beside");
        let mut ran = Vec::from_iter(racers.join_all().await.into_iter().flatten());
        ran.sort_unstable();
        assert_eq!(ran, Vec::from_iter(0..1000));
    }
    assert!(relay.round_trips() < 1000, "{} for 2,000 ticks", relay.round_trips());
}

async fn an_idle_worker_does_not_ask_about_each_name(kind: Kind) {
    let largest_request = async |runs: fn(&str) -> bool| {
        let (bed, probe) = (Bed::new(kind).await, Probe::new());
        let (relay, store) = through_relay(&bed).await;
        let runtime = probe.enable(&store.filter_tasks(runs));
        until("it to settle", async || relay.round_trips() > 60).await;
        let mut largest = [0; 7];
        for in_span in &mut largest {
            let (trips, _) = (relay.round_trips(), relay.take_largest_request());
            until("more polls", async || relay.round_trips() > trips + 20).await;
            *in_span = relay.take_largest_request();
        }
        runtime.shutdown().await;
        largest.sort_unstable();
        largest
    };
    // The loops have different periods, so a span may lack the largest request. And a heartbeat, which
    // does list the names, falls into few spans.
    let [.., for_one] = largest_request(|name| name == "say").await;
    let [_, _, for_all, ..] = largest_request(|_| true).await;
    // Only the digits of a number may differ.
    assert!(for_all <= for_one + 8, "{for_all} bytes for every name, and {for_one} for one");
}

async fn a_connection_that_goes_silent_on_its_way_back_to_the_pool_is_replaced(kind: Kind) {
    let bed = Bed::new(kind).await;
    let (relay, store) = through_relay(&bed).await;
    let store = store.connections(1);
    Backend::ping(&store).await.unwrap();
    // The pool pings a connection that comes back, so that ping is still on its way.
    relay.set_latency(Duration::from_millis(200));
    Backend::ping(&store).await.unwrap();
    relay.silence_open_connections();
    relay.set_latency(Duration::ZERO);
    until("a new connection", async || Backend::ping(&store).await.is_ok()).await;
}

async fn a_large_backlog_is_estimated(kind: Kind) {
    let bed = Bed::new(kind).await;
    bed.execute(
        "CREATE TABLE numbers (n BIGINT);
         INSERT INTO numbers WITH RECURSIVE r (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < 400)
         SELECT n FROM r;
         INSERT INTO async_exec_task (name, payload, due_at)
         SELECT 'say', '{}', CASE WHEN b.n <= 100 THEN 9000000000000000 ELSE 1 END
         FROM numbers a, numbers b",
    )
    .await;
    let backlog = bed.store().await.backlog().await.unwrap();
    assert!(backlog.ready.abs_diff(120_000) < 12_000, "{backlog:?}");
    assert!(backlog.delayed.abs_diff(40_000) < 12_000, "{backlog:?}");
    assert_eq!((backlog.running, backlog.dead), (0, 0));
}

async fn it_opens_no_more_connections_than_it_is_given(kind: Kind) {
    for count in [1, 3] {
        let (bed, probe) = (Bed::new(kind).await, Probe::new());
        let ((relay, store), other) = (through_relay(&bed).await, bed.store().await);
        let (store, opened) = (store.connections(count), relay.connections());
        let _runtime = probe.enable(&store);
        for _ in 0..20 {
            say("").enqueue(&other).await.unwrap();
            let lock = request(Turn::Unscheduled);
            let (ran, ping, backlog) =
                tokio::join!(runs(&store, &lock), Backend::ping(&store), store.backlog());
            assert!(ran && ping.is_ok() && backlog.is_ok());
        }
        bed.until_count("state = 'done'", 20).await;
        assert!(relay.connections() - opened <= count as usize);
    }
}

async fn enqueue_finds_a_live_connection_among_dead_ones(kind: Kind) {
    let bed = Bed::new(kind).await;
    let (relay, store) = through_relay(&bed).await;
    let enqueue_many = async || {
        let calls = (0..8).map(|_| store.clone());
        let calls = calls.map(|store| async move { say("").enqueue(&store).await.unwrap() });
        calls.collect::<JoinSet<_>>().join_all().await;
    };
    enqueue_many().await;
    relay.silence_open_connections();
    enqueue_many().await;
    assert_eq!(bed.count("1 = 1").await, 16);
}

async fn work_goes_on_after_the_network_was_silent(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let ((relay, store), other) = (through_relay(&bed).await, bed.store().await);
    let _runtime = probe.enable(&store);
    say("before").enqueue(&other).await.unwrap();
    bed.until_count("state = 'done'", 1).await;
    relay.set_silent(true);
    let (ping, backlog) = tokio::join!(Backend::ping(&store), store.backlog());
    assert!(ping.is_err() && backlog.is_err());
    say("after").enqueue(&other).await.unwrap();
    relay.set_silent(false);
    assert_eq!([probe.next().await, probe.next().await], ["before", "after"]);
    Backend::ping(&store).await.unwrap();
}

async fn an_error_says_whether_the_change_may_have_been_made(kind: Kind) {
    let bed = Bed::new(kind).await;
    let (relay, store) = through_relay(&bed).await;
    let kind_of = |error: StoreError| {
        [error.is_refused(), error.is_unreachable(), error.is_outcome_unknown()]
    };
    let refused = say("").priority(1001).enqueue(&store).await.unwrap_err();
    assert_eq!(kind_of(refused), [true, false, false]);

    relay.hang_up_after(if kind == Kind::Postgres { "COMMIT\0" } else { "COMMIT AND" });
    assert_eq!(kind_of(say("").enqueue(&store).await.unwrap_err()), [false, false, true]);
    bed.until_count("true", 1).await;

    relay.set_silent(true);
    assert_eq!(kind_of(say("").enqueue(&store).await.unwrap_err()), [false, true, false]);
    assert_eq!(bed.count("true").await, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn on_postgres_a_listener_that_went_silent_costs_no_connection() {
    let (bed, probe) = (Bed::new(Kind::Postgres).await, Probe::new());
    let ((relay, store), other) = (through_relay(&bed).await, bed.store().await);
    say("").enqueue(&other).await.unwrap();
    let _runtime = probe.enable(&store.connections(3).poll_interval(HOUR).lease(HOUR));
    let listens = "SELECT COUNT(*) FROM pg_stat_activity \
                   WHERE datname = current_database() AND query LIKE 'LISTEN%'";
    for round in 1..=2 {
        bed.until_count("state = 'done'", round).await;
        until("the listener", async || bed.numbers(listens).await != [0]).await;
        relay.silence_open_connections();
        say("").enqueue(&other).await.unwrap();
    }
    bed.until_count("state = 'done'", 3).await;
}
