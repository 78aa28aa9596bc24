//! PostgreSQL behind PgBouncer, whatever the set-up.

use async_exec_runtime::spi::Turn;
use async_exec_store::{Duplicate, Store, Tx};
use async_exec_store_tests::{Bed, Pool, PoolMode, Server};
use sqlx::PgPool;
use sqlx::postgres::PgListener;

use crate::leases::{request, runs};
use crate::probe::{Probe, say};

/// The application's pool, and a store that was made from it.
async fn in_transaction_mode() -> (Bed, PgPool, Store) {
    let bed = Bed::on(Server::behind_pgbouncer(PoolMode::Transaction)).await;
    let Pool::Postgres(pool) = bed.pool(3).await else { unreachable!() };
    let store = Store::from(pool.clone());
    store.migrate().await.unwrap();
    (bed, pool, store)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn on_postgres_a_url_works_with_pgbouncers_stock_settings() {
    for mode in [PoolMode::Session, PoolMode::Transaction] {
        let (bed, probe) = (Bed::on(Server::behind_pgbouncer(mode)).await, Probe::new());
        let store = bed.store().await;
        store.migrate().await.unwrap();
        let _runtime = probe.enable(&store);
        say("pooled").enqueue(&store).await.unwrap();
        assert_eq!(probe.next().await, "pooled");
        assert!(runs(&store, &request(Turn::Unscheduled)).await);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn on_postgres_no_other_client_of_a_pooler_gets_our_notifications() {
    let ((_bed, pool, store), probe) = (in_transaction_mode().await, Probe::new());
    let _runtime = probe.enable(&store);
    // It listens to nothing, and only keeps what it is sent.
    let mut stranger = PgListener::connect_with(&pool).await.unwrap();
    let mut strays = 0;
    for _ in 0..40 {
        sqlx::raw_sql("BEGIN").execute(&mut stranger).await.unwrap();
        say("ours").enqueue(&store).await.unwrap();
        assert_eq!(probe.next().await, "ours");
        sqlx::raw_sql("COMMIT").execute(&mut stranger).await.unwrap();
        strays += std::iter::from_fn(|| stranger.next_buffered()).count();
    }
    assert_eq!(strays, 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn on_postgres_the_applications_transactions_work_behind_a_pooler() {
    let ((_bed, pool, store), probe) = (in_transaction_mode().await, Probe::new());
    // Each transaction lands on another of the server's connections.
    for rule in [Duplicate::Skip, Duplicate::RunAgain, Duplicate::Replace].repeat(3) {
        let mut tx = pool.begin().await.unwrap();
        say("rolled back").enqueue_in(&mut tx).await.unwrap();
        tx.rollback().await.unwrap();
        let mut tx = pool.begin().await.unwrap();
        say("plain").enqueue_in(&mut tx).await.unwrap();
        tx.commit().await.unwrap();
        let mut tx = Tx::begin(&pool).await.unwrap();
        say("keyed").dedup_key("key").on_duplicate(rule).enqueue_in(&mut tx).await.unwrap();
        tx.commit().await.unwrap();
        say("plain").enqueue(&store).await.unwrap();
    }
    assert_eq!(store.backlog().await.unwrap().ready, 19);
    let _runtime = probe.enable(&store);
    let mut ran = probe.next_few(19).await;
    ran.sort();
    assert_eq!(ran, [&["keyed"][..], &["plain"; 18]].concat());
}
