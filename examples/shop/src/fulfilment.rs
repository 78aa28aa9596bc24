//! From the payment to the parcels: one task of many steps, which a restart or a deploy does not disturb.

use std::time::Duration;

use anyhow::{Context, ensure};
use async_exec_runtime::{Inject, current_task};
use async_exec_store::{Signal, Steps, Store, durable_task, task_name};
use axum::extract::Path;
use axum::http::StatusCode;
use axum::{Extension, Json};
use serde::Deserialize;

use crate::db::{Db, with_pool};
use crate::http::Refusal;

/// Whether the order may be shipped.
pub(crate) const REVIEW: Signal<bool> = Signal::new("review");
const REVIEW_WITHIN: Duration = Duration::from_secs(3 * 86_400);
/// A larger order waits for someone to look at it.
const MOST_PARCELS_UNREVIEWED: u32 = 3;

const NOT_APPROVED: &str = "the order was not approved";

fn may_pass(error: &anyhow::Error) -> bool {
    error.downcast_ref() != Some(&NOT_APPROVED)
}

/// If it dies or is cancelled after the payment, that is refunded.
#[durable_task(retries = 5, retry_if = may_pass, search_by = order_id, retention = "30d")]
pub(crate) async fn fulfil(
    order_id: i64,
    parcels: u32,
    steps: &mut Steps,
    Inject(db): Inject<Db>,
) -> anyhow::Result<()> {
    let payment = steps
        .run("pay", async || charge(order_id).await)
        .undo(|payment| refund(order_id, payment))
        .await?;
    if parcels > MOST_PARCELS_UNREVIEWED {
        let is_approved = steps.wait("review", REVIEW, REVIEW_WITHIN).await;
        ensure!(is_approved == Some(true), NOT_APPROVED);
    }
    let shipped = steps.all("ship", (1..=parcels).map(|parcel| ship(order_id, parcel))).await;
    let labels = shipped.into_iter().collect::<Result<Vec<String>, _>>()?.join(" ");
    let insert = "INSERT INTO shipments (order_id, payment, labels) VALUES ($1, $2, $3)";
    with_pool!(db, |pool| {
        let booked = steps.transaction("book", pool, async |tx| {
            sqlx::query(insert)
                .bind(order_id)
                .bind(&payment)
                .bind(&labels)
                .execute(&mut **tx)
                .await
                .map(drop)
        });
        Ok(booked.await?)
    })
}

/// Stands in for a payment provider, which charges once for each key and returns the payment's id.
async fn charge(order_id: i64) -> anyhow::Result<String> {
    let key =
        current_task().and_then(|task| task.idempotency_key()).context("outside of a task")?;
    tracing::info!(order_id, key, "card charged");
    Ok(format!("pay_{key}"))
}

#[durable_task]
pub(crate) async fn refund(order_id: i64, payment: &str) {
    tracing::info!(order_id, payment, "payment refunded");
}

/// Returns the carrier's label.
#[durable_task]
pub(crate) async fn ship(order_id: i64, parcel: u32) -> String {
    tracing::info!(order_id, parcel, "parcel shipped");
    format!("{order_id}-{parcel}")
}

#[derive(Deserialize)]
pub(crate) struct Review {
    approved: bool,
}

/// The order's id is its task's key, so nothing else has to be remembered.
pub(crate) async fn review(
    Extension(store): Extension<Store>,
    Path(order_id): Path<i64>,
    Json(Review { approved }): Json<Review>,
) -> Result<StatusCode, Refusal> {
    match REVIEW.to_key(task_name(fulfil), order_id.to_string(), approved).send(&store).await {
        Ok(()) => Ok(StatusCode::ACCEPTED),
        Err(why) if why.is_conflict() => {
            Err(Refusal(StatusCode::CONFLICT, "no such order is open"))
        }
        Err(why) => Err(why.into()),
    }
}
