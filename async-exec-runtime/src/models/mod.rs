//! Shuttle runs the real executor under thousands of seeded interleavings, and fails on a
//! deadlock, so a lost wake-up cannot pass. Its own tasks stand in for Tokio's.

mod admission;
mod lending;

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, Runner};

use crate::executor::{Env, Executor, ExecutorConfig};
use crate::task::TaskExecutor;
use crate::time::Clock;
use crate::util::blocking::block_on;

const SEED: u64 = 1;
const SCHEDULES: usize = 1000;

struct Modelled {
    inner: Arc<Executor>,
    public: TaskExecutor,
}

impl Deref for Modelled {
    type Target = TaskExecutor;

    fn deref(&self) -> &TaskExecutor {
        &self.public
    }
}

impl Modelled {
    fn wait_until_empty(&self) {
        block_on(self.inner.env.wait_until(|| self.inner.drained().is_some()));
    }
}

fn explore(config: ExecutorConfig, model: fn(&Modelled)) {
    let run = move || {
        let env = Env::new(None, Clock::system(), Some(Box::new(|_| ())), Default::default());
        let inner = crate::executor::start("modelled", config.clone(), &env);
        let executor = Modelled { public: TaskExecutor::new(&inner, None), inner };
        model(&executor);
        assert_eq!(executor.stats().failed, 0, "an assertion inside a task has failed");
        executor.inner.close();
        block_on(env.wait_until(|| executor.inner.is_vacated()));
    };
    let limits = || {
        let mut limits = Config::new();
        limits.stack_size = 1 << 20;
        limits
    };
    Runner::new(RandomScheduler::new_from_seed(SEED, SCHEDULES), limits()).run(run.clone());
    Runner::new(PctScheduler::new_from_seed(SEED, 3, SCHEDULES), limits()).run(run);
}

fn one_thread() -> ExecutorConfig {
    ExecutorConfig::thread_pool().core_size(1)
}

/// Counts the tasks that are at work.
#[derive(Clone)]
struct Gauge(Arc<AtomicUsize>, usize);

impl Gauge {
    fn new(bound: usize) -> Self {
        Self(Arc::default(), bound)
    }

    async fn work(&self) {
        struct Leave<'a>(&'a AtomicUsize);
        impl Drop for Leave<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, SeqCst);
            }
        }
        let _leave = Leave(&self.0);
        assert!(self.0.fetch_add(1, SeqCst) < self.1, "more than {} at work", self.1);
        shuttle::future::yield_now().await;
    }
}
