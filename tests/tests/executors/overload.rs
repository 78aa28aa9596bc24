use std::sync::Mutex;
use std::time::Duration;

use async_exec_runtime::{ExecutorConfig, Rejection, builder};
use async_exec_tests::{
    Gate, Record, assert_mentions, bounded_kinds, eventually, recording, subscriber, until,
};
use futures::FutureExt;

use crate::{blocked, start, start_with, thread_name};

fn one_slot(rejection: Rejection) -> ExecutorConfig {
    ExecutorConfig::thread_pool().core_size(1).queue_capacity(0).rejection(rejection)
}

#[test]
fn only_unexpected_rejections_reach_the_handler() {
    use Rejection::{Abort, Discard, DiscardOldest};
    for (policy, reported, survivor) in [(Abort, 1, 1), (Discard, 0, 1), (DiscardOldest, 0, 3)] {
        for config in bounded_kinds(1, 1) {
            let (builder, failures) = recording();
            let (runtime, executor) = start_with(builder, config.rejection(policy));
            let gate = Gate::default();
            blocked(&executor, &gate);
            let [first, dropped, last] = [1, 2, 3].map(|number| executor.submit(move || number));
            drop(dropped);
            gate.open();
            let [first, last] = [first, last].map(|handle| handle.blocking_join());
            assert!(first.as_ref().err().or(last.as_ref().err()).unwrap().is_rejected());
            assert_eq!(first.or(last).unwrap(), survivor);
            runtime.shutdown_blocking();
            assert_eq!((failures.count(), executor.stats().rejected), (reported, 2));
        }
    }
}

#[test]
fn overload_cannot_flood_the_log() {
    let ((_runtime, pool), gate) = (start(one_slot(Rejection::Abort)), Gate::default());
    let ((subscriber, lines), began) = (subscriber(), std::time::Instant::now());
    tracing::subscriber::with_default(subscriber, || {
        (0..5000).for_each(|_| drop(blocked(&pool, &gate)));
    });
    gate.open();
    assert!(lines.count() as u64 <= 1 + began.elapsed().as_secs());
    assert_mentions!(lines.all()[0], "executor `tested` was rejected");
}

#[test]
fn a_custom_handler_decides_about_each_call() {
    let (kept, turn) = (std::sync::Arc::new(Mutex::new(None)), Mutex::new(0..));
    let keeper = kept.clone();
    let config = one_slot(Rejection::Abort).on_rejected(move |task| {
        let turn = turn.lock().unwrap().next().unwrap();
        match turn {
            0 => task.run(),
            1 => task.discard(),
            2 => panic!("a faulty handler"),
            _ => *keeper.lock().unwrap() = Some(task),
        }
    });
    let ((_runtime, pool), gate) = (start(config), Gate::default());
    blocked(&pool, &gate);
    assert_eq!(pool.submit(thread_name).blocking_join().unwrap(), thread_name());
    assert!(pool.submit(|| ()).accepted().unwrap_err().is_rejected());
    assert!(pool.submit(|| ()).accepted().unwrap_err().is_rejected());
    let later = pool.submit(|| 4).accepted().unwrap();
    kept.lock().unwrap().take().unwrap().run();
    assert_eq!(later.blocking_join().unwrap(), 4);
    gate.open();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn caller_runs_holds_up_no_other_task_of_its_worker() {
    let ((_runtime, pool), gate) = (start(one_slot(Rejection::CallerRuns)), Gate::default());
    blocked(&pool, &gate);
    let caller = tokio::spawn(async move {
        let opener = gate.clone();
        tokio::spawn(async move { opener.open() });
        let in_caller = pool.spawn(async move { (gate.opened().await, thread_name()).1 });
        in_caller.now_or_never().expect("it ran during the call").unwrap() == thread_name()
    });
    assert!(caller.await.unwrap());
}

async fn caller_runs_where_the_thread_cannot_step_aside() {
    let ((runtime, pool), gate) = (start(one_slot(Rejection::CallerRuns)), Gate::default());
    blocked(&pool, &gate);
    assert_eq!(pool.submit(thread_name).await.unwrap(), thread_name());
    let error = pool.spawn(async {}).await.unwrap_err();
    assert!(error.is_rejected());
    assert_mentions!(error, "`LocalSet`");
    gate.open();
    runtime.shutdown().await;
}

#[tokio::test]
async fn caller_runs_on_a_current_thread_runtime() {
    caller_runs_where_the_thread_cannot_step_aside().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn caller_runs_in_a_local_set() {
    let local = tokio::task::LocalSet::new();
    let task = local.spawn_local(caller_runs_where_the_thread_cannot_step_aside());
    local.run_until(task).await.unwrap();
}

#[test]
fn waiting_blocks_plain_threads_and_admits_them_in_order() {
    for config in bounded_kinds(1, 0) {
        let (runtime, executor) = start(config.rejection(Rejection::Wait));
        let (gate, order) = (Gate::default(), Record::default());
        blocked(&executor, &gate);
        std::thread::scope(|scope| {
            for number in 1..=3 {
                let (executor, order) = (&executor, order.clone());
                let caller = scope.spawn(move || executor.submit(move || order.push(number)));
                eventually(|| executor.stats().waiting == number);
                assert!(!caller.is_finished());
            }
            gate.open();
        });
        runtime.shutdown_blocking();
        assert_eq!(order.all(), [1, 2, 3]);
    }
}

#[tokio::test]
async fn waiting_suspends_an_async_caller() {
    let ((_runtime, pool), gate) = (start(one_slot(Rejection::Wait)), Gate::default());
    blocked(&pool, &gate);
    let awaited = tokio::spawn(pool.submit(|| 1));
    let admitted = tokio::spawn(pool.submit(|| 2).admitted());
    assert!(pool.submit(|| 3).now_or_never().is_none(), "this caller gives up");
    assert!(pool.submit(|| 4).accepted().unwrap_err().is_rejected(), "this one cannot block");
    until(|| pool.stats().waiting == 2).await;
    gate.open();
    assert_eq!(awaited.await.unwrap().unwrap(), 1);
    assert_eq!(admitted.await.unwrap().unwrap().await.unwrap(), 2);
    assert_eq!((pool.stats().completed, pool.stats().rejected), (3, 2));
}

#[tokio::test]
async fn a_blocking_thread_of_a_current_thread_runtime_can_wait() {
    let ((_runtime, pool), gate) = (start(one_slot(Rejection::Wait)), Gate::default());
    blocked(&pool, &gate);
    let caller = pool.clone();
    let caller = tokio::task::spawn_blocking(move || caller.submit(|| 1).accepted());
    until(|| pool.stats().waiting == 1).await;
    gate.open();
    assert_eq!(caller.await.unwrap().unwrap().await.unwrap(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn fire_and_forget_calls_wait_too_and_none_is_lost() {
    let (runtime, pool) = start(one_slot(Rejection::Wait));
    for _ in 0..500 {
        pool.spawn(tokio::task::yield_now());
        assert_eq!(pool.stats().waiting, 0);
    }
    runtime.shutdown().await;
    assert_eq!(pool.stats().completed, 500);
}

#[tokio::test]
async fn waiting_has_a_time_limit() {
    let policy = Rejection::WaitFor(Duration::from_millis(5));
    let ((_runtime, pool), gate) = (start(one_slot(policy)), Gate::default());
    blocked(&pool, &gate);
    let on_a_thread = pool.clone();
    let blocking = std::thread::spawn(move || on_a_thread.submit(|| ()).accepted());
    assert_mentions!(blocking.join().unwrap().unwrap_err(), "stayed full for too long");
    assert!(pool.submit(|| ()).await.unwrap_err().is_rejected());
    gate.open();
}

#[test]
fn an_unbounded_queue_that_makes_max_size_meaningless_warns() {
    let (subscriber, lines) = subscriber();
    let config = ExecutorConfig::thread_pool().core_size(2).max_size(6).unbounded_queue();
    let enable = || builder().executor("endless", config).enable().unwrap();
    let runtime = tracing::subscriber::with_default(subscriber, enable);
    assert_eq!(runtime.executor("endless").unwrap().stats().queue_capacity, None);
    assert_mentions!(lines.all().concat(), "`endless`: its queue is unbounded", "`max_size` of 6");
}
