//! Every kind of expansion, under the strictest lints.
#![deny(warnings)]
#![forbid(unsafe_code, unused)]

use std::error::Error;
use std::fmt::Display;
use std::io;
use std::sync::Arc;

use async_exec_runtime::{
    ExecutorConfig, Inject, JobContext, Rejection, TaskHandle, async_task, executor, scheduled,
};
use jobs as _;
use tokio::task::yield_now;

#[executor]
fn reports() -> ExecutorConfig {
    ExecutorConfig::thread_pool().rejection(Rejection::CallerRuns)
}

#[async_task]
fn nothing() {}

#[async_task]
async fn borrowing(text: &str, list: &[u8], (a, b): (u8, u8), _unused: u8, _: u8) -> usize {
    yield_now().await;
    text.len() + list.len() + usize::from(a + b)
}

#[async_task(executor = "reports", concurrency_limit = 2, timeout = "5s")]
fn generic<T: Display + Send + 'static>(value: T, mut text: String) -> impl Display + Send {
    text.push_str(&value.to_string());
    text
}

#[async_task(retries = 2, retry_if = is_temporary, report_args)]
async fn fallible(path: &str, attempt: u8, mode: String) -> io::Result<u8> {
    yield_now().await;
    format!("{path}{mode}").parse::<u8>().map(|n| n + attempt).map_err(io::Error::other)
}

fn is_temporary(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::TimedOut
}

#[derive(Clone, Debug)]
struct Service(u8);

trait Worker {
    #[async_task]
    async fn work(&self) -> String;

    fn shared(self: &Arc<Self>) -> TaskHandle<u8>;
}

impl Worker for Service {
    #[async_task]
    async fn work(&self) -> String {
        yield_now().await;
        format!("{self:?}")
    }

    #[async_task]
    fn shared(self: &Arc<Self>) -> u8 {
        self.0
    }
}

#[scheduled]
impl Service {
    #[scheduled(fixed_delay = "${poll:1h}", retries = 1, retry_if = is_temporary)]
    async fn poll(&self) -> io::Result<()> {
        self.clone().consume().await.map(drop).map_err(io::Error::other)
    }

    #[async_task]
    fn consume(self) -> u8 {
        self.0
    }
}

#[scheduled(cron = "0 0 3 * * *", zone = "Europe/Berlin")]
#[scheduled(fixed_rate = "1d")]
fn nightly(Inject(service): Inject<Service>, job: JobContext) {
    let held = (service, job);
    println!("{} ran with {:?}", held.1.name(), held.0);
}

#[scheduled(cron = "@yearly")]
fn yearly() {}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let runtime = async_exec_runtime::builder().state(Service(1)).enable()?;
    nothing();
    assert_eq!(borrowing("a", &[1], (1, 1), 0, 0).await?, 4);
    assert_eq!(generic(1, "n".to_owned()).await?.to_string(), "n1");
    assert_eq!(fallible("1", 1, String::new()).await??, 2);
    assert_eq!(Service(2).work().await?, "Service(2)");
    assert_eq!(Arc::new(Service(3)).shared().await?, 3);

    let linked = runtime.job("from_another_crate").ok_or("the job was not linked")?;
    while linked.status().runs == 0 {
        yield_now().await;
    }
    assert_eq!(linked.status().failures, 0);
    assert!(runtime.shutdown().await.is_clean());
    Ok(())
}
