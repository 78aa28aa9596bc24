//! Logs on standard output, and metrics for Prometheus.

use std::io::IsTerminal;
use std::time::Duration;

use async_exec_runtime::ExecHandle;
use axum::routing::{MethodRouter, get};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

use crate::db::Db;

pub(crate) fn start_logging() {
    tracing_subscriber::fmt().with_ansi(std::io::stdout().is_terminal()).init();
}

pub(crate) fn start_metrics() -> anyhow::Result<PrometheusHandle> {
    let prometheus = PrometheusBuilder::new()
        .with_recommended_naming(true)
        .set_buckets(&[0.001, 0.01, 0.1, 0.5, 1.0, 5.0, 30.0, 300.0])?
        .install_recorder()?;
    // Without this, timings pile up in the recorder for as long as nobody scrapes it.
    let recorder = prometheus.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            recorder.run_upkeep();
        }
    });
    Ok(prometheus)
}

pub(crate) fn metrics_route(prometheus: PrometheusHandle, runtime: ExecHandle) -> MethodRouter<Db> {
    get(async move || {
        runtime.publish_metrics();
        prometheus.render()
    })
}
