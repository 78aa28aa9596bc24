//! Help texts and units, from which an exporter makes names such as `executor_idle_seconds`.

use metrics::Unit::Seconds;
use metrics::{describe_counter, describe_gauge, describe_histogram};

use super::Naming;

const TIMERS: [(&str, &str); 7] = [
    ("executor", "How long tasks ran"),
    ("executor.idle", "How long tasks waited from call to start"),
    ("tasks.scheduled.execution", "How long job runs took"),
    ("tasks.scheduled.lateness", "How long after its tick a run began"),
    ("tasks.durable.execution", "How long attempts of durable tasks took"),
    ("tasks.durable.wait", "How long after it came due an attempt began"),
    ("tasks.durable.step", "How long steps of durable tasks took"),
];

const COUNTERS: [(&str, &str); 5] = [
    ("executor.completed", "Tasks that ran to their end, failures included"),
    ("executor.failed", "Tasks that returned an error, panicked or timed out"),
    ("executor.rejected", "Calls that were refused, discarded or evicted"),
    ("executor.cancelled", "Tasks cancelled by their handle or by a shutdown"),
    ("tasks.scheduled.skipped", "Due ticks that did not run"),
];

const GAUGES: [(&str, &str); 8] = [
    ("executor.active", "Tasks that are running"),
    ("executor.queued", "Tasks that are waiting to run"),
    ("executor.queue.remaining", "Free places in the queue"),
    ("executor.pool.size", "Threads, idle ones included"),
    ("executor.pool.core", "The core size, or the concurrency limit"),
    ("executor.pool.max", "The maximum size, or the concurrency limit"),
    ("tasks.scheduled.execution.active", "Job runs in progress"),
    ("tasks.durable.backlog", "Durable tasks in the store"),
];

pub(crate) fn describe(naming: &Naming) {
    TIMERS.iter().for_each(|&(name, help)| describe_histogram!(naming.of(name), Seconds, help));
    COUNTERS.iter().for_each(|&(name, help)| describe_counter!(naming.of(name), help));
    GAUGES.iter().for_each(|&(name, help)| describe_gauge!(naming.of(name), help));
    describe_gauge!("tasks.scheduled.last.success", Seconds, "Unix time of a job's last success");
    describe_gauge!("tasks.durable.backlog.age", Seconds, "How long the oldest ready task is due");
}
