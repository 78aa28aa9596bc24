//! What a lock remembers of each job that has it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::lock::Lock;
use super::periods::Periods;
use super::ticks::Ticks;
use super::units::Micros;
use super::{Result, StoreError};

/// Past this, the job that has been quiet for longest is forgotten.
const MOST_JOBS: usize = 128;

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
    pub(super) finished_at: Option<Micros>,
    #[serde(flatten)]
    pub(super) periods: Periods,
}

impl JobHistory {
    pub(super) fn open(lock: &Lock, name: &str) -> Result<Self> {
        let json = if lock.jobs.is_empty() { "{}" } else { &lock.jobs };
        let mut others: Stored = serde_json::from_str(json).map_err(|error| {
            StoreError::refused(format_args!("the lock's stored `jobs` are malformed: {error}"))
        })?;
        // A release notes its time only beside the lock.
        let holder = others.holder.clone().unwrap_or_else(|| name.to_owned());
        others.jobs.entry(holder).or_default().finished_at = lock.finished_at;
        let own = others.jobs.remove(name).unwrap_or_default();
        let common_ticks = Ticks::parse(&lock.common_ticks)?;
        Ok(Self { name: name.to_owned(), own, others, common_ticks })
    }

    /// Returns whether `tick` was unclaimed.
    pub(super) fn claim(&mut self, tick: Micros, now: Micros) -> bool {
        self.own.latest_tick = self.own.latest_tick.max(Some(tick));
        !self.common_ticks.contains(tick) && self.own.ticks.claim(tick, now)
    }

    /// The latest tick that was claimed for this job, or may have been.
    pub(super) fn latest_tick(&self) -> Option<Micros> {
        let of_others = self.others.jobs.values().filter_map(|job| job.latest_tick).max();
        self.own.latest_tick.max(self.common_ticks.latest().filter(|&at| Some(at) > of_others))
    }

    /// Whether this job's periods account for the tick.
    pub(super) fn explains(&self, tick: Micros) -> bool {
        self.own.latest_tick == Some(tick) && self.own.periods.latest_start().is_some()
    }

    pub(super) fn was_last_taken_by_another(&self) -> bool {
        self.others.holder.as_ref().is_some_and(|job| *job != self.name)
    }

    /// For a change that takes the lock.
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
