//! No chain of calls overflows a stack, and a child cannot tell that its slot is borrowed.

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use async_exec_runtime::chrono::DateTime;
use async_exec_runtime::{
    ExecutorConfig, Rejection, TaskError, TaskExecutor, TaskHandle, TestKit, async_task, builder,
};
use async_exec_tests::{Gate, assert_mentions, bounded_kinds, eventually};

use crate::{blocked, start};

fn with_a_large_frame(executor: TaskExecutor, depth: u32) -> TaskHandle<u32> {
    executor.clone().submit(move || {
        let mut frame = [0u8; 128 << 10];
        black_box(&mut frame);
        let below = (depth > 0).then(|| with_a_large_frame(executor, depth - 1).blocking_join());
        below.map_or(u32::from(frame[0]), |below| below.unwrap() + 1)
    })
}

#[test]
fn each_level_of_a_recursion_has_room_for_a_large_frame() {
    let overloaded = [Rejection::Wait, Rejection::CallerRuns].map(|policy| {
        ExecutorConfig::thread_pool().core_size(1).queue_capacity(0).rejection(policy)
    });
    for config in
        bounded_kinds(1, 1).into_iter().chain(overloaded).chain([ExecutorConfig::inline()])
    {
        let (_runtime, executor) = start(config);
        assert_eq!(with_a_large_frame(executor, 100).blocking_join().unwrap(), 100);
    }
}

/// Each level is submitted from one of two places, so none calls its own function.
fn call_each_other(executor: TaskExecutor, left: usize, ran: Arc<AtomicUsize>) {
    let own = executor.clone();
    let body = move || {
        ran.fetch_add(1, SeqCst);
        if left > 1 {
            call_each_other(own, left - 1, ran);
        }
    };
    if left.is_multiple_of(2) {
        executor.submit(body)
    } else {
        executor.spawn(async { body() })
    };
}

#[test]
fn tasks_can_call_each_other_without_end_on_a_full_executor() {
    for policy in [Rejection::CallerRuns, Rejection::Wait] {
        let config = ExecutorConfig::thread_pool().core_size(1).queue_capacity(0);
        let ((runtime, pool), ran) =
            (start(config.rejection(policy)), Arc::new(AtomicUsize::new(0)));
        let gate = Gate::default();
        if policy == Rejection::CallerRuns {
            blocked(&pool, &gate);
        }
        call_each_other(pool.clone(), 20_000, ran.clone());
        eventually(|| {
            assert!(pool.stats().pool_size <= 100);
            ran.load(SeqCst) == 20_000
        });
        gate.open();
        assert!(runtime.shutdown_blocking().is_clean());
    }
}

fn without_end(executor: TaskExecutor) -> TaskHandle<(u32, TaskError)> {
    executor.clone().spawn(async move {
        without_end(executor)
            .await
            .map_or_else(|error| (1, error), |(depth, error)| (depth + 1, error))
    })
}

#[test]
fn a_recursion_without_end_fails_and_says_why() {
    let pool = ExecutorConfig::thread_pool().core_size(1).stack_size(256 << 10);
    let tokio = ExecutorConfig::tokio().concurrency_limit(1);
    for (config, deepest, why) in [(pool, 8193, "8192 threads"), (tokio, 100_000, "100000 tasks")] {
        let (_runtime, executor) = start(config);
        let recursion = without_end(executor.clone());
        // With a task in the queue, each level looks for a loan to make.
        executor.spawn(async {});
        let (depth, error) = recursion.blocking_join().unwrap();
        assert_eq!((depth, error.is_rejected()), (deepest, true));
        assert_mentions!(error, why);
        eventually(|| executor.stats().pool_size <= 2);
    }
}

tokio::task_local!(static SECRET: u8);

#[tokio::test(flavor = "multi_thread")]
async fn a_child_in_a_borrowed_slot_has_its_own_locals_runtime_and_timeout() {
    #[async_task(timeout = "10ms")]
    fn stuck(gate: Gate) {
        gate.wait();
    }
    let one_thread = ExecutorConfig::thread_pool().core_size(1);
    let runtime = builder().executor("blocking", one_thread).enable().unwrap();
    let pool = runtime.executor("blocking").unwrap();
    let parent = pool.clone().submit(move || {
        let seen = SECRET.sync_scope(1, || pool.submit(|| SECRET.try_get().ok()).blocking_join());
        let tokio = tokio::runtime::Handle::current;
        let nested = tokio().block_on(pool.submit(move || tokio().block_on(async { 2 })));
        let gate = Gate::default();
        let timed_out = stuck(gate.clone()).blocking_join().unwrap_err().is_timeout();
        gate.open();
        (seen.unwrap(), nested.unwrap(), timed_out)
    });
    assert_eq!(parent.await.unwrap(), (None, 2, true));
}

#[tokio::test(start_paused = true)]
async fn functions_recurse_deeply_in_the_test_kit() {
    #[async_task(concurrency_limit = 1)]
    fn limited(n: u32) -> u32 {
        if n == 0 { 0 } else { 1 + limited(n - 1).blocking_join().unwrap() }
    }
    #[async_task]
    async fn asynchronous(n: u32) -> u32 {
        if n == 0 { 0 } else { 1 + asynchronous(n - 1).await.unwrap() }
    }
    let _kit = TestKit::start(builder(), DateTime::UNIX_EPOCH).unwrap();
    assert_eq!(limited(50).await.unwrap(), 50);
    assert_eq!(asynchronous(10_000).await.unwrap(), 10_000);
}
