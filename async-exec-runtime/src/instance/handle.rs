use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use super::{Instance, StoreHandle};
use crate::executor::Executor;
use crate::report::{ControlError, RecentFailure};
use crate::scheduler::{Job, JobHandle};
use crate::task::TaskExecutor;
use crate::time::Axis;
use crate::util::unless;

/// Inspects and controls an instance. It is cheap to clone, and owns nothing: the instance stops
/// when its [`AsyncExec`](crate::AsyncExec) does.
#[derive(Clone)]
pub struct ExecHandle {
    pub(super) instance: Arc<Instance>,
}

impl ExecHandle {
    /// Returns the executor of this name. `blocking`, `tokio` and `scheduling` are built in.
    pub fn executor(&self, name: impl AsRef<str>) -> Option<TaskExecutor> {
        self.instance.executors.0.get(name.as_ref()).map(|executor| self.wrap(executor))
    }

    /// Returns all executors, by name.
    pub fn executors(&self) -> Vec<TaskExecutor> {
        self.instance.executors.all().map(|executor| self.wrap(executor)).collect()
    }

    fn wrap(&self, executor: &Arc<Executor>) -> TaskExecutor {
        TaskExecutor::new(executor, self.instance.decorators.clone())
    }

    /// Returns the job of this name, unless it is switched off.
    pub fn job(&self, name: impl AsRef<str>) -> Option<JobHandle> {
        self.instance.scheduler.find(name.as_ref()).map(JobHandle)
    }

    /// Returns all jobs that are switched on, by name.
    pub fn jobs(&self) -> Vec<JobHandle> {
        self.instance.scheduler.all().into_iter().map(JobHandle).collect()
    }

    /// Starts a job. One whose schedules all come to an end then removes itself.
    ///
    /// # Errors
    ///
    /// The job is faulty, its name is taken, 64 jobs have its lock, or the scheduler has stopped.
    pub fn add_job(&self, mut job: Job) -> Result<JobHandle, ControlError> {
        let scheduler = &self.instance.scheduler;
        job.transient = true;
        let job =
            scheduler.prepare(job).map_err(|faults| ControlError::invalid(faults.join("; ")))?;
        scheduler.start(Arc::clone(&job))?;
        Ok(JobHandle(job))
    }

    /// Returns the last 100 failures that went to the error handler, newest first. Of rejections,
    /// only one a second is kept.
    pub fn recent_failures(&self) -> Vec<RecentFailure> {
        self.instance.env.reporter.recent()
    }

    /// Returns the names of the jobs and durable tasks that are still running after their `timeout`: a plain
    /// `fn`, or an `async fn` that blocks its thread. Each name comes once, in order.
    pub fn timed_out_runs(&self) -> Vec<String> {
        let overruns = self.instance.env.overruns.lock();
        let now = self.instance.env.timer.clock.read(Axis::Monotonic);
        let stuck = overruns.iter().filter(|(_, (_, since))| *since <= now);
        let names = stuck.map(|(_, (label, _))| label.name().to_owned());
        Vec::from_iter(BTreeSet::from_iter(names))
    }

    /// Returns whether no job can run, since the store has not yet told this replica which are paused.
    pub fn awaits_pauses(&self) -> bool {
        self.instance.scheduler.cluster.as_ref().is_some_and(|cluster| cluster.awaits_pauses())
    }

    /// Returns whether the ticks have stopped for good, on a signal or a shutdown.
    pub fn is_stopping(&self) -> bool {
        self.instance.scheduler.is_stopped()
    }

    /// Resolves on SIGINT or SIGTERM, having stopped the ticks. Calls are still accepted, so that
    /// requests in flight can finish: pass this to axum's `with_graceful_shutdown`, and call
    /// [`shutdown`](crate::AsyncExec::shutdown) once the server has returned.
    ///
    /// It listens from this call on, not from the first poll.
    ///
    /// # Panics
    ///
    /// Panics if the signal handlers cannot be installed, as on a Tokio runtime without `enable_io`.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future leaves the signals handled, and ignored.
    #[cfg(feature = "signal")]
    #[track_caller]
    pub fn shutdown_signal(&self) -> impl Future<Output = ()> + Send + 'static + use<> {
        let _entered = self.instance.env.tokio.as_ref().map(tokio::runtime::Handle::enter);
        #[cfg(unix)]
        let listeners = {
            use tokio::signal::unix::{SignalKind, signal};
            (signal(SignalKind::interrupt()), signal(SignalKind::terminate()))
        };
        #[cfg(windows)]
        let listeners = (tokio::signal::windows::ctrl_c(), tokio::signal::windows::ctrl_shutdown());
        let mut interrupt = listeners.0.expect("cannot listen for the interrupt signal");
        let mut terminate = listeners.1.expect("cannot listen for the termination signal");
        let scheduler = Arc::clone(&self.instance.scheduler);
        async move {
            unless(interrupt.recv(), terminate.recv()).await;
            scheduler.stop();
        }
    }

    /// Brings the executors' gauges and counters up to date now, such as just before a scrape.
    /// This also happens every five seconds.
    #[cfg(feature = "metrics")]
    pub fn publish_metrics(&self) {
        super::gauges::publish(&self.instance);
    }

    /// Returns the store that was given to [`Builder::with`](crate::Builder::with), if any.
    pub fn store(&self) -> Option<StoreHandle> {
        self.instance.backend.clone().map(StoreHandle)
    }

    /// Runs `future` on the instance's Tokio runtime until the instance has shut down, outside all
    /// executors and unseen by the drain. It is for watching the instance, as a sampler does.
    pub fn spawn_companion(&self, future: impl Future<Output = ()> + Send + 'static) {
        let env = Arc::clone(&self.instance.env);
        self.instance.env.spawn(async move {
            unless(env.closed.raised(), future).await;
        });
    }
}

impl fmt::Debug for ExecHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExecHandle").field("executors", &self.executors()).finish_non_exhaustive()
    }
}
