//! Enqueueing by one statement with one text parameter, which any library can run.
//!
//! These need no driver of ours, so they are here whichever features are on.

use std::fmt;

use serde_json::json;

use crate::model::{NewTask, Result, StoreError};

const POSTGRES: &str = "\
INSERT INTO async_exec_task (name, dedup_key, payload, due_at)
SELECT name, dedup_key, payload,
       greatest((date_part('epoch', statement_timestamp()) * 1000000)::bigint + delay, earliest)
FROM json_to_record($1::text::json)
     AS given (name text, dedup_key text, payload text, delay bigint, earliest bigint)
ON CONFLICT (name, dedup_key) WHERE dedup_key IS NOT NULL DO NOTHING";

const SQLITE: &str = "\
INSERT INTO async_exec_task (name, dedup_key, payload, due_at)
SELECT json_extract(given, '$.name'), json_extract(given, '$.dedup_key'), json_extract(given, '$.payload'),
       max(CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000
           + json_extract(given, '$.delay'), json_extract(given, '$.earliest'))
FROM (SELECT ? AS given) WHERE true
ON CONFLICT (name, dedup_key) WHERE dedup_key IS NOT NULL DO NOTHING";

/// Its parameter is the delay and the earliest time in 20 characters each, the name in hexadecimal,
/// a space and the payload. MySQL's and MariaDB's JSON functions do not treat all text alike.
const MYSQL: &str = "\
INSERT INTO async_exec_task (name, payload, due_at)
SELECT UNHEX(SUBSTRING_INDEX(SUBSTRING(given, 41), ' ', 1)), SUBSTRING(given, LOCATE(' ', given) + 1),
       GREATEST(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) + CAST(LEFT(given, 20) AS SIGNED),
                CAST(SUBSTRING(given, 21, 20) AS SIGNED))
FROM (SELECT ? AS given) AS parameter";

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
        let NewTask { name, payload, dedup_key, start } = task;
        let (delay, earliest) = start.delay_and_earliest();
        let as_json = |sql| {
            let given = json!({
                "name": name, "dedup_key": dedup_key, "payload": payload,
                "delay": delay, "earliest": earliest,
            });
            Ok(Self { sql, parameter: given.to_string() })
        };
        match dialect {
            Dialect::Postgres => as_json(POSTGRES),
            Dialect::Sqlite => as_json(SQLITE),
            Dialect::MySql if dedup_key.is_some() => Err(StoreError::refused(format_args!(
                "durable task `{name}` has a `dedup_key`, which one statement of MySQL cannot check \
                 without holding up every other enqueue; use `enqueue` or `enqueue_in`"
            ))),
            Dialect::MySql => {
                let parameter = format!("{delay:020}{earliest:020}{} {payload}", hex::encode(name));
                Ok(Self { sql: MYSQL, parameter })
            }
        }
    }

    /// Its text, which holds nothing of the call and so can be prepared once.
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
