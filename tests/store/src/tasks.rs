//! The durable tasks that tests enqueue and replica processes run.

use std::time::Duration;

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
