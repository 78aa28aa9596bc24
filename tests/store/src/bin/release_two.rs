//! The newer side of a rolling deploy. It refunds odd orders in part, and has renamed an argument and its job.
#![forbid(unsafe_code)]

use async_exec_runtime::{JobContext, scheduled};
use async_exec_store::durable_task;

#[durable_task]
async fn refund(order: i64, mail: String, only_cents: Option<u64>) {
    println!("{}:{mail} {order}", if only_cents.is_some() { "part" } else { "full" });
}

#[scheduled(fixed_rate = "200ms", misfire = "catch_up", lock = "tidy")]
async fn tidy_up(job: JobContext) {
    println!("tick {}", job.tick().timestamp_millis());
}

#[tokio::main(worker_threads = 2)]
async fn main() -> anyhow::Result<()> {
    let call = |order| refund(order, "ada".to_owned(), (order % 2 == 1).then_some(250));
    async_exec_store_tests::release::serve(call).await
}
