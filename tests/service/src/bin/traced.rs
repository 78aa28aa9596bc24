//! A replica with OpenTelemetry's SDK: `traced <url>`. It prints its port, each span that ends and each
//! failure, as lines of JSON, and ends when its input closes. `SPANS` is its filter.
#![forbid(unsafe_code)]

use std::collections::BTreeMap;

use async_exec_runtime::{builder, current_task};
use async_exec_store::{Steps, Store, Tx, durable_task};
use axum::extract::State;
use axum::routing::post;
use opentelemetry::trace::{Status, TracerProvider};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use serde_json::json;
use sqlx::SqlitePool;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Debug)]
struct Printer;

impl SpanExporter for Printer {
    async fn export(&self, spans: Vec<SpanData>) -> OTelSdkResult {
        for span in spans {
            let attributes =
                span.attributes.iter().map(|it| (it.key.as_str(), it.value.to_string()));
            let line = json!({
                "span": span.name,
                "trace": span.span_context.trace_id().to_string(),
                "id": span.span_context.span_id().to_string(),
                "parent": span.parent_span_id.to_string(),
                "links": Vec::from_iter(span.links.iter().map(|it| it.span_context.span_id().to_string())),
                "kind": format!("{:?}", span.span_kind),
                "hasFailed": matches!(span.status, Status::Error { .. }),
                "attributes": BTreeMap::from_iter(attributes),
            });
            println!("{line}");
        }
        Ok(())
    }
}

#[durable_task(retry_delay = "1ms", retry_jitter = "0s")]
async fn fulfil(steps: &mut Steps) -> anyhow::Result<()> {
    let pay = async || {
        anyhow::ensure!(current_task().is_some_and(|task| task.attempt() > 1), "the bank is busy");
        Ok(())
    };
    steps.run("pay", pay).await?;
    Ok(steps.call("ship", ship()).await?)
}

#[durable_task]
#[tracing::instrument]
async fn ship() {}

#[tracing::instrument(skip_all)]
async fn order(State(pool): State<SqlitePool>) {
    let mut tx = Tx::begin(&pool).await.expect("the database is there");
    fulfil().enqueue_in(&mut tx).await.expect("it is migrated");
    tx.commit().await.expect("the database is there");
}

#[tokio::main(worker_threads = 2)]
async fn main() -> anyhow::Result<()> {
    let provider = SdkTracerProvider::builder().with_simple_exporter(Printer).build();
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("traced"));
    let filter: Targets = std::env::var("SPANS")?.parse()?;
    tracing_subscriber::registry().with(layer.with_filter(filter)).init();

    let pool = SqlitePool::connect(&std::env::args().nth(1).unwrap_or_default()).await?;
    let store = Store::from(pool.clone());
    store.migrate().await?;
    let builder =
        builder().on_error(|failure| println!("{}", json!({ "failure": failure.to_string() })));
    let _runtime = builder.with(store).enable()?;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", json!({ "port": listener.local_addr()?.port() }));
    let app = axum::Router::new().route("/orders", post(order)).with_state(pool);
    tokio::spawn(axum::serve(listener, app).into_future());
    tokio::task::spawn_blocking(|| std::io::stdin().lines().count()).await?;
    Ok(())
}
