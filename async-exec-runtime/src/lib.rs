//! Spring's `@Async` and `@Scheduled` for Tokio: annotate a function, call [`enable`] once, and
//! bounded executors and a scheduler run it.
//!
//! ```
//! use async_exec_runtime::{async_task, scheduled};
//!
//! #[async_task]
//! fn word_count(text: &str) -> usize {
//!     text.split_whitespace().count()
//! }
//!
//! #[scheduled(cron = "0 0 3 * * *", zone = "Europe/Berlin")]
//! async fn close_expired() {}
//!
//! #[tokio::main]
//! async fn main() -> anyhow::Result<()> {
//!     let runtime = async_exec_runtime::enable()?;
//!     word_count("fire and forget");
//!     assert_eq!(word_count("or await it").await?, 3);
//!     assert!(runtime.shutdown().await.is_clean());
//!     Ok(())
//! }
//! ```
//!
//! Start with [`macro@async_task`], [`macro@scheduled`], [`ExecutorConfig`] and [`Builder`].
//!
//! | feature | default | adds |
//! |---|---|---|
//! | `settings-files` | yes | Settings from TOML, YAML and `.properties` files |
//! | `signal` | yes | `ExecHandle::shutdown_signal` |
//! | `inventory-cap` | yes | Holds `inventory` below 0.3.26, which warns in your crate before Rust 1.97 |
//! | `metrics` | no | Metrics through the `metrics` facade |
//! | `test-kit` | no | `TestKit` |
#![forbid(unsafe_code)]

mod after_commit;
mod alarms;
#[doc(hidden)]
pub mod backend;
mod blocking;
mod clock;
mod env;
mod error;
mod executor;
mod instance;
mod log;
mod meters;
#[allow(missing_docs, reason = "public only for the macros")]
mod registry;
mod scheduler;
mod settings;
mod signal;
mod state;
mod sync;
mod task;
#[cfg(feature = "test-kit")]
mod test_kit;
mod timer;
mod unwind;

#[doc(hidden)]
#[path = "private/mod.rs"]
pub mod __private;

pub use async_exec_core::{
    Cron, Dst, Misfire, Overlap, ParseError, Retry, SkipReason, Zone, parse_duration,
};
pub use async_exec_macros::{async_task, executor, scheduled};
#[cfg(feature = "metrics")]
pub use metrics;
pub use {chrono, chrono_tz, tokio};

pub use crate::after_commit::AfterCommit;
pub use crate::error::{ControlError, EnableError};
pub use crate::executor::config::ExecutorConfig;
pub use crate::executor::overload::{RejectedTask, Rejection};
pub use crate::executor::public::TaskExecutor;
pub use crate::executor::stats::ExecutorStats;
pub use crate::instance::builder::{Builder, builder, enable};
pub use crate::instance::handle::ExecHandle;
pub use crate::instance::owner::AsyncExec;
pub use crate::instance::shutdown::{CancelledTask, ShutdownReport};
pub use crate::scheduler::context::JobContext;
pub use crate::scheduler::control::JobHandle;
pub use crate::scheduler::job::{Job, JobOutput};
#[doc(hidden)]
pub use crate::scheduler::schedule::ScheduleKind;
pub use crate::scheduler::schedule::{Schedule, TriggerContext};
pub use crate::scheduler::status::{JobStatus, Outcome, Run};
pub use crate::state::Inject;
pub use crate::task::current::{CurrentTask, current_task, should_stop, stop_requested};
pub use crate::task::decorator::{Step, TaskDecorator, TaskLocal, ThreadLocal};
pub use crate::task::error::TaskError;
pub use crate::task::failure::TaskFailure;
pub use crate::task::handle::TaskHandle;
pub use crate::task::reporter::RecentFailure;
#[cfg(feature = "test-kit")]
pub use crate::test_kit::TestKit;
