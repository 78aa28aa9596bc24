//! One durable task, with the page to itself.

use async_exec_store::{StepRecord, StoreError, TaskRecord, TaskState};
use maud::{Markup, html};

use super::widgets::{private_json, unreadable};
use super::{View, task_actions, timeline};
use crate::attention::Situation;
use crate::json::tasks::if_reported;
use crate::store::{patiently, retention_note};
use crate::words::{counted, number};

pub(super) async fn render(view: &View<'_>, situation: &Situation, id: i64) -> Markup {
    let back = html! { a href="?#durable" data-key="close" data-back { "Back" } };
    let without_task = |why: Markup| {
        html! { article #task .subject { header { h2 .wide { "Task #" (id) } (back) } div .panel.flush { (why) } } }
    };
    let Some(store) = view.context.task_store() else {
        return without_task(html! { p .empty { "This instance has no store of durable tasks." } });
    };
    let read = async { Ok::<_, StoreError>((store.task(id).await?, store.steps(id).await?)) };
    let found = match &situation.ping {
        Ok(()) => patiently(read).await,
        Err(why) => Err(why.clone()),
    };
    match found {
        Err(why) => without_task(unreadable(&why)),
        Ok((None, _)) => without_task(html! {
            p .empty { "There is no task #" (id) ". It may have been deleted or pruned: " (retention_note(store)) "." }
        }),
        Ok((Some(task), steps)) => html! {
            article #task .subject {
                header {
                    h2 .name { (task_actions::subject(&task)) }
                    span .tag.(task.status) { (task.status) }
                    @if task.ended_at.is_none() && situation.diagnosis.queues.get(&task.name).is_some_and(|it| it.is_paused) {
                        span .tag.paused { "its name is paused" }
                    }
                    @if task.state == TaskState::Running && situation.shared_jobs().zip(task.replica.as_ref()).is_some_and(|(shared, name)| !shared.is_up(name)) {
                        span .tag.bad { "its replica is silent; it runs again after its lease" }
                    }
                    span .buttons { (task_actions::of_one(view, &task)) }
                    (back)
                }
                (facts(view, &task))
                @if !steps.is_empty() { (timeline::section(view, &task, &steps)) }
                (attempts(view, &task, &steps))
            }
        },
    }
}

fn facts(view: &View<'_>, task: &TaskRecord) -> Markup {
    let due = if task.state == TaskState::Waiting { "Goes on" } else { "Due" };
    let times = [
        ("Stored", task.stored_at),
        ("Last started", task.started_at),
        (due, task.due_at),
        ("Ended", task.ended_at),
    ];
    html! {
        dl .panel.facts {
            @if let Some(key) = &task.search_key {
                dt { "For" }
                dd { a href={ (crate::finding::link("key", key)) "#durable" } { code { (key) } } }
            }
            @for (label, time) in times {
                @if let Some(time) = time { dt { (label) } dd { (view.moment(time)) } }
            }
            @if let Some(replica) = &task.replica {
                dt { @if task.state == TaskState::Running { "Runs on" } @else { "Last ran on" } } dd .name { (replica) }
            }
            @if let Some((done, total)) = task.progress {
                dt { "Progress" } dd { progress value=(done) max=(total) {} " " (number(done)) " of " (number(total)) }
            }
            @if let Some(parent) = task.parent { dt { "Parent" } dd { a href={ "?task=" (parent) } { "task #" (parent) } } }
            @if let Some(trace) = &task.trace_id { dt { "Trace id" } dd { code { (trace) } } }
            @if let Some(Some(key)) = if_reported(&task.name, &task.dedup_key) { dt { "Dedup key" } dd { code { (key) } } }
            dt { "Arguments" }
            dd {
                @match if_reported(&task.name, &task.arguments) {
                    Some(arguments) => (private_json(arguments)),
                    None => span .dim { "Shown only for a task with " code { "report_args" } },
                }
            }
        }
    }
}

/// Renders the task's attempts, the latest first.
fn attempts(view: &View<'_>, task: &TaskRecord, steps: &[StepRecord]) -> Markup {
    let on = |replica: &Option<String>| html! { @if let Some(replica) = replica { ", on " span .name { (replica) } } };
    let latest = match task.state {
        TaskState::Running => task.started_at.map(|time| ("running", "since", time)),
        TaskState::Done => task.ended_at.map(|time| ("succeeded", "at", time)),
        _ => None,
    };
    html! {
        section #attempts {
            header { h3 { "Attempts" } span .dim { "They count anew after a retry by hand" @if !steps.is_empty() { ", and after each step" } "." } }
            ul .panel.flush.entries {
                @if let Some((verdict, word, time)) = latest {
                    li data-key="latest" {
                        div { b { "Attempt " (task.attempts + 1) } " " span .tag.(verdict) { (verdict) } " " (word) " " (view.moment(time)) (on(&task.replica)) }
                    }
                }
                @if task.crashes > 0 { li data-key="crashes" { "It lost its worker " (counted(task.crashes.into(), "time")) " in a row." } }
                @for failure in &task.failures {
                    li data-key={ "failure " (failure.at.timestamp_micros()) } {
                        div {
                            b { "Attempt " (failure.attempt) } " " span .tag.failed { "failed" } " at " (view.moment(failure.at)) (on(&failure.replica))
                            pre .error { (failure.error) }
                        }
                    }
                }
                @if latest.is_none() && task.failures.is_empty() { li .dim { "None has failed." } }
            }
        }
    }
}
