//! One job in the table.

use async_exec_runtime::{JobStatus, Outcome, Run, Schedule, ScheduleKind};
use chrono::{DateTime, Utc};
use maud::{Markup, html};

use super::job_list::Show;
use super::words::{counted, number, span};
use super::{View, failures};
use crate::control::job_path;

pub(super) fn rows(view: &View<'_>, job: &JobStatus) -> Markup {
    let button =
        |label, action, done| view.button(label, &job.name, &job_path(&job.name, action), done);
    let last_error = job.recent.first().and_then(|run| match &run.outcome {
        Outcome::Failed { message, .. } => Some(message),
        _ => None,
    });
    html! {
        tbody data-job=(job.name) {
            tr {
                td .job {
                    b .name title=(job.location) { (job.name) }
                    @for condition in Show::CONDITIONS {
                        @if condition.includes(view, job) {
                            " " span .tag.(condition.name()) { (condition.name()) }
                        }
                    }
                    small { (tally(job)) }
                }
                td .schedule {
                    @for (schedule, _) in &job.schedules { div { (describe(schedule, job)) } }
                    @if let Some(lock) = &job.lock { small { "lock " (lock) } }
                }
                td .next { (next_run(view, job)) }
                td .runs {
                    @if let Some(last) = job.recent.first() {
                        div .marks { @for run in job.recent.iter().rev() { (mark(run)) } }
                        small { (view.time(last.started)) ", took " (span(last.duration)) }
                    } @else {
                        span .dim { "none yet" }
                    }
                }
                td .actions {
                    (button("Run", "run", "run requested"))
                    @if job.paused {
                        (button("Resume", "resume", "resumed"))
                    } @else {
                        (button("Pause", "pause", "paused"))
                    }
                }
            }
            @if let Some(message) = last_error {
                tr .last-error {
                    td colspan="5" { (failures::message(&format!("job {}", job.name), message)) }
                }
            }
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

fn describe(schedule: &Schedule, job: &JobStatus) -> Markup {
    match schedule.kind() {
        ScheduleKind::Cron { expression, zone, .. } => {
            html! { code { (expression) } " " span .dim title={ "zone rules " (job.zone_rules) } { (zone) } }
        }
        _ => html! { (schedule) },
    }
}

fn next_run(view: &View<'_>, job: &JobStatus) -> Markup {
    let elapsed = |since: DateTime<Utc>| span((view.now - since).to_std().unwrap_or_default());
    let next = job.next_run().filter(|_| !job.paused);
    html! {
        @if job.overdue > view.context.overdue_after {
            span .error { (span(job.overdue)) " late" }
        } @else if let Some(next) = next {
            (view.time(next))
        } @else {
            span .dim { "–" }
        }
        @if let Some(since) = job.running_since {
            small { "running for " (elapsed(since)) }
        } @else if let Some(next) = next {
            small { (next.format("%b %-d, %T UTC")) }
        }
    }
}

/// A failure differs in height as well as in colour.
fn mark(run: &Run) -> Markup {
    let verdict = match run.outcome {
        Outcome::Succeeded => "succeeded",
        Outcome::Stopped => "stopped",
        _ => "failed",
    };
    let label = format!("{} {verdict} in {}", run.started.format("%F %T UTC"), span(run.duration));
    html! { span .(verdict) role="img" title=(label) {} }
}
