//! What the runtime offers a store during `enable()`.

use std::cell::RefCell;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use async_exec_core::options::{self, Place, Rate, TABLE};
use async_exec_core::{ParseError, Retry, SkipReason, ZoneRules, parse_duration};

use super::{DurableRoute, StoredWaits, Worker};
use crate::executor::{Env, Executors};
use crate::report::meters::{DurableMeters, JobMeters};
use crate::report::{Site, log, subject};
use crate::run::Attempts;
use crate::run::state::{self, Need, StateMap};
use crate::settings::{Literals, Options, Settings};
use crate::time::Axis;

/// Reads the time since the Unix epoch.
pub type WallClock = Arc<dyn Fn() -> Duration + Send + Sync>;

/// What a backend may look at during `enable()`.
pub struct Setup<'a> {
    pub(crate) settings: &'a Settings,
    pub(crate) executors: &'a Executors,
    pub(crate) state: &'a Arc<StateMap>,
    pub(crate) env: &'a Arc<Env>,
    pub(crate) checks: &'a RefCell<Vec<Worker>>,
    /// This is false under `run_job`, where durable tasks need no state and no executor.
    pub runs_tasks: bool,
    /// Schedules run on this replica.
    pub is_ticking: bool,
    pub zone_rules: &'a Arc<ZoneRules>,
    /// The names of the jobs that tick here from the start.
    pub jobs: Vec<&'a str>,
    /// The jobs that are switched on, here or not.
    pub outlines: Vec<super::JobOutline>,
    /// The types of the decorators that do not reach durable tasks.
    pub unstored_decorators: Vec<&'static str>,
    pub(crate) is_first_replica: bool,
}

pub struct Signature {
    pub name: &'static str,
    pub location: &'static Location<'static>,
    pub blocking: bool,
    pub reports_args: bool,
    pub options: Literals,
    pub needs: &'static [Need],
}

/// What decides when a durable task may start.
#[derive(Clone, Copy, Debug, Default)]
pub struct Admission {
    pub priority: i32,
    pub cluster_limit: Option<usize>,
    pub rate_limit: Option<Rate>,
}

/// The keys under `task.store`.
pub struct StoreSettings<'a>(&'a Settings);

impl<'a> StoreSettings<'a> {
    pub(crate) fn new(settings: &'a Settings) -> Self {
        Self(settings)
    }

    /// A bad value is recorded as a fault.
    pub fn get<T>(&self, key: &str, parse: fn(&str) -> Result<T, ParseError>) -> Option<T> {
        Options::Section(self.0, "task.store".to_owned()).get(key, parse)
    }

    /// Reads a list. A bad value is recorded as a fault.
    pub fn list<T>(&self, key: &str, parse: fn(&str) -> Result<T, String>) -> Option<Vec<T>> {
        self.0.list(&format!("task.store.{}", key.replace('_', "-")), parse)
    }
}

impl Setup<'_> {
    pub fn fault(&self, task: &Signature, fault: impl std::fmt::Display) {
        self.settings.fault(subject("durable task", task.name, task.location), fault);
    }

    pub fn store_fault(&self, fault: impl std::fmt::Display) {
        self.settings.fault("the store", fault);
    }

    fn section(&self, task: &Signature) -> Options<'_> {
        Options::Section(self.settings, format!("task.durable.{}", task.name.replace("::", "-")))
    }

    /// Checks the settings of a task that does not run here.
    pub fn leave_out(&self, task: &Signature) {
        let section = self.section(task);
        for spec in
            TABLE.iter().filter(|spec| spec.stands_in(&[Place::Durable]) && spec.is_setting())
        {
            // `retention` is read for every task, and a bad value is to be one fault.
            if spec.name != "retention" {
                section.get(spec.name, |text| spec.kind.check(text));
            }
        }
    }

    /// Returns the task's own `retention`, whether or not it runs here.
    pub fn retention(&self, task: &Signature) -> Option<Duration> {
        let subject = subject("durable task", task.name, task.location);
        let written = Options::Attribute(self.settings, task.options, &subject);
        self.section(task)
            .get("retention", parse_duration)
            .or_else(|| written.get("retention", parse_duration))
    }

    /// Faults are recorded, and fail `enable()`.
    pub fn route(&self, task: &Signature, retry: Retry) -> Option<(DurableRoute, Admission)> {
        let subject = subject("durable task", task.name, task.location);
        let (mut attempts, mut admission) =
            (Attempts { timeout: None, retry }, Admission::default());
        let mut executor = None;
        for given in [Options::Attribute(self.settings, task.options, &subject), self.section(task)]
        {
            attempts = attempts.overridden_by(&given);
            given.set(&mut executor, "executor", options::name);
            given.set(&mut admission.priority, "priority", options::priority);
            given.set(&mut admission.cluster_limit, "cluster_limit", options::limit);
            given.set(&mut admission.rate_limit, "rate_limit", options::rate);
        }
        state::unmet(task.needs, self.state).iter().for_each(|fault| self.fault(task, fault));
        let executor = self.executors.for_task(executor, task.blocking, self.settings);
        let executor = executor.map_err(|fault| self.fault(task, fault)).ok()?;
        tracing::info!(target: log::TARGET, "{subject}");
        let site = Arc::new(Site { name: task.name.into(), location: task.location });
        let (blocking, meters) = (task.blocking, Arc::new(DurableMeters::new(task.name)));
        Some((DurableRoute { executor, site, blocking, attempts, meters }, admission))
    }

    /// Runs `check` in the background if `enable()` succeeds. Shutdown does not wait for it.
    pub fn at_start(&self, check: impl Future<Output = ()> + Send + 'static) {
        self.checks.borrow_mut().push(Box::pin(check));
    }

    /// Returns the test kit's wall clock, unless this is a further replica, whose store has it already.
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
    pub(super) env: Arc<Env>,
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

    /// Tells of each time that the test kit sets the wall clock.
    pub fn clock_changes(&self) -> tokio::sync::watch::Receiver<()> {
        self.env.clock_set.subscribe()
    }

    pub fn replays_steps(&self) -> bool {
        self.env.replays_steps.load(std::sync::atomic::Ordering::SeqCst)
    }

    pub fn stored_waits(&self) -> StoredWaits {
        StoredWaits(self.clone())
    }

    /// Counts ticks that a stored schedule has skipped. All of those share one label.
    pub fn count_skips(&self, reason: SkipReason, count: u64) {
        JobMeters::new("stored", "", self.env.naming.clone()).skipped(reason, count);
    }

    pub fn warn(&self, message: impl std::fmt::Display) {
        log::warn(message);
    }
}
