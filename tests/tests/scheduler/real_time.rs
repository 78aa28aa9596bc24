//! What only the real timer thread and real executors can show.

use std::process::ExitCode;
use std::time::Duration;

use async_exec_runtime::{
    ExecutorConfig, Job, JobContext, Outcome, Schedule, SkipReason, async_task, builder,
    current_task,
};
use async_exec_tests::{Gate, Record, assert_mentions, eventually, recording};

use crate::{cron, only};

fn often() -> Schedule {
    Schedule::fixed_rate(Duration::from_millis(2))
}

#[test]
fn a_cron_job_runs_off_the_timer_and_never_early_beside_a_backlog_of_tasks() {
    let (runs, gate) = (Record::default(), Gate::default());
    let writer = runs.clone();
    let job = Job::blocking("job", cron("* * * * * *"), move |job| {
        let thread = std::thread::current().name().unwrap().to_owned();
        writer.push((
            job.now() >= job.tick(),
            current_task().unwrap().executor().to_owned(),
            thread,
        ));
    });
    let runtime = only(builder(), "job").job(job).enable().unwrap();
    for _ in 0..2000 {
        let held = gate.clone();
        runtime.executor("blocking").unwrap().submit(move || held.wait());
        runtime.executor("tokio").unwrap().spawn(gate.clone().opened());
    }
    assert_eq!(runs.wait_for(1)[0], (true, "scheduling".into(), "scheduling-1".into()));
    gate.open();
}

#[test]
fn ticks_on_a_full_executor_are_skipped_and_the_job_recovers() {
    let config = ExecutorConfig::thread_pool().core_size(1).queue_capacity(0);
    let runtime = only(builder(), "none").executor("one", config).enable().unwrap();
    let gate = Gate::default();
    let held = gate.clone();
    runtime.executor("one").unwrap().submit(move || held.wait());
    let job = runtime.add_job(Job::blocking("job", often(), |_| ()).executor("one")).unwrap();
    eventually(|| job.status().skipped(SkipReason::Rejected) >= 3);
    assert_eq!(job.status().runs, 0);
    gate.open();
    eventually(|| job.status().runs >= 3);
}

#[test]
fn a_held_tick_runs_even_on_an_executor_with_one_slot_and_no_queue() {
    let config = ExecutorConfig::thread_pool().core_size(1).queue_capacity(0);
    let runtime = only(builder(), "none").executor("one", config).enable().unwrap();
    let gate = Gate::default();
    let held = gate.clone();
    let job = Job::blocking("job", Schedule::fixed_rate(crate::hours(1)), move |_| held.wait());
    let job = runtime.add_job(job.executor("one")).unwrap();
    eventually(|| job.status().running_since.is_some());
    job.run_now().unwrap();
    gate.open();
    eventually(|| job.status().runs + job.status().skipped(SkipReason::Rejected) == 2);
    assert_eq!(job.status().runs, 2);
}

#[test]
fn a_plain_job_that_hangs_is_known_at_its_timeout_and_runs_beside_no_other() {
    let ((builder, failures), gate) = (recording(), Gate::default());
    let held = gate.clone();
    let job = Job::blocking("job", cron("-"), move |_| held.wait());
    let runtime = only(builder, "none").enable().unwrap();
    let job = runtime.add_job(job.timeout(Duration::from_millis(10))).unwrap();
    job.run_now().unwrap();
    assert_mentions!(failures.wait_for(1)[0], "`job`", "timed out after 10ms");
    let status = job.status();
    assert!(matches!(status.recent[0].outcome, Outcome::Failed { kind: "timeout", .. }));
    assert_eq!((status.failures, status.running_since.is_some()), (1, true));
    assert_eq!(runtime.timed_out_runs(), ["job"]);
    gate.open();
    let exec = runtime.handle();
    assert!(runtime.shutdown_blocking().is_clean());
    assert_eq!((job.status().runs, failures.count(), exec.timed_out_runs()), (1, 1, vec![]));
    assert_eq!(exec.executor("scheduling").unwrap().stats().failed, 1);
}

#[async_task]
async fn follow_up(done: Record<u8>, more: u8) {
    tokio::task::yield_now().await;
    done.push(more);
    if more > 0 {
        follow_up(done, more - 1);
    }
}

#[tokio::test]
async fn run_job_runs_one_job_once_and_waits_for_its_tasks() {
    for (result, code) in [(Ok(()), ExitCode::SUCCESS), (Err("no rows"), ExitCode::FAILURE)] {
        let done = Record::default();
        let (writer, other) = (done.clone(), done.clone());
        let chosen = Job::blocking("chosen", often(), move |_: JobContext| {
            follow_up(writer.clone(), 2);
            result
        });
        let builder =
            builder().job(chosen).job(Job::blocking("other", often(), move |_| other.push(9)));
        let run = builder.run_job("chosen").await.unwrap();
        assert_eq!((done.all(), run.exit_code()), (vec![2, 1, 0], code));
        assert_eq!(run.outcome == Outcome::Succeeded, result.is_ok());
    }
    assert_mentions!(
        builder().run_job("nightyl").await.unwrap_err(),
        "no job `nightyl`",
        "`nightly`"
    );
}
