//! The admin router, over HTTP.
#![cfg(unix)]

/// Makes a test of each function on SQLite and, with the `servers` feature, on those named.
macro_rules! on_stores {
    (@ $test:ident [$($name:ident $kind:ident)*]) => {
        mod $test {
            use async_exec_store_tests::Kind;

            #[test]
            fn sqlite() {
                super::$test(Kind::Sqlite);
            }

            $(#[cfg(feature = "servers")]
            #[test]
            fn $name() {
                super::$test(Kind::$kind);
            })*
        }
    };
    ($servers:tt: $($test:ident),+ $(,)?) => { $(on_stores!(@ $test $servers);)+ };
}

mod access;
mod attention;
mod control;
mod health;
mod json;
mod outages;
mod page;
mod replicas;
mod support;
mod tasks;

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
