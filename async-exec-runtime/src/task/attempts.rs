//! Timeouts and retries, for tasks, jobs and durable tasks alike.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Wake};
use std::time::Duration;

use async_exec_core::Retry;

use super::error::Cause;
use super::failure::ErrorValue;
use super::frame;
use super::overrun::Overrun;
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

    pub(crate) fn is_one(&self) -> bool {
        self.timeout.is_none() && self.retry.back_off(1, 0.0).is_none()
    }

    /// Tries `body` until it yields a value that is not `retryable`, or attempts run out. A
    /// timeout is retried, and a panic is not. A run that has lost its lease gets no further attempt.
    pub(crate) async fn run<T, F: Future<Output = T>>(
        self,
        mut overrun: Option<Arc<Overrun>>,
        mut body: impl FnMut() -> F,
        retryable: impl Fn(&T) -> bool,
    ) -> BodyResult<T> {
        // Kept here, since the task may come back from its rest in another frame.
        let revocation = frame::with(|frame| frame.revocation.clone());
        let is_revoked = || revocation.as_ref().is_some_and(|signal| signal.is_raised());
        let mut attempt = 1;
        loop {
            let back_off = self.retry.back_off(attempt, fastrand::f64());
            let wait = {
                let result = self.once(overrun.take_if(|_| back_off.is_none()), &mut body).await;
                match back_off.filter(|_| !is_revoked()) {
                    Some(wait) if result.as_ref().map_or(true, &retryable) => wait,
                    _ => return result,
                }
            };
            tracing::debug!(target: crate::log::TARGET, attempt, ?wait, "retrying");
            rest(wait).await;
            if is_revoked() {
                let why = "it lost its lock while it waited for its next attempt";
                return Err(Cause::Failed(why.to_owned()).into());
            }
            attempt += 1;
            frame::with(|frame| (frame.attempt, frame.revocation) = (attempt, revocation.clone()));
        }
    }

    /// With an `overrun`, a blocking body's handle resolves at the deadline, not at its end.
    pub(crate) async fn once<F: Future>(
        self,
        overrun: Option<Arc<Overrun>>,
        body: impl FnOnce() -> F,
    ) -> BodyResult<F::Output> {
        let Some(limit) = self.timeout else { return Ok(body().await) };
        let deadline = Deadline::arm(limit, overrun);
        let output = unless(deadline.expiry.raised(), body()).await;
        let overran = deadline.expiry.is_raised() && frame::with(|frame| frame.blocking);
        output.filter(|_| !overran).ok_or_else(|| Cause::TimedOut(limit).into())
    }
}

/// What the attempts of a job or durable task came to, with a panic or an `Err` as its fault.
pub(crate) fn flatten(
    caught: Result<BodyResult<Result<(), ErrorValue>>, String>,
) -> BodyResult<()> {
    let returned = caught.map_err(Cause::Panicked)??;
    Ok(returned?)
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
    halt: Option<Halt>,
}

struct Halt {
    executor: Arc<Executor>,
    ticket: u64,
    attempt: u32,
    limit: Duration,
    overrun: Arc<Overrun>,
}

impl Deadline {
    fn arm(limit: Duration, overrun: Option<Arc<Overrun>>) -> Self {
        let expiry = Arc::<Signal>::default();
        let (timer, halt) = frame::with(|frame| {
            frame.expiry = Some(Arc::clone(&expiry));
            let halt = overrun.map(|overrun| Halt {
                executor: Arc::clone(&frame.executor),
                ticket: frame.ticket,
                attempt: frame.attempt,
                limit,
                overrun,
            });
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
        let Some(Halt { executor, ticket, attempt, limit, overrun }) = &self.halt else { return };
        if let Some(report) = executor.halt(*ticket, Cause::TimedOut(*limit)) {
            overrun.record(report, *attempt);
            // Letting go may call the error handler, which must stay off the timer.
            Arc::clone(&executor.env).spawn(async move { drop(self) });
        }
    }
}
