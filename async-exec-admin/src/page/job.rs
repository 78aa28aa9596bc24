//! A job as the page sees it: what this replica knows, and what the store does.

use std::time::Duration;

use async_exec_runtime::{JobStatus, Outcome, Run};
use async_exec_store::{JobRun, RunOutcome};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::facts::SharedJobs;
use crate::health;

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Show {
    #[default]
    All,
    Overdue,
    Failing,
    Running,
    Paused,
}

impl Show {
    /// The conditions that a job can be in, gravest first.
    pub(super) const CONDITIONS: [Self; 4] =
        [Self::Overdue, Self::Failing, Self::Running, Self::Paused];

    pub(super) fn name(self) -> &'static str {
        ["all", "overdue", "failing", "running", "paused"][self as usize]
    }
}

pub(super) struct ListedJob<'a> {
    pub(super) name: &'a str,
    /// `None` if only other replicas have it.
    pub(super) here: Option<&'a JobStatus>,
    /// The latest first: the store's if it has any, and otherwise this replica's.
    pub(super) runs: Vec<ListedRun<'a>>,
    pub(super) is_paused_everywhere: bool,
    is_overdue: bool,
}

pub(super) struct ListedRun<'a> {
    pub(super) started: DateTime<Utc>,
    pub(super) duration: Option<Duration>,
    pub(super) outcome: RunOutcome,
    pub(super) error: Option<&'a str>,
    /// Only in the store's history.
    pub(super) replica: Option<&'a str>,
}

impl<'a> From<&'a Run> for ListedRun<'a> {
    fn from(run: &'a Run) -> Self {
        let (outcome, error) = match &run.outcome {
            Outcome::Failed { message, .. } => (RunOutcome::Failed, Some(&**message)),
            Outcome::Stopped => (RunOutcome::Stopped, None),
            _ => (RunOutcome::Succeeded, None),
        };
        Self { started: run.started, duration: Some(run.duration), outcome, error, replica: None }
    }
}

impl<'a> From<&'a JobRun> for ListedRun<'a> {
    fn from(run: &'a JobRun) -> Self {
        let lost = (run.outcome == RunOutcome::Lost)
            .then_some("lost: its replica died, or could not reach the store");
        let (error, replica) = (run.error.as_deref().or(lost), Some(&*run.replica));
        Self {
            started: run.started_at,
            duration: run.duration,
            outcome: run.outcome,
            error,
            replica,
        }
    }
}

impl<'a> ListedJob<'a> {
    /// This replica's, and then the others.
    pub(super) fn all(
        here: &'a [JobStatus],
        shared: Option<&'a SharedJobs>,
        overdue_after: Duration,
    ) -> Vec<Self> {
        let new = |name: &'a str, here: Option<&'a JobStatus>| Self {
            name,
            here,
            runs: match shared
                .and_then(|shared| shared.runs.get(name))
                .filter(|runs| !runs.is_empty())
            {
                Some(runs) => runs.iter().map(ListedRun::from).collect(),
                None => here.iter().flat_map(|job| &job.recent).map(ListedRun::from).collect(),
            },
            // The store's word is the more recent.
            is_paused_everywhere: shared
                .map_or(here.is_some_and(|job| job.paused_everywhere), |shared| {
                    shared.paused.contains(name)
                }),
            is_overdue: here.is_some_and(|job| health::is_overdue(job, overdue_after)),
        };
        let names_here =
            std::collections::HashSet::<_>::from_iter(here.iter().map(|job| &job.name));
        let others = shared
            .into_iter()
            .flat_map(|shared| shared.runs.keys())
            .filter(|name| !names_here.contains(name));
        here.iter()
            .map(|job| new(&job.name, Some(job)))
            .chain(others.map(|name| new(name, None)))
            .collect()
    }

    pub(super) fn last_ended(&self) -> Option<&ListedRun<'a>> {
        self.runs.iter().find(|run| run.outcome != RunOutcome::Running)
    }

    /// Since when it runs, and on which replica if the store knows.
    pub(super) fn running(&self) -> Option<(DateTime<Utc>, Option<&'a str>)> {
        let shared = self.runs.first().filter(|run| run.outcome == RunOutcome::Running);
        shared
            .map(|run| (run.started, run.replica))
            .or_else(|| Some((self.here?.running_since?, None)))
    }

    pub(super) fn is_paused_only_here(&self) -> bool {
        !self.is_paused_everywhere
            && self.here.is_some_and(|job| job.paused && !job.paused_everywhere)
    }

    pub(super) fn is(&self, condition: Show) -> bool {
        match condition {
            Show::All => true,
            Show::Overdue => self.is_overdue,
            Show::Failing => self.last_ended().is_some_and(|run| run.error.is_some()),
            Show::Running => self.running().is_some(),
            Show::Paused => self.is_paused_everywhere || self.is_paused_only_here(),
        }
    }
}
