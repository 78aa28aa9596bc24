use std::fmt;

pub(crate) type Result<T, E = StoreError> = std::result::Result<T, E>;

/// The version of the stored format that this release reads and writes.
pub(crate) const FORMAT: i64 = 1;

/// Why a store could not do what was asked. The message never shows a URL's password.
pub struct StoreError(Box<Kind>);

enum Kind {
    Message(String),
    #[cfg(feature = "_sql")]
    Sql(sqlx::Error),
}

impl StoreError {
    pub(crate) fn new(message: impl fmt::Display) -> Self {
        Self(Box::new(Kind::Message(message.to_string())))
    }

    /// The driver's own error, if a statement failed: to tell a serialization failure, say.
    #[cfg(feature = "_sql")]
    pub fn as_sqlx(&self) -> Option<&sqlx::Error> {
        match &*self.0 {
            Kind::Sql(error) => Some(error),
            Kind::Message(_) => None,
        }
    }

    #[cfg(feature = "_sql")]
    fn is_one_of(&self, codes: &[&str]) -> bool {
        let error = self.as_sqlx().and_then(sqlx::Error::as_database_error);
        error.and_then(|error| error.code()).is_some_and(|code| codes.contains(&&*code))
    }

    #[cfg(feature = "_sql")]
    pub(crate) fn is_missing_table(&self) -> bool {
        let error = self.as_sqlx().and_then(sqlx::Error::as_database_error);
        self.is_one_of(&["42P01", "42S02"])
            || error.is_some_and(|error| error.message().starts_with("no such table"))
    }

    /// A deadlock or a serialization failure: the statement changed nothing, and can be repeated.
    #[cfg(feature = "_sql")]
    pub(crate) fn is_lost_race(&self) -> bool {
        self.is_one_of(&["40001", "40P01"])
    }
}

pub(crate) fn check_format(found: i64) -> Result<()> {
    let advice = match found {
        FORMAT => return Ok(()),
        ..FORMAT => "call `Store::migrate` first",
        _ => "it was written by a newer release, so upgrade async-exec-store",
    };
    Err(StoreError::new(format_args!(
        "the store has format version {found}, and this program needs version {FORMAT}; {advice}"
    )))
}

#[cfg(feature = "_sql")]
impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        Self(Box::new(Kind::Sql(error)))
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.0 {
            Kind::Message(message) => f.write_str(message),
            #[cfg(feature = "_sql")]
            Kind::Sql(error) if self.is_missing_table() => {
                write!(f, "the store's tables are missing; call `Store::migrate` first ({error})")
            }
            #[cfg(feature = "_sql")]
            Kind::Sql(error) => error.fmt(f),
        }
    }
}

impl fmt::Debug for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StoreError").field(&self.to_string()).finish()
    }
}

impl std::error::Error for StoreError {}
