//! What a lock remembers of each job that has it.
//!
//! A job that is named after its function goes on with the record of one that it seems to have replaced:
//! one that was named so too, has the same crate and schedules, and is not in its own program. In a rolling deploy
//! the old and the new name then share their ticks.

use std::collections::BTreeMap;

use async_exec_runtime::spi::Lineage;
use serde::{Deserialize, Serialize};

use super::periods::Periods;
use super::ticks::Ticks;
use super::units::Micros;
use super::{Result, StoreError};

/// Past this many jobs, the job that has been quiet for longest is forgotten.
const MOST_JOBS: usize = 128;
const MOST_NAMES: usize = 8;

/// A lock's history is read from these columns of its row.
pub(super) struct LockColumns<'a> {
    pub(super) jobs: &'a str,
    pub(super) common_ticks: &'a str,
    pub(super) finished_at: Option<Micros>,
}

/// A lock's history, opened for one job.
pub(super) struct JobHistory {
    name: String,
    pub(super) own: Record,
    others: Stored,
    common_ticks: Ticks,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Stored {
    jobs: BTreeMap<String, Record>,
    /// The job that took the lock last.
    holder: Option<String>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Record {
    ticks: Ticks,
    latest_tick: Option<Micros>,
    /// The tick that was granted last, and to which attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    last_grant: Option<(Micros, u64)>,
    /// Only a job that is named after its function has traits.
    #[serde(skip_serializing_if = "Option::is_none")]
    traits: Option<String>,
    /// The job's function has had these names since, the latest last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    later_names: Vec<String>,
    pub(super) finished_at: Option<Micros>,
    #[serde(flatten)]
    pub(super) periods: Periods,
}

impl Stored {
    /// Returns the name under which the job's record is kept.
    fn key_of(&self, name: &str, lineage: Option<&Lineage>) -> String {
        let siblings = lineage.map_or(&[][..], |lineage| &lineage.siblings);
        let is_its_own = |(key, job): &(&String, &Record)| {
            let earlier = job.later_names.iter().take_while(|later| *later != name);
            !earlier.chain([*key]).any(|name| siblings.contains(name))
        };
        let candidates = || self.jobs.iter().filter(is_its_own);
        let known = candidates()
            .find(|(key, job)| *key == name || job.later_names.iter().any(|later| later == name));
        let traits = lineage.map(|lineage| &lineage.traits);
        let replaced =
            || candidates().find(|(_, job)| traits.is_some() && job.traits.as_ref() == traits);
        let found = self.jobs.get_key_value(name).or(known).or_else(replaced);
        found.map_or(name, |(key, _)| key).to_owned()
    }
}

impl JobHistory {
    pub(super) fn open(
        lock: LockColumns<'_>,
        job: &str,
        lineage: Option<&Lineage>,
    ) -> Result<Self> {
        let json = if lock.jobs.is_empty() { "{}" } else { lock.jobs };
        let mut others: Stored = serde_json::from_str(json).map_err(|error| {
            StoreError::refused(format_args!("the lock's stored `jobs` are malformed: {error}"))
        })?;
        let name = others.key_of(job, lineage);
        // A release notes its time only beside the lock.
        let holder = others.holder.clone().unwrap_or_else(|| name.clone());
        others.jobs.entry(holder).or_default().finished_at = lock.finished_at;
        let mut own = others.jobs.remove(&name).unwrap_or_default();
        own.traits = lineage.map(|lineage| lineage.traits.clone());
        if name != job && !own.later_names.iter().any(|later| later == job) {
            own.later_names.drain(..own.later_names.len().saturating_sub(MOST_NAMES - 1));
            own.later_names.push(job.to_owned());
        }
        let common_ticks = Ticks::parse(lock.common_ticks)?;
        Ok(Self { name, own, others, common_ticks })
    }

    /// Returns whether `tick` was unclaimed, or was granted to this attempt, which never heard of that.
    pub(super) fn claim(&mut self, tick: Micros, now: Micros, attempt: u64) -> bool {
        self.own.latest_tick = self.own.latest_tick.max(Some(tick));
        let is_repeat = self.own.last_grant == Some((tick, attempt));
        is_repeat || (!self.common_ticks.contains(tick) && self.own.ticks.claim(tick, now))
    }

    pub(super) fn note_grant(&mut self, tick: Micros, attempt: u64) {
        self.own.last_grant = Some((tick, attempt));
    }

    /// Returns the latest tick that was claimed for this job, or may have been.
    pub(super) fn latest_tick(&self) -> Option<Micros> {
        let of_others = self.others.jobs.values().filter_map(|job| job.latest_tick).max();
        self.own.latest_tick.max(self.common_ticks.latest().filter(|&at| Some(at) > of_others))
    }

    /// Returns whether this job's periods account for the tick.
    pub(super) fn explains(&self, tick: Micros) -> bool {
        self.own.latest_tick == Some(tick) && self.own.periods.latest_start().is_some()
    }

    pub(super) fn was_last_taken_by_another(&self) -> bool {
        self.others.holder.as_ref().is_some_and(|job| *job != self.name)
    }

    /// Returns the JSON for a change that takes the lock.
    pub(super) fn into_json_of_holder(mut self) -> String {
        self.others.holder = Some(self.name.clone());
        self.into_json()
    }

    pub(super) fn into_json(self) -> String {
        let mut all = self.others;
        let last_sign = |job: &Record| job.latest_tick.max(job.periods.latest_start());
        if all.jobs.len() >= MOST_JOBS
            && let Some((quietest, _)) = all.jobs.iter().min_by_key(|(_, job)| last_sign(job))
        {
            all.jobs.remove(&quietest.clone());
        }
        all.jobs.insert(self.name, self.own);
        serde_json::to_string(&all).expect("its keys are text")
    }
}
