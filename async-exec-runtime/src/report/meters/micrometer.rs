//! What Micrometer's Prometheus registry has, and an exporter of `metrics` would not: units in the
//! names, a recent maximum beside each timer, and a timer of the runs that are going.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use metrics::{Label, gauge};

use crate::util::Mutex;

/// Each pair is our name and Micrometer's. An exporter adds no suffix that is there already.
const NAMES: [(&str, &str); 10] = [
    ("executor", "executor.seconds"),
    ("executor.idle", "executor.idle.seconds"),
    ("executor.completed", "executor.completed.tasks.total"),
    ("executor.active", "executor.active.threads"),
    ("executor.queued", "executor.queued.tasks"),
    ("executor.queue.remaining", "executor.queue.remaining.tasks"),
    ("executor.pool.size", "executor.pool.size.threads"),
    ("executor.pool.core", "executor.pool.core.threads"),
    ("executor.pool.max", "executor.pool.max.threads"),
    ("tasks.scheduled.execution", "tasks.scheduled.execution.seconds"),
];

/// A maximum is remembered for one or two such periods.
const EXPIRY: Duration = Duration::from_secs(120);

pub(super) fn name(ours: &'static str) -> &'static str {
    NAMES.iter().find(|(known, _)| *known == ours).map_or(ours, |(_, theirs)| theirs)
}

/// The maxima of this period and of the one before, in nanoseconds.
#[derive(Default)]
pub(super) struct RecentMax([AtomicU64; 2]);

impl RecentMax {
    pub(super) fn record(&self, time: Duration) {
        self.0[0].fetch_max(time.as_nanos() as u64, Relaxed);
    }
}

#[derive(Default)]
pub(super) struct Timers(Mutex<State>);

#[derive(Default)]
struct State {
    maxima: HashMap<(&'static str, Vec<Label>), Arc<RecentMax>>,
    /// This maps each job to the times on the wall clock at which its current runs began.
    active: HashMap<Vec<Label>, Vec<Duration>>,
    period_began: Duration,
}

impl Timers {
    pub(super) fn max(&self, timer: &'static str, labels: Vec<Label>) -> Arc<RecentMax> {
        Arc::clone(self.0.lock().maxima.entry((name(timer), labels)).or_default())
    }

    pub(super) fn began(&self, labels: Vec<Label>, at: Duration) {
        self.0.lock().active.entry(labels).or_default().push(at);
    }

    pub(super) fn ended(&self, labels: &[Label], began: Duration) {
        if let Some(runs) = self.0.lock().active.get_mut(labels) {
            runs.iter().position(|&at| at == began).map(|index| runs.swap_remove(index));
        }
    }

    pub(super) fn publish(&self, now: Duration) {
        let mut gauges = Vec::new();
        let mut state = self.0.lock();
        let is_new_period = state.period_began.abs_diff(now) >= EXPIRY;
        if is_new_period {
            state.period_began = now;
        }
        for ((timer, labels), max) in &state.maxima {
            let [current, previous] = &max.0;
            if is_new_period {
                previous.store(current.swap(0, Relaxed), Relaxed);
            }
            let max = Duration::from_nanos(current.load(Relaxed).max(previous.load(Relaxed)));
            gauges.push((format!("{timer}.max"), labels.clone(), max.as_secs_f64()));
        }
        for (labels, runs) in &state.active {
            let times = || runs.iter().map(|&began| now.saturating_sub(began).as_secs_f64());
            let figures = [
                ("count", runs.len() as f64),
                ("sum", times().fold(0.0, |sum, time| sum + time)),
                ("max", times().fold(0.0, f64::max)),
            ];
            gauges.extend(figures.map(|(part, figure)| {
                (format!("tasks.scheduled.execution.active.seconds.{part}"), labels.clone(), figure)
            }));
        }
        // The recorder is user code.
        drop(state);
        gauges.into_iter().for_each(|(name, labels, figure)| gauge!(name, labels).set(figure));
    }
}
