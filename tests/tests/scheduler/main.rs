//! The scheduler, on the test kit's clock.

mod annotated;
mod clocks;
mod control;
mod policies;
mod real_time;
mod zones;

use std::time::Duration;

use async_exec_runtime::chrono::{DateTime, Utc};
use async_exec_runtime::{Builder, Job, JobContext, JobStatus, Schedule, TestKit};
use async_exec_tests::Record;

const START: &str = "2026-01-01T00:00:00Z";

fn time(text: &str) -> DateTime<Utc> {
    text.parse().unwrap()
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn hours(count: u64) -> Duration {
    seconds(count * 3600)
}

fn cron(expression: &str) -> Schedule {
    Schedule::cron(expression).unwrap()
}

/// Of this binary's annotated jobs, only `name` is on.
fn only(builder: Builder, name: &'static str) -> Builder {
    builder.filter_jobs(move |job| job == name)
}

/// One job, named `job`, that notes each run and then takes a while.
struct Watched {
    kit: TestKit,
    origin: DateTime<Utc>,
    /// When each run began, and its tick.
    runs: Record<(DateTime<Utc>, DateTime<Utc>)>,
}

impl Watched {
    fn new(start: &str, schedule: Schedule, takes: u64) -> Self {
        Self::with(start, schedule, takes, |job| job)
    }

    fn with(start: &str, schedule: Schedule, takes: u64, finish: impl Fn(Job) -> Job) -> Self {
        let runs = Record::default();
        let writer = runs.clone();
        let job = Job::new("job", schedule, move |context: JobContext| {
            writer.push((context.now(), context.tick()));
            tokio::time::sleep(seconds(takes))
        });
        let builder = only(async_exec_runtime::builder(), "job").job(finish(job));
        Self { kit: TestKit::start(builder, time(start)).unwrap(), origin: time(start), runs }
    }

    fn times(&self) -> Vec<String> {
        self.runs.all().iter().map(|(at, _)| at.format("%m-%d %H:%M:%S").to_string()).collect()
    }

    fn starts(&self) -> Vec<i64> {
        self.runs.all().iter().map(|(at, _)| (*at - self.origin).num_seconds()).collect()
    }

    fn ticks(&self) -> Vec<i64> {
        self.runs.all().iter().map(|(_, tick)| (*tick - self.origin).num_seconds()).collect()
    }

    fn job(&self) -> async_exec_runtime::JobHandle {
        self.kit.job("job").unwrap()
    }

    fn status(&self) -> JobStatus {
        self.job().status()
    }
}

impl std::ops::Deref for Watched {
    type Target = TestKit;

    fn deref(&self) -> &TestKit {
        &self.kit
    }
}
