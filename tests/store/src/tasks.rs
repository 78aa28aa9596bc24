//! The durable tasks that tests enqueue and replica processes run.

use std::time::{Duration, UNIX_EPOCH};

use async_exec_store::durable_task;

/// How many a replica runs at once.
pub const CONCURRENCY: usize = 16;
/// A replica's lease, for tasks and locks.
pub const LEASE: Duration = Duration::from_secs(2);

/// Prints its number, and then takes a while.
#[durable_task]
pub async fn numbered(number: i64, millis: u64) {
    println!("ran {number}");
    tokio::time::sleep(Duration::from_millis(millis)).await;
}

/// Ends its process at once.
#[durable_task]
pub async fn poison() {
    println!("poison 0");
    std::process::exit(1);
}

/// Prints the times at which a run begins and ends, after its task, its key and its number.
async fn timed(task: &str, key: u8, number: u32) {
    let print = |what| {
        println!("{what}:{task}:{key}:{number} {}", UNIX_EPOCH.elapsed().unwrap().as_micros())
    };
    print("began");
    tokio::time::sleep(Duration::from_millis(20)).await;
    print("ended");
}

/// One at a time for each key.
#[durable_task(cluster_limit = 1, limit_by = key)]
pub async fn per_key(key: u8, number: u32) {
    timed("per_key", key, number).await;
}

/// Three at a time.
#[durable_task(cluster_limit = 3)]
pub async fn three_at_once(number: u32) {
    timed("three_at_once", 0, number).await;
}

/// Ten in any quarter of a second.
#[durable_task(rate_limit = "10/250ms")]
pub async fn rationed(number: u32) {
    timed("rationed", 0, number).await;
}

/// Prints its key.
#[durable_task(rate_limit = "1/1h", limit_by = key)]
pub async fn once_an_hour(key: u32) {
    println!("ran {key}");
}
