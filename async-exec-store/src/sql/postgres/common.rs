//! What the statements of this database share.

use sqlx::Postgres;

use crate::sql::wire::numbers;

pub(super) type Session = crate::sql::session::Session<Postgres>;

/// This expression gives the time at which the transaction began.
pub(super) const NOW: &str = "(date_part('epoch', now()) * 1000000)::bigint";

/// Writes any text as a constant, whatever the session's settings.
pub(super) fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

pub(super) fn array(list: impl IntoIterator<Item = i64>) -> String {
    format!("'{{{}}}'::bigint[]", numbers(list))
}
