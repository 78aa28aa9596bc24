//! The future around a body. With its handle and its output, it is the call's one allocation.
//!
//! `async-task` serves here as a pinned box with a join handle, not as a scheduler. The body is
//! polled with the waker of whoever runs the task, and on `Pending` the shell wakes itself, which
//! hands the `Runnable` straight back through the frame. So a task always has exactly one owner,
//! a queue or a seat, and every task ends by being polled: one that must not run is polled with a
//! refusal in its frame, and resolves its handle and reports like any other.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use pin_project_lite::pin_project;
use tracing::Span;

use super::decorator::{self, Decoration};
use super::error::Cause;
use super::failure::{Fault, TaskFailure};
use super::frame::{self, Frame};
use super::outcome::{Describe, Outcome, Report};
use crate::env::Env;
use crate::unwind;

/// The byte of metadata is there to be read, which brings the task into the cache.
pub(crate) type Runnable = async_task::Runnable<u8>;
pub(crate) type FallibleTask<T> = async_task::FallibleTask<T, u8>;

pub(crate) type BodyResult<T> = Result<T, Box<Fault>>;

/// What a task takes along from its caller.
pub(crate) struct Baggage {
    span: Span,
    extras: Option<Box<Extras>>,
}

struct Extras {
    decorations: Vec<Box<dyn Decoration>>,
    arguments: Option<String>,
    /// A decorator panicked while capturing, so the body must not run without its context.
    spoiled: Option<String>,
}

impl Baggage {
    pub(crate) fn none() -> Self {
        Self { span: Span::none(), extras: None }
    }

    #[inline]
    pub(crate) fn capture(env: &Env, arguments: Option<String>) -> Self {
        let extras = (arguments.is_some() || !env.decorators.is_empty()).then(|| {
            let captured = unwind::catch(|| decorator::capture(&env.decorators));
            let spoiled = captured.as_ref().err().cloned();
            Box::new(Extras { decorations: captured.unwrap_or_default(), arguments, spoiled })
        });
        Self { span: Span::current(), extras }
    }

    #[inline]
    fn is_empty(&self) -> bool {
        self.span.is_none() && self.extras.is_none()
    }

    #[inline]
    fn around<T>(&mut self, poll: impl FnOnce() -> T) -> Result<T, String> {
        let polled = unwind::catch(|| {
            let _entered = self.span.enter();
            match self.extras.as_deref_mut() {
                None => Ok(poll()),
                Some(Extras { spoiled: Some(panic), .. }) => Err(std::mem::take(panic)),
                Some(extras) => decorator::run_inside(&mut extras.decorations, poll),
            }
        });
        polled.flatten()
    }
}

#[inline]
pub(crate) fn allocate<T, B, I>(
    body: B,
    inspect: I,
    baggage: Baggage,
) -> (Runnable, FallibleTask<Outcome<T>>)
where
    T: Send + 'static,
    B: Future<Output = BodyResult<T>> + Send + 'static,
    I: Fn(&T) -> Option<Describe<T>> + Send + 'static,
{
    let (body, builder) = (Some(body), async_task::Builder::new().metadata(0));
    let (runnable, task) = if baggage.is_empty() {
        builder.spawn(|_| Shell { body, inspect, hold: () }, hand_back)
    } else {
        builder.spawn(|_| Shell { body, inspect, hold: baggage }, hand_back)
    };
    (runnable, task.fallible())
}

fn hand_back(runnable: Runnable) {
    frame::with(|frame| frame.pending = Some(runnable));
}

/// Room for baggage, or none: a task without it is up to 48 bytes smaller.
trait Hold {
    fn baggage(&mut self) -> Option<&mut Baggage>;
}

impl Hold for () {
    #[inline]
    fn baggage(&mut self) -> Option<&mut Baggage> {
        None
    }
}

impl Hold for Baggage {
    #[inline]
    fn baggage(&mut self) -> Option<&mut Baggage> {
        Some(self)
    }
}

pin_project! {
    struct Shell<B, I, H> {
        #[pin]
        body: Option<B>,
        inspect: I,
        hold: H,
    }
}

impl<T, B, I, H: Hold> Future for Shell<B, I, H>
where
    B: Future<Output = BodyResult<T>>,
    I: Fn(&T) -> Option<Describe<T>>,
{
    type Output = Outcome<T>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Outcome<T>> {
        let mut this = self.project();
        let result = match frame::with(begin_poll) {
            Err(cause) => Err(cause.into()),
            Ok(waker) => {
                let body = this.body.as_mut().as_pin_mut().expect("polled only until it ends");
                let poll = || body.poll(&mut Context::from_waker(&waker));
                let polled = match this.hold.baggage() {
                    Some(baggage) => baggage.around(poll),
                    None => unwind::catch(poll),
                };
                let polled =
                    polled.unwrap_or_else(|panic| Poll::Ready(Err(Cause::Panicked(panic).into())));
                frame::with(|frame| frame.waker = Some(waker));
                let Poll::Ready(result) = polled else {
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                };
                result
            }
        };
        // `async-task` aborts the process if a destructor panics, so they all run here.
        unwind::contain(|| this.body.set(None));
        let describe = result.as_ref().ok().and_then(this.inspect);
        let (value, fault) = match result {
            Ok(value) => (Some(value), describe.map(|_| Cause::Failed(String::new()).into())),
            Err(fault) => (None, Some(fault)),
        };
        let (halted, report) = conclude(fault, this.hold.baggage());
        if let Some(baggage) = this.hold.baggage() {
            unwind::contain(|| drop(std::mem::replace(baggage, Baggage::none())));
        }
        if halted {
            unwind::contain(|| drop(value));
            return Poll::Ready(Outcome { value: None, report, describe: None });
        }
        Poll::Ready(Outcome { value, report, describe })
    }
}

#[inline]
fn begin_poll(frame: &mut Frame) -> Result<Waker, Cause> {
    match frame.refusal.take() {
        Some(cause) => Err(cause),
        // `conclude` puts the true cause in its place.
        None if frame.is_halted() => Err(Cause::BY_HANDLE),
        None => Ok(frame.waker.take().expect("a seat lends its waker for each poll")),
    }
}

/// Settles the outcome against a halt, and counts it, before the handle can see it.
fn conclude(
    mut fault: Option<Box<Fault>>,
    baggage: Option<&mut Baggage>,
) -> (bool, Option<std::sync::Arc<Report>>) {
    let concluded = frame::with(|frame| {
        let verdict = frame.executor.conclude(frame);
        let halted = verdict.is_some();
        let report = verdict.or_else(|| {
            let Fault { cause, error } = *fault.take()?;
            let value = error.and_then(|error| error.value);
            let failure = TaskFailure { value, ..TaskFailure::new(frame.error(cause)) };
            Some(Report::new(&frame.executor.env, failure))
        });
        if let Some(report) = &report {
            report.amend(|failure| {
                failure.attempt = frame.attempt;
                failure.arguments =
                    baggage.and_then(|baggage| baggage.extras.as_mut()?.arguments.take());
            });
        }
        frame.executor.counters.count(frame.on_worker, report.as_deref().map(Report::cause));
        (halted, report)
    });
    if fault.is_some() {
        unwind::contain(|| drop(fault));
    }
    concluded
}

pin_project! {
    /// An `async fn` as a body. An `async` block in its place would hold the future twice.
    pub(crate) struct Unguarded<F> {
        #[pin]
        pub(crate) future: F,
    }
}

impl<F: Future> Future for Unguarded<F> {
    type Output = BodyResult<F::Output>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.project().future.poll(cx).map(Ok)
    }
}
