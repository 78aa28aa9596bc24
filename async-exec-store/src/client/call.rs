use std::fmt;
use std::time::Duration;

use async_exec_core::options::PRIORITIES;
use chrono::{DateTime, TimeZone};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{DurableHandle, Store};
use crate::driver::statement::{Dialect, Statement};
use crate::model::{Duplicate, NewTask, Result, Start, StoreError, check_key, json, limit_key};

/// A call of a [`durable_task`](crate::durable_task) that has yet to be stored.
#[must_use = "a durable task runs only once it is enqueued; add `.enqueue(&store).await?`"]
pub struct DurableCall {
    name: &'static str,
    limit_by: Option<&'static str>,
    /// A JSON object without its closing brace, or why the arguments cannot be stored.
    arguments: Result<Vec<u8>, String>,
    start: Start,
    dedup_key: Option<String>,
    on_duplicate: Duplicate,
    priority: Option<i32>,
}

impl DurableCall {
    pub(crate) fn new(name: &'static str, limit_by: Option<&'static str>) -> Self {
        Self {
            name,
            limit_by,
            arguments: Ok(vec![b'{']),
            start: Start::After(Duration::ZERO),
            dedup_key: None,
            on_duplicate: Duplicate::Skip,
            priority: None,
        }
    }

    pub(crate) fn argument(mut self, key: &str, value: &impl Serialize) -> Self {
        self.arguments = self.arguments.and_then(|mut json| {
            if json.len() > 1 {
                json.push(b',');
            }
            // The key is a Rust identifier, so it needs no escaping.
            json.extend([b"\"", key.as_bytes(), b"\":"].concat());
            let written = json::append(&mut json, value, "}".len());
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

    /// What happens instead if the `dedup_key` is taken.
    pub fn on_duplicate(self, rule: Duplicate) -> Self {
        Self { on_duplicate: rule, ..self }
    }

    /// In place of the task's own, from -1,000 to 1,000. Higher starts first.
    pub fn priority(self, priority: i32) -> Self {
        Self { priority: Some(priority), ..self }
    }

    /// Enqueues it, and returns a handle for its value: the `T` of its `Ok`, or all that it returns.
    ///
    /// # Errors
    ///
    /// As for [`enqueue`](Self::enqueue).
    ///
    /// # Cancel safety
    ///
    /// As for [`enqueue`](Self::enqueue).
    pub async fn submit<T: DeserializeOwned + 'static>(
        self,
        store: &Store,
    ) -> Result<DurableHandle<T>, StoreError> {
        let task = self.check()?;
        store.migrated_driver("`submit`").await?;
        Ok(store.handle(store.enqueue(task).await?))
    }

    /// Commits the task in a transaction of its own, and returns its id. This needs no `enable()`.
    ///
    /// # Errors
    ///
    /// The arguments do not serialize or take more than 1 MiB or nest more than 127
    /// deep, the key or the priority is past its limits, `on_duplicate` has no key, the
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
    /// If the future is dropped, the task may or may not be part of the transaction. On MySQL, as with
    /// any query of sqlx's, the connection may then hang.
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
                enqueued.insert(task.announcement());
            }
            Ok(id)
        }
    }

    /// One statement with one text parameter that stores the task, for a transaction of any
    /// library. It returns no id, and changes no row if it is skipped as a duplicate.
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

    pub(crate) fn check(self) -> Result<NewTask> {
        let Self { name, limit_by, arguments, start, dedup_key, on_duplicate, priority } = self;
        let refuse = |why: String| {
            StoreError::refused(format_args!("durable task `{name}` was not enqueued: {why}"))
        };
        check_key("its name", name).map_err(refuse)?;
        dedup_key.iter().try_for_each(|key| check_key("its `dedup_key`", key)).map_err(refuse)?;
        if on_duplicate != Duplicate::Skip && dedup_key.is_none() {
            return Err(refuse("`on_duplicate` does nothing without a `dedup_key`".into()));
        }
        if let Some(priority) = priority.filter(|priority| !PRIORITIES.contains(priority)) {
            return Err(refuse(format!("its priority of {priority} is not within {PRIORITIES:?}")));
        }
        let payload = String::from_utf8(arguments.map_err(refuse)?);
        let payload = payload.map_err(|error| refuse(error.to_string()))? + "}";
        let limit_key = limit_by.map(|argument| limit_key(&payload, argument)).unwrap_or_default();
        let priority = priority.map(i64::from);
        Ok(NewTask { name, payload, start, dedup_key, on_duplicate, priority, limit_key })
    }
}

impl fmt::Debug for DurableCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DurableCall").field("name", &self.name).finish_non_exhaustive()
    }
}
