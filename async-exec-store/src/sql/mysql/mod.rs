//! MySQL and MariaDB.
//!
//! An `UPDATE` cannot skip locked rows here, so each is joined to a `SELECT` that can. The indexes
//! are forced, since on any other path InnoDB would lock the rows that it passes. A session keeps
//! the time of its beginning in `@now`. Beside a `JSON_TABLE`, MySQL must be told which table to lock,
//! in a versioned comment that MariaDB skips.

mod common;
mod enqueue;
mod limits;
mod locks;
mod queue;
mod rows;
mod schedules;
mod steps;

use sqlx::MySql;
use sqlx::mysql::MySqlQueryResult;

use self::common::has_number;
use super::database::{Database, Migration, Mode, StepStatements, migrations};
use super::wire::{Wire, driver};
use crate::model::{NewSignal, NewTask, Receipt, Result};

driver!(MySql, sqlx::mysql::MySqlRow, |end: &MySqlQueryResult| end.last_insert_id() as i64);

impl Database for MySql {
    const NOW: &str = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))";

    const BEGIN: &str = "START TRANSACTION";
    const COMMIT_CHECK: [Option<&str>; 2] =
        [Some("SAVEPOINT async_exec_began"), Some("RELEASE SAVEPOINT async_exec_began")];
    const WAIT_BRIEFLY: Option<&str> = Some("SET innodb_lock_wait_timeout = 1");

    const MIGRATIONS: [Migration; 3] = migrations!("mysql");
    // While a migration waits for a table, so does everyone else.
    const BEGIN_MIGRATION: &str = "
        SET autocommit = 1, lock_wait_timeout = 1, sql_safe_updates = 0, sql_select_limit = 18446744073709551615;
        SELECT GET_LOCK(CONCAT('async_exec_migrate ', CRC32(DATABASE())), 3500) AS is_ours";
    const CATALOGUE: &str = "
        SELECT table_name AS name FROM information_schema.tables
        WHERE table_schema = DATABASE() AND table_name IN ('async_exec_schema', 'async_exec_migration')
        UNION ALL
        SELECT routine_name FROM information_schema.routines
        WHERE routine_schema = DATABASE() AND routine_name = 'async_exec_enqueue'
        LIMIT 3";

    const RIGHTS_CHECK: Option<&str> = Some("CALL async_exec_enqueue('[]')");

    const IS_QUEUED: &str = "section = 'ready'";
    const IS_WAITING: &str = "section IN ('children', 'task', 'time', 'undo')";
    const IS_RUNNING: &str = "section = 'running'";
    const IS_DEAD: &str = "is_dead = true";
    const EARLIEST_DUE: &str = "
        SELECT MIN((SELECT due_at FROM async_exec_task FORCE INDEX (async_exec_task_queue)
                    WHERE section = 'ready' AND name = given.name AND is_keyed = given.is_keyed
                      AND negated_priority = given.level
                    ORDER BY due_at LIMIT 1)) AS time
        FROM (SELECT CAST(? AS BINARY) AS name, CAST(? AS SIGNED) AS is_keyed, CAST(place AS SIGNED) - 1001 AS level
              FROM JSON_TABLE(CONCAT('[0', REPEAT(',0', 2000), ']'), '$[*]' COLUMNS (place FOR ORDINALITY)) AS places
              LIMIT 2001) AS given";

    const STEPS: StepStatements = steps::STATEMENTS;

    const INTEGER: &str = "SIGNED";

    /// Bytes are compared, since a collation would also ignore accents.
    fn holds(column: &str, parameter: &str) -> String {
        let lower = |text| format!("CAST(LOWER(UPPER(CONVERT({text} USING utf8mb4))) AS BINARY)");
        format!("INSTR({}, {}) > 0", lower(column), lower(parameter))
    }

    fn pattern(text: &str) -> String {
        text.to_owned()
    }

    fn begin(mode: Mode) -> &'static [&'static str] {
        const SETTINGS: &str = "
            SET time_zone = '+00:00', autocommit = 1, innodb_lock_wait_timeout = 2, lock_wait_timeout = 2,
                sql_safe_updates = 0, sql_select_limit = 18446744073709551615, wait_timeout = 5, net_write_timeout = 5,
                net_read_timeout = 5, @now = TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))";
        const ISOLATION: &str = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED";
        const FACTS: &str = "
            SELECT COALESCE(@now, 0) AS now, MAX(version) AS version, @@max_allowed_packet AS most_bytes FROM async_exec_schema";
        &[SETTINGS, ISOLATION, "START TRANSACTION", FACTS][usize::from(mode == Mode::Borrowed)..]
    }

    fn end(mode: Mode, commits: bool) -> &'static [&'static str] {
        let statements = match commits {
            true => &["COMMIT AND NO CHAIN NO RELEASE", "SET wait_timeout = DEFAULT"],
            false => &["ROLLBACK AND NO CHAIN NO RELEASE", "SET wait_timeout = DEFAULT"],
        };
        if mode == Mode::Borrowed { &statements[..1] } else { statements }
    }

    fn procedure() -> Option<&'static str> {
        let last = Self::MIGRATIONS[2].sql;
        last.get(last.find("CREATE PROCEDURE")?..last.rfind("END;")? + "END;".len())
    }

    fn delete(table: &str, column: &str, ids: &[i64]) -> String {
        rows::delete(table, column, &super::wire::numbers(ids.iter().copied()))
    }

    fn parameter(_: usize) -> String {
        "?".to_owned()
    }

    /// A savepoint lasts only inside a transaction.
    async fn is_idle(wire: &mut Wire<'_, Self>) -> Result<bool> {
        match wire.script("SAVEPOINT async_exec_probe; RELEASE SAVEPOINT async_exec_probe").await {
            Err(error) if has_number(&error, 1305) => Ok(true),
            released => released.map(|_| false),
        }
    }

    /// Each table names its own character set. Reading the schema must not begin a transaction.
    async fn prepare(wire: &mut Wire<'_, Self>) -> Result<()> {
        wire.script("SET autocommit = 1").await.map(drop)
    }

    async fn insert(wire: &mut Wire<'_, Self>, tasks: &[&NewTask]) -> Result<Vec<i64>> {
        enqueue::insert(wire, tasks).await
    }

    async fn signal(wire: &mut Wire<'_, Self>, signal: &NewSignal) -> Result<Receipt> {
        super::signals::send(wire, signal).await
    }
}
