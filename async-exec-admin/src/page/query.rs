//! What the page's address says, and links that change a part of that.

use serde::{Deserialize, Serialize};

use async_exec_store::TaskStatus;

use crate::filter::{StateFilter, TaskFilter};
use crate::jobs::ListedJob;

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct PageQuery {
    #[serde(skip_serializing)]
    pub(super) asset: Option<Asset>,
    /// The search among jobs, which of those to show, and their page.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) q: String,
    pub(super) show: Option<Show>,
    pub(super) page: Option<usize>,
    /// These fields are as in a [`TaskFilter`].
    pub(super) state: Option<StateFilter>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) key: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) error: String,
    pub(super) parent: Option<i64>,
    /// The page of tasks ends below one id, or begins above one.
    pub(super) before: Option<i64>,
    pub(super) after: Option<i64>,
    /// The page of task names.
    pub(super) names: Option<usize>,
    /// A part of the names of stored schedules, and the name before their page.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) schedule: String,
    pub(super) from: Option<String>,
    /// The task or the job that has the page to itself, and the page of that task's steps.
    pub(super) task: Option<i64>,
    pub(super) steps: Option<usize>,
    pub(super) job: Option<String>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Asset {
    Style,
    Script,
}

impl PageQuery {
    pub(super) fn link(&self, change: impl FnOnce(&mut Self)) -> String {
        let mut changed = self.clone();
        change(&mut changed);
        format!("?{}", serde_urlencoded::to_string(changed).expect("its fields are plain values"))
    }

    /// Returns a link to the first page of another list of tasks.
    pub(super) fn tasks_link(&self, change: impl FnOnce(&mut Self)) -> String {
        self.link(|query| {
            (query.before, query.after) = (None, None);
            change(query);
        })
    }

    pub(super) fn searches_tasks(&self) -> bool {
        !self.key.trim().is_empty() || !self.error.trim().is_empty() || self.parent.is_some()
    }

    /// The dead tasks come first, unless some task is being looked for.
    pub(super) fn tab(&self) -> StateFilter {
        let is_searching = self.searches_tasks() || !self.name.is_empty();
        self.state.unwrap_or(if is_searching {
            StateFilter::All
        } else {
            StateFilter::Only(TaskStatus::Dead)
        })
    }

    /// Returns the filter for tasks of every name and state.
    pub(super) fn search(&self) -> TaskFilter {
        TaskFilter {
            key: self.key.clone(),
            error: self.error.clone(),
            parent: self.parent,
            ..TaskFilter::default()
        }
    }

    /// Returns the filter for all the pages of the list.
    pub(super) fn filter(&self) -> TaskFilter {
        TaskFilter { state: Some(self.tab()), name: self.name.clone(), ..self.search() }
    }
}

/// Which jobs are listed.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Show {
    #[default]
    All,
    Overdue,
    Failing,
    Missed,
    Running,
    Paused,
}

impl Show {
    /// The conditions that a job can be in, gravest first.
    pub(super) const CONDITIONS: [Self; 5] =
        [Self::Overdue, Self::Failing, Self::Missed, Self::Running, Self::Paused];

    pub(super) fn name(self) -> &'static str {
        ["all", "overdue", "failing", "missed", "running", "paused"][self as usize]
    }

    pub(super) fn admits(self, job: &ListedJob<'_>) -> bool {
        match self {
            Self::All => true,
            Self::Overdue => job.is_overdue,
            Self::Failing => job.is_failing(),
            Self::Missed => job.has_missed(),
            Self::Running => job.running().is_some(),
            Self::Paused => {
                job.is_paused_everywhere || job.is_paused_here() || !job.paused_on.is_empty()
            }
        }
    }
}
