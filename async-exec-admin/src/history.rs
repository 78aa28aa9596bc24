//! The executors' load over the last minutes.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_exec_runtime::{ExecHandle, ExecutorStats};
use tokio::time::MissedTickBehavior;

pub(crate) const SAMPLE_EVERY: Duration = Duration::from_secs(1);
pub(crate) const SAMPLES: usize = 300;

/// Whole readings, since an executor can be resized between two of them.
type Samples = HashMap<String, VecDeque<ExecutorStats>>;

#[derive(Default)]
pub(crate) struct History(Mutex<Samples>);

impl History {
    /// Samples until the history is dropped or the instance shuts down.
    pub(crate) fn record(handle: &ExecHandle) -> Arc<Self> {
        let history = Arc::new(Self::default());
        let (weak, executors) = (Arc::downgrade(&history), handle.executors());
        handle.spawn_companion(async move {
            let mut ticks = tokio::time::interval(SAMPLE_EVERY);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
            loop {
                ticks.tick().await;
                let Some(history) = weak.upgrade() else { return };
                executors
                    .iter()
                    .for_each(|executor| history.add(executor.name(), executor.stats()));
            }
        });
        history
    }

    fn lock(&self) -> MutexGuard<'_, Samples> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&self, executor: &str, stats: ExecutorStats) {
        let mut all = self.lock();
        let samples = all.entry(executor.to_owned()).or_default();
        if samples.len() == SAMPLES {
            samples.pop_front();
        }
        samples.push_back(stats);
    }

    /// Oldest first.
    pub(crate) fn of(&self, executor: &str) -> Vec<ExecutorStats> {
        self.lock().get(executor).into_iter().flatten().cloned().collect()
    }
}
