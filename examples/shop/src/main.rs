//! A small shop that uses each part of async-exec.
//!
//! ```text
//! ADMIN_TOKEN=secret cargo run --example shop
//! curl localhost:3000/orders --json '{"email": "ada@shop.example", "item": "teapot"}'
//! curl localhost:3000/orders/1
//! curl localhost:3000/orders --json '{"email": "ada@shop.example", "item": "piano", "parcels": 5}'
//! curl localhost:3000/orders/2/review --json '{"approved": true}'
//! curl localhost:3000/report
//! cargo run --example shop -- --run-job close_expired
//! cargo test --example shop
//! ```
//!
//! It also serves `/admin` and `/metrics`.
//!
//! | variable | default |
//! |---|---|
//! | `PORT` | 3000, on loopback |
//! | `DATABASE_URL` | `sqlite:shop.db`; or a `postgres:` URL |
//! | `ADMIN_TOKEN` | none, so `/admin` is read-only, and open to this machine |
//! | `SHOP_SETTINGS` | `shop.toml`, beside this package's manifest |
#![forbid(unsafe_code)]

mod db;
mod fulfilment;
mod http;
mod jobs;
mod orders;
mod reports;
mod statements;
mod telemetry;
#[cfg(test)]
mod tests;

use std::env;
use std::net::Ipv4Addr;
use std::process::ExitCode;

use anyhow::{Context, bail};
use async_exec_admin::Admin;
use async_exec_runtime::{Builder, TaskLocal};
use async_exec_store::Store;
use axum::routing::{get, post};
use axum::{Extension, Router, middleware};
use tokio::net::TcpListener;

use crate::db::Db;

const SETTINGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/shop.toml");

#[tokio::main]
async fn main() -> anyhow::Result<ExitCode> {
    let only_job = match &env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => None,
        [flag, name] if flag == "--run-job" => Some(name.clone()),
        _ => bail!("usage: shop [--run-job <name>]"),
    };
    telemetry::start_logging();
    let url = env::var("DATABASE_URL").unwrap_or_else(|_| "sqlite:shop.db".to_owned());
    let (db, store) = Db::open(&url).await.context("cannot open the database at DATABASE_URL")?;
    let settings = env::var_os("SHOP_SETTINGS").unwrap_or_else(|| SETTINGS.into());
    let builder = background(&db, &store).settings_file(settings);

    match only_job {
        Some(name) => {
            let run = builder.run_job(&name).await?;
            tracing::info!("job `{name}` {}", run.outcome);
            Ok(run.exit_code())
        }
        None => serve(builder, db, store).await.map(|()| ExitCode::SUCCESS),
    }
}

/// The tests use these two as well.
fn background(db: &Db, store: &Store) -> Builder {
    async_exec_runtime::builder()
        .decorator(TaskLocal(&http::REQUEST_ID).stored_as("request_id"))
        .state(db.clone())
        .state(jobs::Feed::default())
        .with(store.clone())
}

fn routes(store: Store) -> Router<Db> {
    Router::new()
        .route("/orders", post(orders::place))
        .route("/orders/{id}", get(orders::show))
        .route("/orders/{id}/review", post(fulfilment::review))
        .route("/report", get(reports::serve))
        .layer(Extension(store))
        .layer(middleware::from_fn(http::with_request_id))
}

async fn serve(builder: Builder, db: Db, store: Store) -> anyhow::Result<()> {
    let port = env::var("PORT").unwrap_or_else(|_| "3000".to_owned());
    let port: u16 = port.parse().with_context(|| format!("PORT is `{port}`, not a port number"))?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener.with_context(|| format!("cannot listen on port {port}"))?;

    let prometheus = telemetry::start_metrics()?;
    let runtime = builder.enable()?;
    let admin = match env::var("ADMIN_TOKEN") {
        Ok(token) => Admin::new(runtime.handle()).token(token),
        // The shop listens on loopback only.
        Err(_) => Admin::new(runtime.handle()).open_reads(),
    };
    let app = routes(store)
        .route("/metrics", telemetry::metrics_route(prometheus, runtime.handle()))
        .nest_service("/admin", admin.signal(fulfilment::REVIEW).into_router())
        .with_state(db);

    // Requests end first, since they make calls; then the background work does.
    let signal = runtime.shutdown_signal();
    tracing::info!("listening on http://{}", listener.local_addr()?);
    axum::serve(listener, app).with_graceful_shutdown(signal).await?;
    let report = runtime.shutdown().await;
    tracing::info!("{report}");
    Ok(())
}
