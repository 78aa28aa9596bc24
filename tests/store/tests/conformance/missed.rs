//! Which ticks a locked job catches up on. Days pass on the test kit's clock, over the real store.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_exec_runtime::chrono::{DateTime, Utc};
use async_exec_runtime::spi::{Backend, Declaration, Duty, Turn};
use async_exec_runtime::{Builder, Job, JobContext, Misfire, Schedule, TestKit, Zone, builder};
use async_exec_store_tests::{Bed, InstantLocks, Kind, on_paused_clock, until};

use crate::leases::{HOUR, request, runs, tick};
use crate::probe::Probe;

conformance!(all:
    an_edit_makes_no_run,
    a_pause_or_a_switch_off_makes_no_run,
    a_real_downtime_is_caught_up_on,
    a_tier_that_never_runs_the_job_has_no_say,
    a_second_start_finds_no_more_than_the_first,
    a_passing_process_hides_no_downtime,
    a_replica_that_is_up_keeps_saying_so,
    with_no_record_the_last_tick_tells_whether_the_schedule_changed,
);

/// The replicas of one job, from midnight on the first of a month.
pub(crate) struct Service {
    pub(crate) clock: TestKit,
    locks: InstantLocks,
    name: String,
    ticks: Arc<Mutex<Vec<DateTime<Utc>>>>,
}

impl Service {
    pub(crate) fn new(locks: &InstantLocks, name: impl ToString) -> Self {
        let midnight: DateTime<Utc> = "2020-03-01T00:00:00Z".parse().unwrap();
        let clock = TestKit::start(builder(), midnight).unwrap();
        Self { clock, locks: locks.clone(), name: name.to_string(), ticks: Arc::default() }
    }

    pub(crate) fn job(&self, schedule: Schedule) -> Job {
        let ticks = Arc::clone(&self.ticks);
        let body = move |run: JobContext| ticks.lock().unwrap().push(run.tick());
        Job::blocking("job", schedule, body).lock(&self.name)
    }

    pub(crate) async fn start_with(&self, builder: Builder) -> TestKit {
        let replica = self.clock.start_replica(builder.with(self.locks.clone())).unwrap();
        self.clock.advance(Duration::ZERO).await;
        replica
    }

    pub(crate) async fn start(&self, job: Job) -> TestKit {
        self.start_with(builder().job(job)).await
    }

    async fn daily(&self, hour: u32) -> TestKit {
        self.start(self.job(at(hour))).await
    }

    async fn hours(&self, count: u32) {
        self.clock.advance(HOUR * count).await;
    }

    /// The ticks that have run since the last call.
    pub(crate) fn take_ticks(&self) -> Vec<DateTime<Utc>> {
        std::mem::take(&mut self.ticks.lock().unwrap())
    }

    fn ran(&self) -> String {
        let ticks = self.take_ticks().into_iter().map(|tick| tick.format("%-d %Hh").to_string());
        Vec::from_iter(ticks).join(", ")
    }
}

fn at(hour: u32) -> Schedule {
    Schedule::cron(format!("0 0 {hour} * * *")).unwrap()
}

async fn an_edit_makes_no_run(kind: Kind) {
    on_paused_clock(Bed::new(kind).await.store().await, async |locks| {
        for way in ["deploy", "zone", "rolling deploy", "reschedule", "remove and add"] {
            let service = Service::new(&locks, way);
            let old = service.daily(8).await;
            service.hours(10).await;
            let (job, mut new) = (old.job("job").unwrap(), None);
            match way {
                "rolling deploy" => new = Some(service.daily(9).await),
                "reschedule" => job.reschedule(at(9)).unwrap(),
                "remove and add" => {
                    job.remove();
                    old.add_job(service.job(at(9))).unwrap();
                }
                _ => {}
            }
            service.hours(1).await;
            old.shutdown().await;
            let west = at(8).zone("-01:00".parse::<Zone>().unwrap());
            let next = service.start(service.job(if way == "zone" { west } else { at(9) })).await;
            assert_eq!(service.ran(), "1 08h", "{way}");
            service.hours(24).await;
            assert_eq!(service.ran(), "2 09h", "{way}");

            // Nor does the rollback.
            let _back = service.daily(8).await;
            assert_eq!(service.ran(), "", "{way}");
            drop((new, next));
        }
    })
    .await;
}

async fn a_pause_or_a_switch_off_makes_no_run(kind: Kind) {
    on_paused_clock(Bed::new(kind).await.store().await, async |locks| {
        for way in ["pause", "remove", "disabled", "dash", "filter", "no scheduling"] {
            let service = Service::new(&locks, way);
            let mut replica = service.daily(8).await;
            service.hours(10).await;
            let (job, with_job) = (replica.job("job").unwrap(), builder().job(service.job(at(8))));
            let off = match way {
                "disabled" => Some(with_job.property("task.jobs.job.enabled", false)),
                "dash" => Some(with_job.property("task.jobs.job.cron", "-")),
                "filter" => Some(with_job.filter_jobs(|_| false)),
                "no scheduling" => Some(with_job.property("task.scheduling.enabled", false)),
                _ => None,
            };
            if let Some(off) = off {
                let old = std::mem::replace(&mut replica, service.start_with(off).await);
                service.clock.advance(Duration::from_secs(60)).await;
                old.shutdown().await;
            } else if way == "pause" {
                job.pause();
            } else {
                job.remove();
            }
            service.hours(24).await;
            replica.crash().await;
            let _on = service.daily(8).await;
            service.hours(24).await;
            assert_eq!(service.ran(), "1 08h, 3 08h", "{way}");
        }
    })
    .await;
}

async fn a_real_downtime_is_caught_up_on(kind: Kind) {
    on_paused_clock(Bed::new(kind).await.store().await, async |locks| {
        let service = Service::new(&locks, "report");
        let replica = service.daily(8).await;
        replica.job("job").unwrap().pause();
        service.hours(10).await;
        replica.job("job").unwrap().resume();
        service.hours(1).await;
        replica.crash().await;
        service.hours(48).await;
        let replica = service.start(service.job(at(8).misfire(Misfire::CatchUp))).await;
        assert_eq!(service.ran(), "2 08h, 3 08h", "but not the tick of the pause");

        replica.shutdown().await;
        service.hours(22).await;
        let twice_daily = Schedule::cron("0 0 7,8 * * *").unwrap().misfire(Misfire::CatchUp);
        let _replica = service.start(service.job(twice_daily)).await;
        assert_eq!(service.ran(), "4 08h", "it was due under both schedules");
    })
    .await;
}

async fn a_tier_that_never_runs_the_job_has_no_say(kind: Kind) {
    on_paused_clock(Bed::new(kind).await.store().await, async |locks| {
        let service = Service::new(&locks, "report");
        let worker = service.daily(8).await;
        let web = || builder().job(service.job(at(8))).property("task.scheduling.enabled", false);
        let old_web = service.start_with(web()).await;
        service.hours(10).await;
        let _web = service.start_with(web()).await;
        old_web.shutdown().await;
        worker.shutdown().await;
        service.hours(24).await;
        let worker = service.daily(8).await;
        service.hours(1).await;
        assert_eq!(service.ran(), "1 08h, 2 08h");

        // The workers' own switch still counts.
        worker.shutdown().await;
        let switched_off = service.start_with(web()).await;
        service.hours(24).await;
        switched_off.shutdown().await;
        let _worker = service.daily(8).await;
        assert_eq!(service.ran(), "");
    })
    .await;
}

async fn a_second_start_finds_no_more_than_the_first(kind: Kind) {
    on_paused_clock(Bed::new(kind).await.store().await, async |locks| {
        let service = Service::new(&locks, "an edit after catching up");
        service.daily(8).await.shutdown().await;
        service.hours(12).await;
        let replica = service.daily(8).await;
        service.hours(1).await;
        replica.shutdown().await;
        let _edited = service.start(service.job(Schedule::cron("0 0 8,10 * * *").unwrap())).await;
        assert_eq!(service.ran(), "1 08h");
        drop(service);

        let service = Service::new(&locks, "a canary");
        let old = service.daily(8).await;
        for (wait, lifetime) in [(9, 1), (4, 1), (0, 1)] {
            service.hours(wait).await;
            let new = service.daily(12).await;
            service.hours(lifetime).await;
            new.shutdown().await;
        }
        old.shutdown().await;
        assert_eq!(service.ran(), "1 08h");
    })
    .await;
}

async fn a_passing_process_hides_no_downtime(kind: Kind) {
    on_paused_clock(Bed::new(kind).await.store().await, async |locks| {
        let service = Service::new(&locks, "report");
        service.daily(8).await.crash().await;
        service.hours(7).await;
        let tool =
            service.start_with(builder().job(service.job(at(8))).filter_jobs(|_| false)).await;
        service.clock.advance(Duration::from_secs(1)).await;
        tool.shutdown().await;
        service.hours(2).await;
        let _worker = service.daily(8).await;
        assert_eq!(service.ran(), "1 08h");
    })
    .await;
}

/// On the real clock, since the test kit's replicas send no regular heartbeats.
async fn a_replica_that_is_up_keeps_saying_so(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let off = Job::blocking("report", at(8), |_| ()).lock("report").enabled(false);
    let runtime = probe.builder(&store).job(off).enable().unwrap();
    let period = async || {
        let [lock, job] = ["report"; 2].map(String::from);
        let declaration = Declaration {
            lock,
            job,
            lineage: None,
            replica: 1,
            since: tick(0),
            duty: Duty::Excluded,
        };
        let periods = store.locks().declare(&declaration).await.unwrap().periods;
        periods.into_iter().find(|period| period.duty == Duty::Runs(Vec::new()))
    };
    until("a second heartbeat", async || {
        period().await.is_some_and(|seen| {
            seen.surely_until > seen.since + Duration::from_secs(1) && seen.at_most_until > tick(1)
        })
    })
    .await;
    runtime.shutdown().await;
    let ended = period().await.unwrap();
    assert_eq!(ended.surely_until, ended.at_most_until);
}

/// As when the first release is replaced.
async fn with_no_record_the_last_tick_tells_whether_the_schedule_changed(kind: Kind) {
    let bed = Bed::new(kind).await;
    let store = bed.store().await;
    let eight: DateTime<Utc> = "2020-02-28T08:00:00Z".parse().unwrap();
    for lock in ["8", "9"] {
        let mut claim = request(Turn::Tick(Duration::from_secs(eight.timestamp() as u64)));
        (claim.name, claim.job) = (lock.to_owned(), "job".to_owned());
        assert!(runs(&store, &claim).await);
    }
    on_paused_clock(store, async |locks| {
        for (hour, expected) in [(8, "29 08h"), (9, "")] {
            let service = Service::new(&locks, hour);
            let _replica = service.daily(hour).await;
            assert_eq!(service.ran(), expected);
        }
    })
    .await;
}
