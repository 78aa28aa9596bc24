//! Steps that commit with the user's writes.

use std::time::Duration;

use async_exec_runtime::{Inject, current_task};
use async_exec_store::{Steps, Store, TaskState, Tx, durable_task};
use async_exec_store_tests::programs::BOOKINGS;
use async_exec_store_tests::{Bed, Kind, Pool, soon, until};

use super::MOMENT;
use crate::probe::{Probe, say, until_state};

conformance!(sql:
    writes_commit_with_their_step_or_not_at_all,
    a_pool_of_another_database_is_refused,
);
conformance!(sql_servers: a_long_transaction_keeps_its_lease_and_commits);

#[durable_task(retries = 1, retry_delay = "1ms")]
async fn booked(
    is_slow: bool,
    steps: &mut Steps,
    Inject(probe): Inject<Probe>,
) -> anyhow::Result<u32> {
    macro_rules! book {
        ($pool:ident) => {
            steps
                .transaction("book", $pool, async |tx| {
                    let attempt = current_task().unwrap().attempt();
                    let insert =
                        sqlx::AssertSqlSafe(format!("INSERT INTO bookings VALUES ({attempt})"));
                    sqlx::raw_sql(insert).execute(&mut **tx).await?;
                    let told = probe.clone();
                    Tx::after_commit(tx, move || told.say("committed"));
                    if is_slow {
                        probe.say_and_wait("open").await;
                    } else if attempt == 1 {
                        anyhow::bail!("not yet");
                    }
                    Ok(attempt)
                })
                .await?
        };
    }
    let attempt = match probe.pool.as_ref().unwrap() {
        Pool::Sqlite(pool) => book!(pool),
        #[cfg(feature = "servers")]
        Pool::Postgres(pool) => book!(pool),
        #[cfg(feature = "servers")]
        Pool::MySql(pool) => book!(pool),
    };
    steps.sleep("replay", MOMENT).await;
    Ok(attempt)
}

async fn with_bookings(kind: Kind) -> (Bed, Probe) {
    let bed = Bed::new(kind).await;
    bed.execute(BOOKINGS).await;
    let probe = Probe::with_pool(bed.pool(1).await);
    (bed, probe)
}

async fn writes_commit_with_their_step_or_not_at_all(kind: Kind) {
    let (bed, probe) = with_bookings(kind).await;
    let store = bed.store().await;
    let _runtime = probe.enable(&store);
    assert_eq!(soon("its value", booked(false).submit(&store).await.unwrap()).await.unwrap(), 2);
    assert_eq!(bed.numbers("SELECT token FROM bookings").await, [2]);
    assert_eq!(probe.rest().await, ["committed"]);
}

async fn a_pool_of_another_database_is_refused(kind: Kind) {
    let (with_tables, bare) = (with_bookings(kind).await.0, Bed::empty(kind).await);
    bare.execute(BOOKINGS).await;
    say("so that the other store has a task with the same id")
        .enqueue(&with_tables.store().await)
        .await
        .unwrap();
    let own = Bed::new(kind).await;
    for (other, store) in [(&with_tables, own.store().await), (&bare, Store::in_memory())] {
        let probe = Probe::with_pool(other.pool(1).await);
        let _runtime = probe.enable(&store);
        probe.let_through(1);
        let id = booked(true).enqueue(&store).await.unwrap();
        let error = until_state(&store, id, TaskState::Dead).await.error.unwrap();
        assert!(
            error.contains("step `book` was rolled back, since its pool is of another database"),
            "{error}"
        );
        assert_eq!(other.numbers("SELECT token FROM bookings").await, [0; 0]);
        assert_eq!(probe.rest().await, ["open"]);
    }
}

#[cfg_attr(not(feature = "servers"), expect(dead_code, reason = "SQLite has one writer"))]
async fn a_long_transaction_keeps_its_lease_and_commits(kind: Kind) {
    let (bed, probe) = with_bookings(kind).await;
    let store = bed.store().await.lease(Duration::from_secs(2));
    let _runtime = probe.enable(&store);
    let handle = booked(true).submit(&store).await.unwrap();
    probe.next().await;
    let lease = async || bed.numbers("SELECT lease_until FROM async_exec_task").await[0];
    let first = lease().await;
    until("its first lease to be over", async || lease().await > first + 2_500_000).await;
    probe.let_through(1);
    assert_eq!(soon("its value", handle).await.unwrap(), 1);
    assert_eq!(bed.numbers("SELECT token FROM bookings").await, [1]);
}
