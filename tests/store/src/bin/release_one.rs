//! The older side of a rolling deploy. It knows only full refunds.
#![forbid(unsafe_code)]

use async_exec_runtime::{JobContext, scheduled};
use async_exec_store::durable_task;

#[durable_task]
async fn refund(order: i64, mail: String) {
    println!("full:{mail} {order}");
}

#[scheduled(fixed_rate = "200ms", misfire = "catch_up", lock = "tidy")]
async fn sweep(job: JobContext) {
    println!("tick {}", job.tick().timestamp_millis());
}

#[tokio::main(worker_threads = 2)]
async fn main() -> anyhow::Result<()> {
    async_exec_store_tests::release::serve(|order| refund(order, "ada".to_owned())).await
}
