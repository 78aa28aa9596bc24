//! A fire-and-forget call, an awaited call and a cron job.

use std::time::Duration;

use async_exec_runtime::{JobContext, async_task, scheduled};

#[async_task]
async fn send_receipt(order: u64, email: &str) {
    println!("receipt for order {order} sent to {email}");
}

#[async_task]
fn sum_of_squares(up_to: u64) -> u64 {
    (1..=up_to).map(|n| n * n).sum()
}

#[scheduled(cron = "* * * * * *", zone = "Europe/Berlin")]
async fn heartbeat(job: JobContext) {
    println!("heartbeat for {}", job.tick());
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let runtime = async_exec_runtime::enable()?;

    send_receipt(42, "a@example.com"); // fire and forget
    println!("the sum is {}", sum_of_squares(1000).await?); // or use the result

    tokio::time::sleep(Duration::from_secs(3)).await; // your server would run here
    println!("{}", runtime.shutdown().await);
    Ok(())
}
