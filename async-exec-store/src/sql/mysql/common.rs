//! What the statements of this database share.

use sqlx::MySql;
use sqlx::mysql::MySqlDatabaseError;

use crate::model::StoreError;

pub(super) type Session = crate::sql::session::Session<MySql>;

/// Writes any text as a constant, whatever the session's settings. Plain text stays legible.
pub(super) fn literal(text: &str) -> String {
    match text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b" _-.,:".contains(&byte)) {
        true => format!("'{text}'"),
        false => format!("_utf8mb4 X'{}'", hex::encode(text)),
    }
}

pub(super) fn has_number(error: &StoreError, number: u16) -> bool {
    let error = error.as_sqlx().and_then(sqlx::Error::as_database_error);
    error
        .and_then(|error| error.try_downcast_ref())
        .is_some_and(|error: &MySqlDatabaseError| error.number() == number)
}
