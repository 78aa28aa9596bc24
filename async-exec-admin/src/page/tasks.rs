//! The durable tasks: how many there are, their names, and one page of them.

use std::collections::{BTreeMap, BTreeSet};

use async_exec_runtime::Backlog;
use async_exec_store::TaskQueue;
use async_exec_store::{Replica, TaskRecord};
use maud::{Markup, html};

use super::facts::Tasks;
use super::words::{number, span};
use super::{PER_PAGE, View, task_row, widgets};
use crate::control::path;
use crate::json::tasks::Filter;

pub(super) fn section(
    view: &View<'_>,
    tasks: &Result<Tasks, String>,
    queues: &BTreeMap<String, TaskQueue>,
    replicas: &[Replica],
) -> Markup {
    let (query, filter) = (view.query, view.query.state.unwrap_or(Filter::Dead));
    html! {
        section #durable {
            header {
                h2 { "Durable tasks" }
                nav #task-filters .filters aria-label="Tasks to show" {
                    @for state in Filter::ALL {
                        a href=(query.link(|it| (it.state, it.before, it.task) = (Some(state), None, None)))
                            data-key={ "tasks " (state.name()) } aria-current=[(state == filter).then_some("true")] { (state.name()) }
                    }
                }
                (widgets::search("task-search", ["name", "before"], &query.name, "Find tasks by name"))
            }
            div .panel.flush {
                @match tasks {
                    Ok(tasks) => {
                        (tiles(&tasks.backlog))
                        (names(view, queues, replicas))
                        @if let Some(id) = query.task { (task_row::opened(view, id, tasks.opened.as_ref())) }
                        (list(view, filter, &tasks.listed))
                    },
                    Err(why) => (widgets::unreadable(why)),
                }
            }
        }
    }
}

fn tiles(backlog: &Backlog) -> Markup {
    let wait = if backlog.ready > 0 { span(backlog.oldest_ready) } else { "–".to_owned() };
    html! {
        p .tiles {
            span { b { (number(backlog.ready)) } "ready" }
            span { b { (wait) } "longest wait" }
            span { b { (number(backlog.running)) } "running" }
            span { b { (number(backlog.delayed)) } "delayed" }
            span { b .error[backlog.dead > 0] { (number(backlog.dead)) } "dead" }
        }
    }
}

/// Those that wait, are paused or are served.
fn names(view: &View<'_>, queues: &BTreeMap<String, TaskQueue>, replicas: &[Replica]) -> Markup {
    let served = BTreeSet::from_iter(replicas.iter().flat_map(|replica| &replica.tasks));
    let names = BTreeSet::from_iter(served.iter().copied().chain(queues.keys()));
    html! {
        details #task-names .more {
            summary { "By name, to pause or resume" }
            ul .entries.short {
                @for name in names.into_iter().filter(|name| name.contains(view.query.name.trim())) {
                    @let queue = queues.get(name);
                    @let is_paused = queue.is_some_and(|queue| queue.is_paused);
                    @let [label, action, done] = if is_paused { ["Resume", "resume", "resumed"] } else { ["Pause", "pause", "paused on every replica"] };
                    li data-key={ "name " (name) } {
                        div {
                            b .name { (name) }
                            @if is_paused { " " span .tag.paused { "paused" } }
                            @if view.shares_pauses && !served.contains(name) { " " span .tag.warn { "no replica runs it" } }
                            @if let Some(wait) = queue.and_then(|queue| queue.longest_wait) {
                                " " span .dim { "longest wait " (span(wait)) }
                            }
                        }
                        (view.button(label, &format!("{name} tasks"), &path("durable/names", name, action), done))
                    }
                }
            }
        }
    }
}

fn list(view: &View<'_>, filter: Filter, listed: &[TaskRecord]) -> Markup {
    let (page, query) = (&listed[..listed.len().min(PER_PAGE)], view.query);
    html! {
        @if page.is_empty() {
            p .empty {
                "No " @if filter != Filter::All { (filter.name()) " " } "task"
                @if query.name.trim().is_empty() { "." } @else { " matches." }
            }
        } @else if view.has_controls() {
            (bulk_actions(view, filter))
        }
        ul #task-list .entries { @for task in page { (task_row::row(view, task)) } }
        @if query.before.is_some() || listed.len() > PER_PAGE {
            nav .pager aria-label="Pages of tasks" {
                span .dim { "The latest first" }
                @if query.before.is_some() { a data-key="latest tasks" href=(query.link(|it| it.before = None)) { "Latest" } }
                @if listed.len() > PER_PAGE {
                    a rel="next" data-key="older tasks" href=(query.link(|it| it.before = page.last().map(|task| task.id))) { "Older" }
                }
            }
        }
    }
}

/// The script puts the ids of the ticked rows in place of `SELECTED`.
fn bulk_actions(view: &View<'_>, filter: Filter) -> Markup {
    html! {
        p #bulk .bulk {
            label { input #select-all type="checkbox"; " All on this page" }
            @for action in task_row::actions(filter) { (action.button(view, "the selected tasks", "SELECTED")) }
            // These take no search into account.
            @if filter == Filter::Dead && view.query.name.trim().is_empty() {
                span .everything {
                    (view.button("Retry all", "dead tasks", "durable/dead/retry", "queued again").confirmed())
                    (view.button("Delete all", "dead tasks", "durable/dead/delete", "deleted").confirmed())
                }
            }
        }
    }
}
