use std::fmt;
use std::time::Duration;

use async_exec_runtime::StoreFailure;

pub(crate) type Result<T, E = StoreError> = std::result::Result<T, E>;

/// The version in `async_exec_schema`. It rises only if older releases can no longer use the store.
pub(crate) const FORMAT: i64 = 1;

/// Why a store could not do what was asked. The message never shows a URL's password.
#[derive(Clone)]
pub struct StoreError {
    kind: ErrorKind,
    message: String,
    #[cfg(feature = "_sql")]
    sqlx: Option<std::sync::Arc<sqlx::Error>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ErrorKind {
    /// The connection failed or the deadline passed. The request may have taken effect.
    Unreachable,
    /// A deadlock or a serialization failure. The request changed nothing, and can be repeated.
    LostRace,
    /// A transaction of someone else's keeps a row or a table locked.
    LockTimeout,
    /// The database, or our own check, turned the request down.
    Refused,
    /// Another task has the `dedup_key`.
    KeyTaken,
    /// What was asked does not fit the state that the task is in.
    Conflict,
    /// The reply is not what the statement can return.
    BadReply,
}

impl StoreError {
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self {
            kind,
            message: message.to_string(),
            #[cfg(feature = "_sql")]
            sqlx: None,
        }
    }

    pub(crate) fn refused(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Refused, message)
    }

    pub(crate) fn conflict(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Conflict, message)
    }

    pub(crate) fn bad_reply(what: impl fmt::Display) -> Self {
        Self::new(ErrorKind::BadReply, format_args!("the store gave an odd reply: {what}"))
    }

    pub(crate) fn not_migrated(what: impl fmt::Display) -> Self {
        Self::refused(format_args!(
            "{what} needs the store's second migration; call `Store::migrate` first"
        ))
    }

    pub(crate) fn no_answer(limit: Duration) -> Self {
        Self::new(ErrorKind::Unreachable, format_args!("the store gave no answer in {limit:?}"))
    }

    pub(crate) fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The driver's own error, if a statement failed: to tell a serialization failure, say.
    #[cfg(feature = "_sql")]
    pub fn as_sqlx(&self) -> Option<&sqlx::Error> {
        self.sqlx.as_deref()
    }
}

pub(crate) fn check_format(found: i64) -> Result<()> {
    let advice = match found {
        FORMAT => return Ok(()),
        ..FORMAT => "call `Store::migrate` first",
        _ => "it was written by a newer release, so upgrade async-exec-store",
    };
    Err(StoreError::refused(format_args!(
        "the store has format version {found}, and this program needs version {FORMAT}; {advice}"
    )))
}

#[cfg(feature = "_sql")]
impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        let kind = match error.as_database_error().map(|error| (error.code(), error.message())) {
            None => ErrorKind::Unreachable,
            Some((code, message)) => match code.as_deref() {
                Some("40001" | "40P01") => ErrorKind::LostRace,
                _ if error.as_database_error().is_some_and(|error| error.is_unique_violation()) => {
                    ErrorKind::KeyTaken
                }
                Some("55P03") => ErrorKind::LockTimeout,
                _ if message.starts_with("Lock wait timeout")
                    || message == "database is locked" =>
                {
                    ErrorKind::LockTimeout
                }
                _ => ErrorKind::Refused,
            },
        };
        let is_unmigrated = error.as_database_error().is_some_and(|error| {
            matches!(error.code().as_deref(), Some("42P01" | "42S02" | "42703" | "42S22"))
                || ["no such table", "no such column", "no column named"]
                    .iter()
                    .any(|words| error.message().contains(words))
        });
        let message = match is_unmigrated {
            true => {
                format!(
                    "the store's tables are missing or out of date; call `Store::migrate` first ({error})"
                )
            }
            false if kind == ErrorKind::LockTimeout => {
                format!("another transaction holds a lock that this needs ({error})")
            }
            false => async_exec_runtime::__private::with_causes(
                &error,
                std::error::Error::source(&error),
            ),
        };
        Self { kind, message, sqlx: Some(error.into()) }
    }
}

impl From<StoreError> for StoreFailure {
    fn from(error: StoreError) -> Self {
        Self::new(error)
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl fmt::Debug for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StoreError").field(&self.message).finish()
    }
}

impl std::error::Error for StoreError {}
