//! Sending statements on one connection, and reading their replies.

use std::borrow::Cow;
use std::panic::AssertUnwindSafe;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use futures_util::stream::BoxStream;
use futures_util::{FutureExt, TryStreamExt};
use serde::Serialize;
use sqlx::Either;

use super::rows::{Cell, FromRow, Row};
use crate::backend::within;
use crate::model::{ErrorKind, NewTask, Result, ScheduleRow, StoreError, Usage};

/// The JSON of one statement's list is cut off after this, well within the smallest usual
/// `max_allowed_packet`. One item may be longer.
pub(super) const LIST_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(crate) enum Param<'a> {
    Int(Option<i64>),
    Text(Option<&'a str>),
}

impl From<i64> for Param<'_> {
    fn from(int: i64) -> Self {
        Self::Int(Some(int))
    }
}

impl From<usize> for Param<'_> {
    fn from(count: usize) -> Self {
        Self::Int(Some(count.try_into().unwrap_or(i64::MAX)))
    }
}

impl From<Option<i64>> for Param<'_> {
    fn from(int: Option<i64>) -> Self {
        Self::Int(int)
    }
}

impl<'a> From<&'a str> for Param<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(Some(text))
    }
}

impl<'a> From<&'a String> for Param<'a> {
    fn from(text: &'a String) -> Self {
        Self::Text(Some(text))
    }
}

impl<'a> From<&'a Option<String>> for Param<'a> {
    fn from(text: &'a Option<String>) -> Self {
        Self::Text(text.as_deref())
    }
}

/// The parameters of a statement, in order.
macro_rules! params {
    ($($param:expr),* $(,)?) => { &[$($crate::sql::wire::Param::from($param)),*] };
}
pub(super) use params;

/// The end of one statement's reply.
pub(crate) struct Summary {
    pub(crate) changed: u64,
    pub(crate) first_id: i64,
}

/// One of sqlx's drivers, without the many bounds that generic code would have to repeat.
pub(crate) trait Driver: sqlx::Database<Row: Row> {
    /// Without `params` the SQL is sent as text, and may be several statements.
    fn fetch<'c>(
        connection: &'c mut Self::Connection,
        sql: String,
        params: Option<&[Param<'_>]>,
        is_cached: bool,
    ) -> BoxStream<'c, sqlx::Result<Either<Summary, Self::Row>>>;
}

/// Implements [`Driver`]. The closure gives the first id that a statement has generated.
macro_rules! driver {
    ($database:ty, $row:ty, $first_id:expr) => {
        const _: () = {
            use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};
            use sqlx::{AssertSqlSafe, Either, Executor, Row as _};
            use $crate::sql::wire::{Driver, Param, Summary};

            type Row = $row;

            impl Driver for $database {
                fn fetch<'c>(
                    connection: &'c mut Self::Connection,
                    sql: String,
                    params: Option<&[Param<'_>]>,
                    is_cached: bool,
                ) -> BoxStream<'c, sqlx::Result<Either<Summary, Row>>> {
                    let stream = match params {
                        None => connection.fetch_many(sqlx::raw_sql(AssertSqlSafe(sql))),
                        Some(params) => {
                            let query = sqlx::query(AssertSqlSafe(sql)).persistent(is_cached);
                            connection.fetch_many(params.iter().fold(query, |query, param| {
                                match *param {
                                    Param::Int(int) => query.bind(int),
                                    Param::Text(text) => query.bind(text),
                                }
                            }))
                        }
                    };
                    let summary = |end: Self::QueryResult| Summary {
                        changed: end.rows_affected(),
                        first_id: $first_id(&end),
                    };
                    stream.map_ok(move |item| item.map_left(summary)).boxed()
                }
            }

            // The types differ between the databases, and between a column and an expression.
            impl $crate::sql::rows::Row for Row {
                fn int(&self, column: &str) -> sqlx::Result<Option<i64>> {
                    self.try_get_unchecked(column)
                }

                fn flag(&self, column: &str) -> sqlx::Result<bool> {
                    self.try_get_unchecked(column)
                }

                fn text(&self, column: &str) -> sqlx::Result<Option<String>> {
                    // Bad UTF-8 in one row must not fail the batch that holds it.
                    self.try_get_unchecked(column).or_else(|_| {
                        Ok(Some(
                            String::from_utf8_lossy(self.try_get_unchecked(column)?).into_owned(),
                        ))
                    })
                }
            }
        };
    };
}
pub(super) use driver;

/// What one statement returned.
pub(crate) struct ResultSet<DB: Driver> {
    rows: Vec<DB::Row>,
    /// The statement matched this many rows.
    pub(super) changed: usize,
    #[cfg_attr(not(feature = "mysql"), expect(dead_code, reason = "the others have `RETURNING`"))]
    pub(super) first_id: i64,
}

impl<DB: Driver> ResultSet<DB> {
    pub(super) fn all<T: FromRow>(&self) -> Result<Vec<T>> {
        self.rows.iter().map(T::from_row).collect()
    }

    pub(super) fn first<T: FromRow>(&self) -> Result<Option<T>> {
        self.rows.first().map(T::from_row).transpose()
    }

    pub(super) fn one<T: FromRow>(&self) -> Result<T> {
        self.first()?.ok_or_else(|| StoreError::bad_reply("no row"))
    }

    pub(super) fn column<T: Cell>(&self, name: &str) -> Result<Vec<T>> {
        self.rows.iter().map(|row| row.get(name)).collect()
    }

    /// Returns one column of the first row, unless there is no row or it is null.
    pub(super) fn value<T: Cell>(&self, name: &str) -> Result<Option<T>> {
        self.rows.first().map_or(Ok(None), |row| T::read(row, name))
    }
}

/// A connection, and how statements are to be sent on it.
pub(crate) struct Wire<'c, DB: Driver> {
    pub(super) connection: &'c mut DB::Connection,
    /// The server may be silent this long. A long reply may take longer, while its rows keep coming.
    pub(super) patience: Duration,
    /// If this is set, a statement whose text is fixed may stay prepared.
    pub(super) may_cache: bool,
    /// The longest request that the server takes.
    pub(super) most_bytes: usize,
    pub(super) last_answer: Option<&'c Mutex<Instant>>,
}

impl<'c, DB: Driver> Wire<'c, DB> {
    pub(crate) fn new(connection: &'c mut DB::Connection, patience: Duration) -> Self {
        Self { connection, patience, may_cache: false, most_bytes: usize::MAX, last_answer: None }
    }

    pub(crate) fn caching(self, may_cache: bool) -> Self {
        Self { may_cache, ..self }
    }

    /// Sends statements that have no parameters in one round trip, and returns a reply for each.
    pub(crate) async fn script(&mut self, sql: &str) -> Result<Vec<ResultSet<DB>>> {
        self.send(sql.to_owned(), None, false).await
    }

    /// Runs SQL of which only the last reply matters.
    pub(super) async fn ask(&mut self, sql: &str) -> Result<ResultSet<DB>> {
        self.script(sql).await?.pop().ok_or_else(|| StoreError::bad_reply("no result"))
    }

    pub(super) async fn query(
        &mut self,
        sql: impl Into<Cow<'static, str>>,
        params: &[Param<'_>],
    ) -> Result<ResultSet<DB>> {
        let sql = sql.into();
        let is_cached = self.may_cache && matches!(sql, Cow::Borrowed(_));
        self.bound(sql.into_owned(), params, is_cached).await
    }

    /// Runs a statement that is to stay prepared, though its text was put together.
    #[cfg(feature = "mysql")]
    pub(super) async fn query_prepared(
        &mut self,
        sql: String,
        params: &[Param<'_>],
    ) -> Result<ResultSet<DB>> {
        self.bound(sql, params, true).await
    }

    async fn bound(
        &mut self,
        sql: String,
        params: &[Param<'_>],
        is_cached: bool,
    ) -> Result<ResultSet<DB>> {
        let length = |param: &Param<'_>| match param {
            Param::Text(Some(text)) => text.len() + 16,
            _ => 16,
        };
        // The server would close the connection, which could not be told from an outage.
        if params.iter().map(length).sum::<usize>().max(sql.len()) >= self.most_bytes {
            let why = format!(
                "the request is longer than the server's `max_allowed_packet` of {}",
                self.most_bytes
            );
            return Err(StoreError::new(ErrorKind::TooLarge, why));
        }
        let replies = self.send(sql, Some(params), is_cached).await?;
        replies.into_iter().next().ok_or_else(|| StoreError::bad_reply("no result"))
    }

    /// Runs a statement whose first parameter is a JSON array, as often as it takes to send all `items`.
    pub(super) async fn for_list(
        &mut self,
        sql: impl Into<Cow<'static, str>>,
        items: &[impl Serialize],
        more: &[Param<'_>],
    ) -> Result<ResultSet<DB>> {
        let (sql, mut all) = (sql.into(), ResultSet { rows: Vec::new(), changed: 0, first_id: 0 });
        for json in json_arrays(items, LIST_BYTES.min(self.most_bytes / 2)) {
            let reply = self.query(sql.clone(), &[&[Param::from(&json)], more].concat()).await?;
            all.rows.extend(reply.rows);
            all.changed += reply.changed;
        }
        Ok(all)
    }

    async fn send(
        &mut self,
        sql: String,
        params: Option<&[Param<'_>]>,
        is_cached: bool,
    ) -> Result<Vec<ResultSet<DB>>> {
        let mut stream = DB::fetch(self.connection, sql, params, is_cached);
        let (patience, last_answer) = (self.patience, self.last_answer);
        let gather = async move {
            let (mut replies, mut rows) = (Vec::new(), Vec::new());
            while let Some(item) = within(patience, async { Ok(stream.try_next().await?) }).await? {
                if let Some(last_answer) = last_answer {
                    *last_answer.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
                }
                match item {
                    Either::Left(Summary { changed, first_id }) => {
                        let rows = std::mem::take(&mut rows);
                        replies.push(ResultSet { rows, changed: changed as usize, first_id });
                    }
                    Either::Right(row) => rows.push(row),
                }
            }
            Ok(replies)
        };
        // sqlx panics at some replies that it does not expect.
        let gathered = AssertUnwindSafe(gather).catch_unwind().await;
        gathered.unwrap_or_else(|_| Err(StoreError::bad_reply("one that the driver cannot read")))
    }
}

/// Returns the items as JSON arrays, each of up to `bytes` or else of one item.
pub(super) fn json_arrays(items: &[impl Serialize], bytes: usize) -> impl Iterator<Item = String> {
    let each =
        items.iter().map(|item| serde_json::to_string(item).expect("it is all text and numbers"));
    let mut each = each.peekable();
    std::iter::from_fn(move || {
        let mut array = format!("[{}", each.next()?);
        while let Some(item) = each.next_if(|item| array.len() + item.len() < bytes) {
            array.push(',');
            array += &item;
        }
        Some(array + "]")
    })
}

/// Numbers with commas between them.
pub(super) fn numbers(list: impl IntoIterator<Item = i64>) -> String {
    let json = serde_json::to_string(&Vec::from_iter(list)).expect("they are numbers");
    json[1..json.len() - 1].to_owned()
}

/// Returns the parameters of `put_schedule`'s statements. Only the one that replaces has the last.
pub(super) fn schedule_params<'a>(
    row: &'a ScheduleRow,
    task: &'a NewTask,
    seen: Option<i64>,
) -> Vec<Param<'a>> {
    let params = params![
        row.revision,
        &row.schedule,
        row.due_at,
        row.next_tick,
        &*task.name,
        &task.payload,
        task.priority,
        &task.limit_key,
        &task.search_key,
        task.delay,
        &task.context,
        &row.name,
    ];
    params.iter().copied().chain(seen.map(Param::from)).collect()
}

/// Builds a `Usage` from the replies to its request, which come in the order of its fields.
pub(super) fn usage<DB: Driver>(now: i64, replies: [ResultSet<DB>; 6]) -> Result<Usage> {
    let [revision, running, unpromoted, with_priority, oldest, newest] = replies;
    Ok(Usage {
        now,
        revision: revision.value("revision")?,
        running: running.all()?,
        has_unpromoted: !unpromoted.rows.is_empty(),
        with_priority: with_priority.all()?,
        oldest: oldest.all()?,
        newest: newest.all()?,
    })
}
