use std::pin::Pin;

use async_exec_runtime::{Inject, async_task, scheduled};

type Work = Pin<Box<dyn Future<Output = ()> + Send>>;

#[async_task]
fn only_makes_a_future() -> Work {
    Box::pin(async {})
}

#[scheduled(cron = "@daily")]
fn future_in_an_option() -> Option<Work> {
    None
}

#[scheduled(cron = "@daily")]
async fn future_in_a_result() -> std::io::Result<Work> {
    Ok(Box::pin(async {}))
}

#[async_task]
async fn injected(Inject(_): Inject<u8>) {}

const BYTES: &[u8] = b"1s";

#[async_task(timeout = BYTES)]
async fn odd_constant() {}

#[scheduled(cron = "@daily")]
async fn future_that_is_not_pinned() -> Box<dyn Future<Output = ()> + Send> {
    Box::new(async {})
}

#[scheduled(cron = "@daily")]
fn future_further_inside() -> std::io::Result<Option<Work>> {
    Ok(None)
}

fn main() {}
