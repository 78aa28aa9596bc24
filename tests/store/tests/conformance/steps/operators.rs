//! What an operator finds, counts and changes.

use std::sync::atomic::Ordering::SeqCst;

use async_exec_runtime::Inject;
use async_exec_store::TaskStatus::{
    Cancelled, Dead, Delayed, Done, Due, Retrying, Running, Waiting,
};
use async_exec_store::{
    Applied, Duplicate, StepState, Steps, Store, TaskAction, TaskQuery, TaskState, durable_task,
};
use async_exec_store_tests::{Bed, Kind, until};

use super::{go, listener};
use crate::leases::HOUR;
use crate::probe::{Probe, gated, say, until_state};

conformance!(tasks:
    counts_lists_and_records_agree_on_each_status,
    keys_errors_and_names_are_found_in_any_letter_case,
    each_action_changes_only_the_tasks_that_it_is_for,
    a_sleep_is_woken_and_a_wait_is_not,
    a_task_that_enters_a_status_after_a_count_is_not_among_those_counted,
    a_step_shows_that_its_dead_undo_was_retried,
    steps_count_their_children_and_name_their_undo,
    activity_adds_up_over_replicas_and_outlasts_the_tasks,
);

#[durable_task(name = "Übel", retries = 0, search_by = customer)]
async fn fails_for(customer: &str, error: &str) -> Result<(), String> {
    let _ = customer;
    Err(error.to_owned())
}

#[durable_task(retry_delay = "1h")]
async fn fails_for_now() -> Result<(), &'static str> {
    Err("later")
}

#[durable_task]
async fn naps(steps: &mut Steps, Inject(probe): Inject<Probe>) -> Result<(), String> {
    steps.run("before", says!(probe, "before")).await?;
    steps.sleep("nap", HOUR).await;
    steps.run("after", says!(probe, "after")).await
}

#[durable_task(retries = 0)]
async fn has_a_bad_child(steps: &mut Steps) -> Result<(), String> {
    steps.run("pay", async || Ok::<_, String>(())).undo(|()| say("refund")).await?;
    steps.all("good", [say("a"), say("b")]).await;
    steps.call("bad", fails_for("c", "no")).await.map_err(|why| why.to_string())
}

#[durable_task(retention = "0s")]
async fn leaves_no_row() {}

async fn found(store: &Store, query: TaskQuery) -> Vec<i64> {
    let ids = store.task_ids(query.clone()).await.unwrap();
    let listed = store.list_tasks(query.clone()).await.unwrap();
    assert_eq!(Vec::from_iter(listed.iter().map(|task| task.id)), ids);
    let counts = store.count_tasks(query).await.unwrap().names;
    assert_eq!(counts.values().flat_map(|it| it.values()).sum::<u64>(), ids.len() as u64);
    ids
}

async fn counts_lists_and_records_agree_on_each_status(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await.replica_name("wörker 'one'");
    store.pause_tasks("leaves_no_row").await.unwrap();
    let calls = [
        (Due, leaves_no_row()),
        (Delayed, say("later").delay(HOUR)),
        (Retrying, fails_for_now()),
        (Running, gated("held")),
        (Waiting, naps()),
        (Done, say("now")),
        (Dead, fails_for("", "no")),
        (Cancelled, say("never").delay(HOUR)),
    ];
    let (statuses, calls): (Vec<_>, Vec<_>) = calls.into_iter().unzip();
    let ids = store.enqueue_all(calls).await.unwrap();
    store.cancel(ids[7]).await.unwrap();
    let _runtime = probe.enable(&store);
    for (&id, &status) in ids.iter().zip(&statuses) {
        until("the status", async || store.task(id).await.unwrap().unwrap().status == status).await;
    }
    for (id, status) in ids.into_iter().zip(statuses) {
        assert_eq!(found(&store, TaskQuery::default().status(status)).await, [id], "{status}");
        let task = store.task(id).await.unwrap().unwrap();
        assert_eq!(
            store.count_tasks(TaskQuery::default()).await.unwrap().names[&task.name][&status],
            1
        );
        let has_run = !matches!(status, Due | Delayed | Cancelled);
        assert_eq!(task.replica.as_deref(), has_run.then_some("wörker 'one'"), "{status}");
        assert!(task.failures.iter().all(|failure| failure.replica == task.replica));
    }
}

async fn keys_errors_and_names_are_found_in_any_letter_case(kind: Kind) {
    let bed = Bed::new(kind).await;
    let store = bed.store().await;
    let errors = ["Größe ÜBER 100% [a-z]*", "ΟΔΟΣ: a.c\\d?", "uber abc"];
    let calls =
        [fails_for("Ådä@Shop", errors[0]), fails_for("1", errors[1]), fails_for("3", errors[2])];
    let [first, second, third] = store.enqueue_all(calls).await.unwrap()[..] else { panic!() };
    let _runtime = Probe::new().enable(&store);
    bed.until_count("state = 'dead'", 3).await;
    let all = TaskQuery::default;
    for (part, id) in [
        ("über", first),
        ("GRÖßE", first),
        ("0% [A-Z]*", first),
        ("οδος", second),
        ("A.C\\D?", second),
        ("UBER", third),
    ] {
        assert_eq!(found(&store, all().error_contains(part)).await, [id], "{part}");
    }
    assert_eq!(found(&store, all().name_contains("üBE")).await.len(), 3);
    assert_eq!(found(&store, all().search_key_or_id("åDÄ@shop")).await, [first]);
    assert_eq!(store.task(first).await.unwrap().unwrap().search_key.unwrap(), "Ådä@Shop");
    assert_eq!([first, third], [1, 3]);
    assert_eq!(found(&store, all().search_key_or_id("1")).await, [first, second]);
    assert_eq!(found(&store, all().search_key_or_id("3")).await, [third]);
    assert_eq!(
        found(&store, all().search_key_or_id("1").error_contains("a.c").status(Dead)).await,
        [second]
    );

    let counted_at = store.count_tasks(all()).await.unwrap().at;
    until("the clock to move", async || store.count_tasks(all()).await.unwrap().at > counted_at)
        .await;
    store.retry_dead(first).await.unwrap();
    bed.until_count("state = 'dead'", 3).await;
    assert_eq!(found(&store, all().status(Dead).as_of(counted_at)).await, [second, third]);

    let yearly = || async_exec_runtime::Schedule::cron("@yearly").unwrap();
    for name in ["report-MÜLLER", "report-muller"] {
        store.schedule(name, yearly(), say("")).await.unwrap();
    }
    let schedules = store.find_schedules("müll", None, 10).await.unwrap();
    assert_eq!(Vec::from_iter(schedules.into_iter().map(|it| it.name)), ["report-MÜLLER"]);
}

async fn each_action_changes_only_the_tasks_that_it_is_for(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let _runtime = probe.enable(&store);
    let running = gated("first").dedup_key("k").enqueue(&store).await.unwrap();
    assert_eq!(probe.next().await, "first");
    let follows = gated("second").dedup_key("k").on_duplicate(Duplicate::RunAgain);
    let calls =
        [follows, say("started").delay(HOUR), say("requeued").delay(HOUR), fails_for("", "no")];
    let [follower, delayed, cancelled, dead] = store.enqueue_all(calls).await.unwrap()[..] else {
        panic!()
    };
    store.cancel(cancelled).await.unwrap();
    until_state(&store, dead, TaskState::Dead).await;
    let changed = async |action, ids: &[i64]| {
        let applied = store.apply(action, ids).await.unwrap().into_iter().zip(ids);
        Vec::from_iter(
            applied.filter(|(it, _)| !matches!(it, Applied::Refused(_))).map(|(_, &id)| id),
        )
    };
    assert_eq!(
        changed(TaskAction::Retry, &[running, follower, delayed, cancelled, 99]).await,
        [0; 0]
    );
    assert_eq!(changed(TaskAction::Delete, &[running, follower, delayed, dead]).await, [dead]);
    assert_eq!(
        changed(TaskAction::Start, &[running, follower, delayed, cancelled]).await,
        [delayed]
    );
    assert_eq!(probe.next().await, "started");
    assert_eq!(
        changed(TaskAction::Requeue, &[running, follower, delayed, cancelled]).await,
        [cancelled]
    );
    assert_eq!(probe.next().await, "requeued");
    let applied = store.apply(TaskAction::Cancel, &[follower, running]).await.unwrap();
    assert_eq!(applied, [Applied::Changed, Applied::Stopping]);
}

async fn a_sleep_is_woken_and_a_wait_is_not(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let _runtime = probe.enable(&store);
    let [sleeper, waiter] =
        store.enqueue_all([naps(), listener("waiter").erase()]).await.unwrap()[..]
    else {
        panic!()
    };
    assert_eq!(until_state(&store, sleeper, TaskState::Waiting).await.awaited_signal, None);
    assert_eq!(until_state(&store, waiter, TaskState::Waiting).await.awaited_signal.unwrap(), "go");
    probe.next_few(2).await;
    let applied = store.apply(TaskAction::Wake, &[sleeper, waiter]).await.unwrap();
    assert!(matches!(applied[..], [Applied::Changed, Applied::Refused(_)]), "{applied:?}");
    assert_eq!(probe.next().await, "after");

    store.cancel(waiter).await.unwrap();
    assert_eq!(store.apply(TaskAction::Requeue, &[waiter]).await.unwrap(), [Applied::Changed]);
    until_state(&store, waiter, TaskState::Waiting).await;
    go(&store, waiter, "on").await;
    assert_eq!(probe.next().await, "waiter on");
}

async fn steps_count_their_children_and_name_their_undo(kind: Kind) {
    let bed = Bed::new(kind).await;
    let store = bed.store().await;
    let _runtime = Probe::new().enable(&store);
    let id = has_a_bad_child().enqueue(&store).await.unwrap();
    until_state(&store, id, TaskState::Dead).await;
    let [pay, good, bad] = &store.steps(id).await.unwrap()[..] else { panic!() };
    assert_eq!((&good.children, &bad.children), (&[(Done, 2)].into(), &[(Dead, 1)].into()));
    let children = found(&store, TaskQuery::default().parent(id)).await;
    assert_eq!(
        (pay.state, pay.undo, children.len()),
        (StepState::Undone, Some((children[3], Done)), 4)
    );
}

async fn activity_adds_up_over_replicas_and_outlasts_the_tasks(kind: Kind) {
    let bed = Bed::new(kind).await;
    let store = bed.store().await;
    let sums = async |name: &str| {
        let periods = store.activity().await.unwrap().remove(name).unwrap_or_default();
        periods.iter().fold([0, 0], |[done, failed], it| [done + it.done, failed + it.failed])
    };
    for round in 1..=2 {
        let calls = (0..30).map(|_| leaves_no_row()).chain([fails_for("", "no")]);
        store.enqueue_all(calls).await.unwrap();
        let runtime = Probe::new().enable(&bed.store().await);
        bed.until_count("state <> 'dead'", 0).await;
        // The first replica reports as it leaves, and the second while it runs.
        if round == 1 {
            runtime.shutdown().await;
        }
        until("the report", async || sums("leaves_no_row").await == [30 * round, 0]).await;
        until("its failure", async || sums("Übel").await == [0, round]).await;
    }
    assert!(
        store.activity().await.unwrap()["leaves_no_row"]
            .iter()
            .any(|it| !it.longest_wait.is_zero())
    );
}

async fn a_task_that_enters_a_status_after_a_count_is_not_among_those_counted(kind: Kind) {
    let bed = Bed::new(kind).await;
    let store = bed.store().await;
    let delayed = say("later").delay(HOUR).enqueue(&store).await.unwrap();
    let ids = store.enqueue_all([gated("held"), naps(), fails_for_now()]).await.unwrap();
    let now = async || store.count_tasks(TaskQuery::default()).await.unwrap().at;
    let counted = TaskQuery::default().as_of(now().await);
    assert_eq!(found(&store, counted.clone().status(Due)).await, ids);
    let counted_at = now().await;
    until("the clock to move", async || now().await > counted_at).await;
    store.pause_tasks("say").await.unwrap();
    store.apply(TaskAction::Start, &[delayed]).await.unwrap();
    let _runtime = Probe::new().enable(&store);
    for status in [Due, Running, Waiting, Retrying] {
        until("one of it", async || {
            store.task_ids(TaskQuery::default().status(status)).await.unwrap().len() == 1
        })
        .await;
    }
    assert_eq!(found(&store, counted).await, [0; 0]);
}

#[durable_task(retries = 0)]
async fn needs_release(Inject(probe): Inject<Probe>) -> Result<(), &'static str> {
    (probe.release.load(SeqCst) > 0).then_some(()).ok_or("not yet")
}

#[durable_task(retries = 0)]
async fn has_a_bad_undo(steps: &mut Steps) -> Result<(), String> {
    steps.run("pay", async || Ok::<_, String>(())).undo(|()| needs_release()).await?;
    Err("no stock".to_owned())
}

async fn a_step_shows_that_its_dead_undo_was_retried(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let _runtime = probe.enable(&store);
    let id = has_a_bad_undo().enqueue(&store).await.unwrap();
    until_state(&store, id, TaskState::Dead).await;
    let Some((undo, Dead)) = store.steps(id).await.unwrap()[0].undo else { panic!() };
    probe.release.store(1, SeqCst);
    store.retry_dead(undo).await.unwrap();
    until_state(&store, undo, TaskState::Done).await;
    assert_eq!(store.steps(id).await.unwrap()[0].undo, Some((undo, Done)));
}
