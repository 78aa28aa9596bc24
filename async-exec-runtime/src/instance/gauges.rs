//! Publishing the metrics that are read, not recorded as they happen.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use metrics::{Gauge, IntoF64, counter, gauge};

use super::Instance;
use crate::executor::BLOCKING;
use crate::report::meters::descriptions;
use crate::time::Axis;
use crate::util::{unless, unwind};

const PUBLISH_EVERY: Duration = Duration::from_secs(5);
/// What Micrometer reports for a queue with no bound.
const UNBOUNDED_ROOM: usize = i32::MAX as usize;

pub(super) fn publish(instance: &Instance) {
    let naming = &instance.env.naming;
    naming.publish(instance.env.timer.clock.read(Axis::Wall));
    for executor in instance.executors.all() {
        let (stats, labels) = (executor.stats(), [("name", executor.name.to_string())]);
        let counters = [
            ("executor.completed", stats.completed),
            ("executor.failed", stats.failed),
            ("executor.rejected", stats.rejected),
            ("executor.cancelled", stats.cancelled),
        ];
        for (name, value) in counters {
            counter!(naming.of(name), &labels).absolute(value);
        }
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
        for (name, value) in gauges {
            gauge!(naming.of(name), &labels).set(value as f64);
        }
    }
}

/// `metrics` has no way to ask, but a gauge that nobody records never reads its value.
fn is_recorded(gauge: &Gauge) -> bool {
    struct Nothing<'a>(&'a Cell<bool>);
    impl IntoF64 for Nothing<'_> {
        fn into_f64(self) -> f64 {
            self.0.set(true);
            0.0
        }
    }
    let was_read = Cell::new(false);
    gauge.increment(Nothing(&was_read));
    was_read.get()
}

async fn publish_backlog(instance: &Instance) {
    let Some(tasks) = instance.backend.as_ref().and_then(|backend| backend.tasks()) else { return };
    // The probe is not one of the backlog's own gauges, which would then show 0 while the store is down.
    if !is_recorded(&gauge!(instance.env.naming.of("executor.active"), "name" => BLOCKING)) {
        return;
    }
    // An unreachable store is reported by those who need it.
    let Ok(backlog) = tasks.backlog().await else { return };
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

pub(super) fn publish_periodically(instance: &Arc<Instance>) {
    unwind::contain(|| descriptions::describe(&instance.env.naming));
    // A year on the paused clock would be millions of rounds.
    if instance.env.is_threadless() {
        return;
    }
    let (env, instance) = (&instance.env, Arc::clone(instance));
    env.spawn(async move {
        let rounds = async {
            loop {
                // Both waits share one deadline, so that a store which hangs does not stretch the round.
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
