//! Help texts and units, from which an exporter makes names such as `executor_idle_seconds`.

use metrics::Unit::Seconds;
use metrics::{describe_counter, describe_gauge, describe_histogram};

use super::Naming;

pub(crate) fn describe(naming: &Naming) {
    describe_histogram!(naming.of("executor"), Seconds, "How long tasks ran");
    describe_histogram!(
        naming.of("executor.idle"),
        Seconds,
        "How long tasks waited from call to start"
    );
    describe_counter!(
        naming.of("executor.completed"),
        "Tasks that ran to their end, failures included"
    );
    describe_counter!("executor.failed", "Tasks that returned an error, panicked or timed out");
    describe_counter!("executor.rejected", "Calls that were refused, discarded or evicted");
    describe_counter!("executor.cancelled", "Tasks cancelled by their handle or by a shutdown");
    describe_gauge!(naming.of("executor.active"), "Tasks that are running");
    describe_gauge!(naming.of("executor.queued"), "Tasks that are waiting to run");
    describe_gauge!(naming.of("executor.queue.remaining"), "Free places in the queue");
    describe_gauge!(naming.of("executor.pool.size"), "Threads, idle ones included");
    describe_gauge!(naming.of("executor.pool.core"), "The core size, or the concurrency limit");
    describe_gauge!(naming.of("executor.pool.max"), "The maximum size, or the concurrency limit");

    describe_histogram!(naming.of("tasks.scheduled.execution"), Seconds, "How long job runs took");
    describe_gauge!("tasks.scheduled.execution.active", "Job runs in progress");
    describe_histogram!("tasks.scheduled.lateness", Seconds, "How long after its tick a run began");
    describe_counter!("tasks.scheduled.skipped", "Due ticks that did not run");
    describe_gauge!("tasks.scheduled.last.success", Seconds, "Unix time of a job's last success");

    describe_histogram!(
        "tasks.durable.execution",
        Seconds,
        "How long attempts of durable tasks took"
    );
    describe_histogram!(
        "tasks.durable.wait",
        Seconds,
        "How long after it came due an attempt began"
    );
    describe_histogram!("tasks.durable.step", Seconds, "How long steps of durable tasks took");
    describe_gauge!("tasks.durable.backlog", "Durable tasks in the store");
    describe_gauge!("tasks.durable.backlog.age", Seconds, "How long the oldest ready task is due");
}
