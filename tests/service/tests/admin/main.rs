//! The admin router, over HTTP.

mod access;
mod control;
mod health;
mod json;
mod page;

use async_exec_runtime::{Builder, Job};
use async_exec_service_tests::manual;

fn idle(name: &str) -> Job {
    Job::new(name, manual(), |_| async {})
}

fn failing(name: &str, message: &'static str) -> Job {
    Job::new(name, manual(), move |_| async move { Err::<(), _>(std::io::Error::other(message)) })
}

fn with_jobs(jobs: impl IntoIterator<Item = Job>) -> Builder {
    jobs.into_iter().fold(async_exec_runtime::builder().on_error(|_| {}), Builder::job)
}
