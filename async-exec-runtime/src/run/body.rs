//! A body as a future, and how it ends.

use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;

use crate::executor::frame;
use crate::report::{ErrorValue, Fault};

/// One attempt of a job or durable task.
pub type Body = Pin<Box<dyn Future<Output = Result<(), ErrorValue>> + Send>>;

/// How a body's last attempt ended.
pub(crate) struct Finished<T> {
    pub(crate) result: Result<T, Box<Fault>>,
    pub(crate) attempt: u32,
}

impl<T> Finished<T> {
    #[inline]
    pub(crate) fn first(result: Result<T, Box<Fault>>) -> Self {
        Self { result, attempt: 1 }
    }
}

impl Finished<Result<(), ErrorValue>> {
    /// Takes an `Err` for a fault, since no handle is there to receive it.
    pub(crate) fn flatten(self) -> Finished<()> {
        Finished { result: self.result.and_then(|returned| Ok(returned?)), attempt: self.attempt }
    }
}

#[inline]
pub(crate) fn single_attempt<F: Future>(body: F) -> SingleAttempt<F> {
    SingleAttempt { body }
}

pin_project! {
    /// An `async` block in its place would hold the body twice.
    pub(crate) struct SingleAttempt<F> {
        #[pin]
        body: F,
    }
}

impl<F: Future> Future for SingleAttempt<F> {
    type Output = Finished<F::Output>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if frame::with(|frame| frame.is_held_back) {
            return Poll::Pending;
        }
        self.project().body.poll(cx).map(|value| Finished::first(Ok(value)))
    }
}

/// A plain `fn` as a future that finishes in its first poll.
#[derive(Debug)]
pub struct Blocking<F>(Option<F>);

#[doc(hidden)]
impl<F> Blocking<F> {
    #[inline]
    pub fn new(body: F) -> Self {
        Self(Some(body))
    }
}

impl<F> Unpin for Blocking<F> {}

impl<T, F: FnOnce() -> T> Future for Blocking<F> {
    type Output = T;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<T> {
        Poll::Ready(self.0.take().expect("polled once")())
    }
}
