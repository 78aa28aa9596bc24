//! For how long tasks that have ended are kept.

use std::time::Duration;

use async_exec_store::{Store, TaskQuery, TaskState, durable_task};
use async_exec_store_tests::{Bed, Kind, until};

use crate::kit::{DAY, start};
use crate::leases::HOUR;
use crate::probe::{Probe, say, until_state};

conformance!(tasks: with_no_retention_a_task_leaves_nothing_unless_it_dies);
conformance!(sql: finished_tasks_are_pruned_and_dead_ones_kept, a_retention_of_its_own_outlasts_the_stores);

#[durable_task(retention = "0s", retries = 1, retry_delay = "1ms", retry_jitter = "0s")]
async fn fleeting(fails: bool) -> Result<(), &'static str> {
    if fails { Err("no") } else { Ok(()) }
}

#[durable_task(retention = "7d")]
async fn lasting() -> u8 {
    7
}

async fn names(store: &Store) -> Vec<String> {
    let tasks = store.list_tasks(TaskQuery::default()).await.unwrap();
    tasks.into_iter().map(|task| task.name).collect()
}

async fn with_no_retention_a_task_leaves_nothing_unless_it_dies(kind: Kind) {
    let bed = Bed::new(kind).await;
    let store = bed.store().await;
    let _runtime = Probe::new().enable(&store);
    for _ in 0..2 {
        let id = fleeting(false).dedup_key("k").enqueue(&store).await.unwrap();
        assert!(store.handle::<()>(id).await.unwrap_err().is_expired());
    }
    assert!(
        fleeting(false)
            .submit(&store)
            .await
            .unwrap_err()
            .to_string()
            .contains("`retention` is zero")
    );
    let dies = fleeting(true).enqueue(&store).await.unwrap();
    assert_eq!(until_state(&store, dies, TaskState::Dead).await.failures.len(), 2);
    assert_eq!(bed.count("true").await, 1);
}

async fn finished_tasks_are_pruned_and_dead_ones_kept(kind: Kind) {
    let bed = Bed::new(kind).await;
    let state = |id| if id == 1000 { "dead" } else { "done" };
    let old = (1000..2200).map(|id| format!("({id}, 'say', '{{}}', '{}', 0, 1, 1, 0)", state(id)));
    bed.execute(format!(
        "INSERT INTO async_exec_ended (id, name, payload, state, ended_at, attempts, failures, crashes) VALUES {};
         INSERT INTO async_exec_failure (task_id, number, attempt, failed_at, error) \
         SELECT id, 1, 1, 0, 'once' FROM async_exec_ended",
        Vec::from_iter(old).join(",")
    ))
    .await;
    let store = bed.store().await;
    say("recent").enqueue(&store).await.unwrap();
    let runtime = Probe::new().enable(&store);
    until("the old to go", async || bed.count("true").await == 2).await;
    bed.until_count("state = 'done'", 1).await;
    assert_eq!(bed.numbers("SELECT task_id FROM async_exec_failure").await, [1000]);
    runtime.shutdown().await;

    let _runtime = Probe::new().enable(&store.retention(Duration::ZERO));
    bed.until_count("state = 'done'", 0).await;
    assert_eq!(bed.count("state = 'dead'").await, 1);
}

async fn a_retention_of_its_own_outlasts_the_stores(kind: Kind) {
    let bed = Bed::new(kind).await;
    let store = bed.store().await;
    let runtime = Probe::new().enable(&store);
    let ids = store.enqueue_all([lasting().erase(), say("")]).await.unwrap();
    bed.until_count("state = 'done'", 2).await;
    runtime.shutdown().await;
    let _runtime = Probe::new().enable(&store.clone().retention(Duration::ZERO));
    until("the other to go", async || names(&store).await == ["lasting"]).await;
    assert_eq!(store.handle::<u8>(ids[0]).await.unwrap(), 7);
    bed.execute("UPDATE async_exec_ended SET kept_until = 1").await;
    let _next = crate::probe::replica(Probe::new().builder(&store));
    bed.until_count("true", 0).await;
}

#[tokio::test(start_paused = true)]
async fn each_task_goes_when_its_own_retention_or_its_setting_says() {
    let store = Store::in_memory();
    let builder = Probe::new().builder(&store).property("task.durable.fleeting.retention", "2d");
    let kit = start(builder);
    store.enqueue_all([lasting().erase(), fleeting(false), say("")]).await.unwrap();
    kit.advance(HOUR).await;
    assert_eq!(names(&store).await, ["lasting", "fleeting"]);
    kit.advance(DAY * 2).await;
    assert_eq!(names(&store).await, ["lasting"]);
    kit.advance(DAY * 5).await;
    assert!(names(&store).await.is_empty());
}
