//! Allocations, by a counting allocator. One test, since the count is the whole process's.

use std::alloc::System;

use async_exec_runtime::{ExecutorConfig, Rejection, TaskHandle, async_task, builder};
use async_exec_tests::{Gate, bounded_kinds, eventually};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

#[async_task]
fn plain(number: usize) -> Result<usize, ()> {
    Ok(number)
}

#[async_task]
async fn asynchronous(number: usize) -> Result<usize, ()> {
    tokio::task::yield_now().await;
    Ok(number)
}

fn bytes_in_use() -> usize {
    let stats = ALLOCATOR.stats();
    stats.bytes_allocated.saturating_sub(stats.bytes_deallocated)
}

fn a_call_allocates_once() {
    let _runtime = builder().enable().unwrap();
    for call in [plain, asynchronous] as [fn(usize) -> TaskHandle<_>; 2] {
        let calls =
            || (0..10_000).for_each(|n| assert_eq!(call(n).blocking_join().unwrap(), Ok(n)));
        calls();
        let region = Region::new(ALLOCATOR);
        calls();
        let allocations = region.change().allocations;
        // The slack is for a worker that starts only now.
        assert!((10_000..10_050).contains(&allocations), "{allocations}");
    }
}

fn a_large_queue_costs_nothing_up_front() {
    let before = bytes_in_use();
    let config = ExecutorConfig::thread_pool().queue_capacity(1_000_000_000);
    let _runtime = builder().executor("blocking", config).enable().unwrap();
    plain(1).blocking_join().unwrap().unwrap();
    assert!(bytes_in_use() < before + (1 << 20));
}

/// Each round brings ten times the calls that the executor can take before it is let go.
fn overload_leaves_memory_flat(config: ExecutorConfig) {
    let runtime = builder().executor("tested", config).on_error(|_| ()).enable().unwrap();
    let executor = runtime.executor("tested").unwrap();
    let round = || {
        let gate = Gate::default();
        for _ in 0..10 * (2 + 18) {
            let (gate, payload) = (gate.clone(), vec![0u8; 1024]);
            executor.submit(move || (gate.wait(), payload));
        }
        let at_the_peak = bytes_in_use();
        gate.open();
        eventually(|| executor.stats().active == 0);
        at_the_peak
    };
    let peaks: Vec<usize> = (0..100).map(|_| round()).collect();
    let stats = executor.stats();
    assert_eq!((stats.completed, stats.rejected), (2000, 18_000));
    let (early, late) = (peaks[..10].iter().max().unwrap(), peaks[90..].iter().min().unwrap());
    assert!(*late < early + 4096, "{peaks:?}");
}

fn enabling_again_and_again_leaves_memory_flat() {
    let tokio = tokio::runtime::Builder::new_multi_thread().enable_all().build().unwrap();
    let rounds = |count| {
        for _ in 0..count {
            tokio.block_on(async {
                let runtime = builder().enable().unwrap();
                asynchronous(1).await.unwrap().unwrap();
                runtime.shutdown().await;
            });
        }
    };
    rounds(100);
    let before = bytes_in_use();
    rounds(2000);
    assert!(bytes_in_use() < before + 100_000, "{} more bytes", bytes_in_use() - before);
}

#[test]
fn memory() {
    enabling_again_and_again_leaves_memory_flat();
    a_call_allocates_once();
    a_large_queue_costs_nothing_up_front();
    for policy in [Rejection::Abort, Rejection::Discard, Rejection::DiscardOldest] {
        for config in bounded_kinds(2, 18) {
            overload_leaves_memory_flat(config.rejection(policy));
        }
    }
}
