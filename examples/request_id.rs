//! Carries a request id into a task's log line: once by span, once by decorator.

use async_exec_runtime::{TaskLocal, async_task};
use tracing::{Instrument, info, info_span};

tokio::task_local! {
    static REQUEST_ID: String;
}

#[async_task]
fn by_span() {
    info!("the caller's span came along");
}

#[async_task]
fn by_decorator() {
    info!(request_id = REQUEST_ID.get(), "the caller's task-local came along");
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_thread_names(true).init();
    let runtime = async_exec_runtime::builder().decorator(TaskLocal(&REQUEST_ID)).enable()?;

    let first_request = async { by_span().await };
    first_request.instrument(info_span!("request", request_id = "r-1")).await?;

    let second_request = async { by_decorator().await };
    REQUEST_ID.scope("r-2".to_owned(), second_request).await?;

    runtime.shutdown().await;
    Ok(())
}
