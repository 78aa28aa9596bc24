//! Which of the ticks before a locked job's start were really due.
//!
//! A tick was due if a replica that was up at its time had it in its schedule. Where none was up, the
//! last one to have been decides. The job catches up on the ticks after the latest that was not due.

use std::time::Duration;

use async_exec_core::ZoneRules;

use crate::scheduler::schedule::Schedule;
use crate::spi::{Duty, History, LastRun, Period};

/// A replica that excludes the job for this long beside one that runs it is no step of a rollout.
/// It has another role, such as a web tier's, and no say in what is due.
const LONGEST_ROLLOUT: Duration = Duration::from_secs(15 * 60);
/// A stretch under other schedules counts as not due if it has more ticks than this.
const MOST_COMPARED_TICKS: usize = 10_000;

/// A period, as it bears on one series.
struct Span<'a> {
    series: &'a [String],
    since: Duration,
    until: Duration,
}

/// Returns the time after which every tick of `schedule` was due, up to `start`. `all` are the job's schedules.
pub(super) fn due_since(
    schedule: &Schedule,
    all: &[&Schedule],
    history: &History,
    start: Duration,
    rules: &ZoneRules,
) -> Duration {
    let own = Vec::from_iter(schedule.series_name());
    let spans = spans(history, schedule, &own, all);
    let edges = spans.iter().flat_map(|span| [span.since, span.until]);
    let mut edges = Vec::from_iter(edges.filter(|&at| history.settled_until < at && at < start));
    edges.extend([history.settled_until.min(start), start]);
    edges.sort_unstable();
    edges.dedup();
    let last_not_due = edges.windows(2).rev().find_map(|stretch| {
        let in_force = in_force(&spans, stretch[0], stretch[1]);
        if in_force.iter().any(|name| own.contains(name)) {
            return None;
        }
        let others = in_force.into_iter().filter_map(|name| Schedule::of_series(name, rules));
        last_tick_not_in(schedule, &Vec::from_iter(others), stretch[0], stretch[1])
    });
    last_not_due.unwrap_or(history.settled_until)
}

fn spans<'a>(
    history: &'a History,
    schedule: &Schedule,
    own: &'a [String],
    all: &[&Schedule],
) -> Vec<Span<'a>> {
    let other_tier = other_tier(&history.periods);
    let spans = history.periods.iter().zip(other_tier).filter_map(|(period, is_other_tier)| {
        // A replica that saw no tick may have been a tool, run during a downtime.
        let saw_tick = || schedule.first_after(period.since) <= Some(period.at_most_until);
        let series = match &period.duty {
            Duty::Runs(series) => &series[..],
            Duty::Excluded if is_other_tier || !saw_tick() => return None,
            Duty::Excluded => &[],
        };
        // A replica with this series would have claimed the tick, had it lived to see it.
        let is_alike = series.iter().any(|name| own.contains(name));
        let until = if is_alike { period.surely_until } else { period.at_most_until };
        Some(Span { series, since: period.since, until })
    });
    let mut spans = Vec::from_iter(spans);
    let unexplained = history.last_run.and_then(|run| match run {
        LastRun::Around(time) => Some(time),
        LastRun::Tick(tick) => all.iter().any(|schedule| schedule.has_tick(tick)).then_some(tick),
    });
    spans.extend(unexplained.map(|time| Span { series: own, since: time, until: time }));
    spans
}

/// Returns, for each period, whether its replica has another role, or has replaced one that had.
fn other_tier(periods: &[Period]) -> Vec<bool> {
    let runs = |period: &&Period| matches!(&period.duty, Duty::Runs(series) if !series.is_empty());
    let mut found = Vec::<bool>::new();
    for period in periods {
        let was_long_beside = periods.iter().filter(runs).any(|running| {
            let until = period.at_most_until.min(running.surely_until);
            until >= period.since.max(running.since) + LONGEST_ROLLOUT
        });
        let has_replaced = periods.iter().zip(&found).any(|(earlier, &is_other_tier)| {
            is_other_tier && earlier.at_most_until.abs_diff(period.since) < LONGEST_ROLLOUT
        });
        found.push(period.duty == Duty::Excluded && (was_long_beside || has_replaced));
    }
    found
}

/// Returns the series in force in a stretch within which no span begins or ends.
fn in_force<'a>(spans: &[Span<'a>], from: Duration, to: Duration) -> Vec<&'a String> {
    let begun = || spans.iter().filter(|span| span.since <= from);
    let mut deciding = Vec::from_iter(begun().filter(|span| span.until >= to));
    if deciding.is_empty() {
        deciding.extend(begun().max_by_key(|span| span.until));
    }
    deciding.into_iter().flat_map(|span| span.series).collect()
}

fn last_tick_not_in(
    schedule: &Schedule,
    others: &[Schedule],
    from: Duration,
    to: Duration,
) -> Option<Duration> {
    let ticks = std::iter::successors(schedule.first_after(from), |&at| schedule.first_after(at));
    let mut last = None;
    for (count, tick) in ticks.take_while(|&tick| tick <= to).enumerate() {
        if others.is_empty() || count == MOST_COMPARED_TICKS {
            return Some(to);
        } else if !others.iter().any(|other| other.has_tick(tick)) {
            last = Some(tick);
        }
    }
    last
}
