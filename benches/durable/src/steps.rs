//! The trials of tasks with many steps. `benches/step-peers` has the first three for the peers.

use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::Result;
use async_exec_store::sqlx::{self, PgPool};
use async_exec_store::{Signal, Steps, Store, durable_task};
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use crate::contenders::{CONCURRENCY, Report, our_call};

const TASKS: usize = 10_000;
pub(crate) const SIGNALS: usize = 41;
const GO: Signal<bool> = Signal::new("go");
const YEAR: Duration = Duration::from_secs(365 * 86_400);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum StepTrial {
    /// Steps a second, while clients enqueue tasks of ten steps one by one, until all have ended.
    Tens,
    /// Has tasks wait, prints a line, and then the time at which each goes on.
    Listen,
    /// Signals those in turn, and prints the time before each.
    Send,
    /// Steps a second in one task, from its enqueue to its value.
    Long { steps: usize },
    /// The same for its children.
    All { children: usize },
}

#[durable_task]
async fn counting(count: usize, steps: &mut Steps) -> Result<()> {
    for number in 0..count {
        steps.run(format!("step {number}"), async || anyhow::Ok(number)).await?;
    }
    Ok(())
}

#[durable_task]
async fn waiting(steps: &mut Steps) -> Result<()> {
    steps.wait("wait", GO, YEAR).await;
    steps.run("next", async || print_time()).await
}

#[durable_task]
async fn parent(children: usize, steps: &mut Steps) -> Result<()> {
    let outcomes = steps.all("children", (0..children).map(|number| our_call(number, 0))).await;
    Ok(outcomes.into_iter().collect::<Result<_, _>>()?)
}

fn print_time() -> Result<()> {
    println!("{}", UNIX_EPOCH.elapsed()?.as_micros());
    Ok(())
}

/// Copies of one task that waits, with ids far above those of other tasks.
pub(crate) fn add_sleepers(count: usize) -> String {
    format!(
        "INSERT INTO async_exec_task (id, name, payload, waits_for, due_at, has_steps, is_suspended, wakes_on, wakes_step)
         SELECT 1000000000 + n, 'waiting', '{{}}', 'time', 4000000000000000 + n, true, true, 'go', 1
         FROM generate_series(1, {count}) n;
         INSERT INTO async_exec_step (task_id, number, name, kind, state, wake_at, stored_at)
         SELECT id, 1, 'wait', 'wait', 'waiting', due_at, 0 FROM async_exec_task WHERE name = 'waiting'"
    )
}

impl StepTrial {
    pub(crate) async fn run(self, pool: &PgPool, report: Report) -> Result<f64> {
        let store = Store::from(pool.clone()).concurrency(CONCURRENCY);
        // An application has run queries of its own, which shows the store that statements can stay prepared.
        // A lone sender has as few connections as the peers' do. With more, most signals would be the first on theirs.
        let mut connections = Vec::new();
        for _ in 0..if let Self::Send = self { 2 } else { CONCURRENCY } {
            let mut connection = pool.acquire().await?;
            sqlx::query("SELECT 1").execute(&mut *connection).await?;
            connections.push(connection);
        }
        drop(connections);
        if let Self::Send = self {
            for id in 1..=SIGNALS as i64 {
                tokio::time::sleep(crate::LATENCY_PAUSE).await;
                print_time()?;
                GO.to(id, true).send(&store).await?;
            }
            std::process::exit(0);
        }
        let builder = async_exec_runtime::builder().state(report).with(store.clone());
        let _runtime =
            std::thread::spawn(|| builder.enable()).join().expect("it does not panic")?;
        let began = Instant::now();
        let count = match self {
            Self::Long { steps } => counting(steps).submit(&store).await?.await.map(|()| steps)?,
            Self::All { children } => {
                parent(children).submit(&store).await?.await.map(|()| children)?
            }
            Self::Tens => tens(pool, &store).await?,
            Self::Listen | Self::Send => {
                store.enqueue_all((0..SIGNALS).map(|_| waiting())).await?;
                println!("ready");
                std::future::pending().await
            }
        };
        Ok(count as f64 / began.elapsed().as_secs_f64())
    }
}

async fn tens(pool: &PgPool, store: &Store) -> Result<usize> {
    let clients = JoinSet::from_iter((0..CONCURRENCY).map(|client| {
        let store = store.clone();
        async move {
            for _ in (client..TASKS).step_by(CONCURRENCY) {
                counting(10).enqueue(&store).await?;
            }
            anyhow::Ok(())
        }
    }));
    clients.join_all().await.into_iter().collect::<Result<()>>()?;
    let is_left =
        || sqlx::query_scalar("SELECT max(id) IS NOT NULL FROM async_exec_task").fetch_one(pool);
    while is_left().await? {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(TASKS * 10)
}
