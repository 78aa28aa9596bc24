//! `call` and `all`.

use std::collections::HashSet;

use async_exec_runtime::Inject;
use async_exec_store::{Cancellation, Steps, Store, TaskQuery, TaskState, durable_task};
use async_exec_store_tests::{Bed, Kind, soon, until};

use super::{MOMENT, go, listener, state, until_no_row_is_left};
use crate::leases::HOUR;
use crate::probe::{Probe, replica, until_state};

conformance!(tasks:
    thousands_of_children_on_two_replicas_run_once_and_answer_in_order,
    every_end_of_a_child_wakes_its_parent_and_outlasts_its_row,
    cancelling_reaches_the_grandchildren,
    retrying_a_parent_calls_only_its_failed_children_again,
    a_child_that_its_dead_parent_would_not_call_again_is_retried_alone,
    parents_that_await_handles_of_parents_do_not_fill_a_replica,
);

#[durable_task(retention = "0s")]
async fn twofold(number: u64, Inject(probe): Inject<Probe>) -> u64 {
    probe.say(number);
    number * 2
}

#[durable_task(retries = 0)]
async fn import(count: u64, steps: &mut Steps) -> u64 {
    assert!(steps.all("none", (0..0).map(twofold)).await.is_empty());
    // Each run lists them in another order.
    let numbers = HashSet::<u64>::from_iter(0..count);
    let doubled = steps.all("rows", numbers.iter().map(|number| twofold(*number))).await;
    assert!(numbers.iter().zip(doubled).all(|(number, doubled)| doubled.unwrap() == number * 2));
    steps.call("report", twofold(count)).await.unwrap()
}

async fn thousands_of_children_on_two_replicas_run_once_and_answer_in_order(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await.retention(HOUR);
    let _runtimes = [replica(probe.builder(&store)), replica(probe.builder(&bed.store().await))];
    assert_eq!(soon("its value", import(3000).submit(&store).await.unwrap()).await.unwrap(), 6000);
    let ran = probe.rest().await;
    assert_eq!((ran.len(), HashSet::<_>::from_iter(&ran).len()), (3001, 3001));
}

#[durable_task(retries = 0)]
async fn child(
    way: &str,
    store: Inject<Store>,
    Inject(probe): Inject<Probe>,
) -> Result<f64, String> {
    probe.say(way);
    let is_pardoned = store.queues().await.unwrap().contains_key("pardon");
    match way {
        "dead" if !is_pardoned => Err("it broke".to_owned()),
        "unstorable" => Ok(f64::NAN),
        _ => Ok(1.5),
    }
}

#[durable_task(retries = 0)]
async fn mourner(steps: &mut Steps) -> Vec<String> {
    let calls = [
        child("done"),
        child("dead"),
        child("unstorable"),
        child("").delay(HOUR),
        child("").delay(HOUR),
    ];
    let outcomes = steps.all("all", calls).await;
    steps.wait("later", super::GO, HOUR).await;
    outcomes
        .iter()
        .map(|outcome| outcome.as_ref().map_or_else(|why| why.to_string(), f64::to_string))
        .collect()
}

async fn every_end_of_a_child_wakes_its_parent_and_outlasts_its_row(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await.retention(MOMENT).dead_retention(MOMENT);
    let runtime = probe.enable(&store);
    let parent = mourner().enqueue(&store).await.unwrap();
    probe.next_few(3).await;
    assert_eq!(store.task(5).await.unwrap().unwrap().parent, Some(parent));
    let waiting = until_state(&store, parent, TaskState::Waiting).await;
    assert_eq!(waiting.due_at, None);
    assert!(store.delete(parent).await.unwrap_err().is_conflict());
    assert_eq!(store.cancel(5).await.unwrap(), Cancellation::Cancelled);
    assert!(store.delete(6).await.unwrap());
    until("the children to be pruned", async || bed.count("1 = 1").await == 1).await;
    runtime.shutdown().await;

    let runtime = probe.enable(&store.clone().retention(HOUR));
    go(&store, parent, "").await;
    let outcomes: Vec<String> = soon("its value", store.handle(parent)).await.unwrap();
    let expected = [
        "1.5",
        "task 3 failed: it broke",
        "cannot be had",
        "5 was cancelled",
        "6 is not in the store",
    ];
    assert!(
        outcomes.iter().zip(expected).all(|(outcome, words)| outcome.contains(words)),
        "{outcomes:?}"
    );
    runtime.shutdown().await;
    let _runtime = probe.enable(&store);
    until_no_row_is_left(&bed, &store, 6).await;
}

#[durable_task]
async fn ancestor(depth: u8, steps: &mut Steps) {
    let calls =
        (0..3).map(|_| if depth > 0 { ancestor(depth - 1) } else { listener("leaf").erase() });
    steps.all("below", calls).await;
}

async fn cancelling_reaches_the_grandchildren(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let _runtime = probe.enable(&store);
    let id = ancestor(1).enqueue(&store).await.unwrap();
    probe.next_few(9).await;
    assert_eq!(store.cancel(id).await.unwrap(), Cancellation::Requested);
    assert!(soon("its end", store.handle::<()>(id)).await.unwrap_err().is_cancelled());
    assert_eq!(bed.count("state = 'cancelled'").await, 13);
}

#[durable_task(retries = 0)]
async fn strict(steps: &mut Steps) -> anyhow::Result<f64> {
    let outcomes = steps.all("all", [child("done"), child("dead")]).await;
    Ok(outcomes.into_iter().sum::<Result<f64, _>>()?)
}

async fn retrying_a_parent_calls_only_its_failed_children_again(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let _runtime = probe.enable(&store);
    let id = strict().enqueue(&store).await.unwrap();
    assert!(until_state(&store, id, TaskState::Dead).await.error.unwrap().contains("it broke"));
    assert_eq!((probe.rest().await.len(), state(&store, 3).await), (2, TaskState::Dead));
    let refusal = store.retry_dead(3).await.unwrap_err();
    assert!(
        refusal.is_conflict() && refusal.to_string().contains("its parent, task 1"),
        "{refusal}"
    );

    store.pause_tasks("pardon").await.unwrap();
    assert_eq!(store.retry_all_dead(None).await.unwrap(), 1);
    assert_eq!(soon("its value", store.handle::<f64>(id)).await.unwrap(), 3.0);
    assert_eq!(probe.rest().await, ["dead"]);
    assert_eq!(store.list_tasks(TaskQuery::default().state(TaskState::Dead)).await.unwrap(), []);
}

#[durable_task(retries = 0)]
async fn regretful(steps: &mut Steps) -> anyhow::Result<f64> {
    let outcome = steps.call("child", child("dead")).await;
    steps.run("notify", async || anyhow::Ok(())).await?;
    Ok(outcome?)
}

async fn a_child_that_its_dead_parent_would_not_call_again_is_retried_alone(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let _runtime = probe.enable(&store);
    let id = regretful().enqueue(&store).await.unwrap();
    until_state(&store, id, TaskState::Dead).await;
    store.pause_tasks("pardon").await.unwrap();
    assert!(store.retry_dead(id + 1).await.unwrap());
    until_state(&store, id + 1, TaskState::Done).await;
    assert_eq!(probe.rest().await, ["dead", "dead"]);
    assert_eq!(state(&store, id).await, TaskState::Dead);
}

#[durable_task(retries = 0)]
async fn holder(store: Inject<Store>) -> u64 {
    import(2).submit(&store).await.unwrap().await.unwrap()
}

async fn parents_that_await_handles_of_parents_do_not_fill_a_replica(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await.concurrency(2);
    let _runtime = probe.enable(&store);
    for id in store.enqueue_all((0..6).map(|_| holder().priority(1))).await.unwrap() {
        assert_eq!(soon("its value", store.handle::<u64>(id)).await.unwrap(), 4);
    }
}
