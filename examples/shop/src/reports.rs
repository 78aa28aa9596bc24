//! Blocking work on a pool of its own, which sheds load instead of queueing without end.

use std::collections::BTreeMap;
use std::time::Duration;

use async_exec_runtime::{ExecutorConfig, async_task, executor};
use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;

use crate::db::{Db, with_pool};
use crate::http::Refusal;

/// How many of the latest orders were for each item.
type Report = BTreeMap<String, u64>;

#[executor]
fn reports() -> ExecutorConfig {
    ExecutorConfig::thread_pool().core_size(2).queue_capacity(4).thread_name_prefix("report-")
}

#[async_task(executor = "reports")]
fn build_report(items: Vec<String>) -> Report {
    tracing::info!(orders = items.len(), "building the report");
    // Stands in for typesetting it.
    std::thread::sleep(Duration::from_millis(500));
    let mut report = Report::new();
    items.into_iter().for_each(|item| *report.entry(item).or_default() += 1);
    report
}

pub(crate) async fn serve(State(db): State<Db>) -> Result<Json<Report>, Refusal> {
    let select = "SELECT item FROM orders ORDER BY id DESC LIMIT 10000";
    let items = with_pool!(db, |pool| sqlx::query_scalar(select).fetch_all(pool).await?);
    let Ok(report) = build_report(items).accepted() else {
        return Err(Refusal(StatusCode::SERVICE_UNAVAILABLE, "too many reports; try again soon"));
    };
    Ok(Json(report.await?))
}
