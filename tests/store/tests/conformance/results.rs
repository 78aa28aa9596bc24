//! `submit` and its handle.

use std::time::Duration;

use async_exec_runtime::chrono::Utc;
use async_exec_runtime::{Inject, TestKit};
use async_exec_store::{Store, durable_task};
use async_exec_store_tests::{Bed, Kind, soon};
use serde::{Deserialize, Serialize};

use crate::leases::HOUR;
use crate::probe::{Probe, replica, say};

conformance!(tasks:
    a_handle_has_the_value_whichever_replica_ran_it,
    a_handle_says_why_there_is_no_value,
    many_large_values_are_stored,
);
conformance!(sql_servers: a_handle_outlasts_a_crash_of_the_database);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Summary {
    text: String,
    total: u128,
}

#[durable_task(retries = 1, retry_delay = "1ms", retry_jitter = "0s")]
async fn summarize(text: &str, times: usize) -> anyhow::Result<Summary> {
    anyhow::ensure!(times > 0, "nothing to sum up");
    Ok(Summary { text: text.repeat(times), total: u128::MAX })
}

#[durable_task]
fn double(number: u32) -> u32 {
    number * 2
}

#[durable_task]
async fn opaque(Inject(probe): Inject<Probe>) -> Result<Probe, String> {
    Ok(probe)
}

async fn a_handle_has_the_value_whichever_replica_ran_it(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let handle = summarize("!'é\0🦀", 2).submit(&store).await.unwrap();
    let dropped = double(21).submit(&store).await.unwrap().id();
    let _other = replica(probe.builder(&bed.store().await));
    assert_eq!(
        soon("it", handle).await.unwrap(),
        Summary { text: "!'é\0🦀".repeat(2), total: u128::MAX }
    );
    assert_eq!(soon("it", bed.store().await.handle::<u32>(dropped)).await.unwrap(), 42);
    soon("it", say("").submit::<()>(&store).await.unwrap()).await.unwrap();
    let ids = store.enqueue_all((0..300).map(double)).await.unwrap();
    let handles = Vec::from_iter(ids.into_iter().map(|id| tokio::spawn(store.handle::<u32>(id))));
    for (number, handle) in (0..).zip(handles) {
        assert_eq!(soon("it", handle).await.unwrap().unwrap(), number * 2);
    }
}

async fn a_handle_says_why_there_is_no_value(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let runtime = probe.enable(&store);
    let calls = [
        summarize("", 0).erase(),
        double(1).delay(HOUR).erase(),
        summarize("x", 1 << 20).erase(),
        opaque().erase(),
        double(1).erase(),
    ];
    let ids = store.enqueue_all(calls).await.unwrap();
    store.cancel(ids[1]).await.unwrap();
    let words = [
        "failed: nothing to sum up",
        "was cancelled",
        "limit of 1 MiB",
        "lacks `Serialize`",
        "::Summary`",
    ];
    for (index, (&id, words)) in ids.iter().zip(words).enumerate() {
        let error = soon("it", store.handle::<Summary>(id)).await.unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
        assert_eq!(
            [error.is_failed(), error.is_cancelled(), error.is_expired()],
            [index == 0, index == 1, false]
        );
    }
    runtime.shutdown().await;
    let _pruner = replica(probe.builder(&store.clone().retention(Duration::ZERO)));
    bed.until_count("state = 'done'", 0).await;
    let error = store.handle::<u32>(ids[4]).await.unwrap_err();
    assert!(error.is_expired() && error.to_string().contains("expired"), "{error}");
}

async fn many_large_values_are_stored(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let ids = store.enqueue_all((0..10).map(|_| summarize("'", 1_000_000))).await.unwrap();
    let _runtime = probe.enable(&store);
    for id in ids {
        assert_eq!(soon("it", store.handle::<Summary>(id)).await.unwrap().text.len(), 1_000_000);
    }
}

#[cfg_attr(not(feature = "servers"), expect(dead_code))]
async fn a_handle_outlasts_a_crash_of_the_database(kind: Kind) {
    let (mut bed, probe) = (Bed::alone(kind).await, Probe::new());
    let store = bed.store().await;
    let handle = tokio::spawn(double(4).submit(&store).await.unwrap());
    let server = bed.server.as_mut().unwrap();
    server.crash();
    server.resume();
    let _runtime = probe.enable(&store);
    assert_eq!(soon("it", handle).await.unwrap().unwrap(), 8);
}

#[tokio::test(start_paused = true)]
async fn a_handle_waits_a_virtual_month_in_a_moment() {
    let store = Store::in_memory();
    let _kit = TestKit::start(Probe::new().builder(&store), Utc::now()).unwrap();
    let handle = double(1).delay(HOUR * 720).submit(&store).await.unwrap();
    assert_eq!(handle.await.unwrap(), 2);
}
