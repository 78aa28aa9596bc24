use std::fmt;
use std::sync::Arc;

use crate::report::StoreFailure;
use crate::spi::{Backend, Backlog, DeadTask};

/// Asks an instance's store, whichever database it is on, without depending on `async-exec-store`.
/// [`ExecHandle::store`](crate::ExecHandle::store) returns it.
///
/// Each method fails if the database does, or gives no answer in time.
#[derive(Clone)]
pub struct StoreHandle(pub(super) Arc<dyn Backend>);

#[allow(clippy::missing_errors_doc, reason = "said once, on the type")]
impl StoreHandle {
    /// Returns the store as its own type, such as `async_exec_store::Store`, with its settings applied.
    pub fn downcast_ref<T: std::any::Any>(&self) -> Option<&T> {
        (&*self.0 as &dyn std::any::Any).downcast_ref()
    }

    /// Makes one round trip.
    pub async fn ping(&self) -> Result<(), StoreFailure> {
        self.0.ping().await
    }

    /// Counts the durable tasks. Returns `None` if the store keeps only locks.
    pub async fn backlog(&self) -> Result<Option<Backlog>, StoreFailure> {
        let Some(tasks) = self.0.tasks() else { return Ok(None) };
        tasks.backlog().await.map(Some)
    }

    /// Returns the durable tasks that died last, newest first.
    pub async fn dead_tasks(&self, limit: usize) -> Result<Vec<DeadTask>, StoreFailure> {
        let Some(tasks) = self.0.tasks() else { return Ok(Vec::new()) };
        tasks.dead_tasks(limit).await
    }

    /// Gives a dead task its attempts back. Returns whether there was such a dead task.
    pub async fn retry_dead(&self, id: i64) -> Result<bool, StoreFailure> {
        let Some(tasks) = self.0.tasks() else { return Ok(false) };
        tasks.retry_dead(id).await
    }
}

impl fmt::Debug for StoreHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoreHandle").finish_non_exhaustive()
    }
}
