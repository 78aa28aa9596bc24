//! Timeouts and retries, for tasks, jobs and durable tasks alike.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Wake};
use std::time::Duration;

use async_exec_core::Retry;

use super::error::Cause;
use super::frame;
use super::shell::BodyResult;
use crate::executor::Executor;
use crate::signal::{Signal, unless};
use crate::timer::{Alarm, Timer};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Attempts {
    pub(crate) timeout: Option<Duration>,
    pub(crate) retry: Retry,
}

impl Attempts {
    pub(crate) const ONE: Self = Self { timeout: None, retry: Retry::times(0) };

    /// Tries `body` until it yields a value that is not `retryable`, or attempts run out. A
    /// timeout is always retried, and a panic never.
    pub(crate) async fn run<T, F: Future<Output = T>>(
        self,
        awaited: bool,
        mut body: impl FnMut() -> F,
        retryable: impl Fn(&T) -> bool,
    ) -> BodyResult<T> {
        let mut attempt = 1;
        loop {
            frame::with(|frame| frame.attempt = attempt);
            let back_off = self.retry.back_off(attempt, fastrand::f64());
            let wait = {
                let result = self.once(awaited && back_off.is_none(), &mut body).await;
                match back_off {
                    Some(wait) if result.as_ref().map_or(true, &retryable) => wait,
                    _ => return result,
                }
            };
            tracing::debug!(target: crate::log::TARGET, attempt, ?wait, "retrying");
            rest(wait).await;
            attempt += 1;
        }
    }

    /// With `releases_handle`, a blocking body's handle resolves at the deadline, not at its end.
    pub(crate) async fn once<F: Future>(
        self,
        releases_handle: bool,
        body: impl FnOnce() -> F,
    ) -> BodyResult<F::Output> {
        let Some(limit) = self.timeout else { return Ok(body().await) };
        let deadline = Deadline::arm(limit, releases_handle);
        let output = unless(deadline.expiry.raised(), body()).await;
        let overran = deadline.expiry.is_raised() && frame::with(|frame| frame.blocking);
        output.filter(|_| !overran).ok_or_else(|| Cause::TimedOut(limit).into())
    }
}

/// Asks the seat for a back-off. A worker puts the task aside for that long, and moves on.
async fn rest(wait: Duration) {
    let mut wait = Some(wait);
    poll_fn(|_| match wait.take() {
        None => Poll::Ready(()),
        wait => frame::with(|frame| {
            frame.rest = wait;
            Poll::Pending
        }),
    })
    .await;
}

struct Deadline {
    expiry: Arc<Signal>,
    timer: Arc<Timer>,
    alarm: Alarm,
}

struct Expire {
    expiry: Arc<Signal>,
    halt: Option<(Arc<Executor>, u64, Duration)>,
}

impl Deadline {
    fn arm(limit: Duration, releases_handle: bool) -> Self {
        let expiry = Arc::<Signal>::default();
        let (timer, halt) = frame::with(|frame| {
            frame.expiry = Some(Arc::clone(&expiry));
            let halt = (releases_handle && frame.blocking)
                .then(|| (Arc::clone(&frame.executor), frame.ticket, limit));
            (Arc::clone(&frame.executor.env.timer), halt)
        });
        let expire = Arc::new(Expire { expiry: Arc::clone(&expiry), halt });
        Self { alarm: timer.arm_after(limit, expire.into()), expiry, timer }
    }
}

impl Drop for Deadline {
    fn drop(&mut self) {
        self.timer.disarm(self.alarm);
    }
}

impl Wake for Expire {
    fn wake(self: Arc<Self>) {
        self.expiry.raise();
        if let Some((executor, ticket, limit)) = &self.halt {
            executor.halt(*ticket, Cause::TimedOut(*limit));
        }
    }
}
