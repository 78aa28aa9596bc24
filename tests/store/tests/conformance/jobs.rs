//! Locked jobs, through the scheduler.

use std::time::Duration;

use async_exec_runtime::backend::Turn;
use async_exec_runtime::{Job, JobContext, Schedule, SkipReason, builder};
use async_exec_store_tests::{Bed, Kind, until};

use crate::leases::{HOUR, request, runs, tick};
use crate::probe::{Probe, replica};

conformance!(all:
    a_lease_is_renewed_for_as_long_as_the_body_runs,
    a_run_that_loses_its_lease_is_told_to_stop,
    a_tick_missed_while_down_runs_once,
    a_fixed_delay_is_shared,
);
conformance!(servers: an_unreachable_store_skips_and_reports_ticks);

const OFTEN: Duration = Duration::from_millis(50);

/// Says its tick, in seconds.
fn brief(schedule: Schedule, probe: &Probe) -> Job {
    let probe = probe.clone();
    let body = move |context: JobContext| {
        probe.say(context.tick().timestamp());
        async {}
    };
    Job::new("report", schedule, body).lock("report")
}

fn endless(probe: &Probe) -> Job {
    let probe = probe.clone();
    let body = move |context: JobContext| {
        let probe = probe.clone();
        async move {
            probe.say("began");
            context.stop_requested().await;
            probe.say("told to stop");
        }
    };
    let job = Job::new("report", Schedule::fixed_rate(OFTEN), body);
    job.lock("report").lock_at_most(Duration::from_millis(1500))
}

async fn a_lease_is_renewed_for_as_long_as_the_body_runs(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let holder = probe.builder(&bed.store().await).job(endless(&probe)).enable().unwrap();
    assert_eq!(probe.next().await, "began");
    let _rival = replica(probe.builder(&bed.store().await).job(endless(&probe)));
    let job = holder.job("report").unwrap();
    until("two leases to pass", async || job.status().overdue > Duration::from_secs(3)).await;
    assert!(probe.rest().await.is_empty());
    holder.shutdown().await;
    assert_eq!([probe.next().await, probe.next().await], ["told to stop", "began"]);
}

async fn a_run_that_loses_its_lease_is_told_to_stop(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let runtime = probe.builder(&store).job(endless(&probe)).enable().unwrap();
    assert_eq!(probe.next().await, "began");
    match kind {
        #[cfg(feature = "servers")]
        Kind::Redis => bed.redis("SET job-lock:default:report successor").await,
        _ => {
            let usurp = "UPDATE shedlock SET locked_by = 'successor', lock_until = '2038-01-01'";
            bed.execute(usurp).await;
        }
    }
    assert_eq!(probe.next().await, "told to stop");
    runtime.shutdown().await;
    assert!(!runs(&store, &request(Turn::Unscheduled)).await, "the successor still holds it");
}

async fn a_tick_missed_while_down_runs_once(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let (store, period) = (bed.store().await, HOUR * 24 * 365 * 10);
    let missed = period * (tick(0).as_secs() / period.as_secs()) as u32;
    assert!(runs(&store, &request(Turn::Tick(missed - period * 2))).await);

    for restart in 0..3 {
        let job = brief(Schedule::fixed_rate(period), &probe);
        let runtime = probe.builder(&store).job(job).enable().unwrap();
        if restart == 0 {
            assert_eq!(probe.next().await, missed.as_secs().to_string());
        }
        let job = runtime.job("report").unwrap();
        until("the next tick to be planned", async || job.status().next_run().is_some()).await;
        runtime.shutdown().await;
    }
    assert!(probe.rest().await.is_empty());
}

async fn a_fixed_delay_is_shared(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let job = || brief(Schedule::fixed_delay(HOUR), &probe);
    let first = probe.builder(&bed.store().await).job(job()).enable().unwrap();
    probe.next().await;
    first.shutdown().await;
    let second = probe.builder(&bed.store().await).job(job()).enable().unwrap();
    let job = second.job("report").unwrap();
    until("a refusal", async || job.status().skipped(SkipReason::Locked) == 1).await;
    assert!(job.status().next_run().unwrap().timestamp() > tick(3000).as_secs() as i64);
    assert!(probe.rest().await.is_empty());
}

#[cfg(feature = "servers")]
async fn an_unreachable_store_skips_and_reports_ticks(kind: Kind) {
    let (mut bed, probe, errors) = (Bed::alone(kind).await, Probe::new(), Probe::new());
    let (store, handler) = (bed.store().await.concurrency(0), errors.clone());
    let job = brief(Schedule::fixed_rate(OFTEN), &probe).lock_at_most(Duration::from_secs(1));
    let runtime = builder().with(store).job(job).on_error(move |failure| handler.say(failure));
    let runtime = runtime.enable().unwrap();
    probe.next().await;

    bed.server.as_mut().unwrap().crash();
    errors.rest().await;
    errors.next().await;
    probe.rest().await;
    assert!(errors.next().await.contains("its tick was skipped"));
    assert!(runtime.job("report").unwrap().status().skipped(SkipReason::StoreUnreachable) > 0);
    assert!(probe.rest().await.is_empty(), "nothing runs unguarded");

    bed.server.as_mut().unwrap().resume();
    probe.next().await;
}

#[tokio::test]
async fn a_lock_without_a_store_fails_enable() {
    let job = brief(Schedule::fixed_rate(HOUR), &Probe::new());
    let error = builder().job(job).enable().unwrap_err().to_string();
    assert!(error.contains("report") && error.contains("store"), "{error}");
}
