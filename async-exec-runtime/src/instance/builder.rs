use std::any::Any;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::owner::AsyncExec;
use super::startup::Mode;
use crate::executor::ExecutorConfig;
use crate::report::{EnableError, ErrorHandler, Faults, TaskFailure};
use crate::run::state::StateMap;
use crate::scheduler::{Job, Pacing, Run};
use crate::settings;
use crate::spi::Backend;
use crate::task::{Decorator, TaskDecorator};
use crate::time::Clock;

/// Adds the store under its own type, which only `with` knows.
type OfferStore = fn(&mut StateMap, Arc<dyn Backend>);
type JobFilter = Box<dyn Fn(&str) -> bool + Send>;

/// Finds every annotated function, checks it, and starts the executors and the scheduler. It is
/// short for `builder().enable()`.
///
/// # Errors
///
/// See [`Builder::enable`].
pub fn enable() -> Result<AsyncExec, EnableError> {
    builder().enable()
}

/// Begins an instance that needs state, settings or handlers.
pub fn builder() -> Builder {
    Builder::default()
}

/// The configuration of an instance. See [`builder`].
#[derive(Default)]
#[must_use = "nothing runs until `enable()` is called"]
pub struct Builder {
    pub(super) state: StateMap,
    pub(super) executors: Vec<(String, ExecutorConfig)>,
    pub(super) jobs: Vec<Job>,
    pub(super) job_filters: Vec<JobFilter>,
    pub(super) settings: settings::Inputs,
    pub(super) decorators: Vec<Arc<dyn Decorator>>,
    pub(super) on_error: Option<ErrorHandler>,
    pub(super) drain: Option<Duration>,
    pub(super) pacing: Pacing,
    pub(super) backend: Option<Arc<dyn Backend>>,
    pub(super) store_as_state: Option<OfferStore>,
    pub(super) faults: Faults,
}

impl Builder {
    /// Supplies the value for [`Inject<T>`](crate::Inject), and the instance for `T`'s scheduled
    /// methods. An `Arc<T>` serves as a `T` too. Each type can be given once.
    pub fn state<T: Send + Sync + 'static>(mut self, value: T) -> Self {
        if !self.state.insert(value) {
            let subject = format_args!("state `{}`", std::any::type_name::<T>());
            self.faults.add(subject, "it was given twice; wrap one in a type of its own");
        }
        self
    }

    /// Adds an executor, or replaces the one of that name.
    pub fn executor(mut self, name: impl Into<String>, config: ExecutorConfig) -> Self {
        self.executors.push((name.into(), config));
        self
    }

    /// Adds a job beside the annotated ones.
    pub fn job(mut self, job: Job) -> Self {
        self.jobs.push(job);
        self
    }

    /// Switches off the jobs for whose name `keep` is false. They need no state.
    pub fn filter_jobs(mut self, keep: impl Fn(&str) -> bool + Send + 'static) -> Self {
        self.job_filters.push(Box::new(keep));
        self
    }

    /// Reads this TOML, YAML, XML or `.properties` file, of up to 1 MiB, in place of the `application.*`
    /// files in the working directory and `config/`. Of several, the later wins. With the profile
    /// `prod` active, `app-prod.yml` is read after `app.yml`, if it exists.
    pub fn settings_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings.files.push(path.into());
        self
    }

    /// Activates a profile, beside those that `spring.profiles.active` names, which win over it.
    pub fn profile(mut self, name: impl Into<String>) -> Self {
        self.settings.profiles.push(name.into());
        self
    }

    /// Sets one key, above the files and the environment.
    pub fn property(mut self, key: impl Into<String>, value: impl fmt::Display) -> Self {
        self.settings.properties.push((key.into(), value.to_string()));
        self
    }

    /// Carries context from callers into their tasks. The first one added is outermost.
    pub fn decorator(mut self, decorator: impl TaskDecorator) -> Self {
        self.decorators.push(Arc::new(decorator));
        self
    }

    /// Receives every panic, rejection, timeout and `Err` that no handle reported, and every failed
    /// job run, once. It runs on whichever thread ended the task or dropped its handle, so keep it
    /// short. If it panics, or a call of its own fails, that failure is logged instead.
    ///
    /// The default logs, to standard error if no `tracing` subscriber is set.
    pub fn on_error(mut self, handler: impl Fn(&TaskFailure) + Send + Sync + 'static) -> Self {
        self.on_error = Some(Box::new(handler));
        self
    }

    /// Sets how long a shutdown lets work finish. Defaults to 25 seconds, since Kubernetes kills at 30.
    pub fn drain_timeout(mut self, timeout: Duration) -> Self {
        self.drain = Some(timeout);
        self
    }

    /// Adds an `async_exec_store::Store`, for job locks and durable tasks. With its settings, it is
    /// also the value of `Inject<Store>`, unless [`state`](Self::state) gives another.
    pub fn with<S: Backend>(mut self, store: S) -> Self {
        self.store_as_state = Some(|state, store| {
            let store: Arc<dyn Any + Send + Sync> = store;
            state.insert(store.downcast::<S>().expect("settings keep a store's type"));
        });
        if self.backend.replace(Arc::new(store)).is_some() {
            self.faults.add("`with`", "an instance has one store, but two were given");
        }
        self
    }

    /// Checks everything and starts it, on the current Tokio runtime or else on one of its own.
    ///
    /// # Errors
    ///
    /// The error lists every bad setting, unknown executor, duplicate name and missing state, or
    /// says that this Tokio runtime already has an instance. Nothing has been started.
    pub fn enable(self) -> Result<AsyncExec, EnableError> {
        self.start(Clock::system(), Mode::Service)
    }

    /// Runs the job `name` once with no schedules started, waits for the tasks that it made, and
    /// shuts down: the whole life of a Kubernetes CronJob. The job runs even if it is switched off,
    /// and takes its lock if it has one. Return the [`Run`] from `main` for the exit status.
    ///
    /// # Errors
    ///
    /// Fails as [`enable`](Self::enable) does, or if there is no such job.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drains the instance, as dropping [`AsyncExec`] does.
    pub async fn run_job(self, name: impl Into<String>) -> Result<Run, EnableError> {
        let name = name.into();
        let runtime = self.start(Clock::system(), Mode::OneJob(name.clone()))?;
        let instance = Arc::clone(&runtime.instance);
        let job = instance.scheduler.find(&name).expect("start-up has checked the name");
        job.request_run(None).map_err(|error| EnableError::one(error.to_string()))?;
        instance.drained(|_| true).await;
        let run = job.last_tick_result();
        runtime.shutdown().await;
        Ok(run)
    }

    /// Runs the durable tasks that are due, and those that they make due, on any kind of store. Once none
    /// is due or running, it shuts down and returns the latest 100 failures. No job runs.
    ///
    /// # Errors
    ///
    /// Fails as [`enable`](Self::enable) does, or if there is no store or the store fails.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future has the same effect as with [`run_job`](Self::run_job).
    #[cfg(feature = "test-kit")]
    pub async fn run_due(self) -> Result<Vec<crate::report::RecentFailure>, EnableError> {
        let runtime = self.start(Clock::system(), Mode::DueTasks)?;
        let instance = Arc::clone(&runtime.instance);
        let store = instance.backend.as_ref();
        let store =
            store.ok_or_else(|| EnableError::one("`run_due` needs a store; add `.with(store)`"))?;
        while store.has_due_tasks().await.map_err(|why| EnableError::one(why.to_string()))? {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        runtime.shutdown().await;
        Ok(instance.env.reporter.recent())
    }

    /// Takes tasks from `other`. An earlier store stays the value of `Inject<Store>`.
    #[cfg(feature = "test-kit")]
    #[doc(hidden)]
    pub fn with_instead(mut self, other: impl Backend) -> Self {
        self.offer_store_as_state();
        self.backend = Some(Arc::new(other));
        self
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("executors", &self.executors).finish_non_exhaustive()
    }
}
