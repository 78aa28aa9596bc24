use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::error::{Cause, TaskError};
use super::outcome::Outcome;
use super::overrun::Overrun;
use super::shell::FallibleTask;
use crate::blocking;
use crate::executor::{Entry, Executor, Receipt};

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
    Submitted(FallibleTask<Outcome<T>>, Receipt),
    Failed(TaskError),
    Spent,
}

impl<T> TaskHandle<T> {
    #[inline]
    pub(crate) fn submit(
        executor: Arc<Executor>,
        entry: Entry,
        task: FallibleTask<Outcome<T>>,
    ) -> Self {
        Self(State::Submitted(task, executor.submit(entry)))
    }

    pub(super) fn with_overrun(mut self, overrun: Option<Arc<Overrun>>) -> Self {
        if let State::Submitted(_, receipt) = &mut self.0 {
            receipt.overrun = overrun;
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
        if let State::Submitted(_, receipt) = &mut self.0 {
            receipt.block_for_room();
        }
        if self.is_refused() { blocking::block_on(self.refusal()) } else { Ok(self) }
    }

    /// [`accepted`](Self::accepted) for async code: suspends while the call waits for room, and
    /// does not wait for the task to run.
    ///
    /// # Errors
    ///
    /// As for [`accepted`](Self::accepted).
    ///
    /// # Cancel safety
    ///
    /// Dropping the future while it waits rejects the call.
    pub async fn admitted(mut self) -> Result<Self, TaskError> {
        if let State::Submitted(_, receipt) = &mut self.0 {
            poll_fn(|cx| receipt.poll_room(cx)).await;
        }
        if self.is_refused() { self.refusal().await } else { Ok(self) }
    }

    fn is_refused(&self) -> bool {
        match &self.0 {
            State::Submitted(_, receipt) => receipt.is_refused(),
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
        if let State::Submitted(task, receipt) = &self.0
            && !task.is_finished()
        {
            receipt.executor.cancel(receipt.ticket, Cause::BY_HANDLE);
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
    /// If the task is an unfinished `async fn` and this is the thread of its current-thread Tokio
    /// runtime, which would never get to run it.
    #[track_caller]
    pub fn blocking_join(mut self) -> Result<T, TaskError> {
        let mut needs_this_thread = false;
        if let State::Submitted(task, receipt) = &mut self.0 {
            receipt.spin_briefly(|| task.is_finished());
            if task.is_finished() {
                return blocking::block_on(self);
            }
            needs_this_thread = receipt.may_need_this_thread();
        }
        let join = move || blocking::block_on(poll_fn(|cx| self.poll_result(cx, true)));
        if !needs_this_thread {
            return blocking::block(join);
        }
        match blocking::try_block_in_place(join) {
            Ok(result) => result,
            Err(_) => panic!(
                "`blocking_join()` would stop the only thread of the runtime that this task needs; \
                 await the handle instead"
            ),
        }
    }

    #[inline]
    fn poll_result(&mut self, cx: &mut Context<'_>, may_block: bool) -> Poll<Result<T, TaskError>> {
        let result = match &mut self.0 {
            State::Submitted(task, receipt) => {
                receipt.spin_briefly(|| task.is_finished());
                if !task.is_finished() {
                    receipt.help(cx, may_block);
                }
                match Pin::new(task).poll(cx) {
                    Poll::Ready(outcome) => {
                        outcome.expect("every task is run to its end").observe()
                    }
                    Poll::Pending => Err(ready!(receipt.poll_verdict(cx))),
                }
            }
            State::Failed(error) => Err(error.clone()),
            State::Spent => panic!("a `TaskHandle` was polled after it resolved"),
        };
        self.detach();
        Poll::Ready(result)
    }

    #[inline]
    fn detach(&mut self) {
        if let State::Submitted(task, receipt) = std::mem::replace(&mut self.0, State::Spent) {
            task.detach();
            drop(receipt);
        }
    }
}

impl<T, E: From<TaskError>> TaskHandle<Result<T, E>> {
    /// Merges the task's own error and [`TaskError`], so that one `?` does for both.
    ///
    /// # Errors
    ///
    /// Either of the two.
    ///
    /// # Cancel safety
    ///
    /// As for the handle.
    pub async fn flatten(self) -> Result<T, E> {
        self.await?
    }
}

impl<T> Unpin for TaskHandle<T> {}

impl<T> Future for TaskHandle<T> {
    type Output = Result<T, TaskError>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.get_mut().poll_result(cx, false)
    }
}

impl<T> Drop for TaskHandle<T> {
    #[inline]
    fn drop(&mut self) {
        self.detach();
    }
}

impl<T> fmt::Debug for TaskHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskHandle").finish_non_exhaustive()
    }
}
