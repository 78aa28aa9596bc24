//! The last hours of one task name, as three rows of bars. Each row is drawn against its own peak.

use async_exec_store::Activity;
use chrono::{DateTime, Utc};
use maud::{Markup, html};

use crate::words::{number, span};

const BARS: i64 = (Activity::KEPT_FOR.as_secs() / Activity::PERIOD.as_secs()) as i64;
const HEIGHT: u64 = 16;

pub(super) fn chart(now: DateTime<Utc>, periods: &[Activity]) -> Markup {
    let sum = |count: fn(&Activity) -> u64| periods.iter().map(count).sum::<u64>();
    let (done, failed) = (sum(|it| it.done), sum(|it| it.failed));
    let slowest = periods.iter().max_by_key(|it| it.longest_wait);
    // Find the first period of the latest stretch in which every period with outcomes had failures.
    let with_outcomes = periods.iter().rev().filter(|it| it.done + it.failed > 0);
    let onset = with_outcomes.skip_while(|it| it.failed == 0).take_while(|it| it.failed > 0).last();
    let clock = |period: &Activity| period.since.format("%H:%M");
    html! {
        figure .activity {
            (bars(now, periods, "done", |it| it.done))
            span { (number(done)) " done" }
            (bars(now, periods, "failed", |it| it.failed))
            span .error[failed > 0] { (number(failed)) " failed" @if let Some(onset) = onset { ", lately from " (clock(onset)) } }
            (bars(now, periods, "waited", |it| it.longest_wait.as_millis() as u64))
            span { @if let Some(slowest) = slowest { "waited up to " (span(slowest.longest_wait)) " at " (clock(slowest)) } @else { "none waited" } }
            figcaption {
                @for share in [1.0, 0.5] { span { ((now - Activity::KEPT_FOR.mul_f64(share)).format("%H:%M")) } }
                span { (now.format("%H:%M UTC")) }
            }
        }
    }
}

fn bars(
    now: DateTime<Utc>,
    periods: &[Activity],
    class: &str,
    value: fn(&Activity) -> u64,
) -> Markup {
    let peak = periods.iter().map(value).max().unwrap_or(0);
    let bar = |period: &Activity| {
        let age = (now - period.since).num_seconds().max(0) / Activity::PERIOD.as_secs() as i64;
        // The height is rounded up, so that one failure beside a thousand still shows.
        let height = value(period).saturating_mul(HEIGHT).div_ceil(peak);
        format!("M{} {HEIGHT}v-{height}h1v{height}z", BARS - 1 - age)
    };
    let path: String = periods.iter().filter(|period| value(period) > 0).map(bar).collect();
    html! {
        svg viewBox={ "0 0 " (BARS) " " (HEIGHT) } preserveAspectRatio="none" aria-hidden="true" { path class=(class) d=(path) {} }
    }
}
