use async_exec_runtime::{
    Job, JobContext, Misfire, Outcome, Overlap, Retry, Schedule, SkipReason, TestKit,
};
use async_exec_tests::{Record, assert_mentions, recording, subscriber};

use crate::{START, Watched, cron, hours, only, seconds, time};

#[tokio::test(start_paused = true)]
async fn a_slow_run_meets_each_overlap_policy() {
    let every_ten = || Schedule::fixed_rate(seconds(10));
    let cases: [(_, &[i64], _); 5] = [
        (every_ten().overlap(Overlap::Skip), &[0, 20, 40], 2),
        (cron("*/10 * * * * *"), &[10, 30], 2),
        (every_ten(), &[0, 14, 28, 42], 0),
        (every_ten().misfire(Misfire::Skip), &[0, 20, 40], 0),
        (every_ten().overlap(Overlap::Allow), &[0, 10, 20, 30, 40], 0),
    ];
    for (schedule, starts, overlaps) in cases {
        let job = Watched::new(START, schedule, 14);
        job.advance(seconds(45)).await;
        assert_eq!(job.starts(), starts);
        assert_eq!(job.status().skipped(SkipReason::Overlap), overlaps);
        job.kit.shutdown().await;
    }
}

#[tokio::test(start_paused = true)]
async fn every_tick_is_run_or_counted_under_every_policy() {
    let mut random = fastrand::Rng::with_seed(4);
    for overlap in [Overlap::Skip, Overlap::Queue, Overlap::Allow] {
        for misfire in [Misfire::RunOnce, Misfire::Skip, Misfire::CatchUp] {
            let schedule = cron("*/3 * * * * *").overlap(overlap).misfire(misfire);
            let job = Watched::new(START, schedule, random.u64(..8));
            for _ in 0..60 {
                match random.u8(..8) {
                    0 => job.job().pause(),
                    1 | 2 => job.job().resume(),
                    3 => job.stall(seconds(random.u64(..20))).await,
                    _ => job.advance(seconds(random.u64(..10))).await,
                }
            }
            let (due, ticks) = ((job.now() - job.origin).num_seconds() as u64 / 3, job.ticks());
            assert!(ticks.is_sorted_by(|earlier, later| earlier < later));
            assert!(job.runs.all().iter().all(|(start, tick)| start >= tick));
            let handle = job.job();
            job.kit.shutdown().await;
            let status = handle.status();
            assert_eq!(status.runs + status.skips.values().sum::<u64>(), due, "{status:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_fixed_delay_counts_from_the_end_of_the_run() {
    let job = Watched::new(START, Schedule::fixed_delay(seconds(2)), 3);
    job.advance(seconds(14)).await;
    assert_eq!(job.starts(), [0, 5, 10]);
}

#[tokio::test(start_paused = true)]
async fn jitter_delays_each_start_but_moves_no_tick() {
    let job = Watched::new(START, Schedule::fixed_rate(seconds(10)).jitter(seconds(5)), 0);
    job.advance(seconds(9999)).await;
    assert_eq!(job.ticks(), Vec::from_iter((0..1000).map(|n| n * 10)));
    let late: Vec<_> =
        job.runs.all().iter().map(|(at, tick)| (*at - *tick).as_seconds_f64()).collect();
    assert!(late.iter().all(|late| (0.0..=5.001).contains(late)));
    assert!(late.iter().any(|late| *late < 1.0) && late.iter().any(|late| *late > 4.0));
}

#[tokio::test(start_paused = true)]
async fn run_on_start_adds_one_run_unless_there_is_one_anyway() {
    let cases = [(cron("@hourly"), [0, 40 * 60]), (Schedule::fixed_rate(hours(1)), [0, 3600])];
    for (schedule, starts) in cases {
        let job = Watched::with("2026-01-01T09:20:00Z", schedule, 0, |job| job.run_on_start(true));
        job.advance(hours(1)).await;
        assert_eq!(job.starts(), starts);
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_job_delays_no_other() {
    let slow = Watched::new(START, cron("0 0 11 * * *"), 1800);
    let starts = Record::default();
    for number in 0..2000 {
        let starts = starts.clone();
        let job = Job::new(format!("other-{number}"), cron("0 0 11 * * *"), move |job| {
            starts.push(job.now());
            tokio::time::sleep(seconds(1800))
        });
        slow.add_job(job).unwrap();
    }
    slow.advance(hours(12)).await;
    assert_eq!(slow.times(), ["01-01 11:00:00"]);
    assert_eq!(starts.all(), [time("2026-01-01T11:00:00Z"); 2000]);
}

#[tokio::test(start_paused = true)]
async fn failures_of_every_kind_are_recorded_and_the_schedule_lives_on() {
    let body = |job: JobContext| async move {
        match job.tick().timestamp() / 3600 % 24 {
            1 => panic!("boom"),
            2 => std::future::pending().await,
            3 => Err(format!("attempt {}", job.attempt())),
            4 => Err("fatal".to_owned()),
            _ if job.attempt() == 1 => Err("once".to_owned()),
            _ => Ok(()),
        }
    };
    let job = Job::new("job", cron("@hourly"), body).timeout(seconds(5)).retry(Retry::times(2));
    let (builder, failures) = recording();
    let builder = only(builder, "job").job(job.retry_if(|error: &String| error != "fatal"));
    let kit = TestKit::start(builder, time(START)).unwrap();
    kit.advance(hours(5) + seconds(60)).await;

    let status = kit.job("job").unwrap().status();
    assert_eq!((status.runs, status.failures), (5, 4));
    assert_eq!(status.recent[0].outcome, Outcome::Succeeded);
    assert_eq!(status.last_success, Some(time("2026-01-01T05:00:01Z")));
    let durations: Vec<_> = status.recent.iter().rev().map(|run| run.duration.as_secs()).collect();
    assert_eq!(durations, [0, 17, 2, 0, 1]);
    let [panic, timeout, exhausted, fatal] = failures.all().try_into().unwrap();
    assert_mentions!(panic, "`job`", "panicked: boom");
    assert_mentions!(timeout, "timed out after 5s", "(attempt 3)");
    assert_mentions!(exhausted, "failed: attempt 3");
    assert_mentions!(fatal, "failed: fatal");
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_waits_for_the_run_and_starts_no_other() {
    let job = Watched::new(START, Schedule::fixed_rate(seconds(1)), 5);
    job.advance(seconds(3)).await;
    let (handle, runs) = (job.job(), job.runs.clone());
    let report = job.kit.shutdown().await;
    assert_eq!((report.elapsed, report.is_clean(), runs.count()), (seconds(2), true, 1));
    assert_eq!((handle.status().runs, handle.status().next_run()), (1, None));
}

#[tokio::test(start_paused = true)]
async fn a_run_hears_that_it_should_stop() {
    let job = Job::new("job", Schedule::once_after(seconds(0)), |job| async move {
        assert!(!job.should_stop());
        job.stop_requested().await;
        assert!(job.should_stop());
    });
    let kit = TestKit::start(only(recording().0, "job").job(job), time(START)).unwrap();
    kit.advance(hours(1)).await;
    let job = kit.job("job").unwrap();
    assert_eq!(kit.shutdown().await.elapsed, seconds(0));
    assert_eq!((job.status().runs, job.status().failures), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_tick_that_waits_long_for_its_executor_is_a_misfire() {
    let slow = Job::new("slow", cron("0 0 2 * * *"), |_| tokio::time::sleep(hours(5)));
    let strict = Job::blocking("strict", cron("0 0 3 * * *").misfire(Misfire::Skip), |_| ());
    let builder = recording().0.filter_jobs(|job| job == "slow" || job == "strict");
    let builder = builder.job(slow).job(strict).property("task.scheduling.pool.size", 1);
    let kit = TestKit::start(builder, time(START)).unwrap();
    kit.advance(hours(9)).await;
    let status = kit.job("strict").unwrap().status();
    assert_eq!((status.runs, status.skipped(SkipReason::Misfire)), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn triggers_that_coincide_run_their_tick_once() {
    let job = Watched::with(START, cron("@hourly"), 5, |job| job.also(cron("0 */30 * * * *")));
    job.advance(hours(1) + seconds(60)).await;
    assert_eq!((job.ticks(), job.status().skipped(SkipReason::Overlap)), (vec![1800, 3600], 1));
}

#[tokio::test(start_paused = true)]
async fn a_trigger_that_is_always_due_starves_no_other() {
    let once = || Schedule::once_after(seconds(15));
    let job = Watched::with(START, Schedule::fixed_rate(seconds(2)), 10, |job| job.also(once()));
    job.advance(seconds(25)).await;
    assert_eq!(job.ticks().last(), Some(&15));
}

#[tokio::test(start_paused = true)]
async fn catching_up_ends_when_overlaps_are_skipped() {
    let job = Watched::new(START, cron("*/10 * * * * *").misfire(Misfire::CatchUp), 14);
    job.stall(seconds(35)).await;
    job.advance(seconds(80)).await;
    assert_eq!(job.ticks(), [10, 20, 30, 80, 100]);
}

#[tokio::test(start_paused = true)]
async fn skipped_ticks_cannot_flood_the_log() {
    let ((subscriber, lines), began) = (subscriber(), std::time::Instant::now());
    let _subscribed = tracing::subscriber::set_default(subscriber);
    let job = Watched::new(START, cron("* * * * * *"), 5000);
    job.advance(seconds(1000)).await;
    assert_eq!(job.status().skipped(SkipReason::Overlap), 999);
    let warnings = lines.all().iter().filter(|line| line.contains("ticks skipped")).count();
    assert!((1..=1 + began.elapsed().as_secs()).contains(&(warnings as u64)), "{warnings}");
}
