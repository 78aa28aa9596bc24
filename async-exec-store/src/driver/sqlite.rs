//! SQLite. It has one writer at a time, so there are no rows to skip.

use sqlx::sqlite::{SqliteQueryResult, SqliteRow};
use sqlx::{AssertSqlSafe, Executor, QueryBuilder, Row, Sqlite, SqliteConnection};

use super::sql::{Dialect, Reply, Statements, replies};
use super::template::{OWN_PRIORITY, on_conflict, with_columns};
use super::{Answer, Migration};
use crate::model::{Duplicate, NewTask};

const INSERT: &str = "
    INSERT INTO async_exec_task AS twin (name, dedup_key, payload, due_at[[, priority, limit_key]])
    SELECT $1, $2, $3, max(CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000 + $4, $5)
           [[, $6, $7]]
    WHERE (SELECT MAX(version) FROM async_exec_schema) = 1";

const INSERT_MANY: &str =
    "INSERT INTO async_exec_task (name, dedup_key, payload, due_at[[, priority, limit_key]]) ";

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
        INSERT INTO async_exec_replica (id, seen_at, alive_until, heard_at, listed_until)
        VALUES ({id}, {seen_at}, {alive_until}, {now}, {now} + {listed_for})
        ON CONFLICT (id) DO UPDATE SET seen_at = {seen_at}, alive_until = {alive_until},
            heard_at = {now}, listed_until = {now} + {listed_for};",
    pause: "
        INSERT INTO async_exec_pause (kind, name, paused_at) VALUES ({kind}, {name}, {now})
        ON CONFLICT (kind, name) DO UPDATE SET paused_at = {now}, resumed_at = NULL;",

    find_twin: "SELECT id FROM async_exec_task WHERE name = {name} AND dedup_key = {key};",
    by_index: "",
    // One step down the index for each, however many tasks it has.
    name_heads: "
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
    queue_heads: "
        WITH RECURSIVE head (id) AS (
            SELECT (SELECT id FROM async_exec_task INDEXED BY async_exec_task_lane WHERE state = {state}
                    ORDER BY name, priority, limit_key, due_at LIMIT 1)
            UNION ALL
            SELECT (SELECT id FROM async_exec_task INDEXED BY async_exec_task_lane
                    WHERE state = {state} AND (name, priority, limit_key) >= (
                        t.name, t.priority + (t.limit_key <> ''), CASE WHEN t.limit_key = '' THEN ' ' ELSE '' END)
                    ORDER BY name, priority, limit_key, due_at LIMIT 1)
            FROM head CROSS JOIN async_exec_task t ON t.id = head.id
        )
        SELECT name, CASE WHEN limit_key = '' THEN due_at ELSE (
                   SELECT MIN(due_at) FROM async_exec_task INDEXED BY async_exec_task_queue
                   WHERE state = {state} AND name = t.name) END,
               priority, limit_key <> ''
        FROM head CROSS JOIN async_exec_task t ON t.id = head.id;",
    queue_head: "
        SELECT due_at, id, claim FROM async_exec_task INDEXED BY async_exec_task_[[lane]][[!queue]]
        WHERE state = {state} AND name = {name} [[AND priority = {priority} AND limit_key = '']]
          AND (due_at, id) >= ({from_due_at}, {from_id})
        ORDER BY due_at, id LIMIT 1;",
    claim: "
        UPDATE async_exec_task NOT INDEXED
        SET state = 'running', claim = {sign} * ({token_base} + id), due_at = {now} + {lease}
            [[, came_due_at = due_at, started_at = {now}]]
        WHERE id IN (SELECT id FROM async_exec_task INDEXED BY async_exec_task_[[lane]][[!queue]]
                     WHERE state = {state} AND name = {name} [[AND priority = {priority} AND limit_key = '']]
                       AND due_at <= {now} AND (due_at, id) >= ({from_due_at}, {from_id})
                       AND ({sign} > 0 OR claim IS NULL)
                     ORDER BY due_at, id LIMIT {limit})
        RETURNING id, claim, payload, attempts, crashes, [[came_due_at, started_at - came_due_at]][[!id, 0]];",
    held: "SELECT id, claim, due_at FROM async_exec_task WHERE id IN ({ids}) AND abs(claim) IN ({tokens});",
    renew: "
        UPDATE async_exec_task
        SET due_at = {now} + {lease}, claim = CASE WHEN id IN ({begun}) THEN abs(claim) ELSE claim END
        WHERE id IN ({ids}) AND abs(claim) IN ({tokens});",
    succeed: "
        UPDATE async_exec_task
        SET state = 'done', due_at = {now}, claim = NULL, dedup_key = NULL[[, result = {results}]]
        WHERE id IN ({ids}) AND abs(claim) IN ({tokens}) [[AND next_payload IS NULL]];",
    hand_back: "
        UPDATE async_exec_task
        SET state = CASE [[WHEN cancelled_at IS NOT NULL THEN 'done']]
                         WHEN crashes >= {suspect_at} THEN 'suspect' ELSE 'ready' END,
            due_at = [[COALESCE(CASE WHEN cancelled_at IS NULL THEN came_due_at END, {now})]][[!{now}]],
            claim = NULL[[, limit_key = {limit_key}]]
        WHERE id IN ({ids}) AND abs(claim) IN ({tokens});",
    rescue: "
        UPDATE async_exec_task NOT INDEXED
        SET state = CASE [[WHEN cancelled_at IS NOT NULL THEN 'done']]
                         WHEN claim < 0 OR crashes + 1 < {suspect_at} THEN 'ready' ELSE 'suspect' END,
            [[due_at = COALESCE(CASE WHEN cancelled_at IS NULL THEN came_due_at END, due_at),]]
            crashes = CASE WHEN claim < 0 THEN crashes ELSE crashes + 1 END,
            claim = CASE WHEN claim < 0 THEN 0 END
        WHERE id IN (SELECT id FROM async_exec_task WHERE state = 'running' AND due_at < {now}
                     ORDER BY due_at LIMIT {batch});",
    prune: "
        DELETE FROM async_exec_task NOT INDEXED
        WHERE id IN (SELECT id FROM async_exec_task WHERE state = {state} AND due_at <= {now} - {retention}
                     ORDER BY due_at LIMIT {batch});",

    is_free: "true",
    hold_task: "",
    hold_limit: "",
    hold_schedule: "",
    insert_task: "{insert};",
    new_task_id: "last_insert_rowid()",
    create_limit: "INSERT INTO async_exec_limit (name) VALUES ({name}) ON CONFLICT DO NOTHING;",
    key_page: "
        WITH RECURSIVE head (id) AS (
            SELECT (SELECT id FROM async_exec_task INDEXED BY async_exec_task_lane
                    WHERE state = {state} AND name = {name} AND priority = {priority}
                      AND limit_key >= {from_key}
                    ORDER BY limit_key, due_at, id LIMIT 1)
            UNION ALL
            SELECT (SELECT id FROM async_exec_task INDEXED BY async_exec_task_lane
                    WHERE state = {state} AND name = {name} AND priority = {priority}
                      AND limit_key > t.limit_key
                    ORDER BY limit_key, due_at, id LIMIT 1)
            FROM head CROSS JOIN async_exec_task t ON t.id = head.id
            LIMIT {page}
        )
        SELECT limit_key, due_at, t.id, claim FROM head CROSS JOIN async_exec_task t ON t.id = head.id;",
    oldest_keys: "
        SELECT priority, limit_key FROM async_exec_task INDEXED BY async_exec_task_queue
        WHERE state = {state} AND name = {name} AND due_at <= {now} ORDER BY due_at LIMIT {oldest};",
    candidates: "
        SELECT limit_key, due_at, id, claim FROM async_exec_task INDEXED BY async_exec_task_lane
        WHERE state = {state} AND name = {name} AND priority = {priority}
          AND limit_key = {key} AND due_at <= {now}
        ORDER BY due_at, id LIMIT {count};",
    claim_ids: "
        UPDATE async_exec_task NOT INDEXED
        SET state = 'running', claim = {sign} * ({token_base} + id), due_at = {now} + {lease},
            came_due_at = due_at, started_at = {now}
        WHERE {unchanged} AND id IN ({ids}) AND state = {state} AND due_at <= {now};",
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
        let insert = with_columns(INSERT, task.is_extended())
            + &on_conflict(task.on_duplicate)
            + " RETURNING id";
        let insert = sqlx::query(AssertSqlSafe(insert)).bind(task.name).bind(&task.dedup_key);
        let mut insert = insert.bind(&task.payload).bind(delay).bind(earliest);
        if task.is_extended() {
            insert = insert.bind(task.priority.unwrap_or(OWN_PRIORITY)).bind(&task.limit_key);
        }
        let stream = connection.fetch_many(insert);
        Box::pin(async {
            let replies = replies(stream, SqliteQueryResult::rows_affected, cell).await?;
            replies.first().map_or(Ok(None), Reply::first_int)
        })
    }

    fn insert_many<'a>(
        connection: &'a mut SqliteConnection,
        tasks: &'a [&'a NewTask],
    ) -> Answer<'a, Vec<i64>> {
        let is_extended = tasks.iter().any(|task| task.is_extended());
        let mut insert = QueryBuilder::new(with_columns(INSERT_MANY, is_extended));
        insert.push_values(tasks, |mut row, task| {
            let (delay, earliest) = task.start.delay_and_earliest();
            row.push_bind(task.name).push_bind(&task.dedup_key).push_bind(&task.payload);
            row.push(format_args!("max({} + {delay}, {earliest})", STATEMENTS.now));
            if is_extended {
                row.push_bind(task.priority.unwrap_or(OWN_PRIORITY)).push_bind(&task.limit_key);
            }
        });
        insert.push(on_conflict(Duplicate::Skip)).push(" RETURNING id");
        Box::pin(async move {
            let stream = connection.fetch_many(insert.build().persistent(false));
            Reply::ids(&replies(stream, SqliteQueryResult::rows_affected, cell).await?)
        })
    }
}
