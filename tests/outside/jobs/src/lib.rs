//! A crate that the application never calls, with a renamed dependency and an older edition.
#![deny(warnings, missing_docs)]
#![forbid(unsafe_code)]

use background::{async_task, executor, scheduled, ExecutorConfig};

#[executor(crate = "background")]
fn elsewhere() -> ExecutorConfig {
    ExecutorConfig::thread_per_task()
}

/// Documentation survives, or `missing_docs` would object.
#[async_task(crate = "background", executor = "elsewhere")]
pub fn greet(name: &str) -> String {
    format!("hello, {name}")
}

#[scheduled(crate = "background", initial_delay = "0s")]
async fn from_another_crate() -> Result<(), background::TaskError> {
    greet("world").await.map(drop)
}
