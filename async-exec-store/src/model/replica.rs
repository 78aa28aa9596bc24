//! What replicas say of themselves.

use std::time::Duration;

use async_exec_runtime::spi::Heartbeat;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::units::{Micros, date, micros};

/// How long a replica is still listed after its heartbeat was due.
const LISTED_WHILE_SILENT: Duration = Duration::from_secs(10);

/// A replica that is up, by its heartbeat.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Replica {
    /// Its [name](crate::Store::replica_name).
    pub name: String,
    /// When it started, by its own clock.
    pub started_at: DateTime<Utc>,
    /// When it was last heard from, by the store's clock.
    pub seen_at: DateTime<Utc>,
    /// The stored names of the durable tasks that it runs.
    pub tasks: Vec<String>,
    /// The jobs that it started with.
    pub jobs: Vec<String>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct About {
    pub(crate) name: String,
    pub(crate) started_at: Micros,
    pub(crate) tasks: Vec<String>,
    pub(crate) jobs: Vec<String>,
}

impl Replica {
    /// `about` is the JSON of an [`About`].
    pub(crate) fn new(about: &str, heard_at: Micros) -> Option<Self> {
        let About { name, started_at, tasks, jobs } = serde_json::from_str(about).ok()?;
        Some(Self { name, started_at: date(started_at), seen_at: date(heard_at), tasks, jobs })
    }
}

/// For how long after this heartbeat its replica is listed. A goodbye ends that at once.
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
