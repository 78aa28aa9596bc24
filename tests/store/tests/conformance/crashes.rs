//! Durable tasks in real processes that die.

use std::collections::{BTreeMap, BTreeSet};

use async_exec_store_tests::tasks::{CONCURRENCY, numbered, poison};
use async_exec_store_tests::{Bed, Fleet, Kind, with_pool};

use crate::replicas::REPLICA;

conformance!(sql:
    ten_thousand_tasks_outlive_kills_and_a_database_crash,
    a_task_that_kills_its_process_dies_alone,
);

const TASKS: usize = 10_000;
const WORKERS: usize = 3;

/// Commits the tasks, among rolled-back ones numbered -1. Returns their numbers by id.
async fn enqueue(bed: &Bed) -> BTreeMap<i64, i64> {
    let mut numbers = BTreeMap::new();
    with_pool!(bed, 1, |pool| {
        for batch in (0..TASKS as i64).step_by(100) {
            let mut tx = async_exec_store::Tx::begin(&pool).await.unwrap();
            for number in batch..batch + 100 {
                numbers.insert(numbered(number, 2).enqueue_in(&mut tx).await.unwrap(), number);
            }
            tx.commit().await.unwrap();
            let mut tx = async_exec_store::Tx::begin(&pool).await.unwrap();
            for _ in 0..10 {
                numbered(-1, 0).enqueue_in(&mut tx).await.unwrap();
            }
            tx.rollback().await.unwrap();
        }
    });
    numbers
}

/// What the workers have printed.
#[derive(Default)]
struct Tally {
    runs: BTreeMap<i64, usize>,
    started: usize,
    ended: usize,
}

impl Tally {
    async fn read_until(&mut self, fleet: &mut Fleet, enough: impl Fn(&Self) -> bool) {
        while !enough(self) {
            let line = fleet.next().await;
            match &*line.word {
                "ran" => *self.runs.entry(line.number).or_default() += 1,
                "clock" => self.started += 1,
                _ => self.ended += 1,
            }
        }
    }
}

async fn ten_thousand_tasks_outlive_kills_and_a_database_crash(kind: Kind) {
    let (mut bed, mut random) = (Bed::alone(kind).await, fastrand::Rng::with_seed(6));
    let numbers = enqueue(&bed).await;
    let mut fleet = Fleet::new(REPLICA, &bed.url);
    let mut workers = [(); WORKERS].map(|()| fleet.spawn("worker", 0.0));
    let (mut tally, mut in_flight) = (Tally::default(), BTreeSet::new());
    let (mut kills, mut crashed) = (0, false);
    let running = "SELECT id FROM async_exec_task WHERE state = 'running'";
    while tally.runs.len() < TASKS {
        let goal = (tally.runs.len() + random.usize(200..1200)).min(TASKS);
        let is_time = |tally: &Tally| tally.runs.len() >= goal && tally.started == WORKERS + kills;
        tally.read_until(&mut fleet, is_time).await;
        if let Some(server) = bed.server.as_mut().filter(|_| !crashed && goal >= TASKS / 2) {
            server.crash();
            server.resume();
            crashed = true;
            // If the outage outlasted their lease, they have been taken back already.
            let taken_back =
                "OR needs_slot UNION SELECT id FROM async_exec_ended WHERE crashes > 0";
            in_flight.extend(bed.numbers(format!("{running} {taken_back}")).await);
        }
        let victim = &mut workers[random.usize(..WORKERS)];
        fleet.signal(*victim, "KILL");
        kills += 1;
        tally.read_until(&mut fleet, |tally| tally.ended == kills).await;
        in_flight.extend(bed.numbers(running).await);
        *victim = fleet.spawn("worker", 0.0);
    }
    bed.until_count("state = 'done'", TASKS as i64).await;
    workers.into_iter().for_each(|worker| fleet.dismiss(worker));
    tally.read_until(&mut fleet, |tally| tally.ended == WORKERS + kills).await;

    let runs = tally.runs;
    assert!(runs.keys().copied().eq(0..TASKS as i64), "all that committed ran, and no other");
    let in_flight: BTreeSet<i64> = in_flight.iter().map(|id| numbers[id]).collect();
    let twice: BTreeSet<i64> = runs.into_iter().filter(|run| run.1 > 1).map(|run| run.0).collect();
    println!("{kind:?}: {kills} kills, {} tasks ran again", twice.len());
    assert!(kills >= 4 && twice.is_subset(&in_flight), "{:?}", twice.difference(&in_flight));
    // The manual's bound for each worker that is lost: a task in each slot, a full set of outcomes
    // that wait, and what the slots finish in the 10 ms after that. These tasks take 2 ms.
    let for_each_loss = (2 + 10 / 2) * CONCURRENCY;
    let losses = kills + if crashed { WORKERS } else { 0 };
    assert!(twice.len() <= losses * for_each_loss, "{} after {kills} kills", twice.len());
}

async fn a_task_that_kills_its_process_dies_alone(kind: Kind) {
    let bed = Bed::new(kind).await;
    let store = bed.store().await;
    for number in 0..3 {
        numbered(number, 300).enqueue(&store).await.unwrap();
    }
    let id = poison().enqueue(&store).await.unwrap();
    let mut fleet = Fleet::new(REPLICA, &bed.url);
    for _ in 0..5 {
        fleet.spawn("worker", 0.0);
        fleet.next_of("poison").await;
        fleet.next_of("exit").await;
    }
    fleet.spawn("worker", 0.0);
    bed.until_count("state IN ('done', 'dead')", 4).await;
    let dead = store.dead_tasks(10).await.unwrap();
    assert_eq!(dead.iter().map(|task| task.id).collect::<Vec<_>>(), [id]);
    assert!(dead[0].error.contains("crashed"), "{}", dead[0].error);
}
