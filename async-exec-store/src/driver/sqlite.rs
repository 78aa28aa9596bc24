//! SQLite. It has one writer at a time, so there are no rows to skip.

use sqlx::sqlite::{SqliteQueryResult, SqliteRow};
use sqlx::{AssertSqlSafe, Executor, QueryBuilder, Row, Sqlite, SqliteConnection};

use super::sql::{Dialect, Reply, Statements, replies};
use super::{Answer, Migration};
use crate::model::NewTask;

const INSERT: &str = "
    INSERT INTO async_exec_task (name, dedup_key, payload, due_at)
    SELECT $1, $2, $3, max(CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000 + $4, $5)
    WHERE (SELECT MAX(version) FROM async_exec_schema) = 1
    ON CONFLICT (name, dedup_key) WHERE dedup_key IS NOT NULL DO NOTHING
    RETURNING id";

const STATEMENTS: Statements = Statements {
    now: "(CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000)",
    // A reader that turns writer fails at once if another has written in between.
    write: ["BEGIN IMMEDIATE;", "COMMIT;"],
    read: ["", ""],
    is_idle: "",
    begin: "BEGIN IMMEDIATE;",
    wait_briefly: "",
    commit: "COMMIT;",
    after_begin: None,
    before_commit: None,

    migrations: &[
        Migration {
            file: "sqlite/0001_locks_and_tasks.sql",
            sql: include_str!("../../migrations/sqlite/0001_locks_and_tasks.sql"),
        },
        Migration {
            file: "sqlite/0002_control_and_history.sql",
            sql: include_str!("../../migrations/sqlite/0002_control_and_history.sql"),
        },
    ],
    begin_migration: "BEGIN IMMEDIATE;",
    has_table: "SELECT COUNT(*) FROM sqlite_master WHERE type = 'table' AND name = {name};",
    warnings: None,

    read_lock: "
        SELECT {now}, s.locked_by,
               CAST(round((julianday(s.lock_until) - 2440587.5) * 86400000) AS INTEGER) * 1000,
               l.revision, l.first_seen, l.finished_at, l.ticks, {jobs}
        FROM shedlock s, async_exec_lock l
        WHERE s.name = {name} AND l.name = {name};",
    create_lock: "
        INSERT INTO shedlock (name, lock_until, locked_at, locked_by)
        VALUES ({name}, strftime('%Y-%m-%d %H:%M:%f'), strftime('%Y-%m-%d %H:%M:%f'), 'async-exec:')
        ON CONFLICT DO NOTHING;
        INSERT INTO async_exec_lock (name, first_seen, ticks) VALUES ({name}, {now}, '')
        ON CONFLICT DO NOTHING;",
    take_lock: "
        UPDATE shedlock
        SET lock_until = strftime('%Y-%m-%d %H:%M:%f', julianday('now') + {lease} / 86400000000.0),
            locked_at = strftime('%Y-%m-%d %H:%M:%f'), locked_by = {token}
        WHERE name = {name} AND COALESCE(locked_by, '') = {holder}
          AND (lock_until IS NULL OR lock_until <= strftime('%Y-%m-%d %H:%M:%f'))
          AND EXISTS (SELECT 1 FROM async_exec_lock WHERE name = {name} AND revision = {revision});
        UPDATE async_exec_lock SET ticks = {ticks} {set_jobs}, revision = revision + 1
        WHERE name = {name} AND revision = {revision}
          AND EXISTS (SELECT 1 FROM shedlock WHERE name = {name} AND locked_by = {token});",
    note_ticks: "
        UPDATE async_exec_lock SET ticks = {ticks} {set_jobs}, revision = revision + 1
        WHERE name = {name} AND revision = {revision};",
    renew_lock: "
        UPDATE shedlock
        SET lock_until = strftime('%Y-%m-%d %H:%M:%f', julianday('now') + {lease} / 86400000000.0)
        WHERE name = {name} AND locked_by = {token} AND lock_until > strftime('%Y-%m-%d %H:%M:%f');",
    release_lock: "
        UPDATE async_exec_lock SET finished_at = {now}, revision = revision + 1
        WHERE name = {name} AND EXISTS (SELECT 1 FROM shedlock WHERE name = {name} AND locked_by = {token});
        UPDATE shedlock
        SET lock_until = max(strftime('%Y-%m-%d %H:%M:%f', julianday(locked_at) + {at_least} / 86400000000.0),
                             strftime('%Y-%m-%d %H:%M:%f'))
        WHERE name = {name} AND locked_by = {token};",
    beat: "
        INSERT INTO async_exec_replica (id, started_at, seen_at, alive_until)
        VALUES ({id}, {seen_at}, {seen_at}, {alive_until})
        ON CONFLICT (id) DO UPDATE SET seen_at = {seen_at}, alive_until = {alive_until};",

    find_twin: "SELECT id FROM async_exec_task WHERE name = {name} AND dedup_key = {key};",
    // One step down the index for each name, however many tasks it has.
    queue_heads: "
        WITH RECURSIVE head (name) AS (
            SELECT MIN(name) FROM async_exec_task INDEXED BY async_exec_task_queue WHERE state = {state}
            UNION ALL
            SELECT (SELECT MIN(name) FROM async_exec_task INDEXED BY async_exec_task_queue
                    WHERE state = {state} AND name > head.name)
            FROM head WHERE name IS NOT NULL
        )
        SELECT name, (SELECT MIN(due_at) FROM async_exec_task INDEXED BY async_exec_task_queue
                      WHERE state = {state} AND name = head.name)
        FROM head WHERE name IS NOT NULL;",
    queue_head: "
        SELECT due_at, id, claim FROM async_exec_task INDEXED BY async_exec_task_queue
        WHERE state = {state} AND name = {name}
          AND (due_at, id) >= ({from_due_at}, {from_id})
        ORDER BY due_at, id LIMIT 1;",
    claim: "
        UPDATE async_exec_task NOT INDEXED
        SET state = 'running', claim = {sign} * ({token_base} + id), due_at = {now} + {lease}
        WHERE id IN (SELECT id FROM async_exec_task INDEXED BY async_exec_task_queue
                     WHERE state = {state} AND name = {name} AND due_at <= {now}
                       AND (due_at, id) >= ({from_due_at}, {from_id}) AND ({sign} > 0 OR claim IS NULL)
                     ORDER BY due_at, id LIMIT {limit})
        RETURNING id, claim, payload, attempts, crashes;",
    held: "SELECT id, claim, due_at FROM async_exec_task WHERE id IN ({ids}) AND abs(claim) IN ({tokens});",
    renew: "
        UPDATE async_exec_task
        SET due_at = {now} + {lease}, claim = CASE WHEN id IN ({begun}) THEN abs(claim) ELSE claim END
        WHERE id IN ({ids}) AND abs(claim) IN ({tokens});",
    succeed: "
        UPDATE async_exec_task SET state = 'done', due_at = {now}, claim = NULL, dedup_key = NULL
        WHERE id IN ({ids}) AND abs(claim) IN ({tokens});",
    hand_back: "
        UPDATE async_exec_task
        SET state = CASE WHEN crashes >= {suspect_at} THEN 'suspect' ELSE 'ready' END,
            due_at = {due_at}, claim = NULL
        WHERE id IN ({ids}) AND abs(claim) IN ({tokens});",
    retry_later: "
        UPDATE async_exec_task
        SET state = 'ready', due_at = {now} + {wait}, crashes = 0, claim = NULL,
            attempts = {attempts}, error = {error}
        WHERE id = {ids} AND abs(claim) = {tokens};",
    give_up: "
        UPDATE async_exec_task
        SET state = 'dead', due_at = {now}, dedup_key = NULL, claim = NULL,
            attempts = {attempts}, error = {error}
        WHERE id = {ids} AND abs(claim) = {tokens};",
    rescue: "
        UPDATE async_exec_task NOT INDEXED
        SET state = CASE WHEN claim < 0 OR crashes + 1 < {suspect_at} THEN 'ready' ELSE 'suspect' END,
            crashes = CASE WHEN claim < 0 THEN crashes ELSE crashes + 1 END,
            claim = CASE WHEN claim < 0 THEN 0 END
        WHERE id IN (SELECT id FROM async_exec_task WHERE state = 'running' AND due_at < {now}
                     ORDER BY due_at LIMIT {batch});",
    prune: "
        DELETE FROM async_exec_task NOT INDEXED
        WHERE id IN (SELECT id FROM async_exec_task WHERE state = 'done' AND due_at <= {now} - {retention}
                     ORDER BY due_at LIMIT {batch});",
    retry_dead: "
        UPDATE async_exec_task NOT INDEXED SET state = 'ready', due_at = {now}, attempts = 0, crashes = 0
        WHERE id = {id} AND state = 'dead';",
};

/// Bad UTF-8 in one row must not fail the batch that holds it.
fn cell(row: &SqliteRow, column: usize) -> sqlx::Result<Option<String>> {
    let bytes: Option<&[u8]> = row.try_get_unchecked(column)?;
    Ok(bytes.map(|bytes| String::from_utf8_lossy(bytes).into_owned()))
}

impl Dialect for Sqlite {
    const SQL: &'static Statements = &STATEMENTS;
    const IS_EMBEDDED: bool = true;

    fn quote(text: &str) -> String {
        format!("('{}')", text.replace('\'', "''").replace('\0', "' || char(0) || '"))
    }

    fn run(connection: &mut SqliteConnection, script: String) -> Answer<'_, Vec<Reply>> {
        let stream = connection.fetch_many(sqlx::raw_sql(AssertSqlSafe(script)));
        Box::pin(replies(stream, SqliteQueryResult::rows_affected, cell))
    }

    fn insert<'a>(
        connection: &'a mut SqliteConnection,
        task: &'a NewTask,
        _: bool,
    ) -> Answer<'a, Option<i64>> {
        let (delay, earliest) = task.start.delay_and_earliest();
        let insert = sqlx::query(INSERT).bind(task.name).bind(&task.dedup_key).bind(&task.payload);
        let stream = connection.fetch_many(insert.bind(delay).bind(earliest));
        Box::pin(async {
            let replies = replies(stream, SqliteQueryResult::rows_affected, cell).await?;
            replies.first().map_or(Ok(None), Reply::first_int)
        })
    }

    fn insert_many<'a>(
        connection: &'a mut SqliteConnection,
        tasks: &'a [&'a NewTask],
    ) -> Answer<'a, Vec<i64>> {
        let mut insert =
            QueryBuilder::new("INSERT INTO async_exec_task (name, dedup_key, payload, due_at) ");
        insert.push_values(tasks, |mut row, task| {
            let (delay, earliest) = task.start.delay_and_earliest();
            row.push_bind(task.name).push_bind(&task.dedup_key).push_bind(&task.payload);
            row.push(format_args!("max({} + {delay}, {earliest})", STATEMENTS.now));
        });
        insert.push(
            " ON CONFLICT (name, dedup_key) WHERE dedup_key IS NOT NULL DO NOTHING RETURNING id",
        );
        Box::pin(async move {
            let stream = connection.fetch_many(insert.build().persistent(false));
            Reply::ids(&replies(stream, SqliteQueryResult::rows_affected, cell).await?)
        })
    }
}
