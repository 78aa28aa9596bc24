//! The executors' load over the last minutes.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use async_exec_runtime::{ExecHandle, ExecutorStats};
use tokio::time::MissedTickBehavior;

pub(crate) const SAMPLE_EVERY: Duration = Duration::from_secs(1);
pub(crate) const SAMPLES: usize = 300;

/// Readings are kept whole, since an executor can be resized between two of them.
#[derive(Default)]
struct Readings {
    samples: VecDeque<ExecutorStats>,
    last_rejection: Option<Instant>,
}

type Samples = HashMap<String, Readings>;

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
        let Readings { samples, last_rejection } = all.entry(executor.to_owned()).or_default();
        if stats.rejected > samples.back().map_or(0, |last| last.rejected) {
            *last_rejection = Some(Instant::now());
        }
        if samples.len() == SAMPLES {
            samples.pop_front();
        }
        samples.push_back(stats);
    }

    /// Returns the executor's readings, the oldest first.
    pub(crate) fn of(&self, executor: &str) -> Vec<ExecutorStats> {
        self.lock().get(executor).into_iter().flat_map(|it| &it.samples).cloned().collect()
    }

    pub(crate) fn since_last_rejection(&self, executor: &str) -> Option<Duration> {
        Some(self.lock().get(executor)?.last_rejection?.elapsed())
    }
}
