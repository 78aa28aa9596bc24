//! Sending signals, and waiting for them.

use async_exec_runtime::Inject;
use async_exec_store::{Signal, Steps, Store, TaskState, Tx, durable_task};
use async_exec_store_tests::{Bed, Kind, soon, until, with_pool};

use super::{GO, MOMENT, go, listener, state, until_no_row_is_left};
use crate::leases::HOUR;
use crate::probe::{Probe, say, until_state};

conformance!(tasks:
    early_signals_are_kept_in_order_and_by_name,
    a_signal_wakes_its_task_on_another_replica_by_id_or_by_key,
    a_signal_after_the_timeout_is_for_the_next_wait,
    a_signal_that_nobody_reads_is_pruned_with_its_task,
);
conformance!(sql: a_signal_arrives_only_if_its_transaction_commits);

const NUDGE: Signal<()> = Signal::new("nudge");

#[durable_task]
async fn collector(steps: &mut Steps) -> Vec<Option<String>> {
    assert_eq!(steps.wait("nudge", NUDGE, HOUR).await, Some(()));
    let mut heard = Vec::new();
    for number in 0..4 {
        heard.push(steps.wait(format!("wait {number}"), GO, MOMENT).await);
    }
    heard
}

async fn early_signals_are_kept_in_order_and_by_name(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let handle = collector().submit(&store).await.unwrap();
    let id = handle.id();
    go(&store, id, "null").await;
    let _runtime = probe.enable(&store);
    until_state(&store, id, TaskState::Waiting).await;
    go(&store, id, "two").await;
    go(&store, id, "'\0🦀").await;
    assert_eq!(state(&store, id).await, TaskState::Waiting);
    NUDGE.to(id, ()).send(&store).await.unwrap();
    let heard = soon("its value", handle).await.unwrap();
    assert_eq!(
        Vec::from_iter(heard.iter().map(Option::as_deref)),
        [Some("null"), Some("two"), Some("'\0🦀"), None]
    );
    for gone in [NUDGE.to(id, ()), NUDGE.to(77, ()), NUDGE.to_key("collector", "hunter2", ())] {
        let error = gone.send(&store).await.unwrap_err();
        assert!(error.is_conflict() && !error.to_string().contains("hunter2"), "{error}");
    }
}

async fn a_signal_wakes_its_task_on_another_replica_by_id_or_by_key(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let (store, sender) = (bed.store().await, bed.store().await);
    let _runtime = probe.enable(&store);
    let ids = store.enqueue_all([listener("a"), listener("b").dedup_key("b")]).await.unwrap();
    probe.next_few(2).await;
    until_state(&store, ids[1], TaskState::Waiting).await;
    GO.to_key("listener", "b", "by key".to_owned()).send(&sender).await.unwrap();
    assert_eq!(probe.next().await, "b by key");
    go(&sender, ids[0], "by id").await;
    assert_eq!(probe.next().await, "a by id");
}

#[durable_task]
async fn impatient(steps: &mut Steps, Inject(probe): Inject<Probe>) -> [Option<String>; 2] {
    let pause = async || {
        probe.say_and_wait("began").await;
        Ok::<_, ()>(())
    };
    steps.run("pause", pause).await.unwrap();
    let first = steps.wait("first", GO, MOMENT * 10).await;
    [first, steps.wait("second", GO, HOUR).await]
}

async fn a_signal_after_the_timeout_is_for_the_next_wait(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let runtime = probe.enable(&store);
    let handle = impatient().submit(&store).await.unwrap();
    probe.next().await;
    probe.let_through(1);
    until_state(&store, handle.id(), TaskState::Waiting).await;
    runtime.shutdown().await;
    let timeout = store.steps(handle.id()).await.unwrap()[1].wake_at.unwrap();
    let is_past = async || {
        let id = say("clock").delay(HOUR).enqueue(&store).await.unwrap();
        store.task(id).await.unwrap().unwrap().stored_at > Some(timeout)
    };
    until("the timeout", is_past).await;
    go(&store, handle.id(), "late").await;
    let _runtime = probe.enable(&store);
    assert_eq!(soon("its value", handle).await.unwrap(), [None, Some("late".to_owned())]);
}

#[durable_task(retention = "0s")]
async fn unkept_steps(steps: &mut Steps) {
    steps.changed("change").await;
}

async fn a_signal_that_nobody_reads_is_pruned_with_its_task(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await.retention(MOMENT);
    for id in store.enqueue_all([say(""), unkept_steps(), say("").delay(HOUR)]).await.unwrap() {
        go(&store, id, "unread").await;
    }
    assert!(store.delete(3).await.unwrap());
    let _runtime = probe.enable(&store);
    until_no_row_is_left(&bed, &store, 3).await;
}

async fn a_signal_arrives_only_if_its_transaction_commits(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    with_pool!(bed, 2, |pool| {
        let store = Store::from(pool.clone()).poll_interval(MOMENT);
        let _runtime = probe.enable(&store);
        let ids = store.enqueue_all([listener("a").dedup_key("a"), listener("b")]).await.unwrap();
        probe.next_few(2).await;
        until_state(&store, ids[0], TaskState::Waiting).await;
        // Spawned, since a web handler needs the future to be `Send`.
        let handler = tokio::spawn(async move {
            let mut tx = pool.begin().await.unwrap();
            GO.to(ids[0], "rolled back".to_owned()).send_in(&mut tx).await.unwrap();
            tx.rollback().await.unwrap();
            let mut tx = Tx::begin(&pool).await.unwrap();
            assert!(GO.to(77, String::new()).send_in(&mut tx).await.unwrap_err().is_conflict());
            GO.to_key("listener", "a", "committed".to_owned()).send_in(&mut tx).await.unwrap();
            tx.commit().await.unwrap();
            let mut alone = pool.acquire().await.unwrap();
            GO.to(ids[1], "alone".to_owned()).send_in(&mut alone).await.unwrap();
        });
        handler.await.unwrap();
        let mut heard = probe.next_few(2).await;
        heard.sort();
        assert_eq!(heard, ["a committed", "b alone"]);
    });
}

#[cfg(feature = "servers")]
#[tokio::test(flavor = "multi_thread")]
async fn postgres_wakes_a_worker_for_a_signal_and_for_each_change_of_a_time() {
    use async_exec_store::{Duplicate, chrono::Utc, sqlx::postgres::PgListener};

    let (bed, probe) = (Bed::new(Kind::Postgres).await, Probe::new());
    let store = bed.store().await;
    let runtime = probe.enable(&store);
    let ids = store.enqueue_all([listener("a"), listener("b").priority(3)]).await.unwrap();
    for &id in &ids {
        until_state(&store, id, TaskState::Waiting).await;
    }
    runtime.shutdown().await;
    let later = say("later").dedup_key("key").delay(HOUR).enqueue(&store).await.unwrap();
    let mut channel = PgListener::connect(&bed.url).await.unwrap();
    channel.listen("async_exec_task").await.unwrap();
    let mut next = async || soon("a notification", channel.recv()).await.unwrap();

    // A name sends the workers straight to its usual queue. Without one they poll all.
    go(&store, ids[0], "on").await;
    assert_eq!(next().await.payload(), "listener");
    go(&store, ids[1], "on").await;
    assert_eq!(next().await.payload(), "");
    assert!(store.reschedule(later, Utc::now()).await.unwrap());
    assert_eq!(next().await.payload(), "");
    say("anew").dedup_key("key").on_duplicate(Duplicate::Replace).enqueue(&store).await.unwrap();
    assert_eq!(next().await.payload(), "");
}
