//! One job in the table.

use async_exec_runtime::{JobStatus, Schedule, ScheduleKind};
use async_exec_store::RunOutcome;
use maud::{Markup, html};

use super::query::Show;
use super::{View, widgets};
use crate::control::path;
use crate::finding::link;
use crate::jobs::{ListedJob, ListedRun};
use crate::words::{counted, number, span};

const MARKS: usize = 10;

pub(super) fn rows(view: &View<'_>, job: &ListedJob<'_>) -> Markup {
    html! {
        tbody data-job=(job.name) data-key={ "job " (job.name) } {
            tr {
                td .job {
                    a .name href=(link("job", job.name)) { b { (job.name) } } (tags(view, job))
                    small {
                        @match job.here {
                            Some(here) => { @if view.has_store() { "here: " } (tally(here)) },
                            None => "not on this replica",
                        }
                    }
                }
                td .schedule data-label="Schedule" { (schedules(job)) }
                td .next data-label="Next run" { (next_run(view, job)) }
                td .runs data-label="Recent runs" { (recent_runs(view, job)) }
                td .actions { (buttons(view, job)) }
            }
            @if let Some(message) = job.last_ended().and_then(|run| run.error) {
                tr .last-error { td colspan="5" { (widgets::message(&format!("error of {}", job.name), message)) } }
            }
        }
    }
}

pub(super) fn tags(view: &View<'_>, job: &ListedJob<'_>) -> Markup {
    html! {
        @for condition in Show::CONDITIONS {
            @if condition != Show::Paused && condition.admits(job) { " " span .tag.(condition.name()) { (condition.name()) } }
        }
        @if job.is_unserved() { " " span .tag.warn { "no replica runs it" } }
        @if job.is_paused_everywhere { " " span .tag.paused { "paused" } }
        @if job.is_paused_here() { " " span .tag.paused { "paused" @if view.has_store() { " only here" } } }
        @for replica in &job.paused_on { " " span .tag.paused { "paused on " (replica) } }
    }
}

pub(super) fn buttons(view: &View<'_>, job: &ListedJob<'_>) -> Markup {
    let button = |label, kind, action| view.button(label, job.name, &path(kind, job.name, action));
    let resume = |kind, done: &str, others: &[&str]| match others {
        [] => button("Resume", kind, "resume").leaving(done),
        _ => {
            let rest =
                format!("that pause has ended, but it is still paused on {}", others.join(", "));
            button("Resume", kind, "resume").leaving(&rest).partial(true)
        }
    };
    let here = job.is_paused_here().then_some("this replica");
    let own_pauses = Vec::from_iter(job.paused_on.iter().copied().chain(here));
    html! {
        @if job.here.is_some() { (button("Run", "jobs", "run").leaving("its run has begun")) }
        @if job.is_paused_everywhere {
            (resume("service/jobs", "resumed on every replica", &own_pauses))
        } @else if job.is_paused_here() {
            (resume("jobs", "resumed", &job.paused_on))
        } @else if view.shares_pauses && crate::store::checked_name(job.name).is_ok() {
            (button("Pause", "service/jobs", "pause").leaving("paused on every replica"))
        } @else if view.has_store() {
            (button("Pause here", "jobs", "pause").leaving("paused on this replica only"))
        } @else {
            (button("Pause", "jobs", "pause").leaving("paused"))
        }
    }
}

pub(super) fn tally(job: &JobStatus) -> String {
    let mut parts = vec![counted(job.runs, "run")];
    parts.extend((job.failures > 0).then(|| format!("{} failed", number(job.failures))));
    parts
        .extend(job.skips.iter().map(|(why, &count)| format!("{} skipped ({why})", number(count))));
    parts.join(" · ")
}

pub(super) fn schedules(job: &ListedJob<'_>) -> Markup {
    html! {
        @if let Some(job) = job.here {
            @for (schedule, _) in &job.schedules { div title={ "zone rules " (job.zone_rules) } { (describe(schedule)) } }
            @if let Some(lock) = &job.lock { small { "lock " (lock) } }
        } @else if let Some(declared) = job.declared {
            (declared.schedule)
        } @else {
            span .dim { "unknown" }
        }
    }
}

pub(super) fn describe(schedule: &Schedule) -> Markup {
    match schedule.kind() {
        ScheduleKind::Cron { expression, zone, .. } => {
            html! { code { (expression) } " " span .dim { (zone) } }
        }
        _ => html! { (schedule) },
    }
}

pub(super) fn next_run(view: &View<'_>, job: &ListedJob<'_>) -> Markup {
    let next = job.next_run(view.now);
    let schedule = job.here.iter().flat_map(|job| &job.schedules).find(|(_, time)| *time == next);
    let overdue = job.here.map(|job| job.overdue).filter(|&late| late > view.context.overdue_after);
    let is_unknown = job.here.is_none() && !job.is_unserved() && !job.is_paused_everywhere;
    html! {
        @if let Some(overdue) = overdue {
            span .error { (span(overdue)) " late" }
        } @else if let Some(time) = next {
            (view.time(time))
        } @else {
            span .dim { @if is_unknown { "unknown" } @else { "–" } }
        }
        @if let Some((since, replica)) = job.running() {
            small {
                "running for " (span((view.now - since).to_std().unwrap_or_default()))
                @if let Some(replica) = replica { " on " (replica) }
            }
        } @else if let Some(time) = next {
            (widgets::exact_time(time, schedule.map(|(schedule, _)| schedule)))
        }
    }
}

fn recent_runs(view: &View<'_>, job: &ListedJob<'_>) -> Markup {
    let Some(last) = job.last_ended() else {
        return html! { span .dim { @if job.is_history_known { "none yet" } @else { "unknown" } } };
    };
    html! {
        a .marks href={ (link("job", job.name)) "#runs" } aria-label={ "Runs of " (job.name) } {
            @for run in job.runs.iter().take(MARKS).rev() { span .(verdict(run)) {} }
        }
        small {
            (view.time(last.started))
            @if let Some(duration) = last.duration { ", took " (span(duration)) }
            @match last.replica {
                Some(replica) => { ", on " (replica) },
                None if view.has_store() => ", here",
                None => {},
            }
        }
    }
}

pub(super) fn verdict(run: &ListedRun<'_>) -> &'static str {
    match run.outcome {
        RunOutcome::Running => "running",
        RunOutcome::Succeeded => "succeeded",
        RunOutcome::Stopped => "stopped",
        RunOutcome::Lost => "lost",
        _ => "failed",
    }
}
