use std::fmt;

use tracing::Span;

use crate::report::log;
use crate::util::unwind;

/// Calls that start only once a transaction has committed. Dropping it, as a rollback or an early
/// return does, forgets them.
///
/// It works with any database. The calls live in memory, so a crash just after the commit loses
/// them; a durable task is for work that must not be lost.
///
/// ```
/// # use async_exec_runtime::{AfterCommit, async_task};
/// # #[async_task] async fn notify(order: u64) {}
/// # async fn commit() -> std::io::Result<()> { Ok(()) }
/// # async fn save() -> std::io::Result<()> {
/// let mut after = AfterCommit::new();
/// after.defer(|| notify(42));
/// after.commit(commit()).await?;
/// # Ok(()) }
/// ```
#[derive(Default)]
#[must_use = "the calls are forgotten unless `commit` or `committed` is called"]
pub struct AfterCommit(Vec<(Span, Box<dyn FnOnce() + Send>)>);

impl AfterCommit {
    /// Makes an empty list of calls.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a call, to be made in the current span. What it returns is dropped.
    pub fn defer<R>(&mut self, call: impl FnOnce() -> R + Send + 'static) {
        self.0.push((Span::current(), Box::new(move || drop(call()))));
    }

    /// Awaits `commit`, and makes the calls if it succeeds.
    ///
    /// # Errors
    ///
    /// Returns the error of `commit`.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped the calls are not made, though the commit may have gone through.
    pub async fn commit<T, E>(self, commit: impl Future<Output = Result<T, E>>) -> Result<T, E> {
        commit.await.inspect(|_| self.committed())
    }

    /// Makes the calls now, in order. One that panics is logged, and does not stop the rest.
    pub fn committed(self) {
        for (span, call) in self.0 {
            if let Err(panic) = unwind::catch(|| span.in_scope(call)) {
                log::error(format_args!("a call after a commit panicked: {panic}"));
            }
        }
    }
}

impl fmt::Debug for AfterCommit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AfterCommit").field("calls", &self.0.len()).finish()
    }
}
