//! Questions to the store, each with a time limit. Errors are messages.

use std::fmt::Display;
use std::time::Duration;

use async_exec_runtime::{Backlog, DeadTask, ExecHandle};
use async_exec_store::Store;
use axum::http::StatusCode;

use crate::Context;
use crate::problem::Problem;
use crate::words::span;

/// The wait is short, so that `health` gives its reason before a probe gives up.
const PATIENCE: Duration = Duration::from_secs(2);
/// This wait applies to searches, and to the page's questions, which wait for each other.
const LONG_PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Durable {
    pub(crate) backlog: Backlog,
    pub(crate) dead: Vec<DeadTask>,
}

async fn within<T>(
    limit: Duration,
    reply: impl Future<Output = Result<T, impl Display>>,
) -> Result<T, String> {
    let answer = tokio::time::timeout(limit, reply).await;
    answer.map_err(|_| format!("it gave no answer in {limit:?}"))?.map_err(|why| why.to_string())
}

pub(crate) async fn briefly<T>(
    reply: impl Future<Output = Result<T, impl Display>>,
) -> Result<T, String> {
    within(PATIENCE, reply).await
}

pub(crate) async fn patiently<T>(
    reply: impl Future<Output = Result<T, impl Display>>,
) -> Result<T, String> {
    within(LONG_PATIENCE, reply).await
}

/// Reads from the store for a JSON route.
pub(crate) async fn read<T>(
    reply: impl Future<Output = Result<T, impl Display>>,
) -> Result<T, Problem> {
    let unread = |why| {
        Problem::new(StatusCode::SERVICE_UNAVAILABLE, format!("the store could not be read: {why}"))
    };
    patiently(reply).await.map_err(unread)
}

/// Refuses a name that no store could keep.
pub(crate) fn checked_name(name: &str) -> Result<&str, Problem> {
    checked_text("the name", name)
}

pub(crate) fn checked_text<'a>(what: &str, text: &'a str) -> Result<&'a str, Problem> {
    match text.len() {
        bytes @ 256.. => {
            Err(Problem::bad_request(format!("{what} has {bytes} bytes, and the limit is 255")))
        }
        _ if text.contains('\0') => {
            Err(Problem::bad_request(format!("{what} contains a NUL character")))
        }
        _ => Ok(text),
    }
}

/// Returns why there may be no task with some id.
pub(crate) fn retention_note(store: &Store) -> String {
    let (ended, dead) = store.kept_for();
    let dead = dead
        .map_or("until it is retried or deleted".to_owned(), |kept| format!("for {}", span(kept)));
    format!(
        "a task that is done or cancelled is kept for {}, unless it has a `retention` of its own, and a dead one {dead}",
        span(ended)
    )
}

/// Succeeds if there is no store.
pub(crate) async fn ping(handle: &ExecHandle) -> Result<(), String> {
    let Some(store) = handle.store() else { return Ok(()) };
    briefly(store.ping()).await
}

/// Returns `None` if there is no store, or it keeps only locks.
pub(crate) async fn durable(handle: &ExecHandle, limit: usize) -> Result<Option<Durable>, String> {
    let Some(store) = handle.store() else { return Ok(None) };
    let Some(backlog) = briefly(store.backlog()).await? else { return Ok(None) };
    Ok(Some(Durable { backlog, dead: briefly(store.dead_tasks(limit)).await? }))
}

impl Context {
    pub(crate) fn task_store(&self) -> Option<&Store> {
        self.store.as_ref().filter(|store| store.keeps_tasks())
    }

    pub(crate) fn needs_store(&self) -> Result<Store, Problem> {
        self.store.clone().ok_or_else(|| Problem::not_found("this instance has no store"))
    }

    pub(crate) fn needs_task_store(&self) -> Result<Store, Problem> {
        self.task_store().cloned().ok_or_else(Problem::no_task_store)
    }
}
