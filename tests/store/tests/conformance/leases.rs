//! The lock operations, called as the scheduler calls them.

use std::time::{Duration, SystemTime};

use async_exec_runtime::StoreFailure;
use async_exec_runtime::spi::{Backend, Declaration, Duty, Grant, History, LockRequest, Turn};
use async_exec_store::Store;
use async_exec_store_tests::{Bed, Kind, until};

conformance!(all:
    a_tick_is_granted_once_in_any_order,
    of_many_racers_one_wins,
    a_replaced_holder_can_neither_renew_nor_release,
    a_pause_counts_from_the_last_finish,
    lock_at_least_outlasts_the_release,
    a_clock_days_ahead_is_an_error,
    any_text_is_a_name,
);

pub(crate) const HOUR: Duration = Duration::from_secs(3600);

pub(crate) fn request(turn: Turn) -> LockRequest {
    let [name, job] = ["report"; 2].map(String::from);
    LockRequest {
        name,
        job,
        lineage: None,
        attempt: fastrand::u64(..),
        turn,
        lease: HOUR,
        at_least: Duration::ZERO,
        run: Default::default(),
    }
}

/// What a replica hears as it starts the job.
pub(crate) async fn history(store: &Store) -> Result<History, StoreFailure> {
    let [lock, job] = ["report"; 2].map(String::from);
    let duty = Duty::Runs(Vec::new());
    store
        .locks()
        .declare(&Declaration { lock, job, lineage: None, replica: 1, since: tick(0), duty })
        .await
}

/// A whole second, this many from now.
pub(crate) fn tick(offset: i64) -> Duration {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    Duration::from_secs(now.saturating_add_signed(offset))
}

pub(crate) async fn take(store: &Store, request: &LockRequest) -> Option<String> {
    match store.locks().acquire(request).await.unwrap() {
        Grant::Held(token) => Some(token),
        Grant::Taken | Grant::Busy | Grant::BusyWithOtherJob | Grant::NotBefore(_) => None,
    }
}

/// Takes and releases the lock, and returns whether it could.
pub(crate) async fn runs(store: &Store, request: &LockRequest) -> bool {
    let Some(token) = take(store, request).await else { return false };
    store.locks().release(request, &token).await.unwrap();
    true
}

async fn a_tick_is_granted_once_in_any_order(kind: Kind) {
    let bed = Bed::new(kind).await;
    let (store, first) = (bed.store().await, tick(0));
    assert_eq!(history(&store).await.unwrap().last_run, None);
    for (seconds, is_new) in [(5, true), (5, false), (3, true), (4, true), (3, false), (5, false)] {
        let turn = Turn::Tick(first + Duration::from_secs(seconds));
        assert_eq!(runs(&store, &request(turn)).await, is_new, "{seconds}");
    }
    assert_eq!(history(&store).await.unwrap().settled_until, first + Duration::from_secs(5));
}

async fn of_many_racers_one_wins(kind: Kind) {
    let bed = Bed::new(kind).await;
    let mut stores = Vec::new();
    for _ in 0..5 {
        stores.push(bed.store().await);
    }
    for round in 0..30 {
        let turn = Turn::Tick(Duration::from_secs(round));
        let racers =
            stores.iter().cloned().map(|store| async move { runs(&store, &request(turn)).await });
        let results = racers.collect::<tokio::task::JoinSet<_>>().join_all().await;
        assert_eq!(results.iter().filter(|&&won| won).count(), 1, "round {round}");
    }
}

async fn a_replaced_holder_can_neither_renew_nor_release(kind: Kind) {
    let bed = Bed::new(kind).await;
    let (store, long) = (bed.store().await, request(Turn::Unscheduled));
    let short = LockRequest { lease: Duration::from_millis(100), ..long.clone() };
    let (stale, mut successor) = (take(&store, &short).await.unwrap(), None);
    until("the lease to expire", async || {
        successor = take(&store, &long).await;
        successor.is_some()
    })
    .await;
    assert!(!store.locks().renew(&long, &stale).await.unwrap());
    store.locks().release(&long, &stale).await.unwrap();
    let blocked = request(Turn::Tick(tick(0)));
    assert!(!runs(&store, &blocked).await);

    let successor = successor.unwrap();
    assert!(store.locks().renew(&long, &successor).await.unwrap());
    store.locks().release(&long, &successor).await.unwrap();
    assert!(
        !store.locks().renew(&long, &successor).await.unwrap(),
        "a late renewal revives nothing"
    );
    assert!(runs(&store, &blocked).await, "a refusal did not use the tick up");
}

async fn a_pause_counts_from_the_last_finish(kind: Kind) {
    let bed = Bed::new(kind).await;
    let (one, other, hourly) =
        (bed.store().await, bed.store().await, request(Turn::AfterPause(HOUR)));
    assert!(runs(&one, &hourly).await);
    let grant = other.locks().acquire(&hourly).await.unwrap();
    assert!(
        matches!(grant, Grant::NotBefore(left) if HOUR / 2 < left && left <= HOUR),
        "{grant:?}"
    );
    let brief = request(Turn::AfterPause(Duration::from_millis(50)));
    until("the pause to end", async || runs(&other, &brief).await).await;
}

async fn lock_at_least_outlasts_the_release(kind: Kind) {
    let bed = Bed::new(kind).await;
    let (store, plain) = (bed.store().await, request(Turn::Unscheduled));
    let (hold, began) = (Duration::from_millis(300), std::time::Instant::now());
    assert!(runs(&store, &LockRequest { at_least: hold, ..plain.clone() }).await);
    until("the hold to end", async || runs(&store, &plain).await).await;
    assert!(began.elapsed() >= hold - Duration::from_millis(2));
}

async fn a_clock_days_ahead_is_an_error(kind: Kind) {
    let bed = Bed::new(kind).await;
    let store = bed.store().await;
    let error = store.locks().acquire(&request(Turn::Tick(tick(0) + HOUR * 48))).await.unwrap_err();
    assert!(error.to_string().contains("skew"), "{error}");
    assert!(runs(&store, &request(Turn::Tick(tick(0)))).await);
}

async fn any_text_is_a_name(kind: Kind) {
    let bed = Bed::new(kind).await;
    let store = bed.store().await;
    for name in ["a", "A", "'; DROP TABLE shedlock; -- $1 ?", &"🦀".repeat(64)] {
        let request = LockRequest { name: name.to_owned(), ..request(Turn::Unscheduled) };
        let token = take(&store, &request).await.unwrap();
        assert_eq!(take(&store, &request).await, None);
        assert!(store.locks().renew(&request, &token).await.unwrap());
    }
}
