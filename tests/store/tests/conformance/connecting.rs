//! Connecting, and making the tables.

use async_exec_runtime::spi::{Backend, Turn};
use async_exec_store::Store;
use async_exec_store_tests::{Bed, Kind, with_pool};

use crate::leases::{request, runs};
use crate::probe::{Probe, say};

conformance!(sql:
    replicas_migrate_at_once_and_leave_sqlx_alone,
    missing_tables_ask_for_a_migration,
    a_newer_format_is_refused,
);

async fn replicas_migrate_at_once_and_leave_sqlx_alone(kind: Kind) {
    let bed = Bed::empty(kind).await;
    let replicas = (0..6).map(|_| {
        let url = bed.url.clone();
        async move { Store::connect(url).await.unwrap().migrate().await.unwrap() }
    });
    replicas.collect::<tokio::task::JoinSet<_>>().join_all().await;
    assert_eq!(bed.numbers("SELECT version FROM async_exec_schema").await, [3]);
    // This fails if the table is there.
    bed.execute("CREATE TABLE _sqlx_migrations (version BIGINT)").await;
}

async fn missing_tables_ask_for_a_migration(kind: Kind) {
    let bed = Bed::empty(kind).await;
    let store = bed.store().await;
    let lock = store.locks().acquire(&request(Turn::Unscheduled)).await.unwrap_err().to_string();
    for error in [say("").enqueue(&store).await.unwrap_err().to_string(), lock] {
        assert!(error.contains("Store::migrate"), "{error}");
    }
    let probe = Probe::new();
    let _runtime = probe.enable(&store);
    store.migrate().await.unwrap();
    say("late").enqueue(&store).await.unwrap();
    assert_eq!(probe.next().await, "late");
}

async fn a_newer_format_is_refused(kind: Kind) {
    let bed = Bed::new(kind).await;
    let store = bed.store().await;
    assert!(runs(&store, &request(Turn::Unscheduled)).await);
    bed.execute("INSERT INTO async_exec_schema VALUES (4)").await;
    let in_transaction = with_pool!(bed, 1, |pool| {
        say("").enqueue_in(&mut pool.begin().await.unwrap()).await.unwrap_err()
    });
    for error in [
        Store::connect(&bed.url).await.unwrap_err().to_string(),
        store.migrate().await.unwrap_err().to_string(),
        say("").enqueue(&store).await.unwrap_err().to_string(),
        in_transaction.to_string(),
        store.backlog().await.unwrap_err().to_string(),
        store.locks().acquire(&request(Turn::Unscheduled)).await.unwrap_err().to_string(),
    ] {
        assert!(error.contains("format version 4") && error.contains("newer"), "{error}");
    }
    assert_eq!(bed.count("1 = 1").await, 0);
}

#[tokio::test]
async fn no_message_shows_a_password() {
    // Ours, and it hangs up on everyone.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let at = listener.local_addr().unwrap();
    std::thread::spawn(move || listener.incoming().for_each(drop));
    for scheme in ["postgres", "mysql", "redis", "oracle"] {
        for rest in [
            format!("user:hunter2@{at}/0"),
            format!("user:hunter2@{at}x/0"),
            format!("user:hunter2/hunter2@{at}/0"),
            format!("{at}/0?password=hunter2"),
        ] {
            let error = Store::connect(format!("{scheme}://{rest}")).await.unwrap_err();
            let shown = format!("{error} {error:?}");
            assert!(
                shown.contains("cannot open the store") && !shown.contains("hunter2"),
                "{shown}"
            );
        }
    }
}

#[tokio::test]
async fn a_store_in_memory_works_on_one_thread() {
    let (store, probe) = (Store::connect("sqlite::memory:").await.unwrap(), Probe::new());
    store.migrate().await.unwrap();
    let runtime = probe.enable(&store);
    say("here").enqueue(&store).await.unwrap();
    assert_eq!(probe.next().await, "here");
    runtime.shutdown().await;
    assert_eq!(store.backlog().await.unwrap(), Default::default());
}

#[cfg(feature = "servers")]
#[tokio::test]
async fn on_postgres_a_shedlock_table_further_along_the_search_path_is_not_shadowed() {
    let bed = Bed::new(Kind::Postgres).await;
    bed.execute("CREATE SCHEMA app; DROP TABLE async_exec_schema").await;
    let url = format!("{}&options=-csearch_path%3Dapp,public", bed.url);
    Store::connect(url).await.unwrap().migrate().await.unwrap();
    let tables = "SELECT COUNT(*) FROM pg_tables WHERE schemaname = 'app' AND tablename = ";
    assert_eq!(bed.numbers(format!("{tables} 'async_exec_task'")).await, [1]);
    assert_eq!(bed.numbers(format!("{tables} 'shedlock'")).await, [0]);
}

#[cfg(feature = "servers")]
#[tokio::test]
async fn a_password_that_strays_into_the_database_name_is_not_shown() {
    let bed = Bed::empty(Kind::Postgres).await;
    let error = Store::connect(bed.url.replace('?', "&password=hunter2?")).await.unwrap_err();
    assert!(!error.to_string().contains("hunter2"), "{error}");
}
