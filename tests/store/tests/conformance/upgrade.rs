//! A rolling deploy: released replicas beside new ones, before and after the migration.

use std::time::Duration;

use async_exec_runtime::spi::Turn;
use async_exec_store_tests::{Bed, Kind};

use crate::leases::{request, runs};
use crate::limits::one_at_a_time;
use crate::probe::{Probe, say};

conformance!(sql:
    the_statements_of_format_1_work_on_the_latest_tables,
    tasks_go_on_while_the_tables_are_migrated,
    what_needs_the_migration_says_so_and_holds_up_nothing,
);

async fn format_1(kind: Kind) -> Bed {
    let bed = Bed::empty(kind).await;
    bed.execute(match kind {
        Kind::Postgres => include_str!("../../fixtures/format-1/postgres.sql"),
        Kind::MySql => include_str!("../../fixtures/format-1/mysql.sql"),
        _ => include_str!("../../fixtures/format-1/sqlite.sql"),
    })
    .await;
    bed
}

async fn the_statements_of_format_1_work_on_the_latest_tables(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    for text in ["succeeds", "handed back", "dies", "rescued"] {
        say(text).enqueue(&store).await.unwrap();
    }
    bed.execute(match kind {
        Kind::Postgres => include_str!("../../fixtures/format-1/statements-postgres.sql"),
        Kind::MySql => include_str!("../../fixtures/format-1/statements-mysql.sql"),
        _ => include_str!("../../fixtures/format-1/statements-sqlite.sql"),
    })
    .await;
    assert_eq!(bed.numbers("SELECT MAX(version) FROM async_exec_schema").await, [1]);
    assert_eq!(bed.numbers("SELECT id FROM async_exec_task ORDER BY id").await, [2, 3, 4, 5]);
    assert_eq!(store.dead_tasks(9).await.unwrap()[0].id, 3);
    assert_eq!(say("twin").dedup_key("old").enqueue(&store).await.unwrap(), 5);
    for (second, is_new) in [(1_700_000_000, false), (1_700_000_001, true)] {
        assert_eq!(runs(&store, &request(Turn::Tick(Duration::from_secs(second)))).await, is_new);
    }
    let _runtime = probe.enable(&store);
    let mut ran = [probe.next().await, probe.next().await, probe.next().await];
    ran.sort();
    assert_eq!(ran, ["handed back", "old", "rescued"]);
}

async fn tasks_go_on_while_the_tables_are_migrated(kind: Kind) {
    let (bed, probe) = (format_1(kind).await, Probe::new());
    let store = bed.store().await;
    let _runtime = probe.enable(&store);
    let round = async || {
        for number in 0..20 {
            say(&number.to_string()).enqueue(&store).await.unwrap();
            assert_eq!(probe.next().await, number.to_string());
        }
    };
    round().await;
    let other = bed.store().await;
    tokio::join!(round(), other.migrate()).1.unwrap();
    round().await;
    bed.until_count("state = 'done' AND priority = 1000000", 60).await;
}

async fn what_needs_the_migration_says_so_and_holds_up_nothing(kind: Kind) {
    let (bed, probe) = (format_1(kind).await, Probe::new());
    let store = bed.store().await;
    let limited = one_at_a_time(1).enqueue(&store).await.unwrap();
    for error in [
        say("").priority(1).enqueue(&store).await.unwrap_err(),
        say("").submit::<()>(&store).await.unwrap_err(),
        store.cancel(limited).await.unwrap_err(),
    ] {
        assert!(error.to_string().contains("call `Store::migrate`"), "{error}");
    }
    let _runtime = probe.enable(&store);
    for _ in 0..2 {
        say("plain").enqueue(&store).await.unwrap();
        assert_eq!(probe.next().await, "plain");
    }
    assert_eq!(store.task(limited).await.unwrap().unwrap().started_at, None);
    store.migrate().await.unwrap();
    assert_eq!(probe.next().await, "1");
    probe.let_through(1);
}

#[tokio::test]
async fn start_up_names_the_migration_that_is_missing() {
    let (bed, probe) = (format_1(Kind::Sqlite).await, Probe::new());
    let (store, _logging) = (bed.store().await, probe.hear_warnings());
    let _runtime = probe.enable(&store);
    let warning = probe.next().await;
    assert!(warning.contains("migrations/sqlite/0002_control_and_history.sql"), "{warning}");
    assert!(!warning.contains("0001"), "{warning}");
}
