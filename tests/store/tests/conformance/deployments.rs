//! SQLite files as applications make them.

use async_exec_store::Store;
use async_exec_store_tests::{Bed, Kind};

use crate::probe::{Probe, say};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn on_sqlite_migrating_turns_wal_on_for_the_applications_pool() {
    let (bed, probe) = (Bed::empty(Kind::Sqlite).await, Probe::new());
    bed.execute("CREATE TABLE orders (id BIGINT); INSERT INTO orders VALUES (1)").await;
    let pool = sqlx::SqlitePool::connect(&bed.url).await.unwrap();
    let store = Store::from(pool.clone());
    store.migrate().await.unwrap();
    let mode = sqlx::query_scalar::<_, String>("PRAGMA journal_mode");
    assert_eq!(mode.fetch_one(&mut bed.connection().await).await.unwrap(), "wal");

    let mut long_read = pool.begin().await.unwrap();
    sqlx::raw_sql("SELECT * FROM orders").execute(&mut *long_read).await.unwrap();
    let _runtime = probe.enable(&store);
    say("during the read").enqueue(&store).await.unwrap();
    assert_eq!(probe.next().await, "during the read");
    assert_eq!(bed.numbers("SELECT id FROM orders").await, [1]);
}

#[tokio::test]
async fn on_sqlite_a_database_that_is_not_utf_8_is_refused() {
    let bed = Bed::empty(Kind::Sqlite).await;
    bed.execute("PRAGMA encoding = 'UTF-16le'; CREATE TABLE orders (id BIGINT)").await;
    let error = bed.store().await.migrate().await.unwrap_err().to_string();
    assert!(error.contains("UTF-8"), "{error}");
    assert_eq!(bed.numbers("SELECT COUNT(*) FROM sqlite_schema").await, [1]);
}
