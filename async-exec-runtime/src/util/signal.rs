//! A flag that can be awaited, and racing two futures.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, Wake};

use tokio::sync::SetOnce;

#[derive(Debug, Default)]
pub(crate) struct Signal(SetOnce<()>);

impl Signal {
    pub(crate) fn raise(&self) {
        let _was_raised = self.0.set(());
    }

    #[inline]
    pub(crate) fn is_raised(&self) -> bool {
        self.0.initialized()
    }

    pub(crate) async fn raised(&self) {
        self.0.wait().await;
    }
}

/// Lets the timer raise a signal.
impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.raise();
    }
}

/// Returns the output of `work`, or `None` if `limit` ends first.
pub(crate) async fn unless<F: Future>(limit: impl Future, work: F) -> Option<F::Output> {
    let (mut limit, mut work) = (pin!(limit), pin!(work));
    poll_fn(|cx| match work.as_mut().poll(cx) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending => limit.as_mut().poll(cx).map(|_| None),
    })
    .await
}
