//! What the application's open transactions and locked rows may hold up: only their own task.

use std::time::Duration;

use async_exec_runtime::spi::{Backend, LockRequest, Turn};
use async_exec_store::Store;
use async_exec_store_tests::{Bed, Kind, PATIENCE, soon, until, with_pool};
use sqlx::{AnyConnection, AssertSqlSafe};

use crate::leases::{HOUR, request, runs, take};
use crate::probe::{Probe, gated, say};

conformance!(sql_servers:
    no_suspect_starts_until_the_outcome_of_another_is_stored,
    a_key_that_was_freed_after_the_snapshot_is_free,
    a_key_that_was_taken_after_the_snapshot_holds_up_nobody,
    open_transactions_can_find_the_same_key_taken,
    an_enqueue_that_waits_for_a_key_holds_up_no_lease,
    a_locked_row_costs_no_other_task_its_claim,
    a_locked_lease_holds_up_no_other_and_is_released_later,
    enqueues_alone_in_their_transactions_never_conflict,
);

const LEASE: Duration = Duration::from_secs(2);

async fn lock_rows(bed: &Bed, rows: &str) -> AnyConnection {
    let mut connection = bed.connection().await;
    let lock = AssertSqlSafe(format!("BEGIN; SELECT 1 FROM {rows} FOR UPDATE"));
    sqlx::raw_sql(lock).execute(&mut connection).await.unwrap();
    connection
}

/// Waits until the claim on this task has been renewed for longer than a lease.
async fn until_renewed(bed: &Bed, id: i64) {
    let until =
        bed.numbers(format!("SELECT lease_until FROM async_exec_task WHERE id = {id}")).await[0];
    let later = until + LEASE.as_micros() as i64;
    bed.until_count(&format!("id = {id} AND crashes = 0 AND lease_until > {later}"), 1).await;
}

/// Each database's own default. With a higher level PostgreSQL asks the application to retry.
fn begin(kind: Kind) -> &'static str {
    match kind {
        Kind::Postgres => "BEGIN ISOLATION LEVEL READ COMMITTED",
        _ => "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; BEGIN",
    }
}

const TAKE_SNAPSHOT: &str = "SELECT COUNT(*) FROM shedlock";

async fn a_key_that_was_freed_after_the_snapshot_is_free(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let _runtime = probe.enable(&store);
    let older = say("older").dedup_key("older").delay(HOUR).enqueue(&store).await.unwrap();
    let first = gated("first").dedup_key("key").enqueue(&store).await.unwrap();
    assert_eq!(probe.next().await, "first");
    with_pool!(bed, 1, |pool| {
        let mut tx = pool.begin_with(begin(kind)).await.unwrap();
        sqlx::raw_sql(TAKE_SNAPSHOT).execute(&mut *tx).await.unwrap();
        probe.let_through(1);
        bed.until_count(&format!("id = {first} AND state = 'done'"), 1).await;
        assert_ne!(gated("second").dedup_key("key").enqueue_in(&mut tx).await.unwrap(), first);

        for call in [say("other"), say("other").dedup_key("aaa"), say("other").dedup_key("zzz")] {
            call.enqueue(&store).await.unwrap();
            assert_eq!(probe.next().await, "other");
        }
        bed.execute(format!("UPDATE async_exec_task SET due_at = 0 WHERE id = {older}")).await;
        assert_eq!(probe.next().await, "older");
        bed.until_count("state = 'done' AND crashes = 0", 5).await;
        tx.commit().await.unwrap();
    });
    assert_eq!(probe.next().await, "second");
}

async fn a_key_that_was_taken_after_the_snapshot_holds_up_nobody(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await.lease(LEASE);
    let _runtime = probe.enable(&store);
    let bystander = gated("bystander").enqueue(&store).await.unwrap();
    assert_eq!(probe.next().await, "bystander");
    with_pool!(bed, 1, |pool| {
        let mut tx = pool.begin_with(begin(kind)).await.unwrap();
        sqlx::raw_sql(TAKE_SNAPSHOT).execute(&mut *tx).await.unwrap();
        let keyed = gated("keyed").dedup_key("key").enqueue(&store).await.unwrap();
        assert_eq!(probe.next().await, "keyed");
        assert_eq!(gated("duplicate").dedup_key("key").enqueue_in(&mut tx).await.unwrap(), keyed);

        for call in [say("other"), say("other").dedup_key("aaa"), say("other").dedup_key("zzz")] {
            soon("an enqueue", call.enqueue(&store)).await.unwrap();
            assert_eq!(probe.next().await, "other");
        }
        tokio::join!(until_renewed(&bed, bystander), until_renewed(&bed, keyed));
        probe.let_through(2);
        bed.until_count(&format!("id = {bystander} AND state = 'done'"), 1).await;
        tx.commit().await.unwrap();
    });
    bed.until_count("state = 'done' AND crashes = 0", 5).await;
    assert_eq!((bed.count("1 = 1").await, probe.rest().await), (5, vec![]));
}

async fn open_transactions_can_find_the_same_key_taken(kind: Kind) {
    let bed = Bed::new(kind).await;
    let store = bed.store().await;
    for key in ["key", "", &"k".repeat(255)] {
        let id = say("").dedup_key(key).enqueue(&store).await.unwrap();
        with_pool!(bed, 3, |pool| {
            let mut open = Vec::new();
            for _ in 0..3 {
                let mut tx = pool.begin_with(begin(kind)).await.unwrap();
                assert_eq!(say("").dedup_key(key).enqueue_in(&mut tx).await.unwrap(), id);
                open.push(tx);
            }
            for tx in open {
                tx.commit().await.unwrap();
            }
        });
    }
    assert_eq!(bed.count("1 = 1").await, 3);
}

async fn an_enqueue_that_waits_for_a_key_holds_up_no_lease(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    with_pool!(bed, 1, |pool| {
        let store = Store::from(pool.clone()).connections(1).lease(LEASE * 2);
        let bystander = gated("bystander").enqueue(&store).await.unwrap();
        let _runtime = probe.enable(&store);
        assert_eq!(probe.next().await, "bystander");
        let mut tx = pool.begin().await.unwrap();
        let first = say("").dedup_key("key").delay(HOUR).enqueue_in(&mut tx).await.unwrap();
        let meanwhile = async {
            for _ in 0..2 {
                until_renewed(&bed, bystander).await;
                assert!(runs(&store, &request(Turn::Unscheduled)).await);
            }
            tx.commit().await.unwrap();
        };
        let (second, ()) = tokio::join!(say("").dedup_key("key").enqueue(&store), meanwhile);
        assert_eq!(second.unwrap(), first);
        probe.let_through(1);
    });
}

async fn a_locked_row_costs_no_other_task_its_claim(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await.lease(LEASE);
    let _runtime = probe.enable(&store);
    let mut ids = Vec::new();
    for _ in 0..10 {
        ids.push(gated("began").enqueue(&store).await.unwrap());
        assert_eq!(probe.next().await, "began");
    }
    let holder = lock_rows(&bed, &format!("async_exec_task WHERE id = {}", ids[4])).await;
    until_renewed(&bed, ids[9]).await;
    Backend::ping(&store).await.unwrap();
    probe.let_through(11);
    bed.until_count("state = 'done' AND crashes = 0", 9).await;
    assert_eq!(probe.rest().await, [""; 0]);
    drop(holder);
    bed.until_count("state = 'done'", 10).await;
}

async fn a_locked_lease_holds_up_no_other_and_is_released_later(kind: Kind) {
    let bed = Bed::new(kind).await;
    let (store, stuck) = (bed.store().await, request(Turn::Unscheduled));
    let other = LockRequest { name: "other".to_owned(), ..stuck.clone() };
    let token = take(&store, &stuck).await.unwrap();
    let holder = lock_rows(&bed, "shedlock WHERE name = 'report'").await;
    let others_go_on = async {
        for _ in 0..5 {
            let token = take(&store, &other).await.unwrap();
            assert!(store.locks().renew(&other, &token).await.unwrap());
            store.locks().release(&other, &token).await.unwrap();
            Backend::ping(&store).await.unwrap();
        }
    };
    tokio::select! {
        biased;
        Ok(()) = store.locks().release(&stuck, &token) => panic!("its row is locked"),
        () = others_go_on => drop(holder),
    }
    until("the release to be repeated", async || runs(&store, &stuck).await).await;
}

async fn enqueues_alone_in_their_transactions_never_conflict(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let _runtime = probe.enable(&bed.store().await);
    with_pool!(bed, 8, |pool| {
        let clients = (0..8).map(|client| {
            let pool = pool.clone();
            async move {
                for number in 0..40 {
                    let mut tx = pool.begin().await.unwrap();
                    let call = say("");
                    let call = if number % 2 == 0 {
                        call
                    } else {
                        call.dedup_key(format!("{number}-{client}"))
                    };
                    call.enqueue_in(&mut tx).await.unwrap();
                    tx.commit().await.unwrap();
                }
            }
        });
        clients.collect::<tokio::task::JoinSet<_>>().join_all().await;
    });
    bed.until_count("state = 'done'", 320).await;
    assert_eq!(probe.rest().await.len(), 320);
}

#[tokio::test(flavor = "multi_thread")]
async fn mysql_session_settings_change_nothing() {
    const SETTINGS: &str =
        "SET sql_safe_updates = 1, sql_select_limit = 2, autocommit = 0, completion_type = 1";
    let (bed, probe) = (Bed::new(Kind::MySql).await, Probe::new());
    let options = sqlx::mysql::MySqlPoolOptions::new().after_connect(|connection, _| {
        Box::pin(async { sqlx::Executor::execute(connection, SETTINGS).await.map(drop) })
    });
    let store = Store::from(options.connect(&bed.url).await.unwrap());
    for key in 0..5 {
        say("").dedup_key(key.to_string()).enqueue(&store).await.unwrap();
    }
    let _runtime = probe.enable(&store);
    bed.until_count("state = 'done' AND crashes = 0", 5).await;
    assert!(runs(&store, &request(Turn::Unscheduled)).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_writer_on_sqlite_does_not_fail_the_health_check() {
    let bed = Bed::new(Kind::Sqlite).await;
    let options: sqlx::sqlite::SqliteConnectOptions = bed.url.parse().unwrap();
    let pool = sqlx::SqlitePool::connect_with(options.busy_timeout(PATIENCE)).await.unwrap();
    let (store, _writer) =
        (Store::from(pool.clone()), pool.begin_with("BEGIN IMMEDIATE").await.unwrap());
    for _ in 0..2 {
        store.retry_dead(1).await.unwrap_err();
        Backend::ping(&store).await.unwrap();
    }
}

/// The second may kill the process, which would count against the first once more.
async fn no_suspect_starts_until_the_outcome_of_another_is_stored(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await.lease(HOUR);
    store.enqueue_all([1, 2].map(|number| crate::prefetch::step(number, true))).await.unwrap();
    bed.execute("UPDATE async_exec_task SET crashes = 2, needs_slot = true").await;
    let _runtime = probe.enable(&store);
    assert_eq!(probe.next().await, "1");
    let mut other = lock_rows(&bed, "async_exec_task WHERE id = 1").await;
    probe.let_through(2);
    for text in ["one", "another"] {
        say(text).enqueue(&store).await.unwrap();
        assert_eq!(probe.next().await, text);
    }
    sqlx::raw_sql("ROLLBACK").execute(&mut other).await.unwrap();
    assert_eq!(probe.next().await, "2");
}
