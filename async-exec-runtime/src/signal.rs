//! A flag that can be awaited, and racing two futures.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Poll, Wake};

use tokio::sync::Notify;

#[derive(Debug, Default)]
pub(crate) struct Signal {
    raised: AtomicBool,
    listeners: Notify,
}

impl Signal {
    pub(crate) fn raise(&self) {
        self.raised.store(true, Ordering::SeqCst);
        self.listeners.notify_waiters();
    }

    pub(crate) fn is_raised(&self) -> bool {
        self.raised.load(Ordering::SeqCst)
    }

    pub(crate) async fn raised(&self) {
        // Created first, so that it hears a `raise` that comes just after the check.
        let notified = self.listeners.notified();
        if !self.is_raised() {
            notified.await;
        }
    }
}

/// Lets the timer raise it.
impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.raise();
    }
}

/// The output of `work`, or `None` if `limit` ends first.
pub(crate) async fn unless<F: Future>(limit: impl Future, work: F) -> Option<F::Output> {
    let (mut limit, mut work) = (pin!(limit), pin!(work));
    poll_fn(|cx| match work.as_mut().poll(cx) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending => limit.as_mut().poll(cx).map(|_| None),
    })
    .await
}
