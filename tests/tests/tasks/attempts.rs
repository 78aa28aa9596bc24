//! Timeouts and retries.

use std::time::Duration;

use async_exec_runtime::chrono::DateTime;
use async_exec_runtime::{
    Builder, ExecutorConfig, TestKit, async_task, builder, current_task, should_stop,
};
use async_exec_tests::{Gate, Record, assert_mentions, eventually, recording, until};
use tokio::time::Instant;

fn paused(builder: Builder) -> TestKit {
    TestKit::start(builder, DateTime::UNIX_EPOCH).unwrap()
}

fn attempt() -> u32 {
    current_task().unwrap().attempt()
}

fn gaps(times: &Record<Instant>) -> Vec<u128> {
    times.all().windows(2).map(|pair| (pair[1] - pair[0]).as_millis()).collect()
}

#[async_task(
    retries = "${flaky.retries:4}",
    retry_delay = "1s",
    retry_multiplier = 2,
    retry_max_delay = "5s",
    retry_jitter = "${flaky.jitter:0}",
    retry_if = |error: &String| error != "fatal"
)]
async fn flaky(error: &str, good_attempt: u32, times: Record<Instant>) -> Result<u32, String> {
    times.push(Instant::now());
    if attempt() == good_attempt { Ok(attempt()) } else { Err(error.to_owned()) }
}

#[tokio::test(start_paused = true)]
async fn the_back_off_grows_to_its_cap_and_only_the_last_failure_is_reported() {
    let (builder, failures) = recording();
    let (kit, times) = (paused(builder), Record::default());
    flaky("down", 0, times.clone());
    kit.advance(Duration::from_secs(60)).await;
    assert_eq!(gaps(&times), [1000, 2000, 4000, 5000]);
    assert_eq!(failures.count(), 1);
    assert_mentions!(failures.all()[0], "`flaky`", "failed: down", "(attempt 5)");
}

#[tokio::test(start_paused = true)]
async fn retries_end_with_a_success_or_a_fatal_error() {
    let (_kit, times) = (paused(builder()), Record::default());
    assert_eq!(flaky("down", 3, Record::default()).await.unwrap(), Ok(3));
    assert_eq!(flaky("fatal", 3, times.clone()).await.unwrap(), Err("fatal".into()));
    assert_eq!(times.count(), 1);
}

#[tokio::test(start_paused = true)]
async fn jitter_adds_up_to_its_length_and_placeholders_read_settings() {
    let _kit = paused(builder().property("flaky.retries", 1).property("flaky.jitter", "500ms"));
    let mut waits = Vec::new();
    for _ in 0..30 {
        let times = Record::default();
        flaky("down", 0, times.clone()).await.unwrap().unwrap_err();
        waits.extend(gaps(&times));
    }
    assert_eq!(waits.len(), 30);
    assert!(waits.iter().all(|wait| (1000..=1501).contains(wait)), "{waits:?}");
    assert!(waits.iter().any(|wait| *wait != waits[0]));
}

#[tokio::test(start_paused = true)]
async fn a_timeout_limits_each_attempt_and_a_panic_is_not_retried() {
    #[async_task(timeout = "2s", retries = 2, retry_delay = "1s")]
    async fn slow(panics: bool, times: Record<Instant>) {
        times.push(Instant::now());
        assert!(!panics);
        tokio::time::sleep(Duration::from_secs(3)).await;
    }
    let (_kit, times) = (paused(builder()), Record::default());
    let error = slow(false, times.clone()).await.unwrap_err();
    assert!(error.is_timeout());
    assert_mentions!(error, "`slow`", "timed out after 2s");
    assert_eq!(gaps(&times), [3000, 3000]);
    assert!(slow(true, times.clone()).await.unwrap_err().is_panic());
    assert_eq!(times.count(), 4);
}

#[tokio::test]
async fn a_plain_function_that_times_out_frees_its_handle_and_is_told_to_stop() {
    #[async_task(timeout = "10ms")]
    fn stuck(gate: Gate, told: Record<bool>) {
        gate.wait();
        told.push(should_stop());
    }
    let (builder, failures) = recording();
    let runtime = builder.enable().unwrap();
    let (gate, told, pool) = (Gate::default(), Record::default(), runtime.executor("blocking"));
    assert!(stuck(gate.clone(), told.clone()).await.unwrap_err().is_timeout());
    assert_eq!(pool.as_ref().unwrap().stats().active, 1, "it keeps its slot while it runs");
    gate.open();
    runtime.shutdown().await;
    assert_eq!((told.all(), failures.count(), pool.unwrap().stats().failed), (vec![true], 0, 1));
}

#[tokio::test]
async fn the_handler_hears_once_of_a_timeout_while_the_body_is_still_stuck() {
    #[async_task(timeout = "10ms", report_args)]
    fn stuck(order: u8, gate: Gate) {
        gate.wait();
        let _ = order;
    }
    let (builder, failures) = recording();
    let (runtime, gate) = (builder.enable().unwrap(), Gate::default());
    let kept = stuck(1, gate.clone());
    stuck(2, gate.clone());
    until(|| failures.count() == 1).await;
    drop(kept);
    until(|| failures.count() == 2).await;
    gate.open();
    runtime.shutdown().await;
    let [dropped_before, dropped_after] = failures.all().try_into().unwrap();
    assert_mentions!(dropped_before, "timed out", "order = 2");
    assert_mentions!(dropped_after, "timed out", "order = 1");
}

#[tokio::test]
async fn a_task_between_attempts_holds_no_thread_but_counts_against_the_bound() {
    #[async_task(retries = 1, retry_delay = "1h")]
    fn failing(tries: Record<()>) -> Result<(), &'static str> {
        tries.push(());
        Err("down")
    }
    let config = ExecutorConfig::thread_pool().core_size(1).queue_capacity(2);
    let runtime = builder().executor("blocking", config).enable().unwrap();
    let (pool, tries) = (runtime.executor("blocking").unwrap(), Record::default());
    let mut resting = Vec::new();
    for count in 1..=3 {
        assert_eq!(pool.submit(|| 7).await.unwrap(), 7);
        resting.push(failing(tries.clone()));
        eventually(|| tries.count() == count && pool.stats().active == 0);
        assert_eq!(pool.stats().queued, count);
    }
    assert!(failing(tries.clone()).await.unwrap_err().is_rejected());
    for handle in resting {
        handle.cancel();
        assert!(handle.await.unwrap_err().is_cancelled());
    }
    until(|| pool.stats().queued == 0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn methods_retry_on_real_threads() {
    #[derive(Clone)]
    struct Client(u32);
    impl Client {
        #[async_task(retries = 3, retry_delay = "1ms")]
        fn fetch(self, path: &str) -> Result<String, ()> {
            if attempt() < self.0 { Err(()) } else { Ok(format!("{path} {}", attempt())) }
        }
    }
    let _runtime = builder().enable().unwrap();
    assert_eq!(Client(4).fetch("/a").await.unwrap().unwrap(), "/a 4");
}
