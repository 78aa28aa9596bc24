//! One replica: `replica <role> <url>`. It shuts down when its input closes.
#![forbid(unsafe_code)]

use std::time::{Duration, SystemTime};

use async_exec_runtime::{Job, JobContext, Misfire, Schedule, builder};
use async_exec_store::Store;
use async_exec_store_tests::Pool;
use async_exec_store_tests::programs::World;
use async_exec_store_tests::tasks::{CONCURRENCY, LEASE};

async fn tick(context: JobContext) {
    println!("tick {}", context.tick().timestamp_millis());
    tokio::time::sleep(Duration::from_millis(1)).await;
}

async fn hold(context: JobContext) {
    println!("holds {}", context.tick().timestamp_millis());
    context.stop_requested().await;
    println!("stopped 0");
}

#[tokio::main(worker_threads = 2)]
async fn main() -> anyhow::Result<()> {
    let arguments: Vec<String> = std::env::args().collect();
    let [_, role, url] = &arguments[..] else { anyhow::bail!("usage: replica <role> <url>") };
    let mut store = Store::connect(url).await?;
    if role != "default-worker" {
        store = store.lease(LEASE).poll_interval(Duration::from_millis(50));
    }
    let often = Schedule::fixed_rate(Duration::from_millis(100));
    let job = match role.as_str() {
        "ticker" => Some(Job::new("tick", often.misfire(Misfire::CatchUp), tick)),
        "holder" => Some(Job::new("hold", often, hold)),
        "worker" | "default-worker" => None,
        "programs" => {
            World::of_process(Pool::connect(url, 4).await);
            None
        }
        _ => anyhow::bail!("there is no role `{role}`"),
    };
    let builder = match job {
        Some(job) => {
            builder().job(job.lock("shared").lock_at_most(LEASE)).with(store.concurrency(0))
        }
        None => builder().with(store.concurrency(CONCURRENCY)),
    };
    let runtime = builder.enable()?;
    println!("clock {}", SystemTime::UNIX_EPOCH.elapsed()?.as_millis());
    tokio::task::spawn_blocking(|| std::io::stdin().lines().count()).await?;
    runtime.shutdown().await;
    Ok(())
}
