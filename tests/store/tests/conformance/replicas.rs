//! One locked job in five real processes.

use std::collections::BTreeSet;
use std::time::{Duration, Instant, SystemTime};

use async_exec_store_tests::tasks::LEASE;
use async_exec_store_tests::{Bed, Fleet, Kind};

conformance!(databases:
    every_tick_runs_exactly_once,
    a_dead_or_frozen_holder_is_replaced,
);

pub(crate) const REPLICA: &str = env!("CARGO_BIN_EXE_replica");
const PERIOD: i64 = 100;

/// SQLite's clock is that of the one host that all its replicas share.
fn skews(kind: Kind) -> [f64; 5] {
    if kind == Kind::Sqlite { [0.0; 5] } else { [-1.0, -0.45, 0.0, 0.5, 1.0] }
}

fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

async fn every_tick_runs_exactly_once(kind: Kind) {
    let bed = Bed::new(kind).await;
    let mut fleet = Fleet::new(REPLICA, &bed.url);
    let began = now();
    for skew in skews(kind) {
        // It catches up, or a busy machine would merge ticks.
        fleet.spawn("ticker", skew);
    }
    let (mut ticks, mut runners, mut up, mut first) = (BTreeSet::new(), BTreeSet::new(), 0, None);
    let (mut dismissed, mut exits) = (0, 0);
    while exits < 5 {
        let line = fleet.next().await;
        match &*line.word {
            "clock" => {
                let real = line.number - (skews(kind)[line.from] * 1000.0) as i64;
                assert!((began..=now()).contains(&real), "its clock is skewed as asked");
                up += 1;
            }
            "tick" => {
                assert!(ticks.insert(line.number), "tick {} ran twice", line.number);
                runners.insert(line.from);
                first = first.or((up == 5).then(|| line.number.max(now() / PERIOD * PERIOD)));
            }
            _ => exits += 1,
        }
        // The fastest clocks leave in turn, and the slower ones must carry on with no gap.
        let progress = first.map_or(0, |first| ticks.range(first..).count());
        while dismissed < 5 && progress >= [20, 35, 80, 80, 80][dismissed] {
            fleet.dismiss(4 - dismissed);
            dismissed += 1;
        }
    }
    let expected = (0..60).map(|count| first.unwrap() + count * PERIOD);
    let missing: Vec<i64> = expected.filter(|tick| !ticks.contains(tick)).collect();
    assert!(missing.is_empty() && runners.len() > 1, "missing {missing:?}, run by {runners:?}");
}

async fn a_dead_or_frozen_holder_is_replaced(kind: Kind) {
    let bed = Bed::new(kind).await;
    let mut fleet = Fleet::new(REPLICA, &bed.url);
    for skew in skews(kind) {
        fleet.spawn("holder", skew);
    }
    let mut holder = fleet.next_of("holds").await.from;
    let mut frozen = holder;
    for signal in ["KILL", "STOP"] {
        fleet.signal(holder, signal);
        let struck = Instant::now();
        frozen = std::mem::replace(&mut holder, fleet.next_of("holds").await.from);
        let gap = struck.elapsed();
        println!("{kind:?}: taken over {gap:?} after SIG{signal}");
        // The next tick comes on top of the lease, and so does whatever else loads the machine.
        assert!(gap < LEASE + Duration::from_secs(1), "{gap:?}");
    }
    fleet.signal(frozen, "CONT");
    assert_eq!(fleet.next_of("stopped").await.from, frozen);

    // Had the thawed replica freed the lock, a third would hold it before the holder stops.
    fleet.dismiss(frozen);
    assert_eq!(fleet.next().await.word, "exit");
    fleet.dismiss(holder);
    let line = fleet.next().await;
    assert_eq!((&*line.word, line.from), ("stopped", holder));
}
