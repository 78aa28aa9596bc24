//! The shop's own tests. They need no server, and days pass in a moment.

use std::time::Duration;

use async_exec_runtime::chrono::{DateTime, Utc};
use async_exec_runtime::{Builder, TestKit};
use async_exec_store::{Store, TaskQuery, TaskState, task_name};
use axum::body::{Body, to_bytes};
use axum::http::Request;
use serde_json::{Value, json};
use tower::ServiceExt;

use crate::db::{Db, with_pool};
use crate::fulfilment::{fulfil, refund, ship};
use crate::orders::{send_receipt, tell_support};

const MINUTE: Duration = Duration::from_secs(60);
const DAY: Duration = Duration::from_secs(86_400);
const ADA: &str = "ada@shop.example";

struct Shop {
    db: Db,
    store: Store,
    opened_at: DateTime<Utc>,
}

impl Shop {
    async fn open() -> Self {
        let opened_at = "2030-03-01T09:00:00Z".parse().unwrap();
        let (store, pool) = Store::sqlite_for_tests(opened_at).await.unwrap();
        let db = Db::Sqlite(pool);
        db.create_tables().await.unwrap();
        Self { db, store, opened_at }
    }

    fn builder(&self) -> Builder {
        crate::background(&self.db, &self.store).filter_jobs(|_| false)
    }

    fn start(&self, builder: Builder) -> TestKit {
        TestKit::start(builder, self.opened_at).unwrap()
    }

    async fn send(&self, method: &str, path: &str, body: Value) -> Value {
        let request = Request::builder().method(method).uri(path);
        let request =
            request.header("content-type", "application/json").header("x-request-id", "r-1");
        let app = crate::routes(self.store.clone()).with_state(self.db.clone());
        let response =
            app.oneshot(request.body(Body::from(body.to_string())).unwrap()).await.unwrap();
        serde_json::from_slice(&to_bytes(response.into_body(), 1 << 20).await.unwrap())
            .unwrap_or_default()
    }

    async fn order(&self, parcels: u32) {
        let order = json!({ "email": ADA, "item": "teapot", "parcels": parcels });
        assert_eq!(self.send("POST", "/orders", order).await["id"], 1);
    }

    async fn shown(&self) -> Value {
        self.send("GET", "/orders/1", Value::Null).await
    }
}

#[tokio::test(start_paused = true)]
async fn an_order_is_stored_together_with_its_tasks() {
    let shop = Shop::open().await;
    shop.order(2).await;
    shop.store.assert_enqueued(send_receipt(1, ADA.into())).await;
    shop.store.assert_enqueued(fulfil(1, 2).dedup_key("1")).await;
}

#[tokio::test(start_paused = true)]
async fn a_small_order_is_shipped_and_gets_its_receipt() {
    let shop = Shop::open().await;
    shop.order(2).await;
    assert!(shop.builder().run_due().await.unwrap().is_empty());
    let order = shop.shown().await;
    assert_eq!([&order["labels"], &order["receiptSent"]], [&json!("1-1 1-2"), &json!(true)]);
}

#[tokio::test(start_paused = true)]
async fn a_label_names_its_order_and_parcel() {
    let shop = Shop::open().await;
    assert_eq!(ship(7, 2).run_body(shop.builder()).await.unwrap(), "7-2");
}

#[tokio::test(start_paused = true)]
async fn a_large_order_is_shipped_once_it_is_approved() {
    let shop = Shop::open().await;
    let kit = shop.start(shop.builder());
    kit.replay_after_each_step();
    shop.order(4).await;
    kit.advance(DAY * 2).await;
    assert_eq!(shop.shown().await["labels"], Value::Null);

    shop.send("POST", "/orders/1/review", json!({ "approved": true })).await;
    kit.advance(MINUTE).await;
    assert_eq!(shop.shown().await["labels"], "1-1 1-2 1-3 1-4");
}

#[tokio::test(start_paused = true)]
async fn a_large_order_that_nobody_reviews_is_refunded_after_three_days() {
    let shop = Shop::open().await;
    let kit = shop.start(shop.builder().on_error(|_| {}));
    shop.order(4).await;
    let refunds =
        async || shop.store.list_tasks(TaskQuery::default().name(task_name(refund))).await.unwrap();
    kit.advance(DAY * 3 - MINUTE).await;
    assert!(refunds().await.is_empty());
    kit.advance(MINUTE).await;
    assert_eq!(refunds().await[0].state, TaskState::Done);
}

#[tokio::test(start_paused = true)]
async fn support_hears_of_a_receipt_that_keeps_failing_and_of_its_request() {
    let shop = Shop::open().await;
    let (failures, heard) = std::sync::mpsc::channel();
    let kit = shop.start(shop.builder().property("task.store.retention", "7d").on_error(
        move |failure| {
            failures
                .send((failure.context("request_id").map(str::to_owned), failure.is_final()))
                .unwrap();
        },
    ));
    shop.order(1).await;
    let break_it = "ALTER TABLE orders DROP COLUMN receipt_sent";
    with_pool!(shop.db, |pool| sqlx::query(break_it).execute(pool).await.map(drop)).unwrap();
    kit.advance(DAY).await;
    shop.store.assert_enqueued(tell_support(1, ADA.into())).await;
    let heard = Vec::from_iter(heard.try_iter());
    assert_eq!((heard.len(), heard.last()), (21, Some(&(Some("r-1".to_owned()), true))));
}
