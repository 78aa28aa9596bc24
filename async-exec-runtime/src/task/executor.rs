use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use async_exec_core::growth::Bounds;

use super::call::Route;
use super::decorator::Decorators;
use super::handle::TaskHandle;
use crate::executor::{Executor, ExecutorStats, Kind};
use crate::report::{ControlError, Label};
use crate::run::{Blocking, single_attempt};

/// A running executor. It is cheap to clone, and still readable after shutdown.
#[derive(Clone)]
pub struct TaskExecutor(Route);

impl TaskExecutor {
    pub(crate) fn new(executor: &Arc<Executor>, decorators: Option<Decorators>) -> Self {
        Self(Route { executor: Arc::clone(executor), limit: None, decorators })
    }

    /// Returns the same executor, as a function with a `concurrency_limit` sees it.
    #[cfg(test)]
    pub(crate) fn limited(&self, permits: usize) -> Self {
        Self(Route { limit: Some(self.0.executor.add_limit(permits)), ..self.0.clone() })
    }

    /// Returns the executor's name.
    pub fn name(&self) -> &str {
        &self.0.executor.name
    }

    /// Runs a closure, as `#[async_task]` runs a plain `fn`. The value is not looked at, so an
    /// `Err` reaches only the handle.
    #[track_caller]
    pub fn submit<T: Send + 'static>(
        &self,
        body: impl FnOnce() -> T + Send + 'static,
    ) -> TaskHandle<T> {
        self.start(Blocking::new(body), true)
    }

    /// Runs a future, as `#[async_task]` runs an `async fn`. The value is not looked at, so an
    /// `Err` reaches only the handle.
    #[track_caller]
    pub fn spawn<T: Send + 'static>(
        &self,
        body: impl Future<Output = T> + Send + 'static,
    ) -> TaskHandle<T> {
        self.start(body, false)
    }

    #[track_caller]
    fn start<T: Send + 'static>(
        &self,
        future: impl Future<Output = T> + Send + 'static,
        blocking: bool,
    ) -> TaskHandle<T> {
        let label = Label::Submitted(Location::caller());
        self.0.clone().submit(label, blocking, None, single_attempt(future), |_| None)
    }

    /// Returns the executor's gauges and counters, read at one moment.
    pub fn stats(&self) -> ExecutorStats {
        self.0.executor.stats()
    }

    /// Changes a thread pool's sizes. A larger core starts threads for queued tasks. Nothing is
    /// interrupted: threads beyond the maximum leave after their task, and those beyond the core
    /// after the keep-alive.
    ///
    /// # Errors
    ///
    /// The sizes are impossible, or this is not a thread pool.
    pub fn resize(&self, core_size: usize, max_size: usize) -> Result<(), ControlError> {
        if self.0.executor.config().kind != Kind::ThreadPool {
            return Err(self.refusal("it is not a thread pool; use `set_concurrency_limit`"));
        }
        self.rebound(|old| Bounds { core: core_size, max: max_size, ..old })
    }

    /// Changes how many tasks run at once. Running tasks are not interrupted.
    ///
    /// # Errors
    ///
    /// The limit is impossible, or this is a thread pool.
    pub fn set_concurrency_limit(&self, limit: usize) -> Result<(), ControlError> {
        if self.0.executor.config().kind == Kind::ThreadPool {
            return Err(self.refusal("it is a thread pool; use `resize`"));
        }
        self.rebound(|old| Bounds { core: limit, max: limit, ..old })
    }

    /// Changes how many tasks may wait. Tasks that already do keep their places.
    ///
    /// # Errors
    ///
    /// The capacity is more than a billion.
    pub fn set_queue_capacity(&self, capacity: usize) -> Result<(), ControlError> {
        self.rebound(|old| Bounds { queue: capacity.min(usize::MAX - 1), ..old })
    }

    fn rebound(&self, change: impl FnOnce(Bounds) -> Bounds) -> Result<(), ControlError> {
        self.0.executor.change_bounds(change).map_err(|why| self.refusal(&why))
    }

    fn refusal(&self, why: &str) -> ControlError {
        ControlError::invalid(format!("executor `{}` cannot be changed: {why}", self.name()))
    }
}

impl fmt::Debug for TaskExecutor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TaskExecutor").field(&self.name()).field(self.0.executor.config()).finish()
    }
}
