use std::time::Duration;

use async_exec_runtime::chrono::DateTime;
use async_exec_runtime::{
    ExecutorConfig, Rejection, TestKit, async_task, builder, should_stop, stop_requested,
};
use async_exec_tests::{
    Gate, PATIENCE, Record, assert_mentions, bounded_kinds, eventually, subscriber,
};

use crate::{blocked, start, start_with};

#[test]
fn the_drain_finishes_queued_work_and_its_calls_but_refuses_outside_ones() {
    for config in bounded_kinds(1, 10) {
        let (runtime, executor) = start(config);
        let (other, done) = (runtime.executor("tokio").unwrap(), Record::default());
        let (draining, gate) = (Gate::default(), Gate::default());
        let (opener, held, writer) = (draining.clone(), gate.clone(), done.clone());
        executor.submit(move || (eventually(should_stop), opener.open(), held.wait()));
        executor.submit(move || drop(other.spawn(async move { writer.push("grandchild") })));
        let shutdown = std::thread::spawn(|| runtime.shutdown_blocking());
        draining.wait();
        assert!(executor.submit(|| ()).accepted().unwrap_err().is_shutting_down());
        gate.open();
        let report = shutdown.join().unwrap();
        assert_eq!((report.is_clean(), report.completed), (true, 3));
        assert_eq!(done.all(), ["grandchild"]);
    }
}

#[async_task]
async fn work_for(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

#[tokio::test(start_paused = true)]
async fn the_drain_lasts_as_long_as_the_work_and_at_most_25_seconds() {
    for (seconds, elapsed, cancelled) in [(2, 2, 0), (60, 25, 1)] {
        let kit = TestKit::start(builder(), DateTime::UNIX_EPOCH).unwrap();
        let handle = work_for(seconds);
        let report = kit.shutdown().await;
        assert_eq!((report.elapsed.as_secs(), report.cancelled.len()), (elapsed, cancelled));
        assert_eq!(handle.await.is_err_and(|error| error.is_cancelled()), cancelled == 1);
    }
}

#[test]
fn a_stuck_function_is_named_and_holds_nothing_up() {
    for config in bounded_kinds(1, 1) {
        let (runtime, executor) = start_with(builder().drain_timeout(Duration::ZERO), config);
        let (started, gate) = (Gate::default(), Gate::default());
        let (opener, held) = (started.clone(), gate.clone());
        let stuck = executor.submit(move || (opener.open(), held.wait()).1);
        let queued = blocked(&executor, &gate);
        started.wait();
        let report = runtime.shutdown_blocking();
        let running: Vec<_> = report.cancelled.iter().map(|task| task.was_running).collect();
        assert_eq!(running, [true, false]);
        assert_mentions!(report, "2 cancelled", "shutdown.rs:");
        assert!(
            [stuck, queued].map(|task| task.blocking_join().unwrap_err().is_cancelled())
                == [true; 2]
        );
        gate.open();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn dropping_the_instance_drains_it() {
    let (runtime, executor) = start(ExecutorConfig::tokio());
    let handle = executor.spawn(stop_requested());
    drop(runtime);
    assert_eq!(executor.stats().completed, 1);
    handle.await.unwrap();
}

#[tokio::test]
async fn dropping_it_on_a_current_thread_runtime_cancels_and_logs_async_work() {
    let (runtime, executor) = start(ExecutorConfig::tokio());
    let (plain, asynchronous) = (executor.submit(|| eventually(should_stop)), work_for(1));
    let (subscriber, lines) = subscriber();
    tracing::subscriber::with_default(subscriber, || drop(runtime));
    plain.await.unwrap();
    assert!(asynchronous.await.unwrap_err().is_cancelled());
    assert_mentions!(lines.all().concat(), "1 cancelled", "`work_for`");
}

#[test]
fn handles_resolve_when_the_tokio_runtime_goes_first() {
    let tokio = tokio::runtime::Runtime::new().unwrap();
    let config = ExecutorConfig::tokio().concurrency_limit(1);
    let (runtime, executor) = tokio.block_on(async { start(config) });
    let handles = [(); 3].map(|()| executor.spawn(std::future::pending::<()>()));
    drop(tokio);
    for handle in handles {
        assert!(handle.blocking_join().unwrap_err().is_cancelled());
    }
    assert!(executor.spawn(async {}).blocking_join().unwrap_err().is_shutting_down());
    assert_eq!(executor.submit(|| 1).blocking_join().unwrap(), 1);
    let report = runtime.shutdown_blocking();
    assert_eq!((report.is_clean(), report.cancelled.len()), (false, 3));
    assert_mentions!(report, "3 cancelled", "shutdown.rs:");
}

#[test]
fn an_instance_with_its_own_runtime_can_end_inside_another() {
    let (runtime, executor) = start(ExecutorConfig::tokio());
    executor.spawn(stop_requested());
    let other = tokio::runtime::Builder::new_current_thread().build().unwrap();
    assert_eq!(other.block_on(runtime.shutdown()).completed, 1);
}

#[test]
fn refused_calls_do_not_prolong_the_drain() {
    for _ in 0..200 {
        let builder = builder().on_error(|_| ()).drain_timeout(PATIENCE);
        let (runtime, executor) = start_with(builder, ExecutorConfig::thread_pool());
        executor.submit(|| eventually(should_stop));
        let shutdown = std::thread::spawn(|| runtime.shutdown_blocking());
        while !shutdown.is_finished() {
            executor.submit(|| ());
        }
        assert!(shutdown.join().unwrap().elapsed < PATIENCE);
    }
}

#[test]
fn a_function_that_ignored_its_cancellation_is_named_too() {
    let builder = builder().drain_timeout(Duration::ZERO);
    let (runtime, executor) = start_with(builder, ExecutorConfig::thread_pool());
    let (started, gate) = (Gate::default(), Gate::default());
    let (opener, held) = (started.clone(), gate.clone());
    let stuck = executor.submit(move || (opener.open(), held.wait()));
    started.wait();
    stuck.cancel();
    assert_eq!(runtime.shutdown_blocking().cancelled.len(), 1);
    gate.open();
}

#[test]
fn a_call_that_still_waits_for_room_is_not_accepted() {
    let config = ExecutorConfig::thread_pool().core_size(1).queue_capacity(0);
    let builder = builder().drain_timeout(Duration::ZERO);
    let (runtime, pool) = start_with(builder, config.rejection(Rejection::Wait));
    let (gate, caller) = (Gate::default(), pool.clone());
    blocked(&pool, &gate);
    let caller = std::thread::spawn(move || caller.submit(|| ()).accepted());
    eventually(|| pool.stats().waiting == 1);
    runtime.shutdown_blocking();
    assert!(caller.join().unwrap().unwrap_err().is_cancelled());
    gate.open();
}

#[tokio::test]
async fn a_blocking_thread_of_a_current_thread_runtime_can_drain_async_work() {
    let (runtime, executor) = start(ExecutorConfig::tokio());
    let handle = executor.spawn(stop_requested());
    assert!(tokio::task::spawn_blocking(|| runtime.shutdown_blocking()).await.unwrap().is_clean());
    handle.await.unwrap();
}

#[tokio::test]
async fn a_plain_parent_hears_that_its_async_child_has_lost_its_thread() {
    let (runtime, executor) = start(ExecutorConfig::tokio());
    let (own, started) = (executor.clone(), Gate::default());
    let opener = started.clone();
    let parent = executor.submit(move || {
        own.spawn(async move { (opener.open(), std::future::pending::<()>().await) })
            .blocking_join()
    });
    started.opened().await;
    assert_eq!(runtime.shutdown_blocking().cancelled.len(), 1);
    assert!(parent.await.unwrap().unwrap_err().is_cancelled());
}
