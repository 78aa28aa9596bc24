//! One job, with each run in its history.

use maud::{Markup, html};

use super::widgets::unreadable;
use super::{View, job_row};
use crate::attention::Situation;
use crate::jobs::{ListedJob, ListedRun};
use crate::words::span;

pub(super) fn render(
    view: &View<'_>,
    situation: &Situation,
    jobs: &[ListedJob<'_>],
    name: &str,
) -> Markup {
    let job = jobs.iter().find(|job| job.name == name);
    let unshared = situation.shared.as_ref().and_then(|shared| shared.as_ref().err());
    html! {
        article #job .subject data-job=(name) {
            header {
                h2 .name { (name) }
                @if let Some(job) = job { span { (job_row::tags(view, job)) } span .buttons { (job_row::buttons(view, job)) } }
                a href="?#jobs" data-key="close" data-back { "Back" }
            }
            @if let Some(why) = unshared { (unreadable(why)) }
            @match job {
                Some(job) => (details(view, job)),
                None if unshared.is_none() => p .panel { "No replica that is up has a job of this name." },
                None => {},
            }
        }
    }
}

fn details(view: &View<'_>, job: &ListedJob<'_>) -> Markup {
    html! {
        dl .panel.facts {
            dt { "Schedule" } dd { (job_row::schedules(job)) }
            dt { "Next run" } dd { (job_row::next_run(view, job)) }
            @if let Some(tick) = job.missed_tick { dt { "Missed" } dd .error { "No run has begun for its tick of " (view.moment(tick)) } }
            @if !job.runs_on.is_empty() { dt { "Replicas" } dd { (job.runs_on.join(", ")) } }
            @if let Some(here) = job.here {
                dt { "On this replica" } dd { (job_row::tally(here)) }
                dt { "Defined at" } dd { code { (here.location) } }
            }
        }
        section #runs {
            header { h3 { "Runs" } @if job.here.is_some_and(|job| job.lock.is_none()) { (view.only_here()) } }
            ul .panel.flush.entries {
                @for run in &job.runs { (entry(view, run)) }
                @if job.runs.is_empty() {
                    li .dim { @if job.is_history_known { "None yet." } @else { "Unknown. Without a lock or a store, only the replicas that run a job know its runs." } }
                }
            }
        }
    }
}

fn entry(view: &View<'_>, run: &ListedRun<'_>) -> Markup {
    let verdict = job_row::verdict(run);
    html! {
        li data-key={ "run " (run.started.timestamp_micros()) } {
            div {
                span .tag.(verdict) { (verdict) } " " (view.moment(run.started))
                @if let Some(duration) = run.duration { ", took " (span(duration)) }
                @if let Some(replica) = run.replica.or(view.replica_name()) { ", on " span .name { (replica) } }
                @if let Some(error) = run.error { pre .error { (error) } }
            }
        }
    }
}
