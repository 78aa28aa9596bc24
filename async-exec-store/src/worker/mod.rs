//! Runs durable tasks: one worker for each instance, in three loops that share a [`Board`].
//!
//! - The **dispatcher** records endings and then claims, one queue at a time and in turn. In a
//!   backlog without suspects it does the two side by side. It claims no more than can start at
//!   once, so it hoards nothing, and after a failure to record it claims nothing until that works.
//!   Each poll interval it also takes back expired claims, prunes, and surveys when each queue is
//!   next due.
//! - The **heartbeat** extends each claim until its ending is recorded. It keeps a deadline for
//!   each, counted from before it asked and so never later than the store's, and tells the task to
//!   stop when that passes or the claim is found gone. It is apart so that a slow claim cannot cost
//!   a lease.
//! - The **listener** turns announcements into hints. A hint only saves waiting for the next
//!   survey, so losing one loses no task.
//!
//! A claim that expires counts as a crash, apart from failed attempts. After two the task is a
//! *suspect*. A worker runs one suspect at a time, and gives it a head start on other claims, so
//! the task that kills the process goes on collecting crashes and its old neighbours do not.
//!
//! When the drain begins the dispatcher stops claiming and recalls what has not started. It goes on
//! recording until nothing is left. A task that the drain cancels is handed back; a plain `fn` that
//! is still running is not, and its claim expires.

mod board;
mod dispatcher;
mod heartbeat;
mod listener;
mod record;
mod start;

use std::sync::Arc;
use std::time::Duration;

use async_exec_runtime::backend::{DurableRoute, Host};
use tokio::time::{sleep, timeout};

use self::board::Board;
use self::dispatcher::Dispatcher;
pub(crate) use self::listener::announce;
use crate::__private::DurableDef;
use crate::error::{Result, StoreError};
use crate::sql::Database;
use crate::store::Tuning;

/// How long a request to the store may take.
const PATIENCE: Duration = Duration::from_secs(30);
/// How long endings may take to be recorded once the drain is over.
const LAST_WORDS: Duration = Duration::from_millis(1500);

struct Worker {
    database: Arc<Database>,
    tuning: Tuning,
    tasks: Vec<(&'static DurableDef, DurableRoute)>,
    host: Host,
    board: Arc<Board>,
}

pub(crate) async fn run(
    database: Arc<Database>,
    tuning: Tuning,
    tasks: Vec<(&'static DurableDef, DurableRoute)>,
    host: Host,
) {
    let worker = Worker { database, tuning, tasks, host, board: Arc::default() };
    let shutdown = async {
        worker.host.stopping().await;
        worker.board.stop();
        worker.host.closed().await;
        sleep(LAST_WORDS).await;
    };
    tokio::select! {
        biased;
        () = shutdown => {}
        () = worker.listen() => {}
        () = worker.beat() => {}
        () = Dispatcher::new(&worker).run() => {}
    }
}

async fn within<T>(limit: Duration, request: impl Future<Output = Result<T>>) -> Result<T> {
    let silent = |_| Err(StoreError::new(format_args!("the store gave no answer in {limit:?}")));
    timeout(limit, request).await.unwrap_or_else(silent)
}
