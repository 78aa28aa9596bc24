//! What the shop does on a schedule.

use std::sync::atomic::{AtomicU64, Ordering};

use async_exec_runtime::chrono::TimeDelta;
use async_exec_runtime::{Inject, JobContext, scheduled};

use crate::db::{Db, with_pool};

/// Closes the orders whose 30 days for returns are over. Of several replicas, one runs it.
#[scheduled(cron = "0 0 3 * * *", zone = "Europe/Berlin", lock = "close-expired")]
async fn close_expired(Inject(db): Inject<Db>, run: JobContext) -> anyhow::Result<()> {
    let update = "UPDATE orders SET closed = TRUE WHERE NOT closed AND placed_at < $1";
    let cutoff = (run.tick() - TimeDelta::days(30)).timestamp();
    let closed = with_pool!(db, |pool| {
        sqlx::query(update).bind(cutoff).execute(pool).await?.rows_affected()
    });
    tracing::info!(closed, "expired orders closed");
    Ok(())
}

/// Stands in for the client of a partner's price feed.
#[derive(Default)]
pub(crate) struct Feed {
    cursor: AtomicU64,
}

#[scheduled]
impl Feed {
    #[scheduled(fixed_delay = "${feed.poll-delay:1m}", timeout = "10s")]
    async fn poll(&self) {
        let cursor = self.cursor.fetch_add(1, Ordering::Relaxed);
        tracing::info!(cursor, "feed polled");
    }
}
