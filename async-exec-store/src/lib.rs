//! Job locks and durable tasks for `async-exec-runtime`, on the database that you already run.
//!
//! ```standalone_crate
//! use async_exec_runtime::scheduled;
//! use async_exec_store::{Store, durable_task};
//!
//! #[scheduled(cron = "0 0 8 * * *", lock = "daily-digest")] // one replica runs each tick
//! async fn daily_digest() {}
//!
//! #[durable_task] // runs at least once, on any replica
//! async fn send_invoice(order_id: u64) -> anyhow::Result<()> {
//!     Ok(())
//! }
//!
//! # #[cfg(not(feature = "sqlite"))] fn main() {}
//! # #[cfg(feature = "sqlite")]
//! #[tokio::main]
//! async fn main() -> anyhow::Result<()> {
//!     let store = Store::connect("sqlite::memory:").await?;
//!     store.migrate().await?;
//!     send_invoice(42).enqueue(&store).await?;
//!     assert_eq!(store.backlog().await?.ready, 1);
//!
//!     let runtime = async_exec_runtime::builder().with(store.clone()).enable()?;
//!     runtime.shutdown().await;
//!     Ok(())
//! }
//! ```
//!
//! | feature | adds |
//! |---|---|
//! | `sqlite` (default) | SQLite, bundled |
//! | `postgres` | PostgreSQL |
//! | `mysql` | MySQL 8 and MariaDB 10.6, or later |
//! | `mysql-rsa` | MySQL 8's default password exchange on a connection without TLS |
//! | `redis` | Redis, for locks with their pauses and history, and no durable tasks |
//! | `tls-rustls`, `tls-native-tls` | TLS to any of the servers |
//! | `test-kit` | The runtime's feature of that name, an SQLite store for it, and helpers for tests |
//! | `inventory-cap` (default) | The runtime's feature of that name |
#![forbid(unsafe_code)]
#![cfg_attr(
    not(feature = "_sql"),
    allow(dead_code, unused_imports, reason = "some of it serves only the SQL stores")
)]

// The layers, lowest first. Each imports only from those before it.
mod model;

mod backend;

#[cfg(feature = "_sql")]
mod sql;

mod memory;

#[cfg(feature = "redis")]
mod redis_store;

mod locks;

mod steps;

mod worker;

mod ticker;

mod client;

#[doc(hidden)]
#[path = "private/mod.rs"]
pub mod __private;

pub use async_exec_macros::durable_task;
pub use async_exec_runtime::{Backlog, DeadTask, snooze};
pub use chrono;
#[cfg(feature = "redis")]
pub use redis;
#[cfg(feature = "_sql")]
pub use sqlx;

pub use crate::client::{
    Dialect, DurableCall, DurableError, DurableHandle, Signal, SignalCall, Statement, Step,
    StepValue, Steps, Store, TaskDefinition, task_name,
};
#[cfg(feature = "_sql")]
pub use crate::client::{Outbox, SqlDatabase, Tx};
pub use crate::model::{
    Activity, Applied, Cancellation, DeclaredJob, Duplicate, FailedAttempt, JobRun, Replica,
    RunOutcome, ScheduleRecord, StepKind, StepRecord, StepState, StoreError, TaskAction,
    TaskCounts, TaskQuery, TaskQueue, TaskRecord, TaskState, TaskStatus,
};
