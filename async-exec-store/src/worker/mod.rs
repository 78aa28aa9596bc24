//! Runs durable tasks: one worker for each instance, in four loops on one Tokio task, which share
//! its [`Claims`].
//!
//! - The **dispatcher** records endings and then claims, one queue at a time: by
//!   priority, and in turn among equals. A task with limits is claimed as [`limited`] says. In a
//!   backlog without suspects it does the two side by side. It claims what has [`room`] to start
//!   within a moment, and after a failure to record it claims nothing until that works.
//!   An ending whose row another transaction has locked is tried again later, and holds up nothing.
//!   Each poll interval one request surveys when each queue is next due, and whether there are
//!   expired claims to take back or finished tasks to prune. It also says which names are paused.
//! - The **starter** gives claimed tasks to their executors as slots come free. One that has not
//!   begun after a few moments is handed back, to the front of its queue.
//! - The **heartbeat** extends each claim until its ending is recorded. It keeps a deadline for
//!   each, counted from before it asked and so never later than the store's, and tells the task to
//!   stop when that passes or the claim is found gone. It is apart so that a slow claim cannot cost
//!   a lease. It also asks which running tasks have been cancelled, and stops those.
//! - The **listener** turns announcements into hints. A hint only saves waiting for the next
//!   survey, so losing one loses no task.
//!
//! A claim that expires counts as a crash, apart from failed attempts, unless it was made ahead and
//! its task is not known to have begun. After two the task is a
//! *suspect*. A worker runs one suspect at a time, and gives it a head start on other claims, so
//! the task that kills the process goes on collecting crashes and its old neighbours do not.
//!
//! When the drain begins the dispatcher stops claiming, and the starter recalls. The former goes on
//! recording until nothing is left. A task that the drain cancels is handed back; a plain `fn` that
//! is still running is not, and its claim expires.

mod claims;
mod definition;
mod dispatcher;
mod heartbeat;
mod limited;
mod listener;
mod pace;
mod queue;
mod queues;
mod record;
mod room;
mod start;

use std::sync::Arc;
use std::time::Duration;

use async_exec_runtime::spi::{Admission, DurableRoute, Host};
use tokio::time::sleep;

use self::claims::Claims;
pub use self::definition::{Attempt, Decode, DurableDef, DurableEntry, Output, Payload};
use self::dispatcher::Dispatcher;
pub(crate) use self::listener::announce;
use crate::driver::TaskDriver;

/// How long endings may take to be recorded once the drain is over.
const FINAL_RECORDING: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Tuning {
    pub(crate) lease: Duration,
    pub(crate) poll_interval: Duration,
    pub(crate) concurrency: usize,
    pub(crate) retention: Duration,
    pub(crate) dead_retention: Duration,
}

/// A task that this worker runs.
pub(crate) struct Task {
    pub(crate) definition: &'static DurableDef,
    pub(crate) route: DurableRoute,
    pub(crate) admission: Admission,
}

impl Task {
    pub(crate) fn name(&self) -> &'static str {
        self.definition.signature.name
    }

    fn has_limits(&self) -> bool {
        self.admission.cluster_limit.is_some() || self.admission.rate_limit.is_some()
    }
}

struct Worker {
    driver: Arc<dyn TaskDriver>,
    tuning: Tuning,
    tasks: Vec<Task>,
    host: Host,
    claims: Arc<Claims>,
}

pub(crate) async fn run(driver: Arc<dyn TaskDriver>, tuning: Tuning, tasks: Vec<Task>, host: Host) {
    let claims = Arc::new(Claims::new(tasks.len()));
    let worker = Worker { driver, tuning, tasks, host, claims };
    let shutdown = async {
        worker.host.stopping().await;
        worker.claims.stop();
        worker.host.closed().await;
        sleep(FINAL_RECORDING).await;
    };
    tokio::select! {
        biased;
        () = shutdown => {}
        () = worker.listen() => {}
        () = worker.beat() => {}
        () = worker.keep_starting() => {}
        () = Dispatcher::new(&worker).run() => {}
    }
}
