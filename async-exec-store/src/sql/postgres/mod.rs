//! PostgreSQL.
//!
//! Statistics lag behind a queue, and a plan that trusts them may read all of it. So each session
//! turns off every plan but a walk along an index, and each statement leaves the planner only one
//! index that it could use. Lists are arrays, which keeps the set of statements fixed.

mod common;
mod enqueue;
mod limits;
mod listener;
mod locks;
mod queue;
mod rows;
mod schedules;
mod steps;

use sqlx::postgres::PgConnectOptions;
use sqlx::{Connection, PgConnection, PgPool, Postgres};

use self::common::{NOW, array};
use super::database::{Database, Migration, Mode, StepStatements, in_any_case, migrations};
use super::wire::{Wire, driver};
use crate::backend::Hint;
use crate::model::{NewSignal, NewTask, Receipt, Result, StoreError};

driver!(Postgres, sqlx::postgres::PgRow, |_| 0);

impl Database for Postgres {
    const CAN_LISTEN: bool = true;
    const ALWAYS_AUTOCOMMITS: bool = true;
    const NOW: &str = NOW;

    const BEGIN: &str = "BEGIN";
    const COMMIT_CHECK: [Option<&str>; 2] = [None, Some("SELECT 1")];
    const WAIT_BRIEFLY: Option<&str> = Some("SET LOCAL lock_timeout = '100ms'");

    const MIGRATIONS: [Migration; 3] = migrations!("postgres");
    // The key is "asyncexe" in ASCII. While a migration waits for a table, so does everyone else.
    const BEGIN_MIGRATION: &str = "
        BEGIN ISOLATION LEVEL READ COMMITTED;
        SET LOCAL statement_timeout = 0;
        SELECT pg_advisory_xact_lock(7022090250143299685);
        SET LOCAL lock_timeout = '1s'";
    const CATALOGUE: &str = "
        SELECT relname::text AS name FROM pg_class
        WHERE relname IN ('async_exec_schema', 'async_exec_migration') AND pg_table_is_visible(oid)";
    const WARNINGS: Option<&str> = Some(
        "SELECT DISTINCT 'the `shedlock` table has TIMESTAMPTZ columns, into which ShedLock''s '
            '`usingDbTime()` writes times that are off by its JVM''s offset, so both sides can run '
            'at once. Change them to TIMESTAMP, or run the JVM in UTC' AS warning
         FROM pg_attribute
         WHERE attrelid = to_regclass('shedlock') AND attname IN ('lock_until', 'locked_at')
           AND atttypid = 'timestamptz'::regtype",
    );

    const RIGHTS_CHECK: Option<&str> = Some(
        "WITH deleted AS (DELETE FROM async_exec_claim USING async_exec_running WHERE false)
         SELECT FROM async_exec_enqueue('[]'), async_exec_send(NULL, NULL, NULL, NULL, NULL, 0)",
    );

    const IS_QUEUED: &str = "waits_for IS NULL AND state = 'ready'";
    const IS_WAITING: &str = "waits_for IS NOT NULL";
    const IS_RUNNING: &str = "id = ANY (ARRAY(SELECT id FROM async_exec_running))";
    const IS_DEAD: &str = "state = 'dead'";
    const EARLIEST_DUE: &str = "
        SELECT min(due_at) AS time FROM generate_series(-1000, 1000) AS level, LATERAL (
            SELECT due_at FROM async_exec_task
            WHERE waits_for IS NULL AND name = $1 AND num_nonnulls(limit_key) = $2 AND -priority = level
              AND state = 'ready'
            ORDER BY due_at LIMIT 1) AS head";

    const STEPS: StepStatements = steps::STATEMENTS;

    const ALLOW_SCANS: Option<&str> = Some(
        "SELECT set_config('enable_seqscan', 'on', true), set_config('enable_bitmapscan', 'on', true),
                set_config('enable_sort', 'on', true)",
    );

    fn holds(column: &str, parameter: &str) -> String {
        format!("{column} ~ {parameter}")
    }

    fn pattern(text: &str) -> String {
        in_any_case(
            text,
            |it| if it.is_ascii_punctuation() { format!("\\{it}") } else { it.into() },
        )
    }

    fn begin(mode: Mode) -> &'static [&'static str] {
        const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";
        const SETTINGS: &str = "
            SELECT set_config('lock_timeout', '2s', true), set_config('TimeZone', 'UTC', true),
                   set_config('idle_in_transaction_session_timeout', '5s', true),
                   set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
                   set_config('enable_sort', 'off', true), set_config('jit', 'off', true)";
        const FACTS: &str = "
            SELECT (date_part('epoch', now()) * 1000000)::bigint AS now, version, NULL::bigint AS most_bytes
            FROM async_exec_schema ORDER BY version DESC LIMIT 1";
        if mode == Mode::Borrowed { &[BEGIN, FACTS] } else { &[BEGIN, SETTINGS, FACTS] }
    }

    fn any_of(list: &[i64]) -> String {
        format!("= ANY ({})", array(list.iter().copied()))
    }

    /// A pooler may not know prepared statements. If the application keeps some, it does.
    fn may_cache(connection: &PgConnection) -> bool {
        connection.cached_statements_size() > 0
    }

    /// PgBouncer refuses this parameter, which sqlx sends by default. We read no floats.
    fn own_options(options: PgConnectOptions) -> PgConnectOptions {
        options.extra_float_digits(None).statement_cache_capacity(0)
    }

    async fn is_idle(wire: &mut Wire<'_, Self>) -> Result<bool> {
        let reply =
            wire.ask("SELECT transaction_timestamp() = statement_timestamp() AS is_idle").await?;
        Ok(reply.value("is_idle")? == Some(true))
    }

    async fn prepare(wire: &mut Wire<'_, Self>) -> Result<()> {
        match wire.ask("SHOW server_encoding").await?.value::<String>("server_encoding")? {
            Some(encoding) if encoding != "UTF8" => Err(StoreError::refused(format_args!(
                "the database's encoding is {encoding}, and a store needs UTF-8; create it with `ENCODING 'UTF8'`"
            ))),
            _ => Ok(()),
        }
    }

    async fn insert(wire: &mut Wire<'_, Self>, tasks: &[&NewTask]) -> Result<Vec<i64>> {
        enqueue::insert(wire, tasks).await
    }

    async fn signal(wire: &mut Wire<'_, Self>, signal: &NewSignal) -> Result<Receipt> {
        enqueue::signal(wire, signal).await
    }

    async fn listen(pool: &PgPool, hint: Hint<'_>) -> Result<()> {
        listener::listen(pool, hint).await
    }
}
