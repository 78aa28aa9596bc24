//! What the runtime offers a store: running durable tasks on its executors.

use std::cell::RefCell;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use async_exec_core::Retry;

use super::Worker;
use crate::executor::{Entry, Env, Executor, ExecutorStats, Executors, TaskId};
use crate::report::{Cause, Fault, Label, NextTry, Site, TaskFailure, log, shortened, subject};
use crate::run::state::{self, Need, StateMap};
use crate::run::{Attempts, Body, Overrun, OverrunListener, Run, allocate_detached};
use crate::settings::{Literals, Options, Settings};
use crate::time::Axis;
use crate::util::Signal;

/// Reads the time since the Unix epoch.
pub type WallClock = Arc<dyn Fn() -> Duration + Send + Sync>;

/// What a backend may look at during `enable()`.
pub struct Setup<'a> {
    pub(crate) settings: &'a Settings,
    pub(crate) executors: &'a Executors,
    pub(crate) state: &'a Arc<StateMap>,
    pub(crate) env: &'a Arc<Env>,
    pub(crate) checks: &'a RefCell<Vec<Worker>>,
    /// False under `run_job`, where durable tasks need no state and no executor.
    pub runs_tasks: bool,
    pub(crate) is_first_replica: bool,
}

pub struct Signature {
    pub name: &'static str,
    pub location: &'static Location<'static>,
    pub blocking: bool,
    pub options: Literals,
    pub needs: &'static [Need],
}

impl Setup<'_> {
    pub fn fault(&self, task: &Signature, fault: impl std::fmt::Display) {
        self.settings.fault(subject("durable task", task.name, task.location), fault);
    }

    pub fn store_fault(&self, fault: impl std::fmt::Display) {
        self.settings.fault("the store", fault);
    }

    /// Faults are recorded, and fail `enable()`.
    pub fn route(&self, task: &Signature, retry: Retry) -> Option<DurableRoute> {
        let subject = subject("durable task", task.name, task.location);
        let options = Options::Attribute(self.settings, task.options, &subject);
        let attempts = Attempts { timeout: None, retry }.overridden_by(&options);
        state::unmet(task.needs, self.state).iter().for_each(|fault| self.fault(task, fault));
        let executor = self.executors.for_task(&options, task.blocking, self.settings);
        let executor = executor.map_err(|fault| self.fault(task, fault)).ok()?;
        tracing::info!(target: log::TARGET, "{subject}");
        let site = Arc::new(Site { name: task.name.into(), location: task.location });
        Some(DurableRoute { executor, site, blocking: task.blocking, attempts })
    }

    /// Runs `check` in the background if `enable()` succeeds. Shutdown does not wait for it.
    pub fn at_start(&self, check: impl Future<Output = ()> + Send + 'static) {
        self.checks.borrow_mut().push(Box::pin(check));
    }

    /// The test kit's wall clock, unless this is a further replica, whose store has it already.
    pub fn test_clock(&self) -> Option<WallClock> {
        let timer = Arc::clone(&self.env.timer);
        (timer.clock.is_paused() && self.is_first_replica)
            .then(|| Arc::new(move || timer.clock.read(Axis::Wall)) as _)
    }

    pub fn host(&self) -> Host {
        Host { env: Arc::clone(self.env), state: Arc::clone(self.state) }
    }
}

#[derive(Clone)]
pub struct Host {
    env: Arc<Env>,
    pub state: Arc<StateMap>,
}

impl Host {
    /// The drain has begun.
    pub async fn stopping(&self) {
        self.env.stopping.raised().await;
    }

    /// The drain has ended, and what was left has been cancelled.
    pub async fn closed(&self) {
        self.env.closed.raised().await;
    }

    /// The test kit has set a wall clock.
    pub async fn clock_was_set(&self) {
        self.env.clock_set.notified().await;
    }

    pub fn warn(&self, message: impl std::fmt::Display) {
        log::warn(message);
    }
}

/// How one attempt of a durable task ended.
#[derive(Clone, Debug)]
pub enum Ending {
    Succeeded,
    /// With the wait before the next attempt, if there is to be one.
    Failed {
        message: String,
        retry_in: Option<Duration>,
    },
    /// Recalled, evicted, cancelled or told to stop: no fault of the task's.
    Interrupted,
}

pub struct DurableRoute {
    executor: Arc<Executor>,
    site: Arc<Site>,
    blocking: bool,
    attempts: Attempts,
}

/// How busy an executor is, with work of any kind.
#[derive(Clone, Copy)]
pub struct Load {
    /// How many tasks can run at once.
    pub slots: usize,
    pub active: usize,
    pub queued: usize,
    /// How many more it would take.
    pub accepts: usize,
    pub completed: u64,
}

/// A durable task that is in an executor.
pub struct Started {
    executor: Arc<Executor>,
    id: TaskId,
    lease_lost: Arc<Signal>,
}

impl Started {
    /// Takes it back if it has not begun.
    pub fn recall(&self) {
        self.executor.recall(self.id, Cause::Cancelled("its claim was handed back"));
    }

    /// Its claim is lost: it must not begin, and should stop if it has.
    pub fn revoke(&self) {
        self.lease_lost.raise();
        self.recall();
    }
}

/// Tells the worker how the attempt ended, even if it is dropped without running.
struct Tell<F: FnOnce(Ending)>(Option<F>, Ending);

impl<F: FnOnce(Ending)> Drop for Tell<F> {
    fn drop(&mut self) {
        if let Some(tell) = self.0.take() {
            tell(std::mem::replace(&mut self.1, Ending::Interrupted));
        }
    }
}

/// The claim is kept until the body returns, so that no further attempt runs beside it.
struct ReportAtOnce;

impl OverrunListener for ReportAtOnce {
    fn overran(self: Arc<Self>, overrun: &Overrun) {
        overrun.report();
    }
}

impl DurableRoute {
    pub fn shares_executor(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.executor, &other.executor)
    }

    pub fn load(&self) -> Load {
        let stats = self.executor.stats();
        let capacity = stats.queue_capacity.unwrap_or(usize::MAX);
        let slots = if capacity == 0 {
            stats.max_size
        } else {
            stats.core_size.max(stats.pool_size).max(1)
        };
        let ExecutorStats { active, queued, completed, max_size, .. } = stats;
        let accepts = max_size.saturating_add(capacity).saturating_sub(active + queued);
        Load { slots, active, queued, accepts, completed }
    }

    pub fn start(
        &self,
        id: i64,
        attempt: u32,
        body: impl FnOnce() -> Body + Send + 'static,
        on_end: impl FnOnce(Ending) + Send + 'static,
    ) -> Option<Started> {
        let (Attempts { timeout, retry }, lease_lost) = (self.attempts, Arc::<Signal>::default());
        let run = Run {
            first_attempt: attempt,
            span: tracing::info_span!(target: log::TARGET, parent: None, "durable_task", name = %self.site.name, id, attempt),
            lease_lost: Some(Arc::clone(&lease_lost)),
            listener: Some(Arc::new(ReportAtOnce)),
            // The store makes the further attempts.
            ..Run::new(Attempts { timeout, ..Attempts::ONE })
        };
        let (env, lost) = (Arc::clone(&self.executor.env), Arc::clone(&lease_lost));
        let ending = move |fault: &Fault| {
            if matches!(fault.cause, Cause::Failed(_))
                && (env.stopping.is_raised() || lost.is_raised())
            {
                return Ending::Interrupted;
            }
            let next_try = fault.error.as_ref().map_or(NextTry::BackOff, |error| error.next_try);
            let retry_in = next_try.wait(retry.back_off(attempt, fastrand::f64()));
            Ending::Failed { message: shortened(fault.message()), retry_in }
        };
        let (tell, mut body) = (Tell(Some(on_end), Ending::Interrupted), Some(body));
        let runnable = allocate_detached(async move {
            let mut tell = tell;
            let ended = run
                .run(|_| body.take().expect("it has no retries")(), |_| NextTry::Never)
                .await
                .flatten();
            tell.1 = ended.result.as_ref().err().map_or(Ending::Succeeded, |fault| ending(fault));
            ended
        });
        let entry =
            Entry::new(runnable, Label::Shared(Arc::clone(&self.site)), self.blocking, None);
        let id = self.executor.offer(entry, None).map_err(|(entry, _)| {
            self.executor.refuse(entry, Cause::Discarded("its claim was handed back"))
        });
        Some(Started { executor: Arc::clone(&self.executor), id: id.ok()?, lease_lost })
    }

    /// Sends a failure that no attempt saw to the error handler, and returns it fit to be stored.
    pub fn report(&self, message: String) -> String {
        let message = shortened(message);
        let label = Label::Shared(Arc::clone(&self.site));
        let error = self.executor.error(label, Cause::Failed(message.clone()));
        self.executor.env.reporter.report(TaskFailure::new(error));
        message
    }
}
