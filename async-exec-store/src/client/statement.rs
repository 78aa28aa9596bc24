//! Enqueueing by one statement with one text parameter, which any library can run.

use std::fmt;

use crate::model::{NewTask, statements};

/// The database for which a [`Statement`] is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dialect {
    /// The parameter is `$1`.
    Postgres,
    /// This dialect also covers MariaDB. The parameter is `?`.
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
    pub(crate) fn new(task: &NewTask, dialect: Dialect) -> Self {
        let sql = match (dialect, &task.dedup_key) {
            (Dialect::Postgres, None) => statements::POSTGRES,
            (Dialect::Postgres, Some(_)) => statements::POSTGRES_WITH_KEY,
            (Dialect::MySql, None) => statements::MYSQL,
            (Dialect::MySql, Some(_)) => statements::MYSQL_WITH_KEY,
            (Dialect::Sqlite, _) => statements::SQLITE,
        };
        Self { sql, parameter: serde_json::to_string(&[task]).expect("it is all text and numbers") }
    }

    /// Returns the SQL text, which holds no value of the call, and is one of a few that can be prepared once.
    pub fn sql(&self) -> &'static str {
        self.sql
    }

    /// Returns the text to bind to the statement's one parameter. Its form may change with the statement's.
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
