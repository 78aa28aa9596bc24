//! A job that takes 300 ms, at a fixed rate and at a fixed delay of 500 ms.

use std::time::{Duration, Instant};

use async_exec_runtime::scheduled;
use tokio::sync::mpsc::{self, UnboundedSender};

struct Runs {
    origin: Instant,
    at_rate: UnboundedSender<String>,
    with_delay: UnboundedSender<String>,
}

#[scheduled]
impl Runs {
    #[scheduled(fixed_rate = "500ms")]
    async fn rate(&self) -> anyhow::Result<()> {
        Ok(self.at_rate.send(self.slow_work().await)?)
    }

    #[scheduled(fixed_delay = "500ms")]
    async fn delay(&self) -> anyhow::Result<()> {
        Ok(self.with_delay.send(self.slow_work().await)?)
    }

    async fn slow_work(&self) -> String {
        let start = self.origin.elapsed().as_secs_f64();
        tokio::time::sleep(Duration::from_millis(300)).await;
        format!("{start:.1} s to {:.1} s", self.origin.elapsed().as_secs_f64())
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (at_rate, mut rate_runs) = mpsc::unbounded_channel();
    let (with_delay, mut delay_runs) = mpsc::unbounded_channel();
    let runs = Runs { origin: Instant::now(), at_rate, with_delay };
    let runtime = async_exec_runtime::builder().state(runs).enable()?;

    println!("run  {:18}fixed_delay", "fixed_rate");
    for run in 1..=5 {
        if let (Some(rate), Some(delay)) = (rate_runs.recv().await, delay_runs.recv().await) {
            println!("{run:3}  {rate:18}{delay}");
        }
    }
    runtime.shutdown().await;
    Ok(())
}
