//! `pause_job` and `pause_tasks`.

use std::time::Duration;

use async_exec_runtime::{Job, JobHandle, Misfire, Schedule, SkipReason};
use async_exec_store::Store;
use async_exec_store_tests::{Bed, Kind, until};

use crate::kit::{DAY, INSTANT, daily, start};
use crate::leases::{HOUR, history, tick};
use crate::probe::{Probe, gated, replica, say};

conformance!(all: a_job_is_paused_on_every_replica_and_across_a_restart, a_bad_name_is_refused, a_pause_that_no_replica_saw_is_not_made_up_for);
conformance!(tasks: tasks_of_one_name_wait_until_they_are_resumed);
conformance!(sql: a_pause_reaches_a_worker_that_seldom_polls);

fn often(name: &str, probe: &Probe) -> Job {
    let (probe, said) = (probe.clone(), name.to_owned());
    let body = move |_| {
        probe.say(&said);
        async {}
    };
    Job::new(name, Schedule::fixed_rate(Duration::from_millis(20)), body).run_on_start(true)
}

async fn until_skipped(job: &JobHandle) {
    let skips = || job.status().skips.get(&SkipReason::Paused).copied().unwrap_or(0);
    let before = skips();
    until("ticks to be skipped", async || {
        skips() > before + 2 && job.status().running_since.is_none()
    })
    .await;
}

async fn a_job_is_paused_on_every_replica_and_across_a_restart(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let names = ["locked", "it's ünlocked"];
    let start = async || {
        let builder = probe.builder(&bed.store().await);
        replica(builder.job(often(names[0], &probe).lock("l")).job(often(names[1], &probe)))
    };
    let (operator, replicas) = (bed.store().await, [start().await, start().await]);
    probe.next().await;
    for name in names {
        operator.pause_job(name).await.unwrap();
        operator.pause_job(name).await.unwrap();
        for replica in &replicas {
            let job = replica.job(name).unwrap();
            until_skipped(&job).await;
            job.resume();
            assert!(job.status().paused && job.status().paused_everywhere);
        }
    }
    for replica in replicas {
        replica.shutdown().await;
    }
    probe.rest().await;
    let restarted = start().await;
    for name in names {
        until_skipped(&restarted.job(name).unwrap()).await;
    }
    assert_eq!(probe.rest().await, [""; 0]);

    restarted.job(names[1]).unwrap().pause();
    operator.resume_job(names[1]).await.unwrap();
    operator.resume_job(names[0]).await.unwrap();
    assert_eq!(probe.next_few(3).await, [names[0]; 3], "its own pause stays");
}

async fn a_bad_name_is_refused(kind: Kind) {
    let bed = Bed::new(kind).await;
    let store = bed.store().await;
    for (name, why) in [("x".repeat(256), "the limit is 255"), ("a\0".to_owned(), "NUL")] {
        assert!(store.pause_job(&name).await.unwrap_err().to_string().contains(why));
    }
    assert_eq!(store.pause_tasks("say").await.is_err(), kind == Kind::Redis);
}

async fn tasks_of_one_name_wait_until_they_are_resumed(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    store.pause_tasks("gated").await.unwrap();
    let _replicas = [replica(probe.builder(&store)), replica(probe.builder(&bed.store().await))];
    store.enqueue_all([gated("held"), gated("held").priority(9)]).await.unwrap();
    for _ in 0..3 {
        gated("held").enqueue(&store).await.unwrap();
        say("marker").enqueue(&store).await.unwrap();
        assert_eq!(probe.next().await, "marker");
    }
    probe.let_through(5);
    store.resume_tasks("gated").await.unwrap();
    assert_eq!(probe.next_few(5).await, ["held"; 5]);
}

/// Behind the store's back, as another process would, so that nothing announces it.
async fn a_pause_reaches_a_worker_that_seldom_polls(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await.poll_interval(HOUR).lease(HOUR);
    let _runtime = probe.enable(&store);
    say("up").enqueue(&store).await.unwrap();
    probe.next().await;
    bed.execute("INSERT INTO async_exec_pause (kind, name, paused_at) VALUES ('task', 'gated', 0)")
        .await;
    let promised = Duration::from_secs(2);
    gated("held").delay(promised).enqueue(&store).await.unwrap();
    say("marker").delay(promised + promised / 10).enqueue(&store).await.unwrap();
    assert_eq!(probe.next().await, "marker");
    bed.execute("DELETE FROM async_exec_pause").await;
    probe.let_through(1);
    assert_eq!(probe.next().await, "held");
}

#[tokio::test(start_paused = true)]
async fn no_tick_of_a_pause_is_made_up_for() {
    let (store, probe) = (Store::in_memory(), Probe::new());
    let replica = || {
        let probe = probe.clone();
        let body = move |run: async_exec_runtime::JobContext| {
            probe.say(run.tick().format("%-d"));
            async {}
        };
        let schedule = Schedule::cron("0 0 8 * * *").unwrap().misfire(Misfire::CatchUp);
        async_exec_runtime::builder()
            .with(store.clone().concurrency(0))
            .job(Job::new("daily", schedule, body).lock("daily"))
    };
    let kit = start(replica());
    kit.advance(DAY).await;
    store.pause_job("daily").await.unwrap();
    kit.advance(DAY * 2).await;
    let _late = kit.start_replica(replica()).unwrap();
    kit.advance(DAY * 2).await;
    store.resume_job("daily").await.unwrap();
    let _later = kit.start_replica(replica()).unwrap();
    kit.advance(DAY).await;
    assert_eq!(probe.rest().await, ["1", "6"]);
}

#[tokio::test(start_paused = true)]
async fn a_paused_job_still_runs_on_request() {
    let (store, probe) = (Store::in_memory(), Probe::new());
    store.pause_job("daily").await.unwrap();
    let kit = start(probe.builder(&store).job(daily("run", &probe, INSTANT)));
    kit.advance(DAY).await;
    kit.job("daily").unwrap().run_now().unwrap();
    kit.advance(DAY).await;
    assert_eq!(probe.rest().await, ["run 2"]);
}

async fn a_pause_that_no_replica_saw_is_not_made_up_for(kind: Kind) {
    let bed = Bed::new(kind).await;
    let store = bed.store().await;
    store.resume_job("report").await.unwrap();
    assert_eq!(history(&store).await.unwrap().settled_until, Duration::ZERO, "it was not paused");
    store.pause_job("report").await.unwrap();
    let before = tick(0);
    store.resume_job("report").await.unwrap();
    assert!(history(&store).await.unwrap().settled_until >= before);
}
