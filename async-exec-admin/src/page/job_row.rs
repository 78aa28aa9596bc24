//! One job in the table.

use async_exec_runtime::{JobStatus, Schedule, ScheduleKind};
use async_exec_store::RunOutcome;
use maud::{Markup, html};

use super::job::{ListedJob, ListedRun, Show};
use super::words::{counted, number, span};
use super::{View, widgets};
use crate::control::path;

pub(super) fn rows(view: &View<'_>, job: &ListedJob<'_>) -> Markup {
    html! {
        tbody data-job=(job.name) data-key={ "job " (job.name) } {
            tr {
                td .job {
                    b .name title=[job.here.map(|job| job.location)] { (job.name) }
                    @for condition in Show::CONDITIONS {
                        @if job.is(condition) {
                            " " span .tag.(condition.name()) {
                                (condition.name())
                                @if condition == Show::Paused && job.is_paused_only_here() && view.has_store() { " only here" }
                            }
                        }
                    }
                    small {
                        @match job.here {
                            Some(here) => { @if view.has_store() { "here: " } (tally(here)) },
                            None => "not on this replica",
                        }
                    }
                }
                td .schedule { @if let Some(here) = job.here { (schedules(here)) } }
                td .next { (next_run(view, job)) }
                td .runs { (recent_runs(view, job)) }
                td .actions { (buttons(view, job)) }
            }
            @if let Some(message) = job.last_ended().and_then(|run| run.error) {
                tr .last-error { td colspan="5" { (widgets::message(&format!("error of {}", job.name), message)) } }
            }
        }
    }
}

fn buttons(view: &View<'_>, job: &ListedJob<'_>) -> Markup {
    let button = |label, kind, action, done| {
        view.button(label, job.name, &path(kind, job.name, action), done)
    };
    html! {
        @if job.here.is_some() { (button("Run", "jobs", "run", "run requested")) }
        @if job.is_paused_everywhere {
            (button("Resume", "service/jobs", "resume", "resumed on every replica"))
        } @else if job.is_paused_only_here() {
            (button("Resume", "jobs", "resume", "resumed"))
        } @else if view.shares_pauses && crate::store::checked_name(job.name).is_ok() {
            (button("Pause", "service/jobs", "pause", "paused on every replica"))
        } @else if view.has_store() {
            (button("Pause here", "jobs", "pause", "paused on this replica only"))
        } @else {
            (button("Pause", "jobs", "pause", "paused"))
        }
    }
}

fn tally(job: &JobStatus) -> String {
    let mut parts = vec![counted(job.runs, "run")];
    parts.extend((job.failures > 0).then(|| format!("{} failed", number(job.failures))));
    parts
        .extend(job.skips.iter().map(|(why, &count)| format!("{} skipped ({why})", number(count))));
    parts.join(" · ")
}

fn schedules(job: &JobStatus) -> Markup {
    html! {
        @for (schedule, _) in &job.schedules { div title={ "zone rules " (job.zone_rules) } { (describe(schedule)) } }
        @if let Some(lock) = &job.lock { small { "lock " (lock) } }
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

fn next_run(view: &View<'_>, job: &ListedJob<'_>) -> Markup {
    let planned = job
        .here
        .iter()
        .flat_map(|job| &job.schedules)
        .filter_map(|(schedule, next)| Some((schedule, (*next)?)));
    let next = planned.min_by_key(|(_, time)| *time).filter(|_| !job.is(Show::Paused));
    let overdue = job.here.map(|job| job.overdue).filter(|&late| late > view.context.overdue_after);
    html! {
        @if let Some(overdue) = overdue {
            span .error { (span(overdue)) " late" }
        } @else if let Some((_, time)) = next {
            (view.time(time))
        } @else {
            span .dim { "–" }
        }
        @if let Some((since, replica)) = job.running() {
            small {
                "running for " (span((view.now - since).to_std().unwrap_or_default()))
                @if let Some(replica) = replica { " on " (replica) }
            }
        } @else if let Some((schedule, time)) = next {
            (widgets::exact_time(time, schedule))
        }
    }
}

fn recent_runs(view: &View<'_>, job: &ListedJob<'_>) -> Markup {
    let Some(last) = job.last_ended() else {
        return html! { span .dim { @if job.here.is_some() { "none yet" } @else { "–" } } };
    };
    html! {
        div .marks { @for run in job.runs.iter().rev() { (mark(run)) } }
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

/// A failure differs in height as well as in colour.
fn mark(run: &ListedRun<'_>) -> Markup {
    let verdict = match run.outcome {
        RunOutcome::Running => "running",
        RunOutcome::Succeeded => "succeeded",
        RunOutcome::Stopped => "stopped",
        RunOutcome::Lost => "lost",
        _ => "failed",
    };
    let mut label = format!("{} {verdict}", run.started.format("%F %T UTC"));
    label.extend(run.duration.map(|duration| format!(" in {}", span(duration))));
    label.extend(run.replica.map(|replica| format!(" on {replica}")));
    html! { span .(verdict) role="img" title=(label) {} }
}
