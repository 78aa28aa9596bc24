//! Another program, whose job has the lock and the schedule of the refund service's.
#![forbid(unsafe_code)]

use async_exec_runtime::{JobContext, scheduled};
use async_exec_store::durable_task;

#[durable_task]
async fn nothing() {}

#[scheduled(fixed_rate = "200ms", misfire = "catch_up", lock = "tidy")]
async fn archive(job: JobContext) {
    println!("tick {}", job.tick().timestamp_millis());
}

#[tokio::main(worker_threads = 2)]
async fn main() -> anyhow::Result<()> {
    async_exec_store_tests::release::serve(|_| nothing()).await
}
