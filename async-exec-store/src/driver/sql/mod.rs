//! What the three SQL databases share: running their statements, and reading the replies.
//!
//! A request is one script of whole statements, sent as text and run as one `READ COMMITTED`
//! transaction. So it takes one round trip, depends on no default and on nothing that an earlier
//! request left in the session, and works through a pooler that knows no prepared statements. Only
//! an enqueued payload is bound, inside a transaction, which keeps it out of statement logs.

mod backlog;
mod batch;
mod connections;
mod edits;
mod endings;
mod enqueue;
mod inspect;
mod limits;
mod locks;
mod migrate;
mod schedules;
mod script;
mod service;
mod tasks;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use sqlx::Pool;

use self::connections::Connections;
pub(crate) use self::enqueue::insert;
pub(crate) use self::migrate::VERSION;
#[cfg(feature = "mysql")]
pub(crate) use self::script::literal;
pub(crate) use self::script::{Reply, Script, Value, replies};
use super::{Answer, Drivers, Migration};
use crate::model::NewTask;

/// One database's statements. `{name}` stands for a value, `{now}` for the clock, and `[[…]]` for what
/// needs the second migration.
#[allow(unreachable_pub, reason = "a sealed trait names it")]
pub struct Statements {
    /// The server's time, in microseconds since the Unix epoch.
    pub(super) now: &'static str,
    /// Around a request that writes.
    pub(super) write: [&'static str; 2],
    /// Around one that only reads.
    pub(super) read: [&'static str; 2],
    /// Fails, or returns a 0, if the connection is inside a transaction. Leaves that unharmed.
    pub(super) is_idle: &'static str,
    /// A transaction of several requests, after `is_idle`.
    pub(crate) begin: &'static str,
    /// After `begin` on a connection of our own: soon gives up waiting for a lock.
    pub(super) wait_briefly: &'static str,
    pub(super) commit: &'static str,
    /// For an application's transaction. Both servers answer `COMMIT` with success when they have
    /// rolled it back, and the second of these then fails.
    pub(crate) after_begin: Option<&'static str>,
    pub(crate) before_commit: Option<&'static str>,

    pub(super) migrations: &'static [Migration],
    /// Begins a transaction in which no other replica migrates. Returns a 0 if that cannot be had.
    pub(super) begin_migration: &'static str,
    /// How many tables of this `name` there are.
    pub(super) has_table: &'static str,
    /// A row with a message for each.
    pub(super) warnings: Option<&'static str>,

    /// `now`, `locked_by`, `lock_until`, `revision`, `first_seen`, `finished_at`, `ticks` and
    /// `{jobs}`. Before the second migration that is `NULL`, and `{set_jobs}` below is empty.
    pub(super) read_lock: &'static str,
    pub(super) create_lock: &'static str,
    /// In each of these four, the last statement changes a row if the change is made.
    pub(super) take_lock: &'static str,
    pub(super) note_ticks: &'static str,
    pub(super) renew_lock: &'static str,
    pub(super) release_lock: &'static str,
    pub(super) beat: &'static str,
    pub(super) pause: &'static str,

    /// The id of the task that has this key now.
    pub(super) find_twin: &'static str,
    /// Comes before statements that read a few rows in the order of an index.
    pub(super) by_index: &'static str,
    /// For each name that has a task in this `state`: the name, and the earliest `due_at`.
    pub(super) name_heads: &'static str,
    /// The same for each queue, and then its `priority` and whether it is keyed. A keyed one has the
    /// earliest `due_at` of its name.
    pub(super) queue_heads: &'static str,
    /// The `due_at`, `id` and `claim` of a queue's first task from `from_due_at` and `from_id` on.
    pub(super) queue_head: &'static str,
    /// Its last rows are `id`, `claim`, `payload`, `attempts` and `crashes`. With a `sign` of -1 it
    /// claims ahead.
    pub(super) claim: &'static str,
    /// The `id`, `claim` and `due_at` of those of these claims that are held.
    pub(super) held: &'static str,
    pub(super) renew: &'static str,
    pub(super) succeed: &'static str,
    pub(super) hand_back: &'static str,
    pub(super) rescue: &'static str,
    pub(super) prune: &'static str,

    /// Each of the next three locks a row, unless another transaction has. This condition then says
    /// whether it could.
    pub(super) is_free: &'static str,
    pub(super) hold_task: &'static str,
    pub(super) hold_limit: &'static str,
    pub(super) hold_schedule: &'static str,
    /// Runs the `{insert}` of up to one task, whose id is then `new_task_id`.
    pub(super) insert_task: &'static str,
    pub(super) new_task_id: &'static str,
    pub(super) create_limit: &'static str,
    /// A `page` of a queue's limit keys from `from_key` on, each with its earliest `due_at`. Then
    /// that task's `id` and `claim`, or `NULL` twice if those would take another look-up.
    pub(super) key_page: &'static str,
    /// The `priority` and `limit_key` of a name's `oldest` due tasks.
    pub(super) oldest_keys: &'static str,
    /// The `limit_key`, `due_at`, `id` and `claim` of the first `count` due tasks of a `key`, or with
    /// [`Dialect::HAS_LATERAL`] of each such pair in `grants`.
    pub(super) candidates: &'static str,
    /// Those of `ids` that are still due, if the condition `unchanged` holds.
    pub(super) claim_ids: &'static str,
}

/// What differs between the databases, beside their statements.
#[allow(unreachable_pub, reason = "a sealed trait names it")]
pub trait Dialect: sqlx::Database {
    const SQL: &'static Statements;
    /// The database is a file in this process, with one writer at a time.
    const IS_EMBEDDED: bool = false;
    const CAN_LISTEN: bool = false;
    const HAS_LATERAL: bool = false;

    /// Any text as a literal, whatever the session's settings.
    fn quote(text: &str) -> String;
    /// One reply for each statement.
    fn run(connection: &mut Self::Connection, script: String) -> Answer<'_, Vec<Reply>>;
    /// `None` if it was neither stored nor merged into a twin, or the format is not ours.
    /// `may_cache` allows a named statement.
    fn insert<'a>(
        connection: &'a mut Self::Connection,
        task: &'a NewTask,
        may_cache: bool,
    ) -> Answer<'a, Option<i64>>;

    /// Tasks that all have a key, or all have none. Returns the ids of the latter, in any order.
    fn insert_many<'a>(
        connection: &'a mut Self::Connection,
        tasks: &'a [&'a NewTask],
    ) -> Answer<'a, Vec<i64>>;

    fn listen<'a>(_: &'a Pool<Self>, _hint: &'a (dyn Fn(Option<&str>) + Sync)) -> Answer<'a, ()> {
        Box::pin(std::future::pending())
    }
}

pub(crate) struct SqlDriver<DB: Dialect> {
    connections: Connections<DB>,
    /// The second migration has been seen.
    is_migrated: AtomicBool,
}

/// With no `own_connections`, everything runs on the application's pool.
pub(crate) fn drivers<DB: Dialect>(application: Pool<DB>, own_connections: u32) -> Drivers {
    let connections = Connections::new(application, own_connections);
    let driver = Arc::new(SqlDriver { connections, is_migrated: AtomicBool::new(false) });
    Drivers { database: driver.clone(), locks: driver.clone(), tasks: Some(driver) }
}
