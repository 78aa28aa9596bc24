//! Each Tokio runtime has its own instance.

use std::sync::Barrier;

use async_exec_runtime::{async_task, enable};
use async_exec_tests::assert_mentions;

#[async_task]
fn parent() -> u64 {
    child().blocking_join().unwrap()
}

#[async_task]
async fn child() -> u64 {
    1
}

/// What `#[tokio::test]` does, fifty times at once whatever the number of test threads.
#[test]
fn fifty_parallel_instances_count_separately() {
    #[tokio::main(flavor = "current_thread")]
    async fn one_test(calls: u64, all_enabled: &Barrier) {
        let runtime = enable().unwrap();
        all_enabled.wait();
        let stray = std::thread::spawn(|| child().blocking_join()).join().unwrap().unwrap_err();
        all_enabled.wait();
        assert!(stray.is_not_enabled());
        assert_mentions!(stray, "several");
        for _ in 0..calls {
            parent().await.unwrap();
        }
        for name in ["blocking", "tokio"] {
            assert_eq!(runtime.executor(name).unwrap().stats().completed, calls);
        }
    }
    let all_enabled = &Barrier::new(50);
    std::thread::scope(|scope| {
        (0..50).for_each(|calls| drop(scope.spawn(move || one_test(calls, all_enabled))));
    });
}

#[tokio::test]
async fn a_runtime_has_one_instance_at_a_time() {
    let first = enable().unwrap();
    assert_mentions!(enable().unwrap_err(), "already enabled");
    assert_eq!(child().await.unwrap(), 1);
    first.shutdown().await;
    assert!(child().await.unwrap_err().is_shutting_down());
    let _second = enable().unwrap();
    assert_eq!(child().await.unwrap(), 1);
}

#[tokio::test]
#[should_panic = "await the handle instead"]
async fn a_blocking_join_that_would_hang_panics() {
    let _runtime = enable().unwrap();
    let _ = child().blocking_join();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_blocking_join_on_the_only_worker_lets_the_task_run() {
    let _runtime = enable().unwrap();
    assert_eq!(tokio::spawn(async { child().blocking_join() }).await.unwrap().unwrap(), 1);
}
