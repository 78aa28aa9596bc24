//! Running one statement on a connection to any of the databases.

use sqlx::{AssertSqlSafe, Row as _};

use super::Dialect;
use crate::error::Result;

/// SQL with `$1`-style parameters. Its text holds only our own words and integers: anything that
/// a user wrote is bound.
#[derive(Clone)]
pub(crate) struct Statement<'a> {
    text: String,
    arguments: Vec<Argument<'a>>,
    cached: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Argument<'a> {
    Int(i64),
    Text(Option<&'a str>),
}

impl From<i64> for Argument<'_> {
    fn from(int: i64) -> Self {
        Self::Int(int)
    }
}

impl<'a> From<&'a str> for Argument<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(Some(text))
    }
}

impl<'a> From<Option<&'a str>> for Argument<'a> {
    fn from(text: Option<&'a str>) -> Self {
        Self::Text(text)
    }
}

pub(crate) fn sql<'a>(text: impl Into<String>) -> Statement<'a> {
    Statement { text: text.into(), arguments: Vec::new(), cached: true }
}

impl<'a> Statement<'a> {
    pub(crate) fn bind(mut self, argument: impl Into<Argument<'a>>) -> Self {
        self.arguments.push(argument.into());
        self
    }

    /// Plans it anew each time. A plan kept from when the task table was empty would scan all of
    /// it after a burst.
    pub(crate) fn uncached(self) -> Self {
        Self { cached: false, ..self }
    }

    /// MySQL's parameters have no numbers, so each use of one is bound again.
    fn positional(self) -> Self {
        let mut pieces = self.text.split('$');
        let mut text = pieces.next().unwrap_or_default().to_owned();
        let mut arguments = Vec::new();
        for piece in pieces {
            let rest = piece.trim_start_matches(|c: char| c.is_ascii_digit());
            let number: usize = piece[..piece.len() - rest.len()].parse().expect("a parameter");
            arguments.push(self.arguments[number - 1]);
            text.extend(["?", rest]);
        }
        Self { text, arguments, cached: self.cached }
    }

    fn query<DB: sqlx::Database + sqlx::database::HasStatementCache>(
        self,
        dialect: Dialect,
    ) -> sqlx::query::Query<'a, DB, DB::Arguments>
    where
        i64: sqlx::Encode<'a, DB> + sqlx::Type<DB>,
        Option<&'a str>: sqlx::Encode<'a, DB> + sqlx::Type<DB>,
    {
        let Self { text, arguments, cached } =
            if dialect == Dialect::MySql { self.positional() } else { self };
        let query = sqlx::query(AssertSqlSafe(text)).persistent(cached);
        arguments.into_iter().fold(query, |query, argument| match argument {
            Argument::Int(int) => query.bind(int),
            Argument::Text(text) => query.bind(text),
        })
    }
}

#[allow(unreachable_pub, reason = "a sealed trait names it")]
pub enum Connection<'a> {
    #[cfg(feature = "sqlite")]
    Sqlite(&'a mut sqlx::SqliteConnection),
    #[cfg(feature = "postgres")]
    Postgres(&'a mut sqlx::PgConnection),
    #[cfg(feature = "mysql")]
    MySql(&'a mut sqlx::MySqlConnection),
}

pub(crate) enum Row {
    #[cfg(feature = "sqlite")]
    Sqlite(sqlx::sqlite::SqliteRow),
    #[cfg(feature = "postgres")]
    Postgres(sqlx::postgres::PgRow),
    #[cfg(feature = "mysql")]
    MySql(sqlx::mysql::MySqlRow),
}

/// The same expression for each variant of an enum that has one for every database.
macro_rules! each {
    ($value:expr, $inner:pat => $body:expr) => {
        match $value {
            #[cfg(feature = "sqlite")]
            Self::Sqlite($inner) => $body,
            #[cfg(feature = "postgres")]
            Self::Postgres($inner) => $body,
            #[cfg(feature = "mysql")]
            Self::MySql($inner) => $body,
        }
    };
}

/// `From` each database's own type for an enum that has a variant for every database.
macro_rules! wraps {
    ($wrapper:ty: $sqlite:ty, $postgres:ty, $mysql:ty) => {
        wraps!($wrapper, "sqlite", Sqlite, $sqlite);
        wraps!($wrapper, "postgres", Postgres, $postgres);
        wraps!($wrapper, "mysql", MySql, $mysql);
    };
    ($wrapper:ty, $feature:literal, $variant:ident, $inner:ty) => {
        #[cfg(feature = $feature)]
        impl<'a> From<$inner> for $wrapper {
            fn from(inner: $inner) -> Self {
                Self::$variant(inner)
            }
        }
    };
}

pub(super) use {each, wraps};

wraps!(Row: sqlx::sqlite::SqliteRow, sqlx::postgres::PgRow, sqlx::mysql::MySqlRow);
wraps!(Connection<'a>: &'a mut sqlx::SqliteConnection, &'a mut sqlx::PgConnection, &'a mut sqlx::MySqlConnection);

impl Connection<'_> {
    pub(crate) fn dialect(&self) -> Dialect {
        match self {
            #[cfg(feature = "sqlite")]
            Self::Sqlite(_) => Dialect::Sqlite,
            #[cfg(feature = "postgres")]
            Self::Postgres(_) => Dialect::Postgres,
            #[cfg(feature = "mysql")]
            Self::MySql(_) => Dialect::MySql,
        }
    }

    pub(crate) async fn fetch(&mut self, statement: Statement<'_>) -> Result<Vec<Row>> {
        let dialect = self.dialect();
        each!(self, connection => {
            let rows = statement.query(dialect).fetch_all(&mut **connection).await?;
            Ok(rows.into_iter().map(Row::from).collect())
        })
    }

    /// Returns how many rows it matched.
    pub(crate) async fn change(&mut self, statement: Statement<'_>) -> Result<u64> {
        let dialect = self.dialect();
        each!(self, connection => {
            Ok(statement.query(dialect).execute(&mut **connection).await?.rows_affected())
        })
    }

    /// Runs any number of statements that have no parameters.
    pub(crate) async fn script(&mut self, script: &'static str) -> Result<()> {
        each!(self, connection => {
            sqlx::Executor::execute(&mut **connection, sqlx::raw_sql(script)).await?;
        });
        Ok(())
    }
}

impl Row {
    pub(crate) fn nullable_int(&self, column: usize) -> Result<Option<i64>> {
        Ok(each!(self, row => row.try_get_unchecked(column))?)
    }

    /// Zero for `NULL`.
    pub(crate) fn int(&self, column: usize) -> Result<i64> {
        Ok(self.nullable_int(column)?.unwrap_or_default())
    }

    /// Empty for `NULL`. Bad UTF-8 in one row must not fail the batch that holds it.
    pub(crate) fn text(&self, column: usize) -> Result<String> {
        let bytes: Option<&[u8]> = each!(self, row => row.try_get_unchecked(column))?;
        Ok(String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned())
    }
}
