//! What reaches the error handler, and how often.

use std::io;

use anyhow::Context;
use async_exec_runtime::{ExecutorConfig, async_task, builder};
use async_exec_tests::{Gate, Record, assert_mentions, recording, until};

#[async_task]
fn give<E: Send + 'static>(result: Result<(), E>) -> Result<(), E> {
    result
}

#[async_task]
async fn explode(gate: Gate) {
    gate.opened().await;
    panic!("boom");
}

#[tokio::test]
async fn a_failure_goes_to_its_handle_or_else_to_the_handler_once() {
    let (builder, failures) = recording();
    let runtime = builder.enable().unwrap();
    let (gate, tokio) = (Gate::default(), runtime.executor("tokio").unwrap());
    let [awaited, dropped_late] = [(); 2].map(|()| explode(gate.clone()));
    explode(gate.clone());
    gate.open();
    let error = awaited.await.unwrap_err();
    assert!(error.is_panic());
    assert_mentions!(error, "`explode`", "failures.rs:", "executor `tokio`", "panicked: boom");
    until(|| tokio.stats().failed == 3).await;
    assert_eq!(failures.count(), 1);
    drop(dropped_late);
    assert_eq!(give(Err(1)).await.unwrap(), Err(1));
    assert_eq!(runtime.executor("blocking").unwrap().stats().failed, 1);
    assert_eq!((failures.count(), runtime.recent_failures().len()), (2, 2));
}

#[tokio::test]
async fn the_handler_gets_the_error_itself_and_opted_in_arguments() {
    #[async_task(report_args)]
    async fn upload(id: u8, path: &str) -> io::Result<()> {
        Err(io::Error::new(io::ErrorKind::NotFound, format!("{id} {path}")))
    }
    let line = line!() - 4;
    let seen = Record::default();
    let writer = seen.clone();
    let builder = builder().on_error(move |failure| {
        writer.push((
            format!("{} {} {}", failure.name(), failure.executor(), failure.attempt()),
            failure.location().line(),
            failure.arguments().map(str::to_owned),
            failure.downcast_ref::<io::Error>().map(io::Error::kind),
            failure.task_error().is_some(),
        ));
    });
    let runtime = builder.enable().unwrap();
    upload(1, "a");
    runtime.shutdown().await;
    let (arguments, kind) = (Some("id = 1, path = \"a\"".into()), Some(io::ErrorKind::NotFound));
    assert_eq!(seen.all(), [("upload tokio 1".into(), line, arguments, kind, false)]);
}

#[tokio::test]
async fn every_type_of_error_is_described() {
    #[derive(Debug)]
    struct OnlyDebug;
    #[async_task]
    fn chained() -> anyhow::Result<()> {
        Err(io::Error::other("cause")).context("effect")
    }
    #[async_task]
    fn debug() -> Result<(), OnlyDebug> {
        Err(OnlyDebug)
    }
    #[async_task]
    fn not_a_result() -> Option<()> {
        None
    }
    let (builder, failures) = recording();
    let runtime = builder.executor("blocking", ExecutorConfig::inline()).enable().unwrap();
    chained();
    debug();
    give(Err(1u8));
    give::<u8>(Ok(()));
    not_a_result();
    runtime.shutdown().await;
    let [chained, debug, unbounded] = failures.all().try_into().unwrap();
    assert_mentions!(chained, "effect: cause");
    assert_mentions!(debug, "OnlyDebug");
    assert_mentions!(unbounded, "an error of type `u8`");
}

#[tokio::test]
async fn panicking_handlers_destructors_and_payloads_harm_no_worker() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("in a destructor");
        }
    }
    let config = ExecutorConfig::thread_pool().core_size(1).queue_capacity(5);
    let builder = builder().executor("blocking", config).on_error(|_| panic!("in the handler"));
    let runtime = builder.enable().unwrap();
    let (pool, gate) = (runtime.executor("blocking").unwrap(), Gate::default());
    let held = gate.clone();
    let worker = pool.submit(move || (held.wait(), std::thread::current().id()).1);
    pool.submit(|| Bomb);
    pool.submit(|| std::panic::panic_any(Bomb));
    give(Err(Bomb));
    let bomb = Bomb;
    pool.submit(move || drop(bomb)).cancel();
    pool.submit(|| ());
    let last = pool.submit(|| std::thread::current().id());
    let bomb = Bomb;
    assert!(pool.submit(move || drop(bomb)).await.unwrap_err().is_rejected());
    gate.open();
    assert_eq!(worker.await.unwrap(), last.await.unwrap());
}

#[tokio::test]
async fn a_handler_whose_own_call_is_rejected_is_not_entered_again() {
    let entered = Record::default();
    let writer = entered.clone();
    let config = ExecutorConfig::tokio().concurrency_limit(1).queue_capacity(0);
    let builder = builder().executor("tokio", config).on_error(move |failure| {
        writer.push(failure.task_error().unwrap().is_rejected());
        explode(Gate::default());
    });
    let (runtime, gate) = (builder.enable().unwrap(), Gate::default());
    runtime.executor("tokio").unwrap().spawn(gate.clone().opened());
    explode(Gate::default());
    gate.open();
    runtime.shutdown().await;
    assert_eq!(entered.all(), [true]);
}
