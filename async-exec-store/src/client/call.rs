use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use async_exec_core::options::PRIORITIES;
use async_exec_runtime::current_task;
use async_exec_runtime::spi::StoredContext;
use chrono::{DateTime, TimeZone};
use serde::de::DeserializeOwned;

use super::{Dialect, DurableHandle, Statement, Store};
use crate::model::json::Arguments;
use crate::model::keys::check_key;
use crate::model::units::micros;
use crate::model::{Duplicate, NewTask, Result, StoreError};
use crate::worker::{DurableDef, check_read_back};

/// A call of a [`durable_task`](crate::durable_task) that has yet to be stored. `T` is the task's
/// value: the `T` of its `Ok`, or all that it returns.
#[must_use = "a durable task runs only once it is enqueued; add `.enqueue(&store).await?`"]
pub struct DurableCall<T = ()> {
    definition: &'static DurableDef,
    arguments: Arguments,
    pub(crate) context: StoredContext,
    /// This holds everything except what is made from the fields above.
    task: NewTask,
    value: PhantomData<fn() -> T>,
}

/// This trait holds only between a type and itself. It lets the compiler infer the type of a handle.
#[doc(hidden)]
#[diagnostic::on_unimplemented(
    message = "this task's value is `{Self}`, and not `{T}`",
    note = "`submit` needs no type argument"
)]
pub trait Is<T> {}

#[diagnostic::do_not_recommend]
impl<T> Is<T> for T {}

/// No type implements this trait, which exists for its error message.
#[doc(hidden)]
#[diagnostic::on_unimplemented(
    message = "a call of a durable task does nothing until it is stored, so it cannot be awaited",
    label = "add `.enqueue(&store)` before this",
    note = "`.submit(&store).await?` gives a handle for its value"
)]
pub trait Awaitable {}

#[doc(hidden)]
impl<T: Awaitable> Future for DurableCall<T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<T> {
        Poll::Pending
    }
}

/// Checks the calls of a batch.
pub(super) fn check_all<T>(
    calls: impl IntoIterator<Item = DurableCall<T>>,
) -> Result<Vec<NewTask>> {
    let checked = calls
        .into_iter()
        .enumerate()
        .map(|(index, call)| call.check().map_err(|why| why.within(format_args!("call {index}"))));
    checked.collect()
}

impl<T> DurableCall<T> {
    pub(crate) fn new(definition: &'static DurableDef, arguments: Arguments) -> Self {
        let context = StoredContext::capture();
        Self { definition, arguments, context, task: NewTask::default(), value: PhantomData }
    }

    /// Forgets the type of its value, so that calls of different tasks can share a list.
    ///
    /// ```
    /// # use async_exec_store::{Store, durable_task};
    /// #[durable_task]
    /// async fn render(report: u64) -> String {
    ///     format!("report {report}")
    /// }
    ///
    /// #[durable_task]
    /// async fn reindex(report: u64) {}
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> anyhow::Result<()> {
    /// let ids = Store::in_memory().enqueue_all([render(7).erase(), reindex(7)]).await?;
    /// assert_eq!(ids, [1, 2]);
    /// # Ok(()) }
    /// ```
    pub fn erase(self) -> DurableCall {
        DurableCall {
            definition: self.definition,
            arguments: self.arguments,
            context: self.context,
            task: self.task,
            value: PhantomData,
        }
    }

    /// Starts the task no sooner than this long after it is enqueued, by the database's clock.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use async_exec_store::TaskStatus;
    /// # #[async_exec_store::durable_task] async fn mail(_order: u64) {}
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// let id = mail(7).delay(Duration::from_secs(3600)).enqueue(&store).await?;
    /// assert_eq!(store.task(id).await?.unwrap().status, TaskStatus::Delayed);
    /// # Ok(()) }
    /// ```
    pub fn delay(self, delay: Duration) -> Self {
        Self { task: NewTask { delay: micros(delay), run_at: None, ..self.task }, ..self }
    }

    /// Starts the task no sooner than `time`, by the database's clock.
    ///
    /// ```
    /// # use async_exec_store::chrono::{TimeDelta, Utc};
    /// # #[async_exec_store::durable_task] async fn mail(_order: u64) {}
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// let tomorrow = Utc::now() + TimeDelta::days(1);
    /// mail(7).run_at(tomorrow).enqueue(&store).await?;
    /// assert_eq!(store.backlog().await?.delayed, 1);
    /// # Ok(()) }
    /// ```
    pub fn run_at<Z: TimeZone>(self, time: DateTime<Z>) -> Self {
        Self {
            task: NewTask { delay: 0, run_at: Some(time.timestamp_micros()), ..self.task },
            ..self
        }
    }

    /// Stores nothing if a task with the same name and key is waiting or running. Enqueueing then
    /// returns that task's id. A key has up to 255 bytes, and no NUL.
    ///
    /// ```
    /// # #[async_exec_store::durable_task] async fn mail(_order: u64) {}
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// let first = mail(7).dedup_key("order-7").enqueue(&store).await?;
    /// assert_eq!(mail(7).dedup_key("order-7").enqueue(&store).await?, first);
    /// # Ok(()) }
    /// ```
    pub fn dedup_key(self, key: impl Into<String>) -> Self {
        Self { task: NewTask { dedup_key: Some(key.into()), ..self.task }, ..self }
    }

    /// Sets what happens instead if the `dedup_key` is taken.
    ///
    /// ```
    /// # use async_exec_store::Duplicate;
    /// # #[async_exec_store::durable_task] async fn mail(_order: u64) {}
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// let id = mail(7).dedup_key("ada").enqueue(&store).await?;
    /// mail(8).dedup_key("ada").on_duplicate(Duplicate::Replace).enqueue(&store).await?;
    /// assert!(store.task(id).await?.unwrap().arguments.contains('8'));
    /// # Ok(()) }
    /// ```
    pub fn on_duplicate(self, rule: Duplicate) -> Self {
        Self { task: NewTask { on_duplicate: rule, ..self.task }, ..self }
    }

    /// Overrides the task's own priority with one from -1,000 to 1,000. Higher starts first.
    ///
    /// ```
    /// # #[async_exec_store::durable_task] async fn mail(_order: u64) {}
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// mail(7).enqueue(&store).await?;
    /// mail(8).priority(10).enqueue(&store).await?; // This one starts first.
    /// # Ok(()) }
    /// ```
    pub fn priority(self, priority: i32) -> Self {
        Self { task: NewTask { priority: Some(priority.into()), ..self.task }, ..self }
    }

    /// Enqueues the task, and returns a handle for its value.
    ///
    /// ```no_run
    /// # use async_exec_store::durable_task;
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// #[durable_task]
    /// async fn double(number: u64) -> u64 {
    ///     number * 2
    /// }
    ///
    /// let handle = double(21).submit(&store).await?;
    /// assert_eq!(handle.await?, 42); // Any replica may have run it.
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Fails as [`enqueue`](Self::enqueue) does, or if the task's `retention` is zero.
    ///
    /// # Cancel safety
    ///
    /// Fails as [`enqueue`](Self::enqueue) does.
    pub async fn submit<V: DeserializeOwned + 'static>(
        self,
        store: &Store,
    ) -> Result<DurableHandle<V>, StoreError>
    where
        T: Is<V>,
    {
        let name = self.definition.signature.name;
        if store.retentions.of(name) == Some(Duration::ZERO) {
            return Err(StoreError::refused(format_args!(
                "durable task `{name}` was not submitted: its `retention` is zero, so no handle could learn how it ends"
            )));
        }
        Ok(store.handle(self.enqueue(store).await?))
    }

    /// Commits the task in a transaction of its own, and returns its id. This needs no `enable()`.
    ///
    /// ```
    /// # use async_exec_store::TaskState;
    /// # #[async_exec_store::durable_task] async fn mail(_order: u64) {}
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// let id = mail(7).enqueue(&store).await?;
    /// assert_eq!(store.task(id).await?.unwrap().state, TaskState::Ready);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The arguments would not arrive as they are, take more than 1 MiB or nest more than 127
    /// deep, the key, the priority or the stored task-locals are past their limits, `on_duplicate` has no key, the
    /// store is Redis, or the database fails or gives no answer in 30 seconds.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, or the connection breaks, the task may or may not be stored.
    pub async fn enqueue(self, store: &Store) -> Result<i64, StoreError> {
        Ok(store.enqueue(&[self.check()?]).await?[0])
    }

    /// Returns one statement with one text parameter that stores the task, for a transaction of any
    /// library. It returns no id. If it is skipped as a duplicate it counts no row, but on MySQL
    /// the count of one with a `dedup_key` says nothing.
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
    /// The call is past a limit, as for [`enqueue`](Self::enqueue).
    pub fn statement(self, dialect: Dialect) -> Result<Statement, StoreError> {
        Ok(Statement::new(&self.check()?, dialect))
    }

    pub(crate) fn check(self) -> Result<NewTask> {
        let Self { definition, arguments, context, task, .. } = self;
        let name = definition.signature.name;
        let refuse = |why: String| {
            StoreError::refused(format_args!("durable task `{name}` was not enqueued: {why}"))
        };
        check_key("its name", name).map_err(refuse)?;
        match &task.dedup_key {
            Some(key) => check_key("its `dedup_key`", key).map_err(refuse)?,
            None if task.on_duplicate == Duplicate::Skip => {}
            None => return Err(refuse("`on_duplicate` does nothing without a `dedup_key`".into())),
        }
        let is_own_key = task.dedup_key.is_some()
            && current_task().is_some_and(|own| {
                own.name() == name && own.dedup_key() == task.dedup_key.as_deref()
            });
        if is_own_key && task.on_duplicate == Duplicate::Skip {
            let why = "it has the `dedup_key` of the task that enqueues it, and so would always be skipped; \
                       add `.on_duplicate(Duplicate::RunAgain)`";
            return Err(refuse(why.into()));
        }
        if let Some(priority) =
            task.priority.filter(|&priority| !PRIORITIES.contains(&(priority as i32)))
        {
            return Err(refuse(format!("its priority of {priority} is not within {PRIORITIES:?}")));
        }
        context.check().map_err(refuse)?;
        let payload = arguments.finish().map_err(refuse)?;
        check_read_back(&payload, definition)
            .map_err(|why| refuse(format!("what it would store cannot be read back: {why}")))?;
        let limit_key = definition.limit_by.map(|source| source.limit_key(&payload));
        let search_key = definition.search_by.and_then(|source| source.search_key(&payload));
        Ok(NewTask { name: name.into(), payload, limit_key, search_key, is_own_key, ..task }
            .with_context(&context))
    }
}

impl<T> fmt::Debug for DurableCall<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DurableCall")
            .field("name", &self.definition.signature.name)
            .finish_non_exhaustive()
    }
}

impl Store {
    /// Commits all of these calls or none, and returns their ids in order. A call whose
    /// `dedup_key` is taken, also by an earlier one of them, gets that task's id.
    ///
    /// ```
    /// # #[async_exec_store::durable_task] async fn mail(_order: u64) {}
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// let ids = store.enqueue_all((1..=3).map(|order| mail(order))).await?;
    /// assert_eq!(ids.len(), 3);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Fails as [`DurableCall::enqueue`] does, but allows 30 seconds for each mebibyte.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, or the connection breaks, all or none may be stored.
    pub fn enqueue_all<T, I: IntoIterator<Item = DurableCall<T>>>(
        &self,
        calls: I,
    ) -> impl Future<Output = Result<Vec<i64>, StoreError>> + Send + use<'_, T, I> {
        let tasks = check_all(calls);
        async { self.enqueue(&tasks?).await }
    }
}
