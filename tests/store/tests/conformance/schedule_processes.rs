//! Stored schedules in real processes, with skewed clocks, that are killed and frozen.

use std::time::Duration;

use async_exec_runtime::{Misfire, Overlap, Schedule};
use async_exec_store_tests::tasks::numbered;
use async_exec_store_tests::{Bed, Fleet, Kind, until};

use crate::replicas::REPLICA;

conformance!(sql: each_tick_stores_one_task);

const PERIOD: Duration = Duration::from_millis(100);
const SCHEDULES: i64 = 5;

async fn each_tick_stores_one_task(kind: Kind) {
    let bed = Bed::new(kind).await;
    let (store, mut first_ticks) = (bed.store().await, Vec::new());
    let every_tick = Schedule::fixed_rate(PERIOD).misfire(Misfire::CatchUp).overlap(Overlap::Allow);
    let store_one = async |number: i64| {
        store.schedule(&number.to_string(), every_tick.clone(), numbered(number, 0)).await.unwrap()
    };
    for number in 0..SCHEDULES {
        store_one(number).await;
        first_ticks.push(
            store.stored_schedule(&number.to_string()).await.unwrap().unwrap().next_tick.unwrap(),
        );
    }
    // SQLite's clock is that of the one host that all its replicas share.
    let skews = if kind == Kind::Sqlite { [0.0; 3] } else { [-3600.0, 0.5, 3600.0] };
    let mut fleet = Fleet::new(REPLICA, &bed.url);
    let mut alive = skews.map(|skew| fleet.spawn("worker", skew));
    for round in 0..6 {
        let (goal, at) = (bed.count("true").await + 20, round % 3);
        until("more ticks", async || bed.count("true").await >= goal).await;
        // A frozen writer would keep SQLite's one lock.
        fleet.signal(
            alive[at],
            if round % 2 == 0 || kind == Kind::Sqlite { "KILL" } else { "STOP" },
        );
        alive[at] = fleet.spawn("worker", skews[at]);
        store_one(round as i64 % SCHEDULES).await;
    }
    for (number, first) in first_ticks.into_iter().enumerate() {
        assert!(store.pause_schedule(&number.to_string()).await.unwrap());
        let last =
            store.stored_schedule(&number.to_string()).await.unwrap().unwrap().last_tick.unwrap();
        let ticks = (last - first).num_milliseconds() / PERIOD.as_millis() as i64 + 1;
        assert_eq!(bed.count(&format!(r#"payload LIKE '{{"number":{number},%'"#)).await, ticks);
        assert!(
            last <= async_exec_store::chrono::Utc::now(),
            "a clock that is ahead makes no tick"
        );
    }
}
