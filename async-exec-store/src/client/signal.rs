//! Telling a task of something that it may be waiting for.

use std::fmt;
use std::marker::PhantomData;

use super::Store;
use super::step_value::{StepValue, round_trip};
use crate::model::keys::check_key;
use crate::model::{MOST_SIGNALS, NewSignal, Receipt, Recipient, Result, StoreError};
use crate::worker::announce;

/// A kind of message that a task can [wait](crate::Steps::wait) for. Make it a constant, so that the sender
/// and the task agree on its name and its type.
///
/// ```
/// # use async_exec_store::{Signal, Store};
/// const REVIEW: Signal<bool> = Signal::new("review");
///
/// # async fn approve(store: Store, task_id: i64) -> anyhow::Result<()> {
/// REVIEW.to(task_id, true).send(&store).await?;
/// # Ok(()) }
/// ```
pub struct Signal<T> {
    pub(super) name: &'static str,
    value: PhantomData<fn(T) -> T>,
}

impl<T> Signal<T> {
    /// The name is stored, so it must stay the same from release to release.
    ///
    /// # Panics
    ///
    /// The name has more than 255 bytes, or a NUL. For a constant, that is a compile error.
    pub const fn new(name: &'static str) -> Self {
        assert!(name.len() <= 255, "a signal's name has up to 255 bytes");
        let mut rest = name.as_bytes();
        while let [first, others @ ..] = rest {
            assert!(*first != 0, "a signal's name has no NUL");
            rest = others;
        }
        Self { name, value: PhantomData }
    }

    /// Returns the name that the signal is stored under.
    pub const fn name(self) -> &'static str {
        self.name
    }
}

impl<T: StepValue> Signal<T> {
    /// Addresses the signal to the task with this id.
    ///
    /// ```
    /// # use async_exec_store::Signal;
    /// # #[async_exec_store::durable_task] async fn mail(_order: u64) {}
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// const REVIEW: Signal<bool> = Signal::new("review");
    ///
    /// # let id = mail(7).enqueue(&store).await?;
    /// REVIEW.to(id, true).send(&store).await?;
    /// # Ok(()) }
    /// ```
    pub fn to(self, id: i64, value: T) -> SignalCall {
        self.call(Ok(Recipient::Id(id)), &value)
    }

    /// Addresses the signal to the unfinished task of this stored name that has this `dedup_key`.
    ///
    /// ```
    /// # use async_exec_store::Signal;
    /// # #[async_exec_store::durable_task] async fn mail(_order: u64) {}
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// const REVIEW: Signal<bool> = Signal::new("review");
    ///
    /// mail(7).dedup_key("order-7").enqueue(&store).await?;
    /// REVIEW.to_key("mail", "order-7", true).send(&store).await?;
    /// # Ok(()) }
    /// ```
    pub fn to_key(
        self,
        name: impl Into<String>,
        dedup_key: impl Into<String>,
        value: T,
    ) -> SignalCall {
        let (name, dedup_key) = (name.into(), dedup_key.into());
        let checked = check_key("the name", &name).and(check_key("the key", &dedup_key));
        self.call(checked.map(|()| Recipient::Key { name, dedup_key }), &value)
    }

    fn call(self, to: Result<Recipient, String>, value: &T) -> SignalCall {
        let name = self.name;
        let signal = to.and_then(|to| Ok(NewSignal { to, name, value: round_trip(value)?.0 }));
        SignalCall(signal.map_err(|why| {
            StoreError::refused(format_args!("signal `{name}` was not sent: {why}"))
        }))
    }
}

impl<T> Clone for Signal<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Signal<T> {}

impl<T> fmt::Debug for Signal<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Signal").field(&self.name).finish()
    }
}

/// A signal with its value and its task, which has yet to be sent.
#[must_use = "a signal arrives only once it is sent; add `.send(&store).await?`"]
pub struct SignalCall(Result<NewSignal>);

impl SignalCall {
    /// Commits the signal. If the task is not waiting for it yet, it is kept for the next wait that is.
    ///
    /// ```
    /// # use async_exec_store::Signal;
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// const REVIEW: Signal<bool> = Signal::new("review");
    ///
    /// let refusal = REVIEW.to(404, true).send(&store).await.unwrap_err();
    /// assert!(refusal.is_conflict()); // There is no such task.
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The error [`is_conflict`](StoreError::is_conflict) if there is no such task, or it has ended
    /// or been cancelled. Or the task has had 20,000 signals, the value is past the limits of an
    /// argument, the store is Redis, or the database fails.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, or the connection breaks, the signal may or may not be stored.
    pub async fn send(self, store: &Store) -> Result<(), StoreError> {
        let signal = self.0?;
        check(&signal, store.backend.signal(&signal).await?)?;
        announce(None);
        Ok(())
    }

    /// Stores the signal in your own transaction, so that it arrives if and only if that commits. The task
    /// stores no step until then.
    ///
    /// ```
    /// # use async_exec_store::{Signal, Tx};
    /// # async fn example(pool: &async_exec_store::sqlx::SqlitePool) -> anyhow::Result<()> {
    /// const REVIEW: Signal<bool> = Signal::new("review");
    ///
    /// let mut tx = Tx::begin(pool).await?;
    /// REVIEW.to(7, true).send_in(&mut tx).await?;
    /// tx.commit().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Fails as [`send`](Self::send) does. A signal that is refused leaves the transaction usable.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, roll the transaction back.
    #[cfg(feature = "_sql")]
    pub fn send_in<'a>(
        self,
        transaction: &'a mut dyn super::Outbox,
    ) -> impl Future<Output = Result<(), StoreError>> + Send + use<'a> {
        let parts = transaction.parts();
        async move {
            let signal = self.0?;
            check(&signal, super::tx::send_in(parts, &signal).await?)
        }
    }
}

fn check(NewSignal { to, name, .. }: &NewSignal, receipt: Receipt) -> Result<()> {
    let task = match to {
        Recipient::Id(id) => format!("task {id}"),
        Recipient::Key { name, .. } => format!("the `{name}` task with that key"),
    };
    match receipt {
        Receipt::Stored => Ok(()),
        Receipt::NoTask => Err(StoreError::conflict(format_args!(
            "signal `{name}` was not sent: {task} has ended or been cancelled, or never was"
        ))),
        Receipt::TooMany => Err(StoreError::refused(format_args!(
            "signal `{name}` was not sent: {task} has reached the limit of {MOST_SIGNALS} signals"
        ))),
    }
}

impl fmt::Debug for SignalCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SignalCall").finish_non_exhaustive()
    }
}
