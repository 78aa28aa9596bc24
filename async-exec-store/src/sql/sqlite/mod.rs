//! SQLite. It has one writer at a time, so there are no rows to skip, and no round trips to save.

mod common;
mod enqueue;
mod file;
#[cfg(feature = "test-kit")]
mod kit;
mod limits;
mod locks;
mod queue;
mod rows;
mod schedules;
mod steps;

use std::time::Instant;

use sqlx::{Sqlite, SqlitePool};

use self::file::File;
#[cfg(feature = "test-kit")]
pub(crate) use self::kit::KitDatabase;
use super::database::{
    Database, Migration, Mode, StepStatements, WriteCheck, in_any_case, migrations,
};
use super::wire::{Wire, driver};
use crate::backend::DEADLINE;
use crate::model::statements::sqlite_now;
use crate::model::{ErrorKind, NewSignal, NewTask, Receipt, Recipient, Result, StoreError};

driver!(Sqlite, sqlx::sqlite::SqliteRow, |_| 0);

impl Database for Sqlite {
    const IS_EMBEDDED: bool = true;
    const NOW: &str = sqlite_now!();

    // A reader that turns writer fails at once if another has written in between.
    const BEGIN: &str = "BEGIN IMMEDIATE";
    const COMMIT_CHECK: [Option<&str>; 2] = [None, None];
    const WAIT_BRIEFLY: Option<&str> = None;

    const MIGRATIONS: [Migration; 3] = migrations!("sqlite");
    const BEGIN_MIGRATION: &str = Self::BEGIN;
    const CATALOGUE: &str = "SELECT name FROM sqlite_master WHERE name IN ('async_exec_schema', 'async_exec_migration')";

    const IS_QUEUED: &str = "state = 'ready' AND waits_for IS NULL";
    const IS_WAITING: &str = "waits_for IS NOT NULL";
    const IS_RUNNING: &str = "id IN (SELECT id FROM async_exec_task INDEXED BY async_exec_task_running WHERE state = 'running')";
    const IS_DEAD: &str = "state = 'dead'";
    const EARLIEST_DUE: &str = "
        WITH RECURSIVE levels (level) AS (SELECT -1000 UNION ALL SELECT level + 1 FROM levels WHERE level < 1000)
        SELECT min((SELECT min(due_at) FROM async_exec_task INDEXED BY async_exec_task_queue
                    WHERE state = 'ready' AND waits_for IS NULL AND name = $1 AND (limit_key IS NOT NULL) = $2
                      AND priority = level)) AS time
        FROM levels";

    const STEPS: StepStatements = steps::STATEMENTS;

    fn holds(column: &str, parameter: &str) -> String {
        format!("{column} GLOB {parameter}")
    }

    fn pattern(text: &str) -> String {
        let quote = |it| if "*?[".contains(it) { format!("[{it}]") } else { String::from(it) };
        format!("*{}*", in_any_case(text, quote))
    }

    fn begin(mode: Mode) -> &'static [&'static str] {
        const FACTS: &str = concat!(
            "SELECT ",
            sqlite_now!(),
            " AS now, max(version) AS version, NULL AS most_bytes FROM async_exec_schema"
        );
        if mode == Mode::Read { &["BEGIN", FACTS] } else { &[FACTS] }
    }

    /// SQLite's own wait soon polls only ten times a second, and so may never find the lock free beside a busy process,
    /// while leases run out. This gives up before the store's deadline, so that the error names the cause.
    async fn take_write_lock(wire: &mut Wire<'_, Self>) -> Result<()> {
        let began = Instant::now();
        wire.script("PRAGMA busy_timeout = 8").await?;
        let taken = loop {
            match wire.script(Self::BEGIN).await {
                Err(error)
                    if error.kind() == ErrorKind::LockTimeout
                        && began.elapsed() < DEADLINE * 4 / 5 => {}
                taken => break taken.map(drop),
            }
        };
        wire.script("PRAGMA busy_timeout = 5000").await.and(taken)
    }

    fn write_check(pool: &SqlitePool) -> WriteCheck {
        let file = File::new(pool.connect_options().get_filename());
        Box::new(move || file.check())
    }

    async fn is_idle(wire: &mut Wire<'_, Self>) -> Result<bool> {
        match wire.script("BEGIN; ROLLBACK").await {
            Err(error) if error.is_refused() => Ok(false),
            ended => ended.map(|_| true),
        }
    }

    /// Without write-ahead logging, one long read holds up every writer. The setting stays with the file.
    async fn prepare(wire: &mut Wire<'_, Self>) -> Result<()> {
        let reply = wire.ask("SELECT count(*) FROM sqlite_master; PRAGMA encoding").await?;
        if let Some(encoding) = reply.value::<String>("encoding")?.filter(|name| name != "UTF-8") {
            return Err(StoreError::refused(format_args!(
                "the database's encoding is {encoding}, and a store needs UTF-8"
            )));
        }
        wire.script("PRAGMA journal_mode = WAL").await.map(drop)
    }

    async fn insert(wire: &mut Wire<'_, Self>, tasks: &[&NewTask]) -> Result<Vec<i64>> {
        enqueue::insert(wire, tasks).await
    }

    async fn signal(wire: &mut Wire<'_, Self>, signal: &NewSignal) -> Result<Receipt> {
        // A key is read first, and a reader that turns writer fails at once if another has written in between.
        if let Recipient::Key { .. } = signal.to {
            wire.script("UPDATE async_exec_task SET signals = signals WHERE 1 = 0").await?;
        }
        super::signals::send(wire, signal).await
    }
}
