//! What differs between the databases, beside the statements of their sessions.

use sqlx::Pool;

use super::wire::{Driver, Wire};
use crate::backend::Hint;
use crate::model::{NewSignal, NewTask, Receipt, Result};

/// What kind of transaction a session is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Read,
    Write,
    /// The session is on a connection of the application's, whose settings it leaves alone.
    Borrowed,
}

pub(crate) type WriteCheck = Box<dyn Fn() -> Result<()> + Send + Sync>;

pub(crate) struct Migration {
    /// The migration is at this path under `migrations/`.
    pub(super) file: &'static str,
    pub(super) sql: &'static str,
}

macro_rules! migrations {
    ($folder:literal) => {
        $crate::sql::database::migrations!($folder:
            "0001_locks_and_tasks.sql", "0002_control_and_history.sql", "0003_task_tables.sql")
    };
    ($folder:literal: $($file:literal),+) => {
        [$($crate::sql::database::Migration {
            file: concat!($folder, "/", $file),
            sql: include_str!(concat!("../../../migrations/", $folder, "/", $file)),
        }),+]
    };
}
pub(super) use migrations;

/// The statements about steps that differ between the databases.
pub(crate) struct StepStatements {
    /// Each binds a JSON array of rows.
    pub(super) put_steps: &'static str,
    pub(super) add_children: &'static str,
    pub(super) end_children: &'static str,
    /// Ends a `SELECT` whose rows must stay as they are until the commit.
    pub(super) keep_rows: &'static str,
    /// Has the server end the user's transaction if its process freezes with such a row locked.
    pub(super) against_freezing: Option<&'static str>,
    /// The condition for a task that waits for the next step of its unwinding.
    pub(super) is_unwinding: &'static str,
}

pub(crate) trait Database: Driver {
    /// The database is a file in this process, with one writer at a time.
    const IS_EMBEDDED: bool = false;
    const CAN_LISTEN: bool = false;
    /// No setting keeps a statement outside a transaction from being committed at once.
    const ALWAYS_AUTOCOMMITS: bool = false;
    /// The server's time, in microseconds since the Unix epoch.
    const NOW: &'static str;

    /// Begins a transaction of the application's.
    const BEGIN: &'static str;
    /// Both servers answer `COMMIT` with success when they have rolled a transaction back. With
    /// these statements after its beginning and before its commit, the second then fails.
    const COMMIT_CHECK: [Option<&'static str>; 2];
    /// Makes a session soon give up waiting for a lock.
    const WAIT_BRIEFLY: Option<&'static str>;

    const MIGRATIONS: [Migration; 3];
    /// Begins a transaction in which no other replica migrates. A reply whose `is_ours` is 0 says that this failed.
    const BEGIN_MIGRATION: &'static str;
    /// The `name` of each table and procedure of ours.
    const CATALOGUE: &'static str;
    /// What works but will cause trouble, as a `warning` in each row.
    const WARNINGS: Option<&'static str> = None;

    /// Changes nothing, and fails without the rights on what only this database has.
    const RIGHTS_CHECK: Option<&'static str> = None;

    /// Conditions that an index serves: for a task in its queue, one that waits for something else,
    /// one that is running, and one that is dead.
    const IS_QUEUED: &'static str;
    const IS_WAITING: &'static str;
    const IS_RUNNING: &'static str;
    const IS_DEAD: &'static str;
    /// The earliest `due_at` among a name's calls with a priority, as `time`. It binds the name, and
    /// 1 for the queue with limit keys or else 0.
    const EARLIEST_DUE: &'static str;

    const STEPS: StepStatements;

    /// The type to which `CAST` makes a 64-bit integer.
    const INTEGER: &'static str = "BIGINT";
    /// Lets the rest of a session read whole tables, where its settings forbid that.
    const ALLOW_SCANS: Option<&'static str> = None;

    /// Returns the condition that a column holds some text, in any letter case. `parameter` binds its `pattern`.
    fn holds(column: &str, parameter: &str) -> String;

    fn pattern(text: &str) -> String;

    /// Deletes the rows whose primary key begins with one of `ids`. More conditions can follow.
    fn delete(table: &str, column: &str, ids: &[i64]) -> String {
        format!("DELETE FROM {table} WHERE {column} {}", Self::any_of(ids))
    }

    /// Returns the statements that begin a session. The last returns `now`, `version` and `most_bytes`.
    fn begin(mode: Mode) -> &'static [&'static str];

    /// Runs before the statements of `begin` in a session that writes, where the whole database has one lock.
    fn take_write_lock(_wire: &mut Wire<'_, Self>) -> impl Future<Output = Result<()>> + Send {
        std::future::ready(Ok(()))
    }

    /// Returns what to ask before each write, for a fault that the database itself would not notice.
    fn write_check(_pool: &Pool<Self>) -> WriteCheck {
        Box::new(|| Ok(()))
    }

    /// Returns the statements that commit a session, or else roll it back.
    fn end(_mode: Mode, commits: bool) -> &'static [&'static str] {
        if commits { &["COMMIT"] } else { &["ROLLBACK"] }
    }

    /// Returns the part of the last migration that makes a stored procedure, which a dump may leave out.
    fn procedure() -> Option<&'static str> {
        None
    }

    /// Returns the placeholder of a parameter, counted from 1.
    fn parameter(number: usize) -> String {
        format!("${number}")
    }

    /// Returns what follows a column in a condition that it is one of these numbers.
    fn any_of(list: &[i64]) -> String {
        format!("IN ({})", super::wire::numbers(list.iter().copied()))
    }

    /// Returns whether it is safe to keep statements prepared on this connection.
    fn may_cache(_connection: &Self::Connection) -> bool {
        true
    }

    /// Returns the options for connections of our own.
    fn own_options(
        options: <Self::Connection as sqlx::Connection>::Options,
    ) -> <Self::Connection as sqlx::Connection>::Options {
        options
    }

    /// Returns whether the connection is outside any transaction. It leaves one unharmed.
    fn is_idle(wire: &mut Wire<'_, Self>) -> impl Future<Output = Result<bool>> + Send;

    /// Refuses a database that cannot hold a store, and sets up what no migration can.
    fn prepare(wire: &mut Wire<'_, Self>) -> impl Future<Output = Result<()>> + Send;

    /// Stores tasks that all have a dedup key, or all have none, and returns the id that stands for
    /// each. It stores none if the store has another format.
    fn insert(
        wire: &mut Wire<'_, Self>,
        tasks: &[&NewTask],
    ) -> impl Future<Output = Result<Vec<i64>>> + Send;

    /// Gives the signal to the wait that it ends, or keeps it.
    fn signal(
        wire: &mut Wire<'_, Self>,
        signal: &NewSignal,
    ) -> impl Future<Output = Result<Receipt>> + Send;

    fn listen(_pool: &Pool<Self>, _hint: Hint<'_>) -> impl Future<Output = Result<()>> + Send {
        std::future::pending()
    }
}

/// Gives each letter as a class of all its cases, since the database may know only those of ASCII.
/// `quote` gives any other character.
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub(super) fn in_any_case(text: &str, quote: fn(char) -> String) -> String {
    let class = |given: char| {
        let lower = crate::model::keys::lower_case(&given.to_string());
        let final_sigma = if lower == "σ" { "ς" } else { "" };
        let cases =
            [&lower, &lower.to_uppercase(), final_sigma].map(|case| case.parse::<char>().ok());
        let cases =
            std::collections::BTreeSet::from_iter(cases.into_iter().flatten().chain([given]));
        if cases.len() > 1 { format!("[{}]", String::from_iter(cases)) } else { quote(given) }
    };
    text.chars().map(class).collect()
}
