//! Runs durable tasks: one worker for each instance, in six loops on one Tokio task, which share its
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
//!   stop when that passes or the claim is found gone. It also stops the tasks that are cancelled.
//! - The **janitor** takes back tasks whose leases have run out, and prunes ended ones.
//! - The **listener** turns announcements into hints. A hint only saves waiting for the next poll,
//!   so losing one loses no task.
//!
//! A claim that expires counts as a crash, apart from failed attempts, unless its task was only
//! prefetched. After two the task is a *suspect*. A worker runs one suspect at a time, and gives it a
//! head start on other claims, so the task that kills the process goes on collecting crashes and its
//! old neighbours do not.
//!
//! When the drain begins the dispatcher stops, and the starter recalls. The recorder goes on until
//! nothing is left. A task that the drain cancels is handed back; a plain `fn` that is still running
//! is not, and its claim expires.

mod claims;
mod definition;
mod dispatcher;
mod heartbeat;
mod janitor;
mod keys;
mod limited;
mod listener;
mod pace;
mod queue;
mod recorder;
mod room;
mod shared;
mod start;

use std::sync::Arc;
use std::time::Duration;

use async_exec_runtime::spi::Host;
use tokio::time::sleep;

use self::claims::Claims;
pub(crate) use self::definition::Retentions;
pub use self::definition::{Attempt, Decode, DurableDef, DurableEntry, Output, Payload};
use self::dispatcher::Dispatcher;
pub(crate) use self::listener::{Announcement, announce};
use self::recorder::Recorder;
use self::shared::Worker;
pub(crate) use self::shared::{Task, Tuning, Warner};
use crate::backend::Backend;

/// How long outcomes may take to be recorded once the drain is over.
const FINAL_RECORDING: Duration = Duration::from_millis(1500);

pub(crate) async fn run(
    backend: Arc<dyn Backend>,
    tuning: Tuning,
    tasks: Vec<Task>,
    retentions: Retentions,
    host: Host,
) {
    let claims = Arc::new(Claims::new(tasks.len()));
    let worker = &Worker { backend, tuning, tasks, retentions, host, claims };
    let shutdown = async {
        worker.host.stopping().await;
        worker.claims.stop();
        worker.host.closed().await;
        sleep(FINAL_RECORDING).await;
    };
    let work = async {
        let dispatch = async {
            Dispatcher::new(worker).run().await;
            worker.claims.close();
        };
        tokio::join!(biased; Recorder::new(worker).run(), dispatch)
    };
    tokio::select! {
        biased;
        () = shutdown => {}
        () = listener::listen(worker) => {}
        () = heartbeat::beat(worker) => {}
        () = janitor::keep_tidy(worker) => {}
        () = start::keep_starting(worker) => {}
        _ = work => {}
    }
}
