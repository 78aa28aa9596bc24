use std::any::{Any, TypeId};
use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use async_exec_core::agenda::LONGEST;
use async_exec_core::{Retry, ZoneRules, options};

use super::context::JobContext;
use super::schedule::{Cadence, Schedule};
use crate::report::{ErrorValue, NextTry};
use crate::run::{Attempts, Body};
use crate::spi::{JobOutline, Lineage};

pub(super) type MakeBody = Arc<dyn Fn(JobContext) -> Body + Send + Sync>;
/// A function of the body's error, with the type that it expects.
type OfError<T> = (TypeId, Arc<dyn Fn(&dyn Any) -> Option<T> + Send + Sync>);

fn of_error<E: 'static, T>(function: impl Fn(&E) -> T + Send + Sync + 'static) -> OfError<T> {
    (TypeId::of::<E>(), Arc::new(move |error| error.downcast_ref().map(&function)))
}

/// A job defined in code: everything that `#[scheduled]` can say.
///
/// ```
/// # use async_exec_runtime::{Job, Schedule, Zone};
/// # fn main() -> anyhow::Result<()> {
/// let nightly = Schedule::cron("0 0 3 * * *")?.zone("Asia/Tokyo".parse::<Zone>()?);
/// let job = Job::new("invoices-acme", nightly, |context| async move {
///     println!("invoicing for {}", context.tick());
/// });
/// # Ok(()) }
/// ```
#[must_use = "a job runs only once it is given to `Builder::job` or `add_job`"]
pub struct Job {
    pub(crate) name: String,
    pub(crate) location: &'static Location<'static>,
    pub(crate) module: &'static str,
    pub(crate) group: Option<String>,
    /// The job was added at run time, so it leaves when it is done, and has no metric labels of its own.
    pub(crate) transient: bool,
    pub(crate) lock: Option<String>,
    /// A job has a lineage only if it has a lock and is named after its function.
    pub(super) lineage: Option<Lineage>,
    pub(super) schedules: Vec<Schedule>,
    pub(super) body: Option<MakeBody>,
    pub(super) blocking: bool,
    pub(super) executor: Option<String>,
    pub(super) enabled: bool,
    pub(super) run_on_start: bool,
    pub(super) attempts: Attempts,
    pub(super) lock_at_most: Option<Duration>,
    pub(super) lock_at_least: Option<Duration>,
    retry_if: Option<OfError<bool>>,
    retry_after: Option<OfError<Option<Duration>>>,
    error_type: TypeId,
}

/// What the body of a [`Job`] may return: `()`, or a `Result` whose error can be displayed.
///
/// To have the error's causes shown too, return it as a `Box<dyn Error + Send + Sync>`, an
/// `io::Error`, or the error of anyhow or eyre.
pub trait JobOutput: sealed::Sealed {}

mod sealed {
    pub trait Sealed {
        type Error: 'static;
        fn into_result(self) -> Result<(), super::ErrorValue>;
    }
}

impl JobOutput for () {}
impl sealed::Sealed for () {
    type Error = ();

    fn into_result(self) -> Result<(), ErrorValue> {
        Ok(())
    }
}

impl<T, E: fmt::Display + Send + 'static> JobOutput for Result<T, E> {}
impl<T, E: fmt::Display + Send + 'static> sealed::Sealed for Result<T, E> {
    type Error = E;

    fn into_result(self) -> Result<(), ErrorValue> {
        self.map(drop).map_err(ErrorValue::display)
    }
}

impl Job {
    pub(super) fn from_parts(
        name: String,
        location: &'static Location<'static>,
        body: MakeBody,
    ) -> Self {
        Self {
            name,
            location,
            module: "",
            group: None,
            transient: false,
            lock: None,
            lineage: None,
            schedules: Vec::new(),
            body: Some(body),
            blocking: false,
            executor: None,
            enabled: true,
            run_on_start: false,
            attempts: Attempts::ONE,
            lock_at_most: None,
            lock_at_least: None,
            retry_if: None,
            retry_after: None,
            error_type: TypeId::of::<()>(),
        }
    }

    /// Makes a job with an async body.
    #[track_caller]
    pub fn new<F, O>(
        name: impl Into<String>,
        schedule: Schedule,
        body: impl Fn(JobContext) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = O> + Send + 'static,
        O: JobOutput,
    {
        let body: MakeBody = Arc::new(move |context| {
            let run = body(context);
            Box::pin(async move { run.await.into_result() })
        });
        let job = Self::from_parts(name.into(), Location::caller(), body);
        Self { error_type: TypeId::of::<O::Error>(), ..job }.also(schedule)
    }

    /// Makes a job whose body may block. It runs on a thread of its executor's.
    #[track_caller]
    pub fn blocking<O: JobOutput>(
        name: impl Into<String>,
        schedule: Schedule,
        body: impl Fn(JobContext) -> O + Send + Sync + 'static,
    ) -> Self {
        let body: MakeBody =
            Arc::new(move |context| Box::pin(std::future::ready(body(context).into_result())));
        let job = Self::from_parts(name.into(), Location::caller(), body);
        Self { blocking: true, error_type: TypeId::of::<O::Error>(), ..job }.also(schedule)
    }

    /// Adds a further schedule. The job's runs count as overlapping whichever schedule began them.
    pub fn also(mut self, schedule: Schedule) -> Self {
        self.schedules.reserve_exact(1);
        self.schedules.push(schedule);
        self
    }

    /// Runs on this executor, not on `scheduling`. A tick that finds it full is skipped.
    pub fn executor(self, name: impl Into<String>) -> Self {
        Self { executor: Some(name.into()), ..self }
    }

    /// With `false`, the job is switched off: [`Builder::job`](crate::Builder::job) leaves it out,
    /// and [`add_job`](crate::ExecHandle::add_job) adds it paused.
    pub fn enabled(self, enabled: bool) -> Self {
        Self { enabled, ..self }
    }

    /// Also runs once as the job is started, unless a schedule does so anyway.
    pub fn run_on_start(self, run_on_start: bool) -> Self {
        Self { run_on_start, ..self }
    }

    /// Limits each attempt. An async body is dropped, and a blocking one is told to stop.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.attempts.timeout = Some(timeout);
        self
    }

    /// Tries a run again after an `Err` or a timeout. The run lasts until its final attempt ends.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.attempts.retry = retry;
        self
    }

    /// Retries only the errors for which `predicate` is true. `E` must be the body's error type.
    pub fn retry_if<E: 'static>(
        self,
        predicate: impl Fn(&E) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { retry_if: Some(of_error(predicate)), ..self }
    }

    /// Where `wait` gives `Some`, that replaces the back-off, as for a partner's `Retry-After`.
    /// `E` must be the body's error type.
    pub fn retry_after<E: 'static>(
        self,
        wait: impl Fn(&E) -> Option<Duration> + Send + Sync + 'static,
    ) -> Self {
        Self { retry_after: Some(of_error(wait)), ..self }
    }

    /// Lets one replica run each tick, by this lock in the store. The name is at most 64 bytes.
    /// Jobs that share a lock exclude each other, and each keeps its own ticks.
    pub fn lock(self, name: impl Into<String>) -> Self {
        Self { lock: Some(name.into()), ..self }
    }

    /// Sets the lease: how long the lock outlives a holder that has died. It is renewed while the
    /// body runs. Defaults to 30 seconds.
    pub fn lock_at_most(self, lease: Duration) -> Self {
        Self { lock_at_most: Some(lease.min(LONGEST)), ..self }
    }

    /// Keeps the lock for at least this long. Only replicas that use ShedLock need that.
    pub fn lock_at_least(self, hold: Duration) -> Self {
        Self { lock_at_least: Some(hold.min(LONGEST)), ..self }
    }

    /// Sets the label under which metrics count this job. Jobs added while running share `dynamic`
    /// unless they are given one, so that the labels stay bounded.
    pub fn metrics_group(self, group: &'static str) -> Self {
        Self { group: Some(group.to_owned()), ..self }
    }

    pub(crate) fn is_on(&self) -> bool {
        self.enabled
            && self.schedules.iter().any(|schedule| !matches!(schedule.cadence, Cadence::Off))
    }

    /// Returns a name that a job in another crate or module would not have.
    pub(crate) fn qualified_name(&self) -> String {
        let module = if self.module.is_empty() { "other" } else { self.module };
        format!("{module}::{}", self.name).replace("::", "-")
    }

    pub(super) fn metrics_label(&self) -> &str {
        self.group.as_deref().unwrap_or(if self.transient { "dynamic" } else { &self.name })
    }

    pub(crate) fn outline(&self) -> JobOutline {
        self.outline_with(&self.schedules)
    }

    pub(super) fn outline_with(&self, schedules: &[Schedule]) -> JobOutline {
        let has_lock = self.lock.is_some();
        let shared =
            schedules.iter().filter(|it| has_lock || matches!(it.cadence, Cadence::Cron(_)));
        JobOutline {
            name: self.name.clone(),
            schedule: Vec::from_iter(schedules.iter().map(Schedule::to_string)).join("; "),
            has_lock,
            jitter: schedules.iter().map(|it| it.jitter).max().unwrap_or_default(),
            series: shared.filter_map(Schedule::series_name).collect(),
        }
    }

    pub(super) fn lease(&self) -> Duration {
        let default = Duration::from_secs(30).max(self.lock_at_least.unwrap_or_default());
        self.lock_at_most.unwrap_or(default)
    }

    pub(super) fn next_try(&self, error: &ErrorValue) -> NextTry {
        fn ask<T>(function: Option<&OfError<T>>, error: &ErrorValue) -> Option<T> {
            function?.1(error.value.as_deref()?)
        }
        if ask(self.retry_if.as_ref(), error) == Some(false) {
            return NextTry::Never;
        }
        ask(self.retry_after.as_ref(), error).flatten().map_or(error.next_try, NextTry::After)
    }

    pub(super) fn check(&mut self, rules: &ZoneRules) -> Vec<String> {
        let locked = self.lock.is_some();
        let settled = self.schedules.iter_mut().map(|schedule| schedule.settle(locked, rules));
        let mut faults = Vec::from_iter(settled.filter_map(Result::err));
        let parsed = [
            options::name(&self.name).err(),
            self.lock.as_deref().and_then(|lock| options::lock_name(lock).err()),
            self.attempts.retry.check().err(),
        ];
        faults.extend(parsed.iter().flatten().map(ToString::to_string));
        let rules = [
            (self.attempts.timeout == Some(Duration::ZERO), "its `timeout` cannot be zero"),
            (
                !locked && self.lock_at_most.or(self.lock_at_least).is_some(),
                "it sets how long to keep a `lock`, but has none",
            ),
            (self.lease() < Duration::from_millis(100), "`lock_at_most` must be 100 ms or more"),
            (
                self.lock_at_least.is_some_and(|hold| hold > self.lease()),
                "`lock_at_least` is longer than `lock_at_most`",
            ),
            (
                self.retry_if.as_ref().is_some_and(|(of, _)| *of != self.error_type),
                "`retry_if` takes another error type than the body returns",
            ),
            (
                self.retry_after.as_ref().is_some_and(|(of, _)| *of != self.error_type),
                "`retry_after` takes another error type than the body returns",
            ),
        ];
        faults.extend(rules.iter().filter(|(broken, _)| *broken).map(|(_, why)| (*why).to_owned()));
        faults
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Job").field(&self.name).field(&self.schedules).finish()
    }
}
