//! Chains of handles that lead from one executor to another, and back.

use async_exec_runtime::{ExecutorConfig, TaskExecutor, async_task, builder};
use async_exec_tests::{Gate, Gauge, PATIENCE, Record, until};
use tokio::time::timeout;

#[async_task]
fn plain(depth: u32, at_work: Gauge) -> u32 {
    drop((at_work.enter(), std::thread::yield_now()));
    if depth == 0 { 0 } else { 1 + between(depth - 1, at_work).blocking_join().unwrap() }
}

#[async_task]
async fn between(depth: u32, at_work: Gauge) -> u32 {
    plain(depth, at_work).await.unwrap()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn plain_tasks_that_wait_for_plain_ones_by_way_of_tokio_all_finish() {
    let (_runtime, at_work) = (builder().enable().unwrap(), Gauge::default());
    for parent in Vec::from_iter((0..80).map(|_| plain(3, at_work.clone()))) {
        assert_eq!(timeout(PATIENCE, parent).await.unwrap().unwrap(), 3);
    }
    assert!(at_work.most() <= 8);
}

fn two_of_one_slot() -> (async_exec_runtime::AsyncExec, [TaskExecutor; 2]) {
    let one = || ExecutorConfig::tokio().concurrency_limit(1);
    let runtime = builder().executor("a", one()).executor("b", one()).enable().unwrap();
    let executors = ["a", "b"].map(|name| runtime.executor(name).unwrap());
    (runtime, executors)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn two_full_executors_that_wait_for_each_other_both_go_on() {
    let (_runtime, [a, b]) = two_of_one_slot();
    let both = std::sync::Arc::new(tokio::sync::Barrier::new(2));
    let parents = [(&a, b.clone()), (&b, a.clone())].map(|(own, other)| {
        let both = both.clone();
        own.spawn(async move {
            both.wait().await;
            other.spawn(async { 7 }).await.unwrap()
        })
    });
    for parent in parents {
        assert_eq!(timeout(PATIENCE, parent).await.unwrap().unwrap(), 7);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_task_that_waits_for_work_elsewhere_lets_no_stranger_into_its_slot() {
    let (runtime, [a, b]) = two_of_one_slot();
    let (events, gate) = (Record::default(), Gate::default());
    let (said, opened, other) = (events.clone(), gate.clone().opened(), b.clone());
    let first = a.spawn(async move {
        other.spawn(opened).await.unwrap();
        said.push("first");
    });
    let (said, own) = (events.clone(), a.clone());
    let stranger = runtime.executor("tokio").unwrap().spawn(async move {
        own.spawn(async move { said.push("stranger") }).await.unwrap();
    });
    until(|| a.stats().queued == 1 && b.stats().active == 1).await;
    // This chain is longer than its pool, so it ends only once the instance has looked for loans.
    plain(10, Gauge::default()).await.unwrap();
    gate.open();
    first.await.and(stranger.await).unwrap();
    assert_eq!(events.all(), ["first", "stranger"]);
}
