//! Pieces that several sections use. Across refreshes, the script tells elements apart by `data-key`.

use std::ops::Range;

use async_exec_runtime::{Schedule, ScheduleKind};
use chrono::{DateTime, FixedOffset, Utc};
use maud::{Markup, Render, html};

use super::View;
use crate::access::Controls;
use crate::words;

/// Renders one line that opens to the whole text.
pub(super) fn message(key: &str, text: &str) -> Markup {
    html! { details .message data-key=(key) { summary { (text) } } }
}

/// Arguments or a value that may be shown, cut off if they are very long.
pub(super) fn private_json(json: &str) -> Markup {
    const LONGEST: usize = 20_000;
    let shown = &json[..json.floor_char_boundary(LONGEST)];
    html! { pre { (shown) @if shown.len() < json.len() { "…" } } }
}

pub(super) fn unreadable(why: &str) -> Markup {
    html! { p .empty.error { "The store could not be read: " (why) } }
}

/// Typing sets one parameter of the address, and drops those in `paging`, which say what page is shown.
pub(super) fn search(id: &str, [parameter, paging]: [&str; 2], value: &str, label: &str) -> Markup {
    html! {
        form role="search" data-key=(id) {
            input id=(id) type="search" name=(parameter) data-paging=(paging) value=(value)
                placeholder=(label) aria-label=(label);
        }
    }
}

/// Shows which items are on a page, counted from 1, and links to the pages beside it.
pub(super) struct Pages {
    total: usize,
    size: usize,
    current: usize,
}

impl Pages {
    pub(super) fn new(total: usize, size: usize, wanted: usize) -> Self {
        Self { total, size, current: wanted.clamp(1, total.div_ceil(size).max(1)) }
    }

    pub(super) fn range(&self) -> Range<usize> {
        (self.current - 1) * self.size..self.total.min(self.current * self.size)
    }

    pub(super) fn links(&self, what: &str, link: impl Fn(usize) -> String) -> Markup {
        let Range { start, end } = self.range();
        html! {
            @if self.total > self.size {
                nav .pager aria-label={ "Pages of " (what) } {
                    span .dim { (words::size(start + 1)) "–" (words::size(end)) " of " (words::size(self.total)) }
                    @if start > 0 { a rel="prev" data-key="prev" href=(link(self.current - 1)) { "Previous" } }
                    @if end < self.total { a rel="next" data-key="next" href=(link(self.current + 1)) { "Next" } }
                }
            }
        }
    }
}

/// Renders the time in UTC, and in the schedule's zone if it has another.
pub(super) fn exact_time(time: DateTime<Utc>, schedule: Option<&Schedule>) -> Markup {
    let local = match schedule.map(Schedule::kind) {
        Some(ScheduleKind::Cron { zone, .. }) if zone.to_string() != "UTC" => {
            let offset =
                zone.offset_at(time.timestamp()).and_then(|it| FixedOffset::east_opt(it as i32));
            offset.map(|offset| {
                format!("{} {zone}", time.with_timezone(&offset).format("%b %-d, %T"))
            })
        }
        _ => None,
    };
    html! {
        @if let Some(local) = local { small { (local) } }
        small { (time.format("%b %-d, %T UTC")) }
    }
}

/// Renders as nothing if the visitor has no controls.
#[derive(Default)]
pub(super) struct Button {
    is_shown: bool,
    label: String,
    subject: String,
    path: String,
    /// The page says this on success. With `counts`, the script puts the number of tasks before it.
    done: String,
    counts: bool,
    /// The button's success leaves something undone.
    is_partial: bool,
    question: Option<String>,
}

impl Button {
    pub(super) fn saying(self, done: impl Into<String>) -> Self {
        Self { done: done.into(), ..self }
    }

    /// Makes the success message name the button's subject, and then `state`.
    pub(super) fn leaving(self, state: &str) -> Self {
        Self { done: format!("{}: {state}", self.subject), ..self }
    }

    pub(super) fn counting(self, state: &str) -> Self {
        Self { counts: true, ..self.saying(state) }
    }

    pub(super) fn partial(self, is_partial: bool) -> Self {
        Self { is_partial, ..self }
    }

    pub(super) fn asking(self, question: Option<String>) -> Self {
        Self { question, ..self }
    }
}

impl Render for Button {
    fn render(&self) -> Markup {
        let Self { label, subject, path, done, question, .. } = self;
        // A button stays the same element while its query changes, and Pause turns into Resume.
        let key = path.split('?').next().unwrap_or(path).trim_start_matches("service/");
        let key = key
            .strip_suffix("resume")
            .map_or_else(|| key.to_owned(), |stem| format!("{stem}pause"));
        html! {
            @if self.is_shown {
                button type="button" data-key=(key) data-post=(path) data-done=(done) data-counts[self.counts]
                    data-partial[self.is_partial] data-question=[question] aria-label={ (label) " " (subject) } { (label) }
            }
        }
    }
}

impl View<'_> {
    /// `path` is from the router's root.
    pub(super) fn button(&self, label: &str, subject: &str, path: &str) -> Button {
        let (label, subject, path) = (label.to_owned(), subject.to_owned(), path.to_owned());
        Button { is_shown: self.has_controls(), label, subject, path, ..Button::default() }
    }

    pub(super) fn has_controls(&self) -> bool {
        self.controls != Controls::Hidden
    }

    pub(super) fn has_store(&self) -> bool {
        self.context.store.is_some()
    }

    /// Marks a section that does not speak for the whole service.
    pub(super) fn only_here(&self) -> Markup {
        html! { @if self.has_store() { span .tag { "this replica" } } }
    }

    /// Renders the exact time, and then how far off it is.
    pub(super) fn moment(&self, time: DateTime<Utc>) -> Markup {
        html! { (time.format("%F %T UTC")) " " span .dim { "(" (words::relative(time, self.now)) ")" } }
    }

    /// Renders "in 5m" or "5m ago", with the exact time as a tooltip.
    pub(super) fn time(&self, time: DateTime<Utc>) -> Markup {
        html! {
            time datetime=(time.to_rfc3339()) title=(time.format("%F %T UTC")) {
                (words::relative(time, self.now))
            }
        }
    }
}
