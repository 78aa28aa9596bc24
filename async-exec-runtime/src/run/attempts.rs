//! Timeouts and retries.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use async_exec_core::{Retry, options, parse_duration};
use tracing::{Instrument, Span};

use super::body::{Finished, single_attempt};
use super::current::Attempt;
use super::deadline::{Deadline, OverrunListener};
use super::stored::StoredTask;
use crate::executor::frame;
use crate::report::{Cause, Fault, NextTry, log};
use crate::settings::Options;
use crate::util::{Signal, unless, unwind};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Attempts {
    pub(crate) timeout: Option<Duration>,
    pub(crate) retry: Retry,
}

impl Attempts {
    pub(crate) const ONE: Self = Self { timeout: None, retry: Retry::times(0) };

    pub(crate) fn overridden_by(self, given: &Options<'_>) -> Self {
        let Self { mut timeout, mut retry } = self;
        given.set(&mut timeout, "timeout", options::period);
        retry =
            given.get("retries", options::count).map_or(retry, |n| retry.with_retries(n as u32));
        retry = given.get("retry_delay", parse_duration).map_or(retry, |d| retry.delay(d));
        retry = given.get("retry_jitter", parse_duration).map_or(retry, |d| retry.jitter(d));
        retry = given.get("retry_max_delay", parse_duration).map_or(retry, |d| retry.max_delay(d));
        let multiplier = given.get("retry_multiplier", options::multiplier);
        Self { timeout, retry: multiplier.map_or(retry, |m| retry.multiplier(m)) }
    }
}

/// How one body is to be run.
pub(crate) struct Execution {
    pub(crate) attempts: Attempts,
    pub(crate) first_attempt: u32,
    pub(crate) stored: Option<Arc<StoredTask>>,
    pub(crate) span: Span,
    /// This signal tells the body to stop, and rules out a further attempt.
    pub(crate) lease_lost: Option<Arc<Signal>>,
    /// This signal is raised when the body asks whether to stop, and hears of a shutdown.
    pub(crate) stop_heard: Option<Arc<Signal>>,
    /// The listener hears at once if the last attempt of a plain `fn` outlasts its timeout.
    pub(crate) listener: Option<Arc<dyn OverrunListener>>,
}

impl Execution {
    pub(crate) fn new(attempts: Attempts) -> Self {
        Self {
            attempts,
            first_attempt: 1,
            stored: None,
            span: Span::none(),
            lease_lost: None,
            stop_heard: None,
            listener: None,
        }
    }

    /// Tries `body` until `next_try` says never, or attempts run out. A timeout is retried, and a
    /// panic is not.
    pub(crate) async fn run<T, F: Future<Output = T>>(
        mut self,
        mut body: impl FnMut(&Attempt) -> F,
        next_try: impl Fn(&T) -> NextTry,
    ) -> Finished<T> {
        let mut attempt = self.first_attempt;
        loop {
            let back_off = self.attempts.retry.back_off(attempt, fastrand::f64());
            let listener = self.listener.take_if(|_| back_off.is_none());
            let wait = {
                let once = self.attempt(attempt, listener, &mut body).instrument(self.span.clone());
                let result = unwind::catch_future(once).await.unwrap_or_else(panicked);
                let wait = back_off.filter(|_| !self.has_lost_lease());
                let again = match &result {
                    _ if wait.is_none() => Ok(None),
                    Ok(value) => unwind::catch(|| next_try(value).wait(wait)),
                    Err(fault) => Ok(wait.filter(|_| matches!(fault.cause, Cause::TimedOut(_)))),
                };
                match again {
                    Ok(Some(wait)) => wait,
                    Ok(None) => return Finished { result, attempt },
                    Err(panic) => return Finished { result: panicked(panic), attempt },
                }
            };
            tracing::debug!(target: log::TARGET, parent: self.span.clone().or_current(), attempt, ?wait, "retrying");
            delay(wait).await;
            if self.has_lost_lease() {
                let why = "it lost its lock while it waited for its next attempt";
                return Finished { result: Err(Cause::Failed(why.to_owned()).into()), attempt };
            }
            attempt += 1;
        }
    }

    fn has_lost_lease(&self) -> bool {
        self.lease_lost.as_ref().is_some_and(|lost| lost.is_raised())
    }

    async fn attempt<F: Future>(
        &self,
        number: u32,
        listener: Option<Arc<dyn OverrunListener>>,
        body: impl FnOnce(&Attempt) -> F,
    ) -> Result<F::Output, Box<Fault>> {
        let deadline = self.attempts.timeout.map(|limit| Deadline::arm(limit, number, listener));
        let timed_out = deadline.as_ref().map(Deadline::signal);
        let attempt = Attempt::new(number, timed_out.clone(), self);
        let scope = attempt.clone();
        let body = async move { single_attempt(body(&attempt)).await.result };
        let Some((deadline, timed_out)) = deadline.zip(timed_out) else {
            return scope.scope(body).await;
        };
        // The future is boxed, or every run would have room for its body twice.
        let result = Box::pin(unless(timed_out.raised(), scope.scope(body))).await;
        deadline.judge(result)
    }
}

fn panicked<T>(message: String) -> Result<T, Box<Fault>> {
    Err(Cause::Panicked(message).into())
}

/// Has the executor put the task aside for this long, so that it holds no worker.
async fn delay(wait: Duration) {
    let mut wait = Some(wait);
    poll_fn(|_| match wait.take() {
        None => Poll::Ready(()),
        wait => frame::with(|frame| {
            frame.delay = wait;
            Poll::Pending
        }),
    })
    .await;
}
