//! One page of the durable tasks that the filter finds.

use async_exec_store::{Store, TaskCounts, TaskRecord, TaskState};
use maud::{Markup, html};

use super::query::PageQuery;
use super::widgets::message;
use super::{PER_PAGE, View, task_actions};
use crate::filter::StateFilter;
use crate::store::{patiently, retention_note};
use crate::words::{counted, number};

/// The list has the latest task first.
pub(super) struct TaskList {
    tasks: Vec<TaskRecord>,
    has_newer: bool,
    has_older: bool,
}

impl TaskList {
    /// A page that has been emptied gives way to the one beside it.
    pub(super) async fn read(store: &Store, query: &PageQuery) -> Result<Self, String> {
        let all = query
            .filter()
            .unordered()
            .map_err(|problem| problem.message().to_owned())?
            .limit(PER_PAGE + 1);
        let below = async |before: Option<i64>| {
            let page = all.clone().newest_first().before(before.unwrap_or(i64::MAX));
            let mut tasks = patiently(store.list_tasks(page)).await?;
            let has_older = tasks.len() > PER_PAGE;
            tasks.truncate(PER_PAGE);
            Ok(Self { tasks, has_newer: before.is_some(), has_older })
        };
        let after = match query.after {
            Some(after) => after,
            None => match (below(query.before).await?, query.before) {
                (page, Some(before)) if page.tasks.is_empty() => before.saturating_sub(1),
                (page, _) => return Ok(page),
            },
        };
        let mut tasks = patiently(store.list_tasks(all.clone().after(after))).await?;
        if tasks.len() <= PER_PAGE {
            return below(None).await;
        }
        tasks.truncate(PER_PAGE);
        tasks.reverse();
        Ok(Self { tasks, has_newer: true, has_older: query.after.is_some() })
    }

    pub(super) fn render(
        &self,
        view: &View<'_>,
        store: &Store,
        counts: Option<&TaskCounts>,
    ) -> Markup {
        let (query, tab) = (view.query, view.query.tab());
        html! {
            @if view.has_controls() {
                p #bulk .bulk {
                    label { input #select-all type="checkbox"; " All on this page" }
                    (task_actions::of_selection(view))
                    span .everything { @if let Some(counts) = counts { (task_actions::of_all_found(view, counts)) } }
                }
            }
            ul #task-list .entries data-rows { @for task in &self.tasks { (row(view, task)) } }
            @if self.tasks.is_empty() {
                p #no-task .empty {
                    "No " @if tab != StateFilter::All { (tab) " " } "task"
                    @if query.searches_tasks() || !query.name.is_empty() { " matches." } @else { "." }
                    @if !query.key.trim().is_empty() { " It may have been pruned: " (retention_note(store)) "." }
                }
            }
            @if let (Some(first), Some(last), true) = (self.tasks.first(), self.tasks.last(), self.has_newer || self.has_older) {
                nav .pager aria-label="Pages of tasks" {
                    span .dim { "The latest first" }
                    @if self.has_newer {
                        a rel="prev" data-key="newer" href={ (query.tasks_link(|it| it.after = Some(first.id))) "#found" } { "Newer" }
                    }
                    @if self.has_older {
                        a rel="next" data-key="older" href={ (query.tasks_link(|it| it.before = Some(last.id))) "#found" } { "Older" }
                    }
                }
            }
        }
    }
}

fn row(view: &View<'_>, task: &TaskRecord) -> Markup {
    let subject = task_actions::subject(task);
    let (verb, time) = match task.state {
        TaskState::Ready => ("due", task.due_at),
        TaskState::Waiting => ("goes on", task.due_at),
        TaskState::Running => ("began", task.started_at),
        _ => ("ended", task.ended_at),
    };
    html! {
        li data-key={ "task " (task.id) } {
            @if view.has_controls() {
                input type="checkbox" value=(task.id) data-name=(task.name) aria-label={ "Select " (subject) };
            }
            div {
                a .name href={ "?task=" (task.id) } data-key={ "open " (task.id) } { b { (subject) } }
                @if let Some(key) = &task.search_key { " for " code { (key) } }
                " " span .tag.(task.status) { (task.status) } " "
                span .dim {
                    @if let Some(time) = time { (verb) " " (view.time(time)) }
                    @if let Some(signal) = &task.awaited_signal { ", or on the signal " code { (signal) } }
                    @if let Some((done, total)) = task.progress { " · " (number(done)) " of " (number(total)) }
                    @if task.attempts > 0 { " · " (counted(task.attempts.into(), "failed attempt")) }
                    @if task.crashes > 0 { " · lost its worker " (counted(task.crashes.into(), "time")) }
                }
                @if let Some(error) = task.error.as_ref().filter(|_| task.state != TaskState::Done) {
                    (message(&format!("error of task {}", task.id), error))
                }
            }
            span .buttons { (task_actions::of_one(view, task)) }
        }
    }
}
