//! The store on SQLite under the test kit.

use std::time::Duration;

use async_exec_runtime::{Inject, Schedule, TestKit, current_task};
use async_exec_store::{Signal, Steps, Store, TaskState, Tx, durable_task};
use async_exec_store_tests::Pool;
use sqlx::SqlitePool;

use crate::kit::{DAY, INSTANT, daily, new_year};
use crate::leases::HOUR;
use crate::probe::{Probe, gated};

const PAID: Signal<bool> = Signal::new("paid");

/// Every warning is an event of the probe, so that none goes unseen.
async fn start() -> (Store, SqlitePool, Probe, TestKit, impl Sized) {
    let (store, pool) = Store::sqlite_for_tests(new_year()).await.unwrap();
    sqlx::query("CREATE TABLE bills (customer INTEGER, at TEXT)").execute(&pool).await.unwrap();
    let probe = Probe::with_pool(Pool::Sqlite(pool.clone()));
    let hearing = probe.hear_warnings();
    let kit = crate::kit::start(probe.builder(&store));
    (store, pool, probe, kit, hearing)
}

fn pool_of(probe: &Probe) -> &SqlitePool {
    match &probe.pool {
        Some(Pool::Sqlite(pool)) => pool,
        _ => panic!("it has no SQLite pool"),
    }
}

fn now() -> String {
    current_task().unwrap().now().format("%-d %T%.f").to_string()
}

#[durable_task]
async fn tell_time(word: &str, Inject(probe): Inject<Probe>) {
    probe.say(format!("{word} {}", now()));
}

#[durable_task]
pub(crate) async fn drowsy(steps: &mut Steps) {
    steps.sleep("nap", HOUR).await;
}

#[durable_task]
async fn subscription(
    customer: i64,
    steps: &mut Steps,
    Inject(probe): Inject<Probe>,
) -> sqlx::Result<bool> {
    for week in 0..3 {
        let bill = steps.transaction(format!("bill {week}"), pool_of(&probe), async |tx| {
            let insert = sqlx::query("INSERT INTO bills VALUES ($1, $2)");
            insert.bind(customer).bind(now()).execute(&mut **tx).await.map(drop)
        });
        bill.await?;
        steps.sleep(format!("week {week}"), DAY * 7).await;
    }
    Ok(steps.wait("payment", PAID, DAY).await.is_some())
}

#[tokio::test(start_paused = true)]
async fn the_outbox_and_transactions_of_many_tasks_keep_the_kits_time() {
    let (store, pool, probe, kit, _hearing) = start().await;
    kit.replay_after_each_step();
    let mut tx = Tx::begin(&pool).await.unwrap();
    let ids = tx.enqueue_all((0..80).map(subscription)).await.unwrap();
    tx.commit().await.unwrap();
    kit.advance(DAY * 21).await;
    let bills = sqlx::query_as("SELECT at, count(*) FROM bills GROUP BY at ORDER BY min(rowid)");
    let bills: Vec<(String, i64)> = bills.fetch_all(&pool).await.unwrap();
    assert_eq!(bills, [1, 8, 15].map(|day| (format!("{day} 00:00:00"), 80)));

    PAID.to(ids[0], true).send(&store).await.unwrap();
    assert!(store.handle::<bool>(ids[0]).await.unwrap());
    assert_eq!(kit.now(), new_year() + DAY * 21);
    assert!(!store.handle::<bool>(ids[1]).await.unwrap());
    assert_eq!(kit.now(), new_year() + DAY * 22);
    assert!(kit.shutdown().await.is_clean());
    assert_eq!(probe.rest().await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn each_way_in_is_heard_at_once_and_runs_at_its_time() {
    let (store, pool, probe, kit, _hearing) = start().await;
    kit.advance(DAY).await;
    let mut tx = pool.begin().await.unwrap();
    let delayed = tell_time("delayed").delay(HOUR).enqueue_in(&mut tx).await.unwrap();
    tell_time("timed").run_at(new_year() + DAY * 3).enqueue_in(&mut tx).await.unwrap();
    let plain =
        r#"INSERT INTO async_exec_task (name, payload) VALUES ('tell_time', '{"word":"plain"}')"#;
    sqlx::query(plain).execute(&mut *tx).await.unwrap();
    tx.commit().await.unwrap();
    let mut tx = pool.begin().await.unwrap();
    tell_time("rolled back").enqueue_in(&mut tx).await.unwrap();
    drop(tx);
    store
        .schedule("noon", Schedule::cron("0 0 12 3 * *").unwrap(), tell_time("tick"))
        .await
        .unwrap();

    kit.advance(HOUR - INSTANT).await;
    assert_eq!(probe.rest().await, ["plain 2 00:00:00"]);
    kit.advance(INSTANT).await;
    assert_eq!(probe.rest().await, ["delayed 2 01:00:00"]);
    assert_eq!(store.task(delayed).await.unwrap().unwrap().stored_at, Some(new_year() + DAY));
    store.pause_tasks("tell_time").await.unwrap();
    kit.advance(DAY * 3).await;
    assert!(store.task(delayed).await.unwrap().is_none(), "it was not pruned");
    store.resume_tasks("tell_time").await.unwrap();
    kit.advance(Duration::ZERO).await;
    assert_eq!(probe.rest().await, ["tick 5 01:00:00", "timed 5 01:00:00"]);
}

#[tokio::test(start_paused = true)]
async fn replicas_share_a_lock_for_a_month_and_take_over_after_a_crash() {
    let (store, _pool) = Store::sqlite_for_tests(new_year()).await.unwrap();
    let probe = Probe::new();
    let builder = || probe.builder(&store).job(daily("run", &probe, INSTANT));
    let first = crate::kit::start(builder());
    let id = gated("claimed").enqueue(&store).await.unwrap();
    assert_eq!(probe.next().await, "claimed");
    let second = first.start_replica(builder()).unwrap();
    first.crash().await;
    second.advance(Duration::from_secs(29)).await;
    assert_eq!(probe.rest().await, [""; 0]);
    probe.let_through(1);
    second.advance(Duration::from_secs(2)).await;
    assert_eq!(probe.rest().await, ["claimed"]);
    assert_eq!(store.task(id).await.unwrap().unwrap().state, TaskState::Done);

    let _third = second.start_replica(builder()).unwrap();
    second.advance(DAY * 30).await;
    assert_eq!(probe.rest().await, Vec::from_iter((1..=30).map(|day| format!("run {day}"))));
}

#[tokio::test(start_paused = true)]
async fn a_transaction_that_sleeps_does_not_stop_the_clock_for_good() {
    let (_store, pool, _probe, kit, _hearing) = start().await;
    let tx = pool.begin().await.unwrap();
    kit.advance(Duration::from_secs(1)).await;
    tx.commit().await.unwrap();
    assert_eq!(kit.now(), new_year() + Duration::from_secs(1));
}

#[tokio::test(start_paused = true)]
async fn a_store_that_cannot_follow_the_kit_is_refused_at_once() {
    let store = Store::from(SqlitePool::connect_lazy("sqlite::memory:").unwrap());
    let error = TestKit::start(Probe::new().builder(&store), new_year()).unwrap_err().to_string();
    assert!(error.contains("Store::sqlite_for_tests"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_task_that_runs_for_an_hour_keeps_its_claim_and_can_be_cancelled() {
    let (store, _pool, probe, kit, _hearing) = start().await;
    let id = gated("held").enqueue(&store).await.unwrap();
    kit.advance(HOUR).await;
    store.cancel(id).await.unwrap();
    kit.advance(Duration::from_secs(2)).await;
    assert_eq!(store.task(id).await.unwrap().unwrap().state, TaskState::Cancelled);
    assert_eq!(probe.rest().await, ["held"]);
}
