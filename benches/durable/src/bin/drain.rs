//! `drain <url> <count>` prints how many tasks a second it runs, records and prunes.
//!
//! It uses only what every release has, so that `../../baseline` can build it with an earlier one.
#![forbid(unsafe_code)]

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use async_exec_runtime::{Inject, builder};
use async_exec_store::{Store, TaskQuery, TaskState, durable_task};
use tokio::sync::mpsc;

#[durable_task]
async fn empty(number: usize, Inject(report): Inject<mpsc::UnboundedSender<usize>>) {
    let _ = report.send(number);
}

async fn until_none(store: &Store, query: TaskQuery) -> Result<()> {
    while !store.list_tasks(query.clone().limit(1)).await?.is_empty() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let argument = |place| std::env::args().nth(place).context("usage: drain <url> <count>");
    let (store, count) =
        (Store::connect(argument(1)?).await?.concurrency(32), argument(2)?.parse()?);
    store.migrate().await?;
    store.enqueue_all((0..count).map(empty)).await?;
    let (report, mut starts) = mpsc::unbounded_channel::<usize>();
    let worker = builder().state(report.clone()).with(store.clone()).enable()?;
    starts.recv().await;
    let began = Instant::now();
    for _ in 1..count {
        starts.recv().await;
    }
    until_none(&store, TaskQuery::default().state(TaskState::Running)).await?;
    worker.shutdown().await;
    let _pruner = builder().state(report).with(store.clone().retention(Duration::ZERO)).enable()?;
    until_none(&store, TaskQuery::default()).await?;
    println!("{}", count as f64 / began.elapsed().as_secs_f64());
    Ok(())
}
