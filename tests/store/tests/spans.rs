//! In a program of its own, since it sets the global subscriber.

use async_exec_runtime::{Inject, builder};
use async_exec_store::{Steps, Store, durable_task};
use async_exec_store_tests::soon;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

type Names = UnboundedSender<&'static str>;

fn tell_span(names: &Names) {
    names.send(tracing::Span::current().metadata().unwrap().name()).unwrap();
}

#[durable_task]
#[tracing::instrument(skip_all, fields(name = "not the span's"))]
async fn below(Inject(names): Inject<Names>) {
    tell_span(&names);
}

#[tracing::instrument(skip_all)]
#[durable_task]
async fn above(Inject(names): Inject<Names>) {
    tell_span(&names);
}

#[durable_task]
#[tracing::instrument(skip_all, name = "chosen")]
fn renamed(Inject(names): Inject<Names>) {
    tell_span(&names);
}

#[durable_task]
async fn stepping(steps: &mut Steps, Inject(names): Inject<Names>) -> Result<(), String> {
    steps.run("step", async || Ok(()).map(|()| tell_span(&names))).await
}

#[tokio::test]
async fn instrument_names_its_span_after_the_function_and_a_step_has_its_own() {
    tracing::subscriber::set_global_default(tracing_subscriber::registry()).unwrap();
    let store = Store::connect("sqlite::memory:").await.unwrap();
    store.migrate().await.unwrap();
    let (names, mut seen) = unbounded_channel::<&'static str>();
    let runtime = builder().state(names).with(store.clone()).enable().unwrap();
    for (call, name) in [
        (below(), "below"),
        (above(), "above"),
        (renamed(), "chosen"),
        (stepping(), "durable_step"),
    ] {
        call.enqueue(&store).await.unwrap();
        assert_eq!(soon("the task", seen.recv()).await, Some(name));
    }
    runtime.shutdown().await;
}

#[tokio::test]
async fn a_program_that_has_only_durable_tasks_gets_no_warning() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).finish();
    let _logging = tracing::subscriber::set_default(subscriber);
    let (names, _seen) = unbounded_channel::<&'static str>();
    builder().state(names).with(Store::in_memory()).enable().unwrap().shutdown().await;
    let log = std::fs::read_to_string(log).unwrap();
    assert!(log.contains("async-exec enabled") && !log.contains("WARN"), "{log}");
}
