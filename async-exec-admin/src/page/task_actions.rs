//! The buttons that change tasks: one, those that are ticked, or all that the filter finds.

use async_exec_store::{TaskCounts, TaskRecord, TaskStatus};
use maud::{Markup, html};

use super::View;
use crate::filter::{StateFilter, TaskFilter};
use crate::words::{counted, number};

const MOST_NAMES_ASKED: usize = 20;

#[derive(Clone, Copy)]
struct Action {
    label: &'static str,
    /// Its name in a path.
    name: &'static str,
    /// How a task stands afterwards.
    done: &'static str,
    is_final: bool,
}

const RETRY: Action =
    Action { label: "Retry", name: "retry", done: "queued again", is_final: false };
const REQUEUE: Action = Action { label: "Queue again", name: "requeue", ..RETRY };
const START: Action =
    Action { label: "Start now", name: "start", done: "due now", is_final: false };
const WAKE: Action = Action { label: "Wake", name: "wake", ..START };
const CANCEL: Action =
    Action { label: "Cancel", name: "cancel", done: "cancelled", is_final: true };
const DELETE: Action = Action { label: "Delete", name: "delete", done: "deleted", is_final: true };

fn actions(state: StateFilter) -> &'static [Action] {
    match state {
        StateFilter::All => &[RETRY, CANCEL, DELETE],
        StateFilter::Only(TaskStatus::Dead) => &[RETRY, DELETE],
        StateFilter::Only(TaskStatus::Retrying | TaskStatus::Delayed) => &[START, CANCEL],
        StateFilter::Only(TaskStatus::Done) => &[DELETE],
        StateFilter::Only(TaskStatus::Cancelled) => &[REQUEUE, DELETE],
        _ => &[CANCEL],
    }
}

pub(super) fn subject(task: &TaskRecord) -> String {
    format!("{} #{}", task.name, task.id)
}

pub(super) fn of_one(view: &View<'_>, task: &TaskRecord) -> Markup {
    let subject = subject(task);
    let is_later = task.due_at.is_some_and(|time| time > view.now);
    let is_asleep = task.status == TaskStatus::Waiting && is_later && task.awaited_signal.is_none();
    let actions = actions(StateFilter::Only(task.status))
        .iter()
        .filter(|it| it.name != START.name || is_later);
    html! {
        @for Action { label, name, done, is_final } in is_asleep.then_some(&WAKE).into_iter().chain(actions) {
            (view.button(label, &subject, &format!("durable/tasks/{}/{name}", task.id))
                .leaving(done)
                .asking(is_final.then(|| format!("{label} {subject}?"))))
        }
    }
}

/// The script puts the ids of the ticked rows in place of `SELECTED`, and their names after the question.
pub(super) fn of_selection(view: &View<'_>) -> Markup {
    html! {
        @for Action { label, name, done, .. } in actions(view.query.tab()) {
            (view.button(label, "the selected tasks", &format!("durable/tasks/SELECTED/{name}"))
                .counting(done)
                .asking(Some((*label).to_owned())))
        }
    }
}

/// The action is held to the tasks that were there when they were counted.
pub(super) fn of_all_found(view: &View<'_>, counts: &TaskCounts) -> Markup {
    let (filter, tab) = (view.query.filter(), view.query.tab());
    let StateFilter::Only(status) = tab else { return html! {} };
    let named =
        counts.names.iter().filter(|(name, _)| filter.name.is_empty() || **name == filter.name);
    let found =
        Vec::from_iter(named.filter_map(|(name, counts)| Some((name, *counts.get(&status)?))));
    let total: u64 = found.iter().map(|(_, count)| count).sum();
    let mut lines = Vec::from_iter(
        found
            .iter()
            .take(MOST_NAMES_ASKED)
            .map(|(name, count)| format!("{} × {name}", number(*count))),
    );
    if found.len() > MOST_NAMES_ASKED {
        lines.push(format!(
            "and those of {}",
            counted((found.len() - MOST_NAMES_ASKED) as u64, "more name")
        ));
    }
    let tasks = counted(total, &format!("{status} task"));
    let query = TaskFilter { as_of: Some(counts.at), ..filter }.to_query_string();
    html! {
        @for Action { label, name, done, .. } in actions(tab).iter().filter(|_| total > 0) {
            (view.button(&format!("{label} all {}", number(total)), "that the filter finds", &format!("durable/found/{name}?{query}"))
                .counting(done)
                .asking(Some(format!("{label} {tasks}?\n{}", lines.join("\n")))))
        }
    }
}
