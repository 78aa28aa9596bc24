//! Stored schedules.

use std::time::Duration;

use async_exec_runtime::{Misfire, Overlap, Schedule, TestKit, Zone};
use async_exec_store::{Store, TaskQuery, TaskState};
use async_exec_store_tests::{Bed, Kind, until};

use crate::kit::{DAY, INSTANT, new_year, start};
use crate::leases::HOUR;
use crate::limits::one_at_a_time;
use crate::probe::{Probe, gated, replica, say};

conformance!(tasks:
    storing_it_again_moves_no_tick,
    it_is_listed_paused_run_and_removed,
    what_cannot_be_stored_is_refused,
    a_burst_stores_one_task_each_on_several_replicas,
);
conformance!(sql: one_that_cannot_be_read_holds_up_no_other, a_tick_of_old_zone_rules_is_planned_anew);
conformance!(sql_servers: one_whose_row_is_locked_holds_up_no_other);

fn cron(expression: &str) -> Schedule {
    Schedule::cron(expression).unwrap()
}

fn once_soon() -> Schedule {
    Schedule::fixed_rate(DAY).initial_delay(Duration::ZERO)
}

async fn storing_it_again_moves_no_tick(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let _runtime = probe.enable(&store);
    let stored = async || store.stored_schedule("s").await.unwrap().unwrap();
    let racers = [bed.store().await, bed.store().await];
    let race = |at: usize| racers[at].schedule("s", once_soon(), say("it's ü"));
    tokio::try_join!(race(0), race(1)).unwrap();
    assert_eq!(probe.next().await, "it's ü");
    let first = stored().await;
    assert_eq!(first.next_tick, Some(first.last_tick.unwrap() + DAY));

    store.schedule("s", once_soon(), say("it's ü")).await.unwrap();
    store.schedule("s", once_soon().misfire(Misfire::CatchUp), say("new")).await.unwrap();
    let second = stored().await;
    assert_eq!((second.next_tick, second.last_task), (first.next_tick, first.last_task));
    assert_eq!((&*second.task, &*second.arguments), ("say", r#"{"text":"new"}"#));

    store.schedule("s", Schedule::fixed_rate(DAY * 2), say("new")).await.unwrap();
    assert!(stored().await.next_tick.unwrap() >= first.last_tick.unwrap() + DAY * 2);
    assert_eq!(bed.count("true").await, 1);
}

async fn it_is_listed_paused_run_and_removed(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let names = ["A", "a", "a ", "a'b", "ü"];
    let yearly = cron("0 0 3 1 1 *").zone("Asia/Tokyo".parse::<Zone>().unwrap());
    for name in names {
        store.schedule(name, yearly.clone(), gated(name).priority(3)).await.unwrap();
    }
    let page = async |after| {
        Vec::from_iter(store.list_schedules(after, 2).await.unwrap().into_iter().map(|it| it.name))
    };
    assert_eq!([page(None).await, page(Some("a")).await, page(Some("a'b")).await].concat(), names);
    let stored = async || store.stored_schedule("a").await.unwrap().unwrap();
    let before = stored().await;
    assert_eq!(before.schedule.unwrap().kind(), yearly.kind());
    assert_eq!(before.next_tick.unwrap().format("%m-%d %T").to_string(), "12-31 18:00:00");

    assert!(store.pause_schedule("a").await.unwrap());
    store.schedule("a", yearly, gated("changed")).await.unwrap();
    assert_eq!((stored().await.paused, stored().await.next_tick), (true, None));
    let id = store.run_schedule("a").await.unwrap().unwrap();
    assert!(store.run_schedule("a").await.unwrap_err().to_string().contains("has not ended"));
    assert!(store.resume_schedule("a").await.unwrap());
    assert_eq!((stored().await.next_tick, stored().await.last_task), (before.next_tick, Some(id)));

    assert!(store.unschedule("a").await.unwrap());
    assert!(!store.unschedule("a").await.unwrap() && !store.pause_schedule("a").await.unwrap());
    assert_eq!(store.run_schedule("a").await.unwrap(), None);
    probe.let_through(1);
    let _runtime = probe.enable(&store);
    assert_eq!(probe.next().await, "changed");
}

async fn what_cannot_be_stored_is_refused(kind: Kind) {
    let bed = Bed::new(kind).await;
    let (store, daily) = (bed.store().await, Schedule::fixed_rate(DAY));
    let cases = [
        (Schedule::fixed_delay(DAY), say(""), "a `cron` or a `fixed_rate`"),
        (Schedule::fixed_rate(Duration::ZERO), say(""), "cannot be zero"),
        (Schedule::fixed_rate(Duration::from_micros(1500)), say(""), "whole milliseconds"),
        (daily.clone(), say("").dedup_key("k"), "`dedup_key`"),
        (daily.clone(), say("").run_at(new_year()), "`run_at`"),
        (daily, say(&"x".repeat(1 << 20)), "argument `text`"),
    ];
    for (schedule, call, why) in cases {
        let error = store.schedule("s", schedule, call).await.unwrap_err().to_string();
        assert!(error.contains(why), "{error}");
    }
    assert!(store.list_schedules(None, 9).await.unwrap().is_empty());
}

async fn a_burst_stores_one_task_each_on_several_replicas(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    for number in 0..1100 {
        store.schedule(&format!("s{number}"), once_soon(), one_at_a_time(number)).await.unwrap();
    }
    let stores = [bed.store().await, bed.store().await, bed.store().await];
    let replicas = stores.map(|store| replica(probe.builder(&store.concurrency(0))));
    until("every tick", async || store.backlog().await.unwrap().ready >= 1100).await;
    for replica in replicas {
        replica.shutdown().await;
    }
    assert_eq!(store.backlog().await.unwrap().ready, 1100);
    for schedule in store.list_schedules(None, 1000).await.unwrap().iter().step_by(37) {
        assert_eq!(
            store.task(schedule.last_task.unwrap()).await.unwrap().unwrap().arguments,
            schedule.arguments
        );
    }
}

async fn one_that_cannot_be_read_holds_up_no_other(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    for name in ["later release", "plain"] {
        store.schedule(name, once_soon(), say(name)).await.unwrap();
    }
    bed.execute("UPDATE async_exec_schedule SET schedule = 'lunar' WHERE name = 'later release'")
        .await;
    let _runtime = probe.enable(&store);
    assert_eq!(probe.next().await, "plain");
    let left = store.stored_schedule("later release").await.unwrap().unwrap();
    assert!(left.schedule.is_none() && left.last_task.is_none() && left.next_tick.is_some());
}

async fn a_tick_of_old_zone_rules_is_planned_anew(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let yearly = cron("0 0 0 1 1 *").misfire(Misfire::CatchUp).overlap(Overlap::Allow);
    store.schedule("s", yearly, say("")).await.unwrap();
    let next = store.stored_schedule("s").await.unwrap().unwrap().next_tick.unwrap();
    let last = next.checked_sub_months(async_exec_store::chrono::Months::new(12)).unwrap();
    let an_hour_early = (last - HOUR).timestamp_micros();
    bed.execute(format!(
        "UPDATE async_exec_schedule SET next_tick = {an_hour_early}, due_at = {an_hour_early}"
    ))
    .await;
    let _runtime = probe.enable(&store);
    until("the tick", async || {
        store.stored_schedule("s").await.unwrap().unwrap().last_tick == Some(last)
    })
    .await;
    assert_eq!(bed.count("true").await, 1);
}

#[cfg_attr(not(feature = "servers"), expect(dead_code))]
async fn one_whose_row_is_locked_holds_up_no_other(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    for name in ["locked", "free"] {
        store.schedule(name, once_soon(), say(name)).await.unwrap();
    }
    let mut other = bed.connection().await;
    let lock = "BEGIN; SELECT 1 FROM async_exec_schedule WHERE name = 'locked' FOR UPDATE";
    sqlx::raw_sql(lock).execute(&mut other).await.unwrap();
    let _runtime = probe.enable(&store);
    assert_eq!(probe.next().await, "free");
    sqlx::raw_sql("COMMIT").execute(&mut other).await.unwrap();
    assert_eq!(probe.next().await, "locked");
    assert_eq!(bed.count("true").await, 2);
}

/// A replica whose clock the test moves, and which neither ticks nor runs tasks.
fn idle_clock(store: &Store) -> TestKit {
    start(
        async_exec_runtime::builder()
            .with(store.clone().concurrency(0))
            .property("task.scheduling.enabled", false),
    )
}

#[tokio::test(start_paused = true)]
async fn a_year_of_months_passes_in_its_zone_on_two_replicas() {
    let (store, probe) = (Store::in_memory().retention(DAY * 999), Probe::new());
    let monthly = cron("0 0 3 1 * *").zone("Europe/Berlin".parse::<Zone>().unwrap());
    store.schedule("invoices", monthly, say("")).await.unwrap();
    let kit = start(probe.builder(&store));
    let _other = kit.start_replica(probe.builder(&store)).unwrap();
    kit.advance(DAY * 366).await;
    let tasks = store.list_tasks(TaskQuery::default().state(TaskState::Done)).await.unwrap();
    let hours = Vec::from_iter(
        tasks.iter().map(|task| task.started_at.unwrap().format("%-d/%-H").to_string()),
    );
    assert_eq!(hours, [["1/2"; 3].as_slice(), &["1/1"; 7], &["1/2"; 2]].concat());
}

#[tokio::test(start_paused = true)]
async fn ticks_that_no_replica_was_up_for_follow_the_misfire_rule() {
    for (misfire, expected) in [(Misfire::Skip, 0), (Misfire::RunOnce, 1), (Misfire::CatchUp, 3)] {
        let (store, probe) = (Store::in_memory(), Probe::new());
        let clock = idle_clock(&store);
        store.schedule("same", cron("0 0 8 * * *").misfire(misfire), say("same")).await.unwrap();
        store
            .schedule("changed", cron("0 0 8 * * *").misfire(Misfire::Skip), say("changed"))
            .await
            .unwrap();
        store.schedule("moved", cron("0 0 8 * * *").misfire(misfire), say("moved")).await.unwrap();
        store
            .schedule("paused", cron("0 0 8 * * *").misfire(misfire), say("paused"))
            .await
            .unwrap();
        store.pause_schedule("paused").await.unwrap();
        clock.advance(DAY * 3).await;
        store.schedule("same", cron("0 0 8 * * *").misfire(misfire), say("same")).await.unwrap();
        store
            .schedule("changed", cron("0 0 8 * * *").misfire(Misfire::CatchUp), say("changed"))
            .await
            .unwrap();
        store.schedule("moved", cron("0 0 9 * * *").misfire(misfire), say("moved")).await.unwrap();
        store.resume_schedule("paused").await.unwrap();
        let _replica = clock.start_replica(probe.builder(&store)).unwrap();
        clock.advance(HOUR).await;
        assert_eq!(probe.rest().await, vec!["same"; expected], "{misfire:?}");
        clock.advance(HOUR * 9).await;
        assert_eq!(probe.rest().await.len(), 4);
    }
}

#[tokio::test(start_paused = true)]
async fn a_tick_beside_the_last_task_follows_the_overlap_rule() {
    let rules = [
        (Overlap::Skip, Misfire::RunOnce, 0, 0),
        (Overlap::Skip, Misfire::CatchUp, 0, 0),
        (Overlap::Queue, Misfire::Skip, 0, 0),
        (Overlap::Queue, Misfire::RunOnce, 0, 1),
        (Overlap::Queue, Misfire::CatchUp, 0, 2),
        (Overlap::Allow, Misfire::RunOnce, 2, 0),
    ];
    for (overlap, misfire, beside, after) in rules {
        let (store, probe) = (Store::in_memory(), Probe::new());
        store
            .schedule("s", Schedule::fixed_rate(HOUR).overlap(overlap).misfire(misfire), gated(""))
            .await
            .unwrap();
        let kit = start(probe.builder(&store));
        kit.advance(HOUR - INSTANT).await;
        assert_eq!(probe.rest().await.len(), 0);
        kit.advance(HOUR * 2 + HOUR / 2).await;
        assert_eq!(probe.rest().await.len(), 1 + beside, "{overlap:?}");
        probe.let_through(9);
        kit.advance(HOUR / 4).await;
        assert_eq!(probe.rest().await.len(), after, "{overlap:?}");
    }
}
