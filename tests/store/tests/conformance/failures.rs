//! What an operator is told of a failed attempt.

use std::time::Duration;

use async_exec_runtime::{Inject, TaskFailure, TestKit, current_task, should_stop};
use async_exec_store::{Steps, Store, durable_task};

use crate::context::{REQUEST, under};
use crate::kit::{DAY, new_year};
use crate::probe::Probe;

#[durable_task(retries = 1, retry_delay = "90s", retry_jitter = "0s")]
async fn declined(steps: &mut Steps) -> Result<(), String> {
    steps.run("look up", async || Ok::<_, String>(())).await?;
    steps.run("pay", async || Err("the card was declined".to_owned())).await
}

fn facts(failure: &TaskFailure) -> String {
    let (id, step, request) = (failure.id(), failure.step(), failure.context("request"));
    format!(
        "{id:?} {} {step:?} {request:?} {:?} {}",
        failure.attempt(),
        failure.retry_in(),
        failure.is_final()
    )
}

#[tokio::test(start_paused = true)]
async fn the_handler_hears_which_task_attempt_step_and_request_and_what_follows() {
    let (store, probe) = (Store::in_memory(), Probe::new());
    let listener = probe.clone();
    let builder = probe.builder(&store).on_error(move |failure| {
        assert_eq!(failure.downcast_ref::<String>().unwrap(), "the card was declined");
        let is_last = current_task().unwrap().is_last_attempt();
        listener.say(format!("{} {is_last} {}", facts(failure), REQUEST.get()));
    });
    let kit = TestKit::start(builder, new_year()).unwrap();
    under("r-1", declined).enqueue(&store).await.unwrap();
    kit.advance(DAY).await;
    let expected = [
        r#"Some(1) 1 Some("pay") Some("r-1") Some(90s) false false r-1"#,
        r#"Some(1) 2 Some("pay") Some("r-1") None true true r-1"#,
    ];
    assert_eq!(probe.rest().await, expected);
}

#[tokio::test(start_paused = true)]
async fn one_line_in_the_attempts_span_says_the_same() {
    let (store, probe) = (Store::in_memory(), Probe::new());
    let _hearing = probe.hear(tracing::Level::INFO);
    let kit = TestKit::start(probe.builder(&store), new_year()).unwrap();
    under("r\n1", declined).enqueue(&store).await.unwrap();
    kit.advance(DAY).await;
    let mut lines = probe.rest().await;
    lines.retain(|line| line.contains("ERROR"));
    assert_eq!(lines.len(), 2, "{lines:?}");
    for (line, attempt, next) in [(&lines[0], 1, "retried in 90.0 s"), (&lines[1], 2, "dead")] {
        let end = format!(
            "was declined (task 1, attempt {attempt}, step `pay`, {{request=r\\n1}}; it is {next})\n"
        );
        assert!(line.ends_with(&end) && line.contains("durable_task"), "{line}");
    }
}

#[durable_task(timeout = "20ms", retries = 1, retry_delay = "1h", retry_jitter = "0s")]
fn overstaying(Inject(probe): Inject<Probe>) {
    while !should_stop() {
        std::thread::sleep(Duration::from_millis(1));
    }
    tokio::runtime::Handle::current().block_on(probe.wait_at_gate());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_plain_fn_that_outlasts_its_timeout_is_named_while_it_still_runs() {
    let (store, probe) = (Store::in_memory(), Probe::new());
    let listener = probe.clone();
    let builder = probe.builder(&store).on_error(move |failure| listener.say(facts(failure)));
    let runtime = builder.enable().unwrap();
    under("r-2", overstaying).enqueue(&store).await.unwrap();
    assert_eq!(probe.next().await, r#"Some(1) 1 None Some("r-2") Some(3600s) false"#);
    probe.let_through(1);
    runtime.shutdown().await;
    assert_eq!(probe.rest().await, [""; 0]);
}

#[durable_task(retries = 0)]
async fn obliging() -> Result<(), &'static str> {
    async_exec_runtime::stop_requested().await;
    Err("stopped\nearly")
}

#[tokio::test(start_paused = true)]
async fn a_task_that_stops_for_a_shutdown_is_said_to_be_handed_back() {
    let (store, probe) = (Store::in_memory(), Probe::new());
    let listener = probe.clone();
    let builder = probe.builder(&store).on_error(move |failure| listener.say(failure));
    let kit = TestKit::start(builder, new_year()).unwrap();
    obliging().enqueue(&store).await.unwrap();
    kit.advance(Duration::from_secs(1)).await;
    kit.shutdown().await;
    let end = "stopped\\nearly (task 1, attempt 1; it was told to stop, and is handed back with no retry used)";
    let line = probe.next().await;
    assert!(line.ends_with(end), "{line}");
}
