//! Durable tasks on one throw-away PostgreSQL, against apalis and graphile_worker.
//!
//! Every run has a new database. The contenders take turns within a round, and each figure is the
//! median over the rounds. Ratios are taken within a round, since the machine's speed drifts.
#![forbid(unsafe_code)]

mod contenders;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use async_exec_store::sqlx::{self, PgPool, postgres::PgPoolOptions};
use async_exec_store_tests::{Bed, Kind};
use tokio::sync::{mpsc, oneshot};

use crate::contenders::{CONCURRENCY, Contender};

const ROUNDS: usize = 5;
const TASKS: usize = 10_000;
const LATENCY_SAMPLES: usize = 200;

/// A worker at work, and the starts of its tasks.
struct Run {
    starts: mpsc::UnboundedReceiver<Instant>,
    stop: oneshot::Sender<()>,
    thread: std::thread::JoinHandle<Result<()>>,
}

impl Run {
    /// On a Tokio runtime of its own, so that nothing of it is left for the next run.
    fn start(contender: Contender, url: &str) -> Self {
        let ((report, starts), (stop, stopped)) = (mpsc::unbounded_channel(), oneshot::channel());
        let url = url.to_owned();
        let thread = std::thread::spawn(move || {
            tokio::runtime::Runtime::new()?.block_on(async {
                let pool = PgPoolOptions::new().max_connections(20).connect(&url).await?;
                contender.work(pool, report, stopped).await
            })
        });
        Self { starts, stop, thread }
    }

    async fn next_start(&mut self) -> Instant {
        let start = async_exec_store_tests::soon("a task", self.starts.recv()).await;
        start.expect("the worker is running")
    }

    fn stop(self) -> Result<()> {
        drop(self.stop);
        self.thread.join().expect("the worker does not panic")
    }
}

async fn prepare(contender: Contender, backlog: usize) -> Result<(Bed, PgPool)> {
    let bed = Bed::empty(Kind::Postgres).await;
    let pool = PgPoolOptions::new().test_before_acquire(false).connect(&bed.url).await?;
    contender.migrate(&pool).await?;
    for _ in 0..backlog / 1000 {
        contender.enqueue(&pool, 1000).await?;
    }
    bed.execute("VACUUM ANALYZE").await;
    bed.execute("CHECKPOINT").await;
    Ok((bed, pool))
}

/// Tasks a second, from the first start until `TASKS` have run and their ends are stored.
async fn throughput(contender: Contender, backlog: usize) -> Result<f64> {
    let (bed, pool) = prepare(contender, backlog).await?;
    let mut run = Run::start(contender, &bed.url);
    let began = run.next_start().await;
    for _ in 1..TASKS {
        run.next_start().await;
    }
    while contender.finished(&pool, backlog).await? < TASKS {
        ensure!(began.elapsed() < Duration::from_secs(120), "{contender:?} lost tasks");
    }
    let rate = TASKS as f64 / began.elapsed().as_secs_f64();
    run.stop().map(|()| rate)
}

/// Milliseconds from before an enqueue, on another connection, to its start on an idle worker.
async fn latency(contender: Contender) -> Result<Vec<f64>> {
    let (bed, pool) = prepare(contender, 0).await?;
    let (mut run, mut samples) = (Run::start(contender, &bed.url), Vec::new());
    for _ in 0..LATENCY_SAMPLES {
        tokio::time::sleep(Duration::from_millis(10)).await;
        let began = Instant::now();
        contender.enqueue(&pool, 1).await?;
        samples.push((run.next_start().await - began).as_secs_f64() * 1000.0);
    }
    run.stop().map(|()| samples)
}

/// Milliseconds for a request that does nothing, and for one that commits a row.
async fn round_trips() -> Result<[f64; 2]> {
    let bed = Bed::empty(Kind::Postgres).await;
    bed.execute("CREATE TABLE scratch (n INT)").await;
    let mut connection = PgPool::connect(&bed.url).await?.acquire().await?;
    let mut medians = [0.0; 2];
    for (median, sql) in medians.iter_mut().zip(["SELECT 1", "INSERT INTO scratch VALUES (1)"]) {
        let mut samples = Vec::new();
        for _ in 0..LATENCY_SAMPLES {
            tokio::time::sleep(Duration::from_millis(10)).await;
            let began = Instant::now();
            sqlx::query(sql).execute(&mut *connection).await?;
            samples.push(began.elapsed().as_secs_f64() * 1000.0);
        }
        *median = quantile(samples, 0.5);
    }
    Ok(medians)
}

fn quantile(mut samples: Vec<f64>, share: f64) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[((samples.len() - 1) as f64 * share).round() as usize]
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let mut cases =
        Contender::FOR_A_BACKLOG.map(|contender| (contender, TASKS, Vec::new())).to_vec();
    cases.insert(1, (Contender::AsyncExec, TASKS * 10, Vec::new()));
    for round in 1..=ROUNDS {
        for (contender, backlog, rates) in &mut cases {
            rates.push(throughput(*contender, *backlog).await?);
            eprintln!("round {round}: {contender:?}, {backlog} waiting: {:.0}/s", rates[round - 1]);
        }
    }
    println!("Concurrency {CONCURRENCY}, {TASKS} tasks a run, {ROUNDS} rounds.\n");
    println!(
        "| worker | backlog | tasks/s | async-exec's rate ÷ this (range) |\n|---|---|---|---|"
    );
    for (contender, backlog, rates) in &cases {
        let ratios: Vec<f64> =
            cases[0].2.iter().zip(rates).map(|(ours, rate)| ours / rate).collect();
        let [low, ratio, high] = [0.0, 0.5, 1.0].map(|share| quantile(ratios.clone(), share));
        let rate = quantile(rates.clone(), 0.5);
        println!("| {contender:?} | {backlog} | {rate:.0} | {ratio:.2} ({low:.2}–{high:.2}) |");
    }
    println!("\n| enqueue to start | median ms | 95th percentile |\n|---|---|---|");
    for contender in [Contender::AsyncExec, Contender::Apalis, Contender::Graphile] {
        let samples = latency(contender).await?;
        let [median, tail] = [0.5, 0.95].map(|share| quantile(samples.clone(), share));
        println!("| {contender:?} | {median:.1} | {tail:.1} |");
    }
    let [idle, commit] = round_trips().await?;
    println!("\nA round trip takes {idle:.2} ms, and {commit:.2} ms with a commit.");
    Ok(())
}
