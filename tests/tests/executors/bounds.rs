//! Bounds hold when parents give up on their children. The timeouts and the sleeps are the load;
//! no assertion depends on how they fall.

use std::time::Duration;

use async_exec_runtime::{
    ExecutorConfig, Rejection, TaskExecutor, TaskHandle, async_task, builder,
};
use async_exec_tests::{Gate, Gauge, Record, bounded_kinds, eventually};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::{sleep, timeout};

use crate::{blocked, start, thread_name};

async fn work(gauge: &Gauge, millis: u64) {
    let _inside = gauge.enter();
    sleep(Duration::from_millis(millis)).await;
}

#[derive(Clone, Copy)]
enum GivesUp {
    DroppingTheHandle,
    KeepingTheHandle,
    KeepingAStream,
}

/// The call that leads back comes either before the parent gives up, or while it works on.
#[async_task(concurrency_limit = 1)]
async fn limited(gauge: Gauge, gives_up: Option<(GivesUp, u64)>) {
    let Some((gives_up, delay)) = gives_up else { return work(&gauge, 20).await };
    let (patience, mut child) = (Duration::from_millis(5), calls_back(gauge.clone(), delay));
    let mut stream = FuturesUnordered::new();
    match gives_up {
        GivesUp::DroppingTheHandle => drop(timeout(patience, child).await),
        GivesUp::KeepingTheHandle => drop(timeout(patience, &mut child).await),
        GivesUp::KeepingAStream => {
            stream.push(child);
            drop(timeout(patience, stream.next()).await);
        }
    }
    work(&gauge, 10).await;
}

#[async_task]
async fn calls_back(gauge: Gauge, delay: u64) {
    sleep(Duration::from_millis(delay)).await;
    limited(gauge, None).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_limit_is_exact_when_a_parent_gives_up_on_a_call_that_leads_back_to_it() {
    use GivesUp::{DroppingTheHandle, KeepingAStream, KeepingTheHandle};
    for gives_up in [DroppingTheHandle, KeepingTheHandle, KeepingAStream] {
        let (runtime, gauge) = (builder().enable().unwrap(), Gauge::default());
        (0..20).for_each(|delay| drop(limited(gauge.clone(), Some((gives_up, delay)))));
        let tokio = runtime.executor("tokio").unwrap();
        assert!(runtime.shutdown().await.is_clean());
        assert_eq!((gauge.most(), tokio.stats().completed), (1, 60));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_parent_keeps_its_permit_while_it_waits_for_an_unrelated_call() {
    #[async_task(concurrency_limit = 1)]
    async fn exclusive(gauge: Gauge, executor: TaskExecutor) {
        let _inside = gauge.enter();
        executor.spawn(tokio::task::yield_now()).await.unwrap();
    }
    let (runtime, gauge) = (builder().enable().unwrap(), Gauge::default());
    let tokio = runtime.executor("tokio").unwrap();
    for (gauge, own) in std::iter::repeat_n((gauge.clone(), tokio.clone()), 200) {
        tokio.spawn(async move { exclusive(gauge, own).await });
    }
    assert!(runtime.shutdown().await.is_clean());
    assert_eq!((gauge.most(), tokio.stats().completed), (1, 600));
}

fn impatient(executor: TaskExecutor, gauge: Gauge, depth: u32) -> TaskHandle<()> {
    executor.clone().spawn(async move {
        for _ in 0..if depth > 0 { 2 } else { 0 } {
            let child = impatient(executor.clone(), gauge.clone(), depth - 1);
            drop(timeout(Duration::from_millis(2), child).await);
        }
        work(&gauge, 4).await;
    })
}

#[test]
fn parents_that_give_up_put_one_more_task_to_work_in_a_slot_and_never_two() {
    for config in bounded_kinds(1, 1000) {
        let ((runtime, executor), gauge) = (start(config), Gauge::default());
        (0..4).for_each(|_| drop(impatient(executor.clone(), gauge.clone(), 3)));
        assert!(runtime.shutdown_blocking().is_clean());
        assert_eq!(executor.stats().completed, 60);
        assert!(gauge.most() <= 2, "{} at work", gauge.most());
    }
}

fn calls_itself(executor: TaskExecutor, threads: Record<String>, left: u32) {
    executor.clone().submit(move || {
        threads.push(thread_name());
        if left > 1 {
            calls_itself(executor, threads, left - 1);
        }
    });
}

#[test]
fn a_task_that_calls_itself_under_wait_starts_no_thread_beyond_the_bound() {
    let config = ExecutorConfig::thread_pool().core_size(1).queue_capacity(0);
    let ((runtime, pool), threads) = (start(config.rejection(Rejection::Wait)), Record::default());
    calls_itself(pool, threads.clone(), 20_000);
    assert!(runtime.shutdown_blocking().is_clean());
    assert!(threads.all() == vec!["tested-1"; 20_000]);
}

#[test]
fn under_wait_any_other_child_of_a_full_executor_runs_during_the_call() {
    for config in bounded_kinds(1, 0) {
        let ((_runtime, executor), order) =
            (start(config.rejection(Rejection::Wait)), Record::default());
        let (own, log) = (executor.clone(), order.clone());
        let parent = executor.submit(move || {
            for number in [1, 3] {
                let child_log = log.clone();
                own.submit(move || child_log.push(number));
                log.push(number + 1);
            }
        });
        parent.blocking_join().unwrap();
        assert_eq!(order.all(), [1, 2, 3, 4]);
    }
}

#[test]
fn calls_queue_for_the_workers_there_are_when_an_adapter_has_no_more() {
    let asked = Record::default();
    let asking = asked.clone();
    let adapter = ExecutorConfig::adapter(move |work| {
        asking.push(());
        if asking.count() <= 2 {
            std::thread::spawn(work);
        }
    });
    let ((_runtime, executor), gate) = (start(adapter.concurrency_limit(50)), Gate::default());
    let began = std::time::Instant::now();
    let calls = [(); 100].map(|()| blocked(&executor, &gate));
    gate.open();
    assert!(calls.into_iter().all(|call| call.blocking_join().is_ok()));
    assert!(asked.count() as u128 <= 3 + 50 * (began.elapsed().as_millis() / 100));
}

#[test]
fn a_trickle_of_calls_keeps_no_thread_beyond_the_core_alive() {
    let config = ExecutorConfig::thread_pool().core_size(1).max_size(5).queue_capacity(0);
    let (_runtime, pool) = start(config.keep_alive(Duration::from_millis(50)));
    let gate = Gate::default();
    (0..5).for_each(|_| drop(blocked(&pool, &gate)));
    gate.open();
    eventually(|| pool.stats().active == 0);
    eventually(|| {
        // As the scheduler does whenever a job comes or goes.
        pool.resize(0, 5).and(pool.resize(1, 5)).unwrap();
        pool.stats().pool_size <= 1
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn an_error_handler_can_wait_for_a_call_to_the_pool_that_it_runs_on() {
    #[async_task]
    fn fails(started: Gate, gate: Gate) -> Result<(), ()> {
        started.open();
        gate.wait();
        Err(())
    }
    #[async_task]
    fn alert() {}
    let (started, gate, handled) = (Gate::default(), Gate::default(), Record::default());
    let writer = handled.clone();
    let builder = builder().on_error(move |_| writer.push(alert().blocking_join().is_ok()));
    let pool = ExecutorConfig::thread_pool().core_size(1);
    let _runtime = builder.executor("blocking", pool).enable().unwrap();
    let handle = fails(started.clone(), gate.clone());
    started.wait();
    drop(handle);
    gate.open();
    assert_eq!(handled.wait_for(1), [true]);
}
