//! What a lock remembers of each job that has it.
//!
//! The first release knows only the lock's own `ticks`, so every claim is written there, and for a
//! lock with one job that is all. Once a second job appears, each also has ticks of its own. If the
//! lock's then change behind our back, an old replica has claimed one for a job that it did not
//! name, and all so far count as claimed for every job. So no tick runs twice in a rolling deploy.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::lock::{Lock, Notes};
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
    all_ticks: Ticks,
    /// `None` until the store is migrated. It lacks `own`.
    stored: Option<Stored>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Stored {
    jobs: BTreeMap<String, Record>,
    /// The job that took the lock last.
    holder: Option<String>,
    unnamed_ticks: Ticks,
    /// The lock's `ticks` as they were written together with this.
    last_written: String,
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
        let all_ticks = Ticks::parse(&lock.ticks)?;
        let mut stored = lock.jobs.as_deref().map(Stored::parse).transpose()?;
        let own = stored.as_mut().and_then(|stored| stored.take(name, lock, &all_ticks));
        let is_shared = stored.as_ref().is_some_and(|stored| !stored.jobs.is_empty());
        let mut own = own.unwrap_or_default();
        if !is_shared || stored.as_ref().is_some_and(|stored| stored.holder.is_none()) {
            own.finished_at = lock.finished_at;
        }
        Ok(Self { name: name.to_owned(), own, all_ticks, stored })
    }

    fn shared(&self) -> Option<&Stored> {
        self.stored.as_ref().filter(|stored| !stored.jobs.is_empty())
    }

    /// Returns whether `tick` was unclaimed.
    pub(super) fn claim(&mut self, tick: Micros, now: Micros) -> bool {
        let is_new_to_the_lock = self.all_ticks.claim(tick, now);
        self.own.latest_tick = self.own.latest_tick.max(Some(tick));
        match self.shared() {
            Some(shared) => !shared.unnamed_ticks.contains(tick) && self.own.ticks.claim(tick, now),
            None => is_new_to_the_lock,
        }
    }

    /// The latest tick that was claimed for this job, or may have been.
    pub(super) fn latest_tick(&self) -> Option<Micros> {
        let Some(shared) = self.shared() else { return self.all_ticks.latest() };
        let named = shared.jobs.values().filter_map(|job| job.latest_tick).max();
        self.own.ticks.latest().max(shared.unnamed_ticks.latest().filter(|&at| Some(at) > named))
    }

    /// Whether this job's periods account for the tick.
    pub(super) fn explains(&self, tick: Micros) -> bool {
        self.own.latest_tick == Some(tick) && self.own.periods.latest_start().is_some()
    }

    pub(super) fn was_last_taken_by_another(&self) -> bool {
        self.shared().and_then(|shared| shared.holder.as_ref()).is_some_and(|job| *job != self.name)
    }

    /// For a change that takes the lock.
    pub(super) fn into_notes_of_holder(mut self) -> Notes {
        self.stored.iter_mut().for_each(|stored| stored.holder = Some(self.name.clone()));
        self.into_notes()
    }

    pub(super) fn into_notes(self) -> Notes {
        let (is_shared, ticks) = (self.shared().is_some(), self.all_ticks.to_string());
        let jobs = self.stored.map(|mut stored| {
            if stored.jobs.len() >= MOST_JOBS {
                let last_sign = |job: &Record| job.latest_tick.max(job.periods.latest_start());
                let quietest = stored.jobs.iter().min_by_key(|(_, job)| last_sign(job));
                quietest.map(|(name, _)| name.clone()).map(|name| stored.jobs.remove(&name));
            }
            stored.jobs.insert(self.name, self.own);
            stored.last_written = if is_shared { ticks.clone() } else { String::new() };
            serde_json::to_string(&stored).expect("its keys are text")
        });
        Notes { ticks, jobs }
    }
}

impl Stored {
    fn parse(json: &str) -> Result<Self> {
        serde_json::from_str(if json.is_empty() { "{}" } else { json }).map_err(|error| {
            StoreError::refused(format_args!("the lock's stored `jobs` are malformed: {error}"))
        })
    }

    /// Catches up with what was written to the lock without this, and takes one job's record out.
    fn take(&mut self, name: &str, lock: &Lock, all_ticks: &Ticks) -> Option<Record> {
        if let Some(holder) = self.holder.as_ref().and_then(|holder| self.jobs.get_mut(holder)) {
            holder.finished_at = lock.finished_at;
        }
        let has_unnamed = match &mut Vec::from_iter(&mut self.jobs)[..] {
            [] => false,
            [(only, _)] if *only == name => false,
            [(_, first)] => {
                let has_unnamed = first.latest_tick != all_ticks.latest();
                first.ticks = if has_unnamed { Ticks::default() } else { all_ticks.clone() };
                has_unnamed
            }
            _ => self.last_written != lock.ticks,
        };
        if has_unnamed {
            self.unnamed_ticks = all_ticks.clone();
        }
        self.jobs.remove(name)
    }
}
