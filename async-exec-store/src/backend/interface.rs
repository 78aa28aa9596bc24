//! The trait of a back end, from which each session is opened.

use std::sync::Arc;
use std::time::Duration;

use async_exec_runtime::spi::WallClock;
use async_trait::async_trait;
use tokio::sync::watch;

use super::locks::LockSession;
use super::tasks::TaskSession;
use crate::model::{Lock, NewSignal, NewTask, Receipt, Result, StoreError, new_token};

/// A store may be silent this long. The limit is short, since after a network fault a new
/// connection works long before TCP revives an old one.
pub(crate) const DEADLINE: Duration = Duration::from_secs(5);

/// What a session is for, which decides what it may have to wait behind.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Health,
    Renewal,
    /// Reading and writing for locks, claims, outcomes and upkeep.
    Read,
    Write,
    /// Reading and writing for the application or an operator.
    Inspection,
    Control,
}

/// What one of a store's setters says about its back end.
pub(crate) enum Setting {
    Connections(u32),
    #[cfg(feature = "redis")]
    KeyPrefix(String),
}

/// A store that tells of every change, so that nothing needs to poll it.
#[derive(Clone, Default)]
pub(crate) struct Watches {
    pub(crate) tasks: watch::Sender<()>,
    pub(crate) pauses: watch::Sender<()>,
    pub(crate) schedules: watch::Sender<()>,
}

/// Is told of a task that another process has committed: its name, or `None` if it may be any.
pub(crate) type Hint<'a> = &'a (dyn Fn(Option<&str>) + Sync);

#[async_trait]
pub(crate) trait Backend: Send + Sync {
    fn with(&self, setting: &Setting) -> Arc<dyn Backend>;

    /// Fails if the store cannot be used.
    async fn ping(&self) -> Result<()>;

    /// Changes nothing, and fails if the store refuses to be written.
    async fn check_writable(&self) -> Result<()>;

    async fn migrate(&self) -> Result<()>;

    /// Returns what start-up should tell the operator. It fails if the store has a newer format.
    async fn warnings(&self) -> Result<Vec<String>>;

    async fn locks(&self, purpose: Purpose) -> Result<Box<dyn LockSession>>;

    /// Returns a new token for a lock, in the form that ShedLock gives a holder here.
    fn token(&self, _seen: &Lock) -> String {
        new_token()
    }

    fn keeps_tasks(&self) -> bool {
        true
    }

    async fn tasks(&self, purpose: Purpose) -> Result<Box<dyn TaskSession>>;

    /// Commits all of the tasks or none. Returns for each its id, or that of the task that stands for it.
    async fn enqueue(&self, tasks: &[NewTask]) -> Result<Vec<i64>> {
        let mut session = self.tasks(Purpose::Control).await?;
        let ids = session.enqueue(tasks).await?;
        session.commit().await.map(|()| ids)
    }

    /// Commits the signal.
    async fn signal(&self, signal: &NewSignal) -> Result<Receipt> {
        let mut session = self.tasks(Purpose::Control).await?;
        let receipt = session.signal(signal).await?;
        session.commit().await.map(|()| receipt)
    }

    /// Passes hints on until the link fails.
    async fn listen(&self, _hint: Hint<'_>) -> Result<()> {
        std::future::pending().await
    }

    fn watches(&self) -> Option<&Watches> {
        None
    }

    /// Changes the prefix of the store's keys in place, for all who share it.
    fn set_key_prefix(&self, _prefix: String) {}

    /// Takes the test kit's clock, and returns whether it can.
    fn follow(&self, _clock: WallClock) -> bool {
        false
    }

    /// Returns whether the test kit is to wait for work on one of its threads.
    fn is_busy(&self) -> bool {
        false
    }

    /// Keeps the test kit's clock still, if one of its connections is in use.
    fn hold_clock(&self) {}
}

pub(crate) async fn within<T>(
    limit: Duration,
    request: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::time::timeout(limit, request).await.unwrap_or_else(|_| Err(StoreError::no_answer(limit)))
}
