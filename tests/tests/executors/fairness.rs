//! Tokio's other tasks get their turn, and so does every call that waits.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use async_exec_runtime::{ExecutorConfig, Rejection, TaskHandle, async_task, builder};
use async_exec_tests::{Gate, PATIENCE, Record, bounded_kinds, until};
use futures::StreamExt;

use crate::start;

/// Tokio wakes a task that has yielded when it looks at its timers and sockets, as it does after
/// every 61 tasks that it has polled.
#[tokio::test]
async fn a_backlog_lets_tokio_look_at_its_timers_as_often_as_spawned_tasks_do() {
    let ((_runtime, executor), done) =
        (start(ExecutorConfig::tokio()), Arc::new(AtomicUsize::new(0)));
    for done in std::iter::repeat_n(done.clone(), 9000) {
        executor.spawn(async move { done.fetch_add(1, SeqCst) });
    }
    let beats = tokio::spawn(async move {
        let mut beats = vec![0];
        while beats.last() != Some(&9000) {
            tokio::task::yield_now().await;
            beats.push(done.load(SeqCst));
        }
        beats
    });
    let longest = beats.await.unwrap().windows(2).map(|pair| pair[1] - pair[0]).max().unwrap();
    assert!(longest <= 2 * 61, "{longest} tasks between two beats");
}

#[async_task(concurrency_limit = 1)]
async fn one_at_a_time(number: usize, gate: Gate, started: Record<usize>) {
    started.push(number);
    gate.opened().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn waiting_for_a_child_buys_no_place_in_line() {
    const OUTSIDE: usize = usize::MAX;
    let no_queue = ExecutorConfig::tokio().concurrency_limit(2).queue_capacity(0);
    let one_slot = ExecutorConfig::tokio().concurrency_limit(1);
    for config in [ExecutorConfig::tokio(), one_slot, no_queue.rejection(Rejection::Wait)] {
        let runtime = builder().executor("tokio", config).enable().unwrap();
        let (gate, started) = (Gate::default(), Record::default());
        let (held, writer) = (gate.clone(), started.clone());
        let calls = futures::stream::iter(0..1000)
            .map(move |number| one_at_a_time(number, held.clone(), writer.clone()));
        let parent = runtime.executor("tokio").unwrap().spawn(calls.buffer_unordered(8).count());
        until(|| started.count() == 1).await;
        let outside = tokio::spawn(one_at_a_time(OUTSIDE, gate.clone(), started.clone()));
        gate.open();
        assert_eq!(parent.await.unwrap(), 1000);
        outside.await.unwrap().unwrap();
        let place = started.all().iter().position(|&number| number == OUTSIDE).unwrap();
        assert!(place <= 8, "it waited for {place}");
        runtime.shutdown().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn parents_in_line_for_one_limit_are_polled_a_few_times_each() {
    let runtime = builder().enable().unwrap();
    let (tokio, gate) = (runtime.executor("tokio").unwrap(), Gate::default());
    let parents = Vec::from_iter((0..1000).map(|number| {
        let gate = gate.clone();
        tokio.spawn(async move {
            let (mut child, mut polls) = (one_at_a_time(number, gate, Record::default()), 0);
            let counted = poll_fn(|cx| {
                polls += 1;
                Pin::new(&mut child).poll(cx)
            });
            counted.await.unwrap();
            polls
        })
    }));
    until(|| tokio.stats().queued == 999).await;
    gate.open();
    let polls = futures::future::try_join_all(parents).await.unwrap();
    assert!(polls.iter().all(|&polls| polls <= 4), "{:?}", polls.iter().max());
}

#[tokio::test(flavor = "multi_thread")]
async fn very_many_waiting_and_running_tasks_are_cancelled_in_any_order() {
    let config = ExecutorConfig::tokio().concurrency_limit(30_000).unbounded_queue();
    let runtime = builder().executor("tokio", config).enable().unwrap();
    let tokio = runtime.executor("tokio").unwrap();
    let mut handles = Vec::from_iter((0..100_000).map(|number| match number % 3 {
        0 => one_at_a_time(number, Gate::default(), Record::default()),
        _ => tokio.spawn(std::future::pending()),
    }));
    fastrand::Rng::with_seed(1).shuffle(&mut handles);
    handles.iter().for_each(TaskHandle::cancel);
    assert!(runtime.shutdown().await.is_clean());
    assert_eq!(tokio.stats().cancelled, 100_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_waiter_that_its_limit_holds_back_holds_up_no_other() {
    let config = ExecutorConfig::tokio().concurrency_limit(2).queue_capacity(0);
    let runtime = builder().executor("tokio", config.rejection(Rejection::Wait)).enable().unwrap();
    let (tokio, [first, second]) =
        (runtime.executor("tokio").unwrap(), [(); 2].map(|()| Gate::default()));
    one_at_a_time(1, first.clone(), Record::default());
    tokio.spawn(second.clone().opened());
    let (held_back, other) =
        (one_at_a_time(2, first.clone(), Record::default()), tokio.spawn(async {}));
    assert_eq!(tokio.stats().waiting, 2);
    second.open();
    let went_on = tokio::time::timeout(PATIENCE, other).await;
    first.open();
    went_on.unwrap().unwrap();
    held_back.await.unwrap();
}

async fn read_a_channel_that_is_always_ready(started: Gate) {
    let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
    started.open();
    let began = std::time::Instant::now();
    while began.elapsed() < PATIENCE {
        sender.send(()).unwrap();
        receiver.recv().await;
    }
    panic!("nothing stopped it");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_body_that_never_has_to_wait_can_be_stopped_on_every_kind() {
    #[async_task(timeout = "10ms")]
    async fn spins() {
        read_a_channel_that_is_always_ready(Gate::default()).await;
    }
    for config in bounded_kinds(1, 1).into_iter().chain([ExecutorConfig::inline()]) {
        let is_inline = format!("{config:?}") == "inline";
        let runtime = builder().executor("tokio", config).enable().unwrap();
        assert!(spins().await.unwrap_err().is_timeout());
        if !is_inline {
            let (tokio, started) = (runtime.executor("tokio").unwrap(), Gate::default());
            let handle = tokio.spawn(read_a_channel_that_is_always_ready(started.clone()));
            started.opened().await;
            handle.cancel();
            assert!(handle.await.unwrap_err().is_cancelled());
        }
        runtime.shutdown().await;
    }
}

#[test]
fn an_async_body_on_a_thread_of_ours_may_still_block() {
    let (_runtime, pool) = start(ExecutorConfig::thread_pool());
    let nap = async { tokio::time::sleep(Duration::ZERO).await };
    let blocks = pool.spawn(async { tokio::runtime::Handle::current().block_on(nap) });
    assert!(blocks.blocking_join().is_ok());
}
