//! The drain. Its protocol is described with the executors.

use std::collections::BTreeMap;
use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use async_exec_core::agenda::LONGEST;

use super::Instance;
use crate::executor::{Executor, SCHEDULING};
use crate::report::{Label, log};
use crate::task::locate;
use crate::time::Axis;
use crate::util::sync::atomic::Ordering::SeqCst;
use crate::util::unless;

/// A shutdown waits this long for cancelled futures to be dropped, and for idle workers to leave.
const VACATE: Duration = Duration::from_millis(500);
/// A shutdown waits this long for locks and claims to be handed back to the store.
const CHORES: Duration = Duration::from_secs(2);

/// What a shutdown did. Its `Display` is a line for the log.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ShutdownReport {
    /// The duration of the shutdown.
    pub elapsed: Duration,
    /// The number of tasks and job runs that finished during the drain.
    pub completed: u64,
    /// The tasks and job runs that did not finish.
    pub cancelled: Vec<CancelledTask>,
}

/// A task or job run that a shutdown gave up on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CancelledTask {
    /// The name of the task or job.
    pub name: String,
    /// The place in the source where the task or job is defined.
    pub location: &'static Location<'static>,
    /// The name of its executor.
    pub executor: String,
    /// The task had started. A plain `fn` may be running still.
    pub was_running: bool,
}

impl ShutdownReport {
    /// Returns whether all work finished.
    pub fn is_clean(&self) -> bool {
        self.cancelled.is_empty()
    }

    fn add(&mut self, executor: &Executor, cancelled: Vec<(Label, bool)>) {
        self.cancelled.extend(cancelled.into_iter().map(|(label, was_running)| CancelledTask {
            name: label.name().to_owned(),
            location: label.location(),
            executor: executor.name.to_string(),
            was_running,
        }));
    }

    fn log(&self) {
        if !self.is_clean() {
            log::warn(self);
        }
    }
}

impl fmt::Display for ShutdownReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (completed, cancelled) = (self.completed, self.cancelled.len());
        write!(
            f,
            "shut down in {:.1?}: {completed} finished, {cancelled} cancelled",
            self.elapsed
        )?;
        let mut counts = BTreeMap::<(&str, &Location<'_>), usize>::new();
        for task in &self.cancelled {
            *counts.entry((&task.name, task.location)).or_default() += 1;
        }
        counts.iter().try_for_each(|((name, at), count)| write!(f, "; {count} × `{name}` ({at})"))
    }
}

impl Instance {
    pub(super) async fn shut_down(
        self: &Arc<Self>,
        began: Duration,
        blocks_tokio: bool,
    ) -> ShutdownReport {
        let (env, timer) = (&self.env, &self.env.timer);
        let completed =
            || self.executors.all().map(|executor| executor.stats().completed).sum::<u64>();
        let completed_before = completed();
        self.scheduler.stop();
        env.draining.store(true, SeqCst);
        env.stopping.raise();
        if blocks_tokio {
            self.lose_tokio();
        }
        let mut report = ShutdownReport::default();
        // The paused clock's timer is a Tokio task, so without Tokio no deadline would ever come.
        let may_wait = !(env.is_threadless() && env.tokio_lost.is_raised());

        let period = |executor: &Executor| {
            if *executor.name == *SCHEDULING { self.job_drain } else { self.task_drain }
        };
        for limit in [self.task_drain.min(self.job_drain), self.task_drain.max(self.job_drain)] {
            if may_wait {
                let deadline = timer.sleep_until(began + limit.min(LONGEST));
                unless(deadline, self.drained(|executor| period(executor) >= limit)).await;
            }
            for executor in self.executors.all().filter(|executor| period(executor) <= limit) {
                report.add(executor, executor.close());
            }
        }
        env.closed.raise();
        if may_wait {
            let vacated = || self.executors.all().all(|executor| executor.is_vacated());
            unless(timer.sleep(VACATE), env.wait_until(vacated)).await;
            let chores_done = env.wait_until(|| env.chores.load(SeqCst) == 0);
            unless(env.tokio_lost.raised(), unless(timer.sleep(CHORES), chores_done)).await;
        }
        self.scheduler.release();
        timer.stop();
        locate::retire(&self.routes);
        report.completed = completed() - completed_before;
        report.elapsed = timer.clock.read(Axis::Monotonic) - began;
        report.log();
        tracing::info!(target: log::TARGET, "async-exec stopped");
        report
    }

    /// Tokio will run nothing more for us.
    pub(super) fn lose_tokio(&self) {
        self.env.tokio_lost.raise();
        self.executors.all().for_each(Executor::cancel_async);
    }

    /// Logs the tasks that the end of Tokio cut off. A shutdown names them too, but the program may end without one.
    pub(super) fn log_what_tokio_lost(&self) {
        let mut report = ShutdownReport::default();
        self.executors.all().for_each(|executor| report.add(executor, executor.lost_with_tokio()));
        report.log();
    }

    /// Resolves when the chosen executors were all empty at one moment.
    pub(super) async fn drained(&self, chosen: impl Fn(&Executor) -> bool) {
        let last_ids = || -> Option<u64> {
            self.executors.all().filter(|executor| chosen(executor)).map(Executor::drained).sum()
        };
        // If the passes differ, a task came and went between them, and its end wakes us again.
        self.env.wait_until(|| last_ids().is_some_and(|first| last_ids() == Some(first))).await;
    }
}
