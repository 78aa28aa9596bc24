//! Undoing the steps of a task that dies or is cancelled.

use async_exec_runtime::{Inject, current_task};
use async_exec_store::{Cancellation, StepState, Steps, Store, TaskState, durable_task};
use async_exec_store_tests::{Bed, Kind, until};

use super::{GO, go, state};
use crate::kit::start;
use crate::leases::HOUR;
use crate::probe::{Probe, gated, say, until_state};

conformance!(tasks:
    a_dead_task_is_undone_last_step_first_and_then_starts_afresh,
    a_step_with_an_undo_is_left_to_finish,
    a_cancelled_task_is_undone_after_its_children_have_stopped,
);

#[durable_task(retries = 0, on_dead = tell_support)]
async fn booking(steps: &mut Steps, Inject(probe): Inject<Probe>) -> Result<(), String> {
    let charge = async || {
        let key = current_task().unwrap().idempotency_key().unwrap();
        probe.say(&key);
        Ok::<_, String>(key)
    };
    steps.run("charge", charge).undo(|key| gated(&format!("refund {key}"))).await?;
    steps.run("note", says!(probe, "note")).undo(|()| broken()).await?;
    steps.run("reserve", says!(probe, "reserve")).undo(|()| gated("release")).await?;
    let word = steps.wait("review", GO, HOUR).await.unwrap();
    steps
        .run("ship", async || if word == "yes" { Ok(()) } else { Err(word) })
        .undo(|()| say("recall"))
        .await
}

#[durable_task(retries = 0)]
async fn broken() -> Result<(), &'static str> {
    Err("no way back")
}

#[durable_task]
async fn tell_support(Inject(probe): Inject<Probe>) {
    probe.say("support");
}

async fn a_dead_task_is_undone_last_step_first_and_then_starts_afresh(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let _runtime = probe.enable(&store);
    let id = booking().dedup_key("one").enqueue(&store).await.unwrap();
    let first = probe.next_few(3).await;
    go(&store, id, "no").await;
    assert_eq!(probe.next().await, "release");
    assert_eq!(
        (state(&store, id).await, bed.count("name = 'gated'").await),
        (TaskState::Waiting, 1)
    );
    assert_eq!(store.cancel(id).await.unwrap(), Cancellation::NotFound);
    assert!(GO.to(id, String::new()).send(&store).await.unwrap_err().is_conflict());
    probe.let_through(1);
    assert_eq!(probe.next().await, format!("refund {}", first[0]));
    probe.let_through(1);
    assert_eq!(probe.next().await, "support");
    assert_eq!(until_state(&store, id, TaskState::Dead).await.error.unwrap(), "no");
    let states = Vec::from_iter(store.steps(id).await.unwrap().iter().map(|step| step.state));
    assert_eq!(states, [StepState::Undone, StepState::Undone, StepState::Undone, StepState::Done]);

    assert_eq!(store.retry_all_dead(None).await.unwrap(), 2, "the undo that died is one of them");
    let second = probe.next_few(3).await;
    assert!(second[0] != first[0] && second[1..] == first[1..], "{second:?}");
    go(&store, id, "yes").await;
    until_state(&store, id, TaskState::Done).await;
    assert_eq!(probe.rest().await, [""; 0]);
}

#[durable_task]
async fn slow_charge(steps: &mut Steps, Inject(probe): Inject<Probe>) -> Result<(), String> {
    let charge = async || {
        probe.say_and_wait("charging").await;
        Ok::<_, String>(7)
    };
    steps.run("charge", charge).undo(|id| say(&format!("refund {id}"))).await?;
    steps.run("ship", says!(probe, "ship")).await
}

async fn a_step_with_an_undo_is_left_to_finish(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let _runtime = probe.enable(&store);
    let id = slow_charge().enqueue(&store).await.unwrap();
    probe.next().await;
    let witness = gated("witness").enqueue(&store).await.unwrap();
    probe.next().await;
    assert_eq!(store.cancel(id).await.unwrap(), Cancellation::Requested);
    // Once this one has stopped, the worker has heard of both.
    store.cancel(witness).await.unwrap();
    until_state(&store, witness, TaskState::Cancelled).await;
    probe.let_through(1);
    until_state(&store, id, TaskState::Cancelled).await;
    assert_eq!(probe.rest().await, ["refund 7"]);
}

#[tokio::test(start_paused = true)]
async fn a_crash_does_not_keep_such_a_step_from_finishing() {
    let (store, probe) = (Store::in_memory(), Probe::new());
    let survivor = start(probe.builder(&store.clone().concurrency(0)));
    let victim = survivor.start_replica(probe.builder(&store)).unwrap();
    let id = slow_charge().enqueue(&store).await.unwrap();
    probe.next().await;
    victim.crash().await;
    store.cancel(id).await.unwrap();
    probe.let_through(1);
    let _successor = survivor.start_replica(probe.builder(&store)).unwrap();
    survivor.advance(HOUR / 2).await;
    assert_eq!(probe.rest().await, ["charging", "refund 7"]);
    assert_eq!(state(&store, id).await, TaskState::Cancelled);
}

#[durable_task]
async fn dispatch(steps: &mut Steps, Inject(probe): Inject<Probe>) -> anyhow::Result<()> {
    steps.run("charge", says!(probe, "charge")).undo(|()| say("refund all")).await.unwrap();
    Ok(steps.call("parcel", slow_charge()).await?)
}

async fn a_cancelled_task_is_undone_after_its_children_have_stopped(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let _runtime = probe.enable(&store);
    let id = dispatch().dedup_key("one").enqueue(&store).await.unwrap();
    assert_eq!(probe.next_few(2).await, ["charge", "charging"]);
    until_state(&store, id, TaskState::Waiting).await;
    assert_eq!(store.cancel_by_key("dispatch", "one").await.unwrap(), Cancellation::Requested);
    let next = dispatch().dedup_key("one").enqueue(&store).await.unwrap();
    probe.let_through(1);
    assert_eq!(probe.next_few(3).await, ["refund 7", "refund all", "charge"]);
    until("the first to end", async || state(&store, id).await == TaskState::Cancelled).await;
    assert_ne!(next, id);
}
