//! What the application's open transactions and locked rows may hold up: only their own task.

use std::time::Duration;

use async_exec_runtime::spi::{Backend, LockRequest, Turn};
use async_exec_store_tests::{Bed, Kind, soon, until, with_pool};
use sqlx::{AnyConnection, AssertSqlSafe};

use crate::leases::{request, runs, take};
use crate::probe::{Probe, gated, say};

conformance!(sql_servers:
    a_key_that_was_freed_after_the_snapshot_is_free,
    a_key_that_was_taken_after_the_snapshot_holds_up_nobody,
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
    let due = bed.numbers(format!("SELECT due_at FROM async_exec_task WHERE id = {id}")).await[0];
    let later = due + LEASE.as_micros() as i64;
    bed.until_count(&format!("id = {id} AND crashes = 0 AND due_at > {later}"), 1).await;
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
    let first = gated("first").dedup_key("key").enqueue(&store).await.unwrap();
    assert_eq!(probe.next().await, "first");
    with_pool!(bed, 1, |pool| {
        let mut tx = pool.begin_with(begin(kind)).await.unwrap();
        sqlx::raw_sql(TAKE_SNAPSHOT).execute(&mut *tx).await.unwrap();
        probe.let_through(2);
        bed.until_count("state = 'done'", 1).await;
        assert_ne!(gated("second").dedup_key("key").enqueue_in(&mut tx).await.unwrap(), first);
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
        assert_eq!(gated("twin").dedup_key("key").enqueue_in(&mut tx).await.unwrap(), keyed);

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
