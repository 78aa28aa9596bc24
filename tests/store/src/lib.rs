//! Throw-away databases and replica processes, for the store's tests and its benchmark.
#![forbid(unsafe_code)]

#[cfg(unix)]
mod bed;
#[cfg(unix)]
mod daemon;
mod instant;
#[cfg(unix)]
mod process;
#[cfg(unix)]
pub mod programs;
mod relay;
pub mod release;
#[cfg(unix)]
mod server;
mod setup;
#[cfg(unix)]
mod statistics;
pub mod tasks;

use std::time::Duration;

#[cfg(unix)]
pub use crate::bed::{Bed, Pool};
pub use crate::instant::{InstantLocks, on_paused_clock};
#[cfg(unix)]
pub use crate::process::{Fleet, Line};
pub use crate::relay::Relay;
#[cfg(unix)]
pub use crate::server::{Kind, PoolMode, Server};
pub use crate::setup::Setup;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/tutorial.md")]
#[doc = include_str!("../../../docs/store.md")]
#[doc = include_str!("../../../docs/locks.md")]
#[doc = include_str!("../../../docs/durable-tasks.md")]
#[doc = include_str!("../../../docs/duplicates.md")]
#[doc = include_str!("../../../docs/priorities-and-limits.md")]
#[doc = include_str!("../../../docs/managing-tasks.md")]
#[doc = include_str!("../../../docs/changing-arguments.md")]
#[doc = include_str!("../../../docs/outbox.md")]
#[doc = include_str!("../../../docs/replicas.md")]
#[doc = include_str!("../../../docs/stored-schedules.md")]
#[doc = include_str!("../../../docs/steps.md")]
#[doc = include_str!("../../../docs/context.md")]
#[doc = include_str!("../../../docs/testing-durable-tasks.md")]
struct Manual;

/// Only a test that has already failed waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Fails the test if `future` hangs.
pub async fn soon<T>(what: &str, future: impl Future<Output = T>) -> T {
    let output = tokio::time::timeout(PATIENCE, future).await;
    output.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// Waits until a condition is observed.
pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    soon(what, async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}
