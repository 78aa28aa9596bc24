//! The store in memory under the test kit.

use std::time::Duration;

use async_exec_runtime::chrono::{DateTime, Utc};
use async_exec_runtime::{Builder, Job, JobContext, Outcome, Schedule, TestKit};
use async_exec_store::{Store, TaskQuery, TaskRecord, TaskState, durable_task};

use crate::leases::HOUR;
use crate::prefetch::backlog;
use crate::probe::{Probe, gated, say};

pub(crate) const DAY: Duration = Duration::from_secs(86_400);
const LEASE: Duration = Duration::from_secs(30);
pub(crate) const INSTANT: Duration = Duration::from_millis(1);

pub(crate) fn new_year() -> DateTime<Utc> {
    "2040-01-01T00:00:00Z".parse().unwrap()
}

pub(crate) fn start(builder: Builder) -> TestKit {
    TestKit::start(builder.on_error(|_| {}), new_year()).unwrap()
}

async fn tasks(store: &Store, state: TaskState) -> Vec<TaskRecord> {
    store.list_tasks(TaskQuery::default().state(state).limit(1000)).await.unwrap()
}

#[durable_task(retries = 3, retry_delay = "1d", retry_jitter = "0s", retry_max_delay = "7d")]
async fn stubborn(probe: async_exec_runtime::Inject<Probe>) -> Result<(), &'static str> {
    probe.say("tried");
    Err("not yet")
}

pub(crate) fn daily(name: &'static str, probe: &Probe, takes: Duration) -> Job {
    let probe = probe.clone();
    let body = move |run: JobContext| {
        probe.say(format!("{name} {}", run.tick().format("%-d")));
        tokio::time::sleep(takes)
    };
    Job::new("daily", Schedule::cron("0 0 8 * * *").unwrap(), body).lock("daily")
}

#[tokio::test(start_paused = true)]
async fn a_month_of_a_locked_job_and_a_retrying_task_passes_on_two_replicas() {
    let (store, tries, runs) = (Store::in_memory(), Probe::new(), Probe::new());
    let replica =
        || tries.builder(&store).on_error(|_| {}).job(daily("run", &runs, Duration::from_secs(60)));
    let kit = start(replica());
    let _other = kit.start_replica(replica()).unwrap();
    stubborn().delay(DAY * 10).enqueue(&store).await.unwrap();
    for wait in [10, 1, 2, 4] {
        kit.advance(DAY * wait - INSTANT).await;
        assert_eq!(tries.rest().await.len(), 0);
        kit.advance(INSTANT).await;
        assert_eq!(tries.rest().await.len(), 1);
    }
    kit.advance(DAY * 14).await;
    assert_eq!(runs.rest().await, Vec::from_iter((1..=31).map(|day| format!("run {day}"))));
    assert_eq!(tasks(&store, TaskState::Dead).await[0].ended_at, Some(new_year() + DAY * 17));
}

#[tokio::test(start_paused = true)]
async fn what_was_enqueued_is_listed_without_running() {
    let (store, probe) = (Store::in_memory(), Probe::new());
    say("before the start").delay(HOUR).enqueue(&store).await.unwrap();
    say("at a time").run_at(new_year() + DAY).enqueue(&store).await.unwrap();
    let kit = start(async_exec_runtime::builder().with(store.clone().concurrency(0)));
    kit.advance(HOUR * 2).await;
    let listed = tasks(&store, TaskState::Ready).await;
    assert_eq!(listed[0].argument::<String>("text").unwrap(), "before the start");
    assert_eq!(
        [listed[0].due_at, listed[1].due_at],
        [HOUR, DAY].map(|wait| Some(new_year() + wait))
    );

    let _worker = kit.start_replica(probe.builder(&store)).unwrap();
    kit.set_wall_clock(new_year() + DAY).await;
    assert_eq!(probe.rest().await, ["before the start", "at a time"]);
    kit.advance(HOUR).await;
    assert_eq!(store.list_tasks(TaskQuery::default()).await.unwrap(), [], "they are pruned");
}

#[tokio::test(start_paused = true)]
async fn the_work_of_a_crashed_replica_is_taken_over_after_its_lease() {
    let (store, [first, second]) = (Store::in_memory(), [Probe::new(), Probe::new()]);
    let crashing = start(first.builder(&store).job(daily("first", &first, DAY * 9)));
    crashing.advance(HOUR * 8).await;
    gated("task").enqueue(&store).await.unwrap();
    crashing.advance(LEASE * 3).await;
    let survivor = crashing
        .start_replica(second.builder(&store).job(daily("second", &second, INSTANT)))
        .unwrap();
    crashing.crash().await;
    survivor.advance(LEASE / 2).await;
    survivor.job("daily").unwrap().run_now().unwrap();
    survivor.advance(INSTANT).await;
    assert_eq!((first.rest().await.len(), second.rest().await.len()), (2, 0));
    survivor.advance(LEASE).await;
    let rescued = tasks(&store, TaskState::Running).await.remove(0);
    assert_eq!((rescued.crashes, rescued.attempts), (1, 0));
    let failures = store.task(rescued.id).await.unwrap().unwrap().failures;
    assert!(matches!(&*failures, [only] if only.error.contains("its worker died")), "{failures:?}");
    second.let_through(1);
    survivor.advance(DAY).await;
    assert_eq!(second.rest().await, ["task", "second 2"]);
}

#[tokio::test(start_paused = true)]
async fn a_stall_costs_a_run_its_lock() {
    let (store, probe) = (Store::in_memory(), Probe::new());
    let job = Job::new("held", Schedule::once_after(Duration::ZERO), async |run: JobContext| {
        run.stop_requested().await
    });
    let kit = start(probe.builder(&store).job(job.lock("held")));
    kit.advance(HOUR).await;
    assert_eq!(kit.job("held").unwrap().status().runs, 0);
    kit.stall(LEASE * 2).await;
    assert_eq!(kit.job("held").unwrap().status().recent[0].outcome, Outcome::Stopped);
}

#[tokio::test(start_paused = true)]
async fn what_a_crashed_replica_had_prefetched_counts_no_crash() {
    let (store, probe) = (Store::in_memory().concurrency(1).retention(DAY), Probe::new());
    let clock = start(async_exec_runtime::builder().with(store.clone().concurrency(0)));
    store.enqueue_all(backlog(1)).await.unwrap();
    // The slow task is the one at work each time, and is first prefetched like the rest.
    for crashes in 0..=5 {
        let replica = clock.start_replica(probe.builder(&store).on_error(|_| {})).unwrap();
        clock.advance(if crashes == 0 { INSTANT } else { LEASE * 2 }).await;
        let running = tasks(&store, TaskState::Running).await;
        assert_eq!(running.len() > 1, crashes == 0, "{}", running.len());
        replica.crash().await;
    }
    let _last = clock.start_replica(probe.builder(&store).on_error(|_| {})).unwrap();
    clock.advance(LEASE * 2).await;
    let (done, dead) = (tasks(&store, TaskState::Done).await, tasks(&store, TaskState::Dead).await);
    assert_eq!((done.len(), dead[0].argument("number").ok()), (599, Some(300)));
    assert!(done.iter().all(|task| task.crashes == 0));
}

#[tokio::test(start_paused = true)]
async fn a_waiting_handle_hears_that_its_task_was_deleted() {
    let store = Store::in_memory();
    let handle = say("").delay(DAY).submit::<()>(&store).await.unwrap();
    let (id, waiting) = (handle.id(), tokio::spawn(handle));
    tokio::task::yield_now().await;
    assert!(store.delete(id).await.unwrap());
    assert!(tokio::time::timeout(HOUR, waiting).await.unwrap().unwrap().unwrap_err().is_expired());
}
