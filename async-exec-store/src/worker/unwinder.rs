//! The loop that takes tasks with a fate to their end. The recorder wakes it, and else the janitor does.

use super::shared::{Warner, Worker};
use crate::backend::{self, Purpose};
use crate::model::Result;

/// Each task takes some round trips in one transaction.
const MOST_AT_ONCE: usize = 50;

pub(super) async fn keep_unwinding(worker: &Worker) {
    let mut warner = Warner::default();
    loop {
        worker.claims.may_unwind.notified().await;
        match unwind_some(worker).await {
            Ok(false) => {}
            Ok(true) => {
                worker.claims.hint(|hints| hints.wants_poll = true);
                worker.claims.may_unwind.notify_one();
                tokio::task::yield_now().await;
            }
            Err(why) => {
                warner.warn(&worker.host, format_args!("durable tasks are not being undone: {why}"))
            }
        }
    }
}

/// Unwinds some tasks, and returns whether it has done anything.
async fn unwind_some(Worker { backend, retentions, .. }: &Worker) -> Result<bool> {
    let ids = backend.tasks(Purpose::Read).await?.unwinding(MOST_AT_ONCE).await?;
    Ok(!ids.is_empty() && backend::unwind(&**backend, &ids, &|name| retentions.of(name)).await?)
}
