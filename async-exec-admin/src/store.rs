//! Questions to the store, each with a time limit. Errors are messages.

use std::time::Duration;

use async_exec_runtime::ExecHandle;
use async_exec_runtime::backend::{Backlog, DeadTask, Reply};

/// Short, so that `health` gives its reason before a probe gives up.
const PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Durable {
    pub(crate) backlog: Backlog,
    pub(crate) dead: Vec<DeadTask>,
}

async fn patiently<T>(reply: Reply<'_, T>) -> Result<T, String> {
    let answer = tokio::time::timeout(PATIENCE, reply).await;
    answer.unwrap_or_else(|_| Err(format!("it gave no answer in {PATIENCE:?}")))
}

/// Succeeds if there is no store.
pub(crate) async fn ping(handle: &ExecHandle) -> Result<(), String> {
    let Some(backend) = handle.backend() else { return Ok(()) };
    patiently(backend.ping()).await
}

/// `None` if there is no store, or it keeps only locks.
pub(crate) async fn durable(handle: &ExecHandle, limit: usize) -> Result<Option<Durable>, String> {
    let Some(backend) = handle.backend() else { return Ok(None) };
    let Some(backlog) = patiently(backend.backlog()).await? else { return Ok(None) };
    Ok(Some(Durable { backlog, dead: patiently(backend.dead_tasks(limit)).await? }))
}

/// Returns whether there was such a dead task.
pub(crate) async fn retry(handle: &ExecHandle, id: i64) -> Result<bool, String> {
    let Some(backend) = handle.backend() else { return Ok(false) };
    patiently(backend.retry_dead(id)).await
}
