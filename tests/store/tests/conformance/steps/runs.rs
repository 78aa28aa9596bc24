//! Steps that run, sleep and page, and what every durable task can ask for.

use std::collections::HashSet;

use async_exec_runtime::{Inject, current_task};
use async_exec_store::{
    Duplicate, StepState, Steps, Store, TaskQuery, TaskState, durable_task, snooze,
};
use async_exec_store_tests::{Bed, Kind, soon, until};
use serde::{Deserialize, Serialize};

use super::{MOMENT, state};
use crate::kit::{DAY, INSTANT, new_year, start};
use crate::leases::HOUR;
use crate::probe::{Probe, until_state};

conformance!(tasks:
    a_stored_step_does_not_run_again_and_retries_count_from_it,
    a_shutdown_hands_a_task_back_at_its_next_step,
    a_cursor_goes_on_where_it_was_in_one_row,
    a_key_is_the_same_in_each_retry_and_differs_otherwise,
    progress_shows_while_a_task_runs_and_after,
    a_sleeping_task_is_listed_as_waiting,
);
conformance!(sql: a_step_extends_a_lease_that_no_renewal_has_reached);

#[durable_task]
async fn hurried(steps: &mut Steps, Inject(probe): Inject<Probe>) -> Result<(), String> {
    probe.say_and_wait("began").await;
    steps.run("quick", says!(probe, "step")).await?;
    probe.say_and_wait("stored").await;
    Ok(())
}

async fn a_step_extends_a_lease_that_no_renewal_has_reached(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await.lease(HOUR);
    let _runtime = probe.enable(&store);
    hurried().enqueue(&store).await.unwrap();
    probe.next().await;
    let whole = bed.numbers("SELECT lease_until FROM async_exec_task").await[0];
    bed.execute("UPDATE async_exec_task SET lease_until = lease_until - 1800000000").await;
    probe.let_through(1);
    assert_eq!(probe.next_few(2).await, ["step", "stored"]);
    assert_eq!(bed.count(&format!("lease_until >= {whole}")).await, 1);
    probe.let_through(1);
}

#[derive(Debug, Serialize, Deserialize)]
struct Charge {
    id: String,
    #[serde(skip)]
    secret: u8,
}

#[durable_task(retries = 1, retry_delay = "1ms", retry_jitter = "0s")]
async fn stumbling(steps: &mut Steps, Inject(probe): Inject<Probe>) -> Result<String, String> {
    let charge = async || {
        probe.say("charge");
        Ok::<_, String>(Charge { id: "'; \0 🦀 null".to_owned(), secret: 7 })
    };
    let charge = steps.run("charge '🦀", charge).await?;
    assert_eq!(charge.secret, 0, "the first run sees what a replay will");
    steps.sleep("pause", MOMENT).await;
    for number in 0..3 {
        let fails_once = async || {
            let attempt = current_task().unwrap().attempt();
            probe.say(format!("{number}/{attempt}"));
            if attempt == 1 { Err("not yet".to_owned()) } else { Ok(()) }
        };
        steps.run(format!("stumble {number}"), fails_once).await?;
    }
    Ok(charge.id)
}

async fn a_stored_step_does_not_run_again_and_retries_count_from_it(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let _runtime = probe.enable(&store);
    let handle = stumbling().submit(&store).await.unwrap();
    let id = handle.id();
    assert_eq!(soon("its value", handle).await.unwrap(), "'; \0 🦀 null");
    assert_eq!(probe.rest().await, ["charge", "0/1", "0/2", "1/1", "1/2", "2/1", "2/2"]);
    let steps = store.steps(id).await.unwrap();
    let names = Vec::from_iter(steps.iter().map(|step| &*step.name));
    assert_eq!(names, ["charge '🦀", "pause", "stumble 0", "stumble 1", "stumble 2"]);
    assert!(steps.iter().all(|step| step.state == StepState::Done));
    assert!(steps[1].stored_at >= steps[0].stored_at + MOMENT);
    assert!(
        steps[0].value.as_ref().unwrap().contains("null") && !format!("{steps:?}").contains("null")
    );
}

#[durable_task(retries = 0)]
async fn two_gates(steps: &mut Steps, Inject(probe): Inject<Probe>) -> Result<(), String> {
    let first = async || {
        probe.say("first");
        async_exec_runtime::stop_requested().await;
        Ok::<_, String>(())
    };
    steps.run("first", first).await?;
    steps.run("second", says!(probe, "second")).await
}

async fn a_shutdown_hands_a_task_back_at_its_next_step(kind: Kind) {
    let (bed, probe, errors) = (Bed::new(kind).await, Probe::new(), Probe::new());
    let (store, handler) = (bed.store().await, errors.clone());
    let runtime =
        probe.builder(&store).on_error(move |failure| handler.say(failure)).enable().unwrap();
    let id = two_gates().enqueue(&store).await.unwrap();
    assert_eq!(probe.next().await, "first");
    assert!(runtime.shutdown().await.is_clean());
    let task = store.task(id).await.unwrap().unwrap();
    assert_eq!((task.state, task.attempts, task.error), (TaskState::Ready, 0, None));
    assert_eq!([probe.rest().await, errors.rest().await].concat(), [""; 0]);
    let _runtime = probe.enable(&store);
    until_state(&store, id, TaskState::Done).await;
    assert_eq!(probe.rest().await, ["second"]);
}

#[durable_task(retries = 1, retry_delay = "1ms", retry_jitter = "0s")]
async fn paging(steps: &mut Steps, Inject(probe): Inject<Probe>) -> Result<u32, &'static str> {
    let page = async |after: u32| {
        probe.say(after);
        match after {
            10 | 20 if current_task().unwrap().attempt() == 1 => Err("not yet"),
            after => Ok((after < 30).then_some(after + 10)),
        }
    };
    let last = steps.cursor("export", 0, page).await?;
    steps.sleep("replay", MOMENT).await;
    Ok(last)
}

async fn a_cursor_goes_on_where_it_was_in_one_row(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let _runtime = probe.enable(&store);
    assert_eq!(soon("its value", paging().submit(&store).await.unwrap()).await.unwrap(), 30);
    assert_eq!(probe.rest().await, ["0", "10", "10", "20", "20", "30"]);
    assert_eq!(store.steps(1).await.unwrap().len(), 2);
}

fn key() -> String {
    current_task().unwrap().idempotency_key().unwrap()
}

#[durable_task(retries = 1, retry_delay = "1ms", retry_jitter = "0s")]
async fn keyed(steps: &mut Steps, Inject(probe): Inject<Probe>) -> Result<(), &'static str> {
    probe.say(key());
    let fails_once = async || {
        probe.say(key());
        (current_task().unwrap().attempt() > 1).then_some(()).ok_or("not yet")
    };
    steps.run("step", fails_once).await?;
    let page = async |after: u8| {
        probe.say(key());
        Ok((after == 0).then_some(1))
    };
    steps.cursor("pages", 0, page).await.map(drop)
}

async fn a_key_is_the_same_in_each_retry_and_differs_otherwise(kind: Kind) {
    let mut all = HashSet::new();
    for _ in 0..2 {
        let (bed, probe) = (Bed::new(kind).await, Probe::new());
        let store = bed.store().await;
        let _runtime = probe.enable(&store);
        for _ in 0..2 {
            keyed().enqueue(&store).await.unwrap();
            let keys = probe.next_few(6).await;
            assert_eq!(keys[..2], keys[2..4]);
            all.extend(keys);
        }
    }
    assert_eq!(all.len(), 2 * 2 * 4);
}

#[durable_task]
async fn tell_key(_version: u8, Inject(probe): Inject<Probe>) {
    probe.say(key());
    snooze(DAY).await;
}

#[tokio::test(start_paused = true)]
async fn a_snooze_uses_no_retry_and_a_replaced_call_has_a_new_key() {
    let (store, probe) = (Store::in_memory(), Probe::new());
    let kit = start(probe.builder(&store));
    let call = |version| tell_key(version).dedup_key("one").on_duplicate(Duplicate::Replace);
    let id = call(1).enqueue(&store).await.unwrap();
    kit.advance(DAY * 30).await;
    let (task, keys) = (store.task(id).await.unwrap().unwrap(), probe.rest().await);
    assert_eq!(
        (task.state, task.attempts, task.due_at),
        (TaskState::Ready, 0, Some(new_year() + DAY * 31))
    );
    assert_eq!(keys, vec![keys[0].clone(); 31]);
    assert_eq!(call(2).enqueue(&store).await.unwrap(), id);
    assert_ne!(probe.next().await, keys[0]);
}

#[durable_task]
async fn counting(Inject(probe): Inject<Probe>) {
    current_task().unwrap().progress(1, 3);
    probe.wait_at_gate().await;
    current_task().unwrap().progress(3, 3);
}

async fn progress_shows_while_a_task_runs_and_after(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let _runtime = probe.enable(&store);
    let id = counting().enqueue(&store).await.unwrap();
    until("its progress", async || store.task(id).await.unwrap().unwrap().progress == Some((1, 3)))
        .await;
    probe.let_through(1);
    assert_eq!(until_state(&store, id, TaskState::Done).await.progress, Some((3, 3)));
}

#[durable_task(timeout = "1m", retries = 0)]
async fn onboarding(steps: &mut Steps, Inject(probe): Inject<Probe>) -> Result<(), String> {
    probe.say("outside");
    steps.run("welcome", says!(probe, "welcome")).await?;
    steps.sleep("a week", DAY * 7).await;
    steps.run("tips", says!(probe, "tips")).await?;
    steps.sleep_until("long ago", new_year()).await;
    steps.sleep_until("a month", new_year() + DAY * 31).await;
    steps.run("survey", says!(probe, "survey")).await
}

#[tokio::test(start_paused = true)]
async fn sleeps_pass_in_virtual_time_and_outside_the_timeout() {
    let (store, probe) = (Store::in_memory(), Probe::new());
    let kit = start(probe.builder(&store.clone().concurrency(1)));
    let id = onboarding().enqueue(&store).await.unwrap();
    for (span, events) in [
        (DAY * 7 - INSTANT, &["outside", "welcome"][..]),
        (INSTANT, &["outside", "tips"]),
        (DAY * 24 - INSTANT, &[]),
        (INSTANT, &["outside", "survey"]),
    ] {
        kit.advance(span).await;
        assert_eq!(probe.rest().await, events);
    }
    assert_eq!(state(&store, id).await, TaskState::Done);
}

#[tokio::test(start_paused = true)]
async fn the_kit_shows_a_side_effect_outside_of_a_step() {
    let (store, probe) = (Store::in_memory(), Probe::new());
    let kit = start(probe.builder(&store));
    kit.replay_after_each_step();
    onboarding().enqueue(&store).await.unwrap();
    kit.advance(HOUR).await;
    assert_eq!(probe.rest().await, ["outside", "welcome", "outside"]);
}

async fn a_sleeping_task_is_listed_as_waiting(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await.concurrency(1);
    let _runtime = probe.enable(&store);
    let ids = store.enqueue_all([onboarding(), onboarding()]).await.unwrap();
    let later = onboarding().delay(HOUR).enqueue(&store).await.unwrap();
    let listed = async |state| {
        let tasks = store.list_tasks(TaskQuery::default().state(state)).await.unwrap();
        Vec::from_iter(tasks.iter().map(|task| task.id))
    };
    until("both to sleep", async || listed(TaskState::Waiting).await == ids).await;
    assert_eq!(listed(TaskState::Ready).await, [later]);
    assert_eq!(store.backlog().await.unwrap().delayed, 3);
    let sleep = store.steps(ids[0]).await.unwrap().remove(1);
    assert_eq!((sleep.state, sleep.wake_at), (StepState::Waiting, Some(sleep.stored_at + DAY * 7)));
    assert_eq!(store.task(ids[0]).await.unwrap().unwrap().due_at, sleep.wake_at);
    assert!(!store.reschedule(ids[0], new_year()).await.unwrap());
}
