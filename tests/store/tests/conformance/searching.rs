//! Finding tasks by their `search_by` argument.

use async_exec_store::{Duplicate, Store, TaskQuery, TaskState, durable_task};
use async_exec_store_tests::{Bed, Kind};

use crate::leases::HOUR;
use crate::probe::{Probe, say, until_state};

conformance!(tasks:
    a_key_finds_its_tasks_whether_they_have_ended_or_not,
    any_text_is_a_search_key,
    a_replaced_call_is_found_by_its_new_key,
);

#[durable_task(search_by = order)]
async fn ship(order: u64) {
    let _ = order;
}

#[durable_task(search_by = address)]
async fn write_to(address: &str) {
    let _ = address;
}

async fn ids(store: &Store, query: TaskQuery) -> Vec<i64> {
    store.list_tasks(query).await.unwrap().iter().map(|task| task.id).collect()
}

fn key(key: &str) -> TaskQuery {
    TaskQuery::default().search_key(key)
}

async fn a_key_finds_its_tasks_whether_they_have_ended_or_not(kind: Kind) {
    let bed = Bed::new(kind).await;
    let store = bed.store().await;
    let calls = [ship(42), ship(420), write_to("42"), say("42"), ship(42).delay(HOUR)];
    let [shipped, _, written, _, waits] = store.enqueue_all(calls).await.unwrap()[..] else {
        panic!()
    };
    let _runtime = Probe::new().enable(&store);
    bed.until_count("state = 'done'", 4).await;
    assert_eq!(until_state(&store, shipped, TaskState::Done).await.search_key.unwrap(), "42");
    assert_eq!(ids(&store, key("42")).await, [shipped, written, waits]);
    assert_eq!(ids(&store, key("42").newest_first().limit(2)).await, [waits, written]);
    assert_eq!(ids(&store, key("42").name("ship").after(shipped)).await, [waits]);
    assert_eq!(ids(&store, key("42").state(TaskState::Done).before(written)).await, [shipped]);
    assert!(ids(&store, key("4")).await.is_empty());
}

async fn any_text_is_a_search_key(kind: Kind) {
    let bed = Bed::new(kind).await;
    let store = bed.store().await;
    let long = "é".repeat(300);
    let texts = ["a", "Ünï", "a ", "", "'%_\\\"\n🦀", "nul\0", &long, &format!("{long}!")];
    let stored = store.enqueue_all(texts.map(write_to)).await.unwrap();
    for (text, id) in texts.into_iter().zip(stored) {
        assert_eq!(ids(&store, key(text)).await, [id], "{text:?}");
    }
}

async fn a_replaced_call_is_found_by_its_new_key(kind: Kind) {
    let bed = Bed::new(kind).await;
    let store = bed.store().await;
    let id = ship(1).dedup_key("next").enqueue(&store).await.unwrap();
    ship(2).dedup_key("next").on_duplicate(Duplicate::Replace).enqueue(&store).await.unwrap();
    assert_eq!((ids(&store, key("1")).await, ids(&store, key("2")).await), (vec![], vec![id]));
}
