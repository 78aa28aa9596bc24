//! Servers with the settings, logs and topologies that people give them.

use std::time::Duration;

use async_exec_runtime::Schedule;
use async_exec_runtime::spi::{Backend, Grant, Turn};
use async_exec_store::{Cancellation, Dialect, Duplicate, Store, TaskQuery, Tx};
use async_exec_store_tests::{Bed, Kind, Relay, Server, until, with_pool};

use crate::leases::{HOUR, request, runs};
use crate::probe::{Probe, say};

const SECRET: &str = "hunter2";

#[async_exec_store::durable_task(cluster_limit = 1, limit_by = account)]
async fn confidential(account: &str) -> String {
    account.to_owned()
}

fn assert_keeps_the_secret(whose: &str, log: &str) {
    let in_hex = String::from_iter(SECRET.bytes().map(|byte| format!("{byte:02x}")));
    for line in log.to_lowercase().lines() {
        assert!(!line.contains(SECRET) && !line.contains(&in_hex), "{whose} log has: {line}");
    }
}

/// It needs one thread, since it hears only that thread's log.
async fn no_log_shows_an_argument_a_key_or_a_value(kind: Kind) {
    let (bed, log) = (Bed::alone(kind).await, Probe::new());
    let (store, other) = (bed.store().await, bed.store().await);
    let _logging = log.hear(tracing::Level::TRACE);
    let call = || confidential(SECRET).dedup_key(SECRET);
    let id = with_pool!(bed, 1, |pool| {
        let mut tx = Tx::begin(&pool).await.unwrap();
        let id = call().enqueue_in(&mut tx).await.unwrap();
        let mut duplicate = std::pin::pin!(call().enqueue(&store));
        // sqlx warns of a statement that takes over a second.
        tokio::time::timeout(Duration::from_millis(1500), &mut duplicate).await.unwrap_err();
        tx.commit().await.unwrap();
        assert_eq!(duplicate.await.unwrap(), id);
        id
    });
    for name in (0..30).map(|number| number.to_string()) {
        let put = async |store: &Store| {
            store.schedule(&name, Schedule::fixed_rate(HOUR), confidential(SECRET)).await.unwrap()
        };
        tokio::join!(put(&store), put(&other));
    }
    let runtime = Probe::new().enable(&store);
    assert_eq!(store.handle::<String>(id).await.unwrap(), SECRET);
    runtime.shutdown().await;

    let (ours, servers) = (log.rest().await.concat(), bed.server.as_ref().unwrap().log());
    assert!(ours.contains("sqlx::query") && servers.contains("ready"), "a log was not heard");
    assert_keeps_the_secret("the database's", &servers);
    assert_keeps_the_secret("the application's", &ours);
}

#[tokio::test]
async fn on_postgres_no_log_shows_an_argument_a_key_or_a_value() {
    no_log_shows_an_argument_a_key_or_a_value(Kind::Postgres).await;
}

#[tokio::test]
async fn on_mysql_no_log_shows_an_argument_a_key_or_a_value() {
    no_log_shows_an_argument_a_key_or_a_value(Kind::MySql).await;
}

#[tokio::test]
async fn on_mysql_a_duplicate_that_is_newer_than_the_snapshot_spoils_no_transaction() {
    // MySQL itself has no such setting, and must pass without it.
    let bed = Bed::with_options(Kind::MySql, "--loose-innodb-snapshot-isolation=ON").await;
    bed.execute("CREATE TABLE orders (id BIGINT)").await;
    let (store, pool) = (bed.store().await, sqlx::MySqlPool::connect(&bed.url).await.unwrap());
    for (rule, kept) in [
        (Duplicate::RunAgain, "duplicate"),
        (Duplicate::Replace, "ours"),
        (Duplicate::Skip, "duplicate"),
    ] {
        let (key, begin) =
            (format!("{rule:?}"), "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; BEGIN");
        let mut tx = pool.begin_with(begin).await.unwrap();
        let order = "SELECT COUNT(*) FROM orders; INSERT INTO orders VALUES (1)";
        sqlx::raw_sql(order).execute(&mut *tx).await.unwrap();
        let duplicate = say("duplicate").dedup_key(&key).enqueue(&store).await.unwrap();
        let id = say("ours").dedup_key(&key).on_duplicate(rule).enqueue_in(&mut tx).await.unwrap();
        tx.commit().await.unwrap();
        let text: String = store.task(duplicate).await.unwrap().unwrap().argument("text").unwrap();
        assert_eq!((id, &*text), (duplicate, kept), "{rule:?}");
    }
    assert_eq!(bed.numbers("SELECT COUNT(*) FROM orders").await, [3]);
}

#[tokio::test]
async fn on_mysql_a_lock_timeout_is_known_in_any_language() {
    let bed = Bed::alone(Kind::MySql).await;
    // On its command line, this would also translate the line that says it is ready.
    bed.execute("SET GLOBAL lc_messages = 'de_DE'").await;
    let (store, pool) = (bed.store().await, sqlx::MySqlPool::connect(&bed.url).await.unwrap());
    let missing = sqlx::raw_sql("SELECT * FROM missing").execute(&pool).await.unwrap_err();
    assert!(missing.to_string().contains("existiert nicht"), "{missing}");
    let call = |text| say(text).dedup_key("key").on_duplicate(Duplicate::Replace);
    let id = call("first").enqueue(&store).await.unwrap();
    let mut tx = Tx::begin(&pool).await.unwrap();
    call("second").enqueue_in(&mut tx).await.unwrap();
    let error = store.cancel(id).await.unwrap_err().to_string();
    assert!(error.starts_with("another transaction holds a lock"), "{error}");
    tx.commit().await.unwrap();
    assert_eq!(store.cancel(id).await.unwrap(), Cancellation::Cancelled);
}

#[tokio::test]
async fn on_mysql_a_statement_takes_a_dedup_key() {
    let (bed, key) = (Bed::new(Kind::MySql).await, "it's a \"key\": \\ 🦀");
    let (store, pool) = (bed.store().await, sqlx::MySqlPool::connect(&bed.url).await.unwrap());
    let run = async |text, key: &str, rule| {
        let statement = say(text).dedup_key(key).on_duplicate(rule).statement(Dialect::MySql);
        let statement = statement.unwrap();
        let query = sqlx::query(statement.sql()).bind(statement.parameter());
        query.execute(&pool).await.unwrap();
    };
    let stored = async || {
        let tasks = store.list_tasks(TaskQuery::default()).await.unwrap();
        Vec::from_iter(tasks.iter().map(|task| task.argument::<String>("text").unwrap()))
    };
    run("first", key, Duplicate::Skip).await;
    run("skipped", key, Duplicate::Skip).await;
    run("other", "another key", Duplicate::Skip).await;
    run("waits anyway", key, Duplicate::RunAgain).await;
    assert_eq!(stored().await, ["first", "other"]);
    run("replaced", key, Duplicate::Replace).await;
    assert_eq!(stored().await, ["replaced", "other"]);
    assert_eq!(store.cancel_by_key("say", key).await.unwrap(), Cancellation::Cancelled);
}

#[tokio::test]
async fn on_postgres_a_database_that_is_not_utf_8_is_refused() {
    let bed = Bed::alone(Kind::Postgres).await;
    for encoding in ["latin1", "sql_ascii"] {
        bed.execute(format!("CREATE DATABASE {encoding} ENCODING '{encoding}' TEMPLATE template0"))
            .await;
        let store = Store::connect(bed.server.as_ref().unwrap().url(encoding)).await.unwrap();
        let error = store.migrate().await.unwrap_err().to_string();
        assert!(error.contains("UTF-8"), "{error}");
    }
}

#[tokio::test]
async fn on_redis_locks_work_again_after_a_fail_over() {
    let (old, new) = (Bed::new(Kind::Redis).await, Bed::new(Kind::Redis).await);
    let (relay, lock) = (Relay::to(&old.url).await, request(Turn::Unscheduled));
    let store = Store::connect(&relay.url).await.unwrap();
    assert!(runs(&store, &lock).await);
    // The old primary keeps its connections, and answers their writes with `READONLY`.
    let port = new.url.rsplit(':').next().unwrap();
    old.redis::<()>(&format!("REPLICAOF 127.0.0.1 {port}")).await;
    relay.redirect(&new.url);
    let mut refusals = 0;
    until("the lock", async || {
        let grant = store.locks().acquire(&lock).await;
        refusals += usize::from(grant.is_err());
        assert!(refusals < 500, "it stays with the old primary: {grant:?}");
        matches!(grant, Ok(Grant::Held(_)))
    })
    .await;
    assert!(new.redis::<bool>("EXISTS job-lock:default:report").await);
}

#[tokio::test]
async fn on_redis_a_cluster_is_refused() {
    // The default is 10,000 above the server's port, and there may be no such port.
    let bus = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let options = format!("--cluster-enabled yes --cluster-port {bus}");
    let bed = Bed::on(Server::with_options(Kind::Redis, &options)).await;
    bed.redis::<()>("CLUSTER ADDSLOTSRANGE 0 16383").await;
    let is_up = async || bed.redis::<String>("CLUSTER INFO").await.contains("cluster_state:ok");
    until("the cluster", is_up).await;
    let error = Store::connect(&bed.url).await.unwrap_err().to_string();
    assert!(error.contains("Cluster"), "{error}");
}

/// This package's `tls-rustls` feature leaves rustls with no default provider.
#[cfg(feature = "tls-rustls")]
#[tokio::test]
#[ignore = "it needs the certificates that `.ci/store-setups tls` makes"]
async fn on_redis_it_connects_over_rustls_with_no_default_provider() {
    let bed = Bed::empty(Kind::Redis).await;
    assert!(bed.url.starts_with("rediss:"), "{}", bed.url);
    assert!(runs(&bed.store().await, &request(Turn::Unscheduled)).await);
}
