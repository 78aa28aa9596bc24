//! From a call to a task in an executor.

use std::panic::Location;
use std::sync::{Arc, LazyLock, OnceLock};

use async_exec_core::options;

use super::caller_context::CallerContext;
use super::decorator::Decorators;
use super::handle::{TaskHandle, UnreadTimeout};
use super::locate;
use crate::executor::{Entry, Env, Executor, Executors, LimitId, Submission};
use crate::report::log::{self, Throttle};
use crate::report::{Cause, Label, NextTry, Site, TaskError, sorted, subject};
use crate::run::{Attempts, Describe, Execution, Finished, allocate, single_attempt};
use crate::settings::{Literals, Options, Settings};

/// What `#[async_task]` records about a function.
#[derive(Debug)]
pub struct TaskDef {
    pub(crate) site: Site,
    blocking: bool,
    options: Literals,
    /// The task has this place in every instance's table of routes.
    index: OnceLock<usize>,
    unheard_calls: Throttle,
}

#[doc(hidden)]
pub struct TaskEntry(pub &'static TaskDef);

inventory::collect!(TaskEntry);

/// This lists every task, and each task knows its index in the list.
pub(crate) static TASKS: LazyLock<Vec<&'static TaskDef>> = LazyLock::new(|| {
    let entries = sorted::<TaskEntry>(|entry| entry.0.site.location);
    for (index, entry) in entries.iter().enumerate() {
        entry.0.index.get_or_init(|| index);
    }
    entries.iter().map(|entry| entry.0).collect()
});

/// Where one instance sends the calls of each function.
pub(crate) struct Routes {
    pub(super) env: Arc<Env>,
    by_index: Vec<(Route, Attempts)>,
}

#[derive(Clone)]
pub(super) struct Route {
    pub(super) executor: Arc<Executor>,
    pub(super) limit: Option<LimitId>,
    pub(super) decorators: Option<Decorators>,
}

impl Routes {
    /// Faults are recorded in `settings`.
    pub(crate) fn new(
        env: &Arc<Env>,
        settings: &Settings,
        executors: &Executors,
        decorators: Option<&Decorators>,
    ) -> Arc<Self> {
        let routes = TASKS.iter().filter_map(|def| {
            let subject = subject("task", &def.site.name, def.site.location);
            let options = Options::Attribute(settings, def.options, &subject);
            let attempts = Attempts::ONE.overridden_by(&options);
            let permits = options.get("concurrency_limit", options::limit);
            let executor =
                executors.for_task(options.get("executor", options::name), def.blocking, settings);
            let executor = executor.map_err(|fault| settings.fault(&subject, fault)).ok()?;
            let limit = permits.map(|permits| executor.add_limit(permits));
            Some((Route { executor, limit, decorators: decorators.cloned() }, attempts))
        });
        let routes = Arc::new(Self { env: Arc::clone(env), by_index: routes.collect() });
        env.routes.get_or_init(|| Arc::<Self>::downgrade(&routes));
        routes
    }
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
        let label = Label::Function(&self.site);
        match self.find_route(|(route, _)| route.clone()) {
            Ok(to) => to.submit(label, self.blocking, arguments, single_attempt(future), inspect),
            Err(error) => TaskHandle::failed(error),
        }
    }

    pub fn call_with_timeout<T: Send + 'static>(
        &'static self,
        arguments: Option<String>,
        future: impl Future<Output = T> + Send + 'static,
        inspect: impl Fn(&T) -> Option<Describe<T>> + Send + 'static,
    ) -> TaskHandle<T> {
        let mut future = Some(future);
        let attempt = move || future.take().expect("it has no retries");
        self.call_with_attempts(arguments, attempt, inspect, |_| NextTry::Never)
    }

    pub fn call_with_retries<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &'static self,
        arguments: Option<String>,
        attempt: impl FnMut() -> F + Send + 'static,
        inspect: impl Fn(&T) -> Option<Describe<T>> + Copy + Send + Sync + 'static,
        after_error: impl Fn(&T) -> NextTry + Send + Sync + 'static,
    ) -> TaskHandle<T> {
        let next_try =
            move |value: &T| inspect(value).map_or(NextTry::Never, |_| after_error(value));
        self.call_with_attempts(arguments, attempt, inspect, next_try)
    }

    fn call_with_attempts<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &'static self,
        arguments: Option<String>,
        mut attempt: impl FnMut() -> F + Send + 'static,
        inspect: impl Fn(&T) -> Option<Describe<T>> + Send + 'static,
        next_try: impl Fn(&T) -> NextTry + Send + 'static,
    ) -> TaskHandle<T> {
        let (route, attempts) = match self.find_route(Clone::clone) {
            Ok(found) => found,
            Err(error) => return TaskHandle::failed(error),
        };
        let may_overrun = self.blocking && attempts.timeout.is_some();
        let timeout = may_overrun.then(|| UnreadTimeout::new(arguments.clone()));
        let run = Execution {
            listener: timeout.clone().map(|timeout| timeout as _),
            ..Execution::new(attempts)
        };
        let body = run.run(move |_| attempt(), next_try);
        let label = Label::Function(&self.site);
        route.submit(label, self.blocking, arguments, body, inspect).with_timeout(timeout)
    }

    #[inline]
    fn find_route<R>(
        &'static self,
        read: impl Fn(&(Route, Attempts)) -> R,
    ) -> Result<R, TaskError> {
        match locate::with_routes(|routes| routes.by_index.get(*self.index.get()?).map(&read)) {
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

impl Route {
    #[inline]
    pub(super) fn submit<T: Send + 'static>(
        self,
        label: Label,
        blocking: bool,
        arguments: Option<String>,
        body: impl Future<Output = Finished<T>> + Send + 'static,
        inspect: impl Fn(&T) -> Option<Describe<T>> + Send + 'static,
    ) -> TaskHandle<T> {
        let (runnable, task) = match CallerContext::capture(self.decorators, arguments) {
            Some(context) => allocate(body, inspect, context),
            None => allocate(body, inspect, ()),
        };
        let entry = Entry::new(runnable, label, blocking, self.limit);
        TaskHandle::submitted(Submission::submit(self.executor, entry, task))
    }
}
