//! Exclusion against a client that follows ShedLock's wire format, on the database's clock.

use std::time::Duration;

use async_exec_runtime::spi::{Backend, Turn};
use async_exec_store_tests::{Bed, Kind};

use crate::leases::{history, request, runs, take, tick};

conformance!(databases: each_side_excludes_the_other);
conformance!(sql:
    a_table_from_java_is_adopted_with_its_last_run,
    an_expired_row_with_no_holder_is_free,
);

/// The time now, and in an hour.
fn times(kind: Kind) -> (&'static str, &'static str) {
    match kind {
        Kind::Postgres => (
            "timezone('utc', CURRENT_TIMESTAMP)",
            "timezone('utc', CURRENT_TIMESTAMP) + make_interval(secs => 3600)",
        ),
        Kind::MySql => ("UTC_TIMESTAMP(3)", "TIMESTAMPADD(HOUR, 1, UTC_TIMESTAMP(3))"),
        _ => ("strftime('%Y-%m-%d %H:%M:%f')", "datetime('now', '+1 hour')"),
    }
}

async fn java_acquires(bed: &Bed) -> bool {
    #[cfg(feature = "servers")]
    if bed.kind == Kind::Redis {
        let set = "SET job-lock:default:report ADDED:2030-01-01T00:00:00.000Z@java:1 NX PX 3600000";
        return bed.redis::<Option<String>>(set).await.is_some();
    }
    let (now, later) = times(bed.kind);
    bed.execute(format!(
        "UPDATE shedlock SET lock_until = {later}, locked_at = {now}, locked_by = 'java' \
         WHERE name = 'report' AND lock_until <= {now}"
    ))
    .await;
    bed.numbers("SELECT COUNT(*) FROM shedlock WHERE locked_by = 'java'").await == [1]
}

async fn java_releases(bed: &Bed) {
    #[cfg(feature = "servers")]
    if bed.kind == Kind::Redis {
        return bed.redis("DEL job-lock:default:report").await;
    }
    let (now, _) = times(bed.kind);
    bed.execute(format!("UPDATE shedlock SET lock_until = {now} WHERE locked_by = 'java'")).await;
}

async fn each_side_excludes_the_other(kind: Kind) {
    let bed = Bed::new(kind).await;
    let (store, ours) = (bed.store().await, request(Turn::Unscheduled));
    let token = take(&store, &ours).await.unwrap();
    assert!(!java_acquires(&bed).await);
    store.locks().release(&ours, &token).await.unwrap();

    assert!(java_acquires(&bed).await);
    let javas_tick = request(Turn::Tick(tick(600)));
    assert!(!runs(&store, &ours).await && !runs(&store, &javas_tick).await);
    store.locks().release(&ours, &token).await.unwrap();
    assert!(!runs(&store, &ours).await, "an old token does not free Java's lock");

    java_releases(&bed).await;
    assert!(!runs(&store, &javas_tick).await, "a slower replica does not repeat Java's tick");
    assert!(runs(&store, &request(Turn::Tick(tick(1200)))).await);
}

async fn a_table_from_java_is_adopted_with_its_last_run(kind: Kind) {
    let bed = Bed::empty(kind).await;
    let (now, _) = times(kind);
    bed.execute(format!(
        "CREATE TABLE shedlock (name VARCHAR(64) NOT NULL PRIMARY KEY, \
         lock_until TIMESTAMP(3) NOT NULL, locked_at TIMESTAMP(3) NOT NULL, \
         locked_by VARCHAR(255) NOT NULL); \
         INSERT INTO shedlock VALUES ('report', {now}, {now}, 'nobody')"
    ))
    .await;
    let store = bed.store().await;
    store.migrate().await.unwrap();
    assert!(runs(&store, &request(Turn::Unscheduled)).await);

    let javas_tick = tick(0);
    assert!(java_acquires(&bed).await);
    java_releases(&bed).await;
    let last = history(&store).await.unwrap().settled_until;
    assert!(javas_tick <= last && last < javas_tick + Duration::from_secs(600));
    assert!(!runs(&store, &request(Turn::Tick(javas_tick))).await);
}

async fn an_expired_row_with_no_holder_is_free(kind: Kind) {
    let bed = Bed::empty(kind).await;
    let (now, _) = times(kind);
    bed.execute(format!(
        "CREATE TABLE shedlock (name VARCHAR(64) PRIMARY KEY, lock_until TIMESTAMP(3) NULL, \
         locked_at TIMESTAMP(3) NULL, locked_by VARCHAR(255)); \
         INSERT INTO shedlock VALUES ('report', {now}, {now}, NULL)"
    ))
    .await;
    let store = bed.store().await;
    store.migrate().await.unwrap();
    assert!(runs(&store, &request(Turn::Unscheduled)).await);
}

#[cfg(feature = "servers")]
#[tokio::test]
async fn on_postgres_columns_with_a_time_zone_work_and_are_warned_of() {
    let (bed, probe) = (Bed::new(Kind::Postgres).await, crate::probe::Probe::new());
    bed.execute(
        "ALTER TABLE shedlock ALTER lock_until TYPE TIMESTAMPTZ, ALTER locked_at TYPE TIMESTAMPTZ",
    )
    .await;
    let (store, _logging) = (bed.store().await, probe.hear_warnings());
    let _runtime = probe.enable(&store);
    assert!(probe.next().await.contains("TIMESTAMPTZ"));
    take(&store, &request(Turn::Unscheduled)).await.unwrap();
    assert_eq!(take(&store, &request(Turn::Unscheduled)).await, None);
    let minutes = "SELECT round(extract(epoch FROM lock_until - now()) / 60)::bigint FROM shedlock";
    assert_eq!(bed.numbers(minutes).await, [60]);
}

#[cfg(feature = "servers")]
#[tokio::test]
async fn redis_keys_follow_shedlocks_environment() {
    let bed = Bed::new(Kind::Redis).await;
    let store = bed.store().await.redis_key_prefix("job-lock:prod");
    take(&store, &request(Turn::Unscheduled)).await.unwrap();
    let value: String = bed.redis("GET job-lock:prod:report").await;
    assert!(value.starts_with("ADDED:2") && value.contains("Z@"), "{value}");
    assert!((1..=3_600_000).contains(&bed.redis::<i64>("PTTL job-lock:prod:report").await));
    assert!(java_acquires(&bed).await, "the default environment is another lock");
}
