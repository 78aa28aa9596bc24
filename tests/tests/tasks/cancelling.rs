use async_exec_runtime::{ExecutorConfig, async_task, builder, should_stop};
use async_exec_tests::{Gate, Record, eventually, recording, until};

#[async_task]
fn note(gate: Gate, ran: Record<u8>, number: u8) -> u8 {
    ran.push(number);
    gate.wait();
    number
}

#[tokio::test]
async fn a_queued_task_never_starts_and_frees_its_place_at_once() {
    let (builder, failures) = recording();
    let config = ExecutorConfig::thread_pool().core_size(1).queue_capacity(1);
    let runtime = builder.executor("blocking", config).enable().unwrap();
    let (gate, ran) = (Gate::default(), Record::default());
    let [first, second] = [1, 2].map(|number| note(gate.clone(), ran.clone(), number));
    second.cancel();
    assert!(second.await.unwrap_err().is_cancelled());
    let third = note(gate.clone(), ran.clone(), 3);
    gate.open();
    assert_eq!(third.await.unwrap(), 3);
    first.cancel();
    assert_eq!(first.await.unwrap(), 1, "a finished task keeps its result");
    runtime.shutdown().await;
    assert_eq!((ran.all(), failures.count()), (vec![1, 3], 0));
}

#[tokio::test]
async fn a_running_async_task_is_dropped() {
    #[async_task]
    async fn endless(started: Gate, _alive: tokio::sync::oneshot::Sender<()>) {
        started.open();
        std::future::pending::<()>().await;
    }
    let runtime = builder().enable().unwrap();
    let (started, (alive, dropped)) = (Gate::default(), tokio::sync::oneshot::channel());
    let handle = endless(started.clone(), alive);
    started.opened().await;
    handle.cancel();
    assert!(handle.await.unwrap_err().is_cancelled());
    assert!(dropped.await.is_err());
    assert_eq!(runtime.executor("tokio").unwrap().stats().cancelled, 1);
}

#[tokio::test]
async fn a_running_plain_function_is_asked_to_stop_and_the_next_is_not() {
    #[async_task]
    fn cooperative(started: Gate) {
        assert!(!should_stop());
        started.open();
        eventually(should_stop);
    }
    let config = ExecutorConfig::thread_pool().core_size(1);
    let runtime = builder().executor("blocking", config).enable().unwrap();
    let (started, pool) = (Gate::default(), runtime.executor("blocking").unwrap());
    let handle = cooperative(started.clone());
    started.opened().await;
    handle.cancel();
    assert!(handle.await.unwrap_err().is_cancelled());
    until(|| pool.stats().cancelled == 1).await;
    assert!(!pool.submit(should_stop).await.unwrap());
}
