//! Enqueueing by one statement with one text parameter, which any library can run.
//!
//! These need no driver of ours, so they are here whichever features are on.

use std::fmt;
use std::sync::LazyLock;

use serde_json::json;

use super::template::{OWN_PRIORITY, on_conflict, with_columns};
use crate::model::{Duplicate, NewTask, Result, StoreError};

const POSTGRES: &str = "\
INSERT INTO async_exec_task AS twin (name, dedup_key, payload, due_at[[, priority, limit_key]])
SELECT name, dedup_key, payload,
       greatest((date_part('epoch', statement_timestamp()) * 1000000)::bigint + delay, earliest)[[,
       priority, limit_key]]
FROM json_to_record($1::text::json) AS given (
    name text, dedup_key text, payload text, delay bigint, earliest bigint, priority int, limit_key text)";

const SQLITE: &str = "\
INSERT INTO async_exec_task AS twin (name, dedup_key, payload, due_at[[, priority, limit_key]])
SELECT json_extract(given, '$.name'), json_extract(given, '$.dedup_key'), json_extract(given, '$.payload'),
       max(CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000
           + json_extract(given, '$.delay'), json_extract(given, '$.earliest'))[[,
       json_extract(given, '$.priority'), json_extract(given, '$.limit_key')]]
FROM (SELECT ? AS given) WHERE true";

/// Its parameter is the delay, the earliest time and the priority in 20 characters each, the name
/// and the limit key in hexadecimal around a colon, a space and the payload. MySQL's and MariaDB's
/// JSON functions do not treat all text alike. Without the cast, MySQL silently cuts it to 64 KiB.
const MYSQL: &str = "\
INSERT INTO async_exec_task (name, payload, due_at[[, priority, limit_key]])
SELECT UNHEX(SUBSTRING_INDEX(SUBSTRING(given, 61), ':', 1)), SUBSTRING(given, LOCATE(' ', given) + 1),
       GREATEST(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) + CAST(LEFT(given, 20) AS SIGNED),
                CAST(SUBSTRING(given, 21, 20) AS SIGNED))[[,
       CAST(SUBSTRING(given, 41, 20) AS SIGNED),
       UNHEX(SUBSTRING_INDEX(SUBSTRING_INDEX(given, ' ', 1), ':', -1))]]
FROM (SELECT CAST(? AS CHAR(1100000)) AS given) AS parameter";

/// Whether it has the second migration's columns, and what it does about a twin.
const VARIANTS: [(bool, Duplicate); 4] = [
    (false, Duplicate::Skip),
    (true, Duplicate::Skip),
    (true, Duplicate::RunAgain),
    (true, Duplicate::Replace),
];

fn text(dialect: Dialect, task: &NewTask) -> &'static str {
    static TEXTS: LazyLock<[[String; 3]; 4]> = LazyLock::new(|| {
        VARIANTS.map(|(is_extended, rule)| {
            let upsert = |insert| with_columns(insert, is_extended) + &on_conflict(rule);
            [upsert(POSTGRES), with_columns(MYSQL, is_extended), upsert(SQLITE)]
        })
    });
    let variant =
        VARIANTS.iter().position(|&known| known == (task.is_extended(), task.on_duplicate));
    let [postgres, mysql, sqlite] = &TEXTS[variant.expect("merging is an extension")];
    match dialect {
        Dialect::Postgres => postgres,
        Dialect::MySql => mysql,
        Dialect::Sqlite => sqlite,
    }
}

/// The database for which a [`Statement`] is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dialect {
    /// The parameter is `$1`.
    Postgres,
    /// And MariaDB. The parameter is `?`.
    MySql,
    /// The parameter is `?`.
    Sqlite,
}

/// Stores one durable task. From [`DurableCall::statement`](crate::DurableCall::statement).
#[derive(Clone)]
#[must_use = "nothing is stored until it is run"]
pub struct Statement {
    sql: &'static str,
    parameter: String,
}

impl Statement {
    pub(crate) fn new(task: &NewTask, dialect: Dialect) -> Result<Self> {
        let NewTask { name, payload, dedup_key, start, priority, limit_key, .. } = task;
        let ((delay, earliest), priority) =
            (start.delay_and_earliest(), priority.unwrap_or(OWN_PRIORITY));
        let parameter = match dialect {
            Dialect::Postgres | Dialect::Sqlite => json!({
                "name": name, "dedup_key": dedup_key, "payload": payload, "delay": delay,
                "earliest": earliest, "priority": priority, "limit_key": limit_key,
            })
            .to_string(),
            Dialect::MySql if dedup_key.is_some() => {
                return Err(StoreError::refused(format_args!(
                    "durable task `{name}` has a `dedup_key`, which one statement of MySQL cannot \
                     check without holding up every other enqueue; use `enqueue` or `enqueue_in`"
                )));
            }
            Dialect::MySql => {
                let [name, limit_key] = [*name, limit_key].map(hex::encode);
                format!("{delay:020}{earliest:020}{priority:020}{name}:{limit_key} {payload}")
            }
        };
        Ok(Self { sql: text(dialect, task), parameter })
    }

    /// Its text, which holds no value of the call, and is one of a few that can be prepared once.
    pub fn sql(&self) -> &'static str {
        self.sql
    }

    /// The text to bind to its one parameter. Its form may change with the statement's.
    pub fn parameter(&self) -> &str {
        &self.parameter
    }
}

/// Leaves the parameter out, since arguments may be private.
impl fmt::Debug for Statement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Statement").field("sql", &self.sql).finish_non_exhaustive()
    }
}
