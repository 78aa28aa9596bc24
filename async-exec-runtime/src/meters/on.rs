use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use async_exec_core::SkipReason;
use chrono::{DateTime, Utc};
use metrics::{Histogram, Label, counter, gauge, histogram};

use crate::instance::Instance;
use crate::signal::unless;
use crate::{Job, Outcome, unwind};

const PUBLISH_EVERY: Duration = Duration::from_secs(5);
/// What Micrometer reports for a queue with no bound.
const UNBOUNDED_ROOM: usize = i32::MAX as usize;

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
    pub(crate) fn new(job: &Job) -> Self {
        let own = if job.transient { "dynamic" } else { &job.name };
        let function = job.group.as_deref().unwrap_or(own).to_owned();
        Self([Label::new("code.function", function), Label::new("code.namespace", job.module)])
    }

    fn labels(&self, more: &[(&'static str, &str)]) -> Vec<Label> {
        let more = more.iter().map(|&(key, value)| Label::new(key, value.to_owned()));
        self.0.iter().cloned().chain(more).collect()
    }

    pub(crate) fn started(&self, lateness: Duration) {
        unwind::contain(|| {
            histogram!("tasks.scheduled.lateness", self.0.iter()).record(lateness);
            gauge!("tasks.scheduled.execution.active", self.0.iter()).increment(1);
        });
    }

    pub(crate) fn finished(&self, outcome: &Outcome, duration: Duration, ended: DateTime<Utc>) {
        unwind::contain(|| {
            let (status, exception) = match outcome {
                Outcome::Failed { kind, .. } => ("ERROR", *kind),
                _ => ("SUCCESS", "none"),
            };
            // Micrometer gives the error's type under both names.
            let labels =
                self.labels(&[("outcome", status), ("exception", exception), ("error", exception)]);
            histogram!("tasks.scheduled.execution", labels).record(duration);
            gauge!("tasks.scheduled.execution.active", self.0.iter()).decrement(1);
            if *outcome == Outcome::Succeeded {
                gauge!("tasks.scheduled.last.success", self.0.iter()).set(ended.timestamp() as f64);
            }
        });
    }

    pub(crate) fn skipped(&self, reason: SkipReason, count: u64) {
        let labels = self.labels(&[("reason", &reason.to_string())]);
        unwind::contain(|| counter!("tasks.scheduled.skipped", labels).increment(count));
    }
}

pub(crate) fn publish(instance: &Instance) {
    for executor in instance.executors.all() {
        let (stats, labels) = (executor.stats(), [("name", executor.name.to_string())]);
        let counters = [
            ("executor.completed", stats.completed),
            ("executor.failed", stats.failed),
            ("executor.rejected", stats.rejected),
            ("executor.cancelled", stats.cancelled),
        ];
        counters.into_iter().for_each(|(name, value)| counter!(name, &labels).absolute(value));
        let remaining = stats
            .queue_capacity
            .map_or(UNBOUNDED_ROOM, |capacity| capacity.saturating_sub(stats.queued));
        let gauges = [
            ("executor.active", stats.active),
            ("executor.queued", stats.queued),
            ("executor.queue.remaining", remaining),
            ("executor.pool.size", stats.pool_size),
            ("executor.pool.core", stats.core_size),
            ("executor.pool.max", stats.max_size),
        ];
        gauges.into_iter().for_each(|(name, value)| gauge!(name, &labels).set(value as f64));
    }
}

async fn publish_backlog(instance: &Instance) {
    let Some(backend) = &instance.backend else { return };
    // An unreachable store is reported by those who need it.
    let Ok(Some(backlog)) = backend.backlog().await else { return };
    let states = [
        ("ready", backlog.ready),
        ("delayed", backlog.delayed),
        ("running", backlog.running),
        ("dead", backlog.dead),
    ];
    for (state, count) in states {
        gauge!("tasks.durable.backlog", "state" => state).set(count as f64);
    }
    gauge!("tasks.durable.backlog.age").set(backlog.oldest_ready);
}

pub(crate) fn publish_periodically(instance: &Arc<Instance>) {
    unwind::contain(super::descriptions::describe);
    // A year on the paused clock would be millions of rounds.
    if instance.env.is_threadless() {
        return;
    }
    let (env, instance) = (&instance.env, Arc::clone(instance));
    env.spawn(async move {
        let rounds = async {
            loop {
                // One deadline for both, so that a store which hangs does not stretch the round.
                let timer = &instance.env.timer;
                let next_round = timer.deadline(PUBLISH_EVERY);
                unwind::contain(|| publish(&instance));
                let backlog = unwind::catch_future(publish_backlog(&instance));
                unless(timer.sleep_until(next_round), backlog).await;
                timer.sleep_until(next_round).await;
            }
        };
        unless(instance.env.closed.raised(), rounds).await;
        unwind::contain(|| publish(&instance));
    });
}
