//! Putting values into statements, and taking them out of replies.

use std::marker::PhantomData;
use std::panic::AssertUnwindSafe;

use futures_util::{FutureExt, Stream, TryStreamExt};
use sqlx::Either;

use super::Dialect;
use crate::driver::template::with_columns;
use crate::model::{Result, StoreError};

#[derive(Clone, Copy)]
pub(crate) enum Value<'a> {
    Int(i64),
    NullableInt(Option<i64>),
    /// For `IN (…)`. Never empty.
    Ints(&'a [i64]),
    Text(&'a str),
    /// For `IN (…)`. Never empty.
    Texts(&'a [&'a str]),
    /// A piece of our own SQL.
    Sql(&'a str),
}

/// Statements that are sent together.
pub(crate) struct Script<DB> {
    text: String,
    /// For each part that was added, how many statements it has.
    parts: Vec<usize>,
    pub(super) is_migrated: bool,
    dialect: PhantomData<fn() -> DB>,
}

impl<DB: Dialect> Script<DB> {
    pub(crate) fn new() -> Self {
        Self { text: String::new(), parts: Vec::new(), is_migrated: false, dialect: PhantomData }
    }

    /// For statements that have fragments; see [`with_columns`].
    pub(super) fn on_tables(is_migrated: bool) -> Self {
        Self { is_migrated, ..Self::new() }
    }

    /// Adds one part, whose statements each end with a semicolon. It has no others.
    pub(crate) fn then(mut self, statements: &str, values: &[(&str, Value<'_>)]) -> Self {
        let statements = with_columns(statements, self.is_migrated);
        let mut rest = &*statements;
        while let Some((before, after)) = rest.split_once('{') {
            let (name, after) = after.split_once('}').expect("our own statement");
            let value = values.iter().find(|(known, _)| *known == name).map(|(_, value)| value);
            self.text += before;
            self.text += &match value {
                Some(Value::Int(int) | Value::NullableInt(Some(int))) => int.to_string(),
                Some(Value::NullableInt(None)) => "NULL".to_owned(),
                Some(Value::Ints(ints)) => {
                    Vec::from_iter(ints.iter().map(i64::to_string)).join(", ")
                }
                Some(Value::Text(text)) => literal::<DB>(text),
                Some(Value::Texts(texts)) => {
                    Vec::from_iter(texts.iter().map(|text| literal::<DB>(text))).join(", ")
                }
                Some(Value::Sql(sql)) => (*sql).to_owned(),
                None if name == "now" => DB::SQL.now.to_owned(),
                None if name == "new_task_id" => DB::SQL.new_task_id.to_owned(),
                None if name == "is_free" => DB::SQL.is_free.to_owned(),
                None => unreachable!("our own statement needs `{name}`"),
            };
            rest = after;
        }
        self.text += rest;
        self.parts.push(statements.matches(';').count());
        self
    }

    pub(super) fn empty_replies(&self) -> Vec<Reply> {
        self.parts.iter().map(|_| Reply::default()).collect()
    }

    /// Returns a reply for each part: that of its last statement.
    pub(crate) async fn run(&self, connection: &mut DB::Connection) -> Result<Vec<Reply>> {
        self.run_between(["", ""], connection).await
    }

    pub(super) async fn run_between(
        &self,
        [before, after]: [&str; 2],
        connection: &mut DB::Connection,
    ) -> Result<Vec<Reply>> {
        let replies = DB::run(connection, [before, &self.text, after].concat()).await?;
        let (skipped, trailing) = (before.matches(';').count(), after.matches(';').count());
        let expected = skipped + self.parts.iter().sum::<usize>() + trailing;
        if replies.len() != expected {
            return Err(StoreError::bad_reply(format_args!(
                "{} results for {expected} statements",
                replies.len()
            )));
        }
        let mut replies = replies.into_iter().skip(skipped);
        Ok(self
            .parts
            .iter()
            .map(|&count| replies.by_ref().take(count).last().unwrap_or_default())
            .collect())
    }
}

/// Plain text stays legible in the server's log.
pub(crate) fn literal<DB: Dialect>(text: &str) -> String {
    let is_plain =
        text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b" _-.,:".contains(&byte));
    if is_plain { format!("'{text}'") } else { DB::quote(text) }
}

#[derive(Default)]
#[allow(unreachable_pub, reason = "a sealed trait names it")]
pub struct Reply {
    pub(crate) rows: Vec<Row>,
    /// How many rows the statement matched.
    pub(crate) changed: u64,
}

pub(crate) struct Row(Vec<Option<String>>);

impl Reply {
    /// The first value of the first row, unless there is no row or it is `NULL`.
    pub(crate) fn first_int(&self) -> Result<Option<i64>> {
        self.rows.first().map_or(Ok(None), |row| row.nullable_int(0))
    }

    /// The first value of every row.
    #[cfg(any(feature = "postgres", feature = "sqlite"))]
    pub(crate) fn ids(replies: &[Self]) -> Result<Vec<i64>> {
        replies.iter().flat_map(|reply| &reply.rows).map(|row| row.int(0)).collect()
    }

    pub(crate) fn int(&self) -> Result<i64> {
        self.rows.first().ok_or_else(|| StoreError::bad_reply("no row"))?.int(0)
    }
}

impl Row {
    fn cell(&self, column: usize) -> Result<Option<&str>> {
        Ok(self.0.get(column).ok_or_else(|| StoreError::bad_reply("a short row"))?.as_deref())
    }

    pub(crate) fn nullable_int(&self, column: usize) -> Result<Option<i64>> {
        let parsed = self.cell(column)?.map(str::parse).transpose();
        parsed.map_err(|_| StoreError::bad_reply("text in place of a number"))
    }

    /// Zero for `NULL`.
    pub(crate) fn int(&self, column: usize) -> Result<i64> {
        Ok(self.nullable_int(column)?.unwrap_or_default())
    }

    /// A count, or the most that fits.
    pub(crate) fn count(&self, column: usize) -> Result<u32> {
        Ok(self.int(column)?.try_into().unwrap_or(u32::MAX))
    }

    pub(crate) fn nullable_text(&self, column: usize) -> Result<Option<String>> {
        Ok(self.cell(column)?.map(str::to_owned))
    }

    /// Empty for `NULL`.
    pub(crate) fn text(&self, column: usize) -> Result<String> {
        Ok(self.cell(column)?.unwrap_or_default().to_owned())
    }
}

/// Gathers what sqlx streams for a script. It panics at some replies that it does not expect.
pub(crate) async fn replies<Q, R: sqlx::Row>(
    stream: impl Stream<Item = sqlx::Result<Either<Q, R>>>,
    changed: fn(&Q) -> u64,
    cell: fn(&R, usize) -> sqlx::Result<Option<String>>,
) -> Result<Vec<Reply>> {
    let (mut replies, mut rows) = (Vec::new(), Vec::new());
    let gather = async {
        let mut stream = std::pin::pin!(stream);
        while let Some(item) = stream.try_next().await? {
            match item {
                Either::Left(end) => {
                    replies.push(Reply { rows: std::mem::take(&mut rows), changed: changed(&end) })
                }
                Either::Right(row) => rows.push(Row((0..row.len())
                    .map(|at| cell(&row, at))
                    .collect::<sqlx::Result<_>>()?)),
            }
        }
        Ok(replies)
    };
    let gathered = AssertUnwindSafe(gather).catch_unwind().await;
    gathered.unwrap_or_else(|_| Err(StoreError::bad_reply("one that the driver cannot read")))
}
