//! The routes that change something.

pub(crate) mod found;
pub(crate) mod jobs;
pub(crate) mod schedules;
pub(crate) mod tasks;

use std::time::Duration;

use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use crate::LOG_TARGET;
use crate::problem::Problem;

/// This limit is longer than one request to the store may take, and shorter than the page waits.
const PATIENCE: Duration = Duration::from_secs(8);

/// The parameter is named, since the prefix may have parameters of its own.
#[derive(Deserialize)]
pub(crate) struct Named {
    pub(crate) subject: String,
}

pub(crate) type NamedPath = Result<Path<Named>, PathRejection>;

/// Returns the path of an action on something that has a name, from the router's root.
pub(crate) fn path(kind: &str, name: &str, action: &str) -> String {
    // A browser resolves a segment of dots, even an encoded one.
    let slash = if matches!(name, "." | "..") { "%2F" } else { "/" };
    format!("{kind}/{}{slash}{action}", utf8_percent_encode(name, NON_ALPHANUMERIC))
}

/// Returns the name, and which of the `actions` follows it.
fn name_and_action(
    path: NamedPath,
    actions: &[&'static str],
) -> Result<(String, &'static str), Problem> {
    let path = path?.0.subject;
    let known = path.rsplit_once('/').and_then(|(name, given)| {
        Some((name.to_owned(), *actions.iter().find(|action| **action == given)?))
    });
    known.ok_or_else(|| {
        let (last, others) = actions.split_last().expect("there are some");
        Problem::not_found(format!("the path must end in `/{}` or `/{last}`", others.join("`, `/")))
    })
}

/// Makes a change in the store. It goes on even if the caller stops waiting, and is logged when made.
async fn change<T: Send + 'static>(
    (subject, action): (String, &'static str),
    change: impl Future<Output = Result<T, Problem>> + Send + 'static,
) -> Result<T, Problem> {
    let task = tokio::spawn(async move {
        change
            .await
            .inspect(|_| tracing::info!(target: LOG_TARGET, subject, action, "admin control used"))
    });
    let late =
        |_| Problem::unknown_outcome(format_args!("the store has not finished after {PATIENCE:?}"));
    tokio::time::timeout(PATIENCE, task).await.map_err(late)?.map_err(Problem::unknown_outcome)?
}
