//! The helpers for an application's own tests.

use async_exec_runtime::{Inject, builder, current_task};
use async_exec_store::{Steps, Store, TaskState, durable_task, task_name};
use async_exec_store_tests::{Bed, Kind, soon};

use crate::leases::HOUR;
use crate::probe::{Probe, gated, say};

conformance!(tasks: one_line_runs_all_that_is_due, an_assertion_finds_a_call_or_lists_the_others);

#[durable_task(name = "count-down")]
async fn count_down(left: u32, steps: &mut Steps) -> u32 {
    match left {
        0 => 0,
        _ => steps.call("next", count_down(left - 1)).await.unwrap() + 1,
    }
}

#[durable_task(retry_delay = "1h")]
async fn not_today(steps: &mut Steps) -> Result<(), &'static str> {
    steps.run("try", async || Err("closed")).await
}

async fn one_line_runs_all_that_is_due(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    store.pause_tasks(task_name(gated)).await.unwrap();
    let chain = count_down(10).enqueue(&store).await.unwrap();
    store
        .enqueue_all([say("now"), say("later").delay(HOUR), gated("paused"), not_today()])
        .await
        .unwrap();
    let failures = soon("all that is due", probe.builder(&store).run_due()).await.unwrap();
    assert_eq!(Vec::from_iter(failures.iter().map(|failure| &*failure.name)), ["not_today"]);
    assert_eq!(probe.rest().await, ["now"]);
    assert_eq!(store.task(chain).await.unwrap().unwrap().state, TaskState::Done);
    assert_eq!((bed.count("state = 'ready'").await, bed.count("state = 'running'").await), (3, 0));
}

async fn message_of(assertion: impl Future<Output: Send> + Send + 'static) -> String {
    let assertion = async { drop(assertion.await) };
    *tokio::spawn(assertion).await.unwrap_err().into_panic().downcast().unwrap()
}

async fn an_assertion_finds_a_call_or_lists_the_others(kind: Kind) {
    let bed = Bed::new(kind).await;
    let store = bed.store().await;
    let missing = |call| {
        let store = store.clone();
        message_of(async move { store.assert_enqueued::<()>(call).await })
    };
    assert!(missing(say("a")).await.ends_with("say {\"text\":\"a\"}\nthe store has no tasks"));
    store.enqueue_all((0..250).map(|number| say(&number.to_string()))).await.unwrap();
    say("keyed").dedup_key("k").enqueue(&store).await.unwrap();
    assert_eq!(store.assert_enqueued(say("0")).await.id, 1);
    store.assert_enqueued(say("keyed").dedup_key("k")).await;
    for call in [say("250"), gated("0"), say("keyed").dedup_key("other")] {
        let message = missing(call).await;
        let instead =
            "are:\n  say {\"text\":\"keyed\"} with the key \"k\"\n  say {\"text\":\"249\"}";
        assert!(message.contains(file!()) && message.contains(instead), "{message}");
    }
}

#[durable_task(retry_delay = "0s", retry_jitter = "0s", retention = "0s")]
async fn next_page(
    page: usize,
    Inject(probe): Inject<Probe>,
    Inject(store): Inject<Store>,
) -> anyhow::Result<usize> {
    probe.say(page);
    anyhow::ensure!(page <= 3, "attempt {} is past the end", current_task().unwrap().attempt());
    next_page(page + 1).enqueue(&store).await?;
    Ok(page * 100)
}

#[tokio::test]
async fn a_body_runs_once_with_its_state() {
    let (store, probe) = (Store::in_memory(), Probe::new());
    let builder = || builder().state(probe.clone()).with(store.clone()).on_error(|_| {});
    assert_eq!(next_page(2).delay(HOUR).run_body(builder()).await.unwrap(), 200);
    assert_eq!(store.assert_enqueued(next_page(3)).await.state, TaskState::Ready);
    let error = next_page(4).run_body(builder()).await.unwrap_err();
    assert!(error.is_failed() && error.to_string().contains("attempt 1 is past"), "{error}");
    assert_eq!(probe.rest().await, ["2", "4"]);
}

#[tokio::test]
async fn a_body_that_cannot_end_says_why() {
    assert!(message_of(next_page(1).run_body(builder())).await.contains("Probe`; pass one"));
    let sleeper = crate::kit_on_sqlite::drowsy().run_body(builder());
    assert!(message_of(sleeper).await.contains("needs the test kit"));
}

struct Mailer;

impl Mailer {
    #[durable_task(name = "mailer-say")]
    async fn say(_first: &str, _second: Vec<u8>) {}
}

#[test]
fn a_name_can_be_had_from_the_function() {
    let names =
        [task_name(count_down), task_name(not_today), task_name(say), task_name(Mailer::say)];
    assert_eq!(names, ["count-down", "not_today", "say", "mailer-say"]);
}
