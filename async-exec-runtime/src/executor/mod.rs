#![doc = include_str!("README.md")]

mod admission;
mod blocked;
mod chains;
mod config;
mod crossings;
mod entry;
mod env;
pub(crate) mod frame;
mod inbox;
mod inline;
mod lending;
mod limits;
mod named;
mod parent;
mod places;
mod queue;
mod rejection;
mod runner;
mod running;
mod settings;
mod shared;
mod slots;
mod state;
mod stats;
mod status;
mod submission;
mod wait_graph;
mod waiters;
mod waits;
mod worker_loop;
mod workers;

use std::sync::Arc;

pub(crate) use self::admission::offer;
pub(crate) use self::chains::{Link, Reach, TaskRef};
pub use self::config::ExecutorConfig;
pub(crate) use self::config::Kind;
pub(crate) use self::crossings::{Crossing, Crossings, OutsideWait, Stage, Target};
pub(crate) use self::entry::{Entry, Flags, LimitId, Runnable, Task, TaskId};
pub(crate) use self::env::Env;
pub(crate) use self::named::{BLOCKING, Configs, Executors, SCHEDULING, TOKIO};
pub(crate) use self::rejection::FULL;
pub use self::rejection::{RejectedTask, Rejection};
pub(crate) use self::shared::Executor;
use self::shared::Runners;
pub use self::stats::ExecutorStats;
pub(crate) use self::submission::Submission;

/// Makes an executor. `config` must have passed its check.
pub(crate) fn start(name: &str, config: ExecutorConfig, env: &Arc<Env>) -> Arc<Executor> {
    let runners = Runners { start_worker: worker_loop::start_worker, refuse: frame::refuse };
    Executor::new(name, config, env, runners)
}
