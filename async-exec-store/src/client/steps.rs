use std::fmt;
use std::time::Duration;

use chrono::{DateTime, TimeZone};
use serde::de::DeserializeOwned;

use super::handle::outcome_of;
use super::step_value::{StepValue, check_child, round_trip};
use super::{DurableCall, DurableError, Signal, Step};
use crate::model::units::{LONGEST, micros};
use crate::model::{Deadline, MOST_CHILDREN, NewTask, StepChange, StepKind, StepRow, StepState};
use crate::steps::Replay;

/// The payloads of one `all` may total this much, since they are stored in one transaction.
const MOST_CALL_BYTES: usize = 256 << 20;

fn check_children<T>(
    calls: impl IntoIterator<Item = DurableCall<T>>,
) -> Result<Vec<NewTask>, String> {
    let mut bytes = 0;
    let checked = calls.into_iter().take(MOST_CHILDREN + 1).map(|call| {
        let call = check_child(call)?;
        bytes += call.payload.len();
        (bytes <= MOST_CALL_BYTES)
            .then_some(call)
            .ok_or_else(|| "its calls are over the limit of 256 MiB".to_owned())
    });
    checked.collect()
}

async fn set_cursor<C: StepValue>(replay: &Replay, step: &mut StepRow, cursor: C) {
    match round_trip(&cursor).map(|(json, _)| json) {
        Ok(json) => step.value = Some(json),
        Err(why) => replay.refuse(step, format!("has a cursor that cannot be stored: {why}")).await,
    }
}

/// What a durable task has done so far. A [`durable_task`](crate::durable_task) takes it as `&mut Steps`.
///
/// After a crash, a deploy, a retry or a wait, the function runs again from the top, and each step that is
/// stored returns its value at once. So whatever has an effect, or may come out differently, belongs in a step.
///
/// ```
/// use std::time::Duration;
///
/// use async_exec_store::{Steps, durable_task};
///
/// # async fn send_mail(_: u64, _: &str) -> anyhow::Result<()> { Ok(()) }
/// #[durable_task]
/// async fn onboard(user: u64, steps: &mut Steps) -> anyhow::Result<()> {
///     steps.run("welcome", async || send_mail(user, "Welcome").await).await?;
///     steps.sleep("a week", Duration::from_secs(7 * 86_400)).await;
///     steps.run("tips", async || send_mail(user, "Some tips").await).await
/// }
/// ```
///
/// A step is known by its name, of up to 255 bytes, which comes once in a task.
///
/// # Cancel safety
///
/// Dropping a step's future before it has finished fails the attempt.
pub struct Steps(pub(crate) Replay);

impl Steps {
    /// Runs `work`, and stores its value if that is `Ok`. An `Err` is returned and not stored, so the next
    /// attempt runs `work` again; no other step can follow it in this one.
    ///
    /// A crash before the value is stored also runs `work` again. Pass `current_task().idempotency_key()`
    /// to a service that must not act twice.
    ///
    /// ```
    /// # use async_exec_store::{Steps, durable_task};
    /// # async fn charge(_order: u64) -> anyhow::Result<String> { Ok(String::new()) }
    /// #[durable_task]
    /// async fn fulfil(order: u64, steps: &mut Steps) -> anyhow::Result<()> {
    ///     // After a crash further on, the card is not charged again.
    ///     let payment = steps.run("charge", async || charge(order).await).await?;
    ///     println!("paid with {payment}");
    ///     Ok(())
    /// }
    /// ```
    pub fn run<'a, T: StepValue + 'a, E>(
        &'a mut self,
        name: impl Into<String>,
        work: impl AsyncFnOnce() -> Result<T, E>,
    ) -> Step<'a, T, impl Future<Output = Result<T, E>>> {
        let (replay, name) = (&mut self.0, name.into());
        Step::new(move |undo| async move {
            let mut step = replay.enter(name, StepKind::Run).await;
            if step.is_done() {
                return Ok(replay.decode(&step, step.value.as_deref()).await);
            }
            replay.begin(&step, undo.is_filled(), false).await;
            let value =
                replay.in_span(&step, work()).await.inspect_err(|_| replay.note_failure(&step))?;
            let why = match undo.finish(replay, &mut step, value) {
                Ok(value) => {
                    replay.store(&step).await;
                    return Ok(value);
                }
                Err(why) => why,
            };
            if step.undo_call.is_some() {
                replay.write(&step, StepChange::Store(step.clone())).await;
            }
            replay.refuse(&step, why).await
        })
    }

    /// Runs `work` in a transaction on `pool`, and commits its writes together with the step or not at
    /// all. So they happen exactly once. The pool must be of the store's own database, or the task dies.
    ///
    /// An `Err` rolls back, and is as for [`run`](Self::run). If the database fails, so does the attempt.
    ///
    /// ```
    /// # use async_exec_store::{Steps, Tx, durable_task, sqlx};
    /// # use async_exec_runtime::Inject;
    /// #[durable_task]
    /// async fn book(steps: &mut Steps, Inject(pool): Inject<sqlx::SqlitePool>) -> anyhow::Result<()> {
    ///     let insert = async |tx: &mut Tx<sqlx::Sqlite>| {
    ///         sqlx::query("INSERT INTO bookings DEFAULT VALUES").execute(&mut **tx).await.map(drop)
    ///     };
    ///     Ok(steps.transaction("book", &pool, insert).await?)
    /// }
    /// ```
    #[cfg(feature = "_sql")]
    pub fn transaction<'a, DB: super::SqlDatabase, T: StepValue + 'a, E>(
        &'a mut self,
        name: impl Into<String>,
        pool: &'a sqlx::Pool<DB>,
        work: impl AsyncFnOnce(&mut super::Tx<DB>) -> Result<T, E>,
    ) -> Step<'a, T, impl Future<Output = Result<T, E>>> {
        use super::transaction::{begin, commit};

        let (replay, name) = (&mut self.0, name.into());
        Step::new(move |undo| async move {
            let mut step = replay.enter(name, StepKind::Run).await;
            if step.is_done() {
                return Ok(replay.decode(&step, step.value.as_deref()).await);
            }
            replay.begin(&step, undo.is_filled(), true).await;
            let mut tx = begin(replay, &step, pool).await;
            let value = replay
                .in_span(&step, work(&mut tx))
                .await
                .inspect_err(|_| replay.note_failure(&step))?;
            match undo.finish(replay, &mut step, value) {
                Ok(value) => {
                    commit(replay, &step, tx).await;
                    Ok(value)
                }
                Err(why) => replay.refuse(&step, why).await,
            }
        })
    }

    /// Waits this long from when the task first comes here. The function is dropped meanwhile, and holds no
    /// slot, lease or memory.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use async_exec_store::{Steps, durable_task};
    /// #[durable_task]
    /// async fn remind(steps: &mut Steps) {
    ///     steps.sleep("a week", Duration::from_secs(7 * 86_400)).await;
    /// }
    /// ```
    pub async fn sleep(&mut self, name: impl Into<String>, duration: Duration) {
        self.0.wait(name.into(), None, Deadline::After(micros(duration))).await;
    }

    /// Sleeps until `time`, by the database's clock. The time that the step is first given is the one that counts.
    ///
    /// ```
    /// # use async_exec_store::chrono::{DateTime, Utc};
    /// # use async_exec_store::{Steps, durable_task};
    /// #[durable_task]
    /// async fn launch(unix_time: i64, steps: &mut Steps) {
    ///     let time: DateTime<Utc> = DateTime::from_timestamp(unix_time, 0).unwrap_or_default();
    ///     steps.sleep_until("launch day", time).await;
    /// }
    /// ```
    pub fn sleep_until<Z: TimeZone>(
        &mut self,
        name: impl Into<String>,
        time: DateTime<Z>,
    ) -> impl Future<Output = ()> + Send {
        let time = time.timestamp_micros().clamp(0, micros(LONGEST) * 2);
        let slept = self.0.wait(name.into(), None, Deadline::At(time));
        async move { drop(slept.await) }
    }

    /// Waits for a signal as [`sleep`](Self::sleep) does, and returns its value, or `None` at the timeout.
    /// Signals that came earlier are kept, and each wait takes the oldest.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use async_exec_store::{Signal, Steps, durable_task};
    /// const REVIEW: Signal<bool> = Signal::new("review");
    ///
    /// #[durable_task]
    /// async fn is_approved(steps: &mut Steps) -> bool {
    ///     steps.wait("review", REVIEW, Duration::from_secs(86_400)).await.unwrap_or(false)
    /// }
    /// ```
    pub async fn wait<T: StepValue>(
        &mut self,
        name: impl Into<String>,
        signal: Signal<T>,
        timeout: Duration,
    ) -> Option<T> {
        let step =
            self.0.wait(name.into(), Some(signal.name), Deadline::After(micros(timeout))).await;
        Some(self.0.decode(&step, Some(step.value.as_deref()?)).await)
    }

    /// Enqueues a child, waits for it as [`sleep`](Self::sleep) does, and returns its value.
    ///
    /// ```
    /// # use async_exec_store::{Steps, durable_task};
    /// # #[async_exec_store::durable_task] async fn mail(_order: u64) {}
    /// #[durable_task]
    /// async fn fulfil(order: u64, steps: &mut Steps) -> anyhow::Result<()> {
    ///     steps.call("receipt", mail(order)).await?;
    ///     Ok(())
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// The child is dead, or was cancelled or deleted. That is stored too, so each retry gets it again.
    pub async fn call<T: DeserializeOwned + 'static>(
        &mut self,
        name: impl Into<String>,
        call: DurableCall<T>,
    ) -> Result<T, DurableError> {
        self.all(name, [call]).await.pop().expect("one call has one outcome")
    }

    /// Enqueues many children, which run in parallel. Returns the outcome of each, in order, once all have ended. A
    /// replay must list the same calls, so take what they are made from out of a step.
    ///
    /// ```
    /// # use async_exec_store::{Steps, durable_task};
    /// # #[async_exec_store::durable_task] async fn mail(_order: u64) {}
    /// #[durable_task]
    /// async fn count_failures(orders: Vec<u64>, steps: &mut Steps) -> usize {
    ///     let outcomes = steps.all("receipts", orders.iter().map(|&order| mail(order))).await;
    ///     outcomes.iter().filter(|outcome| outcome.is_err()).count()
    /// }
    /// ```
    pub fn all<T: DeserializeOwned + 'static>(
        &mut self,
        name: impl Into<String>,
        calls: impl IntoIterator<Item = DurableCall<T>>,
    ) -> impl Future<Output = Vec<Result<T, DurableError>>> + Send {
        let (replay, name, calls) = (&mut self.0, name.into(), check_children(calls));
        async move {
            let (step, children) = replay.children(name, calls).await;
            let why = match children.into_iter().map(outcome_of).collect() {
                Ok(outcomes) => return outcomes,
                Err(why) => why,
            };
            replay.misfit(&step, why).await
        }
    }

    /// Calls `page` with `start`, and then with each cursor that it returns, until that is `Ok(None)`. Each
    /// cursor is stored in place of the one before, so a long loop is one step, and goes on where it was.
    /// Returns the last cursor. Each page gets a clone of `page`, so keep a running total in the cursor.
    ///
    /// ```
    /// # use async_exec_store::{Steps, durable_task};
    /// # async fn export_page(_after: u64) -> anyhow::Result<Option<u64>> { Ok(None) }
    /// #[durable_task]
    /// async fn export(steps: &mut Steps) -> anyhow::Result<()> {
    ///     // Each page returns the last id that it has exported, or `None` at the end.
    ///     steps.cursor("export", 0, async |after| export_page(after).await).await?;
    ///     Ok(())
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// An error from `page` is returned and not stored, as in [`run`](Self::run).
    pub async fn cursor<C: StepValue, E>(
        &mut self,
        name: impl Into<String>,
        start: C,
        page: impl AsyncFnOnce(C) -> Result<Option<C>, E> + Clone,
    ) -> Result<C, E> {
        let replay = &mut self.0;
        let mut step = replay.enter(name.into(), StepKind::Cursor).await;
        if step.value.is_none() {
            set_cursor(replay, &mut step, start).await;
        }
        loop {
            let cursor = replay.decode(&step, step.value.as_deref()).await;
            if step.is_done() {
                return Ok(cursor);
            }
            replay.open(&step).await;
            let after = replay
                .in_span(&step, page.clone()(cursor))
                .await
                .inspect_err(|_| replay.note_failure(&step))?;
            match after {
                Some(after) => set_cursor(replay, &mut step, after).await,
                None => step.state = StepState::Done,
            }
            replay.store(&step).await;
        }
    }

    /// Lets a release add, remove or rename steps. Returns `false` for a task that was past this point before the line
    /// was added, and `true` for any other. A task always gets the same answer.
    ///
    /// ```
    /// # use async_exec_store::{Steps, durable_task};
    /// # #[async_exec_store::durable_task] async fn mail(_order: u64) {}
    /// #[durable_task]
    /// async fn fulfil(order: u64, steps: &mut Steps) -> anyhow::Result<()> {
    ///     // Tasks that had gone past this point before the deploy leave the new step out.
    ///     if steps.changed("send a receipt").await {
    ///         steps.call("receipt", mail(order)).await?;
    ///     }
    ///     Ok(())
    /// }
    /// ```
    pub async fn changed(&mut self, name: impl Into<String>) -> bool {
        self.0.changed(name.into()).await
    }
}

impl fmt::Debug for Steps {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Steps").field("task", &self.0.claim().id).finish_non_exhaustive()
    }
}
