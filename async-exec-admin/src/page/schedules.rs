//! One page of the stored schedules.

use async_exec_store::ScheduleRecord;
use maud::{Markup, html};

use super::job_row::describe;
use super::words::span;
use super::{PER_PAGE, View, widgets};
use crate::control::path;

const COLUMNS: [&str; 5] = ["Name", "Schedule", "Next tick", "Last tick", ""];

/// Nothing for a service that stores none.
pub(super) fn section(view: &View<'_>, found: &Result<Vec<ScheduleRecord>, String>) -> Markup {
    let query = view.query;
    if found.as_ref().is_ok_and(Vec::is_empty) && query.schedule.is_empty() && query.from.is_none()
    {
        return html! {};
    }
    html! {
        section #schedules {
            header {
                h2 .wide { "Stored schedules" }
                (widgets::search("schedule-search", ["schedule", "from"], &query.schedule, "Name begins with"))
            }
            div .panel.flush {
                @match found {
                    Ok(found) => (table(view, found)),
                    Err(why) => (widgets::unreadable(why)),
                }
            }
        }
    }
}

fn table(view: &View<'_>, found: &[ScheduleRecord]) -> Markup {
    let (query, next) = (view.query, found.get(PER_PAGE));
    html! {
        @if found.is_empty() {
            p .empty { "No schedule matches." }
        } @else {
            table {
                thead { tr { @for title in COLUMNS { th { (title) } } } }
                @for schedule in found.iter().take(PER_PAGE) { (row(view, schedule)) }
            }
        }
        @if query.from.is_some() || next.is_some() {
            nav .pager aria-label="Pages of schedules" {
                span .dim { "By name" }
                @if query.from.is_some() { a data-key="first schedules" href=(query.link(|it| it.from = None)) { "First" } }
                @if let Some(next) = next {
                    a rel="next" data-key="more schedules" href=(query.link(|it| it.from = Some(next.name.clone()))) { "Next" }
                }
            }
        }
    }
}

fn row(view: &View<'_>, stored: &ScheduleRecord) -> Markup {
    let button = |label, action, done| {
        view.button(label, &stored.name, &path("schedules", &stored.name, action), done)
    };
    let late = stored.next_tick.and_then(|tick| (view.now - tick).to_std().ok());
    html! {
        tbody data-schedule=(stored.name) data-key={ "schedule " (stored.name) } {
            tr {
                td .job {
                    b .name { (stored.name) }
                    @if stored.paused { " " span .tag.paused { "paused" } }
                    small { (stored.task) }
                }
                td .schedule {
                    @match &stored.schedule {
                        Some(schedule) => (describe(schedule)),
                        None => span .error { "this replica cannot read it" },
                    }
                }
                td .next {
                    @match (late.filter(|&late| late > view.context.overdue_after), stored.next_tick) {
                        (Some(late), _) => span .error { (span(late)) " late" },
                        (None, Some(tick)) => (view.time(tick)),
                        (None, None) => span .dim { "–" },
                    }
                    @if let Some((tick, schedule)) = stored.next_tick.zip(stored.schedule.as_ref()) { (widgets::exact_time(tick, schedule)) }
                }
                td .runs {
                    @if let Some(tick) = stored.last_tick { (view.time(tick)) } @else { span .dim { "none yet" } }
                    @for (reason, count) in &stored.skips { small { (count) " skipped: " (reason) } }
                    @if let Some(id) = stored.last_task {
                        small { a href={ (view.query.link(|it| it.task = Some(id))) "#task" } { "task #" (id) } }
                    }
                }
                td .actions {
                    (button("Run", "run", "its task is queued"))
                    @if stored.paused { (button("Resume", "resume", "resumed")) } @else { (button("Pause", "pause", "paused")) }
                }
            }
        }
    }
}
