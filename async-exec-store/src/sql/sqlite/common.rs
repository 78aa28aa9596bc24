//! What the statements of this database share.

use sqlx::Sqlite;

pub(super) type Session = crate::sql::session::Session<Sqlite>;

/// The clock counts whole milliseconds, so a wait that must not end early is this much longer.
pub(super) const TICK: i64 = 1000;

pub(super) fn json(list: impl IntoIterator<Item = i64>) -> String {
    format!("[{}]", crate::sql::wire::numbers(list))
}
