//! Waiting for a durable task's value.

use std::any::TypeId;
use std::collections::HashMap;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use async_exec_runtime::spi::StoredWait;
use serde::de::DeserializeOwned;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use super::Store;
use crate::model::json::discreet;
use crate::model::{ChildOutcome, ChildRow, Progress, StoreError, TaskState};

/// The pause between two polls grows from the first to the second.
const PAUSES: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(250)];
/// A longer value is read by itself, so that it holds up no other handle.
const LONGEST_SHARED_VALUE: usize = 16 << 10;
const LONGEST_OUTAGE: Duration = Duration::from_secs(60);

/// Resolves with a durable task's value or its final error, whichever replica runs it. From
/// [`DurableCall::submit`](crate::DurableCall::submit) or [`Store::handle`].
///
/// # Cancel safety
///
/// Dropping the handle leaves the task alone.
pub struct DurableHandle<T> {
    id: i64,
    store: Store,
    /// A task of its own asks the store, so that a handle which is left unpolled holds no connection.
    watcher: Option<JoinHandle<Result<Option<Progress>, StoreError>>>,
    ended: Option<Result<Option<Progress>, StoreError>>,
    wait: StoredWait,
    decode: fn(Option<Progress>) -> Result<T, Cause>,
}

impl<T> DurableHandle<T> {
    /// Returns the task's id, from which [`Store::handle`] makes another handle in any process.
    pub fn id(&self) -> i64 {
        self.id
    }
}

impl<T> Future for DurableHandle<T> {
    type Output = Result<T, DurableError>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { id, store, watcher, ended, wait, decode } = self.get_mut();
        let id = *id;
        if ended.is_none() {
            let watcher = watcher.get_or_insert_with(|| {
                let store = store.clone();
                tokio::spawn(async move { store.until_ended(id).await })
            });
            if let Poll::Ready(joined) = Pin::new(watcher).poll(context) {
                *ended = Some(joined.map_err(StoreError::bad_reply).flatten());
            }
        }
        let value = match (ready!(wait.poll(id, ended.is_some(), context)), ended.take()) {
            (Err(why), _) => Err(Cause::Store(StoreError::refused(why))),
            (Ok(()), ended) => ended.unwrap_or(Ok(None)).map_err(Cause::Store).and_then(*decode),
        };
        Poll::Ready(value.map_err(|cause| DurableError { id, cause }))
    }
}

impl<T> Drop for DurableHandle<T> {
    fn drop(&mut self) {
        self.watcher.iter().for_each(JoinHandle::abort);
    }
}

impl<T> fmt::Debug for DurableHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DurableHandle").field("id", &self.id).finish_non_exhaustive()
    }
}

impl Store {
    /// Returns a handle for the task with this id, however it was enqueued. `T` is what its `Ok`
    /// holds, or all that it returns. With `()`, any value is ignored.
    ///
    /// ```no_run
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// # let id = 1;
    /// let report: String = store.handle(id).await?;
    /// # Ok(()) }
    /// ```
    pub fn handle<T: DeserializeOwned + 'static>(&self, id: i64) -> DurableHandle<T> {
        let (watcher, ended, wait) = Default::default();
        DurableHandle { id, store: self.clone(), watcher, ended, wait, decode: value_of }
    }

    /// Waits for the task to end. Returns `None` if there is no such task.
    async fn until_ended(&self, id: i64) -> Result<Option<Progress>, StoreError> {
        if !self.keeps_tasks() {
            self.inspect().await?;
        }
        let mut changes = self.backend.watches().map(|watches| watches.tasks.subscribe());
        let (mut pause, mut answered) = (PAUSES[0], Instant::now());
        loop {
            match self.progress(id).await {
                Ok(Some(progress)) if !progress.state.has_ended() => answered = Instant::now(),
                Err(_) if answered.elapsed() < LONGEST_OUTAGE => {}
                ended => return ended,
            }
            match &mut changes {
                Some(changes) => drop(changes.changed().await),
                None => sleep(pause).await,
            }
            pause = (pause * 3 / 2).min(PAUSES[1]);
        }
    }

    async fn progress(&self, id: i64) -> Result<Option<Progress>, StoreError> {
        let send = |ids: Vec<i64>| async move {
            let found = self.inspect().await?.progress(&ids, LONGEST_SHARED_VALUE).await?;
            let found = HashMap::<_, _>::from_iter(
                found.into_iter().map(|progress| (progress.id, progress)),
            );
            Ok(ids.iter().map(|id| found.get(id).cloned()).collect())
        };
        match self.progress.ask(id, send).await? {
            Some(Progress { has_value: true, value: None, .. }) => {
                Ok(self.inspect().await?.progress(&[id], i32::MAX as usize).await?.pop())
            }
            progress => Ok(progress),
        }
    }
}

/// The outer error says why a value that is there does not decode.
pub(super) fn outcome_of<T: DeserializeOwned + 'static>(
    child: ChildRow,
) -> Result<Result<T, DurableError>, String> {
    let ChildRow { child_id: id, outcome, value, error, .. } = child;
    let state = match outcome {
        Some(ChildOutcome::Done) => Some(TaskState::Done),
        Some(ChildOutcome::Dead) => Some(TaskState::Dead),
        Some(ChildOutcome::Cancelled) => Some(TaskState::Cancelled),
        Some(ChildOutcome::Deleted) | None => None,
    };
    let (has_value, value_error) = (value.is_some(), error.clone());
    match value_of(state.map(|state| Progress { id, state, value, has_value, value_error, error }))
    {
        Err(Cause::NoValue(why)) if has_value => {
            Err(format!("the value of its child {id} does not decode: {why}"))
        }
        outcome => Ok(outcome.map_err(|cause| DurableError { id, cause })),
    }
}

fn value_of<T: DeserializeOwned + 'static>(ended: Option<Progress>) -> Result<T, Cause> {
    let Progress { state, value, value_error, error, .. } = ended.ok_or(Cause::Expired)?;
    let is_wanted = TypeId::of::<T>() != TypeId::of::<()>();
    match (state, value.map(Ok).or(value_error.map(Err)).filter(|_| is_wanted)) {
        (TaskState::Dead, _) => Err(Cause::Failed(error.unwrap_or_default())),
        (TaskState::Cancelled, _) => Err(Cause::Cancelled),
        (_, None) => serde_json::from_str("null").map_err(|_| {
            Cause::NoValue("it returned nothing, a value that JSON has as `null`, or a type that lacks `Serialize`".to_owned())
        }),
        (_, Some(value)) => serde_json::from_str(&value.map_err(Cause::NoValue)?)
            .map_err(|why| Cause::NoValue(format!("it is no `{}`: {}", std::any::type_name::<T>(), discreet(&why)))),
    }
}

/// Why a [`DurableHandle`], or a child of a step, has no value. If none of its methods is true, the task succeeded and its
/// value cannot be had, or it cannot be waited for, as when the store has given no answer for a minute.
#[derive(Clone, Debug)]
pub struct DurableError {
    id: i64,
    cause: Cause,
}

#[derive(Clone, Debug)]
enum Cause {
    Failed(String),
    Cancelled,
    Expired,
    NoValue(String),
    Store(StoreError),
}

impl DurableError {
    /// Returns whether the task is dead. The message has its last error.
    pub fn is_failed(&self) -> bool {
        matches!(self.cause, Cause::Failed(_))
    }

    /// Returns whether the task was cancelled.
    pub fn is_cancelled(&self) -> bool {
        matches!(self.cause, Cause::Cancelled)
    }

    /// Returns whether the store has no such task: its retention is over, or it was deleted.
    pub fn is_expired(&self) -> bool {
        matches!(self.cause, Cause::Expired)
    }

    /// Returns the id of the task.
    pub fn id(&self) -> i64 {
        self.id
    }
}

impl fmt::Display for DurableError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "durable task {} ", self.id)?;
        match &self.cause {
            Cause::Failed(error) => write!(f, "failed: {error}"),
            Cause::Cancelled => f.write_str("was cancelled"),
            Cause::Expired => {
                f.write_str("is not in the store: it has expired or been deleted, or never was")
            }
            Cause::NoValue(why) => write!(f, "succeeded, but its value cannot be had: {why}"),
            Cause::Store(error) => write!(f, "cannot be waited for: {error}"),
        }
    }
}

impl std::error::Error for DurableError {}
