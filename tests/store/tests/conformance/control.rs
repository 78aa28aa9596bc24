//! Looking at tasks, and cancelling, moving, retrying and deleting them.

use std::time::Duration;

use async_exec_runtime::chrono::{SubsecRound, TimeDelta, Utc};
use async_exec_runtime::{Inject, TestKit, current_task, should_stop};
use async_exec_store::TaskState::{Cancelled, Dead, Done, Ready, Running};
use async_exec_store::{Cancellation, Duplicate, Store, TaskQuery, TaskState, durable_task};
use async_exec_store_tests::{Bed, Kind};

use crate::leases::HOUR;
use crate::limits::one_at_a_time;
use crate::probe::{Probe, gated, replica, say, until_state};

conformance!(tasks:
    a_reminder_that_is_moved_and_cancelled_never_runs,
    a_task_that_is_moved_to_now_runs,
    cancelling_stops_a_task_on_another_replica_and_frees_its_place,
    a_cancelled_plain_fn_is_told_to_stop_and_not_retried,
    only_a_task_that_is_not_running_is_deleted,
    a_dead_task_has_its_key_again_or_names_its_duplicate,
    dead_tasks_are_retried_and_deleted_in_bulk,
    dead_tasks_have_a_retention_of_their_own,
    a_task_knows_its_last_attempt_and_its_death_is_passed_on,
);
conformance!(sql: a_cancelled_task_whose_worker_has_died_does_not_run_again);

async fn ids(store: &Store, state: TaskState) -> Vec<i64> {
    let tasks = store.list_tasks(TaskQuery::default().state(state).limit(1000)).await.unwrap();
    tasks.iter().map(|task| task.id).collect()
}

async fn a_reminder_that_is_moved_and_cancelled_never_runs(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let _runtime = probe.enable(&store);
    let id = say("reminder").dedup_key("'k").delay(HOUR * 168).enqueue(&store).await.unwrap();
    let tomorrow = Utc::now().trunc_subsecs(0) + TimeDelta::days(1);
    assert!(store.reschedule(id, tomorrow).await.unwrap());
    assert_eq!(store.task(id).await.unwrap().unwrap().due_at, Some(tomorrow));
    assert_eq!(store.cancel_by_key("gated", "'k").await.unwrap(), Cancellation::NotFound);
    assert_eq!(store.cancel_by_key("say", "'k").await.unwrap(), Cancellation::Cancelled);
    assert_eq!(store.cancel(id).await.unwrap(), Cancellation::NotFound);
    assert!(!store.reschedule(id, Utc::now()).await.unwrap());
    let other = say("other").dedup_key("'k").enqueue(&store).await.unwrap();
    until_state(&store, other, Done).await;
    assert_eq!(probe.rest().await, ["other"]);
    assert_eq!((ids(&store, Cancelled).await, ids(&store, Done).await), (vec![id], vec![other]));
    assert_eq!(store.cancel(other).await.unwrap(), Cancellation::NotFound);
    assert_eq!(store.cancel(999).await.unwrap(), Cancellation::NotFound);
    assert_eq!(store.task(0).await.unwrap(), None);
}

async fn a_task_that_is_moved_to_now_runs(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await.poll_interval(HOUR);
    let id = say("moved").delay(HOUR).enqueue(&store).await.unwrap();
    let _runtime = probe.enable(&store);
    assert!(store.reschedule(id, Utc::now() - TimeDelta::days(9)).await.unwrap());
    assert_eq!(probe.next().await, "moved");
}

async fn cancelling_stops_a_task_on_another_replica_and_frees_its_place(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let _other = replica(probe.builder(&bed.store().await).on_error(|failure| panic!("{failure}")));
    let calls = [one_at_a_time(0).dedup_key("k"), one_at_a_time(1).dedup_key("other")];
    let ids = store.enqueue_all(calls).await.unwrap();
    assert_eq!(probe.next().await, "0");
    let follow_up = one_at_a_time(9).dedup_key("k").on_duplicate(Duplicate::RunAgain);
    let follower = follow_up.enqueue(&store).await.unwrap();
    assert_eq!(store.cancel(ids[0]).await.unwrap(), Cancellation::Requested);
    assert_eq!(store.task(follower).await.unwrap().unwrap().state, Cancelled);
    assert_eq!(probe.next().await, "1");
    assert_eq!(until_state(&store, ids[0], Cancelled).await.attempts, 0);
    probe.let_through(2);
    until_state(&store, ids[1], Done).await;
    assert!(probe.rest().await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_cancellation_arrives_within_a_second_however_seldom_the_worker_polls() {
    let (store, probe) = (Store::in_memory().poll_interval(HOUR).lease(HOUR), Probe::new());
    let kit = TestKit::start(probe.builder(&store), Utc::now()).unwrap();
    let id = gated("").enqueue(&store).await.unwrap();
    kit.advance(Duration::from_millis(10)).await;
    assert_eq!(store.cancel(id).await.unwrap(), Cancellation::Requested);
    assert_eq!(ids(&store, Running).await, [id]);
    kit.advance(Duration::from_secs(1)).await;
    assert_eq!(ids(&store, Cancelled).await, [id]);
}

#[durable_task(retry_delay = "1h", on_dead = say)]
fn spin(text: &str, Inject(probe): Inject<Probe>) -> Result<(), &'static str> {
    probe.say(text);
    while !should_stop() {
        std::thread::park_timeout(Duration::from_millis(1));
    }
    Err("told to stop")
}

async fn a_cancelled_plain_fn_is_told_to_stop_and_not_retried(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    for retries in ["0", "1"] {
        let runtime = replica(probe.builder(&store).property("task.durable.spin.retries", retries));
        let id = spin("began").enqueue(&store).await.unwrap();
        probe.next().await;
        assert_eq!(store.cancel(id).await.unwrap(), Cancellation::Requested);
        assert!(until_state(&store, id, Cancelled).await.ended_at.unwrap() < Utc::now() + HOUR / 2);
        runtime.shutdown().await;
    }
    assert_eq!(bed.count("name = 'say'").await, 0);
}

async fn a_cancelled_task_whose_worker_has_died_does_not_run_again(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let id = say("never").enqueue(&store).await.unwrap();
    bed.claim("true", 1).await;
    assert_eq!(store.cancel(id).await.unwrap(), Cancellation::Requested);
    let _runtime = probe.enable(&store);
    until_state(&store, id, Cancelled).await;
    assert!(probe.rest().await.is_empty());
}

async fn only_a_task_that_is_not_running_is_deleted(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let waiting = gated("").dedup_key("k").enqueue(&store).await.unwrap();
    assert!(store.delete(waiting).await.unwrap() && !store.delete(waiting).await.unwrap());
    let id = gated("").dedup_key("k").enqueue(&store).await.unwrap();
    let _runtime = probe.enable(&store);
    probe.next().await;
    assert!(store.delete(id).await.unwrap_err().to_string().contains("is running; cancel it"));
    assert!(!store.reschedule(id, Utc::now()).await.unwrap());
    probe.let_through(1);
    assert!(until_state(&store, id, Done).await.started_at.is_some());
    assert!(store.delete(id).await.unwrap());
    assert_eq!(bed.count("true").await, 0);
}

#[durable_task(retries = 0)]
async fn doomed() -> Result<(), &'static str> {
    Err("doomed")
}

#[durable_task(retries = 0)]
async fn also_doomed() -> Result<(), &'static str> {
    Err("doomed")
}

async fn a_dead_task_has_its_key_again_or_names_its_duplicate(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let (runtime, id) =
        (probe.enable(&store), doomed().dedup_key("k").enqueue(&store).await.unwrap());
    until_state(&store, id, Dead).await;
    runtime.shutdown().await;
    let duplicate = doomed().dedup_key("k").enqueue(&store).await.unwrap();
    let error = store.retry_dead(id).await.unwrap_err().to_string();
    assert!(error.ends_with(&format!("is taken by task {duplicate}")), "{error}");
    store.delete(duplicate).await.unwrap();
    assert!(store.retry_dead(id).await.unwrap());
    assert_eq!(doomed().dedup_key("k").enqueue(&store).await.unwrap(), id);
}

async fn dead_tasks_are_retried_and_deleted_in_bulk(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let runtime = probe.enable(&store);
    let first = doomed().dedup_key("k").enqueue(&store).await.unwrap();
    until_state(&store, first, Dead).await;
    let second = doomed().dedup_key("k").enqueue(&store).await.unwrap();
    store.enqueue_all((0..600).map(|_| doomed()).chain([also_doomed()])).await.unwrap();
    bed.until_count("state = 'dead'", 603).await;
    runtime.shutdown().await;
    assert_eq!(store.retry_all_dead(Some("doomed")).await.unwrap(), 601);
    assert_eq!((ids(&store, Ready).await[0], ids(&store, Dead).await[0]), (first, second));
    assert_eq!(store.delete_all_dead(Some("nothing")).await.unwrap(), 0);
    assert_eq!(store.delete_all_dead(None).await.unwrap(), 2);
    assert_eq!(bed.count("true").await, 601);
}

async fn dead_tasks_have_a_retention_of_their_own(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await.dead_retention(Duration::ZERO);
    store.enqueue_all([say(""), doomed()]).await.unwrap();
    let _runtime = probe.enable(&store);
    bed.until_count("name = 'doomed'", 0).await;
    bed.until_count("state = 'done'", 1).await;
}

#[durable_task(retries = 2, retry_delay = "1ms", retry_jitter = "0s", on_dead = mourn)]
async fn flaky(
    #[cfg(any())] absent: u8,
    words: &[String],
    Inject(probe): Inject<Probe>,
) -> Result<(), String> {
    let task = current_task().unwrap();
    probe.say(task.is_last_attempt());
    Err(format!("{} {}\n\"é'", words[0], task.attempt()))
}

#[durable_task]
async fn mourn(last_words: &[String], Inject(probe): Inject<Probe>) {
    probe.say(last_words.concat());
}

async fn a_task_knows_its_last_attempt_and_its_death_is_passed_on(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let _runtime = probe.enable(&store);
    let id = flaky(&["no".into(), "'é".into()]).enqueue(&store).await.unwrap();
    assert_eq!(probe.next_few(4).await, ["false", "false", "true", "no'é"]);
    let task = store.task(id).await.unwrap().unwrap();
    let failures = Vec::from_iter(
        task.failures.iter().map(|failure| (failure.attempt, failure.error.clone())),
    );
    assert_eq!(
        (task.state, failures),
        (Dead, [3, 2, 1].map(|count| (count, format!("no {count}\n\"é'"))).into())
    );
}
