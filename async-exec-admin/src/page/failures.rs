//! What went wrong: recent failures, and the durable backlog with its dead tasks.

use async_exec_runtime::{DeadTask, RecentFailure};
use maud::{Markup, html};

use super::View;
use super::words::{counted, number, size, span};
use crate::store::Durable;

pub(super) const DEAD_TASKS: usize = 50;

/// One line that opens to the whole text. `key` keeps it open across refreshes.
pub(super) fn message(key: &str, text: &str) -> Markup {
    html! { details .message data-key=(key) { summary { (text) } } }
}

pub(super) fn recent(view: &View<'_>) -> Markup {
    let failures = view.context.handle.recent_failures();
    // Repeats are folded into their newest, so that one noisy task does not bury the rest.
    let mut groups: Vec<(&RecentFailure, usize)> = Vec::new();
    for failure in &failures {
        let same =
            |first: &RecentFailure| first.name == failure.name && first.message == failure.message;
        match groups.iter_mut().find(|(first, _)| same(first)) {
            Some((_, count)) => *count += 1,
            None => groups.push((failure, 1)),
        }
    }
    html! {
        section #failures {
            header { h2 { "Recent failures" } }
            div .panel.flush {
                @if groups.is_empty() { p .empty { "Nothing has failed." } }
                ul .entries data-key="failures" {
                    @for (failure, count) in groups { (repeated_failure(view, failure, count)) }
                }
            }
        }
    }
}

fn repeated_failure(view: &View<'_>, failure: &RecentFailure, count: usize) -> Markup {
    let key = format!("failure {} {}", failure.name, failure.message);
    html! {
        li {
            div {
                b .name { (failure.name) }
                @if count > 1 { " " span .tag { "×" (size(count)) } }
                " " span .dim { "on " (failure.executor) ", " (view.time(failure.time)) }
                (message(&key, &failure.message))
            }
        }
    }
}

pub(super) fn durable(view: &View<'_>, durable: Result<Option<Durable>, String>) -> Markup {
    let content = match durable {
        Ok(None) => return html! {},
        Ok(Some(durable)) => backlog(view, &durable),
        Err(why) => html! { p .empty.error { "The store could not be read: " (why) } },
    };
    html! {
        section #durable {
            header { h2 { "Durable tasks" } }
            div .panel.flush { (content) }
        }
    }
}

fn backlog(view: &View<'_>, Durable { backlog, dead }: &Durable) -> Markup {
    let wait = if backlog.ready > 0 { span(backlog.oldest_ready) } else { "–".to_owned() };
    html! {
        p .tiles {
            span { b { (number(backlog.ready)) } "ready" }
            span { b { (wait) } "longest wait" }
            span { b { (number(backlog.running)) } "running" }
            span { b { (number(backlog.delayed)) } "delayed" }
            span { b .error[backlog.dead > 0] { (number(backlog.dead)) } "dead" }
        }
        ul .entries data-key="dead" {
            @for task in dead { (dead_task(view, task)) }
            @if dead.len() == DEAD_TASKS && backlog.dead > DEAD_TASKS as u64 {
                li .dim { "and " (number(backlog.dead - DEAD_TASKS as u64)) " more" }
            }
        }
    }
}

fn dead_task(view: &View<'_>, task: &DeadTask) -> Markup {
    let subject = format!("{} #{}", task.name, task.id);
    let attempts = counted(task.attempts.into(), "attempt");
    let retry = format!("durable/dead/{}/retry", task.id);
    html! {
        li {
            div {
                b .name { (subject) }
                " " span .dim { "died " (view.time(task.died)) " after " (attempts) }
                (message(&format!("dead {}", task.id), &task.error))
            }
            (view.button("Retry", &subject, &retry, "queued again"))
        }
    }
}
