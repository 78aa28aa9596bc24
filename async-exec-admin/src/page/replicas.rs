//! The replicas that are up, and those that have lately died.

use chrono::TimeDelta;
use maud::{Markup, html};

use super::View;
use super::widgets::unreadable;
use crate::jobs::SharedJobs;
use crate::words::counted;

/// A replica counts as silent after three heartbeats' time.
const SILENT_AFTER: TimeDelta = TimeDelta::seconds(6);
const MOST_NAMED: usize = 50;

pub(super) fn section(view: &View<'_>, shared: &Result<SharedJobs, String>) -> Markup {
    let (replicas, lost) =
        shared.as_ref().map_or((&[][..], &[][..]), |it| (&it.replicas, &it.lost));
    // This time is by the store's clock, like each replica's `seen_at`.
    let latest = replicas.iter().map(|replica| replica.seen_at).max().unwrap_or(view.now);
    html! {
        section #replicas {
            header { h2 { "Replicas" } }
            div .panel.flush {
                @if let Err(why) = shared { (unreadable(why)) }
                ul .entries.short tabindex="0" aria-label="Replicas" {
                    @for replica in replicas {
                        li data-key={ "replica " (replica.name) (replica.started_at.timestamp_micros()) } {
                            div {
                                b .name { (replica.name) }
                                @if Some(&*replica.name) == view.replica_name() { " " (view.only_here()) }
                                @if latest - replica.seen_at > SILENT_AFTER { " " span .tag.warn { "silent" } }
                                " " span .dim { "started " (view.time(replica.started_at)) }
                                (serves("job", &replica.jobs))
                                (serves("durable task", &replica.tasks))
                            }
                        }
                    }
                    @for replica in lost.iter().take(MOST_NAMED) {
                        li data-key={ "lost " (replica.name) (replica.started_at.timestamp_micros()) } {
                            div {
                                b .name { (replica.name) } " " span .tag.bad { @if replicas.iter().any(|up| up.name == replica.name) { "an earlier process" } @else { "lost" } }
                                " " span .dim { "fell silent " (view.time(replica.seen_at)) " without shutting down" }
                            }
                        }
                    }
                }
            }
        }
    }
}

fn serves(kind: &str, names: &[String]) -> Markup {
    html! {
        small {
            (counted(names.len() as u64, kind))
            @if (1..=MOST_NAMED).contains(&names.len()) { ": " (names.join(", ")) }
        }
    }
}
