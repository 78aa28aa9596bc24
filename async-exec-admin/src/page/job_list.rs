//! Which jobs the page lists: one page of those that match, with the troubled ones first.

use async_exec_runtime::{JobStatus, Outcome};
use maud::{Markup, html};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use super::words::size;
use super::{PageQuery, View, job_row};
use crate::health;
use crate::json::jobs::name_filter;

const PER_PAGE: usize = 25;
const COLUMNS: [&str; 5] = ["Job", "Schedule", "Next run", "Recent runs", ""];

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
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
        match self {
            Self::All => "all",
            Self::Overdue => "overdue",
            Self::Failing => "failing",
            Self::Running => "running",
            Self::Paused => "paused",
        }
    }

    pub(super) fn includes(self, view: &View<'_>, job: &JobStatus) -> bool {
        match self {
            Self::All => true,
            Self::Overdue => health::is_overdue(job, view.context.overdue_after),
            Self::Failing => {
                job.recent.first().is_some_and(|run| matches!(run.outcome, Outcome::Failed { .. }))
            }
            Self::Running => job.running_since.is_some(),
            Self::Paused => job.paused,
        }
    }
}

pub(super) struct JobList<'a> {
    view: &'a View<'a>,
    query: &'a PageQuery,
    all: &'a [JobStatus],
    /// Those whose name matches the search.
    found: Vec<&'a JobStatus>,
}

impl<'a> JobList<'a> {
    pub(super) fn new(view: &'a View<'a>, all: &'a [JobStatus], query: &'a PageQuery) -> Self {
        let wanted = name_filter(&query.q);
        let mut found: Vec<_> = all.iter().filter(|job| wanted(&job.name)).collect();
        // Running and pausing leave the order alone, or rows would move under the pointer.
        found.sort_by_key(|job| [Show::Overdue, Show::Failing].map(|it| !it.includes(view, job)));
        Self { view, query, all, found }
    }

    pub(super) fn failing(&self) -> usize {
        self.all.iter().filter(|job| Show::Failing.includes(self.view, job)).count()
    }

    fn showing(&self, show: Show) -> impl Iterator<Item = &JobStatus> {
        self.found.iter().copied().filter(move |job| show.includes(self.view, job))
    }

    fn link(&self, show: Show, page: usize) -> String {
        let search = utf8_percent_encode(&self.query.q, NON_ALPHANUMERIC);
        format!("?q={search}&show={}&page={page}", show.name())
    }

    pub(super) fn section(&self) -> Markup {
        html! {
            section #jobs {
                header {
                    h2 { "Jobs" }
                    nav #job-filters .filters aria-label="Jobs to show" data-live {
                        @for show in std::iter::once(Show::All).chain(Show::CONDITIONS) {
                            a href=(self.link(show, 1)) data-key=(show.name())
                                aria-current=[(show == self.query.show).then_some("true")] {
                                (show.name()) " " b { (size(self.showing(show).count())) }
                            }
                        }
                    }
                    form role="search" {
                        input #search type="search" name="q" value=(self.query.q)
                            placeholder="Find a job" aria-label="Find a job";
                    }
                }
                div #job-list .panel.flush data-live { (self.table()) }
            }
        }
    }

    fn table(&self) -> Markup {
        let show = self.query.show;
        let total = self.showing(show).count();
        let pages = total.div_ceil(PER_PAGE).max(1);
        let page = self.query.page.clamp(1, pages);
        let skipped = (page - 1) * PER_PAGE;
        let last = total.min(skipped + PER_PAGE);
        html! {
            @if self.all.is_empty() {
                p .empty { "No job is switched on." }
            } @else if total == 0 {
                p .empty { "No job matches." }
            } @else {
                table {
                    thead { tr { @for title in COLUMNS { th { (title) } } } }
                    @for job in self.showing(show).skip(skipped).take(PER_PAGE) {
                        (job_row::rows(self.view, job))
                    }
                }
            }
            @if pages > 1 {
                nav .pager aria-label="Pages of jobs" {
                    span .dim { (size(skipped + 1)) "–" (size(last)) " of " (size(total)) }
                    @if page > 1 {
                        a rel="prev" data-key="prev" href=(self.link(show, page - 1)) { "Previous" }
                    }
                    @if page < pages {
                        a rel="next" data-key="next" href=(self.link(show, page + 1)) { "Next" }
                    }
                }
            }
        }
    }
}
