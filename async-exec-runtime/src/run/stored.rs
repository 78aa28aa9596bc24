//! What a store knows of a durable task's run, and what the run can ask of it.

use std::sync::Arc;
use std::time::Duration;

use async_exec_core::Retry;

use crate::report::StoredContext;

/// The store's side of one run.
#[allow(missing_docs, reason = "public only for the store")]
pub trait StoredRun: Send + Sync {
    /// The task has finished a step, so its retries count anew.
    fn has_advanced(&self) -> bool;
    fn context(&self) -> &StoredContext;
    /// Returns the step that has begun and is not stored.
    fn open_step(&self) -> Option<String>;
    fn idempotency_key(&self) -> String;
    fn set_progress(&self, done: u64, total: u64);
    fn snooze(&self, wait: Duration);
    /// The runtime asks this after each poll of the body, which is dropped if there is an answer.
    fn early_end(&self, has_returned_ok: bool) -> Option<EarlyEnd>;
}

/// How a run ends that the store has stopped.
#[allow(missing_docs, reason = "public only for the store")]
pub enum EarlyEnd {
    /// The task is to run again, and uses no retry.
    Suspended,
    Failed {
        message: String,
        is_final: bool,
    },
}

pub(crate) struct StoredTask {
    pub(crate) id: i64,
    pub(crate) dedup_key: Option<String>,
    pub(crate) retry: Retry,
    pub(crate) run: Arc<dyn StoredRun>,
}

impl StoredTask {
    /// Returns the current number of an attempt that began with the number `at_start`.
    pub(crate) fn attempt(&self, at_start: u32) -> u32 {
        if self.run.has_advanced() { 1 } else { at_start }
    }
}
