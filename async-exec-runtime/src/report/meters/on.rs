use std::collections::HashSet;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use async_exec_core::SkipReason;
use metrics::{Histogram, Label, counter, gauge, histogram};

use super::DurableOutcome;
use super::micrometer::{self, RecentMax, Timers};
use crate::time::Now;
use crate::util::{Mutex, unwind};

#[derive(Clone, Copy)]
pub(crate) struct Stamp(Instant);

impl Stamp {
    pub(crate) fn now() -> Self {
        Self(Instant::now())
    }
}

/// Our own names, or Micrometer's together with what those need.
#[derive(Clone, Default)]
pub(crate) struct Naming(Option<Arc<Timers>>);

impl Naming {
    pub(crate) fn micrometer() -> Self {
        Self(Some(Arc::default()))
    }

    pub(crate) fn of(&self, ours: &'static str) -> &'static str {
        self.0.as_ref().map_or(ours, |_| micrometer::name(ours))
    }

    pub(crate) fn publish(&self, now: Duration) {
        if let Some(timers) = &self.0 {
            timers.publish(now);
        }
    }

    fn timer(&self, name: &'static str, labels: Vec<Label>) -> Timer {
        let max = self.0.as_ref().map(|timers| timers.max(name, labels.clone()));
        Timer(histogram!(self.of(name), labels), max)
    }
}

struct Timer(Histogram, Option<Arc<RecentMax>>);

impl Timer {
    fn record(&self, time: Duration) {
        self.0.record(time);
        if let Some(max) = &self.1 {
            max.record(time);
        }
    }
}

pub(crate) struct ExecutorMeters {
    name: String,
    naming: Naming,
    /// The timers are looked up at the first task, so the recorder may be installed after `enable()`.
    wait_and_run: OnceLock<[Timer; 2]>,
}

impl ExecutorMeters {
    pub(crate) fn new(name: &str, naming: Naming) -> Self {
        Self { name: name.to_owned(), naming, wait_and_run: OnceLock::new() }
    }

    fn record(&self, which: usize, time: Duration) {
        let timer = |name| self.naming.timer(name, vec![Label::new("name", self.name.clone())]);
        let look_up = || ["executor.idle", "executor"].map(timer);
        unwind::contain(|| self.wait_and_run.get_or_init(look_up)[which].record(time));
    }

    pub(crate) fn started(&self, submitted: Stamp) -> Stamp {
        let now = Stamp::now();
        self.record(0, now.0 - submitted.0);
        now
    }

    pub(crate) fn finished(&self, started: Stamp) {
        self.record(1, started.0.elapsed());
    }
}

/// One task's steps get at most this many labels. Further steps share the label `other`.
const MOST_STEP_LABELS: usize = 64;

pub(crate) struct DurableMeters {
    name: &'static str,
    wait: OnceLock<Histogram>,
    by_outcome: [OnceLock<Histogram>; 5],
    step_labels: Mutex<HashSet<String>>,
}

impl DurableMeters {
    pub(crate) fn new(name: &'static str) -> Self {
        let (wait, by_outcome, step_labels) = Default::default();
        Self { name, wait, by_outcome, step_labels }
    }

    /// The task had been due for `waited` when it was `offered` to its executor.
    pub(crate) fn started(&self, waited: Duration, offered: Stamp) -> Stamp {
        let (now, look_up) =
            (Stamp::now(), || histogram!("tasks.durable.wait", "name" => self.name));
        unwind::contain(|| self.wait.get_or_init(look_up).record(waited + (now.0 - offered.0)));
        now
    }

    pub(crate) fn finished(&self, outcome: DurableOutcome, started: Stamp) {
        let label = ["SUCCESS", "RETRY", "DEAD", "INTERRUPTED", "SUSPENDED"][outcome as usize];
        let look_up =
            || histogram!("tasks.durable.execution", "name" => self.name, "outcome" => label);
        unwind::contain(|| {
            self.by_outcome[outcome as usize].get_or_init(look_up).record(started.0.elapsed())
        });
    }

    /// The steps of a loop share a label, which is their name up to its first digit.
    pub(crate) fn step_ended(&self, step: &str, outcome: &'static str, took: Duration) {
        let stem = step.split(|letter: char| letter.is_ascii_digit()).next().unwrap_or(step);
        let stem = stem.trim_end_matches(|letter: char| !letter.is_alphabetic()).to_owned();
        let is_known = {
            let mut known = self.step_labels.lock();
            known.contains(&stem) || (known.len() < MOST_STEP_LABELS && known.insert(stem.clone()))
        };
        let step = if is_known { stem } else { "other".to_owned() };
        unwind::contain(|| {
            histogram!("tasks.durable.step", "name" => self.name, "step" => step, "outcome" => outcome)
                .record(took)
        });
    }
}

/// The labels that Spring gives a run which has not ended.
const UNFINISHED: [(&str, &str); 2] = [("exception", "none"), ("outcome", "UNKNOWN")];

pub(crate) struct JobMeters([Label; 2], Naming);

impl JobMeters {
    pub(crate) fn new(function: &str, namespace: &'static str, naming: Naming) -> Self {
        let function = Label::new("code.function", function.to_owned());
        Self([function, Label::new("code.namespace", namespace)], naming)
    }

    fn labels(&self, more: &[(&'static str, &str)]) -> Vec<Label> {
        let more = more.iter().map(|&(key, value)| Label::new(key, value.to_owned()));
        self.0.iter().cloned().chain(more).collect()
    }

    pub(crate) fn started(&self, began: Duration, tick: Duration) {
        let lateness = began.saturating_sub(tick);
        unwind::contain(|| {
            histogram!("tasks.scheduled.lateness", self.0.iter()).record(lateness);
            match &self.1.0 {
                Some(timers) => timers.began(self.labels(&UNFINISHED), began),
                None => gauge!("tasks.scheduled.execution.active", self.0.iter()).increment(1),
            }
        });
    }

    /// `exception` is the type of the error, or `none`.
    pub(crate) fn finished(&self, (status, exception): (&str, &str), began: Now, ended: Now) {
        let duration = ended.monotonic - began.monotonic;
        unwind::contain(|| {
            // Micrometer gives the error's type under both names.
            let labels =
                self.labels(&[("outcome", status), ("exception", exception), ("error", exception)]);
            self.1.timer("tasks.scheduled.execution", labels).record(duration);
            match &self.1.0 {
                Some(timers) => timers.ended(&self.labels(&UNFINISHED), began.wall),
                None => gauge!("tasks.scheduled.execution.active", self.0.iter()).decrement(1),
            }
            if status == "SUCCESS" {
                let time = ended.wall.as_secs() as f64;
                gauge!("tasks.scheduled.last.success", self.0.iter()).set(time);
            }
        });
    }

    pub(crate) fn skipped(&self, reason: SkipReason, count: u64) {
        let labels = self.labels(&[("reason", &reason.to_string())]);
        unwind::contain(|| counter!("tasks.scheduled.skipped", labels).increment(count));
    }
}
