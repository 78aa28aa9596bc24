//! Large values, slow links and bursts of calls.

use std::time::Duration;

use async_exec_runtime::spi::Turn;
use async_exec_runtime::{Inject, Schedule};
use async_exec_store::{Cancellation, Store, StoreError, TaskQuery, TaskState, durable_task};
use async_exec_store_tests::{Bed, Kind, Relay, soon, until};
use tokio::task::JoinSet;

use crate::leases::{HOUR, request, runs};
use crate::probe::{Probe, say, until_state};

conformance!(sql_servers:
    large_payloads_all_run_over_a_slow_link,
    handles_on_large_values_all_resolve_over_a_slow_link,
    a_burst_of_cancels_succeeds_and_locks_go_on,
    a_burst_of_every_other_call_succeeds_and_locks_go_on,
);

const MEGABYTE: usize = 1_000_000;

#[durable_task]
async fn weigh(cargo: &str, Inject(probe): Inject<Probe>) {
    probe.say(cargo.len());
}

#[durable_task]
async fn fill(bytes: usize, Inject(probe): Inject<Probe>) -> String {
    probe.say_and_wait("filling").await;
    "x".repeat(bytes)
}

#[durable_task(retries = 0)]
async fn complain(Inject(probe): Inject<Probe>) -> Result<(), String> {
    probe.say_and_wait("complaining").await;
    Err("🦀".repeat(16_000))
}

pub(crate) async fn through_relay(bed: &Bed) -> (Relay, Store) {
    let relay = Relay::to(&bed.url).await;
    let store = Store::connect(&relay.url).await.unwrap();
    (relay, store)
}

async fn large_payloads_all_run_over_a_slow_link(kind: Kind) {
    let (bed, probe, cargo) = (Bed::new(kind).await, Probe::new(), "x".repeat(MEGABYTE));
    let ((relay, store), direct) = (through_relay(&bed).await, bed.store().await);
    let ids = direct.enqueue_all((0..64).map(|_| weigh(&cargo))).await.unwrap();
    say("another name").enqueue(&direct).await.unwrap();
    relay.set_bandwidth(10 * MEGABYTE as u32);
    let _runtime = probe.enable(&store);
    let events = probe.next_few(65).await;
    assert!(events[..64].contains(&"another name".to_owned()), "it waited for all the others");
    for id in ids {
        let task = until_state(&direct, id, TaskState::Done).await;
        assert_eq!((task.attempts, task.crashes), (0, 0));
    }
    assert!(probe.rest().await.is_empty(), "some ran twice");
}

async fn handles_on_large_values_all_resolve_over_a_slow_link(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let ((relay, far), direct) = (through_relay(&bed).await, bed.store().await);
    let sizes = Vec::from_iter([MEGABYTE; 80].into_iter().chain([1]));
    let ids = direct.enqueue_all(sizes.iter().copied().map(fill)).await.unwrap();
    probe.let_through(ids.len());
    let _runtime = probe.enable(&direct.clone().concurrency(8));
    for &id in &ids {
        until_state(&direct, id, TaskState::Done).await;
    }
    relay.set_bandwidth(10 * MEGABYTE as u32);
    let mut handles = JoinSet::new();
    for (id, size) in ids.into_iter().zip(sizes) {
        let handle = far.handle::<String>(id);
        handles.spawn(async move { assert_eq!(handle.await.unwrap().len(), size) });
    }
    soon("the values", handles.join_all()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn on_mysql_large_values_are_recorded_through_small_packets() {
    let bed = Bed::with_options(Kind::MySql, "--max-allowed-packet=4M").await;
    let (store, probe, size) = (bed.store().await, Probe::new(), (1 << 20) - 2);
    let ids = store.enqueue_all([size; 8].map(fill)).await.unwrap();
    let _runtime = probe.enable(&store);
    probe.next_few(8).await;
    probe.let_through(8);
    for id in ids {
        assert_eq!(soon("a value", store.handle::<String>(id)).await.unwrap().len(), size);
    }
    say("afterwards").enqueue(&store).await.unwrap();
    assert_eq!(probe.next().await, "afterwards");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn on_mysql_many_long_errors_are_recorded_through_small_packets() {
    let bed = Bed::with_options(Kind::MySql, "--max-allowed-packet=4M").await;
    let (store, probe) = (bed.store().await.concurrency(500), Probe::new());
    store.enqueue_all((0..500).map(|_| complain())).await.unwrap();
    let _runtime = probe.enable(&store);
    probe.next_few(500).await;
    probe.let_through(500);
    let observer = bed.store().await;
    until("every death", async || observer.backlog().await.unwrap().dead == 500).await;
    say("afterwards").enqueue(&store).await.unwrap();
    assert_eq!(probe.next().await, "afterwards");
}

/// Makes one call for each of `count` waiting tasks at once, 2 ms from the database, and takes a lock
/// over and over meanwhile. Returns a store that is close by.
async fn burst<F>(bed: &Bed, count: usize, call: impl Fn(Store, usize, i64) -> F) -> Store
where
    F: Future<Output = Result<(), StoreError>> + Send + 'static,
{
    let ((relay, store), direct) = (through_relay(bed).await, bed.store().await);
    let waiting = (0..count).map(|number| say("").dedup_key(number.to_string()).delay(HOUR));
    let ids = direct.enqueue_all(waiting).await.unwrap();
    let lock = request(Turn::Unscheduled);
    assert!(runs(&store, &lock).await);
    relay.set_latency(Duration::from_millis(2));
    let calls = ids.into_iter().enumerate().map(|(number, id)| call(store.clone(), number, id));
    let calls = tokio::spawn(calls.collect::<JoinSet<_>>().join_all());
    let locking = async {
        while !calls.is_finished() {
            let before = relay.round_trips();
            assert!(runs(&store, &lock).await);
            let passed = relay.round_trips() - before;
            assert!(passed < 500, "a lock waited behind {passed} round trips");
        }
    };
    soon("the burst", locking).await;
    let errors = Vec::from_iter(calls.await.unwrap().into_iter().filter_map(Result::err));
    assert!(errors.is_empty(), "{} failed, the first with: {}", errors.len(), errors[0]);
    direct
}

async fn a_burst_of_cancels_succeeds_and_locks_go_on(kind: Kind) {
    let bed = Bed::new(kind).await;
    let cancel = async |store: Store, _, id| {
        store.cancel(id).await.map(|done| assert_eq!(done, Cancellation::Cancelled))
    };
    assert_eq!(burst(&bed, 3000, cancel).await.backlog().await.unwrap().delayed, 0);
}

async fn a_burst_of_every_other_call_succeeds_and_locks_go_on(kind: Kind) {
    let bed = Bed::new(kind).await;
    let call = async |store: Store, number: usize, id: i64| {
        let name = number.to_string();
        match number % 15 {
            0 => assert!(store.task(id).await?.is_some()),
            1 => assert_eq!(store.cancel_by_key("say", &name).await?, Cancellation::Cancelled),
            2 => assert!(store.delete(id).await?),
            3 => assert!(store.reschedule(id, async_exec_runtime::chrono::Utc::now()).await?),
            4 => assert!(!store.retry_dead(id).await?),
            5 => assert_eq!(store.list_tasks(TaskQuery::default().limit(1)).await?.len(), 1),
            6 => assert_ne!(say("").enqueue(&store).await?, id),
            7 => store.schedule(&name, Schedule::fixed_rate(HOUR), say("")).await.map(drop)?,
            8 => assert!(store.stored_schedule(&name).await?.is_none()),
            9 => store.pause_job(&name).await?,
            10 => store.pause_tasks(&name).await?,
            11 => assert!(store.job_runs(&name, 1).await?.is_empty()),
            12 => assert!(store.replicas().await?.is_empty()),
            13 => assert!(store.dead_tasks(1).await?.is_empty()),
            _ => assert_eq!(store.backlog().await?.dead, 0),
        }
        Ok(())
    };
    // Most are not batched, so these take several times the five seconds that the store may be silent.
    let backlog = burst(&bed, 750, call).await.backlog().await.unwrap();
    assert_eq!((backlog.ready, backlog.delayed), (100, 600));
}
