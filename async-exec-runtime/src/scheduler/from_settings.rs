//! From an attribute's options, and from `task.jobs.<name>.*`, to a [`Job`].

use std::panic::Location;
use std::sync::Arc;

use async_exec_core::{Cron, ParseError, Zone, options, parse_duration};

use super::context::JobContext;
use super::job::Job;
use super::schedule::{Cadence, Schedule};
use crate::report::{log, subject};
use crate::run::Body;
use crate::run::state::{Need, StateMap};
use crate::settings::{Literals, Options, Settings};
use crate::spi::Lineage;

/// What `#[scheduled]` records about a function.
#[allow(missing_docs, reason = "public only for the macros")]
pub struct JobDef {
    pub name: &'static str,
    pub module: &'static str,
    pub location: &'static Location<'static>,
    pub blocking: bool,
    pub options: Literals,
    pub triggers: &'static [Literals],
    pub needs: &'static [Need],
    pub body: fn(Arc<StateMap>, JobContext) -> Body,
}

#[doc(hidden)]
pub struct JobEntry(pub &'static JobDef);

inventory::collect!(JobEntry);

pub(crate) fn annotated_job(
    def: &'static JobDef,
    settings: &Settings,
    state: &Arc<StateMap>,
) -> Job {
    let subject = subject("job", def.name, def.location);
    let own = Options::Attribute(settings, def.options, &subject);
    let name = own.get("name", options::name).unwrap_or_else(|| def.name.to_owned());
    let state = Arc::clone(state);
    let body = Arc::new(move |context| (def.body)(Arc::clone(&state), context));
    let mut job = Job::from_parts(name, def.location, body);
    (job.module, job.blocking) = (def.module, def.blocking);
    apply_to_job(&own, &mut job);
    for literals in def.triggers {
        let trigger = Options::Attribute(settings, literals, &subject);
        let has_cadence = literals.iter().any(|(option, _)| options::CADENCES.contains(option));
        let fallback = if has_cadence { Cadence::Faulty } else { Cadence::Once };
        let mut schedule = Schedule::of(cadences(&trigger, &subject).pop().unwrap_or(fallback));
        apply_to_schedule(&trigger, &mut schedule);
        job.schedules.push(schedule);
    }
    job
}

/// Lets the store know a locked job again after its function has been renamed. `names` are those of all jobs.
pub(crate) fn trace_lineage(job: &mut Job, def: &JobDef, names: &[String]) {
    if job.lock.is_some() && def.options.iter().all(|(option, _)| *option != "name") {
        let schedules = Vec::from_iter(job.schedules.iter().map(Schedule::to_string)).join("; ");
        let program = job.module.split("::").next().unwrap_or_default();
        let traits = format!("{program}: {schedules}");
        let siblings = names.iter().filter(|name| **name != job.name).cloned().collect();
        job.lineage = Some(Lineage { traits, siblings });
    }
}

pub(crate) fn override_job(job: &mut Job, settings: &Settings) {
    let key = format!("task.jobs.{}", job.name.replace("::", "-"));
    let section = Options::Section(settings, key.clone());
    // Each key that is read is remembered, which adds up for thousands of jobs made in code. One
    // key is enough to suggest such a job's name.
    let is_made_in_code = job.module.is_empty();
    if is_made_in_code && !settings.mentions(&key) {
        section.is_given("enabled");
        return;
    }
    apply_to_job(&section, job);
    let mut cadences = cadences(&section, &format!("`{key}`"));
    // The faults of a job that is off do not count, so a bad key that could switch it on does so.
    job.enabled |= section.is_given("enabled") && section.get("enabled", options::flag).is_none();
    if cadences.is_empty() && options::CADENCES.iter().any(|cadence| section.is_given(cadence)) {
        cadences.push(Cadence::Faulty);
    }
    if cadences.len() > 1 {
        settings.fault(
            format_args!("`{key}`"),
            "give only one of `cron`, `fixed-rate` and `fixed-delay`",
        );
    }
    if let Some(cadence) = cadences.pop() {
        job.schedules.truncate(1);
        for schedule in &mut job.schedules {
            match cadence {
                Cadence::Cron(_) => schedule.initial_delay = None,
                _ => (schedule.zone, schedule.dst) = (None, None),
            }
            schedule.cadence = cadence.clone();
        }
    }
    let is_cron = |schedule: &Schedule| matches!(schedule.cadence, Cadence::Cron(_));
    let is_mixed = job.schedules.iter().any(is_cron) && !job.schedules.iter().all(is_cron);
    for schedule in &mut job.schedules {
        apply_to_schedule(&section, schedule);
        // Each key goes to the triggers that can take it.
        match (is_mixed, is_cron(schedule)) {
            (true, true) if section.is_given("initial_delay") => schedule.initial_delay = None,
            (true, false) if section.is_given("zone") || section.is_given("dst") => {
                (schedule.zone, schedule.dst) = (None, None);
            }
            _ => {}
        }
    }
}

/// Spring's users switch a job off with a date that never comes, such as 31 February. Only settings
/// can supply one, since the macros refuse it.
fn cron(text: &str, subject: &str) -> Result<Cadence, ParseError> {
    if text.parse::<Cron>().is_ok_and(|cron| cron.check_fires().is_err()) {
        log::warn(format_args!("{subject}: `{text}` never fires, so it is off, as with `-`"));
        return Ok(Cadence::Off);
    }
    Ok(options::cron(text)?.map_or(Cadence::Off, Cadence::Cron))
}

fn cadences(given: &Options<'_>, subject: &str) -> Vec<Cadence> {
    let cadences = [
        given.get("cron", |text| {
            if given.is_constant("cron") {
                options::cron(text)?;
            }
            cron(text, subject)
        }),
        given.get("fixed_rate", options::period).map(Cadence::Rate),
        given.get("fixed_delay", options::period).map(Cadence::Delay),
    ];
    cadences.into_iter().flatten().collect()
}

fn apply_to_schedule(given: &Options<'_>, schedule: &mut Schedule) {
    given.set(&mut schedule.zone, "zone", str::parse::<Zone>);
    given.set(&mut schedule.dst, "dst", options::dst);
    given.set(&mut schedule.initial_delay, "initial_delay", parse_duration);
    given.set(&mut schedule.jitter, "jitter", parse_duration);
    given.set(&mut schedule.overlap, "overlap", options::overlap);
    given.set(&mut schedule.misfire, "misfire", options::misfire);
}

fn apply_to_job(given: &Options<'_>, job: &mut Job) {
    given.set(&mut job.executor, "executor", options::name);
    given.set(&mut job.enabled, "enabled", options::flag);
    given.set(&mut job.run_on_start, "run_on_start", options::flag);
    given.set(&mut job.lock, "lock", options::lock_name);
    given.set(&mut job.lock_at_most, "lock_at_most", options::period);
    given.set(&mut job.lock_at_least, "lock_at_least", parse_duration);
    job.attempts = job.attempts.overridden_by(given);
}
