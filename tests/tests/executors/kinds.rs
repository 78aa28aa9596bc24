use std::collections::BTreeSet;
use std::time::Duration;

use async_exec_runtime::{ExecutorConfig, builder, current_task};
use async_exec_tests::{Gate, Record, assert_mentions, bounded_kinds, eventually};

use crate::{blocked, start, thread_name};

async fn runs_both_kinds_of_function_in_order(config: ExecutorConfig) {
    let (runtime, executor) = start(config);
    let order = Record::default();
    let handles: Vec<_> = (0..20)
        .map(|number| {
            let order = order.clone();
            let body = move || (order.push(number), current_task().unwrap().executor().to_owned());
            if number % 3 == 0 {
                return executor.submit(body);
            }
            executor.spawn(async move {
                let output = body();
                tokio::time::sleep(Duration::ZERO).await;
                output
            })
        })
        .collect();
    for handle in handles {
        assert_eq!(handle.await.unwrap().1, "tested");
    }
    assert_eq!(order.all(), Vec::from_iter(0..20));
    assert!(runtime.shutdown().await.is_clean());
    assert_eq!(executor.stats().completed, 20);
}

#[test]
fn every_kind_runs_on_every_flavour_of_runtime() {
    use tokio::runtime::Builder;
    for mut flavour in [Builder::new_current_thread(), Builder::new_multi_thread()] {
        let tokio = flavour.enable_all().build().unwrap();
        let rayon = ExecutorConfig::adapter(rayon::spawn).concurrency_limit(1);
        for config in bounded_kinds(1, 20).into_iter().chain([ExecutorConfig::inline(), rayon]) {
            tokio.block_on(runs_both_kinds_of_function_in_order(config));
        }
    }
}

#[test]
fn every_kind_keeps_its_bound() {
    for config in bounded_kinds(2, 10) {
        let ((_runtime, executor), gate) = (start(config), Gate::default());
        let accepted = (0..1000).filter(|_| blocked(&executor, &gate).accepted().is_ok()).count();
        let stats = executor.stats();
        gate.open();
        assert_eq!((accepted, stats.active, stats.queued, stats.rejected), (12, 2, 10, 988));
    }
}

#[test]
fn a_capacity_of_zero_hands_over_directly_and_a_result_means_a_free_slot() {
    for config in bounded_kinds(1, 0) {
        let ((_runtime, executor), gate) = (start(config), Gate::default());
        for number in 0..200 {
            assert_eq!(executor.submit(move || number).blocking_join().unwrap(), number);
            assert_eq!(executor.spawn(async move { number }).blocking_join().unwrap(), number);
        }
        blocked(&executor, &gate).accepted().unwrap();
        assert!(blocked(&executor, &gate).accepted().is_err());
        gate.open();
    }
}

#[test]
fn threads_have_their_names_and_stacks() {
    let config = ExecutorConfig::thread_per_task().thread_name_prefix("own-");
    let (_runtime, executor) = start(config.stack_size(64 << 20));
    let deep = || (std::hint::black_box([0u8; 8 << 20]).len(), thread_name()).1;
    let names = [(); 3].map(|()| executor.submit(deep).blocking_join().unwrap());
    assert_eq!(names, ["own-1", "own-2", "own-3"]);
}

#[test]
fn inline_runs_during_the_call() {
    let (_runtime, executor) = start(ExecutorConfig::inline());
    let handle = executor.submit(thread_name);
    assert_eq!(executor.stats().completed, 1);
    assert_eq!(handle.blocking_join().unwrap(), thread_name());
}

#[test]
fn idle_threads_leave_after_the_keep_alive() {
    for (core_times_out, left) in [(false, 2), (true, 0)] {
        let config = ExecutorConfig::thread_pool().core_size(2).max_size(5).queue_capacity(0);
        let config = config.keep_alive(Duration::from_millis(1));
        let (_runtime, pool) = start(config.allow_core_thread_timeout(core_times_out));
        let gate = Gate::default();
        (0..5).for_each(|_| drop(blocked(&pool, &gate)));
        assert_eq!(pool.stats().pool_size, 5);
        gate.open();
        eventually(|| pool.stats().pool_size == left);
        assert_eq!(pool.submit(|| 1).blocking_join().unwrap(), 1);
    }
}

#[test]
fn threads_start_lazily_unless_prestarted() {
    for (prestart, threads) in [(false, 0), (true, 3)] {
        let (_runtime, pool) = start(ExecutorConfig::thread_pool().core_size(3).prestart(prestart));
        assert_eq!(pool.stats().pool_size, threads);
    }
}

#[test]
fn a_pool_is_resized_while_it_works() {
    let (_runtime, pool) = start(ExecutorConfig::thread_pool().core_size(1));
    let (gate, threads) = (Gate::default(), Record::default());
    for _ in 0..6 {
        let (gate, threads) = (gate.clone(), threads.clone());
        pool.submit(move || (threads.push(thread_name()), gate.wait()));
    }
    pool.resize(4, 4).unwrap();
    assert_eq!(BTreeSet::from_iter(threads.wait_for(4)).len(), 4);
    assert_mentions!(pool.resize(3, 2).unwrap_err(), "`core_size` is 3", "`max_size` of 2");
    assert_mentions!(pool.set_concurrency_limit(1).unwrap_err(), "use `resize`");
    pool.resize(1, 1).unwrap();
    pool.set_queue_capacity(2).unwrap();
    assert!(blocked(&pool, &gate).accepted().is_err());
    gate.open();
    eventually(|| (pool.stats().completed, pool.stats().pool_size) == (6, 1));
}

#[test]
fn an_adapter_that_drops_its_closure_rejects_the_task() {
    let (_runtime, executor) = start(ExecutorConfig::adapter(drop));
    let error = executor.submit(|| ()).blocking_join().unwrap_err();
    assert!(error.is_rejected());
    assert_mentions!(error, "the adapter dropped its closure");
}

#[test]
fn a_further_executor_leaves_the_built_in_ones_as_they_are() {
    let (runtime, _) = start(ExecutorConfig::thread_pool().core_size(1).queue_capacity(1));
    let bounds = |name| {
        let stats = runtime.executor(name).unwrap().stats();
        (stats.core_size, stats.max_size, stats.queue_capacity)
    };
    assert_eq!(bounds("blocking"), (8, 8, Some(10_000)));
    assert_eq!(bounds("tokio"), (1024, 1024, Some(10_000)));
}

#[test]
fn impossible_configurations_fail_together() {
    let builder = builder()
        .executor("a", ExecutorConfig::thread_pool().core_size(9).max_size(2))
        .executor("b", ExecutorConfig::tokio().concurrency_limit(0))
        .executor("c", ExecutorConfig::tokio().core_size(2))
        .executor("d", ExecutorConfig::thread_pool().queue_capacity(usize::MAX));
    assert_mentions!(
        builder.enable().unwrap_err(),
        "`a`: `core_size` is 9",
        "`b`: `concurrency_limit` is 0",
        "`c`: `core_size` does not apply",
        "`d`: `queue_capacity` is more than",
    );
}
