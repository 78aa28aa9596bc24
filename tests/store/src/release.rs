//! What the two releases of a rolling deploy share. Each is a program with its own `refund`.

use std::time::Duration;

use async_exec_runtime::builder;
use async_exec_store::{DurableCall, Store};

/// Enqueues numbered calls and runs tasks until its input closes: `<program> <first number> <url>`.
pub async fn serve(call: fn(i64) -> DurableCall) -> anyhow::Result<()> {
    let arguments: Vec<String> = std::env::args().collect();
    let [_, first, url] = &arguments[..] else { anyhow::bail!("usage: <first number> <url>") };
    let store = Store::connect(url).await?.poll_interval(Duration::from_millis(50));
    let runtime = builder().with(store.clone()).on_error(|_| {}).enable()?;
    let input = std::thread::spawn(|| std::io::stdin().lines().count());
    for number in (first.parse::<i64>()?..).take_while(|_| !input.is_finished()) {
        call(number).enqueue(&store).await?;
        println!("stored {number}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    runtime.shutdown().await;
    Ok(())
}
