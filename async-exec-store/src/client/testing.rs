//! What an application's tests use.

use std::panic::Location;

use async_exec_runtime::Builder;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{DurableCall, DurableError, Store};
use crate::model::{NewTask, Result, TaskQuery, TaskRecord};

/// The message of a failed assertion lists this many tasks.
const MOST_LISTED: usize = 20;

impl Store {
    /// Returns a migrated store in a temporary SQLite file, and a pool of that file for your own tables. Its clock
    /// starts at `now`, and follows a `TestKit` that is started with it, so start that at the same time.
    ///
    /// Tokio's paused clock stands still while a connection of the pool is in use. If one stays in use for two
    /// real seconds, it is taken to be waiting for that clock.
    ///
    /// ```standalone_crate
    /// # use std::time::Duration;
    /// # use async_exec_runtime::{TestKit, builder, chrono::Utc};
    /// # use async_exec_store::{Store, TaskState, Tx, durable_task};
    /// # #[durable_task] async fn remind_of_cart(cart: u64) {}
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> anyhow::Result<()> {
    /// let (now, day) = (Utc::now(), Duration::from_secs(86_400));
    /// let (store, pool) = Store::sqlite_for_tests(now).await?;
    /// let kit = TestKit::start(builder().with(store.clone()), now)?;
    ///
    /// let mut tx = Tx::begin(&pool).await?;
    /// remind_of_cart(7).delay(day).enqueue_in(&mut tx).await?;
    /// tx.commit().await?;
    /// kit.advance(day).await;
    /// assert_eq!(store.assert_enqueued(remind_of_cart(7)).await.state, TaskState::Done);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The file cannot be made.
    #[cfg(feature = "sqlite")]
    pub async fn sqlite_for_tests<Z: chrono::TimeZone>(
        now: chrono::DateTime<Z>,
    ) -> Result<(Self, sqlx::SqlitePool), crate::model::StoreError> {
        let now = crate::model::units::duration(now.timestamp_micros());
        let (database, pool) = crate::sql::KitDatabase::open(now).await?;
        Ok((Self::new(database), pool))
    }

    /// Returns the latest task with the name and the arguments of `call`, and its `dedup_key` if it has one.
    /// The task may be in any state, for as long as the store keeps it.
    ///
    /// ```
    /// # #[async_exec_store::durable_task] async fn mail(_order: u64) {}
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// mail(7).enqueue(&store).await?;
    /// store.assert_enqueued(mail(7)).await;
    /// # Ok(()) }
    /// ```
    ///
    /// # Panics
    ///
    /// There is no such task, and then the message lists what there is. Or the store fails.
    #[track_caller]
    pub fn assert_enqueued<T>(
        &self,
        call: DurableCall<T>,
    ) -> impl Future<Output = TaskRecord> + Send + use<'_, T> {
        let (wanted, place) = (call.check(), Location::caller());
        async move {
            let found = async { self.find_call(&wanted?).await }.await;
            found
                .unwrap_or_else(|why| Err(why.to_string()))
                .unwrap_or_else(|why| panic!("{place}: {why}"))
        }
    }

    /// The inner error says what was enqueued instead.
    async fn find_call(&self, wanted: &NewTask) -> Result<Result<TaskRecord, String>> {
        let parsed = |json: &str| serde_json::from_str::<Value>(json).ok();
        let (arguments, latest) = (parsed(&wanted.payload), TaskQuery::default().newest_first());
        let is_it = |task: &&TaskRecord| {
            parsed(&task.arguments) == arguments
                && (wanted.dedup_key.is_none() || wanted.dedup_key == task.dedup_key)
        };
        let (namesakes, mut before) = (latest.clone().name(&*wanted.name), i64::MAX);
        while let page @ [.., last] = &self.list_tasks(namesakes.clone().before(before)).await?[..]
        {
            if let Some(task) = page.iter().find(is_it) {
                return Ok(Ok(task.clone()));
            }
            before = last.id;
        }
        let describe = |name: &str, arguments: &str, key: &Option<String>| match key {
            Some(key) => format!("{name} {arguments} with the key {key:?}"),
            None => format!("{name} {arguments}"),
        };
        let (which, listed) =
            if before == i64::MAX { ("", latest) } else { (" of that name", namesakes) };
        let listed = self.list_tasks(listed.limit(MOST_LISTED)).await?;
        let mut message = format!(
            "this was not enqueued:\n  {}\n",
            describe(&wanted.name, &wanted.payload, &wanted.dedup_key)
        );
        message += &match listed.is_empty() {
            true => "the store has no tasks".to_owned(),
            false => format!("the latest tasks{which} are:"),
        };
        for task in listed {
            message += &format!("\n  {}", describe(&task.name, &task.arguments, &task.dedup_key));
        }
        Ok(Err(message))
    }
}

impl<T: DeserializeOwned + 'static> DurableCall<T> {
    /// Runs the task's body once, with the state and the settings of `builder`, and returns its value. Other
    /// tasks need no state. If `builder` has a store, that is only the value of `Inject<Store>`.
    ///
    /// ```
    /// # use async_exec_runtime::{Inject, builder};
    /// # use async_exec_store::durable_task;
    /// #[durable_task]
    /// async fn gross(net: u32, Inject(percent): Inject<u32>) -> u32 {
    ///     net + net * percent / 100
    /// }
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> anyhow::Result<()> {
    /// assert_eq!(gross(200).run_body(builder().state(19_u32)).await?, 238);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The body has failed.
    ///
    /// # Panics
    ///
    /// The call is refused, its state is missing, or it stops to sleep or to wait, which takes the test kit.
    pub async fn run_body(self, builder: Builder) -> Result<T, DurableError> {
        let refused = |why: &dyn std::fmt::Display| -> ! { panic!("the body was not run: {why}") };
        let task = self.check().unwrap_or_else(|why| refused(&why));
        let name = task.name.clone();
        let key = |option| format!("task.durable.{name}.{option}");
        let builder = builder.property(key("retries"), 0).property(key("retention"), "1h");
        let store = Store::in_memory().filter_tasks(move |other| other == name);
        let now = NewTask { delay: 0, run_at: None, ..task };
        let id = store.enqueue(&[now]).await.unwrap_or_else(|why| refused(&why))[0];
        builder.with_instead(store.clone()).run_due().await.unwrap_or_else(|why| refused(&why));
        let task = store.task(id).await.ok().flatten().filter(|task| !task.state.has_ended());
        if let Some(TaskRecord { name, state, .. }) = task {
            panic!(
                "`{name}` has not ended, and is {state:?}; a task that sleeps, waits or has children needs the test kit"
            );
        }
        store.handle(id).await
    }
}
