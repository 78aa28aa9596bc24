use std::sync::OnceLock;
use std::time::{Duration, Instant};

use async_exec_core::SkipReason;
use chrono::{DateTime, Utc};
use metrics::{Histogram, Label, counter, gauge, histogram};

use crate::time::clock;
use crate::util::unwind;

#[derive(Clone, Copy)]
pub(crate) struct Stamp(Instant);

impl Stamp {
    pub(crate) fn now() -> Self {
        Self(Instant::now())
    }
}

pub(crate) struct ExecutorMeters {
    name: String,
    /// Looked up at the first task, so the recorder may be installed after `enable()`.
    wait_and_run: OnceLock<[Histogram; 2]>,
}

impl ExecutorMeters {
    pub(crate) fn new(name: &str) -> Self {
        Self { name: name.to_owned(), wait_and_run: OnceLock::new() }
    }

    fn record(&self, which: usize, time: Duration) {
        let look_up = || {
            ["executor.idle", "executor"]
                .map(|meter| histogram!(meter, "name" => self.name.clone()))
        };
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

pub(crate) struct JobMeters([Label; 2]);

impl JobMeters {
    pub(crate) fn new(function: &str, namespace: &'static str) -> Self {
        let function = Label::new("code.function", function.to_owned());
        Self([function, Label::new("code.namespace", namespace)])
    }

    fn labels(&self, more: &[(&'static str, &str)]) -> Vec<Label> {
        let more = more.iter().map(|&(key, value)| Label::new(key, value.to_owned()));
        self.0.iter().cloned().chain(more).collect()
    }

    pub(crate) fn started(&self, began: Duration, tick: DateTime<Utc>) {
        let lateness = began.saturating_sub(clock::from_date(tick));
        unwind::contain(|| {
            histogram!("tasks.scheduled.lateness", self.0.iter()).record(lateness);
            gauge!("tasks.scheduled.execution.active", self.0.iter()).increment(1);
        });
    }

    /// `exception` is the type of the error, or `none`.
    pub(crate) fn finished(
        &self,
        (status, exception): (&str, &str),
        duration: Duration,
        ended: Duration,
    ) {
        unwind::contain(|| {
            // Micrometer gives the error's type under both names.
            let labels =
                self.labels(&[("outcome", status), ("exception", exception), ("error", exception)]);
            histogram!("tasks.scheduled.execution", labels).record(duration);
            gauge!("tasks.scheduled.execution.active", self.0.iter()).decrement(1);
            if status == "SUCCESS" {
                gauge!("tasks.scheduled.last.success", self.0.iter()).set(ended.as_secs() as f64);
            }
        });
    }

    pub(crate) fn skipped(&self, reason: SkipReason, count: u64) {
        let labels = self.labels(&[("reason", &reason.to_string())]);
        unwind::contain(|| counter!("tasks.scheduled.skipped", labels).increment(count));
    }
}
