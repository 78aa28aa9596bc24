//! `enable()`: gather, check everything, and only then start anything.

use std::cell::RefCell;
use std::collections::HashMap;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use async_exec_core::{ParseError, ZoneRules, options, suggest};
use tokio::runtime::Handle;

use super::Instance;
use super::builder::Builder;
use super::owner::{AsyncExec, OwnRuntime};
use crate::executor::{
    self, BLOCKING, Configs, Env, Executor, ExecutorConfig, Executors, Kind, SCHEDULING, TOKIO,
};
use crate::report::log::{self, TARGET};
use crate::report::meters::Naming;
use crate::report::{EnableError, Site, sorted, subject};
use crate::run::state::{self, StateMap};
use crate::scheduler::from_settings::{self, JobEntry};
use crate::scheduler::{Cluster, Job, Scheduler};
use crate::settings::Settings;
use crate::spi::{Setup, StoreSettings};
use crate::task::{Decorators, Routes, TASKS};
use crate::time::Clock;

const DEFAULT_DRAIN: Duration = Duration::from_secs(25);

/// What `#[executor]` records about a function.
pub struct ExecutorDef {
    site: Site,
    config: fn() -> ExecutorConfig,
}

#[doc(hidden)]
impl ExecutorDef {
    #[track_caller]
    pub const fn new(name: &'static str, config: fn() -> ExecutorConfig) -> Self {
        Self {
            site: Site { name: std::borrow::Cow::Borrowed(name), location: Location::caller() },
            config,
        }
    }
}

inventory::collect!(ExecutorDef);

pub(super) enum Mode {
    Service,
    /// The instance runs beside another on the same Tokio runtime. Only its own tasks' calls reach it.
    #[cfg_attr(not(feature = "test-kit"), expect(dead_code))]
    FurtherReplica,
    /// The instance is like a further replica, but runs no jobs.
    #[cfg_attr(not(feature = "test-kit"), expect(dead_code))]
    DueTasks,
    OneJob(String),
}

impl Builder {
    pub(super) fn start(mut self, clock: Clock, mode: Mode) -> Result<AsyncExec, EnableError> {
        let settings = Settings::load(&self.settings, clock.is_paused());
        tracing::info!(target: TARGET, "{}", settings.summary());
        settings.faults.borrow_mut().0.append(&mut self.faults.0);
        let own_runtime = Handle::try_current().is_err().then(OwnRuntime::start).transpose()?;
        let tokio = own_runtime.as_ref().map_or_else(Handle::current, OwnRuntime::handle);
        self.configure_store(&settings);
        self.offer_store_as_state();
        let state = Arc::new(std::mem::take(&mut self.state));
        let decorators = Decorators::from(std::mem::take(&mut self.decorators));
        let decorators = Some(decorators).filter(|all| !all.is_empty());
        let naming = settings.get("task.metrics.names", naming).unwrap_or_default();
        let env = Env::new(Some(tokio), clock, self.on_error.take(), naming);

        let configs = self.executor_configs(&settings, env.is_threadless());
        let executors = configs
            .iter()
            .map(|(name, config)| (name.clone(), executor::start(name, config.clone(), &env)));
        let executors = Executors(executors.collect());
        let routes = Routes::new(&env, &settings, &executors, decorators.as_ref());

        let ticking = settings.get("task.scheduling.enabled", options::flag).unwrap_or(true);
        let is_service = !matches!(mode, Mode::OneJob(_));
        let ticking = ticking && is_service && !matches!(mode, Mode::DueTasks);
        let is_first = !matches!(mode, Mode::FurtherReplica | Mode::DueTasks);
        let zone_rules = settings.get("task.scheduling.zone-rules", zone_rules).unwrap_or_default();
        let zone_rules = Arc::new(zone_rules);
        let cluster = self
            .backend
            .clone()
            .map(|store| Cluster::new(&env, store, &zone_rules, self.pacing, is_service));
        let scheduler =
            Scheduler::new(&executors, &configs[SCHEDULING], cluster, zone_rules, ticking);
        let (jobs, jobs_off) = self.jobs(&settings, &state, &mode, ticking);
        let switched_on = jobs.iter().chain(&jobs_off).filter(|job| job.is_on());
        let outlines = switched_on.map(Job::outline).collect();
        let note = |faults| settings.faults.borrow_mut().0.extend(faults);
        let prepared = jobs.into_iter().filter_map(|job| scheduler.prepare(job).map_err(note).ok());
        let jobs = Vec::from_iter(prepared);
        let checks = &RefCell::default();
        let setup = Setup {
            settings: &settings,
            executors: &executors,
            state: &state,
            env: &env,
            checks,
            runs_tasks: is_service,
            is_ticking: ticking,
            zone_rules: &scheduler.zone_rules,
            jobs: jobs.iter().map(|job| &*job.definition.spec.name).filter(|_| ticking).collect(),
            outlines,
            unstored_decorators: (decorators.iter().flat_map(|all| all.iter()))
                .filter_map(|decorator| decorator.unstored_name())
                .collect(),
            is_first_replica: is_first,
        };
        let worker = self.backend.as_ref().and_then(|backend| backend.prepare(&setup));

        let usual = self.drain.unwrap_or(DEFAULT_DRAIN);
        let task_drain = settings.drain_period("execution", usual).unwrap_or(usual);
        let usual = if task_drain.is_zero() { usual } else { task_drain };
        let job_drain = settings.drain_period("scheduling", usual).unwrap_or(task_drain);
        settings.reject_unknown_keys();
        settings.faults.borrow_mut().check()?;

        let backend = self.backend.take();
        let instance = Arc::new(Instance {
            env,
            executors,
            routes,
            decorators,
            scheduler,
            backend,
            task_drain,
            job_drain,
        });
        // From here on, an error drops the owner, which undoes the start.
        let owner = AsyncExec::new(instance, own_runtime, is_first)?;
        let instance = &owner.instance;
        let has_durable = instance.backend.as_ref().is_some_and(|store| store.has_task_functions());
        log_findings(&configs, jobs.len(), has_durable);
        tracing::info!(target: TARGET, "time zone rules: {}", instance.scheduler.zone_rules);
        instance.executors.all().for_each(Executor::prestart);
        if let Some(cluster) = &instance.scheduler.cluster {
            cluster.join(&jobs_off);
        }
        for job in jobs {
            instance.scheduler.start(job).map_err(|error| EnableError::one(error.to_string()))?;
        }
        checks.take().into_iter().for_each(|check| owner.spawn_companion(check));
        if let Some(worker) = worker {
            instance.env.spawn_chore(worker);
        }
        #[cfg(feature = "metrics")]
        super::gauges::publish_periodically(instance);
        Ok(owner)
    }

    pub(super) fn offer_store_as_state(&mut self) {
        if let Some((store, offer)) = self.backend.clone().zip(self.store_as_state.take()) {
            let mut defaults = StateMap::default();
            offer(&mut defaults, store);
            self.state.fall_back_on(defaults);
        }
    }

    fn configure_store(&mut self, settings: &Settings) {
        match &mut self.backend {
            Some(store) => {
                *store = store.configured(&StoreSettings::new(settings)).unwrap_or(store.clone());
            }
            None => ["task.store", "task.durable"]
                .into_iter()
                .for_each(|key| settings.ignore_section(key)),
        }
    }

    fn executor_configs(&mut self, settings: &Settings, all_inline: bool) -> Configs {
        let mut configs = Configs::from([
            (BLOCKING.to_owned(), ExecutorConfig::thread_pool().thread_name_prefix("task-")),
            (TOKIO.to_owned(), ExecutorConfig::tokio().thread_name_prefix("tokio-task-")),
            (SCHEDULING.to_owned(), ExecutorConfig::tokio()),
        ]);
        let mut places = HashMap::new();
        for ExecutorDef { site, config } in sorted::<ExecutorDef>(|def| def.site.location) {
            if let Some(other) = places.insert(&site.name, site.location) {
                let subject = subject("executor", &site.name, site.location);
                settings.fault(subject, format_args!("the one at {other} has the same name"));
            }
            configs.insert(site.name.to_string(), config());
        }
        configs.extend(self.executors.drain(..));
        settings.configure_executors(&mut configs);
        for (name, config) in &mut configs {
            let mut faults = config.faults();
            if name == SCHEDULING && config.kind == Kind::Inline && !all_inline {
                faults.push("it cannot be `inline`, since the timer runs no user code".to_owned());
            }
            for fault in &faults {
                settings.fault(format_args!("executor `{name}`"), fault);
            }
            // A faulty configuration is replaced so that checking can go on.
            if name == SCHEDULING && (all_inline || !faults.is_empty()) {
                let concurrency_limit = config.concurrency_limit.filter(|_| faults.is_empty());
                *config = ExecutorConfig { concurrency_limit, ..ExecutorConfig::tokio() };
            } else if all_inline || !faults.is_empty() {
                *config = ExecutorConfig::inline();
            }
        }
        configs
    }

    /// Returns the jobs that are switched on, and a service's jobs that are off.
    fn jobs(
        &mut self,
        settings: &Settings,
        state: &Arc<StateMap>,
        mode: &Mode,
        ticking: bool,
    ) -> (Vec<Job>, Vec<Job>) {
        let defs = sorted::<JobEntry>(|entry| entry.0.location);
        let annotated = defs.into_iter().map(|entry| (Some(entry.0), None));
        let (mut names, mut chosen, mut off) = (HashMap::new(), Vec::new(), Vec::new());
        for (def, built) in annotated.chain(self.jobs.drain(..).map(|job| (None, Some(job)))) {
            let faults_before = settings.faults.borrow().0.len();
            let job = def.map(|def| from_settings::annotated_job(def, settings, state)).or(built);
            let Some(mut job) = job else { continue };
            from_settings::override_job(&mut job, settings);
            let wanted = match mode {
                Mode::OneJob(name) => *name == job.name,
                Mode::Service | Mode::FurtherReplica | Mode::DueTasks => {
                    ticking && job.is_on() && self.job_filters.iter().all(|keep| keep(&job.name))
                }
            };
            if !wanted {
                // The job's keys had to be read, to be known as valid, but its faults do not matter.
                settings.faults.borrow_mut().0.truncate(faults_before);
            }
            let subject = subject("job", &job.name, job.location);
            if let Some(other) = names.insert(job.name.clone(), job.location) {
                settings.fault(
                    &subject,
                    format_args!(
                        "the job at {other} has the same name; tell them apart with a `name`, as in \
                         `#[scheduled(name = \"{}\", …)]`",
                        job.qualified_name()
                    ),
                );
            } else if wanted {
                let needs = def.map_or(&[][..], |def| def.needs);
                state::unmet(needs, state).iter().for_each(|fault| settings.fault(&subject, fault));
                chosen.push((def, job));
            } else if !matches!(mode, Mode::OneJob(_)) {
                tracing::info!(target: TARGET, "{subject} is switched off");
                off.push((def, job));
            }
        }
        if let Mode::OneJob(name) = mode
            && chosen.is_empty()
        {
            let mut known: Vec<&str> = names.keys().map(String::as_str).collect();
            known.sort_unstable();
            settings.fault(
                "`run_job`",
                format_args!("there is no job `{name}`{}", suggest::hint(name, &known)),
            );
        }
        let names = Vec::from_iter(names.into_keys());
        let traced = |(def, mut job): (Option<&_>, Job)| {
            if let Some(def) = def {
                from_settings::trace_lineage(&mut job, def, &names);
            }
            job
        };
        (chosen.into_iter().map(traced).collect(), off.into_iter().map(traced).collect())
    }
}

fn naming(text: &str) -> Result<Naming, ParseError> {
    let is_micrometer = options::choice(text, &[("default", false), ("micrometer", true)])?;
    Ok(if is_micrometer { Naming::micrometer() } else { Naming::default() })
}

fn zone_rules(text: &str) -> Result<ZoneRules, ParseError> {
    let is_host = options::choice(text, &[("bundled", false), ("host", true)])?;
    if is_host { ZoneRules::of_host() } else { Ok(ZoneRules::Bundled) }
}

fn log_findings(configs: &Configs, jobs: usize, has_durable_tasks: bool) {
    let tasks = TASKS.len();
    tracing::info!(target: TARGET, tasks, jobs, executors = configs.len(), "async-exec enabled");
    for (name, config) in configs {
        if name != SCHEDULING {
            tracing::info!(target: TARGET, "executor `{name}`: {config:?}");
        }
        if let Some(warning) = config.warning() {
            log::warn(format_args!("executor `{name}`: {warning}"));
        }
    }
    for def in &*TASKS {
        tracing::info!(target: TARGET, "{}", subject("task", &def.site.name, def.site.location));
    }
    if tasks + jobs == 0 && !has_durable_tasks && inventory::iter::<JobEntry>().next().is_none() {
        tracing::warn!(
            target: TARGET,
            "found no `#[async_task]` or `#[scheduled]` function; a crate that the program never \
             mentions is not linked, so add `use that_crate as _;`"
        );
    }
}
