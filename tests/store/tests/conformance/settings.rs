//! A task's options and the store's setters, from settings, and `filter_tasks`.

use std::time::Duration;

use async_exec_runtime::chrono::Utc;
use async_exec_runtime::{TestKit, builder, current_task};
use async_exec_store::{Store, durable_task};

use crate::leases::HOUR;
use crate::probe::{Probe, gated, say};

const INSTANT: Duration = Duration::from_millis(1);

#[durable_task(name = "video-encode")]
async fn encode() -> String {
    current_task().unwrap().executor().to_owned()
}

#[tokio::test(start_paused = true)]
async fn settings_override_the_attribute_and_the_setters() {
    let (store, probe) = (Store::in_memory().concurrency(1), Probe::new());
    let builder = (probe.builder(&store).property("task.store.concurrency", "3"))
        .property("task.store.retention", "1m")
        .property("spring.task.durable.gated.clusterLimit", "2")
        .property("task.durable.say.rate-limit", "1/h")
        .property("task.durable.video-encode.executor", "blocking");
    let kit = TestKit::start(builder, Utc::now()).unwrap();
    store.enqueue_all([gated("a"), gated("a"), gated("a"), say("b"), say("b")]).await.unwrap();
    let encoded = encode().submit::<String>(&store).await.unwrap();
    let id = encoded.id();
    assert_eq!(encoded.await.unwrap(), "blocking");
    kit.advance(HOUR / 30).await;
    let mut events = probe.rest().await;
    events.sort();
    assert_eq!(
        (events, store.task(id).await.unwrap()),
        (vec!["a".into(), "a".into(), "b".into()], None)
    );
}

#[tokio::test]
async fn a_bad_setting_is_named_even_for_a_task_that_runs_elsewhere() {
    for (key, value, words) in [
        ("task.durable.say.rate-limit", "5", "write a count and a window"),
        ("task.durable.say.priorty", "5", "`task.durable.say.priority`"),
        ("task.store.lease", "1ms", "100 ms or more"),
        ("task.store.pol-interval", "1s", "`task.store.poll-interval`"),
    ] {
        for concurrency in [0, 1] {
            let store = Store::in_memory().concurrency(concurrency);
            let error = Probe::new().builder(&store).property(key, value).enable().unwrap_err();
            assert!(error.to_string().contains(words), "{error}");
        }
        let without_a_store = builder().property(key, value).enable().unwrap();
        without_a_store.shutdown().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_replica_runs_only_its_tasks_and_needs_no_state_for_the_others() {
    let store = Store::in_memory();
    let worker = store.clone().filter_tasks(|name| name.starts_with("video-"));
    let kit = TestKit::start(builder().with(worker), Utc::now()).unwrap();
    store.enqueue_all([say(""), encode().erase()]).await.unwrap();
    kit.advance(INSTANT).await;
    let backlog = store.backlog().await.unwrap();
    assert_eq!((backlog.ready, backlog.running), (1, 0));
}
