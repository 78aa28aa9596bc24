//! The history of locked jobs, and the list of replicas.

use std::time::Duration;

use async_exec_runtime::chrono::Utc;
use async_exec_runtime::spi::{Backend, LockRequest, RunNote, Turn};
use async_exec_runtime::{ExecutorConfig, Job, JobContext, Schedule};
use async_exec_store::{RunOutcome, Store};
use async_exec_store_tests::{Bed, Kind, until};

use crate::kit::{DAY, INSTANT, daily, new_year, start};
use crate::leases::{HOUR, request, take};
use crate::probe::{Probe, replica};

conformance!(all:
    a_run_on_one_replica_is_seen_from_any,
    the_history_is_bounded_and_shows_a_lost_run,
    a_replica_is_listed_until_it_leaves,
    a_job_that_is_overdue_here_recovers_when_another_replica_runs_it,
);

const ERROR: &str = "it's \\ 100% 🦀\n\"broken\"";

async fn a_run_on_one_replica_is_seen_from_any(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let held = probe.clone();
    let body = move |run: JobContext| {
        let (held, tick) = (held.clone(), run.tick().timestamp_micros());
        async move {
            held.say_and_wait(tick).await;
            Err::<(), _>(format!("{ERROR}\0"))
        }
    };
    let job = Job::new("nightly", Schedule::once_after(Duration::ZERO), body).lock("l");
    let runtime =
        replica(probe.builder(&bed.store().await.replica_name("web-1")).job(job).on_error(|_| {}));
    let (tick, other) = (probe.next().await, bed.store().await);
    let [run] = &other.job_runs("nightly", 10).await.unwrap()[..] else { panic!() };
    assert_eq!((run.outcome, &*run.replica, run.duration), (RunOutcome::Running, "web-1", None));
    assert_eq!(run.tick.timestamp_micros().to_string(), tick);
    probe.let_through(1);
    runtime.shutdown().await;
    let [run] = &other.job_runs("nightly", 10).await.unwrap()[..] else { panic!() };
    assert_eq!(
        (run.outcome, run.error.clone()),
        (RunOutcome::Failed, Some(format!("{ERROR}\u{fffd}")))
    );
    assert!(run.duration.is_some());
    assert_eq!(other.job_runs("other", 10).await.unwrap(), []);
    assert_eq!(other.job_runs("nightly", 0).await.unwrap(), []);
}

async fn the_history_is_bounded_and_shows_a_lost_run(kind: Kind) {
    let bed = Bed::new(kind).await;
    let store = bed.store().await;
    let run = |number, outcome: Option<&'static str>| LockRequest {
        run: RunNote { tick: Duration::from_secs(number), outcome: outcome.map(|it| (it, None)) },
        ..request(Turn::Unscheduled)
    };
    // The last never begins.
    for request in (0..105).map(|number| run(number, Some("succeeded"))).chain([run(105, None)]) {
        let token = take(&store, &request).await.unwrap();
        store.locks().release(&request, &token).await.unwrap();
    }
    let ticks =
        store.job_runs("report", 1000).await.unwrap().into_iter().map(|run| run.tick.timestamp());
    assert_eq!(Vec::from_iter(ticks.take(99)), Vec::from_iter((6..105).rev()));
    if !matches!(kind, Kind::Memory | Kind::Redis) {
        assert_eq!(bed.numbers("SELECT COUNT(*) FROM async_exec_job_run").await, [100]);
    }

    let frozen = LockRequest { lease: Duration::from_millis(100), ..run(106, Some("stopped")) };
    let token = take(&store, &frozen).await.unwrap();
    let latest = async || {
        Vec::from_iter(store.job_runs("report", 2).await.unwrap().iter().map(|run| run.outcome))
    };
    until("the lease to run out", async || latest().await[0] == RunOutcome::Lost).await;
    take(&store, &run(107, None)).await.unwrap();
    assert_eq!(latest().await, [RunOutcome::Running, RunOutcome::Lost]);
    store.locks().release(&frozen, &token).await.unwrap();
    assert_eq!(latest().await, [RunOutcome::Running, RunOutcome::Stopped]);
}

async fn a_replica_is_listed_until_it_leaves(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let worker = bed.store().await.replica_name("wörker").filter_tasks(|name| name == "say");
    let worker = replica(probe.builder(&worker).job(daily("run", &probe, INSTANT)));
    let web =
        probe.builder(&bed.store().await.concurrency(0)).property("task.store.replica_name", "web");
    let _web = replica(web);
    until("both to be listed", async || store.replicas().await.unwrap().len() == 2).await;
    let listed = store.replicas().await.unwrap();
    assert_eq!([&listed[0].name, &listed[1].name], ["web", "wörker"]);
    assert!(listed[0].tasks.is_empty() && listed[1].jobs.contains(&"daily".to_owned()));
    assert_eq!(listed[1].tasks, ["say"][..usize::from(kind != Kind::Redis)]);
    if !matches!(kind, Kind::Memory | Kind::Redis) {
        bed.execute("DELETE FROM async_exec_replica").await;
        until("both to be back", async || store.replicas().await.unwrap().len() == 2).await;
    }
    worker.shutdown().await;
    assert_eq!(store.replicas().await.unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_run_of_a_crashed_replica_is_lost() {
    let (store, probe) = (Store::in_memory(), Probe::new());
    let named = |name: &str| probe.builder(&store.clone().replica_name(name));
    let crashing = start(named("first").job(daily("run", &probe, DAY * 9)));
    crashing.advance(HOUR * 9).await;
    let survivor = crashing.start_replica(named("second").job(daily("run", &probe, HOUR))).unwrap();
    crashing.crash().await;
    survivor.advance(DAY + HOUR).await;
    let runs = store.job_runs("daily", 9).await.unwrap();
    let runs =
        Vec::from_iter(runs.iter().map(|run| (&*run.replica, run.tick, run.outcome, run.duration)));
    let morning = new_year() + HOUR * 8;
    assert_eq!(
        runs,
        [
            ("second", morning + DAY, RunOutcome::Succeeded, Some(HOUR)),
            ("first", morning, RunOutcome::Lost, None)
        ]
    );
}

async fn a_job_that_is_overdue_here_recovers_when_another_replica_runs_it(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let (narrow, tick) = (ExecutorConfig::tokio().concurrency_limit(1), Utc::now());
    let job = || Job::new("once", Schedule::once_at(tick), |_| async {}).lock("l");
    let stuck = replica(probe.builder(&bed.store().await).executor("narrow", narrow));
    let blocker = stuck.executor("narrow").unwrap().spawn(std::future::pending::<()>());
    let here = stuck.add_job(job().executor("narrow")).unwrap();
    until("it to be overdue", async || !here.status().overdue.is_zero()).await;
    let _other = replica(probe.builder(&bed.store().await).job(job()));
    until("it to recover", async || here.status().overdue.is_zero()).await;
    assert_eq!(here.status().runs, 0);
    blocker.cancel();
}
