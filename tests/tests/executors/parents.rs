//! The many ways in which a parent can wait for a child.

use std::future::poll_fn;
use std::time::Duration;

use async_exec_runtime::{ExecutorConfig, Rejection, TaskHandle, async_task, builder};
use async_exec_tests::{Gate, Gauge, PATIENCE, bounded_kinds, eventually};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::runtime::Handle;

use crate::{blocked, start};

#[track_caller]
fn finishes<T>(mut handle: TaskHandle<T>) -> T {
    let mut result = None;
    eventually(|| {
        result = (&mut handle).now_or_never();
        result.is_some()
    });
    result.unwrap().unwrap()
}

#[test]
fn a_pool_that_shrinks_still_runs_a_child_that_has_its_slot() {
    for _ in 0..50 {
        let (_runtime, pool) = start(ExecutorConfig::thread_pool().core_size(2));
        finishes(pool.clone().submit(move || {
            let child = pool.submit(|| ());
            pool.resize(1, 1).unwrap();
            child.blocking_join().unwrap();
        }));
    }
}

#[test]
fn parents_that_their_caller_runs_leave_no_more_borrowers_behind_than_there_are_slots() {
    let config = ExecutorConfig::tokio().concurrency_limit(1).queue_capacity(1);
    let (_runtime, executor) = start(config.rejection(Rejection::CallerRuns));
    let (gate, gauge) = (Gate::default(), Gauge::default());
    blocked(&executor, &gate);
    for _ in 0..10 {
        let (held, gauge) = (gate.clone(), gauge.clone());
        let child = executor.spawn(async move { (gauge.enter(), held.opened().await).1 });
        executor
            .spawn(async { tokio::time::timeout(Duration::from_millis(2), child).await.is_ok() });
        if executor.stats().queued == 1 {
            break;
        }
    }
    let (most, queued) = (gauge.most(), executor.stats().queued);
    gate.open();
    assert!(most <= 1 && queued == 1, "{most} at work");
}

#[tokio::test(start_paused = true)]
async fn a_parent_that_awaits_a_shared_handle_goes_to_sleep() {
    let (_runtime, executor) = start(ExecutorConfig::tokio());
    let parent = executor.clone().spawn(async move {
        let (mut child, mut polls) = (executor.spawn(tokio::time::sleep(PATIENCE)).shared(), 0);
        let counted = poll_fn(|cx| {
            polls += 1;
            assert!(polls < 10);
            child.poll_unpin(cx)
        });
        counted.await.unwrap();
    });
    parent.await.unwrap();
}

#[test]
fn a_parent_can_look_at_its_child_now_and_then() {
    for config in bounded_kinds(1, 1) {
        let (_runtime, executor) = start(config);
        finishes(executor.clone().spawn(async move {
            let mut child = executor.spawn(async {});
            while (&mut child).now_or_never().is_none() {
                tokio::task::yield_now().await;
            }
        }));
    }
}

#[test]
fn a_plain_parent_can_join_one_child_between_the_results_of_others() {
    let (_runtime, pool) = start(ExecutorConfig::thread_pool().core_size(1));
    let rest = finishes(pool.clone().submit(move || {
        let mut others =
            FuturesUnordered::from_iter((0..8).map(|_| pool.submit(std::thread::yield_now)));
        Handle::current().block_on(others.next());
        pool.submit(|| ()).blocking_join().unwrap();
        Handle::current().block_on(others.count())
    }));
    assert_eq!(rest, 7);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plain_parent_has_its_permit_when_it_works_between_results() {
    #[async_task(concurrency_limit = 1)]
    fn walk(children: u8, gauge: Gauge) {
        let work = || (gauge.enter(), std::thread::sleep(Duration::from_millis(2)));
        let mut children =
            FuturesUnordered::from_iter((0..children).map(|_| walk(0, gauge.clone())));
        work();
        while Handle::current().block_on(children.next()).is_some() {
            work();
        }
    }
    let (_runtime, gauge) = (builder().enable().unwrap(), Gauge::default());
    finishes(walk(5, gauge.clone()));
    assert_eq!(gauge.most(), 1);
}

#[tokio::test]
async fn a_task_has_freed_its_slot_before_another_can_block_the_only_thread() {
    let (_runtime, executor) = start(ExecutorConfig::tokio().concurrency_limit(1));
    let (gate, own) = (Gate::default(), executor.clone());
    let opened = gate.clone().opened();
    let blocker = tokio::spawn(async move {
        opened.await;
        finishes(own.submit(|| ()));
    });
    tokio::task::yield_now().await;
    executor.spawn(async move { gate.open() });
    blocker.await.unwrap();
}
