//! Shuttle runs the real executor under thousands of seeded interleavings, and fails on a
//! deadlock, so a lost wake-up cannot pass.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, Runner, thread};

use super::Executor;
use crate::blocking::block_on;
use crate::clock::Clock;
use crate::env::Env;
use crate::{ExecutorConfig, Rejection, TaskExecutor, TaskHandle};

const SEED: u64 = 1;
const SCHEDULES: usize = 1500;

fn explore(config: ExecutorConfig, model: fn(&TaskExecutor)) {
    let run = move || {
        let env = Env::new(None, Clock::system(), Some(Box::new(|_| ())), Vec::new());
        let executor = TaskExecutor(Executor::new("modelled", config.clone(), &env));
        model(&executor);
        executor.0.close();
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

fn counted(executor: &TaskExecutor, runs: &Arc<AtomicUsize>) -> TaskHandle<()> {
    let runs = Arc::clone(runs);
    executor.submit(move || {
        runs.fetch_add(1, SeqCst);
    })
}

/// Two callers, of two calls each. Returns how many of the calls ran.
fn two_callers(executor: &TaskExecutor, beside: impl FnOnce(&AtomicUsize)) -> usize {
    let runs = Arc::<AtomicUsize>::default();
    let callers = [(); 2].map(|()| {
        let (executor, runs) = (executor.clone(), Arc::clone(&runs));
        thread::spawn(move || {
            [(); 2].map(|()| counted(&executor, &runs)).map(TaskHandle::blocking_join)
        })
    });
    beside(&runs);
    let results = callers.map(|caller| caller.join().unwrap()).concat();
    wait_until_empty(executor);
    let stats = executor.stats();
    assert_eq!(stats.completed + stats.rejected + stats.cancelled, 4);
    assert_eq!(results.iter().flatten().count() as u64, stats.completed);
    runs.load(SeqCst)
}

fn wait_until_empty(executor: &TaskExecutor) {
    block_on(executor.0.env.wait_until(|| executor.0.drained().is_some()));
}

#[test]
fn submit_against_a_drain() {
    explore(one_thread(), |executor| {
        let mut before_the_end = 0;
        let runs = two_callers(executor, |runs| {
            executor.0.env.draining.store(true, SeqCst);
            wait_until_empty(executor);
            before_the_end = runs.load(SeqCst);
            assert!(executor.0.close().is_empty(), "an accepted call escaped the drain");
        });
        assert_eq!((runs, executor.stats().completed), (before_the_end, runs as u64));
    });
}

#[test]
fn submit_against_the_end_of_a_shutdown() {
    explore(one_thread().queue_capacity(1).rejection(Rejection::Wait), |executor| {
        let mut named = 0;
        two_callers(executor, |_| named = executor.0.close().len());
        assert_eq!(executor.stats().cancelled, named as u64);
    });
}

#[test]
fn cancel_against_start() {
    explore(one_thread(), |executor| {
        let [runs, others] = [(); 2].map(|()| Arc::<AtomicUsize>::default());
        let [before, cancelled, after] = [&others, &runs, &others].map(|n| counted(executor, n));
        cancelled.cancel();
        let finished = cancelled.blocking_join().inspect_err(|e| assert!(e.is_cancelled())).is_ok();
        before.blocking_join().unwrap();
        after.blocking_join().unwrap();
        assert!((usize::from(finished)..=1).contains(&runs.load(SeqCst)));
        assert_eq!(executor.stats().cancelled, u64::from(!finished));
    });
}

#[test]
fn submit_against_a_retiring_worker() {
    let retires_at_once = one_thread().keep_alive(Duration::ZERO).allow_core_thread_timeout(true);
    let per_task = ExecutorConfig::thread_per_task().concurrency_limit(1).queue_capacity(3);
    for config in [retires_at_once, per_task] {
        explore(config, |executor| assert_eq!(two_callers(executor, |_| ()), 4));
    }
}

#[test]
fn submit_against_a_resize() {
    explore(one_thread().core_size(2), |executor| {
        assert_eq!(two_callers(executor, |_| executor.resize(0, 1).unwrap()), 4);
    });
}

/// Long enough to open the inbox, and to use up its credit.
#[test]
fn a_burst_against_a_cancel_and_retiring_workers() {
    let pool = one_thread().core_size(2).queue_capacity(4);
    for config in [pool.clone(), pool.keep_alive(Duration::ZERO).allow_core_thread_timeout(true)] {
        explore(config, |executor| {
            let runs = Arc::<AtomicUsize>::default();
            let other = thread::spawn({
                let (executor, runs) = (executor.clone(), Arc::clone(&runs));
                move || [(); 4].map(|()| counted(&executor, &runs)).map(TaskHandle::blocking_join)
            });
            let handles = [(); 4].map(|()| counted(executor, &runs));
            handles[3].cancel();
            let results = [handles.map(TaskHandle::blocking_join), other.join().unwrap()].concat();
            wait_until_empty(executor);
            let stats = executor.stats();
            assert_eq!(stats.completed + stats.rejected + stats.cancelled, 8);
            assert_eq!(results.iter().flatten().count() as u64, stats.completed);
            assert!(stats.rejected <= 4, "the queue had room");
        });
    }
}

#[test]
fn a_caller_that_has_seen_a_result_finds_the_slot_free() {
    explore(one_thread().queue_capacity(0), |executor| {
        (0..3).for_each(|_| executor.submit(|| ()).blocking_join().unwrap());
    });
}

#[test]
fn parents_against_their_children() {
    for config in [one_thread(), one_thread().core_size(2).queue_capacity(0)] {
        explore(config.rejection(Rejection::Wait), |executor| {
            let (first, second) = (executor.clone(), executor.clone());
            let plain = executor.submit(move || first.spawn(async { 1 }).blocking_join());
            let asynchronous = executor.spawn(async move { second.submit(|| 2).await });
            assert_eq!(plain.blocking_join().unwrap().unwrap(), 1);
            assert_eq!(asynchronous.blocking_join().unwrap().unwrap(), 2);
        });
    }
}
