//! Each of our futures is dropped at its first await point, then at its second, and so on.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use async_exec_runtime::spi::{Backend, Grant, LockRequest, Turn};
use async_exec_store::{Store, Tx};
use async_exec_store_tests::{Bed, Kind, soon, until, with_pool};

use crate::leases::{request, runs, take};
use crate::probe::{Probe, say};

conformance!(sql:
    a_dropped_enqueue_stores_its_task_whole_or_not_at_all,
    a_dropped_transaction_spoils_no_later_one,
    a_dropped_migration_is_finished_by_the_next,
);
conformance!(all: a_dropped_acquire_or_release_leaves_the_lock_free);

/// `None` if the future was dropped, on being woken from its `waits`th wait.
async fn dropped_after<T>(waits: usize, future: impl Future<Output = T>) -> Option<T> {
    let (mut future, mut polls) = (pin!(future), 0..waits);
    let limited = poll_fn(|cx| match polls.next() {
        Some(_) => future.as_mut().poll(cx).map(Some),
        None => Poll::Ready(None),
    });
    soon("a future to be woken", limited).await
}

async fn a_dropped_enqueue_stores_its_task_whole_or_not_at_all(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let (store, mut keys) = (bed.store().await, 0);
    for waits in 1.. {
        let call = || say("").dedup_key(waits.to_string()).enqueue(&store);
        let first = dropped_after(waits, call()).await.map(Result::unwrap);
        let id = call().await.unwrap();
        keys += 1;
        assert_eq!(bed.count("1 = 1").await, keys, "after {waits} waits");
        if let Some(first) = first {
            assert_eq!(first, id);
            break;
        }
    }
    assert!(keys > 1);
    let _runtime = probe.enable(&store);
    bed.until_count("state = 'done'", keys).await;
    assert_eq!(probe.rest().await.len() as i64, keys);
}

async fn a_dropped_transaction_spoils_no_later_one(kind: Kind) {
    let bed = Bed::new(kind).await;
    with_pool!(bed, 1, |pool| {
        let store = Store::from(pool.clone());
        let in_transaction = async |text: &str| {
            let mut tx = Tx::begin(&pool).await.unwrap();
            say(text).dedup_key(text).enqueue_in(&mut tx).await.unwrap();
            tx.commit().await.unwrap();
        };
        for waits in 1.. {
            let ended = match kind {
                // sqlx can lose its place in MySQL's reply to any query that is dropped.
                Kind::MySql => dropped_after(waits, Tx::begin(&pool)).await.map(drop),
                _ => dropped_after(waits, in_transaction(&format!("dropped {waits}"))).await,
            };
            in_transaction(&format!("kept {waits}")).await;
            assert_eq!(bed.count("dedup_key LIKE 'kept%'").await, waits as i64);
            say("").dedup_key(format!("dropped {waits}")).enqueue(&store).await.unwrap();
            assert_eq!(bed.count("1 = 1").await, 2 * waits as i64);
            if ended.is_some() {
                break;
            }
        }
    });
}

async fn a_dropped_migration_is_finished_by_the_next(kind: Kind) {
    let bed = Bed::empty(kind).await;
    let store = bed.store().await;
    for waits in 1.. {
        if let Some(migrated) = dropped_after(waits, store.migrate()).await {
            migrated.unwrap();
            break;
        }
    }
    assert_eq!(bed.numbers("SELECT version FROM async_exec_schema").await, [3]);
    say("").enqueue(&store).await.unwrap();
    assert_eq!(bed.count("priority IS NULL").await, 1);
}

async fn a_dropped_acquire_or_release_leaves_the_lock_free(kind: Kind) {
    let bed = Bed::new(kind).await;
    let (store, other) = (bed.store().await, bed.store().await);
    let mut waits = 1;
    for round in 0..1000 {
        let lock = LockRequest { name: round.to_string(), ..request(Turn::Unscheduled) };
        let token = take(&store, &lock).await.unwrap();
        let released = dropped_after(waits, store.locks().release(&lock, &token)).await;
        until("the release", async || runs(&other, &lock).await).await;

        let granted = dropped_after(waits, store.locks().acquire(&lock)).await;
        if let Some(Ok(Grant::Held(token))) = &granted {
            store.locks().release(&lock, token).await.unwrap();
        }
        until("the lock to be free", async || runs(&other, &lock).await).await;
        // Both go on in other tasks, which may be done before the first wait. That round is tried again.
        if granted.is_none() || released.is_none() {
            waits += 1;
        } else if waits > 1 {
            return;
        }
    }
    panic!("none was dropped, or none came to an end");
}
