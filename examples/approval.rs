//! A task of three steps: it books a flight, waits for an approval, and sends the ticket. Without the
//! approval, the booking is undone.

use std::time::Duration;

use async_exec_store::{Signal, Steps, Store, durable_task};

const APPROVAL: Signal<()> = Signal::new("approval");

#[durable_task(retries = 0)]
async fn trip(traveller: &str, steps: &mut Steps) -> anyhow::Result<()> {
    let seat = steps.run("book", async || book(traveller).await).undo(|seat| release(seat)).await?;
    if steps.wait("approval", APPROVAL, Duration::from_secs(1)).await.is_none() {
        anyhow::bail!("nobody has approved the trip of {traveller}");
    }
    steps.run("ticket", async || send_ticket(&seat).await).await
}

async fn book(traveller: &str) -> anyhow::Result<String> {
    println!("booked a seat for {traveller}");
    Ok(format!("the seat of {traveller}"))
}

async fn send_ticket(seat: &str) -> anyhow::Result<()> {
    println!("sent the ticket for {seat}");
    Ok(())
}

#[durable_task]
async fn release(seat: &str) {
    println!("released {seat}");
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let store = Store::in_memory();
    let runtime = async_exec_runtime::builder().with(store.clone()).enable()?;
    let (approved, forgotten) =
        (trip("Ada").submit(&store).await?, trip("Grace").submit(&store).await?);
    APPROVAL.to(approved.id(), ()).send(&store).await?;
    approved.await?;
    if let Err(why) = forgotten.await {
        println!("{why}");
    }
    runtime.shutdown().await;
    Ok(())
}
