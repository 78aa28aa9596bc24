//! Jobs with different names and one lock.

use std::time::Duration;

use async_exec_runtime::spi::{Backend, Grant, LockRequest, Turn};
use async_exec_runtime::{Job, JobContext, Misfire, Schedule, SkipReason};
use async_exec_store_tests::{Bed, Kind, until};

use crate::leases::{HOUR, request, runs, take, tick};
use crate::probe::{Probe, replica};

conformance!(all:
    each_job_has_its_own_ticks_and_its_own_delay,
    they_take_turns_at_one_tick,
    one_that_skips_missed_ticks_does_not_wait,
);

fn of(job: &str, turn: Turn) -> LockRequest {
    LockRequest { job: job.to_owned(), ..request(turn) }
}

async fn each_job_has_its_own_ticks_and_its_own_delay(kind: Kind) {
    let (bed, turn) = (Bed::new(kind).await, Turn::Tick(tick(0)));
    let store = bed.store().await;
    let token = take(&store, &of("a", turn)).await.unwrap();
    assert_eq!(store.locks().acquire(&of("b", turn)).await.unwrap(), Grant::BusyWithOtherJob);
    store.locks().release(&of("a", turn), &token).await.unwrap();
    for (job, is_new) in [("b", true), ("a", false), ("c", true), ("b", false)] {
        assert_eq!(runs(&store, &of(job, turn)).await, is_new, "{job}");
    }
    for (job, is_due) in [("d", true), ("e", true), ("d", false), ("e", false)] {
        assert_eq!(runs(&store, &of(job, Turn::AfterPause(HOUR))).await, is_due, "{job}");
    }
}

/// Says its name and waits at the gate.
fn gated(name: &'static str, schedule: Schedule, probe: &Probe) -> Job {
    let probe = probe.clone();
    let body = move |_: JobContext| {
        let probe = probe.clone();
        async move {
            probe.say_and_wait(name).await;
            probe.say("ended");
        }
    };
    Job::new(name, schedule, body).lock("import").lock_at_most(Duration::from_secs(5))
}

/// Its second tick is a lifetime away.
fn soon() -> Schedule {
    Schedule::fixed_rate(tick(3))
}

async fn they_take_turns_at_one_tick(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let replicas = [bed.store().await, bed.store().await].map(|it| replica(probe.builder(&it)));
    // The tick is chosen only now, since a replica that comes up after it has nothing to give up.
    let soon = soon();
    let jobs = Vec::from_iter(replicas.iter().flat_map(|replica| {
        ["a", "b"].map(|name| replica.add_job(gated(name, soon.clone(), &probe)).unwrap())
    }));
    let first = probe.next().await;
    let waits = || jobs.iter().any(|job| job.status().overdue > Duration::from_secs(1));
    until("the other to have waited", async || waits()).await;
    probe.let_through(2);
    let rest = [probe.next().await, probe.next().await, probe.next().await];
    assert_eq!(rest, ["ended", if first == "a" { "b" } else { "a" }, "ended"]);
    let skips = || jobs.iter().map(|job| job.status().skipped(SkipReason::Locked)).sum::<u64>();
    until("the duplicates to give up", async || skips() == 2).await;
}

async fn one_that_skips_missed_ticks_does_not_wait(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let holder = gated("a", Schedule::once_after(Duration::ZERO), &probe);
    let runtime = probe.builder(&bed.store().await).job(holder).enable().unwrap();
    assert_eq!(probe.next().await, "a");
    let job = runtime.add_job(gated("b", soon().misfire(Misfire::Skip), &probe)).unwrap();
    until("the skip", async || job.status().skipped(SkipReason::Locked) == 1).await;
    probe.let_through(1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lock_has_room_for_64_jobs() {
    let bed = Bed::new(Kind::Sqlite).await;
    let runtime = Probe::new().enable(&bed.store().await);
    let never = || Schedule::cron("-").unwrap();
    let add =
        |name: usize| runtime.add_job(Job::blocking(name.to_string(), never(), |_| ()).lock("one"));
    let jobs = Vec::from_iter((0..64).map(|name| add(name).unwrap()));
    assert!(add(64).unwrap_err().to_string().contains("at most 64 jobs"));
    jobs[0].remove();
    add(64).unwrap();
}
