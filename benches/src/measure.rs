//! Clocks, and the task that all contenders run.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use cpu_time::ProcessTime;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Notify;

pub(crate) const WORKERS: usize = 2;

/// Each with its unit in its name.
pub(crate) type Figures = Vec<(&'static str, f64)>;

static LEFT: AtomicUsize = AtomicUsize::new(0);
static ALL_DONE: Notify = Notify::const_new();

pub(crate) fn tokio() -> Runtime {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(WORKERS).max_blocking_threads(WORKERS).enable_all().build().unwrap()
}

/// Each task has this one argument. A closure with none would need no allocation at all.
#[inline]
pub(crate) fn one() -> usize {
    std::hint::black_box(1)
}

/// The whole body of an "empty" task.
#[inline]
pub(crate) fn count_down(count: usize) {
    if LEFT.fetch_sub(count, Ordering::Relaxed) == count {
        ALL_DONE.notify_one();
    }
}

/// Times `submit(tasks)` until all its tasks have counted down, after a tenth of that as a warm-up.
pub(crate) fn throughput(tokio: &Runtime, tasks: usize, submit: impl AsyncFn(usize)) -> Figures {
    let [_, timed] = [tasks / 10, tasks].map(|tasks| {
        LEFT.store(tasks, Ordering::Relaxed);
        let (wall, cpu) = (Instant::now(), ProcessTime::now());
        tokio.block_on(async {
            submit(tasks).await;
            ALL_DONE.notified().await;
        });
        vec![("ms", millis(wall.elapsed())), ("CPU ms", millis(cpu.elapsed()))]
    });
    timed
}

pub(crate) fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

pub(crate) fn micros(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e6
}

pub(crate) fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * share).round() as usize]
}

pub(crate) fn resident_mib() -> f64 {
    memory_stats::memory_stats().expect("the system reports memory").physical_mem as f64
        / 1_048_576.0
}
