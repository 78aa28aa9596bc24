//! Counting tasks for the page, which asks again every two seconds.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use async_exec_store::{Store, TaskCounts};

use crate::filter::TaskFilter;
use crate::store::patiently;

/// A count that took longer is used again for `REUSED_FOR` times as long, to spare the database.
const SLOW: Duration = Duration::from_millis(100);
const REUSED_FOR: u32 = 20;
const MOST_KEPT: usize = 16;

struct Kept {
    filter: TaskFilter,
    counts: Arc<TaskCounts>,
    until: Instant,
}

#[derive(Default)]
struct Cache {
    kept: VecDeque<Kept>,
    /// A count that began under an earlier generation may have missed a change.
    generation: u64,
}

#[derive(Default)]
pub(crate) struct Counter(Mutex<Cache>);

impl Counter {
    fn lock(&self) -> MutexGuard<'_, Cache> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) async fn count(
        &self,
        store: &Store,
        filter: TaskFilter,
    ) -> Result<Arc<TaskCounts>, String> {
        let began = Instant::now();
        let generation = {
            let mut cache = self.lock();
            cache.kept.retain(|kept| kept.until > began);
            if let Some(kept) = cache.kept.iter().find(|kept| kept.filter == filter) {
                return Ok(Arc::clone(&kept.counts));
            }
            cache.generation
        };
        let query = filter.query().map_err(|problem| problem.message().to_owned())?;
        let counts = Arc::new(patiently(store.count_tasks(query)).await?);
        let (cost, mut cache) = (began.elapsed(), self.lock());
        if cost > SLOW && cache.generation == generation {
            cache.kept.truncate(MOST_KEPT - 1);
            cache.kept.push_front(Kept {
                filter,
                counts: Arc::clone(&counts),
                until: began + cost * REUSED_FOR,
            });
        }
        Ok(counts)
    }

    /// Discards the cached counts after an operator's change.
    pub(crate) fn forget(&self) {
        let mut cache = self.lock();
        cache.kept.clear();
        cache.generation += 1;
    }
}
