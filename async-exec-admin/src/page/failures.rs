//! What has gone wrong on this replica.

use async_exec_runtime::RecentFailure;
use maud::{Markup, html};

use super::View;
use super::widgets::message;
use crate::words::size;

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
            header { h2 { "Recent failures" } (view.only_here()) }
            div .panel.flush {
                @if groups.is_empty() { p .empty { "Nothing has failed." } }
                ul .entries.short {
                    @for (failure, count) in groups { (repeated_failure(view, failure, count)) }
                }
            }
        }
    }
}

fn repeated_failure(view: &View<'_>, failure: &RecentFailure, count: usize) -> Markup {
    let key = format!("failure {} {}", failure.name, failure.message);
    html! {
        li data-key=(key) {
            div {
                b .name { (failure.name) }
                @if count > 1 { " " span .tag { "×" (size(count)) } }
                " " span .dim { "on " (failure.executor) ", " (view.time(failure.time)) }
                (message(&key, &failure.message))
            }
        }
    }
}
