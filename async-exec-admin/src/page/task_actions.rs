//! The buttons that change tasks: one, those that are ticked, or all that the filter finds.

use async_exec_store::{TaskCounts, TaskRecord, TaskStatus};
use maud::{Markup, html};

use super::View;
use crate::filter::{StateFilter, TaskFilter};
use crate::words::{counted, number};

const MOST_NAMES_ASKED: usize = 20;
const AFRESH: &str = "A task whose steps were undone starts afresh, even if an undo failed: every step runs again, and its old steps and dead children are deleted.";

#[derive(Clone, Copy)]
struct Action {
    label: &'static str,
    /// The action has this name in a path.
    name: &'static str,
    /// A task stands like this after the action.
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

impl Action {
    fn revives(self) -> bool {
        self.done == RETRY.done
    }

    /// Puts the object after the verb, as in "Start all 2 now".
    fn phrase(self, object: &str) -> String {
        match self.label.split_once(' ') {
            Some((verb, adverb)) => format!("{verb} {object} {adverb}"),
            None => format!("{} {object}", self.label),
        }
    }
}

/// Gives the parameter that holds a request to the sleep or the wait that the page shows.
pub(super) fn until(task: &TaskRecord) -> String {
    serde_urlencoded::to_string([("until", task.due_at)]).expect("it is a plain value")
}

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
        @for action in is_asleep.then_some(&WAKE).into_iter().chain(actions) {
            @let guard = if action.name == WAKE.name { format!("?{}", until(task)) } else { String::new() };
            @let question = match (action.is_final, action.revives() && task.has_steps) {
                (_, true) => Some(format!("{}?\n{AFRESH}", action.phrase(&subject))),
                (is_final, _) => is_final.then(|| format!("{}?", action.phrase(&subject))),
            };
            (view.button(action.label, &subject, &format!("durable/tasks/{}/{}{guard}", task.id, action.name))
                .leaving(action.done)
                .asking(question))
        }
    }
}

/// The script puts the ids of the ticked rows in place of `SELECTED`, and fills in the question.
pub(super) fn of_selection(view: &View<'_>) -> Markup {
    html! {
        @for action in actions(view.query.tab()) {
            (view.button(action.label, "the selected tasks", &format!("durable/tasks/SELECTED/{}", action.name))
                .counting(action.done)
                .asking(Some(format!("{}?\nNAMES{}", action.phrase("the COUNT selected"), warning(*action)))))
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
        @for action in actions(tab).iter().filter(|_| total > 0) {
            (view.button(&action.phrase(&format!("all {}", number(total))), "of this list", &format!("durable/found/{}?{query}", action.name))
                .counting(action.done)
                .asking(Some(format!("{}?\n{}{}", action.phrase(&tasks), lines.join("\n"), warning(*action)))))
        }
    }
}

fn warning(action: Action) -> String {
    if action.revives() { format!("\n\n{AFRESH}") } else { String::new() }
}
