//! Runs durable tasks: one worker for each instance, in nine loops on one Tokio task, which share its
//! [`Claims`].
//!
//! - The **dispatcher** claims, one queue at a time: by priority, and in turn among equals. It claims
//!   what has [`room`] to start within a moment, and a task with limits as [`limited`] says. Each
//!   poll interval it reads the head of every queue, and which names are paused. It also puts delayed
//!   tasks in their queues when their time comes.
//! - The **starter** gives claimed tasks to their executors as slots come free. One that has not
//!   begun after a few moments is handed back, to the front of its queue.
//! - The **recorder** stores outcomes. While it is behind, no task starts, which bounds what a crash
//!   repeats. An outcome whose row another transaction has locked is tried again later, and holds up nothing.
//! - The **heartbeat** extends each claim until its outcome is recorded. It keeps a deadline for
//!   each, counted from before it asked and so never later than the store's, and tells the task to
//!   stop when that passes or the claim is found gone. It also stops the tasks that are cancelled,
//!   and stores the progress of the others.
//! - The **janitor** takes back tasks whose leases have run out, and prunes ended ones.
//! - The **unwinder** cancels the children of tasks that are dead or cancelled, and stores their `undo` calls.
//! - The **lender** lets a run that waits for a durable handle lend its place to the task that it waits for.
//! - The **listener** turns announcements into hints. A hint only saves waiting for the next poll,
//!   so losing one loses no task.
//! - The **activity reporter** stores how many tasks have run, for an operator's charts.
//!
//! A claim that expires counts as a crash, apart from failed attempts, unless its task was only
//! prefetched. After two the task is a *suspect*. A worker runs one suspect at a time, and gives it a
//! head start on other claims, so the task that kills the process goes on collecting crashes and its
//! old neighbours do not.
//!
//! When the drain begins the dispatcher stops, and the starter recalls. The recorder goes on until
//! nothing is left. A task that the drain cancels is handed back; a plain `fn` that is still running
//! is not, and its claim expires.

mod activity;
mod claims;
mod decode;
mod definition;
mod dispatcher;
mod heartbeat;
mod janitor;
mod keys;
mod lender;
mod limited;
mod listener;
mod pace;
mod payload;
mod queue;
mod recorder;
mod room;
mod shared;
mod start;
mod unwinder;

use std::sync::Arc;
use std::time::Duration;

use async_exec_runtime::spi::Host;
use tokio::time::{sleep, timeout};

use self::activity::{ActivityReporter, Tallies};
use self::claims::Claims;
pub use self::decode::{Decode, Payload};
pub use self::definition::{
    Attempt, DeclaredEntry, DurableDef, DurableEntry, KeySource, Output, Shape,
};
pub(crate) use self::definition::{Retentions, Task, all_definitions};
use self::dispatcher::Dispatcher;
use self::lender::Lender;
pub(crate) use self::listener::{Announcement, announce};
pub(crate) use self::payload::check_read_back;
use self::recorder::Recorder;
pub(crate) use self::shared::{Tuning, Warner, Worker};
use crate::backend::{Backend, Writes};
use crate::model::units::random_id;
use crate::steps::Journal;

/// Outcomes may take this long to be recorded once the drain is over.
const FINAL_RECORDING: Duration = Duration::from_millis(1500);
/// A shutdown waits this long for the last report of activity.
const FINAL_ACTIVITY: Duration = Duration::from_millis(500);

impl Worker {
    pub(crate) fn new(
        backend: Arc<dyn Backend>,
        tuning: Tuning,
        replica: String,
        tasks: Vec<Task>,
        retentions: Retentions,
        host: Host,
        writes: Writes,
    ) -> Self {
        let claims = Arc::new(Claims::new(tasks.len()));
        let journal =
            Journal::new(Arc::clone(&backend), host.clone(), writes.clone(), tuning.lease);
        let tallies = Tallies::new(tasks.len());
        Self { backend, tuning, replica, tasks, retentions, host, claims, tallies, writes, journal }
    }

    pub(crate) fn runs(&self, name: &str) -> bool {
        self.tasks.iter().any(|task| task.name() == name)
    }

    /// Returns the runs that have no timeout, each with its task's name and id and for how long it has been going.
    pub(crate) fn unbounded_runs(&self) -> Vec<(String, i64, Duration)> {
        let state = self.claims.state();
        let runs = state.running.iter().filter_map(|(claim, run)| {
            let (task, age) = (&self.tasks[run.origin.task], run.began?.elapsed());
            (!task.route.has_timeout()).then(|| (task.name().to_owned(), claim.id, age))
        });
        runs.collect()
    }
}

pub(crate) async fn run(worker: Arc<Worker>) {
    let worker = &*worker;
    let shutdown = async {
        worker.host.stopping().await;
        worker.claims.stop();
        worker.host.closed().await;
        sleep(FINAL_RECORDING).await;
    };
    let work = async {
        let dispatch = async {
            Dispatcher::new(worker).run().await;
            drop(worker.claims.lending.lock().await);
            worker.claims.close();
        };
        let mut reporter =
            ActivityReporter::new(&*worker.backend, &worker.tallies, &worker.tasks, random_id());
        tokio::select! {
            biased;
            _ = async { tokio::join!(biased; Recorder::new(worker).run(), dispatch) } => {}
            () = reporter.run() => {}
        }
        drop(timeout(FINAL_ACTIVITY, reporter.report()).await);
    };
    tokio::select! {
        biased;
        () = shutdown => {}
        () = listener::listen(worker) => {}
        () = heartbeat::beat(worker) => {}
        () = janitor::keep_tidy(worker) => {}
        () = unwinder::keep_unwinding(worker) => {}
        () = Lender::new(worker).run() => {}
        () = start::keep_starting(worker) => {}
        () = work => {}
    }
}
