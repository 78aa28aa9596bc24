use std::time::Duration;

use async_exec_store::{Steps, durable_task};

#[durable_task]
async fn joined(steps: &mut Steps) {
    tokio::join!(steps.sleep("one", Duration::ZERO), steps.sleep("other", Duration::ZERO));
}

#[durable_task]
async fn nested(steps: &mut Steps) -> Result<bool, String> {
    steps.run("outer", async || Ok(steps.changed("inner").await)).await
}

fn main() {}
