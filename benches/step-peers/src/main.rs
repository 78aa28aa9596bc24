//! `step-peers <dbos|durare> <tens|listen|send> <url>` does what the trial of that name does in
//! `benches/durable/src/steps.rs`, and prints the same.
#![forbid(unsafe_code)]

use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Result, bail};
use durare::{DurableContext, DurableEngine, PostgresProvider, WorkflowOptions};
use tokio::task::JoinSet;

const CLIENTS: usize = 32;
const TASKS: usize = 10_000;
const SIGNALS: usize = 41;
const PAUSE: Duration = Duration::from_millis(200);
const DAY: Duration = Duration::from_secs(86_400);

fn print_time() {
    println!("{}", UNIX_EPOCH.elapsed().unwrap_or_default().as_micros());
}

/// Each client runs one workflow after the other, which is quicker for both than their queues.
async fn tens<F: Future<Output = Result<()>> + Send>(
    run: impl Fn() -> F + Clone + Send + 'static,
) -> Result<()> {
    let began = Instant::now();
    let clients = JoinSet::from_iter((0..CLIENTS).map(|client| {
        let run = run.clone();
        async move {
            for _ in (client..TASKS).step_by(CLIENTS) {
                run().await?;
            }
            anyhow::Ok(())
        }
    }));
    clients.join_all().await.into_iter().collect::<Result<()>>()?;
    let rate = (TASKS * 10) as f64 / began.elapsed().as_secs_f64();
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or_default();
    println!("{rate} {}", peak.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0);
    Ok(())
}

async fn listen(start: impl AsyncFn(String) -> Result<()>) -> Result<()> {
    for number in 0..SIGNALS {
        start(number.to_string()).await?;
    }
    println!("ready");
    std::future::pending().await
}

async fn send(signal: impl AsyncFn(String) -> Result<()>) -> Result<()> {
    for number in 0..SIGNALS {
        tokio::time::sleep(PAUSE).await;
        print_time();
        signal(number.to_string()).await?;
    }
    Ok(())
}

async fn with_dbos(trial: &str, url: &str) -> Result<()> {
    let config = dbos::Config {
        max_connections: CLIENTS as u32,
        app_version: Some("1".to_owned()),
        executor_id: Some(trial.to_owned()),
        ..dbos::Config::new("bench", url)
    };
    let dbos = dbos::DBOS::new(config);
    let ten = dbos.register_workflow("ten", |()| async {
        for number in 0..10 {
            dbos::step(&format!("step {number}"), || async move { dbos::Result::<_>::Ok(number) })
                .await?;
        }
        Ok::<_, dbos::Error>(())
    })?;
    let waits = dbos.register_workflow("waits", |()| async {
        let _: Option<bool> = dbos::recv(None, DAY).await?;
        dbos::step("next", || async { dbos::Result::<_>::Ok(()).map(|()| print_time()) }).await
    })?;
    dbos.launch().await?;
    let ten = Arc::new(ten);
    match trial {
        "tens" => {
            tens(move || {
                let ten = Arc::clone(&ten);
                async move { Ok(ten.start(()).await?.result().await?) }
            })
            .await
        }
        "listen" => {
            listen(async |id| {
                let options = dbos::StartOptions { workflow_id: Some(&id), ..Default::default() };
                Ok(waits.start_with((), options).await.map(drop)?)
            })
            .await
        }
        _ => send(async |id| Ok(dbos.send(&id, &true).await?)).await,
    }
}

#[durare::workflow]
async fn ten_steps(context: DurableContext, _input: u8) -> durare::Result<()> {
    for number in 0..10 {
        context.step(&format!("step {number}"), || async move { Ok(number) }).await?;
    }
    Ok(())
}

#[durare::workflow]
async fn waiting(context: DurableContext, _input: u8) -> durare::Result<()> {
    let _: Option<bool> = context.recv("go", DAY).await?;
    context.step("next", || async { Ok(()).map(|()| print_time()) }).await
}

async fn with_durare(trial: &str, url: &str) -> Result<()> {
    let pool = sqlx::postgres::PgPoolOptions::new().max_connections(CLIENTS as u32);
    let provider = PostgresProvider::from_pool(pool.test_before_acquire(false).connect(url).await?);
    let engine = Arc::new(DurableEngine::builder(Arc::new(provider)).build().await?);
    match trial {
        "tens" => {
            tens(move || {
                let engine = Arc::clone(&engine);
                async move {
                    Ok(engine.start_with(TenSteps, 0, WorkflowOptions::default()).await?.await?)
                }
            })
            .await
        }
        "listen" => {
            listen(async |id| {
                Ok(engine.start_with(Waiting, 0, WorkflowOptions::with_id(id)).await.map(drop)?)
            })
            .await
        }
        _ => send(async |id| Ok(engine.send(&id, true, "go").await?)).await,
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    match &Vec::from_iter(std::env::args().skip(1))[..] {
        [peer, trial, url] if peer == "dbos" => with_dbos(trial, url).await,
        [peer, trial, url] if peer == "durare" => with_durare(trial, url).await,
        _ => bail!("usage: step-peers <dbos|durare> <tens|listen|send> <url>"),
    }
}
