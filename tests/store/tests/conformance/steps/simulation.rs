//! Random programs of steps under crashes, freezes, signals, cancellations, retries and pruning.
//! `SEEDS=200` runs longer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_exec_runtime::{Builder, TestKit, builder};
use async_exec_store::{Store, TaskQuery, TaskState};
use async_exec_store_tests::programs::{
    BOOKINGS, Event, History, NUMBER, Op, What, World, program,
};
use async_exec_store_tests::{Bed, Fleet, Kind, soon, until};
use fastrand::Rng;

use super::{MOMENT, until_no_row_is_left};
use crate::kit::start;
use crate::leases::HOUR;
use crate::replicas::REPLICA;

conformance!(sql: a_worker_that_thaws_at_any_write_changes_nothing, processes_are_killed_and_frozen);

fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("SEEDS").map_or(usual, |count| count.parse().unwrap())
}

fn worker(store: &Store) -> Builder {
    let store = store.clone().filter_tasks(|name| ["program", "take_back"].contains(&name));
    builder().with(store).on_error(|_| {})
}

/// `None` while any task is unfinished.
async fn ends(store: &Store) -> Option<BTreeMap<i64, TaskState>> {
    let mut states = BTreeMap::new();
    loop {
        let after = states.keys().next_back().copied().unwrap_or(0);
        let page = store.list_tasks(TaskQuery::default().after(after).limit(1000)).await.unwrap();
        if page.iter().any(|task| task.ended_at.is_none()) {
            return None;
        } else if page.is_empty() {
            return Some(states);
        }
        states.extend(page.iter().map(|task| (task.id, task.state)));
    }
}

/// What the outside does to one task.
struct Meddler {
    task: i64,
    sent: i64,
}

impl Meddler {
    async fn meddle(&mut self, store: &Store, random: &mut Rng) -> Option<Event> {
        match random.u8(..40) {
            0 => drop(store.cancel(self.task).await),
            1..16 => match NUMBER.to(self.task, self.sent + 1).send(store).await {
                Ok(()) => {
                    self.sent += 1;
                    return Some(Event::new(What::Sent, self.task, "", 0, self.sent));
                }
                Err(why) => assert!(why.is_refused(), "{why}"),
            },
            _ => {}
        }
        None
    }
}

/// Plays one program in virtual time, and returns how many points it passed. The replica whose run comes to
/// the trap crashes, or stalls for longer than its lease.
async fn play(seed: u64, trap: Option<usize>) -> usize {
    let (store, world, mut random) =
        (Store::in_memory(), World::new(None, trap), Rng::with_seed(seed));
    let kit = start(worker(&store).property("task.store.concurrency", "0"));
    let replica = |kit: &TestKit| kit.start_replica(worker(&store)).unwrap();
    let mut victim = Some(replica(&kit));
    let task = program(world.number, "", Op::program(&mut random, 2, false))
        .enqueue(&store)
        .await
        .unwrap();
    let (mut meddler, mut replicas, stalls) =
        (Meddler { task, sent: 0 }, Vec::new(), seed % 3 == 2);
    let mut is_retried = false;
    for round in 0.. {
        assert!(
            round < 2000,
            "seed {seed}, trap {trap:?}: {:#?}",
            store.list_tasks(TaskQuery::default()).await
        );
        kit.advance(Duration::from_millis(random.u64(..20))).await;
        if let Some(victim) = victim.take_if(|_| *world.is_frozen.borrow()) {
            replicas.push(replica(&kit));
            if stalls {
                kit.stall(HOUR / 60).await;
                replicas.push(victim);
            } else {
                victim.crash().await;
                meddler
                    .meddle(&store, &mut random)
                    .await
                    .into_iter()
                    .for_each(|event| world.tell(event));
                kit.advance(HOUR / 60).await;
            }
            world.is_frozen.send_replace(false);
        }
        meddler.meddle(&store, &mut random).await.into_iter().for_each(|event| world.tell(event));
        let Some(states) = ends(&store).await else { continue };
        if !std::mem::replace(&mut is_retried, true) && states[&task] == TaskState::Dead {
            world.pardon();
            assert!(store.retry_dead(task).await.unwrap());
            continue;
        }
        store.delete_all_dead(None).await.unwrap();
        kit.advance(HOUR * 2).await;
        assert_eq!(ends(&store).await, Some(BTreeMap::new()));
        for id in states.keys() {
            assert_eq!(store.steps(*id).await.unwrap(), []);
        }
        eprintln!("seed {seed}, trap {trap:?}");
        world.history().check(&states, &[], stalls);
        break;
    }
    world.points()
}

#[tokio::test(start_paused = true)]
async fn a_crash_at_any_write_breaks_no_promise() {
    for seed in seeds(8) {
        for trap in 0..play(seed, None).await.min(120) {
            play(seed, Some(trap)).await;
        }
    }
}

async fn bookings(bed: &Bed) -> Vec<i64> {
    bed.numbers("SELECT token FROM bookings").await
}

async fn prune_everything(bed: &Bed, store: &Store) {
    let _janitor =
        worker(&store.clone().retention(MOMENT).dead_retention(MOMENT)).enable().unwrap();
    until_no_row_is_left(bed, store, 0).await;
}

/// One task is held at each point, and loses its claim without a word. It goes on when all have ended.
async fn a_worker_that_thaws_at_any_write_changes_nothing(kind: Kind) {
    let bed = Bed::new(kind).await;
    bed.execute(BOOKINGS).await;
    let (store, pool) = (bed.store().await.lease(HOUR).concurrency(200), bed.pool(16).await);
    let ops = vec![
        Op::Transaction { has_undo: true },
        Op::Run { failures: 0, has_undo: true },
        Op::Wait(1),
        Op::Cursor(1),
        Op::Call(vec![Op::Run { failures: 0, has_undo: false }]),
        Op::Transaction { has_undo: false },
        Op::Sleep(1),
        Op::Changed,
        Op::Die,
    ];
    let runtime = worker(&store).enable().unwrap();
    let enqueue = async |trap| {
        let world = World::new(Some(pool.clone()), trap);
        let task = program(world.number, "", ops.clone()).enqueue(&store).await.unwrap();
        for number in 1..=2 {
            if NUMBER.to(task, number).send(&store).await.is_ok() {
                world.tell(Event::new(What::Sent, task, "", 0, number));
            }
        }
        (world, task)
    };
    let (untrapped, task) = enqueue(None).await;
    soon("its end", store.handle::<()>(task)).await.unwrap_err();
    let mut worlds = Vec::<Arc<World>>::new();
    // The number of points depends on how often a wait is over before it is stored.
    for trap in 0..untrapped.points() {
        worlds.push(enqueue(Some(trap)).await.0);
    }
    let frozen = || worlds.iter().filter(|world| *world.is_frozen.borrow()).count() as i64;
    let mut lapsed = 0;
    until("every task to end", async || {
        let backlog = store.backlog().await.unwrap();
        if backlog.ready == 0 && frozen() > lapsed && backlog.running as i64 == frozen() - lapsed {
            lapsed = frozen();
            bed.execute("UPDATE async_exec_task SET lease_until = 1 WHERE state = 'running'").await;
        }
        ends(&store).await.is_some()
    })
    .await;
    assert!(frozen() >= 30, "{} runs were frozen", frozen());
    worlds.iter().for_each(|world| world.is_frozen.send_modify(|is_frozen| *is_frozen = false));
    let idle = || runtime.executor("tokio").unwrap().stats().active == 0;
    until("the thawed runs to end", async || idle()).await;
    runtime.shutdown().await;
    let (states, bookings) = (ends(&store).await.unwrap(), bookings(&bed).await);
    assert_eq!(bookings.len(), 2 * (worlds.len() + 1));
    worlds.iter().for_each(|world| world.history().check(&states, &bookings, true));
    prune_everything(&bed, &store).await;
}

async fn processes_are_killed_and_frozen(kind: Kind) {
    let (bed, mut random) = (Bed::new(kind).await, Rng::with_seed(kind as u64));
    bed.execute(BOOKINGS).await;
    let (store, mut fleet, mut history) =
        (bed.store().await, Fleet::new(REPLICA, &bed.url), History::default());
    let mut alive = Vec::from([(); 3].map(|()| fleet.spawn("programs", 0.0)));
    let (mut meddlers, mut frozen) = (Vec::new(), None);
    for strike in ["KILL", "STOP", "CONT", "KILL", "STOP", "CONT"] {
        if strike == "CONT" {
            // On SQLite a frozen writer stops everyone, so nothing but the time tells that its lease is over.
            let frozen_at: std::time::Instant = frozen.unwrap();
            until("its lease to run out", async || frozen_at.elapsed() > Duration::from_secs(3))
                .await;
            fleet.signal(*alive.last().unwrap(), strike);
            continue;
        }
        let calls = (0..12).map(|_| program(0, "", Op::program(&mut random, 2, true)));
        let ids = store.enqueue_all(Vec::from_iter(calls)).await.unwrap();
        meddlers.extend(ids.iter().map(|&task| Meddler { task, sent: 0 }));
        for meddler in meddlers.iter_mut().rev().take(24) {
            history.0.extend(meddler.meddle(&store, &mut random).await);
        }
        // It strikes a replica that is at work on these, or on what has come after them.
        let newest = program(0, "", vec![Op::Changed; 20]).enqueue(&store).await.unwrap();
        let busy = loop {
            let line = fleet.next().await;
            history.0.extend(Event::parse(&line));
            if Event::parse(&line).is_some_and(|event| event.task >= newest) {
                break line.from;
            }
        };
        fleet.signal(busy, strike);
        alive.retain(|&replica| replica != busy);
        alive.push(if strike == "KILL" { fleet.spawn("programs", 0.0) } else { busy });
        frozen = Some(std::time::Instant::now());
    }
    until("every task to end", async || ends(&store).await.is_some()).await;
    alive.iter().for_each(|&replica| fleet.dismiss(replica));
    while !alive.is_empty() {
        let line = fleet.next().await;
        alive.retain(|&replica| (replica, "exit") != (line.from, &line.word));
        history.0.extend(Event::parse(&line));
    }
    history.check(&ends(&store).await.unwrap(), &bookings(&bed).await, true);
    prune_everything(&bed, &store).await;
}
