//! Pieces that several sections use. Across refreshes, the script tells elements apart by `data-key`.

use async_exec_runtime::{Schedule, ScheduleKind};
use chrono::{DateTime, FixedOffset, Utc};
use maud::{Markup, Render, html};

use super::{View, words};
use crate::access::Controls;

/// One line that opens to the whole text.
pub(super) fn message(key: &str, text: &str) -> Markup {
    html! { details .message data-key=(key) { summary { (text) } } }
}

pub(super) fn unreadable(why: &str) -> Markup {
    html! { p .empty.error { "The store could not be read: " (why) } }
}

/// Typing sets one parameter of the address, and drops the one that says which page is shown.
pub(super) fn search(id: &str, [parameter, paging]: [&str; 2], value: &str, label: &str) -> Markup {
    html! {
        form role="search" {
            input id=(id) type="search" name=(parameter) data-paging=(paging) value=(value)
                placeholder=(label) aria-label=(label);
        }
    }
}

/// In UTC, and in the schedule's zone if it has another.
pub(super) fn exact_time(time: DateTime<Utc>, schedule: &Schedule) -> Markup {
    let local = match schedule.kind() {
        ScheduleKind::Cron { zone, .. } if zone.to_string() != "UTC" => {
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
pub(super) struct Button {
    is_shown: bool,
    label: &'static str,
    subject: String,
    path: String,
    done: &'static str,
    needs_confirming: bool,
}

impl Button {
    pub(super) fn confirmed(self) -> Self {
        Self { needs_confirming: true, ..self }
    }
}

impl Render for Button {
    fn render(&self) -> Markup {
        let Self { label, subject, path, done, .. } = self;
        // Pause and Resume are one button, which keeps the focus.
        let key = path.trim_start_matches("service/");
        let key = key
            .strip_suffix("resume")
            .map_or_else(|| key.to_owned(), |stem| format!("{stem}pause"));
        html! {
            @if self.is_shown {
                button type="button" data-key=(key) data-post=(path) data-done={ (subject) ": " (done) }
                    data-confirm[self.needs_confirming] aria-label={ (label) " " (subject) } { (label) }
            }
        }
    }
}

impl View<'_> {
    /// `path` is from the router's root, and `done` is what the page says on success.
    pub(super) fn button(
        &self,
        label: &'static str,
        subject: &str,
        path: &str,
        done: &'static str,
    ) -> Button {
        let (subject, path) = (subject.to_owned(), path.to_owned());
        Button {
            is_shown: self.has_controls(),
            label,
            subject,
            path,
            done,
            needs_confirming: false,
        }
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

    /// "in 5m" or "5m ago", with the exact time as a tooltip.
    pub(super) fn time(&self, time: DateTime<Utc>) -> Markup {
        html! {
            time datetime=(time.to_rfc3339()) title=(time.format("%F %T UTC")) {
                (words::relative(time, self.now))
            }
        }
    }
}
