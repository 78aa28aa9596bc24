//! MySQL and MariaDB.
//!
//! An `UPDATE` cannot skip locked rows here, so each is joined to a `SELECT` that can. The indexes
//! are forced, since on any other path InnoDB would lock the rows that it passes.

use std::time::UNIX_EPOCH;

use sqlx::mysql::MySqlQueryResult;
use sqlx::{AssertSqlSafe, Executor, MySql, MySqlConnection, QueryBuilder, Row};

use super::sql::Value::{Int, Text};
use super::sql::{Dialect, Reply, Script, Statements, VERSION, literal, replies};
use super::template::{OWN_PRIORITY, merge, with_columns};
use super::{Answer, Migration};
use crate::model::{ErrorKind, MAX_KEY, NewTask, Result, StoreError, check_format};

const OWN_TRANSACTION: [&str; 2] = [
    "SET time_zone = '+00:00', autocommit = 1, innodb_lock_wait_timeout = 2, lock_wait_timeout = 2,
         sql_safe_updates = 0, sql_select_limit = 18446744073709551615;
     SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
     START TRANSACTION;",
    "COMMIT AND NO CHAIN NO RELEASE;",
];

const INSERT: &str = "
    INSERT INTO async_exec_task (name, payload, [[priority, limit_key,]] due_at)
    VALUES (?, ?, [[?, ?,]] GREATEST(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) + ?, ?))";
/// A task with a key takes three steps, so that the caller's transaction locks nothing but that key.
///
/// An `INSERT` that is refused for its key leaves the end of the table locked. So the row goes in as
/// one that only awaits pruning, and takes its key by an `UPDATE`. Checking the key can still lock
/// the gaps on both sides of it in the index, where other tasks' keys go, and their `NULL`s when
/// they end. So the row first has a placeholder right above the key, and then one right below.
/// Their index entries stay until the commit, and leave those gaps empty.
const INSERT_WITH_PLACEHOLDER: &str = "
    INSERT INTO async_exec_task (name, payload, [[priority, limit_key,]] dedup_key, state, due_at)
    VALUES (?, ?, [[?, ?,]] ?, 'done', 0)";
const SET_KEY: &str = "
    UPDATE async_exec_task SET dedup_key = NULLIF(UNHEX({below}), '') WHERE id = {id};
    UPDATE async_exec_task
    SET dedup_key = {key}, state = 'ready', due_at = GREATEST({now} + {delay}, {earliest})
    WHERE id = {id};";
const DELETE_DUPLICATE: &str = "DELETE FROM async_exec_task WHERE id = {id};";

const INSERT_MANY: &str =
    "INSERT INTO async_exec_task (name, dedup_key, payload, due_at[[, priority, limit_key]]) ";

const STATEMENTS: Statements = Statements {
    now: "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3))",
    write: OWN_TRANSACTION,
    read: OWN_TRANSACTION,
    is_idle: "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;",
    begin: "START TRANSACTION;",
    wait_briefly: "SET innodb_lock_wait_timeout = 1;",
    commit: "COMMIT AND NO CHAIN NO RELEASE;",
    after_begin: Some("SAVEPOINT async_exec_began;"),
    before_commit: Some("RELEASE SAVEPOINT async_exec_began;"),

    migrations: &[
        Migration {
            file: "mysql/0001_locks_and_tasks.sql",
            sql: include_str!("../../migrations/mysql/0001_locks_and_tasks.sql"),
        },
        Migration {
            file: "mysql/0002_control_and_history.sql",
            sql: include_str!("../../migrations/mysql/0002_control_and_history.sql"),
        },
    ],
    // While a migration waits for a table, so does everyone else.
    begin_migration: "
        SET autocommit = 1, lock_wait_timeout = 1;
        SELECT GET_LOCK('async_exec_migrate', 600);",
    has_table: "
        SELECT COUNT(*) FROM information_schema.tables
        WHERE table_schema = DATABASE() AND table_name = {name};",
    warnings: None,

    read_lock: "
        SELECT {now}, s.locked_by, TIMESTAMPDIFF(MICROSECOND, '1970-01-01', s.lock_until),
               l.revision, l.first_seen, l.finished_at, l.ticks, {jobs}
        FROM shedlock s, async_exec_lock l
        WHERE s.name = {name} AND l.name = {name};",
    create_lock: "
        INSERT INTO shedlock (name, lock_until, locked_at, locked_by)
        VALUES ({name}, UTC_TIMESTAMP(3), UTC_TIMESTAMP(3), 'async-exec:')
        ON DUPLICATE KEY UPDATE name = name;
        INSERT INTO async_exec_lock (name, first_seen, ticks) VALUES ({name}, {now}, '')
        ON DUPLICATE KEY UPDATE name = name;",
    take_lock: "
        SELECT COUNT(*) INTO @is_free FROM async_exec_lock l STRAIGHT_JOIN shedlock s
        WHERE l.name = {name} AND s.name = {name} FOR UPDATE SKIP LOCKED;
        UPDATE async_exec_lock l STRAIGHT_JOIN shedlock s
        SET l.ticks = {ticks} {set_jobs}, l.revision = l.revision + 1, s.locked_by = {token},
            s.locked_at = UTC_TIMESTAMP(3),
            s.lock_until = TIMESTAMPADD(MICROSECOND, {lease}, UTC_TIMESTAMP(3))
        WHERE @is_free AND l.name = {name} AND l.revision = {revision}
          AND s.name = {name} AND COALESCE(s.locked_by, '') = {holder}
          AND (s.lock_until IS NULL OR s.lock_until <= UTC_TIMESTAMP(3));",
    note_ticks: "
        SELECT COUNT(*) INTO @is_free FROM async_exec_lock WHERE name = {name} FOR UPDATE SKIP LOCKED;
        UPDATE async_exec_lock SET ticks = {ticks} {set_jobs}, revision = revision + 1
        WHERE @is_free AND name = {name} AND revision = {revision};",
    renew_lock: "
        SELECT COUNT(*) INTO @is_free FROM shedlock WHERE name = {name} FOR UPDATE SKIP LOCKED;
        UPDATE shedlock SET lock_until = TIMESTAMPADD(MICROSECOND, {lease}, UTC_TIMESTAMP(3))
        WHERE @is_free AND name = {name} AND locked_by = {token} AND lock_until > UTC_TIMESTAMP(3);",
    release_lock: "
        SELECT COUNT(*) INTO @is_free FROM async_exec_lock l STRAIGHT_JOIN shedlock s
        WHERE l.name = {name} AND s.name = {name} FOR UPDATE SKIP LOCKED;
        UPDATE async_exec_lock l STRAIGHT_JOIN shedlock s
        SET l.finished_at = {now}, l.revision = l.revision + 1,
            s.lock_until = GREATEST(TIMESTAMPADD(MICROSECOND, {at_least}, s.locked_at), UTC_TIMESTAMP(3))
        WHERE @is_free AND l.name = {name} AND s.name = {name} AND s.locked_by = {token};",
    beat: "
        INSERT INTO async_exec_replica (id, seen_at, alive_until, heard_at, listed_until)
        VALUES ({id}, {seen_at}, {alive_until}, {now}, {now} + {listed_for})
        ON DUPLICATE KEY UPDATE seen_at = {seen_at}, alive_until = {alive_until},
            heard_at = {now}, listed_until = {now} + {listed_for};",
    pause: "
        INSERT INTO async_exec_pause (kind, name, paused_at) VALUES ({kind}, {name}, {now})
        ON DUPLICATE KEY UPDATE paused_at = {now}, resumed_at = NULL;",

    // A read past the snapshot has to lock. This one locks the key, and leaves the row free.
    find_twin: "
        SELECT id FROM async_exec_task FORCE INDEX (async_exec_task_dedup)
        WHERE dedup_key = {key} AND name = {name} LOCK IN SHARE MODE;",
    by_index: "",
    // Each `GROUP BY` takes one step down its index for each group, however many tasks that has.
    name_heads: "
        SELECT name, MIN(due_at) FROM async_exec_task FORCE INDEX (async_exec_task_queue)
        WHERE state = {state} GROUP BY state, name;",
    queue_heads: "
        SELECT name, MIN(due_at), priority, 0 FROM async_exec_task FORCE INDEX (async_exec_task_lane)
        WHERE state = {state} AND limit_key = '' GROUP BY state, name, priority
        UNION ALL
        SELECT name, first.due_at, last.priority, 1
        FROM (SELECT name, priority, MAX(limit_key) AS limit_key
              FROM async_exec_task FORCE INDEX (async_exec_task_lane)
              WHERE state = {state} GROUP BY state, name, priority LIMIT 1000000) AS last
        JOIN (SELECT name, MIN(due_at) AS due_at FROM async_exec_task FORCE INDEX (async_exec_task_queue)
              WHERE state = {state} GROUP BY state, name LIMIT 1000000) AS first USING (name)
        WHERE last.limit_key <> '';",
    queue_head: "
        SELECT due_at, id, claim FROM async_exec_task FORCE INDEX (async_exec_task_[[lane]][[!queue]])
        WHERE state = {state} AND name = {name} [[AND priority = {priority} AND limit_key = '']]
          AND (due_at > {from_due_at} OR (due_at = {from_due_at} AND id >= {from_id}))
        ORDER BY due_at, id LIMIT 1;",
    // Committed before the payloads are sent, which a frozen worker would not read.
    claim: "
        SET @until = {now} + {lease};
        UPDATE (SELECT id, due_at FROM async_exec_task FORCE INDEX (async_exec_task_[[lane]][[!queue]])
                WHERE state = {state} AND name = {name} [[AND priority = {priority} AND limit_key = '']]
                  AND due_at <= @until - {lease}
                  AND (due_at > {from_due_at} OR (due_at = {from_due_at} AND id >= {from_id}))
                  AND ({sign} > 0 OR claim IS NULL)
                ORDER BY due_at, id LIMIT {limit} FOR UPDATE SKIP LOCKED) AS free
        STRAIGHT_JOIN async_exec_task t FORCE INDEX (PRIMARY) ON t.id = free.id
        SET t.state = 'running', t.claim = {sign} * ({token_base} + t.id), t.due_at = @until
            [[, t.came_due_at = free.due_at, t.started_at = @until - {lease}]];
        COMMIT AND NO CHAIN NO RELEASE;
        SELECT id, claim, payload, attempts, crashes, [[came_due_at, started_at - came_due_at]][[!id, 0]]
        FROM async_exec_task FORCE INDEX (async_exec_task_age)
        WHERE state = 'running' AND due_at = @until AND abs(claim) = {token_base} + id;",
    held: "
        SELECT id, claim, due_at FROM async_exec_task FORCE INDEX (PRIMARY)
        WHERE id IN ({ids}) AND abs(claim) IN ({tokens});",
    renew: "
        UPDATE (SELECT id FROM async_exec_task FORCE INDEX (PRIMARY)
                WHERE id IN ({ids}) AND abs(claim) IN ({tokens}) LIMIT {batch} FOR UPDATE SKIP LOCKED) AS free
        STRAIGHT_JOIN async_exec_task t FORCE INDEX (PRIMARY) ON t.id = free.id
        SET t.due_at = {now} + {lease},
            t.claim = CASE WHEN t.id IN ({begun}) THEN abs(t.claim) ELSE t.claim END;",
    // A transaction can have a task's key locked without its row.
    succeed: "
        UPDATE (SELECT id AS free_id FROM async_exec_task r FORCE INDEX (PRIMARY)
                WHERE id IN ({ids}) AND abs(claim) IN ({tokens}) [[AND next_payload IS NULL]]
                  AND (dedup_key IS NULL OR id = (
                    SELECT id FROM async_exec_task k FORCE INDEX (async_exec_task_dedup)
                    WHERE k.dedup_key = r.dedup_key AND k.name = r.name FOR UPDATE SKIP LOCKED))
                LIMIT {batch} FOR UPDATE SKIP LOCKED) AS free
        STRAIGHT_JOIN async_exec_task FORCE INDEX (PRIMARY) ON id = free_id
        SET state = 'done', due_at = {now}, claim = NULL, dedup_key = NULL[[, result = {results}]];",
    hand_back: "
        UPDATE (SELECT id AS free_id FROM async_exec_task FORCE INDEX (PRIMARY)
                WHERE id IN ({ids}) AND abs(claim) IN ({tokens}) LIMIT {batch} FOR UPDATE SKIP LOCKED) AS free
        STRAIGHT_JOIN async_exec_task FORCE INDEX (PRIMARY) ON id = free_id
        SET state = CASE [[WHEN cancelled_at IS NOT NULL THEN 'done']]
                         WHEN crashes >= {suspect_at} THEN 'suspect' ELSE 'ready' END,
            due_at = [[COALESCE(CASE WHEN cancelled_at IS NULL THEN came_due_at END, {now})]][[!{now}]],
            claim = NULL[[, limit_key = {limit_key}]];",
    rescue: "
        UPDATE (SELECT id, crashes + (COALESCE(claim, 1) > 0) AS crashes, claim, due_at
                FROM async_exec_task FORCE INDEX (async_exec_task_age)
                WHERE state = 'running' AND due_at < {now}
                ORDER BY due_at LIMIT {batch} FOR UPDATE SKIP LOCKED) AS free
        STRAIGHT_JOIN async_exec_task t FORCE INDEX (PRIMARY) ON t.id = free.id
        SET t.state = CASE [[WHEN t.cancelled_at IS NOT NULL THEN 'done']]
                           WHEN free.crashes >= {suspect_at} THEN 'suspect' ELSE 'ready' END,
            [[t.due_at = COALESCE(CASE WHEN t.cancelled_at IS NULL THEN t.came_due_at END, free.due_at),]]
            t.crashes = free.crashes, t.claim = CASE WHEN free.claim < 0 THEN 0 END;",
    prune: "
        DELETE t FROM (SELECT id FROM async_exec_task FORCE INDEX (async_exec_task_age)
                       WHERE state = {state} AND due_at <= {now} - {retention}
                       ORDER BY due_at LIMIT {batch} FOR UPDATE SKIP LOCKED) AS free
        STRAIGHT_JOIN async_exec_task t FORCE INDEX (PRIMARY) ON t.id = free.id;",

    is_free: "@is_free",
    hold_task: "
        SELECT COUNT(*) INTO @is_free FROM async_exec_task r FORCE INDEX (PRIMARY)
        WHERE id = {ids} AND abs(claim) = {tokens} AND (dedup_key IS NULL OR NOT {frees_key} OR id = (
            SELECT id FROM async_exec_task k FORCE INDEX (async_exec_task_dedup)
            WHERE k.dedup_key = r.dedup_key AND k.name = r.name FOR UPDATE SKIP LOCKED))
        FOR UPDATE SKIP LOCKED;",
    hold_limit: "
        SELECT COUNT(*) INTO @is_free FROM async_exec_limit WHERE name = {name} FOR UPDATE SKIP LOCKED;",
    hold_schedule: "
        SELECT COUNT(*) INTO @is_free FROM async_exec_schedule WHERE name = {name} AND revision = {seen}
        FOR UPDATE SKIP LOCKED;",
    insert_task: "{insert};",
    new_task_id: "LAST_INSERT_ID()",
    create_limit: "INSERT INTO async_exec_limit (name) VALUES ({name}) ON DUPLICATE KEY UPDATE name = name;",
    key_page: "
        SELECT limit_key, MIN(due_at), NULL, NULL FROM async_exec_task FORCE INDEX (async_exec_task_lane)
        WHERE state = {state} AND name = {name} AND priority = {priority} AND limit_key >= {from_key}
        GROUP BY state, name, priority, limit_key ORDER BY state, name, priority, limit_key LIMIT {page};",
    oldest_keys: "
        SELECT priority, limit_key FROM async_exec_task FORCE INDEX (async_exec_task_queue)
        WHERE state = {state} AND name = {name} AND due_at <= {now} ORDER BY due_at LIMIT {oldest};",
    candidates: "
        SELECT limit_key, due_at, id, claim FROM async_exec_task FORCE INDEX (async_exec_task_lane)
        WHERE state = {state} AND name = {name} AND priority = {priority}
          AND limit_key = {key} AND due_at <= {now}
        ORDER BY due_at, id LIMIT {count};",
    claim_ids: "
        UPDATE (SELECT id, due_at FROM async_exec_task FORCE INDEX (PRIMARY)
                WHERE {unchanged} AND id IN ({ids}) AND state = {state} AND due_at <= {now}
                LIMIT {batch} FOR UPDATE SKIP LOCKED) AS free
        STRAIGHT_JOIN async_exec_task t FORCE INDEX (PRIMARY) ON t.id = free.id
        SET t.state = 'running', t.claim = {sign} * ({token_base} + t.id), t.due_at = {now} + {lease},
            t.came_due_at = free.due_at, t.started_at = {now};",
};

impl Dialect for MySql {
    const SQL: &'static Statements = &STATEMENTS;

    fn quote(text: &str) -> String {
        format!("_utf8mb4 X'{}'", hex::encode(text))
    }

    fn run(connection: &mut MySqlConnection, script: String) -> Answer<'_, Vec<Reply>> {
        let stream = connection.fetch_many(sqlx::raw_sql(AssertSqlSafe(script)));
        // Bad UTF-8 in one row must not fail the batch that holds it.
        Box::pin(replies(stream, MySqlQueryResult::rows_affected, |row, column| {
            let bytes: Option<&[u8]> = row.try_get_unchecked(column)?;
            Ok(bytes.map(|bytes| String::from_utf8_lossy(bytes).into_owned()))
        }))
    }

    fn insert<'a>(
        connection: &'a mut MySqlConnection,
        task: &'a NewTask,
        _: bool,
    ) -> Answer<'a, Option<i64>> {
        Box::pin(insert(connection, task))
    }

    /// An `INSERT` with a known number of rows takes its ids in one piece.
    fn insert_many<'a>(
        connection: &'a mut MySqlConnection,
        tasks: &'a [&'a NewTask],
    ) -> Answer<'a, Vec<i64>> {
        let is_extended = tasks.iter().any(|task| task.is_extended());
        let mut insert = QueryBuilder::new(with_columns(INSERT_MANY, is_extended));
        insert.push_values(tasks, |mut row, task| {
            let (delay, earliest) = task.start.delay_and_earliest();
            row.push_bind(task.name).push_bind(&task.dedup_key).push_bind(&task.payload);
            row.push(format_args!("GREATEST({} + {delay}, {earliest})", STATEMENTS.now));
            if is_extended {
                row.push_bind(task.priority.unwrap_or(OWN_PRIORITY)).push_bind(&task.limit_key);
            }
        });
        Box::pin(async move {
            if tasks[0].dedup_key.is_some() {
                let insert = insert.push(" ON DUPLICATE KEY UPDATE id = id").build();
                return Ok(connection
                    .execute(insert.persistent(false))
                    .await
                    .map(|_| Vec::new())?);
            }
            let first =
                connection.execute(insert.build().persistent(false)).await?.last_insert_id();
            let first = i64::try_from(first).map_err(StoreError::bad_reply)?;
            let step = Script::<MySql>::new().then("SELECT @@auto_increment_increment;", &[]);
            let step = step.run(connection).await?[0].int()?;
            Ok((0..tasks.len() as i64).map(|index| first + index * step).collect())
        })
    }
}

async fn insert(connection: &mut MySqlConnection, task: &NewTask) -> Result<Option<i64>> {
    check_format(Script::<MySql>::new().then(VERSION, &[]).run(connection).await?[0].int()?)?;
    let (delay, earliest) = task.start.delay_and_earliest();
    let mut insert = async |query| {
        let id = connection.execute(query).await?.last_insert_id();
        i64::try_from(id).map_err(StoreError::bad_reply)
    };
    let query = |statement| {
        let statement = AssertSqlSafe(with_columns(statement, task.is_extended()));
        let query = sqlx::query(statement).bind(task.name).bind(&task.payload);
        match task.is_extended() {
            true => query.bind(task.priority.unwrap_or(OWN_PRIORITY)).bind(&task.limit_key),
            false => query,
        }
    };
    let Some(key) = &task.dedup_key else {
        return insert(query(INSERT).bind(delay).bind(earliest)).await.map(Some);
    };
    let [above, below] = placeholders(key.as_bytes());
    let id = insert(query(INSERT_WITH_PLACEHOLDER).bind(above)).await?;
    let below = hex::encode(below);
    let values = [
        ("id", Int(id)),
        ("below", Text(&below)),
        ("name", Text(task.name)),
        ("key", Text(key)),
        ("delay", Int(delay)),
        ("earliest", Int(earliest)),
    ];
    match Script::<MySql>::new().then(SET_KEY, &values).run(connection).await {
        Ok(replies) => Ok((replies[0].changed > 0).then_some(id)),
        Err(error) if error.kind() == ErrorKind::KeyTaken => {
            let script = Script::<MySql>::new().then(DELETE_DUPLICATE, &values);
            let replies = script.then(STATEMENTS.find_twin, &values).run(connection).await?;
            let twin = replies[1].first_int()?;
            if let Some((twin, assignments)) = twin.zip(merge(task.on_duplicate)) {
                merge_into(twin, assignments, task, connection).await?;
            }
            Ok(twin)
        }
        Err(error) => Err(error),
    }
}

/// The twin keeps its key meanwhile, since finding it has locked that.
async fn merge_into(
    twin: i64,
    assignments: &str,
    task: &NewTask,
    connection: &mut MySqlConnection,
) -> Result<()> {
    let (delay, earliest) = task.start.delay_and_earliest();
    let payloads = assignments.matches("excluded.payload").count();
    let assignments = assignments
        .replace("excluded.payload", "?")
        .replace("excluded.due_at", &format!("GREATEST({} + {delay}, {earliest})", STATEMENTS.now))
        .replace("excluded.priority", &task.priority.unwrap_or(OWN_PRIORITY).to_string())
        .replace("excluded.limit_key", &literal::<MySql>(&task.limit_key));
    let update = format!("UPDATE async_exec_task twin SET {assignments} WHERE id = {twin}");
    let update = sqlx::query(AssertSqlSafe(update)).persistent(false);
    connection.execute((0..payloads).fold(update, |update, _| update.bind(&task.payload))).await?;
    Ok(())
}

/// Bytes that sort right above and right below `key`, which has no 0x00 and no 0xFF. A later call's
/// are further out, and so not in the gaps that an earlier one has locked. Nothing is below "".
fn placeholders(key: &[u8]) -> [Vec<u8>; 2] {
    let nanos = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
    let rising = [&nanos.to_be_bytes()[..], &fastrand::u32(..).to_be_bytes()].concat();
    let falling = Vec::from_iter(rising.iter().map(|byte| !byte));
    let stem = &key[..key.len().min(MAX_KEY - 1 - rising.len())];
    let above = [stem, if stem == key { &[0x00] } else { &[0xFF] }, &rising].concat();
    let below = stem.split_last().map(|(last, rest)| [rest, &[last - 1, 0xFF], &falling].concat());
    [above, below.unwrap_or_default()]
}

#[cfg(test)]
mod tests {
    use super::{MAX_KEY, placeholders};

    #[test]
    fn placeholders_enclose_their_key_and_can_be_no_key_themselves() {
        for key in ["a", "\u{1}", "🦀", &"k".repeat(242), &"k".repeat(243), &"€".repeat(85)] {
            let [above, below] = placeholders(key.as_bytes());
            assert!(*below < *key.as_bytes() && *key.as_bytes() < *above, "{key}");
            for placeholder in [above, below] {
                assert!(placeholder.len() <= MAX_KEY);
                assert!(placeholder.contains(&0x00) || placeholder.contains(&0xFF));
            }
        }
    }
}
