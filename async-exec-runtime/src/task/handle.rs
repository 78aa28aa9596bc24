use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use crate::executor::Submission;
use crate::report::{Cause, Report, TaskError};
use crate::run::{Outcome, Overrun, OverrunListener};
use crate::util::blocking;

/// The result of a task that has already been submitted.
///
/// Await it, call [`blocking_join`](Self::blocking_join), or drop it: the task goes on either way.
/// A failure that the handle does not report goes to the error handler instead.
///
/// # Cancel safety
///
/// Dropping the handle detaches the task, and awaiting `&mut handle` can be abandoned and resumed.
/// The exception is a call that still waits for room under [`Rejection::Wait`](crate::Rejection).
pub struct TaskHandle<T>(State<T>);

enum State<T> {
    Submitted(Submission<Outcome<T>>, Option<Arc<UnreadTimeout>>),
    Failed(TaskError),
    Spent,
}

impl<T> TaskHandle<T> {
    #[inline]
    pub(super) fn submitted(submission: Submission<Outcome<T>>) -> Self {
        Self(State::Submitted(submission, None))
    }

    pub(super) fn with_timeout(mut self, timeout: Option<Arc<UnreadTimeout>>) -> Self {
        if let State::Submitted(_, unread) = &mut self.0 {
            *unread = timeout;
        }
        self
    }

    pub(crate) fn failed(error: TaskError) -> Self {
        Self(State::Failed(error))
    }

    /// Tells at once whether the executor took the task, so that a server can answer 503.
    ///
    /// Under [`Rejection::Wait`](crate::Rejection) it blocks until there is room; async code should
    /// await [`admitted`](Self::admitted) instead.
    ///
    /// # Errors
    ///
    /// The task was rejected or discarded, or its instance is missing or shutting down. The error
    /// handler is not told as well.
    pub fn accepted(mut self) -> Result<Self, TaskError> {
        if let State::Submitted(submission, _) = &mut self.0 {
            submission.block_for_room();
        }
        if self.is_refused() { blocking::block_on(self.refusal()) } else { Ok(self) }
    }

    /// Does what [`accepted`](Self::accepted) does, for async code. It suspends while the call
    /// waits for room, and does not wait for the task to run.
    ///
    /// # Errors
    ///
    /// Fails as [`accepted`](Self::accepted) does.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future while it waits rejects the call.
    pub async fn admitted(mut self) -> Result<Self, TaskError> {
        if let State::Submitted(submission, _) = &mut self.0 {
            poll_fn(|cx| submission.poll_room(cx)).await;
        }
        if self.is_refused() { self.refusal().await } else { Ok(self) }
    }

    fn is_refused(&self) -> bool {
        match &self.0 {
            State::Submitted(submission, _) => submission.is_refused(),
            State::Failed(_) => true,
            State::Spent => false,
        }
    }

    /// Waits only if another thread is refusing the call at this moment.
    async fn refusal(self) -> Result<Self, TaskError> {
        Err(self.await.err().expect("a refused task does not run"))
    }

    /// Cancels the task unless it has finished, and the handle then resolves as cancelled.
    ///
    /// A task that has not started never will. A running `async fn` is dropped at its next await.
    /// A running plain `fn` cannot be interrupted: [`should_stop`](crate::should_stop) turns true
    /// for it, and the handle resolves without waiting for it to return.
    pub fn cancel(&self) {
        if let State::Submitted(submission, _) = &self.0 {
            submission.cancel();
        }
    }

    /// Waits for the result in code that is not async.
    ///
    /// # Errors
    ///
    /// See [`TaskError`].
    ///
    /// # Panics
    ///
    /// Panics if the task is an unfinished `async fn` and this is the thread of its current-thread
    /// Tokio runtime, which would never get to run it.
    #[track_caller]
    pub fn blocking_join(mut self) -> Result<T, TaskError> {
        let State::Submitted(submission, _) = &mut self.0 else { return blocking::block_on(self) };
        let Some(joined) = submission.join() else {
            panic!(
                "`blocking_join()` would stop the only thread of the runtime that this task needs; \
                 await the handle instead"
            );
        };
        observe(joined)
    }
}

#[inline]
fn observe<T>(end: Result<Outcome<T>, Arc<Report>>) -> Result<T, TaskError> {
    end.map_err(|halt| halt.observe())?.observe()
}

impl<T, E: From<TaskError>> TaskHandle<Result<T, E>> {
    /// Merges the task's own error and [`TaskError`], so that one `?` does for both.
    ///
    /// # Errors
    ///
    /// Returns the task's own error, or a [`TaskError`] converted to that type.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future has the same effect as dropping the handle.
    pub async fn flatten(self) -> Result<T, E> {
        self.await?
    }
}

impl<T> Unpin for TaskHandle<T> {}

impl<T> Future for TaskHandle<T> {
    type Output = Result<T, TaskError>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let result = match &mut self.0 {
            State::Submitted(submission, _) => observe(ready!(submission.poll(cx))),
            State::Failed(error) => Err(error.clone()),
            State::Spent => panic!("a `TaskHandle` was polled after it resolved"),
        };
        self.0 = State::Spent;
        Poll::Ready(result)
    }
}

impl<T> fmt::Debug for TaskHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskHandle").finish_non_exhaustive()
    }
}

/// Reports the timeout of a plain `fn` without waiting for its body. The handle and the deadline
/// share it; once both have let go, a timeout that the handle has not read goes to the handler.
pub(super) struct UnreadTimeout {
    arguments: Option<String>,
    report: OnceLock<Arc<Report>>,
}

impl UnreadTimeout {
    pub(super) fn new(arguments: Option<String>) -> Arc<Self> {
        Arc::new(Self { arguments, report: OnceLock::new() })
    }
}

impl OverrunListener for UnreadTimeout {
    fn overran(self: Arc<Self>, Overrun { executor, id, attempt, limit, .. }: &Overrun) {
        let Some(report) = executor.halt(*id, Cause::TimedOut(*limit)) else { return };
        report.amend(|failure| {
            (failure.attempt, failure.arguments) = (*attempt, self.arguments.clone())
        });
        self.report.get_or_init(|| report);
        // Letting go may call the error handler, which must stay off the timer.
        executor.env.spawn_chore(async move { drop(self) });
    }
}

impl Drop for UnreadTimeout {
    fn drop(&mut self) {
        self.report.get().inspect(|report| report.deliver());
    }
}
