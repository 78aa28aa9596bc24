//! One page of the stored schedules.

use async_exec_store::ScheduleRecord;
use maud::{Markup, html};

use super::job_row::describe;
use super::{PER_PAGE, View, widgets};
use crate::attention::Situation;
use crate::control::path;
use crate::store::patiently;
use crate::words::span;

const COLUMNS: [&str; 5] = ["Name", "Schedule", "Next tick", "Last tick", ""];

/// Renders nothing for a service that stores no schedules.
pub(super) async fn section(view: &View<'_>, situation: &Situation) -> Markup {
    let (query, Some(store)) = (view.query, view.context.task_store()) else { return html! {} };
    let found = &match &situation.ping {
        // One more row than a page holds shows whether there is a next.
        Ok(()) => {
            patiently(store.find_schedules(
                query.schedule.trim(),
                query.from.as_deref(),
                PER_PAGE + 1,
            ))
            .await
        }
        Err(why) => Err(why.clone()),
    };
    if found.as_ref().is_ok_and(Vec::is_empty) && query.schedule.is_empty() && query.from.is_none()
    {
        return html! {};
    }
    html! {
        section #schedules {
            header {
                h2 .wide { "Stored schedules" }
                (widgets::search("schedule-search", ["schedule", "from"], &query.schedule, "Find a schedule"))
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
    let (query, last) = (view.query, found.get(PER_PAGE - 1).filter(|_| found.len() > PER_PAGE));
    html! {
        @if found.is_empty() {
            p .empty { "No schedule matches." }
        } @else {
            table data-rows {
                thead { tr { @for title in COLUMNS { th { (title) } } } }
                @for schedule in found.iter().take(PER_PAGE) { (row(view, schedule)) }
            }
        }
        @if query.from.is_some() || last.is_some() {
            nav .pager aria-label="Pages of schedules" {
                span .dim { "By name" }
                @if query.from.is_some() { a data-key="first schedules" href=(query.link(|it| it.from = None)) { "First" } }
                @if let Some(last) = last {
                    a rel="next" data-key="more schedules" href=(query.link(|it| it.from = Some(last.name.clone()))) { "Next" }
                }
            }
        }
    }
}

fn row(view: &View<'_>, stored: &ScheduleRecord) -> Markup {
    let button = |label, action, done| {
        view.button(label, &stored.name, &path("schedules", &stored.name, action)).leaving(done)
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
                td .schedule data-label="Schedule" {
                    @match &stored.schedule {
                        Some(schedule) => (describe(schedule)),
                        None => span .error { "this replica cannot read it" },
                    }
                }
                td .next data-label="Next tick" {
                    @match (late.filter(|&late| late > view.context.overdue_after), stored.next_tick) {
                        (Some(late), _) => span .error { (span(late)) " late" },
                        (None, Some(tick)) => (view.time(tick)),
                        (None, None) => span .dim { "–" },
                    }
                    @if let Some((tick, schedule)) = stored.next_tick.zip(stored.schedule.as_ref()) { (widgets::exact_time(tick, Some(schedule))) }
                }
                td .runs data-label="Last tick" {
                    @if let Some(tick) = stored.last_tick { (view.time(tick)) } @else { span .dim { "none yet" } }
                    @for (reason, count) in &stored.skips { small { (count) " skipped: " (reason) } }
                    @if let Some(id) = stored.last_task {
                        small { a href={ "?task=" (id) } { "task #" (id) } }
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
