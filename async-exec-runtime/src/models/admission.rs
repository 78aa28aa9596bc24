//! Calls against each other, and against cancelling, resizing and shutting down.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use shuttle::thread;
use tokio::sync::oneshot;

use super::{Gauge, Modelled, explore, one_thread};
use crate::executor::{ExecutorConfig, Rejection};
use crate::task::{TaskExecutor, TaskHandle};

fn counted(executor: &TaskExecutor, runs: &Arc<AtomicUsize>) -> TaskHandle<()> {
    let runs = Arc::clone(runs);
    executor.submit(move || {
        runs.fetch_add(1, SeqCst);
    })
}

/// Runs two callers that make two calls each. Returns how many of the calls ran.
fn two_callers(executor: &Modelled, beside: impl FnOnce(&AtomicUsize)) -> usize {
    let runs = Arc::<AtomicUsize>::default();
    let callers = [(); 2].map(|()| {
        let (executor, runs) = (executor.public.clone(), Arc::clone(&runs));
        thread::spawn(move || {
            [(); 2].map(|()| counted(&executor, &runs)).map(TaskHandle::blocking_join)
        })
    });
    beside(&runs);
    let results = callers.map(|caller| caller.join().unwrap()).concat();
    executor.wait_until_empty();
    let stats = executor.stats();
    assert_eq!(stats.completed + stats.rejected + stats.cancelled, 4);
    assert_eq!(results.iter().flatten().count() as u64, stats.completed);
    runs.load(SeqCst)
}

#[test]
fn submit_against_a_drain() {
    explore(one_thread(), |executor| {
        let mut before_the_end = 0;
        let runs = two_callers(executor, |runs| {
            executor.inner.env.draining.store(true, SeqCst);
            executor.wait_until_empty();
            before_the_end = runs.load(SeqCst);
            assert!(executor.inner.close().is_empty(), "an accepted call escaped the drain");
        });
        assert_eq!((runs, executor.stats().completed), (before_the_end, runs as u64));
    });
}

#[test]
fn submit_against_the_end_of_a_shutdown() {
    explore(one_thread().queue_capacity(1).rejection(Rejection::Wait), |executor| {
        let mut named = 0;
        two_callers(executor, |_| named = executor.inner.close().len());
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

/// The burst is long enough to open the inbox, and to use up its credit.
#[test]
fn a_burst_against_a_cancel_and_retiring_workers() {
    let pool = one_thread().core_size(2).queue_capacity(4);
    for config in [pool.clone(), pool.keep_alive(Duration::ZERO).allow_core_thread_timeout(true)] {
        explore(config, |executor| {
            let runs = Arc::<AtomicUsize>::default();
            let other = thread::spawn({
                let (executor, runs) = (executor.public.clone(), Arc::clone(&runs));
                move || [(); 4].map(|()| counted(&executor, &runs)).map(TaskHandle::blocking_join)
            });
            let handles = [(); 4].map(|()| counted(executor, &runs));
            handles[3].cancel();
            let results = [handles.map(TaskHandle::blocking_join), other.join().unwrap()].concat();
            executor.wait_until_empty();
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
fn tokio_workers_lose_no_wake_up_and_keep_their_bound() {
    let config = ExecutorConfig::tokio().concurrency_limit(2);
    for config in [config.clone(), config.queue_capacity(1).rejection(Rejection::Wait)] {
        explore(config, |executor| {
            let gauge = Gauge::new(2);
            let callers = [true, false].map(|yields| {
                let (executor, gauge) = (executor.public.clone(), gauge.clone());
                let body = move |gauge: Gauge| async move {
                    if yields {
                        gauge.work().await
                    }
                };
                thread::spawn(move || [(); 3].map(|()| executor.spawn(body(gauge.clone()))))
            });
            let [kept, detached] = callers.map(|caller| caller.join().unwrap());
            drop(detached);
            kept[2].cancel();
            let results = kept.map(TaskHandle::blocking_join);
            executor.wait_until_empty();
            let cancelled = results.iter().filter(|result| result.is_err()).count() as u64;
            assert_eq!(
                (executor.stats().completed, executor.stats().cancelled),
                (6 - cancelled, cancelled)
            );
        });
    }
}

/// The second task is the only one who can let the first end.
#[test]
fn a_suspended_tokio_worker_holds_up_no_other_task() {
    explore(ExecutorConfig::tokio(), |executor| {
        let (senders, receivers): (Vec<_>, Vec<_>) =
            (0..3).map(|_| oneshot::channel::<()>()).unzip();
        let waiting =
            Vec::from_iter(receivers.into_iter().map(|receiver| executor.spawn(receiver)));
        executor.spawn(async move { drop(senders) });
        waiting.into_iter().for_each(|handle| assert!(handle.blocking_join().unwrap().is_err()));
    });
}
