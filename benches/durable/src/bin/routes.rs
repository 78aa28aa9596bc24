//! How long the admin routes take on each database, with 100,000 and with a million tasks.
//!
//! The tasks have 20 names and a search key each. One in ten is dead with an error, one in ten is due,
//! and the rest are done. Each time is the median of three requests, each to a new router.
#![forbid(unsafe_code)]

use std::time::Instant;

use async_exec_admin::Admin;
use async_exec_admin::axum::body::{Body, to_bytes};
use async_exec_admin::axum::http::Request;
use async_exec_store_tests::{Bed, Kind};
use tower::ServiceExt;

/// Each request of three has another digit for `N`.
const ROUTES: [&str; 18] = [
    "GET /",
    "GET /?key=order-7777",
    "GET /?error=no+such+text",
    "GET /?task=7770",
    "GET /health",
    "GET /attention",
    "GET /durable",
    "GET /durable/tasks",
    "GET /durable/tasks?state=dead&name=task_10",
    "GET /durable/tasks?state=cancelled",
    "GET /durable/tasks?key=ORDER-7777",
    "GET /durable/tasks?error=no+such+text",
    "GET /durable/tasks/7770",
    "GET /durable/counts",
    "GET /durable/names",
    "GET /durable/activity",
    "POST /durable/tasks/7N0/retry",
    "POST /durable/found/retry?state=dead&before=N0000",
];

async fn fill(bed: &Bed, tasks: u32) {
    let digits =
        Vec::from_iter((0..10).map(|digit| format!("SELECT {digit} AS d"))).join(" UNION ALL ");
    let places = 0..tasks.ilog10();
    let sum = Vec::from_iter(places.clone().map(|at| format!("p{at}.d * {}", 10_u32.pow(at))))
        .join(" + ");
    let tables = Vec::from_iter(places.map(|at| format!("({digits}) AS p{at}"))).join(", ");
    let numbers =
        format!("(SELECT 1 + {sum} AS n FROM {tables} ORDER BY 1 LIMIT {tasks}) AS numbers");
    let now = async_exec_store::chrono::Utc::now().timestamp_micros();
    let columns = "n, CONCAT('task_', n % 20), CONCAT('order-', n), '{}'";
    let analyse = if bed.kind == Kind::Postgres { "ANALYZE" } else { "SELECT 1" };
    bed.execute(format!(
        "INSERT INTO async_exec_task (id, name, search_key, payload) SELECT {columns} FROM {numbers} WHERE n % 10 = 1;
         INSERT INTO async_exec_ended (id, name, search_key, payload, state, ended_at, attempts, failures, crashes)
         SELECT {columns}, CASE WHEN n % 10 = 0 THEN 'dead' ELSE 'done' END, {now}, 1, CASE WHEN n % 10 = 0 THEN 1 ELSE 0 END, 0
         FROM {numbers} WHERE n % 10 <> 1;
         INSERT INTO async_exec_failure (task_id, number, attempt, failed_at, error)
         SELECT id, 1, 1, {now}, CONCAT('550 5.1.1 mailbox unavailable for customer ', id) FROM async_exec_ended WHERE state = 'dead';
         {analyse}"
    ))
    .await;
}

/// In milliseconds.
async fn times(kind: Kind, tasks: u32) -> anyhow::Result<Vec<u128>> {
    let bed = Bed::durable(kind).await.migrated().await;
    fill(&bed, tasks).await;
    let runtime = async_exec_runtime::builder().with(bed.store().await.concurrency(0)).enable()?;
    let mut medians = Vec::new();
    for route in ROUTES {
        let mut times = Vec::new();
        for digit in ["1", "2", "3"] {
            let (method, path) = route.split_once(' ').unwrap_or_default();
            let request = Request::builder()
                .method(method)
                .uri(path.replace('N', digit))
                .body(Body::empty())?;
            let (router, began) =
                (Admin::new(runtime.handle()).authorize(|_| true).into_router(), Instant::now());
            let (head, body) = router.oneshot(request).await?.into_parts();
            let text = String::from_utf8(to_bytes(body, usize::MAX).await?.into())?;
            times.push(began.elapsed().as_millis());
            anyhow::ensure!(
                head.status.is_success() && !text.contains("no answer"),
                "{route}: {text}"
            );
        }
        times.sort_unstable();
        medians.push(times[1]);
    }
    runtime.shutdown().await;
    Ok(medians)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let mut columns = Vec::new();
    for kind in [Kind::Postgres, Kind::MySql, Kind::Sqlite] {
        columns.push([times(kind, 100_000).await?, times(kind, 1_000_000).await?]);
    }
    println!("| request | PostgreSQL | MariaDB | SQLite |\n|---|---|---|---|");
    for (row, route) in ROUTES.iter().enumerate() {
        let cells = columns.iter().map(|[small, large]| format!("{} / {}", small[row], large[row]));
        println!("| `{route}` | {} |", Vec::from_iter(cells).join(" | "));
    }
    Ok(())
}
