use std::time::Duration;
use std::{fmt, io};

use chrono::{DateTime, TimeZone};
use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

use super::Store;
use crate::driver::statement::{Dialect, Statement};
use crate::model::{NewTask, Result, Start, StoreError, check_key};

const MAX_PAYLOAD: usize = 1 << 20;
/// What `serde_json` reads back.
const MAX_DEPTH: usize = 127;

/// A call of a [`durable_task`](crate::durable_task) that has yet to be stored.
#[must_use = "a durable task runs only once it is enqueued; add `.enqueue(&store).await?`"]
pub struct DurableCall {
    name: &'static str,
    /// A JSON object without its closing brace, or why the arguments cannot be stored.
    arguments: Result<Vec<u8>, String>,
    start: Start,
    dedup_key: Option<String>,
}

impl DurableCall {
    pub(crate) fn new(name: &'static str) -> Self {
        Self {
            name,
            arguments: Ok(vec![b'{']),
            start: Start::After(Duration::ZERO),
            dedup_key: None,
        }
    }

    pub(crate) fn argument(mut self, key: &str, value: &impl Serialize) -> Self {
        self.arguments = self.arguments.and_then(|mut json| {
            if json.len() > 1 {
                json.push(b',');
            }
            // The key is a Rust identifier, so it needs no escaping.
            json.extend([b"\"", key.as_bytes(), b"\":"].concat());
            let written =
                value.serialize(&mut Serializer::with_formatter(Capped(&mut json), Shallow(0)));
            written.map(|()| json).map_err(|error| format!("argument `{key}`: {error}"))
        });
        self
    }

    /// Starts it no sooner than this long after it is enqueued, by the database's clock.
    pub fn delay(self, delay: Duration) -> Self {
        Self { start: Start::After(delay), ..self }
    }

    /// Starts it no sooner than `time`, by the database's clock.
    pub fn run_at<Z: TimeZone>(self, time: DateTime<Z>) -> Self {
        Self { start: Start::At(time.timestamp_micros()), ..self }
    }

    /// Stores nothing if a task with the same name and key is waiting or running. Enqueueing then
    /// returns that task's id. A key has up to 255 bytes, and no NUL.
    pub fn dedup_key(self, key: impl Into<String>) -> Self {
        Self { dedup_key: Some(key.into()), ..self }
    }

    /// Commits the task in a transaction of its own, and returns its id. This needs no `enable()`.
    ///
    /// # Errors
    ///
    /// The arguments do not serialize or take more than 1 MiB or nest more than 127
    /// deep, the key is past its limits, the
    /// store is Redis, or the database fails or gives no answer in 30 seconds.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, or the connection breaks, the task may or may not be stored.
    pub async fn enqueue(self, store: &Store) -> Result<i64, StoreError> {
        store.enqueue(self.check()?).await
    }

    /// Stores the task in your own transaction, so that it runs if and only if that commits. Takes
    /// `&mut tx` or `&mut *tx`, and returns the task's id.
    ///
    /// # Errors
    ///
    /// As for [`enqueue`](Self::enqueue). A call past a limit leaves the transaction usable.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the task may or may not be part of the transaction.
    #[cfg(feature = "_sql")]
    pub fn enqueue_in<'a>(
        self,
        transaction: &'a mut dyn super::Outbox,
    ) -> impl Future<Output = Result<i64, StoreError>> + Send + use<'a> {
        let (connection, enqueued) = transaction.parts();
        async move {
            let task = self.check()?;
            let id = connection.insert(&task).await?;
            if let Some(enqueued) = enqueued {
                enqueued.insert(task.name);
            }
            Ok(id)
        }
    }

    /// One statement with one text parameter that stores the task, for a transaction of any
    /// library. It returns no id, and changes no row if the `dedup_key` is taken.
    ///
    /// ```
    /// # use async_exec_store::{Dialect, durable_task};
    /// # #[durable_task] async fn send_invoice(order: u64) {}
    /// let statement = send_invoice(7).statement(Dialect::Postgres)?;
    /// assert!(statement.sql().contains("$1") && statement.parameter().contains("send_invoice"));
    /// # Ok::<(), async_exec_store::StoreError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// The call is past a limit, as for [`enqueue`](Self::enqueue), or it has a `dedup_key` and the
    /// dialect is MySQL's.
    pub fn statement(self, dialect: Dialect) -> Result<Statement, StoreError> {
        Statement::new(&self.check()?, dialect)
    }

    pub(super) fn check(self) -> Result<NewTask> {
        let Self { name, arguments, start, dedup_key } = self;
        let refuse = |why: String| {
            StoreError::refused(format_args!("durable task `{name}` was not enqueued: {why}"))
        };
        check_key("its name", name).map_err(refuse)?;
        dedup_key.iter().try_for_each(|key| check_key("its `dedup_key`", key)).map_err(refuse)?;
        let payload = String::from_utf8(arguments.map_err(refuse)?);
        let payload = payload.map_err(|error| refuse(error.to_string()))? + "}";
        Ok(NewTask { name, payload, start, dedup_key })
    }
}

/// Stops serializing at the limit, however large the value.
struct Capped<'a>(&'a mut Vec<u8>);

impl io::Write for Capped<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // One byte is kept for the closing brace.
        if self.0.len() + bytes.len() >= MAX_PAYLOAD {
            return Err(io::Error::other(
                "the payload is over the limit of 1 MiB; store the data elsewhere and pass its key",
            ));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Counts how deep the JSON is nested.
struct Shallow(usize);

impl Shallow {
    fn open<W: io::Write + ?Sized>(&mut self, writer: &mut W, bracket: u8) -> io::Result<()> {
        self.0 += 1;
        if self.0 > MAX_DEPTH {
            return Err(io::Error::other(format!(
                "it is nested deeper than the limit of {MAX_DEPTH}"
            )));
        }
        writer.write_all(&[bracket])
    }

    fn close<W: io::Write + ?Sized>(&mut self, writer: &mut W, bracket: u8) -> io::Result<()> {
        self.0 -= 1;
        writer.write_all(&[bracket])
    }
}

impl Formatter for Shallow {
    fn begin_array<W: io::Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.open(writer, b'[')
    }

    fn end_array<W: io::Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.close(writer, b']')
    }

    fn begin_object<W: io::Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.open(writer, b'{')
    }

    fn end_object<W: io::Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.close(writer, b'}')
    }
}

impl fmt::Debug for DurableCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DurableCall").field("name", &self.name).finish_non_exhaustive()
    }
}
