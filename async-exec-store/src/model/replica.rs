//! What replicas say of themselves.

use std::collections::BTreeSet;
use std::time::Duration;

use async_exec_runtime::spi::{Heartbeat, JobOutline};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::units::{Micros, date, micros};

/// A replica is still listed for this long after its heartbeat was due.
const LISTED_WHILE_SILENT: Duration = Duration::from_secs(10);

/// A replica that has died is listed as lost for this long.
pub(crate) const LOST_FOR: Duration = Duration::from_secs(24 * 3600);

/// A replica, by its heartbeat.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Replica {
    /// The replica's [name](crate::Store::replica_name).
    pub name: String,
    /// The time at which the replica started, by its own clock.
    pub started_at: DateTime<Utc>,
    /// The time at which the replica was last heard from, by the store's clock.
    pub seen_at: DateTime<Utc>,
    /// The stored names of the durable tasks that the replica runs.
    pub tasks: Vec<String>,
    /// The jobs that the replica started with.
    pub jobs: Vec<String>,
    /// The jobs that are switched on in the replica's program, whether or not it runs them.
    pub declared_jobs: Vec<DeclaredJob>,
    /// The jobs that are paused on this replica alone.
    pub paused_jobs: Vec<String>,
}

/// A job, as a replica described it at its start.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
#[non_exhaustive]
pub struct DeclaredJob {
    /// The job's name.
    pub name: String,
    /// The job's schedules, in words.
    pub schedule: String,
    /// The job has a lock, and so a history in the store.
    pub has_lock: bool,
    /// How long after its tick a run may start.
    pub jitter: Duration,
    series: Vec<String>,
}

impl DeclaredJob {
    pub(crate) fn new(JobOutline { name, schedule, has_lock, jitter, series }: JobOutline) -> Self {
        Self { name, schedule, has_lock, jitter, series }
    }

    /// Returns the job's first tick after this time, of those that are the same on every replica: a
    /// cron's, and with a lock a fixed rate's.
    pub fn tick_after(&self, time: DateTime<Utc>) -> Option<DateTime<Utc>> {
        self.series.iter().filter_map(|series| JobOutline::tick_after(series, time)).min()
    }
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct About {
    pub(crate) name: String,
    pub(crate) started_at: Micros,
    pub(crate) tasks: Vec<String>,
    pub(crate) jobs: Vec<String>,
    pub(crate) declared_jobs: Vec<DeclaredJob>,
    pub(crate) paused_jobs: BTreeSet<String>,
}

impl Replica {
    /// `about` is the JSON of an [`About`].
    pub(crate) fn new(about: &str, heard_at: Micros) -> Option<Self> {
        let About { name, started_at, tasks, jobs, declared_jobs, paused_jobs } =
            serde_json::from_str(about).ok()?;
        let (started_at, seen_at) = (date(started_at), date(heard_at));
        let paused_jobs = Vec::from_iter(paused_jobs);
        Some(Self { name, started_at, seen_at, tasks, jobs, declared_jobs, paused_jobs })
    }
}

/// Returns for how long after this heartbeat its replica is listed. A goodbye ends that at once.
pub(crate) fn listed_for(beat: Heartbeat) -> Micros {
    match beat.alive_until.saturating_sub(beat.seen_at) {
        Duration::ZERO => 0,
        alive_for => micros(alive_for + LISTED_WHILE_SILENT),
    }
}

/// What can be paused on every replica.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Pausable {
    Job,
    Task,
}

impl Pausable {
    pub(crate) fn stored(self) -> &'static str {
        match self {
            Self::Job => "job",
            Self::Task => "task",
        }
    }
}
