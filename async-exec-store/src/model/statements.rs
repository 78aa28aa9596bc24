//! Enqueueing by one statement, whose one parameter is a JSON array of calls.
//!
//! These need no driver of ours, so they are here whichever features are on.

pub(crate) const POSTGRES: &str = "\
INSERT INTO async_exec_task (name, payload, priority, limit_key, search_key, parent_id, context, due_at, waits_for)
SELECT name, payload, priority, limit_key, search_key, parent_id, context, greatest(now + delay, run_at),
       CASE WHEN delay > 0 OR run_at > now THEN 'time' END
FROM json_to_recordset($1::text::json) AS given (
         name text, payload text, priority integer, limit_key text, search_key text, delay bigint, run_at bigint,
         parent_id bigint, context text),
     CAST(date_part('epoch', statement_timestamp()) * 1000000 AS bigint) AS now";

pub(crate) const POSTGRES_WITH_KEY: &str =
    "SELECT task FROM async_exec_enqueue($1::text::json) WHERE is_stored";

pub(crate) const MYSQL: &str = "\
INSERT INTO async_exec_task (name, payload, priority, limit_key, search_key, context, due_at, waits_for)
SELECT name, payload, priority, limit_key, search_key, context, GREATEST(now + delay, COALESCE(run_at, 0)),
       IF(delay > 0 OR run_at > now, 'time', NULL)
FROM JSON_TABLE(?, '$[*]' COLUMNS (
         name VARCHAR(255) CHARACTER SET utf8mb4 PATH '$.name',
         payload MEDIUMTEXT CHARACTER SET utf8mb4 PATH '$.payload',
         priority INTEGER PATH '$.priority', delay BIGINT PATH '$.delay', run_at BIGINT PATH '$.run_at',
         limit_key VARCHAR(255) CHARACTER SET utf8mb4 PATH '$.limit_key',
         context TEXT CHARACTER SET utf8mb4 PATH '$.context',
         search_key VARCHAR(255) CHARACTER SET utf8mb4 PATH '$.search_key')) AS given,
     (SELECT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) AS now) AS clock";

pub(crate) const MYSQL_WITH_KEY: &str = "CALL async_exec_enqueue(?)";

/// The test kit's time, or else null. The kit's connections hide `async_exec_schema` behind a temporary
/// table that has this column. On any other, the name falls through to the outer query.
macro_rules! sqlite_kit_time {
    () => {
        "(SELECT (SELECT kit_time FROM async_exec_schema) FROM (SELECT NULL AS kit_time))"
    };
}

/// The system's time in microseconds, in whole milliseconds.
macro_rules! sqlite_system_time {
    () => {
        "CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000"
    };
}

macro_rules! sqlite_now {
    () => {
        concat!(
            "coalesce(",
            $crate::model::statements::sqlite_kit_time!(),
            ", ",
            $crate::model::statements::sqlite_system_time!(),
            ")"
        )
    };
}
#[cfg(feature = "sqlite")]
pub(crate) use sqlite_now;
pub(crate) use {sqlite_kit_time, sqlite_system_time};

/// `last` is the later of the tasks that the call's key points to. A trigger points the key to a new one.
/// The system's clock counts whole milliseconds, so a delay is one longer.
macro_rules! sqlite { ($and_condition:literal) => { concat!("\
WITH given AS (
    SELECT json_extract(value, '$.name') AS name, json_extract(value, '$.payload') AS payload,
           json_extract(value, '$.priority') AS priority, json_extract(value, '$.limit_key') AS limit_key,
           json_extract(value, '$.search_key') AS search_key, json_extract(value, '$.dedup_key') AS dedup_key,
           json_extract(value, '$.on_duplicate') AS on_duplicate, json_extract(value, '$.is_own_key') AS is_own_key,
           json_extract(value, '$.parent_id') AS parent_id, json_extract(value, '$.context') AS context, now,
           max(now + json_extract(value, '$.delay') + tick * (json_extract(value, '$.delay') > 0),
               coalesce(json_extract(value, '$.run_at'), 0)) AS due_at
    FROM json_each(?), (SELECT ", sqlite_now!(), " AS now, 1000 * (", sqlite_kit_time!(), " IS NULL) AS tick)
)
INSERT INTO async_exec_task (id, name, payload, priority, limit_key, search_key, dedup_key, parent_id, context,
                             due_at, waits_for)
SELECT CASE WHEN last.state = 'ready' AND NOT last.has_steps THEN last.id END, given.name, given.payload, given.priority,
       given.limit_key, given.search_key, given.dedup_key, given.parent_id, given.context, given.due_at,
       CASE WHEN last.state = 'running' OR last.has_steps OR last.waits_for = 'task' THEN 'task'
            WHEN given.due_at > now THEN 'time' END
FROM given
LEFT JOIN async_exec_key k ON k.name = given.name AND k.dedup_key = given.dedup_key
LEFT JOIN async_exec_task last ON last.id = coalesce(k.next_id, k.task_id)
WHERE CASE WHEN last.id IS NULL THEN 1
           WHEN is_stopping AND is_own_key THEN 0
           WHEN on_duplicate = 'replace' THEN 1
           ELSE (last.state = 'running' OR last.has_steps) AND (on_duplicate = 'run_again' OR is_stopping) END", $and_condition, "
ON CONFLICT (id) DO UPDATE
SET payload = excluded.payload, priority = excluded.priority, limit_key = excluded.limit_key,
    search_key = excluded.search_key, due_at = excluded.due_at, waits_for = excluded.waits_for,
    context = excluded.context, attempts = 0, crashes = 0, misfits = 0, needs_slot = 0") }; }

pub(crate) const SQLITE: &str = sqlite!("");

/// Reading the version first would fail a transaction that has not written yet, if another writes in between.
#[cfg(feature = "sqlite")]
pub(crate) const SQLITE_IF_CURRENT: &str =
    concat!(sqlite!(" AND (SELECT max(version) FROM async_exec_schema) = 3"), " RETURNING id");
