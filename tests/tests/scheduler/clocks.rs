//! Stalls, suspends and steps of the wall clock.

use std::time::Duration;

use async_exec_runtime::{Misfire, Schedule, SkipReason};

use crate::{START, Watched, cron, hours, seconds, time};

#[tokio::test(start_paused = true)]
async fn after_a_stall_the_misfire_policy_decides_and_the_cadence_holds() {
    let cases: [(_, &[i64], &[i64], _); 3] = [
        (Misfire::RunOnce, &[0, 7, 8, 10], &[0, 6, 8, 10], 2),
        (Misfire::Skip, &[0, 8, 10], &[0, 8, 10], 3),
        (Misfire::CatchUp, &[0, 7, 7, 7, 8, 10], &[0, 2, 4, 6, 8, 10], 0),
    ];
    for (misfire, starts, ticks, skipped) in cases {
        let job = Watched::new(START, Schedule::fixed_rate(seconds(2)).misfire(misfire), 0);
        job.stall(seconds(7)).await;
        job.advance(seconds(3)).await;
        assert_eq!((&job.starts()[..], &job.ticks()[..]), (starts, ticks), "{misfire:?}");
        assert_eq!(job.status().skipped(SkipReason::Misfire), skipped);
    }
}

#[tokio::test(start_paused = true)]
async fn a_suspend_over_midnight_is_a_misfire() {
    for (misfire, runs) in [(Misfire::RunOnce, 1), (Misfire::Skip, 0)] {
        let job = Watched::new("2026-01-01T22:00:00Z", cron("@midnight").misfire(misfire), 0);
        job.set_wall_clock(time("2026-01-02T08:00:00Z")).await;
        assert_eq!(job.ticks(), [2 * 3600; 1][..runs]);
        assert_eq!(job.status().skipped(SkipReason::Misfire), 1 - runs as u64);
        assert_eq!(job.status().next_run(), Some(time("2026-01-03T00:00:00Z")));
    }
}

#[tokio::test(start_paused = true)]
async fn an_hour_forward_is_one_cron_run_and_nothing_to_an_interval() {
    for (schedule, runs) in [(cron("*/5 * * * * *"), 1), (Schedule::fixed_rate(seconds(5)), 0)] {
        let job = Watched::new(START, schedule, 0);
        job.advance(seconds(1)).await;
        let before = job.runs.count();
        job.set_wall_clock(time("2026-01-01T01:00:01Z")).await;
        assert_eq!(job.runs.count() - before, runs);
        job.advance(seconds(4)).await;
        assert_eq!(job.runs.count() - before, runs + 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_is_put_right_again_does_not_silence_the_job() {
    let job = Watched::new("2026-01-01T15:00:00Z", cron("0 * * * * *"), 0);
    job.set_wall_clock(time("2026-01-01T17:00:00Z")).await;
    job.set_wall_clock(time("2026-01-01T15:01:00Z")).await;
    job.advance(seconds(60)).await;
    assert_eq!(job.times(), ["01-01 17:00:00", "01-01 15:02:00"]);
}

#[tokio::test(start_paused = true)]
async fn a_step_back_repeats_no_tick() {
    for (expression, back_to) in [("0 * * * * *", "02:59:30"), ("0 0 3 * * *", "02:00:00")] {
        let job = Watched::new("2026-01-01T02:59:59Z", cron(expression), 0);
        job.advance(seconds(10)).await;
        job.set_wall_clock(time(&format!("2026-01-01T{back_to}Z"))).await;
        job.advance(hours(2)).await;
        assert_eq!(job.ticks()[0], 1);
        assert!(job.ticks().is_sorted_by(|earlier, later| earlier < later), "{expression}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_timer_that_wakes_early_starts_nothing_early() {
    let job = Watched::new("2026-01-01T18:00:00Z", cron("0 0 19 * * *"), 0);
    job.set_wall_clock(time("2026-01-01T17:59:58Z")).await;
    job.advance(hours(1)).await;
    assert_eq!(job.runs.count(), 0);
    job.advance(hours(1)).await;
    assert_eq!(job.times(), ["01-01 19:00:00"]);
}

#[tokio::test(start_paused = true)]
async fn a_daily_job_that_wakes_two_seconds_late_runs_even_under_skip() {
    let job = Watched::new("2026-01-01T23:59:00Z", cron("@daily").misfire(Misfire::Skip), 0);
    job.stall(seconds(62)).await;
    assert_eq!(job.times(), ["01-02 00:00:02"]);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_tick_emits_an_event() {
    let (subscriber, lines) = async_exec_tests::subscriber();
    let _default = tracing::subscriber::set_default(subscriber);
    let job = Watched::new(START, cron("@hourly"), 0);
    job.stall(hours(3)).await;
    async_exec_tests::assert_mentions!(lines.all().concat(), "ticks skipped", "count=2", "misfire");
}

#[tokio::test(start_paused = true)]
async fn a_rate_of_100_ms_runs_ten_times_a_second() {
    let job = Watched::new(START, Schedule::fixed_rate(Duration::from_millis(100)), 0);
    job.advance(Duration::from_millis(999)).await;
    assert_eq!(job.runs.count(), 10);
    job.advance(seconds(1)).await;
    assert_eq!(job.runs.count(), 20);
}

#[tokio::test(start_paused = true)]
async fn jobs_go_on_after_a_step_of_fifty_years() {
    let berlin = async_exec_runtime::chrono_tz::Europe::Berlin;
    for schedule in
        [cron("* * * * * *"), cron("* * * * * *").zone(berlin), Schedule::fixed_rate(seconds(1))]
    {
        let job = Watched::new(START, schedule, 0);
        job.set_wall_clock(time("2076-01-01T00:00:00Z")).await;
        let before = job.runs.count();
        job.advance(seconds(5)).await;
        assert_eq!(job.runs.count() - before, 5);
    }
}
