//! From a call to a task in an executor.

use std::panic::Location;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use super::attempts::Attempts;
use super::error::{Cause, TaskError};
use super::handle::TaskHandle;
use super::label::{Label, Site};
use super::outcome::Describe;
use super::overrun::Overrun;
use super::shell::{self, Baggage, BodyResult, Unguarded};
use crate::executor::{Entry, Executor};
use crate::instance::locate;
use crate::log::{self, Throttle};
use crate::settings::Literals;

/// What `#[async_task]` records about a function.
#[derive(Debug)]
pub struct TaskDef {
    pub(crate) site: Site,
    pub(crate) blocking: bool,
    pub(crate) options: Literals,
    /// Its place in every instance's table of routes.
    pub(crate) index: OnceLock<usize>,
    unheard_calls: Throttle,
}

/// Where one instance sends the calls of one function.
#[derive(Clone)]
pub(crate) struct Route {
    pub(crate) executor: Arc<Executor>,
    pub(crate) lane: Option<u32>,
    pub(crate) attempts: Attempts,
}

#[doc(hidden)]
impl TaskDef {
    #[track_caller]
    pub const fn new(name: &'static str, blocking: bool, options: Literals) -> Self {
        let site = Site { name: std::borrow::Cow::Borrowed(name), location: Location::caller() };
        Self { site, blocking, options, index: OnceLock::new(), unheard_calls: Throttle::new() }
    }

    #[inline]
    pub fn call<T: Send + 'static>(
        &'static self,
        arguments: Option<String>,
        future: impl Future<Output = T> + Send + 'static,
        inspect: impl Fn(&T) -> Option<Describe<T>> + Send + 'static,
    ) -> TaskHandle<T> {
        match self.find_route(|route| (Arc::clone(&route.executor), route.lane)) {
            Ok((executor, lane)) => {
                self.submit(executor, lane, arguments, Unguarded { future }, inspect)
            }
            Err(error) => TaskHandle::failed(error),
        }
    }

    pub fn call_with_timeout<T: Send + 'static>(
        &'static self,
        arguments: Option<String>,
        future: impl Future<Output = T> + Send + 'static,
        inspect: impl Fn(&T) -> Option<Describe<T>> + Send + 'static,
    ) -> TaskHandle<T> {
        self.with_attempts(
            arguments,
            |attempts, overrun| attempts.once(overrun, || future),
            inspect,
        )
    }

    pub fn call_with_retries<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &'static self,
        arguments: Option<String>,
        attempt: impl FnMut() -> F + Send + 'static,
        inspect: impl Fn(&T) -> Option<Describe<T>> + Copy + Send + Sync + 'static,
        retry_if: impl Fn(&T) -> bool + Send + Sync + 'static,
    ) -> TaskHandle<T> {
        let retryable = move |value: &T| inspect(value).is_some() && retry_if(value);
        self.with_attempts(
            arguments,
            |attempts, overrun| attempts.run(overrun, attempt, retryable),
            inspect,
        )
    }

    fn with_attempts<T: Send + 'static, B: Future<Output = BodyResult<T>> + Send + 'static>(
        &'static self,
        arguments: Option<String>,
        body: impl FnOnce(Attempts, Option<Arc<Overrun>>) -> B,
        inspect: impl Fn(&T) -> Option<Describe<T>> + Send + 'static,
    ) -> TaskHandle<T> {
        match self.find_route(Route::clone) {
            Ok(Route { executor, lane, attempts }) => {
                let may_overrun = self.blocking && attempts.timeout.is_some();
                let overrun = may_overrun.then(|| Overrun::new(arguments.clone()));
                let body = body(attempts, overrun.clone());
                self.submit(executor, lane, arguments, body, inspect).with_overrun(overrun)
            }
            Err(error) => TaskHandle::failed(error),
        }
    }

    #[inline]
    fn submit<T: Send + 'static>(
        &'static self,
        executor: Arc<Executor>,
        lane: Option<u32>,
        arguments: Option<String>,
        body: impl Future<Output = BodyResult<T>> + Send + 'static,
        inspect: impl Fn(&T) -> Option<Describe<T>> + Send + 'static,
    ) -> TaskHandle<T> {
        let baggage = Baggage::capture(&executor.env, arguments);
        let (runnable, task) = shell::allocate(body, inspect, baggage);
        let entry = Entry::new(runnable, Label::Function(&self.site), self.blocking, lane);
        TaskHandle::submit(executor, entry, task)
    }

    #[inline]
    fn find_route<R>(&'static self, read: impl Fn(&Route) -> R) -> Result<R, TaskError> {
        match locate::with_instance(|instance| instance.routes.get(*self.index.get()?).map(&read)) {
            Ok(Some(route)) => Ok(route),
            Ok(None) => Err(self.not_enabled("it was linked in after `enable()`")),
            Err(why) => Err(self.not_enabled(why)),
        }
    }

    #[cold]
    fn not_enabled(&'static self, why: &'static str) -> TaskError {
        let error = TaskError::new(Label::Function(&self.site), None, Cause::NotEnabled(why));
        if let Some(suffix) = self.unheard_calls.pass() {
            log::error(format_args!("{error}{suffix}"));
        }
        error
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
