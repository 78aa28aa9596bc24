//! Settings: their files, profiles, variables and keys.

mod environment;
mod formats;
mod keys;
mod profiles;

use async_exec_runtime::{AsyncExec, Builder, EnableError, Job, Schedule, builder};
use async_exec_tests::subscriber;

const CORE_SIZE: &str = "spring.task.execution.pool.core-size";

fn with_file<R>(name: &str, bytes: impl AsRef<[u8]>, start: impl FnOnce(Builder) -> R) -> R {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join(name);
    std::fs::write(&path, bytes).unwrap();
    start(builder().settings_file(path))
}

fn load(name: &str, bytes: impl AsRef<[u8]>) -> Result<AsyncExec, EnableError> {
    with_file(name, bytes, Builder::enable)
}

fn bounds(runtime: &AsyncExec, executor: &str) -> (usize, usize, usize) {
    let stats = runtime.executor(executor).unwrap().stats();
    (stats.core_size, stats.max_size, stats.queue_capacity.unwrap_or(usize::MAX))
}

#[track_caller]
fn core_size(name: &str, bytes: impl AsRef<[u8]>) -> usize {
    bounds(&load(name, bytes).unwrap(), "blocking").0
}

fn with_job(builder: Builder) -> Builder {
    builder.job(Job::blocking("digest", Schedule::cron("@daily").unwrap(), |_| ()))
}

fn logged<R>(act: impl FnOnce() -> R) -> (R, String) {
    let (subscriber, lines) = subscriber();
    (tracing::subscriber::with_default(subscriber, act), lines.all().concat())
}
