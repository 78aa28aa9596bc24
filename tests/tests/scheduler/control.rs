use async_exec_runtime::chrono::TimeDelta;
use async_exec_runtime::{Job, Outcome, Schedule, SkipReason, TriggerContext};
use async_exec_tests::assert_mentions;

use crate::{START, Watched, cron, hours, seconds, time};

#[tokio::test(start_paused = true)]
async fn resuming_brings_no_burst() {
    let job = Watched::new(START, Schedule::fixed_rate(seconds(15)), 0);
    job.advance(seconds(1)).await;
    job.job().pause();
    job.advance(seconds(60)).await;
    assert!(job.status().paused);
    job.job().resume();
    job.advance(seconds(30)).await;
    assert_eq!(job.starts(), [0, 75, 90]);
    assert_eq!(job.status().skipped(SkipReason::Paused), 4);
}

#[tokio::test(start_paused = true)]
async fn a_paused_fixed_delay_goes_on_and_a_one_off_waits() {
    for (schedule, starts) in [
        (Schedule::fixed_delay(seconds(10)).initial_delay(seconds(5)), 35),
        (Schedule::once_after(seconds(5)), 30),
    ] {
        let job = Watched::new(START, schedule, 0);
        job.job().pause();
        job.advance(seconds(30)).await;
        job.job().resume();
        job.advance(seconds(9)).await;
        assert_eq!(job.starts(), [starts]);
    }
}

#[tokio::test(start_paused = true)]
async fn run_now_obeys_overlap_and_leaves_the_schedule_alone() {
    let job = Watched::new(START, cron("@hourly"), 10);
    job.job().run_now().unwrap();
    job.advance(seconds(5)).await;
    assert_eq!(job.status().running_since, Some(time(START)));
    assert_mentions!(job.job().run_now().unwrap_err(), "job `job`", "it is running");
    job.advance(hours(1)).await;
    assert_eq!(job.starts(), [0, 3600]);
}

#[tokio::test(start_paused = true)]
async fn a_bad_new_schedule_keeps_the_old_one() {
    let job = Watched::new(START, cron("@hourly"), 0);
    assert_mentions!(Schedule::cron("0 0 25 * * *").unwrap_err(), "hour", "25");
    assert_mentions!(Schedule::cron("0 0 0 30 2 *").unwrap_err(), "never");
    job.job().reschedule(Schedule::fixed_rate(seconds(0))).unwrap_err();
    job.advance(hours(1)).await;
    job.job().reschedule(cron("0 30 * * * *")).unwrap();
    job.advance(hours(2)).await;
    assert_eq!(job.times(), ["01-01 01:00:00", "01-01 01:30:00", "01-01 02:30:00"]);
}

#[tokio::test(start_paused = true)]
async fn jobs_are_added_and_removed_while_running() {
    let kit = Watched::new(START, cron("@yearly"), 0);
    let tenant = |schedule| Job::blocking("tenant", schedule, |_| ());
    let first = kit.add_job(tenant(cron("@hourly"))).unwrap();
    assert_mentions!(kit.add_job(tenant(cron("@daily"))).unwrap_err(), "already a job `tenant`");
    kit.advance(hours(2)).await;
    first.remove();
    let one_off = kit.add_job(tenant(Schedule::once_at(time("2026-01-01T05:00:00Z")))).unwrap();
    assert_eq!(
        kit.jobs().iter().map(|job| job.name().to_owned()).collect::<Vec<_>>(),
        ["job", "tenant"]
    );
    kit.advance(hours(9)).await;
    assert_eq!((first.status().runs, one_off.status().runs), (2, 1));
    assert_eq!(one_off.status().recent[0].started, time("2026-01-01T05:00:00Z"));
    assert_eq!(kit.jobs().len(), 1, "a finished one-off leaves");
    let faulty = tenant(cron("@daily")).executor("blokcing").lock("nightly");
    assert_mentions!(kit.add_job(faulty).unwrap_err(), "`blocking`", "there is no store");
}

#[tokio::test(start_paused = true)]
async fn a_custom_trigger_may_wait_and_sees_the_last_run() {
    let schedule = Schedule::custom(|context: TriggerContext| async move {
        tokio::time::sleep(seconds(1)).await;
        let Some(last) = context.last_run else {
            return Some(context.now + TimeDelta::seconds(10));
        };
        assert_eq!((last.outcome, Some(last.tick)), (Outcome::Succeeded, context.last_tick));
        let since_start = last.tick - time(START);
        (since_start.num_seconds() < 40).then(|| last.tick + since_start)
    });
    let job = Watched::new(START, schedule, 2);
    job.advance(hours(1)).await;
    assert_eq!(job.starts(), [10, 20, 40]);
    assert!(job.recent_failures().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_custom_trigger_that_panics_is_reported_and_asked_again() {
    let schedule = Schedule::custom(|context: TriggerContext| async move {
        assert!(context.now > time(START), "the database is down");
        context.last_tick.is_none().then_some(context.now)
    });
    let job = Watched::new(START, schedule, 0);
    job.advance(hours(1)).await;
    assert_eq!(job.starts(), [60]);
    assert_mentions!(job.recent_failures()[0].message, "the database is down");
}

#[tokio::test(start_paused = true)]
async fn a_job_stuck_in_a_run_becomes_overdue() {
    let job = Watched::new(START, cron("0 * * * * *"), 601);
    job.advance(seconds(600)).await;
    assert_eq!(job.status().overdue, seconds(480));
    job.advance(seconds(70)).await;
    assert_eq!(job.status().overdue, seconds(0));
}

#[tokio::test(start_paused = true)]
async fn a_custom_trigger_that_counts_from_its_last_run_outlives_a_skipped_tick() {
    let schedule = Schedule::custom(|context: TriggerContext| async move {
        Some(context.last_run.map_or(context.now, |run| run.tick + TimeDelta::seconds(300)))
    });
    let job = Watched::new(START, schedule, 0);
    job.advance(seconds(1)).await;
    job.job().pause();
    job.advance(seconds(449)).await;
    job.job().resume();
    job.advance(seconds(400)).await;
    assert_eq!(job.starts(), [0, 480, 780]);
    assert!(job.recent_failures().is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_interval_set_during_a_run_does_not_follow_it_at_once() {
    for (schedule, next) in [(Schedule::fixed_delay as fn(_) -> _, 40), (Schedule::fixed_rate, 34)]
    {
        let job = Watched::new(START, Schedule::fixed_rate(hours(1)), 10);
        job.advance(seconds(4)).await;
        job.job().reschedule(schedule(seconds(30))).unwrap();
        job.advance(seconds(50)).await;
        assert_eq!(job.starts(), [0, next]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_tick_that_is_dropped_in_its_jitter_is_counted() {
    let daily = || cron("0 0 3 * * *").jitter(hours(1_000));
    let job = Watched::new(START, daily(), 0);
    let handle = job.job();
    job.advance(hours(3)).await;
    handle.reschedule(daily()).unwrap();
    job.advance(hours(24)).await;
    handle.remove();
    assert_eq!(handle.status().runs + handle.status().skipped(SkipReason::Stopped), 2);
}

#[tokio::test(start_paused = true)]
async fn a_removed_or_finished_job_lets_go_of_its_body() {
    let (kit, held) = (Watched::new(START, cron("@yearly"), 0), std::sync::Arc::new(()));
    let holding = |schedule, held: std::sync::Arc<()>| {
        Job::blocking("holder", schedule, move |_| drop(held.clone()))
    };
    let removed = kit.add_job(holding(cron("@daily"), held.clone())).unwrap();
    removed.remove();
    let _finished = kit.add_job(holding(Schedule::once_after(seconds(1)), held.clone())).unwrap();
    kit.advance(seconds(2)).await;
    assert_eq!(std::sync::Arc::strong_count(&held), 1);
}

#[tokio::test(start_paused = true)]
async fn with_scheduling_off_an_added_job_stays_and_runs_on_request() {
    let builder = async_exec_runtime::builder().property("task.scheduling.enabled", false);
    let kit = async_exec_runtime::TestKit::start(builder, time(START)).unwrap();
    kit.add_job(Job::blocking("tenant", cron("@hourly"), |_| ())).unwrap().run_now().unwrap();
    kit.advance(hours(5)).await;
    assert_eq!(kit.job("tenant").unwrap().status().runs, 1);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_heeds_a_shutdown_is_recorded_as_stopped() {
    use async_exec_runtime::{Job, JobContext, Outcome, should_stop};

    let once = || Schedule::once_after(seconds(0));
    let watched = Watched::new(START, once(), 5);
    let polls = Job::new("polls", once(), async |_| {
        while !should_stop() {
            tokio::time::sleep(seconds(1)).await;
        }
    });
    let waits = Job::new("waits", once(), async |run: JobContext| run.stop_requested().await);
    let jobs = [watched.job(), watched.add_job(polls).unwrap(), watched.add_job(waits).unwrap()];
    watched.advance(seconds(2)).await;
    watched.kit.shutdown().await;
    let seen = jobs
        .map(|job| job.status())
        .map(|job| (job.recent[0].outcome.clone(), job.last_success.is_some()));
    assert_eq!(
        seen,
        [(Outcome::Succeeded, true), (Outcome::Stopped, false), (Outcome::Stopped, false)]
    );
}
