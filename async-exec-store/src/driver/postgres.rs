//! PostgreSQL.

use std::time::Duration;

use sqlx::postgres::{PgListener, PgQueryResult};
use sqlx::{AssertSqlSafe, Executor, PgConnection, PgPool, Postgres, Row};

use super::sql::{Dialect, Reply, Statements, replies};
use super::template::{OWN_PRIORITY, on_conflict, with_columns};
use super::{Answer, DEADLINE, Migration, within};
use crate::model::NewTask;

/// The statements of one message are one transaction, which an error rolls back by itself.
const OWN_TRANSACTION: [&str; 2] = [
    "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
     SET LOCAL lock_timeout = '2s';
     SET LOCAL TimeZone = 'UTC';",
    "",
];

const INSERT: &str = "
    INSERT INTO async_exec_task AS twin (name, dedup_key, payload, due_at[[, priority, limit_key]])
    SELECT $1, $2, $3, greatest((date_part('epoch', statement_timestamp()) * 1000000)::bigint + $4, $5)
           [[, $6, $7]]
    WHERE (SELECT MAX(version) FROM async_exec_schema) = 1";
const INSERT_MANY: &str = "
    INSERT INTO async_exec_task (name, dedup_key, payload, due_at[[, priority, limit_key]])
    SELECT name, dedup_key, payload,
           greatest((date_part('epoch', statement_timestamp()) * 1000000)::bigint + delay, earliest)
           [[, priority, limit_key]]
    FROM unnest($1::text[], $2::text[], $3::text[], $4::bigint[], $5::bigint[] [[, $6::bigint[], $7::text[] ]])
         AS given (name, dedup_key, payload, delay, earliest[[, priority, limit_key]])";

/// Only a task with a key pays for the check.
fn returning_ids(insert: &str, task: &NewTask, is_extended: bool) -> AssertSqlSafe<String> {
    let on_conflict = task.dedup_key.as_ref().map(|_| on_conflict(task.on_duplicate));
    let insert = with_columns(insert, is_extended);
    AssertSqlSafe(
        [&insert, on_conflict.as_deref().unwrap_or_default(), " RETURNING id::text"].concat(),
    )
}

const STATEMENTS: Statements = Statements {
    now: "(date_part('epoch', statement_timestamp()) * 1000000)::bigint",
    write: OWN_TRANSACTION,
    read: OWN_TRANSACTION,
    is_idle: "SELECT (transaction_timestamp() = statement_timestamp())::int;",
    begin: "BEGIN ISOLATION LEVEL READ COMMITTED;",
    wait_briefly: "SET LOCAL lock_timeout = '100ms';",
    commit: "COMMIT;",
    after_begin: None,
    before_commit: Some("SELECT 1;"),

    migrations: &[
        Migration {
            file: "postgres/0001_locks_and_tasks.sql",
            sql: include_str!("../../migrations/postgres/0001_locks_and_tasks.sql"),
        },
        Migration {
            file: "postgres/0002_control_and_history.sql",
            sql: include_str!("../../migrations/postgres/0002_control_and_history.sql"),
        },
    ],
    // The key is "asyncexe" in ASCII. While a migration waits for a table, so does everyone else.
    begin_migration: "
        BEGIN ISOLATION LEVEL READ COMMITTED;
        SELECT pg_advisory_xact_lock(7022090250143299685);
        SET LOCAL lock_timeout = '1s';",
    has_table: "SELECT COUNT(*) FROM pg_class WHERE relname = {name} AND pg_table_is_visible(oid);",
    warnings: Some("
        SELECT DISTINCT 'the `shedlock` table has TIMESTAMPTZ columns, into which ShedLock''s '
            '`usingDbTime()` writes times that are off by its JVM''s offset, so both sides can run '
            'at once. Change them to TIMESTAMP, or run the JVM in UTC'
        FROM pg_attribute
        WHERE attrelid = to_regclass('shedlock') AND attname IN ('lock_until', 'locked_at')
          AND atttypid = 'timestamptz'::regtype;"),

    read_lock: "
        SELECT {now}, s.locked_by,
               (extract(epoch FROM least(greatest(s.lock_until, 'epoch'), '9999-01-01')) * 1000000)::bigint,
               l.revision, l.first_seen, l.finished_at, l.ticks, {jobs}
        FROM shedlock s, async_exec_lock l
        WHERE s.name = {name} AND l.name = {name};",
    create_lock: "
        INSERT INTO shedlock (name, lock_until, locked_at, locked_by)
        VALUES ({name}, statement_timestamp(), statement_timestamp(), 'async-exec:')
        ON CONFLICT DO NOTHING;
        INSERT INTO async_exec_lock (name, first_seen, ticks) VALUES ({name}, {now}, '')
        ON CONFLICT DO NOTHING;",
    take_lock: "
        WITH unchanged AS (
            SELECT 1 FROM async_exec_lock l, shedlock s
            WHERE l.name = {name} AND l.revision = {revision}
              AND s.name = {name} AND COALESCE(s.locked_by, '') = {holder}
              AND (s.lock_until IS NULL OR s.lock_until <= statement_timestamp())
            FOR UPDATE SKIP LOCKED
        ), taken AS (
            UPDATE shedlock
            SET lock_until = statement_timestamp() + {lease} * interval '1 microsecond',
                locked_at = statement_timestamp(), locked_by = {token}
            WHERE name = {name} AND EXISTS (SELECT FROM unchanged)
        )
        UPDATE async_exec_lock SET ticks = {ticks} {set_jobs}, revision = revision + 1
        WHERE name = {name} AND EXISTS (SELECT FROM unchanged);",
    note_ticks: "
        UPDATE async_exec_lock SET ticks = {ticks} {set_jobs}, revision = revision + 1
        WHERE name = (SELECT name FROM async_exec_lock WHERE name = {name} AND revision = {revision}
                      FOR UPDATE SKIP LOCKED);",
    renew_lock: "
        UPDATE shedlock SET lock_until = statement_timestamp() + {lease} * interval '1 microsecond'
        WHERE name = (SELECT name FROM shedlock
                      WHERE name = {name} AND locked_by = {token} AND lock_until > statement_timestamp()
                      FOR UPDATE SKIP LOCKED);",
    release_lock: "
        WITH ours AS (
            SELECT 1 FROM async_exec_lock l, shedlock s
            WHERE l.name = {name} AND s.name = {name} AND s.locked_by = {token}
            FOR UPDATE SKIP LOCKED
        ), finished AS (
            UPDATE async_exec_lock SET finished_at = {now}, revision = revision + 1
            WHERE name = {name} AND EXISTS (SELECT FROM ours)
        )
        UPDATE shedlock
        SET lock_until = greatest(locked_at + {at_least} * interval '1 microsecond', statement_timestamp())
        WHERE name = {name} AND EXISTS (SELECT FROM ours);",
    beat: "
        INSERT INTO async_exec_replica (id, seen_at, alive_until, heard_at, listed_until)
        VALUES ({id}, {seen_at}, {alive_until}, {now}, {now} + {listed_for})
        ON CONFLICT (id) DO UPDATE SET seen_at = {seen_at}, alive_until = {alive_until},
            heard_at = {now}, listed_until = {now} + {listed_for};",
    pause: "
        INSERT INTO async_exec_pause (kind, name, paused_at) VALUES ({kind}, {name}, {now})
        ON CONFLICT (kind, name) DO UPDATE SET paused_at = {now}, resumed_at = NULL;",

    find_twin: "SELECT id FROM async_exec_task WHERE name = {name} AND dedup_key = {key};",
    // Statistics lag behind a queue, and a plan that sorts would read all of it.
    by_index: "
        SET LOCAL enable_sort = off; SET LOCAL enable_bitmapscan = off; SET LOCAL enable_seqscan = off;
        SET LOCAL jit = off;",
    // One step down the index for each, however many tasks it has.
    name_heads: "
        WITH RECURSIVE head AS (
            (SELECT name, due_at FROM async_exec_task WHERE state = {state}
             ORDER BY name, due_at LIMIT 1)
            UNION ALL
            SELECT next.name, next.due_at FROM head, LATERAL (
                SELECT name, due_at FROM async_exec_task WHERE state = {state} AND name > head.name
                ORDER BY name, due_at LIMIT 1) AS next
        )
        SELECT name, due_at FROM head;",
    queue_heads: "
        WITH RECURSIVE head AS (
            (SELECT name, priority, limit_key, due_at FROM async_exec_task WHERE lower(state) = {state}
             ORDER BY name, priority, limit_key, due_at LIMIT 1)
            UNION ALL
            SELECT next.* FROM head, LATERAL (
                SELECT name, priority, limit_key, due_at FROM async_exec_task
                WHERE lower(state) = {state} AND (name, priority, limit_key) >= (
                    head.name, head.priority::bigint + (head.limit_key <> '')::int,
                    CASE WHEN head.limit_key = '' THEN ' ' ELSE '' END)
                ORDER BY name, priority, limit_key, due_at LIMIT 1) AS next
        )
        SELECT name, CASE WHEN limit_key = '' THEN due_at ELSE (
                   SELECT due_at FROM async_exec_task WHERE state = {state} AND name = head.name
                   ORDER BY due_at LIMIT 1) END,
               priority, (limit_key <> '')::int
        FROM head;",
    queue_head: "
        SELECT due_at, id, claim FROM async_exec_task
        WHERE [[lower]](state) = {state} AND name = {name} [[AND priority = {priority} AND limit_key = '']]
          AND (due_at, id) >= ({from_due_at}, {from_id})
        ORDER BY due_at, id LIMIT 1;",
    claim: "
        UPDATE async_exec_task
        SET state = 'running', claim = {sign} * ({token_base} + id), due_at = {now} + {lease}
            [[, came_due_at = due_at, started_at = {now}]]
        WHERE id = ANY(ARRAY(
            SELECT id FROM async_exec_task
            WHERE [[lower]](state) = {state} AND name = {name} [[AND priority = {priority} AND limit_key = '']]
              AND due_at <= {now} AND (due_at, id) >= ({from_due_at}, {from_id})
              AND ({sign} > 0 OR claim IS NULL)
            ORDER BY due_at, id LIMIT {limit} FOR UPDATE SKIP LOCKED))
        RETURNING id, claim, payload, attempts, crashes, [[came_due_at, started_at - came_due_at]][[!id, 0]];",
    held: "SELECT id, claim, due_at FROM async_exec_task WHERE id IN ({ids}) AND abs(claim) IN ({tokens});",
    renew: "
        UPDATE async_exec_task
        SET due_at = {now} + {lease}, claim = CASE WHEN id IN ({begun}) THEN abs(claim) ELSE claim END
        WHERE id = ANY(ARRAY(SELECT id FROM async_exec_task WHERE id IN ({ids}) AND abs(claim) IN ({tokens})
                             FOR NO KEY UPDATE SKIP LOCKED));",
    succeed: "
        UPDATE async_exec_task
        SET state = 'done', due_at = {now}, claim = NULL, dedup_key = NULL[[, result = {results}]]
        WHERE id = ANY(ARRAY(SELECT id FROM async_exec_task WHERE id IN ({ids}) AND abs(claim) IN ({tokens})
                             [[AND next_payload IS NULL]] FOR NO KEY UPDATE SKIP LOCKED));",
    hand_back: "
        UPDATE async_exec_task
        SET state = CASE [[WHEN cancelled_at IS NOT NULL THEN 'done']]
                         WHEN crashes >= {suspect_at} THEN 'suspect' ELSE 'ready' END,
            due_at = [[COALESCE(CASE WHEN cancelled_at IS NULL THEN came_due_at END, {now})]][[!{now}]],
            claim = NULL[[, limit_key = {limit_key}]]
        WHERE id = ANY(ARRAY(SELECT id FROM async_exec_task WHERE id IN ({ids}) AND abs(claim) IN ({tokens})
                             FOR NO KEY UPDATE SKIP LOCKED));",
    rescue: "
        UPDATE async_exec_task
        SET state = CASE [[WHEN cancelled_at IS NOT NULL THEN 'done']]
                         WHEN claim < 0 OR crashes + 1 < {suspect_at} THEN 'ready' ELSE 'suspect' END,
            [[due_at = COALESCE(CASE WHEN cancelled_at IS NULL THEN came_due_at END, due_at),]]
            crashes = CASE WHEN claim < 0 THEN crashes ELSE crashes + 1 END,
            claim = CASE WHEN claim < 0 THEN 0 END
        WHERE id = ANY(ARRAY(SELECT id FROM async_exec_task WHERE state = 'running' AND due_at < {now}
                             ORDER BY due_at LIMIT {batch} FOR NO KEY UPDATE SKIP LOCKED));",
    prune: "
        DELETE FROM async_exec_task
        WHERE id = ANY(ARRAY(
            SELECT id FROM async_exec_task WHERE state = {state} AND due_at <= {now} - {retention}
            ORDER BY due_at LIMIT {batch} FOR UPDATE SKIP LOCKED));",

    is_free: "current_setting('async_exec.is_free') = '1'",
    hold_task: "
        SELECT set_config('async_exec.is_free', COUNT(*)::text, true) FROM (
            SELECT FROM async_exec_task WHERE id = {ids} AND abs(claim) = {tokens}
            FOR NO KEY UPDATE SKIP LOCKED) AS free;",
    hold_limit: "
        SELECT set_config('async_exec.is_free', COUNT(*)::text, true) FROM (
            SELECT FROM async_exec_limit WHERE name = {name} FOR NO KEY UPDATE SKIP LOCKED) AS free;",
    hold_schedule: "
        SELECT set_config('async_exec.is_free', COUNT(*)::text, true) FROM (
            SELECT FROM async_exec_schedule WHERE name = {name} AND revision = {seen}
            FOR NO KEY UPDATE SKIP LOCKED) AS free;",
    // `currval` would need a right on the sequence, which an insert does not.
    insert_task: "
        WITH new AS ({insert} RETURNING id) SELECT set_config('async_exec.new_task', id::text, true) FROM new;",
    new_task_id: "current_setting('async_exec.new_task')::bigint",
    create_limit: "INSERT INTO async_exec_limit (name) VALUES ({name}) ON CONFLICT DO NOTHING;",
    key_page: "
        WITH RECURSIVE head AS (
            (SELECT limit_key, due_at, id, claim FROM async_exec_task
             WHERE lower(state) = {state} AND name = {name} AND priority = {priority}
               AND limit_key >= {from_key}
             ORDER BY limit_key, due_at, id LIMIT 1)
            UNION ALL
            SELECT next.* FROM head, LATERAL (
                SELECT limit_key, due_at, id, claim FROM async_exec_task
                WHERE lower(state) = {state} AND name = {name} AND priority = {priority}
                  AND limit_key > head.limit_key
                ORDER BY limit_key, due_at, id LIMIT 1) AS next
        )
        SELECT limit_key, due_at, id, claim FROM head LIMIT {page};",
    oldest_keys: "
        SELECT priority, limit_key FROM async_exec_task
        WHERE state = {state} AND name = {name} AND due_at <= {now} ORDER BY due_at LIMIT {oldest};",
    candidates: "
        SELECT first.* FROM (VALUES {grants}) AS given (key, count), LATERAL (
            SELECT limit_key, due_at, id, claim FROM async_exec_task
            WHERE lower(state) = {state} AND name = {name} AND priority = {priority}
              AND limit_key = given.key AND due_at <= {now}
            ORDER BY due_at, id LIMIT given.count) AS first;",
    // No index has `upper(state)`, which leaves the primary key.
    claim_ids: "
        UPDATE async_exec_task
        SET state = 'running', claim = {sign} * ({token_base} + id), due_at = {now} + {lease},
            came_due_at = due_at, started_at = {now}
        WHERE id = ANY(ARRAY(
            SELECT id FROM async_exec_task
            WHERE {unchanged} AND id IN ({ids}) AND upper(state) = upper({state}) AND due_at <= {now}
            FOR UPDATE SKIP LOCKED));",
};

fn cell(row: &sqlx::postgres::PgRow, column: usize) -> sqlx::Result<Option<String>> {
    row.try_get_unchecked(column)
}

impl Dialect for Postgres {
    const SQL: &'static Statements = &STATEMENTS;
    const CAN_LISTEN: bool = true;
    const HAS_LATERAL: bool = true;

    fn quote(text: &str) -> String {
        format!("convert_from(decode('{}', 'hex'), 'UTF8')", hex::encode(text))
    }

    fn run(connection: &mut PgConnection, script: String) -> Answer<'_, Vec<Reply>> {
        let stream = connection.fetch_many(sqlx::raw_sql(AssertSqlSafe(script)));
        Box::pin(replies(stream, PgQueryResult::rows_affected, cell))
    }

    fn insert<'a>(
        connection: &'a mut PgConnection,
        task: &'a NewTask,
        may_cache: bool,
    ) -> Answer<'a, Option<i64>> {
        let (delay, earliest) = task.start.delay_and_earliest();
        let insert = sqlx::query(returning_ids(INSERT, task, task.is_extended()))
            .persistent(may_cache)
            .bind(task.name)
            .bind(&task.dedup_key);
        let mut insert = insert.bind(&task.payload).bind(delay).bind(earliest);
        if task.is_extended() {
            insert = insert.bind(task.priority.unwrap_or(OWN_PRIORITY)).bind(&task.limit_key);
        }
        let stream = connection.fetch_many(insert);
        Box::pin(async {
            let replies = replies(stream, PgQueryResult::rows_affected, cell).await?;
            replies.first().map_or(Ok(None), Reply::first_int)
        })
    }

    fn insert_many<'a>(
        connection: &'a mut PgConnection,
        tasks: &'a [&'a NewTask],
    ) -> Answer<'a, Vec<i64>> {
        let (delays, earliest): (Vec<_>, Vec<_>) =
            tasks.iter().map(|task| task.start.delay_and_earliest()).unzip();
        let is_extended = tasks.iter().any(|task| task.is_extended());
        let mut insert = sqlx::query(returning_ids(INSERT_MANY, tasks[0], is_extended))
            .persistent(false)
            .bind(Vec::from_iter(tasks.iter().map(|task| task.name)))
            .bind(Vec::from_iter(tasks.iter().map(|task| task.dedup_key.as_deref())))
            .bind(Vec::from_iter(tasks.iter().map(|task| &*task.payload)))
            .bind(delays)
            .bind(earliest);
        if is_extended {
            insert = insert
                .bind(Vec::from_iter(
                    tasks.iter().map(|task| task.priority.unwrap_or(OWN_PRIORITY)),
                ))
                .bind(Vec::from_iter(tasks.iter().map(|task| &*task.limit_key)));
        }
        let stream = connection.fetch_many(insert);
        Box::pin(async { Reply::ids(&replies(stream, PgQueryResult::rows_affected, cell).await?) })
    }

    /// A pooler in transaction mode passes no notification on, which leaves it to polling.
    fn listen<'a>(pool: &'a PgPool, hint: &'a (dyn Fn(Option<&str>) + Sync)) -> Answer<'a, ()> {
        const QUIET: Duration = Duration::from_secs(10);
        Box::pin(async move {
            // A pool of its own, since a dropped listener keeps its place until the server answers.
            let options = pool.options().clone().max_connections(1);
            let pool = options.connect_lazy_with((*pool.connect_options()).clone());
            let connect = async {
                let mut listener = PgListener::connect_with(&pool).await?;
                listener.eager_reconnect(false);
                listener.listen("async_exec_task").await?;
                Ok(listener)
            };
            let mut listener = within(DEADLINE, connect).await?;
            hint(None);
            loop {
                let Ok(heard) = tokio::time::timeout(QUIET, listener.try_recv()).await else {
                    // Only writing keeps a firewall from dropping the connection, or finds it dead.
                    let ping = (&mut listener).execute(sqlx::raw_sql("SELECT 1"));
                    within(DEADLINE, async { Ok(ping.await?) }).await?;
                    continue;
                };
                let Some(notification) = heard? else { return Ok(()) };
                hint(Some(notification.payload()));
            }
        })
    }
}
