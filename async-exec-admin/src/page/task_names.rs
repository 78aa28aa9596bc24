//! One row for each name of durable tasks: its counts, its last hours and its pause.

use std::collections::{BTreeMap, BTreeSet};

use async_exec_store::{Activity, TaskCounts, TaskStatus};
use maud::{Markup, html};

use super::widgets::Pages;
use super::{View, activity};
use crate::attention::Situation;
use crate::control::path;
use crate::filter::{STATUSES, StateFilter};
use crate::words::{number, span};

const PER_PAGE: usize = 10;

/// A part that could not be read is `None`.
pub(super) struct TaskNames<'a> {
    pub(super) view: &'a View<'a>,
    pub(super) situation: &'a Situation,
    pub(super) counts: Option<&'a TaskCounts>,
    pub(super) activity: Option<&'a BTreeMap<String, Vec<Activity>>>,
}

impl TaskNames<'_> {
    /// A search for one task leaves the names out, so that its result is right below the field.
    pub(super) fn render(&self) -> Markup {
        let query = self.view.query;
        let mut names =
            BTreeSet::from_iter(self.counts.iter().flat_map(|counts| counts.names.keys()));
        if !query.searches_tasks() {
            names.extend(self.served().chain(self.situation.diagnosis.queues.keys()));
            names.extend(self.activity.iter().flat_map(|names| names.keys()));
        }
        let mut names = Vec::from_iter(
            names.into_iter().filter(|name| query.name.is_empty() || **name == query.name),
        );
        names.sort_by_key(|name| (self.count(name, TaskStatus::Dead) == 0, !self.is_paused(name)));
        let pages = Pages::new(names.len(), PER_PAGE, query.names.unwrap_or(1));
        html! {
            @if !names.is_empty() && query.key.trim().is_empty() {
                div #task-names .panel.flush {
                    ul .entries data-rows { @for name in &names[pages.range()] { (self.row(name)) } }
                    (pages.links("task names", |page| query.link(|it| it.names = Some(page))))
                }
            }
        }
    }

    fn served(&self) -> impl Iterator<Item = &String> {
        self.situation
            .shared_jobs()
            .into_iter()
            .flat_map(|shared| &shared.replicas)
            .flat_map(|replica| &replica.tasks)
    }

    fn count(&self, name: &str, status: TaskStatus) -> u64 {
        self.counts.and_then(|counts| counts.names.get(name)?.get(&status).copied()).unwrap_or(0)
    }

    fn is_paused(&self, name: &str) -> bool {
        self.situation.diagnosis.queues.get(name).is_some_and(|queue| queue.is_paused)
    }

    fn row(&self, name: &str) -> Markup {
        let view = self.view;
        let link = |state| {
            view.query.tasks_link(|it| {
                (it.name, it.state, it.names) = (name.to_owned(), Some(state), None)
            }) + "#found"
        };
        let [label, action, done] = match self.is_paused(name) {
            true => ["Resume", "resume", "resumed"],
            false => ["Pause", "pause", "paused on every replica"],
        };
        let wait = self.situation.diagnosis.queues.get(name).and_then(|queue| queue.longest_wait);
        html! {
            li data-key={ "name " (name) } {
                div {
                    a .name href=(link(StateFilter::All)) { b { (name) } }
                    @if self.is_paused(name) { " " span .tag.paused { "paused" } }
                    @if view.shares_pauses && !self.served().any(|served| served == name) { " " span .tag.warn { "no replica runs it" } }
                    p .counts {
                        @for status in STATUSES {
                            @let count = self.count(name, status);
                            @if count > 0 {
                                a .error[status == TaskStatus::Dead] href=(link(StateFilter::Only(status))) data-key=(status) {
                                    (number(count)) " " (status)
                                }
                            }
                        }
                        @if let Some(wait) = wait { span { "oldest due for " (span(wait)) } }
                    }
                }
                @match self.activity {
                    Some(names) => (activity::chart(view.now, names.get(name).map_or(&[], Vec::as_slice))),
                    None => figure .activity.dim { "Its last hours are unknown." },
                }
                (view.button(label, &format!("{name} tasks"), &path("durable/names", name, action)).leaving(done))
            }
        }
    }
}
