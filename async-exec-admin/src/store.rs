//! Questions to the store, each with a time limit. Errors are messages.

use std::time::Duration;

use async_exec_runtime::{Backlog, DeadTask, ExecHandle, StoreFailure};

/// Short, so that `health` gives its reason before a probe gives up.
const PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Durable {
    pub(crate) backlog: Backlog,
    pub(crate) dead: Vec<DeadTask>,
}

async fn patiently<T>(reply: impl Future<Output = Result<T, StoreFailure>>) -> Result<T, String> {
    let answer = tokio::time::timeout(PATIENCE, reply).await;
    answer.map_err(|_| format!("it gave no answer in {PATIENCE:?}"))?.map_err(|why| why.to_string())
}

/// Succeeds if there is no store.
pub(crate) async fn ping(handle: &ExecHandle) -> Result<(), String> {
    let Some(store) = handle.store() else { return Ok(()) };
    patiently(store.ping()).await
}

/// `None` if there is no store, or it keeps only locks.
pub(crate) async fn durable(handle: &ExecHandle, limit: usize) -> Result<Option<Durable>, String> {
    let Some(store) = handle.store() else { return Ok(None) };
    let Some(backlog) = patiently(store.backlog()).await? else { return Ok(None) };
    Ok(Some(Durable { backlog, dead: patiently(store.dead_tasks(limit)).await? }))
}

/// Returns whether there was such a dead task.
pub(crate) async fn retry(handle: &ExecHandle, id: i64) -> Result<bool, String> {
    let Some(store) = handle.store() else { return Ok(false) };
    patiently(store.retry_dead(id)).await
}
