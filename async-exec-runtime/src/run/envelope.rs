//! The future around a body. With its handle and its output, it is the call's one allocation.
//!
//! `async-task` serves here as a pinned box with a join handle, not as a scheduler. The body is
//! polled with the waker of whoever runs the task, and on `Pending` the envelope wakes itself, which
//! hands the `Runnable` straight back through the frame. So a task always has exactly one owner,
//! a queue or a runner, and every task ends by being polled: one that must not run is polled with a
//! refusal in its frame, and resolves its handle and reports like any other.

use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;

use super::body::Finished;
use super::outcome::{Describe, Outcome};
use crate::executor::frame::{self, Frame};
use crate::executor::{Flags, Runnable, Task};
use crate::report::{Cause, Fault, Report, TaskFailure};
use crate::util::unwind;

/// What a task takes along from its caller.
pub(crate) trait Surroundings: Default + Send + 'static {
    /// Runs one poll of the body. The error is the message of a panic.
    #[inline]
    fn around<R>(&mut self, poll: impl FnOnce() -> R) -> Result<R, String> {
        unwind::catch(poll)
    }

    fn take_arguments(&mut self) -> Option<String> {
        None
    }
}

impl Surroundings for () {}

/// `inspect` tells whether a value is an `Err`.
#[inline]
pub(crate) fn allocate<T: Send + 'static>(
    body: impl Future<Output = Finished<T>> + Send + 'static,
    inspect: impl Fn(&T) -> Option<Describe<T>> + Send + 'static,
    surroundings: impl Surroundings,
) -> (Runnable, Task<Outcome<T>>) {
    let envelope = Envelope { body: Some(body), inspect, surroundings };
    async_task::Builder::new().metadata(Flags::default()).spawn(|_| envelope, frame::take_back)
}

/// Allocates a run that has neither a caller nor a handle.
pub(crate) fn allocate_detached(
    body: impl Future<Output = Finished<()>> + Send + 'static,
) -> Runnable {
    let (runnable, task) = allocate(body, |()| None, ());
    task.detach();
    runnable
}

pin_project! {
    struct Envelope<B, I, S> {
        #[pin]
        body: Option<B>,
        inspect: I,
        surroundings: S,
    }
}

impl<T, B, I, S: Surroundings> Future for Envelope<B, I, S>
where
    B: Future<Output = Finished<T>>,
    I: Fn(&T) -> Option<Describe<T>>,
{
    type Output = Outcome<T>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Outcome<T>> {
        let mut this = self.project();
        let Finished { result, attempt } = match frame::with(Frame::begin_poll) {
            Err(cause) => Finished::first(Err(cause.into())),
            Ok(waker) => {
                let body = this.body.as_mut().as_pin_mut().expect("polled only until it ends");
                let polled =
                    this.surroundings.around(|| body.poll(&mut Context::from_waker(&waker)));
                frame::with(|frame| frame.waker = Some(waker));
                match polled {
                    Ok(Poll::Ready(ended)) => ended,
                    Err(panic) => Finished::first(Err(Cause::Panicked(panic).into())),
                    Ok(Poll::Pending) => {
                        cx.waker().wake_by_ref();
                        return Poll::Pending;
                    }
                }
            }
        };
        // `async-task` aborts the process if a destructor panics, so they all run here.
        unwind::contain(|| this.body.set(None));
        let arguments = this.surroundings.take_arguments();
        unwind::contain(|| drop(std::mem::take(this.surroundings)));
        let describe = result.as_ref().ok().and_then(this.inspect);
        let (value, fault) = match result {
            Ok(value) => (Some(value), describe.map(|_| Cause::Failed(String::new()).into())),
            Err(fault) => (None, Some(fault)),
        };
        if let Some(halt) = frame::conclude(fault.as_deref().map(|fault: &Fault| &fault.cause)) {
            unwind::contain(|| drop(value));
            unwind::contain(|| drop(fault));
            return Poll::Ready(Outcome { value: None, report: Some(halt), describe: None });
        }
        let report = fault.map(|fault| report(*fault, attempt, arguments));
        Poll::Ready(Outcome { value, report, describe })
    }
}

#[cold]
fn report(fault: Fault, attempt: u32, arguments: Option<String>) -> std::sync::Arc<Report> {
    let value = fault.error.and_then(|error| error.value);
    let report = frame::with(|frame| {
        let failure = frame.executor.failure(frame.label.clone(), fault.cause);
        let failure = TaskFailure { attempt, arguments, value, ..failure };
        Report::new(&frame.executor.env.reporter, failure)
    });
    if fault.is_reported {
        report.observe();
    }
    report
}
