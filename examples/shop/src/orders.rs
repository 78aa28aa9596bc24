//! Placing an order, and what follows: a receipt that must not be lost, and a note that may be.

use std::time::Duration;

use async_exec_runtime::chrono::Utc;
use async_exec_runtime::{CurrentTask, ExecutorConfig, Inject, async_task, current_task, executor};
use async_exec_store::{Store, Tx, durable_task};
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::db::{Db, with_pool};
use crate::fulfilment::fulfil;
use crate::http::Refusal;
use crate::statements;

#[derive(Deserialize)]
pub(crate) struct NewOrder {
    email: String,
    item: String,
    parcels: Option<u32>,
}

pub(crate) async fn place(
    State(db): State<Db>,
    Extension(store): Extension<Store>,
    Json(NewOrder { email, item, parcels }): Json<NewOrder>,
) -> Result<(StatusCode, Json<Value>), Refusal> {
    let is_line = |text: &str| (1..=254).contains(&text.len()) && !text.contains(char::is_control);
    if !(is_line(&email) && email.contains('@') && is_line(&item)) {
        let rule = "`email` must be an address, and `item` one line of up to 254 bytes";
        return Err(Refusal(StatusCode::UNPROCESSABLE_ENTITY, rule));
    }
    let parcels = parcels.unwrap_or(1);
    if !(1..=100).contains(&parcels) {
        return Err(Refusal(StatusCode::UNPROCESSABLE_ENTITY, "`parcels` must be from 1 to 100"));
    }
    statements::subscribe(&store, &email).await?;
    let insert = "INSERT INTO orders (email, item, placed_at) VALUES ($1, $2, $3) RETURNING id";
    let id = with_pool!(db, |pool| {
        let mut tx = Tx::begin(pool).await?;
        let query =
            sqlx::query_scalar(insert).bind(&email).bind(&item).bind(Utc::now().timestamp());
        let id: i64 = query.fetch_one(&mut *tx).await?;
        send_receipt(id, email).enqueue_in(&mut tx).await?;
        fulfil(id, parcels).dedup_key(id.to_string()).enqueue_in(&mut tx).await?;
        tx.after_commit(move || notify_warehouse(id, &item));
        tx.commit().await?;
        id
    });
    Ok((StatusCode::CREATED, Json(json!({ "id": id }))))
}

pub(crate) async fn show(
    State(db): State<Db>,
    Path(id): Path<i64>,
) -> Result<Json<Value>, Refusal> {
    let select = "SELECT item, receipt_sent, closed, labels FROM orders LEFT JOIN shipments ON order_id = id WHERE id = $1";
    let row: Option<(String, bool, bool, Option<String>)> =
        with_pool!(db, |pool| sqlx::query_as(select).bind(id).fetch_optional(pool).await?);
    let (item, receipt_sent, closed, labels) =
        row.ok_or(Refusal(StatusCode::NOT_FOUND, "no such order"))?;
    Ok(Json(
        json!({ "id": id, "item": item, "receiptSent": receipt_sent, "closed": closed, "labels": labels }),
    ))
}

/// The mail server takes four connections.
#[executor]
fn mail() -> ExecutorConfig {
    ExecutorConfig::tokio().concurrency_limit(4).queue_capacity(100)
}

/// It runs at least once: a crash between the mail and the update sends the receipt twice.
#[durable_task(
    executor = "mail",
    timeout = "30s",
    retries = "${mail.retries:20}",
    // The mail provider's quota is for the whole shop, however many replicas it has.
    rate_limit = "600/1m",
    on_dead = tell_support,
    // Support finds a receipt on the admin page by its order, for as long as that can be returned.
    search_by = order_id,
    retention = "30d",
    // Receipts that an earlier release has stored have it.
    ignore_args = ["request_id"],
)]
pub(crate) async fn send_receipt(
    order_id: i64,
    email: String,
    Inject(db): Inject<Db>,
) -> anyhow::Result<()> {
    tracing::info!(order_id, "mailing the receipt");
    slow_mailer(&email).await;
    let update = "UPDATE orders SET receipt_sent = TRUE WHERE id = $1";
    with_pool!(db, |pool| {
        sqlx::query(update).bind(order_id).execute(pool).await?;
    });
    tracing::info!(order_id, "receipt sent");
    Ok(())
}

/// Stored together with the receipt's death, so no customer is forgotten.
#[durable_task(ignore_args = ["request_id"])]
pub(crate) async fn tell_support(order_id: i64, _email: String) {
    let task = current_task();
    let error = task.as_ref().and_then(CurrentTask::dead_task_error);
    tracing::error!(order_id, error, "the receipt could not be sent; write to the customer");
}

/// Stands in for a mail server.
async fn slow_mailer(_to: &str) {
    tokio::time::sleep(Duration::from_millis(800)).await;
}

#[async_task]
async fn notify_warehouse(order_id: i64, item: &str) {
    tracing::info!(order_id, item, "warehouse notified");
}
