//! The steps of one task, in the order in which it came to them.

use async_exec_store::{StepKind, StepRecord, StepState, TaskRecord, TaskState, TaskStatus};
use maud::{Markup, html};

use super::View;
use super::widgets::{Pages, private_json};
use crate::finding::link;
use crate::json::tasks::if_reported;
use crate::words::number;

const PER_PAGE: usize = 100;

/// The timeline opens on the last page, where the task is.
pub(super) fn section(view: &View<'_>, task: &TaskRecord, steps: &[StepRecord]) -> Markup {
    let pages = Pages::new(steps.len(), PER_PAGE, view.query.steps.unwrap_or(usize::MAX));
    let shown = pages.range();
    let is_between_steps =
        shown.end == steps.len() && steps.last().is_some_and(|it| it.state == StepState::Done);
    let next = match task.status {
        TaskStatus::Running => Some("at work on what follows"),
        TaskStatus::Due | TaskStatus::Delayed => Some("waits for a worker"),
        TaskStatus::Retrying => Some("what follows has failed, and will be tried again"),
        TaskStatus::Dead => Some("it went no further"),
        _ => None,
    };
    html! {
        section #steps {
            header { h3 { "Steps" } }
            div .panel.flush {
                ol .entries.timeline {
                    @for (step, number) in steps[shown.clone()].iter().zip(shown.start + 1..) {
                        li data-key={ "step " (number) } { span .number { (number) } div { (entry(view, task, step)) } }
                    }
                    @if let Some(next) = next.filter(|_| is_between_steps) {
                        li data-key="next" { span .number { "…" } div { span .tag.(task.status) { (task.status) } " " (next) } }
                    }
                }
                (pages.links("steps", |page| view.query.link(|it| it.steps = Some(page)) + "#steps"))
            }
        }
    }
}

/// Returns the class and the words of a step's tag.
fn standing(task: &TaskRecord, step: &StepRecord) -> (&'static str, &'static str) {
    let has_failed_child =
        step.children.keys().any(|it| matches!(it, TaskStatus::Dead | TaskStatus::Cancelled));
    match (step.state, step.undo.map(|(_, status)| status)) {
        (StepState::Undone, Some(TaskStatus::Done)) => ("warn", "undone"),
        (StepState::Undone, Some(TaskStatus::Dead | TaskStatus::Cancelled)) => {
            ("bad", "its undo did not succeed")
        }
        (StepState::Undone, _) => ("running", "being undone"),
        (StepState::Done, _) if step.kind == StepKind::Wait && step.value.is_none() => {
            ("warn", "timed out")
        }
        (StepState::Done, _) if has_failed_child => ("warn", "ended"),
        (StepState::Done, _) => ("done", "done"),
        _ if task.ended_at.is_some() => ("cancelled", "not finished"),
        _ if task.state == TaskState::Running => ("running", "at work"),
        (StepState::Waiting, _) => ("waiting", "waiting"),
        _ => ("waiting", "begun"),
    }
}

fn entry(view: &View<'_>, task: &TaskRecord, step: &StepRecord) -> Markup {
    let (class, words) = standing(task, step);
    let is_waiting = step.state == StepState::Waiting && task.state == TaskState::Waiting;
    let signal =
        task.awaited_signal.as_deref().filter(|_| is_waiting && step.kind == StepKind::Wait);
    let value = if_reported(&task.name, &step.value).and_then(Option::as_deref);
    html! {
        b .name { (step.name) } " " span .tag.(class) { (words) } " "
        @match (step.wake_at.filter(|_| is_waiting), signal) {
            (Some(time), Some(signal)) => { "for the signal " code { (signal) } " until " (view.moment(time)) },
            (Some(time), None) => { "asleep until " (view.moment(time)) },
            _ if is_waiting && step.kind == StepKind::Children => "for its children",
            _ => (view.moment(step.stored_at)),
        }
        @if !step.children.is_empty() {
            p .counts {
                "Children: "
                @for (status, &count) in &step.children {
                    a .error[*status == TaskStatus::Dead] href={ "?parent=" (task.id) "&state=" (status) "#found" } { (number(count)) " " (status) }
                }
            }
        }
        @if let Some((id, status)) = step.undo {
            p .counts { "Undo: " a href={ "?task=" (id) } { "task #" (id) ", " (status) } }
        }
        @if let Some(value) = value.filter(|_| step.kind != StepKind::Children) { (private_json(value)) }
        @if let Some(signal) = signal { (signal_form(view, task, signal)) }
    }
}

fn signal_form(view: &View<'_>, task: &TaskRecord, signal: &str) -> Markup {
    let path = format!(
        "durable/signal{}&task={}&{}",
        link("name", signal),
        task.id,
        super::task_actions::until(task)
    );
    html! {
        @match view.context.signals.type_of(signal) {
            _ if !view.has_controls() => {},
            Some(type_name) => form #signal .inline {
                label { "Value, a " code { (type_name) } " as JSON " input #signal-value type="text" autocomplete="off" autocapitalize="off"; }
                (view.button("Send", &format!("signal {signal}"), &path).leaving("sent"))
            },
            None => small { "It can be sent from here once the application gives it to " code { "Admin::signal" } },
        }
    }
}
