//! One card for each executor.

use async_exec_runtime::{ExecutorStats, TaskExecutor};
use maud::{Markup, html};

use super::{View, chart};
use crate::history::{SAMPLE_EVERY, SAMPLES};
use crate::words::{number, size, span};

pub(super) fn section(view: &View<'_>) -> Markup {
    html! {
        section #executors {
            header {
                h2 { "Executors" }
                (view.only_here())
                p .legend {
                    span { "Last " (span(SAMPLE_EVERY * SAMPLES as u32)) ", share of capacity:" }
                    span .key.busy { "active" }
                    span .key.queue { "queued" }
                    span .key.rejected { "rejections" }
                }
            }
            div .cards {
                @for executor in view.context.handle.executors() { (card(view, &executor)) }
            }
        }
    }
}

fn card(view: &View<'_>, executor: &TaskExecutor) -> Markup {
    let stats = executor.stats();
    html! {
        article .panel {
            header { h3 { (executor.name()) } (load(&stats)) }
            p .gauges {
                span { b { (size(stats.active)) } " / " (size(stats.max_size)) " active" }
                span {
                    b { (size(stats.queued)) }
                    @if let Some(capacity) = stats.queue_capacity { " / " (size(capacity)) }
                    " queued"
                }
            }
            (chart::saturation(&view.context.history.of(executor.name())))
            p .counts {
                span { (number(stats.completed)) " completed" }
                @for (count, what) in [(stats.failed, "failed"), (stats.rejected, "rejected")] {
                    @if count > 0 { span .error { (number(count)) " " (what) } }
                }
                @if stats.cancelled > 0 { span { (number(stats.cancelled)) " cancelled" } }
                @if stats.waiting > 0 { span { (size(stats.waiting)) " waiting for room" } }
            }
        }
    }
}

fn load(stats: &ExecutorStats) -> Markup {
    let queue_is_full = stats.queue_capacity.is_some_and(|capacity| stats.queued >= capacity);
    html! {
        @if queue_is_full && stats.active >= stats.max_size {
            span .tag.bad { "full" }
        } @else if stats.queued > 0 {
            span .tag.warn { "queueing" }
        }
    }
}
