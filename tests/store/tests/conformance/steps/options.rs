//! Steps together with keys, limits, rates, priorities, pauses and stored schedules.

use async_exec_runtime::{Inject, Schedule};
use async_exec_store::{Duplicate, Steps, Store, TaskState, durable_task};
use async_exec_store_tests::{Bed, Kind};

use super::{GO, go, listener, state};
use crate::kit::{DAY, start};
use crate::leases::HOUR;
use crate::probe::{Probe, gated, say, until_state};

conformance!(tasks:
    a_waiting_task_keeps_its_key_and_counts_as_running_for_it,
    a_waiting_task_gives_up_its_place_under_a_limit_and_needs_one_to_go_on,
    a_task_that_wakes_has_its_priority,
);

async fn a_waiting_task_keeps_its_key_and_counts_as_running_for_it(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let _runtime = probe.enable(&store);
    let call = async |name, rule| {
        listener(name).dedup_key("one").on_duplicate(rule).enqueue(&store).await.unwrap()
    };
    let first = call("first", Duplicate::Skip).await;
    until_state(&store, first, TaskState::Waiting).await;
    assert_eq!(call("skipped", Duplicate::Skip).await, first);
    let second = call("replaced", Duplicate::RunAgain).await;
    assert!(second != first && call("second", Duplicate::Replace).await == second);
    GO.to_key("listener", "one", "goes".to_owned()).send(&store).await.unwrap();
    assert_eq!(probe.next_few(3).await, ["first", "first goes", "second"]);
    until_state(&store, second, TaskState::Waiting).await;
    assert_ne!(call("third", Duplicate::Replace).await, second);
    go(&store, second, "goes").await;
    assert_eq!(probe.next_few(2).await, ["second goes", "third"]);
}

#[durable_task(cluster_limit = 1, limit_by = account)]
async fn exclusive(account: u8, name: &str, steps: &mut Steps, Inject(probe): Inject<Probe>) {
    let _ = account;
    steps.wait("wait", GO, HOUR).await;
    if name == "parent" {
        steps.call("child", exclusive(account, "child")).await.unwrap();
    }
    probe.say_and_wait(name).await;
}

async fn a_waiting_task_gives_up_its_place_under_a_limit_and_needs_one_to_go_on(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let _runtime = probe.enable(&store);
    let ids = store
        .enqueue_all([exclusive(1, "a"), exclusive(1, "parent"), exclusive(2, "other")])
        .await
        .unwrap();
    for &id in &ids {
        until_state(&store, id, TaskState::Waiting).await;
    }
    go(&store, ids[0], "").await;
    assert_eq!(probe.next().await, "a");
    go(&store, ids[1], "").await;
    go(&store, ids[2], "").await;
    assert_eq!(
        (probe.next().await, state(&store, ids[1]).await),
        ("other".to_owned(), TaskState::Ready)
    );
    probe.let_through(4);
    bed.until_count("1 = 1", 4).await;
    go(&store, 4, "").await;
    assert_eq!(probe.next_few(2).await, ["child", "parent"]);
}

async fn a_task_that_wakes_has_its_priority(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await.concurrency(1);
    let _runtime = probe.enable(&store);
    let id = listener("urgent").priority(5).enqueue(&store).await.unwrap();
    until_state(&store, id, TaskState::Waiting).await;
    gated("busy").enqueue(&store).await.unwrap();
    probe.next_few(2).await;
    say("usual").enqueue(&store).await.unwrap();
    go(&store, id, "wakes").await;
    probe.let_through(1);
    assert_eq!(probe.next_few(2).await, ["urgent wakes", "usual"]);
}

#[durable_task(rate_limit = "1/1h")]
async fn rationed_nap(steps: &mut Steps, Inject(probe): Inject<Probe>) -> Result<(), String> {
    steps.run("before", says!(probe, "before")).await?;
    steps.sleep("nap", HOUR / 60).await;
    steps.run("after", says!(probe, "after")).await
}

#[tokio::test(start_paused = true)]
async fn each_run_counts_against_a_rate_and_none_begins_in_a_pause() {
    let (store, probe) = (Store::in_memory(), Probe::new());
    let kit = start(probe.builder(&store));
    rationed_nap().enqueue(&store).await.unwrap();
    kit.advance(HOUR / 2).await;
    assert_eq!(probe.rest().await, ["before"]);
    store.pause_tasks("rationed_nap").await.unwrap();
    kit.advance(DAY).await;
    assert_eq!(probe.rest().await, [""; 0]);
    store.resume_tasks("rationed_nap").await.unwrap();
    assert_eq!(probe.next().await, "after");
}

#[tokio::test(start_paused = true)]
async fn a_stored_schedule_skips_its_ticks_while_its_task_waits() {
    let (store, probe) = (Store::in_memory(), Probe::new());
    let kit = start(probe.builder(&store));
    store
        .schedule("often", Schedule::cron("0 */10 * * * *").unwrap(), listener("tick"))
        .await
        .unwrap();
    kit.advance(HOUR * 3 / 4).await;
    go(&store, 1, "goes").await;
    kit.advance(HOUR / 6).await;
    assert_eq!(probe.rest().await, ["tick", "tick goes", "tick"]);
}
