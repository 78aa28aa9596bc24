//! Locked jobs, through the scheduler.

use std::time::Duration;

use async_exec_runtime::spi::{Backend, Declaration, Duty, LockRequest, Turn};
use async_exec_runtime::{
    Inject, Job, JobContext, Misfire, Outcome, Retry, Schedule, SkipReason, builder, scheduled,
};
use async_exec_store_tests::{Bed, Kind, until};

use crate::leases::{HOUR, request, runs, take, tick};
use crate::probe::{Probe, replica};

conformance!(all:
    a_lease_is_renewed_for_as_long_as_the_body_runs,
    a_tick_missed_while_down_runs_once,
    a_fixed_delay_is_shared,
    catching_up_waits_for_a_busy_lock,
    a_missed_tick_waits_for_the_lease_of_a_dead_holder,
    a_tick_within_the_initial_delay_runs_after_it,
    an_annotated_job_on_request_obeys_its_lock,
    replicas_with_different_jobs_run_them_all,
);
conformance!(databases:
    a_run_that_loses_its_lease_is_told_to_stop,
    a_later_attempt_hears_of_a_lost_lease_and_is_the_last,
);
conformance!(servers:
    an_unreachable_store_holds_ticks_back_and_is_reported,
    a_missed_tick_is_found_once_the_store_is_back,
    a_store_that_goes_silent_stops_the_run_and_is_reached_again,
);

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

async fn usurp(bed: &Bed) {
    match bed.kind {
        #[cfg(feature = "servers")]
        Kind::Redis => bed.redis("SET job-lock:default:report successor").await,
        _ => {
            let usurp = "UPDATE shedlock SET locked_by = 'successor', lock_until = '2038-01-01'";
            bed.execute(usurp).await;
        }
    }
}

async fn a_later_attempt_hears_of_a_lost_lease_and_is_the_last(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let speaker = probe.clone();
    let body = move |context: JobContext| {
        speaker.say(context.attempt());
        async move {
            if context.attempt() > 1 {
                context.stop_requested().await;
            }
            Err::<(), _>("not done")
        }
    };
    let job = Job::new("report", Schedule::once_after(Duration::ZERO), body).lock("report");
    let job = job.retry(Retry::times(5).delay(OFTEN)).lock_at_most(Duration::from_millis(1500));
    let runtime = probe.builder(&bed.store().await).job(job).on_error(|_| {}).enable().unwrap();
    assert_eq!([probe.next().await, probe.next().await], ["1", "2"]);
    usurp(&bed).await;
    let job = runtime.job("report").unwrap();
    until("the run to end", async || job.status().failures == 1).await;
    assert!(probe.rest().await.is_empty());
}

/// So long that no tick falls in a test.
const DECADE: Duration = Duration::from_secs(10 * 365 * 86_400);

fn decades_ago(count: u64) -> Duration {
    DECADE * (tick(0).as_secs() / DECADE.as_secs() - count) as u32
}

async fn catching_up_waits_for_a_busy_lock(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    assert!(runs(&store, &request(Turn::Tick(decades_ago(3)))).await);
    let job = brief(Schedule::fixed_rate(DECADE).misfire(Misfire::CatchUp), &probe);
    let job = job.lock_at_least(Duration::from_millis(500)).lock_at_most(Duration::from_secs(2));
    let _runtime = probe.builder(&store).job(job).enable().unwrap();
    for ago in [2, 1, 0] {
        assert_eq!(probe.next().await, decades_ago(ago).as_secs().to_string());
    }
}

async fn a_missed_tick_waits_for_the_lease_of_a_dead_holder(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let (store, lease) = (bed.store().await, Duration::from_secs(1));
    take(&store, &LockRequest { lease, ..request(Turn::Tick(decades_ago(1))) }).await.unwrap();
    let _runtime = probe.builder(&store).job(brief(Schedule::fixed_rate(DECADE), &probe)).enable();
    assert_eq!(probe.next().await, decades_ago(0).as_secs().to_string());
}

async fn a_tick_within_the_initial_delay_runs_after_it(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    assert!(runs(&store, &request(Turn::Tick(tick(0)))).await);
    let runtime = probe.builder(&store).enable().unwrap();
    // The second multiple of this period is a lifetime away.
    let soon = tick(2);
    let schedule = Schedule::fixed_rate(soon).initial_delay(Duration::from_secs(3));
    runtime.add_job(brief(schedule, &probe)).unwrap();
    assert_eq!(probe.next().await, soon.as_secs().to_string());
}

#[scheduled(cron = "${annotated.cron:-}", lock = "report")]
fn annotated(Inject(probe): Inject<Probe>) {
    probe.say("ran");
}

async fn an_annotated_job_on_request_obeys_its_lock(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let (store, lock) = (bed.store().await, request(Turn::Unscheduled));
    let token = take(&store, &lock).await.unwrap();
    let run = probe.builder(&store).run_job("annotated").await.unwrap();
    assert_eq!(run.outcome, Outcome::Skipped(SkipReason::Locked));
    store.locks().release(&lock, &token).await.unwrap();
    let run = probe.builder(&store).run_job("annotated").await.unwrap();
    assert_eq!((run.outcome, probe.rest().await), (Outcome::Succeeded, vec!["ran".to_owned()]));
    let (lock, job) = ("report".to_owned(), "annotated".to_owned());
    let declaration =
        Declaration { lock, job, lineage: None, replica: 1, since: tick(0), duty: Duty::Excluded };
    assert!(store.locks().declare(&declaration).await.unwrap().periods.is_empty());
    let _runtime = probe.builder(&store).property("annotated.cron", "* * * * * *").enable();
    assert_eq!(probe.next().await, "ran");
}

async fn replicas_with_different_jobs_run_them_all(kind: Kind) {
    let (bed, probes) = (Bed::new(kind).await, [Probe::new(), Probe::new()]);
    let mut replicas = Vec::new();
    for (probe, lock) in probes.iter().zip(["x", "y"]) {
        let job = brief(Schedule::fixed_rate(OFTEN), probe).lock(lock);
        replicas.push(replica(probe.builder(&bed.store().await).job(job)));
    }
    for probe in probes {
        assert!(probe.next().await <= probe.next().await);
    }
}

async fn a_run_that_loses_its_lease_is_told_to_stop(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let runtime = probe.builder(&store).job(endless(&probe)).enable().unwrap();
    assert_eq!(probe.next().await, "began");
    usurp(&bed).await;
    assert_eq!(probe.next().await, "told to stop");
    let job = runtime.job("report").unwrap();
    until("its record", async || job.status().runs == 1).await;
    assert_eq!(job.status().recent[0].outcome, Outcome::Stopped);
    runtime.shutdown().await;
    assert!(!runs(&store, &request(Turn::Unscheduled)).await, "the successor still holds it");
}

async fn a_tick_missed_while_down_runs_once(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    assert!(runs(&store, &request(Turn::Tick(decades_ago(2)))).await);
    let runtime = probe.builder(&store).job(brief(Schedule::fixed_rate(DECADE), &probe)).enable();
    assert_eq!(probe.next().await, decades_ago(0).as_secs().to_string());
    runtime.unwrap().shutdown().await;

    // The next start finds nothing missed: its first run is for a tick after it.
    let (before, often) = (tick(0), Schedule::fixed_rate(Duration::from_secs(2)));
    let job = brief(Schedule::fixed_rate(DECADE), &probe).also(often);
    let _runtime = probe.builder(&store).job(job).enable().unwrap();
    assert!(probe.next().await.parse::<u64>().unwrap() > before.as_secs());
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
async fn an_unreachable_store_holds_ticks_back_and_is_reported(kind: Kind) {
    let (mut bed, probe, errors) = (Bed::alone(kind).await, Probe::new(), Probe::new());
    let (store, handler) = (bed.store().await.concurrency(0), errors.clone());
    let job = brief(Schedule::fixed_rate(OFTEN), &probe).lock_at_most(Duration::from_secs(1));
    let runtime = builder().with(store).job(job).on_error(move |failure| handler.say(failure));
    let runtime = runtime.enable().unwrap();
    probe.next().await;

    bed.server.as_mut().unwrap().crash();
    while !errors.next().await.contains("its tick waits for the store") {}
    probe.rest().await;
    let missed = || runtime.job("report").unwrap().status().skipped(SkipReason::Misfire);
    let before = missed();
    until("later ticks", async || missed() > before).await;
    assert!(probe.rest().await.is_empty(), "nothing runs unguarded");

    bed.server.as_mut().unwrap().resume();
    probe.next().await;
}

#[cfg(feature = "servers")]
async fn a_missed_tick_is_found_once_the_store_is_back(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let relay = async_exec_store_tests::Relay::to(&bed.url).await;
    let store = async_exec_store::Store::connect(&relay.url).await.unwrap().concurrency(0);
    assert!(runs(&store, &request(Turn::Tick(decades_ago(1)))).await);
    relay.silence_open_connections();
    let job = brief(Schedule::fixed_rate(DECADE), &probe).lock_at_most(Duration::from_secs(1));
    let _runtime = builder().with(store).job(job).enable().unwrap();
    assert_eq!(probe.next().await, decades_ago(0).as_secs().to_string());
}

#[cfg(feature = "servers")]
async fn a_store_that_goes_silent_stops_the_run_and_is_reached_again(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let relay = async_exec_store_tests::Relay::to(&bed.url).await;
    let store = async_exec_store::Store::connect(&relay.url).await.unwrap();
    let runtime = probe.builder(&store).job(endless(&probe)).on_error(|_| {}).enable().unwrap();
    assert_eq!(probe.next().await, "began");
    relay.set_silent(true);
    assert_eq!(probe.next().await, "told to stop");
    relay.set_silent(false);
    assert_eq!(probe.next().await, "began");
    relay.set_silent(true);
    assert!(async_exec_store_tests::soon("the shutdown", runtime.shutdown()).await.is_clean());
}

#[tokio::test]
async fn a_lock_without_a_store_fails_enable() {
    let job = brief(Schedule::fixed_rate(HOUR), &Probe::new());
    let error = builder().job(job).enable().unwrap_err().to_string();
    assert!(error.contains("report") && error.contains("store"), "{error}");
}
