use std::fmt;
use std::time::Duration;

use async_exec_runtime::StoreFailure;

pub(crate) type Result<T, E = StoreError> = std::result::Result<T, E>;

/// The one stored format that this release runs on.
pub(crate) const FORMAT: i64 = 3;

/// Why a store could not do what was asked. The message never shows a URL's password.
///
/// Exactly one of [`is_refused`](Self::is_refused), [`is_unreachable`](Self::is_unreachable) and
/// [`is_outcome_unknown`](Self::is_outcome_unknown) is true. Only after the last may something have changed.
#[derive(Clone)]
pub struct StoreError {
    kind: ErrorKind,
    message: String,
    #[cfg(feature = "_sql")]
    sqlx: Option<std::sync::Arc<sqlx::Error>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ErrorKind {
    /// The connection failed or went silent before anything could take effect.
    Unreachable,
    /// The connection failed or went silent late enough that the request may have taken effect.
    OutcomeUnknown,
    /// A deadlock or a serialization failure occurred. The request changed nothing, and can be repeated.
    LostRace,
    /// A transaction of someone else's keeps a row or a table locked.
    LockTimeout,
    /// The server would not take a request of this size.
    TooLarge,
    /// What was asked does not fit the state that its subject is in.
    Conflict,
    /// The database lacks our tables.
    NoTables,
    /// The database, or our own check, turned the request down for another reason.
    Refused,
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

    pub(crate) fn locked(what: impl fmt::Display) -> Self {
        let message = format_args!("another transaction holds a lock that this needs ({what})");
        Self::new(ErrorKind::LockTimeout, message)
    }

    pub(crate) fn bad_reply(what: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Unreachable, format_args!("the store gave an odd reply: {what}"))
    }

    pub(crate) fn no_answer(limit: Duration) -> Self {
        Self::new(ErrorKind::Unreachable, format_args!("the store gave no answer in {limit:?}"))
    }

    #[cfg(feature = "_sql")]
    pub(crate) fn caused_by(self, error: sqlx::Error) -> Self {
        Self { sqlx: Some(error.into()), ..self }
    }

    /// Puts `context` before the message.
    pub(crate) fn within(self, context: impl fmt::Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }

    /// Adapts the error to a request that would have committed something.
    pub(crate) fn at_commit(self) -> Self {
        match self.kind {
            ErrorKind::Unreachable => Self { kind: ErrorKind::OutcomeUnknown, ..self },
            _ => self,
        }
    }

    pub(crate) fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Another transaction was in the way, so it is worth trying again.
    pub(crate) fn is_contention(&self) -> bool {
        matches!(self.kind, ErrorKind::LockTimeout | ErrorKind::LostRace)
    }

    /// Returns whether the store, or a check before it, turned the request down. Nothing was changed.
    pub fn is_refused(&self) -> bool {
        !self.is_unreachable() && !self.is_outcome_unknown()
    }

    /// Returns whether the request was refused because of the state that the task or schedule is in.
    pub fn is_conflict(&self) -> bool {
        self.kind == ErrorKind::Conflict
    }

    /// Returns whether the store could not be reached, or stopped answering. Nothing was changed.
    pub fn is_unreachable(&self) -> bool {
        self.kind == ErrorKind::Unreachable
    }

    /// Returns whether the answer to a commit was lost, so the change may or may not have been made.
    pub fn is_outcome_unknown(&self) -> bool {
        self.kind == ErrorKind::OutcomeUnknown
    }

    /// Returns the driver's own error, if a statement failed: to tell a serialization failure, say.
    #[cfg(feature = "_sql")]
    pub fn as_sqlx(&self) -> Option<&sqlx::Error> {
        self.sqlx.as_deref()
    }
}

pub(crate) fn check_format(found: i64) -> Result<()> {
    let why = match found {
        FORMAT => return Ok(()),
        ..FORMAT => format!(
            "the store has an older format than version {FORMAT}, which this program needs; stop the \
             replicas of earlier releases, and call `Store::migrate`"
        ),
        _ => format!(
            "the store has format version {found}, and this program needs version {FORMAT}; it was \
             written by a newer release, so upgrade async-exec-store"
        ),
    };
    Err(StoreError::refused(why))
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
