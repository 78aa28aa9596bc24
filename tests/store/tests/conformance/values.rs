//! What was enqueued is what arrives, or the enqueue fails.

use std::collections::{BTreeMap, HashSet};

use async_exec_store::{Store, durable_task};
use async_exec_store_tests::{Bed, Kind, soon};
use serde::{Deserialize, Serialize};

use crate::probe::Probe;

conformance!(tasks: a_value_that_would_change_is_refused_and_none_is_quoted);

#[derive(Default, Serialize, Deserialize)]
struct Reading {
    peaks: Vec<Option<f32>>,
    by_sensor: BTreeMap<String, f64>,
    update: Option<Option<u8>>,
}

#[durable_task]
async fn chart(limit: Option<f64>, reading: Reading) -> Vec<Option<f64>> {
    vec![None, limit.map(|limit| limit / f64::from(reading.update.flatten().unwrap_or(0)))]
}

#[derive(Serialize, Deserialize)]
struct Lopsided {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tags: Vec<u8>,
}

#[durable_task]
async fn label(_given: Lopsided) -> String {
    "hunter2".to_owned()
}

#[tokio::test]
async fn an_argument_that_would_change_is_refused_with_its_place() {
    let (store, plain) = (Store::in_memory(), Reading::default);
    let by_sensor = BTreeMap::from([("hunter2".to_owned(), f64::NEG_INFINITY)]);
    for (call, place) in [
        (chart(Some(f64::INFINITY), plain()), "`limit`"),
        (chart(None, Reading { peaks: vec![None, Some(f32::NAN)], ..plain() }), ".peaks[1]"),
        (chart(None, Reading { by_sensor, ..plain() }), ".by_sensor"),
        (chart(None, Reading { update: Some(None), ..plain() }), ".update"),
    ] {
        let error = call.enqueue(&store).await.unwrap_err().to_string();
        assert!(error.contains(place) && !error.contains("hunter2"), "{error}");
    }
    let error = label(Lopsided { tags: Vec::new() }).enqueue(&store).await.unwrap_err();
    assert!(error.to_string().contains("missing field `tags`"), "{error}");
    assert_eq!(store.backlog().await.unwrap().ready, 0);
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Loose {
    Float(f64),
    Whole(u64),
    Full { order: u64 },
    Partial { order: u64, only_cents: u64 },
    Set(HashSet<u32>),
}

#[durable_task]
async fn loosely(_given: Loose) {}

#[tokio::test]
async fn an_argument_that_is_read_back_as_another_is_refused() {
    let store = Store::in_memory();
    for given in [Loose::Whole((1 << 53) + 1), Loose::Partial { order: 1, only_cents: 250 }] {
        let error = loosely(given).enqueue(&store).await.unwrap_err().to_string();
        assert!(error.contains("argument `given` would arrive as another value"), "{error}");
    }
    loosely(Loose::Set((0..100).collect())).enqueue(&store).await.unwrap();
}

async fn a_value_that_would_change_is_refused_and_none_is_quoted(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let _runtime = probe.enable(&store);
    let infinite = chart(Some(1.0), Reading::default()).submit(&store).await.unwrap();
    let error = soon("the value", infinite).await.unwrap_err().to_string();
    assert!(error.contains("[1]") && error.contains("finite"), "{error}");

    let id = label(Lopsided { tags: vec![7] }).enqueue(&store).await.unwrap();
    let error = soon("the value", store.handle::<u64>(id)).await.unwrap_err().to_string();
    assert!(error.contains("expected u64") && !error.contains("hunter2"), "{error}");
}
