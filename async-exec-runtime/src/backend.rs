//! The seam between the runtime and `async-exec-store`. The runtime knows no database.
//!
//! Not a stable API: the crates that use it are released in lockstep with this one.

use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use tracing::Instrument;

use crate::env::Env;
use crate::error::subject;
use crate::executor::{Entry, Executor};
use crate::instance::{Executors, startup};
use crate::scheduler::job::Body;
use crate::settings::{Literals, Options, Settings};
use crate::state::{self, Need, StateMap};
use crate::task::attempts::{Attempts, flatten};
use crate::task::error::Cause;
use crate::task::failure::TaskFailure;
use crate::task::frame;
use crate::task::label::{Label, Site};
use crate::task::shell::{self, Baggage};
use crate::{signal, unwind};

/// Errors are messages, since they are only ever logged or shown.
pub type Reply<'a, T> = Pin<Box<dyn Future<Output = Result<T, String>> + Send + 'a>>;
pub type Worker = Pin<Box<dyn Future<Output = ()> + Send>>;

/// A store of job locks and durable tasks.
pub trait Backend: Send + Sync + 'static {
    /// Checks the durable tasks, and returns the loop that runs them until the instance stops.
    fn prepare(&self, setup: &Setup<'_>) -> Option<Worker>;
    fn acquire<'a>(&'a self, request: &'a LockRequest) -> Reply<'a, Grant>;
    /// Returns whether the lock was still ours.
    fn renew<'a>(&'a self, request: &'a LockRequest, token: &'a str) -> Reply<'a, bool>;
    fn release<'a>(&'a self, request: &'a LockRequest, token: &'a str) -> Reply<'a, ()>;
    /// The latest tick that was claimed, or else when the lock was first asked about.
    fn last_tick<'a>(&'a self, lock: &'a str) -> Reply<'a, Duration>;
    fn ping(&self) -> Reply<'_, ()>;
    /// `None` if this store keeps no durable tasks.
    fn backlog(&self) -> Reply<'_, Option<Backlog>>;
    fn dead_tasks(&self, limit: usize) -> Reply<'_, Vec<DeadTask>>;
    /// Returns whether there was such a dead task.
    fn retry_dead(&self, id: i64) -> Reply<'_, bool>;
}

#[derive(Clone, Debug)]
pub struct LockRequest {
    pub name: String,
    pub turn: Turn,
    pub lease: Duration,
    pub at_least: Duration,
}

/// What must hold, beside the lock being free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// No replica has claimed this tick, given since the Unix epoch.
    Tick(Duration),
    /// The last run on any replica ended at least this long ago.
    AfterPause(Duration),
    Unscheduled,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Grant {
    /// With the token that renews and releases it.
    Held(String),
    Taken,
    /// Nobody has claimed the tick, but the lock is held.
    Busy,
    /// The pause has this long to go.
    NotBefore(Duration),
}

/// How many durable tasks a store holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backlog {
    /// Due, and waiting for a worker.
    pub ready: u64,
    /// Waiting for their start time or their next attempt.
    pub delayed: u64,
    /// Claimed by a worker.
    pub running: u64,
    /// Out of attempts, or parked.
    pub dead: u64,
    /// For how long the oldest ready task has been due.
    pub oldest_ready: Duration,
}

/// A durable task that will not run again unless it is retried.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeadTask {
    /// The id that `enqueue` returned.
    pub id: i64,
    /// Its stored name.
    pub name: String,
    /// How many attempts failed.
    pub attempts: u32,
    /// Why the last one did.
    pub error: String,
    /// When it was given up on.
    pub died: DateTime<Utc>,
}

/// What a backend may look at during `enable()`.
pub struct Setup<'a> {
    pub(crate) settings: &'a Settings,
    pub(crate) executors: &'a Executors,
    pub(crate) state: &'a Arc<StateMap>,
    pub(crate) env: &'a Arc<Env>,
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
    pub fn route(&self, task: &Signature, retry: async_exec_core::Retry) -> Option<DurableRoute> {
        let subject = subject("durable task", task.name, task.location);
        let options = Options::Attribute(self.settings, task.options, &subject);
        let attempts = options.attempts(Attempts { timeout: None, retry });
        state::unmet(task.needs, self.state).iter().for_each(|fault| self.fault(task, fault));
        let executor =
            startup::executor_for(&options, task.blocking, self.settings, self.executors);
        let executor = executor.map_err(|fault| self.fault(task, fault)).ok()?;
        tracing::info!(target: crate::log::TARGET, "{subject}");
        let site = Arc::new(Site { name: task.name.into(), location: task.location });
        Some(DurableRoute { executor, site, blocking: task.blocking, attempts })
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

    pub fn warn(&self, message: impl std::fmt::Display) {
        crate::log::warn(message);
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

/// A durable task that is in an executor.
pub struct Started {
    executor: Arc<Executor>,
    ticket: u64,
    revocation: Arc<signal::Signal>,
}

impl Started {
    /// Takes it back if it has not begun.
    pub fn recall(&self) {
        self.executor.recall(self.ticket, Cause::Cancelled("its claim was handed back"));
    }

    /// Its claim is lost: it must not begin, and should stop if it has.
    pub fn revoke(&self) {
        self.revocation.raise();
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

impl DurableRoute {
    pub fn shares_executor(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.executor, &other.executor)
    }

    /// How many of its executor's tasks can run at once, and how many more it would accept.
    pub fn room(&self) -> (usize, usize) {
        let stats = self.executor.stats();
        let capacity = stats.queue_capacity.unwrap_or(usize::MAX);
        let slots = if capacity == 0 {
            stats.max_size
        } else {
            stats.core_size.max(stats.pool_size).max(1)
        };
        (slots, stats.max_size.saturating_add(capacity).saturating_sub(stats.active + stats.queued))
    }

    pub fn start(
        &self,
        id: i64,
        attempt: u32,
        body: impl FnOnce() -> Body + Send + 'static,
        on_end: impl FnOnce(Ending) + Send + 'static,
    ) -> Option<Started> {
        let (attempts, revocation) = (self.attempts, Arc::<signal::Signal>::default());
        let span = tracing::info_span!(target: crate::log::TARGET, parent: None, "durable_task", name = %self.site.name, id, attempt);
        let (tell, revoked) = (Tell(Some(on_end), Ending::Interrupted), Arc::clone(&revocation));
        let run = async move {
            let mut tell = tell;
            let signal = Some(Arc::clone(&revoked));
            frame::with(|frame| (frame.attempt, frame.revocation) = (attempt, signal));
            let result = flatten(unwind::catch_future(attempts.once(None, body)).await);
            let was_told_to_stop =
                frame::with(|frame| frame.executor.env.stopping.is_raised()) || revoked.is_raised();
            tell.1 = result.as_ref().err().map_or(Ending::Succeeded, |fault| {
                if was_told_to_stop && matches!(fault.cause, Cause::Failed(_)) {
                    return Ending::Interrupted;
                }
                let permanent = fault.error.as_ref().is_some_and(|error| error.permanent);
                let retry_in =
                    attempts.retry.back_off(attempt, fastrand::f64()).filter(|_| !permanent);
                Ending::Failed {
                    message: crate::task::reporter::shortened(fault.message()),
                    retry_in,
                }
            });
            result
        };
        let (runnable, task) =
            shell::allocate(run.instrument(span), |(): &()| None, Baggage::none());
        task.detach();
        let entry =
            Entry::new(runnable, Label::Shared(Arc::clone(&self.site)), self.blocking, None);
        let ticket = self.executor.offer(entry);
        let ticket = ticket.map_err(|(entry, _)| {
            self.executor.refuse(entry, Cause::Discarded("its claim was handed back"))
        });
        Some(Started { executor: Arc::clone(&self.executor), ticket: ticket.ok()?, revocation })
    }

    /// Sends a failure that no attempt saw to the error handler, and returns it fit to be stored.
    pub fn report(&self, message: String) -> String {
        let message = crate::task::reporter::shortened(message);
        let label = Label::Shared(Arc::clone(&self.site));
        let error = self.executor.error(label, Cause::Failed(message.clone()));
        self.executor.env.report(TaskFailure::new(error));
        message
    }
}
