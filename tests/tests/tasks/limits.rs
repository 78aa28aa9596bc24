//! A function's own `concurrency_limit`.

use async_exec_runtime::{ExecutorConfig, Rejection, async_task, builder};
use async_exec_tests::{Gate, Record};

#[async_task(concurrency_limit = "${limited.at-once:2}")]
fn limited(number: u8, gate: Gate, started: Record<u8>) {
    started.push(number);
    gate.wait();
}

#[tokio::test]
async fn calls_beyond_the_limit_hold_no_thread_and_count_against_the_queue() {
    let config = ExecutorConfig::thread_pool().core_size(2).queue_capacity(3);
    let builder = builder().executor("blocking", config).property("limited.at-once", 1);
    let runtime = builder.enable().unwrap();
    let pool = runtime.executor("blocking").unwrap();
    let (gate, started) = (Gate::default(), Record::default());
    let call = |number| limited(number, gate.clone(), started.clone()).accepted().is_ok();
    assert_eq!([1, 2, 3, 4, 5].map(call), [true, true, true, true, false]);
    assert_eq!(pool.submit(|| "another function").await.unwrap(), "another function");
    assert_eq!(started.wait_for(1), [1]);
    assert_eq!((pool.stats().active, pool.stats().queued), (1, 3));
    gate.open();
    runtime.shutdown().await;
    assert_eq!(started.all(), [1, 2, 3, 4]);
}

#[tokio::test]
async fn a_limited_function_can_await_itself() {
    #[async_task(concurrency_limit = 1)]
    async fn depth(n: u8) -> u8 {
        if n == 0 { 0 } else { 1 + depth(n - 1).await.unwrap() }
    }
    #[async_task(concurrency_limit = 1)]
    fn plain_depth(n: u8) -> u8 {
        if n == 0 { 0 } else { 1 + plain_depth(n - 1).blocking_join().unwrap() }
    }
    let _runtime = builder().enable().unwrap();
    for handle in [depth(5), depth(5), plain_depth(5), plain_depth(5)] {
        assert_eq!(handle.await.unwrap(), 5);
    }
}

#[async_task(concurrency_limit = 1)]
async fn ping(n: u8) -> u8 {
    if n == 0 { 0 } else { 1 + pong(n).await.unwrap() }
}

#[async_task]
async fn pong(n: u8) -> u8 {
    relay(n).await.unwrap()
}

#[async_task(executor = "tokio")]
fn relay(n: u8) -> u8 {
    ping(n - 1).blocking_join().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_limited_function_can_await_itself_through_others() {
    let full = ExecutorConfig::tokio().concurrency_limit(1).queue_capacity(0);
    for config in [ExecutorConfig::tokio(), full.rejection(Rejection::CallerRuns)] {
        let runtime = builder().executor("tokio", config).enable().unwrap();
        for _ in 0..50 {
            for handle in [ping(3), ping(3)] {
                assert_eq!(handle.await.unwrap(), 3);
            }
        }
        runtime.shutdown().await;
    }
}

#[tokio::test]
async fn a_parent_that_gave_up_on_its_guest_frees_its_permit() {
    #[async_task]
    async fn listener(started: Gate, finish: Gate) {
        started.open();
        finish.opened().await;
    }
    #[async_task(concurrency_limit = 1)]
    async fn impatient(finish: Option<Gate>) {
        let (started, Some(finish)) = (Gate::default(), finish) else { return };
        tokio::select! {
            _ = listener(started.clone(), finish) => {}
            () = started.opened() => {}
        }
    }
    let one_slot = ExecutorConfig::tokio().concurrency_limit(1);
    let (runtime, finish) =
        (builder().executor("tokio", one_slot).enable().unwrap(), Gate::default());
    impatient(Some(finish.clone())).await.unwrap();
    runtime.executor("tokio").unwrap().set_concurrency_limit(2).unwrap();
    impatient(None).await.unwrap();
    finish.open();
}
