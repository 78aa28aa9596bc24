//! Which jobs the page lists: one page of those that match, with the troubled ones first.

use maud::{Markup, html};

use super::query::Show;
use super::widgets::Pages;
use super::{PER_PAGE, View, job_row, widgets};
use crate::jobs::ListedJob;
use crate::json::jobs::name_filter;
use crate::words::size;

const COLUMNS: [&str; 5] = ["Job", "Schedule", "Next run", "Recent runs", ""];

pub(super) struct JobList<'a> {
    view: &'a View<'a>,
    all: &'a [ListedJob<'a>],
    /// The names of these jobs match the search.
    found: Vec<&'a ListedJob<'a>>,
}

impl<'a> JobList<'a> {
    pub(super) fn new(view: &'a View<'a>, all: &'a [ListedJob<'a>]) -> Self {
        let wanted = name_filter(&view.query.q);
        let mut found: Vec<_> = all.iter().filter(|job| wanted(job.name)).collect();
        // Running and pausing leave the order alone, or rows would move under the pointer.
        found.sort_by_key(|job| {
            [Show::Overdue, Show::Failing, Show::Missed].map(|it| !it.admits(job))
        });
        Self { view, all, found }
    }

    fn showing(&self, show: Show) -> impl Iterator<Item = &ListedJob<'a>> {
        self.found.iter().copied().filter(move |job| show.admits(job))
    }

    fn link(&self, show: Show, page: usize) -> String {
        self.view.query.link(|query| (query.show, query.page) = (Some(show), Some(page)))
    }

    /// `unshared` is why the other replicas' runs and pauses are missing.
    pub(super) fn section(&self, unshared: Option<&String>) -> Markup {
        let query = self.view.query;
        html! {
            section #jobs {
                header {
                    h2 { "Jobs" }
                    nav #job-filters .filters aria-label="Jobs to show" {
                        @for show in std::iter::once(Show::All).chain(Show::CONDITIONS) {
                            a href=(self.link(show, 1)) data-key=(show.name())
                                aria-current=[(show == query.show.unwrap_or_default()).then_some("true")] {
                                (show.name()) " " b { (size(self.showing(show).count())) }
                            }
                        }
                    }
                    (widgets::search("search", ["q", "page"], &query.q, "Find a job"))
                }
                div #job-list .panel.flush {
                    @if let Some(why) = unshared {
                        p .empty.error { "This is only what this replica knows. The store could not be read: " (why) }
                    }
                    (self.table())
                }
            }
        }
    }

    fn table(&self) -> Markup {
        let show = self.view.query.show.unwrap_or_default();
        let total = self.showing(show).count();
        let pages = Pages::new(total, PER_PAGE, self.view.query.page.unwrap_or(1));
        html! {
            @if self.all.is_empty() {
                p .empty { @if self.view.has_store() && !self.view.shares_pauses { "This replica runs no job." } @else { "No job is switched on." } }
            } @else if total == 0 {
                p .empty { "No job matches." }
            } @else {
                table data-rows {
                    thead { tr { @for title in COLUMNS { th { (title) } } } }
                    @for job in self.showing(show).skip(pages.range().start).take(PER_PAGE) {
                        (job_row::rows(self.view, job))
                    }
                }
            }
            (pages.links("jobs", |page| self.link(show, page)))
        }
    }
}
