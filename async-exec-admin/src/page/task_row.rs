//! One durable task: in the list, and opened.

use async_exec_store::{TaskRecord, TaskState};
use maud::{Markup, html};

use super::View;
use super::widgets::{Button, message};
use super::words::counted;
use crate::json::tasks::{Filter, if_reported};

const LONGEST_ARGUMENTS: usize = 20_000;

#[derive(Clone, Copy)]
pub(super) enum Action {
    Retry,
    Start,
    Cancel,
    Delete,
}

impl Action {
    pub(super) fn button(self, view: &View<'_>, subject: &str, ids: &str) -> Button {
        let button = |label, action, done| {
            view.button(label, subject, &format!("durable/tasks/{ids}/{action}"), done)
        };
        match self {
            Self::Retry => button("Retry", "retry", "queued again"),
            Self::Start => button("Retry now", "start", "due now"),
            Self::Cancel => button("Cancel", "cancel", "cancelled").confirmed(),
            Self::Delete => button("Delete", "delete", "deleted").confirmed(),
        }
    }
}

pub(super) fn actions(filter: Filter) -> &'static [Action] {
    match filter {
        Filter::Dead => &[Action::Retry, Action::Delete],
        Filter::Retrying => &[Action::Start, Action::Cancel],
        Filter::Ready | Filter::Running | Filter::Waiting => &[Action::Cancel],
        Filter::Done | Filter::Cancelled => &[Action::Delete],
        Filter::All => &[Action::Retry, Action::Cancel, Action::Delete],
    }
}

fn subject(task: &TaskRecord) -> String {
    format!("{} #{}", task.name, task.id)
}

fn buttons(view: &View<'_>, task: &TaskRecord) -> Markup {
    html! { @for action in actions(Filter::of(task)) { (action.button(view, &subject(task), &task.id.to_string())) } }
}

fn standing(view: &View<'_>, task: &TaskRecord) -> Markup {
    let state = Filter::of(task).name();
    let (verb, time) = match task.state {
        TaskState::Ready => ("due", task.due_at),
        TaskState::Waiting => ("until", task.due_at),
        TaskState::Running => ("began", task.started_at),
        _ => ("ended", task.ended_at),
    };
    html! {
        span .tag.(state) { (state) } " "
        span .dim {
            @if let Some(time) = time { (verb) " " (view.time(time)) }
            @if let Some((done, total)) = task.progress { " · " (done) " of " (total) }
            @if let Some(parent) = task.parent { " · for task #" (parent) }
            @if task.attempts > 0 { " · " (counted(task.attempts.into(), "failed attempt")) }
            @if task.crashes > 0 { " · lost its worker " (counted(task.crashes.into(), "time")) }
        }
    }
}

pub(super) fn row(view: &View<'_>, task: &TaskRecord) -> Markup {
    html! {
        li data-key={ "task " (task.id) } {
            @if view.has_controls() { input type="checkbox" value=(task.id) aria-label={ "Select " (subject(task)) }; }
            div {
                a .name href={ (view.query.link(|it| it.task = Some(task.id))) "#task" } data-key={ "open " (task.id) } { b { (subject(task)) } }
                " " (standing(view, task))
                @if let Some(error) = task.error.as_ref().filter(|_| task.state != TaskState::Done) {
                    (message(&format!("error of task {}", task.id), error))
                }
            }
            span .buttons { (buttons(view, task)) }
        }
    }
}

pub(super) fn opened(view: &View<'_>, id: i64, task: Option<&TaskRecord>) -> Markup {
    let close =
        html! { a href=(view.query.link(|it| it.task = None)) data-key="close" { "Close" } };
    let Some(task) = task else {
        return html! { article #task { header { h3 { "There is no task #" (id) } (close) } } };
    };
    html! {
        article #task {
            header { h3 .name { (subject(task)) } span { (standing(view, task)) } span .buttons { (buttons(view, task)) } (close) }
            h4 { "Arguments" }
            @if let Some(arguments) = if_reported(&task.name, &task.arguments) {
                @let shown = &arguments[..arguments.floor_char_boundary(LONGEST_ARGUMENTS)];
                pre { (shown) @if shown.len() < arguments.len() { "…" } }
                @if let Some(key) = &task.dedup_key { p .dim { "dedup key " code { (key) } } }
            } @else {
                p .dim { "Shown only for a task with " code { "report_args" } }
            }
            h4 { "Failed attempts" }
            @for failure in &task.failures {
                p .dim { "Attempt " (failure.attempt) ", " (view.time(failure.at)) }
                pre .error { (failure.error) }
            }
            @if task.failures.is_empty() {
                @match &task.error {
                    Some(error) => pre .error { (error) },
                    None => p .dim { "None" },
                }
            }
        }
    }
}
