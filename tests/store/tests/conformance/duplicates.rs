//! `on_duplicate`.

use async_exec_runtime::{Inject, current_task};
use async_exec_store::Duplicate::{self, Replace, RunAgain, Skip};
use async_exec_store::chrono::DateTime;
use async_exec_store::{
    Cancellation, Dialect, DurableCall, Store, StoreError, TaskState, Tx, durable_task,
};
use async_exec_store_tests::{Bed, Kind, with_pool};

use crate::leases::HOUR;
use crate::probe::{Probe, gated, say, until_state};

conformance!(tasks:
    only_replace_changes_a_duplicate_that_waits,
    one_more_run_follows_a_duplicate_that_is_running,
    a_task_can_enqueue_itself_under_its_own_key,
    a_run_that_dies_is_kept_and_the_next_still_follows,
    a_task_that_would_skip_its_own_next_step_is_told_so,
    a_sequence_that_is_cancelled_in_a_step_ends,
    no_call_is_skipped_for_a_task_that_has_been_cancelled,
    a_rule_without_a_key_is_refused,
    the_largest_payload_stays_whole_as_it_is_merged_and_copied,
    the_run_that_follows_has_its_calls_priority,
    batches_that_take_the_same_keys_in_opposite_orders_all_succeed,
);
conformance!(sql: a_statement_merges_too);
conformance!(sql_servers: a_duplicate_neither_starts_nor_ends_before_the_commit);

fn keyed(text: &str, rule: Duplicate) -> DurableCall {
    gated(text).dedup_key("k").on_duplicate(rule)
}

async fn only_replace_changes_a_duplicate_that_waits(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let id = keyed("first", Replace).delay(HOUR).enqueue(&store).await.unwrap();
    let before = store.task(id).await.unwrap();
    for rule in [Skip, RunAgain] {
        assert_eq!(keyed("other", rule).enqueue(&store).await.unwrap(), id);
        assert_eq!(store.task(id).await.unwrap(), before);
    }
    let calls = [
        keyed("second", Replace).delay(HOUR * 2),
        say("plain"),
        keyed("'é ?", Replace),
        keyed("x", Skip),
    ];
    let ids = store.enqueue_all(calls).await.unwrap();
    assert_eq!([ids[0], ids[2], ids[3]], [id; 3]);
    store.cancel(ids[1]).await.unwrap();
    probe.let_through(1);
    let _runtime = probe.enable(&store);
    assert_eq!(probe.next().await, "'é ?");
    until_state(&store, id, TaskState::Done).await;
    assert!(probe.rest().await.is_empty());
}

async fn one_more_run_follows_a_duplicate_that_is_running(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await.poll_interval(HOUR);
    let _runtime = probe.enable(&store);
    for (rule, follows) in [(Skip, None), (RunAgain, Some("second")), (Replace, Some("third"))] {
        let id = keyed("first", rule).enqueue(&store).await.unwrap();
        assert_eq!(probe.next().await, "first");
        let next = keyed("second", rule).enqueue(&store).await.unwrap();
        assert_eq!(
            (next != id, keyed("third", rule).enqueue(&store).await.unwrap()),
            (follows.is_some(), next)
        );
        say("not beside it").enqueue(&store).await.unwrap();
        assert_eq!(probe.next().await, "not beside it");
        probe.let_through(1 + follows.iter().count());
        until_state(&store, next, TaskState::Done).await;
        assert_eq!(probe.rest().await, follows.as_slice());
    }
}

#[durable_task]
async fn count_down(left: u32, Inject(store): Inject<Store>, Inject(probe): Inject<Probe>) {
    probe.say(format!("{left} as {:?}", current_task().unwrap().id()));
    if left > 0 {
        count_down(left - 1).dedup_key("k").on_duplicate(RunAgain).enqueue(&store).await.unwrap();
    }
}

async fn a_task_can_enqueue_itself_under_its_own_key(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let _runtime = probe.enable(&store);
    count_down(2).dedup_key("k").enqueue(&store).await.unwrap();
    assert_eq!(probe.next_few(3).await, ["2 as Some(1)", "1 as Some(2)", "0 as Some(3)"]);
}

/// Enqueues its next step once it is let through. Its thread goes on though it is cancelled.
#[durable_task(retries = 0)]
fn sequence(
    step: u32,
    runs_again: bool,
    Inject(store): Inject<Store>,
    Inject(probe): Inject<Probe>,
) -> Result<(), StoreError> {
    tokio::runtime::Handle::current().block_on(async {
        probe.say_and_wait(step).await;
        let next = sequence(step + 1, runs_again).dedup_key("k").delay(HOUR);
        next.on_duplicate(if runs_again { RunAgain } else { Skip }).enqueue(&store).await.map(drop)
    })
}

async fn a_task_that_would_skip_its_own_next_step_is_told_so(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let _runtime = probe.enable(&store);
    probe.let_through(1);
    let error = sequence(0, false).dedup_key("k").submit(&store).await.unwrap().await.unwrap_err();
    assert!(error.to_string().contains("`.on_duplicate(Duplicate::RunAgain)`"), "{error}");
}

async fn a_sequence_that_is_cancelled_in_a_step_ends(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let _runtime = probe.enable(&store);
    sequence(0, true).dedup_key("k").enqueue(&store).await.unwrap();
    probe.next().await;
    assert_eq!(store.cancel_by_key("sequence", "k").await.unwrap(), Cancellation::Requested);
    probe.let_through(1);
    bed.until_count("state = 'running'", 0).await;
    assert_eq!(bed.count("true").await, 1);
}

async fn no_call_is_skipped_for_a_task_that_has_been_cancelled(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let _runtime = probe.enable(&store);
    let enqueue = async |step| sequence(step, true).dedup_key("k").enqueue(&store).await.unwrap();
    let stopping = enqueue(0).await;
    probe.next().await;
    assert_eq!(store.cancel(stopping).await.unwrap(), Cancellation::Requested);
    let cancelled = enqueue(5).await;
    assert_eq!(store.cancel_by_key("sequence", "k").await.unwrap(), Cancellation::Requested);
    assert_eq!(store.task(cancelled).await.unwrap().unwrap().state, TaskState::Cancelled);
    let next = enqueue(10).await;
    assert_eq!((next == stopping, enqueue(20).await), (false, next));
    assert_eq!(store.cancel(stopping).await.unwrap(), Cancellation::Requested);
    assert_eq!(store.task(next).await.unwrap().unwrap().state, TaskState::Ready);
    probe.let_through(1);
    assert_eq!(probe.next().await, "10");
    assert_eq!(enqueue(30).await, next);
    probe.let_through(1);
    until_state(&store, next, TaskState::Done).await;
}

#[durable_task(retries = 0, on_dead = say)]
async fn brittle(word: &str, Inject(probe): Inject<Probe>) -> Result<(), String> {
    probe.say_and_wait("began").await;
    if word == "bad" { Err("it broke".into()) } else { Ok(()) }
}

async fn a_run_that_dies_is_kept_and_the_next_still_follows(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let _runtime = probe.enable(&store);
    let id = brittle("bad").dedup_key("k").enqueue(&store).await.unwrap();
    probe.next().await;
    let next = brittle("good").dedup_key("k").on_duplicate(Replace).enqueue(&store).await.unwrap();
    probe.let_through(2);
    assert_eq!(until_state(&store, next, TaskState::Done).await.error, None);
    let mut events = probe.next_few(2).await;
    events.sort();
    assert_eq!(events, ["bad", "began"]);
    let dead = until_state(&store, id, TaskState::Dead).await;
    assert_eq!(dead.argument::<String>("word").unwrap(), "bad");
    assert_eq!(
        (dead.attempts, dead.error.unwrap(), dead.dedup_key.unwrap()),
        (1, "it broke".into(), "k".into())
    );
}

async fn a_rule_without_a_key_is_refused(kind: Kind) {
    let bed = Bed::new(kind).await;
    let error = say("").on_duplicate(Replace).enqueue(&bed.store().await).await.unwrap_err();
    assert!(error.to_string().contains("without a `dedup_key`"), "{error}");
}

async fn a_statement_merges_too(kind: Kind) {
    let dialect = match kind {
        Kind::MySql => Dialect::MySql,
        Kind::Postgres => Dialect::Postgres,
        _ => Dialect::Sqlite,
    };
    let bed = Bed::new(kind).await;
    for (text, rule) in [("first", RunAgain), ("second", Replace), ("third", RunAgain)] {
        let statement = keyed(text, rule).statement(dialect).unwrap();
        let insert = sqlx::query(statement.sql()).bind(statement.parameter());
        insert.execute(&mut bed.connection().await).await.unwrap();
    }
    assert_eq!((bed.count("true").await, bed.count("payload LIKE '%second%'").await), (1, 1));
}

#[cfg_attr(not(feature = "servers"), expect(dead_code))]
async fn a_duplicate_neither_starts_nor_ends_before_the_commit(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let id = keyed("first", Skip).enqueue(&store).await.unwrap();
    let others_go_on = async || {
        for _ in 0..3 {
            say("marker").enqueue(&store).await.unwrap();
            assert_eq!(probe.next().await, "marker");
        }
    };
    with_pool!(bed, 1, |pool| {
        let mut tx = Tx::begin(&pool).await.unwrap();
        keyed("dropped", RunAgain).enqueue_in(&mut tx).await.unwrap();
        let _runtime = probe.enable(&store);
        others_go_on().await;
        tx.commit().await.unwrap();
        assert_eq!(probe.next().await, "first");

        let mut tx = Tx::begin(&pool).await.unwrap();
        keyed("second", RunAgain).enqueue_in(&mut tx).await.unwrap();
        probe.let_through(2);
        others_go_on().await;
        tx.commit().await.unwrap();
        assert_eq!(probe.next().await, "second");
        until_state(&store, id, TaskState::Done).await;
    });
}

async fn the_run_that_follows_has_its_calls_priority(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await.concurrency(1);
    let runtime = probe.enable(&store);
    keyed("first", RunAgain).enqueue(&store).await.unwrap();
    assert_eq!(probe.next().await, "first");
    let id = keyed("urgent", RunAgain).priority(100).delay(HOUR).enqueue(&store).await.unwrap();
    probe.let_through(3);
    runtime.shutdown().await;
    gated("usual").enqueue(&store).await.unwrap();
    assert!(store.reschedule(id, DateTime::UNIX_EPOCH).await.unwrap());
    let _runtime = probe.enable(&store);
    assert_eq!(probe.next_few(2).await, ["urgent", "usual"]);
}

async fn batches_that_take_the_same_keys_in_opposite_orders_all_succeed(kind: Kind) {
    let bed = Bed::new(kind).await;
    let mut batches = tokio::task::JoinSet::new();
    let stores = [bed.store().await, bed.store().await, bed.store().await, bed.store().await];
    for (store, is_reversed) in stores.into_iter().zip([false, true, false, true]) {
        let keys = Vec::from_iter((0..200).map(|key| if is_reversed { 199 - key } else { key }));
        batches.spawn(async move {
            let calls =
                keys.iter().map(|key| say("").dedup_key(key.to_string()).on_duplicate(Replace));
            let ids = store.enqueue_all(calls).await.unwrap();
            std::collections::BTreeMap::from_iter(keys.into_iter().zip(ids))
        });
    }
    let ids = batches.join_all().await;
    assert!(ids.iter().all(|by_key| *by_key == ids[0]));
    assert_eq!(bed.count("state = 'ready'").await, 200);
}

async fn the_largest_payload_stays_whole_as_it_is_merged_and_copied(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let [replaced, follows, ticks] = ["é", "ü", "ö"].map(|letter| letter.repeat(500_000));
    for text in ["short", &replaced] {
        keyed(text, Replace).enqueue(&store).await.unwrap();
    }
    let _runtime = probe.enable(&store);
    assert!(probe.next().await == replaced);
    keyed(&follows, RunAgain).enqueue(&store).await.unwrap();
    probe.let_through(2);
    assert!(probe.next().await == follows);
    store.schedule("s", async_exec_runtime::Schedule::fixed_rate(HOUR), say(&ticks)).await.unwrap();
    store.run_schedule("s").await.unwrap();
    assert!(probe.next().await == ticks);
}

#[durable_task]
async fn describe_itself() -> String {
    format!("{:?}", current_task())
}

#[tokio::test]
async fn the_current_task_does_not_print_its_key() {
    let store = Store::in_memory();
    let _runtime = Probe::new().enable(&store);
    let handle = describe_itself().dedup_key("hunter2").submit(&store).await.unwrap();
    let shown = handle.await.unwrap();
    assert!(shown.contains("describe_itself") && !shown.contains("hunter2"), "{shown}");
}
