use std::time::Duration;

use async_exec_runtime::async_task;
use async_exec_store::{Steps, durable_task};

#[durable_task]
fn plain(_steps: &mut Steps) {}

#[async_task]
async fn in_memory(_steps: &mut Steps) {}

#[durable_task]
async fn twice(_one: &mut Steps, _other: &mut Steps) {}

#[durable_task(ignore_args = ["order"])]
async fn still_there(order: u64) {}

#[durable_task(ignore_args = "coupon")]
async fn no_list() {}

#[durable_task]
async fn unstorable(steps: &mut Steps) -> std::io::Result<()> {
    steps.run("open", async || std::fs::File::open("report")).await?;
    steps.sleep("later", Duration::ZERO).await;
    Ok(())
}

fn main() {}
