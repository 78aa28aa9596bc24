//! One measurement, in a process of its own, so that its memory is its own too.

use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result, bail};
use async_exec_store::Store;
use async_exec_store::sqlx::{self, PgPool, postgres::PgPoolOptions};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::contenders::{CONCURRENCY, Contender, keyed, our_call, time_to_prune};
use crate::steps::StepTrial;

const COMMIT_FOR: Duration = Duration::from_secs(4);
const IDLE_FOR: Duration = Duration::from_secs(10);
const START_UP: Duration = Duration::from_secs(2);
const ONE_BY_ONE: usize = 300;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Trial {
    /// From the first start until `count` tasks have run and their ends are stored. What we keep
    /// of them is then pruned, and that time is added.
    Drain {
        contender: Contender,
        backlog: usize,
        count: usize,
        bytes: usize,
        has_old_transaction: bool,
        sleepers: usize,
    },
    /// Each client commits an order, and with it a task or a plain row.
    Commit {
        with_task: bool,
    },
    EnqueueAll {
        contender: Contender,
        count: usize,
    },
    /// Enqueues a task of another key, waits for its start, and so on.
    BesideBlocked {
        waiting: usize,
    },
    /// Milliseconds of CPU that a replica and its server connections use in [`IDLE_FOR`].
    IdleSchedules {
        count: usize,
    },
    /// The same beside tasks that sleep.
    IdleSleepers {
        count: usize,
    },
    Steps(StepTrial),
    /// `tens`, `listen` or `send`, by the program in `benches/step-peers`.
    #[serde(skip)]
    Peer(#[serde(skip)] &'static str, #[serde(skip)] &'static str),
    /// Seconds from their common tick until every one's task is stored, while the replica runs those.
    DueSchedules {
        count: usize,
    },
    /// Prints the time of each start, in microseconds.
    Idle {
        contender: Contender,
    },
}

impl Trial {
    /// Prints its figure, a rate unless said otherwise, and its peak memory in MiB.
    pub(crate) async fn run(self, url: &str) -> Result<()> {
        let pool = PgPoolOptions::new().max_connections(CONCURRENCY as u32);
        let pool = pool.test_before_acquire(false).connect(url).await?;
        let (report, mut starts) = mpsc::unbounded_channel();
        let own_report = report.clone();
        let measure = async {
            match self {
                Self::Drain { contender, count, .. } => {
                    starts.recv().await;
                    let began = Instant::now();
                    for _ in 1..count {
                        starts.recv().await;
                    }
                    while !contender.has_finished(&pool, count).await? {}
                    let mut time = began.elapsed();
                    if matches!(contender, Contender::AsyncExec | Contender::AsyncExecKeyed) {
                        time += time_to_prune(&pool).await?;
                    }
                    Ok(count as f64 / time.as_secs_f64())
                }
                Self::Commit { with_task } => commit_rate(&pool, with_task).await,
                Self::EnqueueAll { contender, count } => {
                    let began = Instant::now();
                    contender.enqueue_all(&pool, count, 0).await?;
                    Ok(count as f64 / began.elapsed().as_secs_f64())
                }
                Self::BesideBlocked { .. } => {
                    let (store, mut began) = (Store::from(pool.clone()), None);
                    for key in 0..=ONE_BY_ONE {
                        keyed(key).enqueue(&store).await?;
                        starts.recv().await;
                        began.get_or_insert_with(Instant::now);
                    }
                    Ok(ONE_BY_ONE as f64 / began.context("one has run")?.elapsed().as_secs_f64())
                }
                Self::Steps(trial) => trial.run(&pool, own_report).await,
                Self::Peer(..) => bail!("that is another program's"),
                Self::IdleSchedules { .. } | Self::IdleSleepers { .. } => {
                    tokio::time::sleep(START_UP).await;
                    let before = cpu_time(&pool).await?;
                    tokio::time::sleep(IDLE_FOR).await;
                    Ok((cpu_time(&pool).await? - before).as_secs_f64() * 1000.0)
                }
                Self::DueSchedules { count } => {
                    let tick = sqlx::query_scalar("SELECT MIN(next_tick) FROM async_exec_schedule");
                    let tick: i64 = tick.fetch_one(&pool).await?;
                    let tick = Duration::from_micros(tick as u64);
                    tokio::time::sleep(tick.saturating_sub(UNIX_EPOCH.elapsed()?)).await;
                    let stored = || {
                        sqlx::query_scalar::<_, i64>(
                            "SELECT COUNT(*) FROM async_exec_schedule WHERE last_task IS NOT NULL",
                        )
                        .fetch_one(&pool)
                    };
                    while stored().await? < count as i64 {
                        tokio::time::sleep(Duration::from_millis(50)).await;
                    }
                    Ok((UNIX_EPOCH.elapsed()? - tick).as_secs_f64())
                }
                Self::Idle { .. } => loop {
                    starts.recv().await;
                    println!("{}", UNIX_EPOCH.elapsed()?.as_micros());
                },
            }
        };
        let mut old = pool.begin().await?;
        if let Self::Drain { has_old_transaction: true, .. } = self {
            sqlx::query("SELECT txid_current()").execute(&mut *old).await?;
        } else {
            old.rollback().await?;
        }
        let worker = match self {
            Self::Drain { contender, .. } | Self::Idle { contender } => Some(contender),
            Self::BesideBlocked { .. } => Some(Contender::AsyncExecKeyed),
            Self::IdleSchedules { .. } | Self::IdleSleepers { .. } | Self::DueSchedules { .. } => {
                Some(Contender::AsyncExec)
            }
            Self::Commit { .. } | Self::EnqueueAll { .. } | Self::Steps(_) | Self::Peer(..) => None,
        };
        if let Some(contender) = worker {
            let pool = pool.clone();
            std::thread::spawn(move || {
                let runtime = tokio::runtime::Runtime::new()?;
                runtime.block_on(async {
                    let options = (*pool.connect_options()).clone();
                    let own = PgPoolOptions::new().max_connections(20).connect_with(options);
                    contender.work(own.await?, report).await
                })
            });
        }
        let Ok(rate) = tokio::time::timeout(Duration::from_secs(180), measure).await else {
            bail!("it has stalled");
        };
        println!("{} {}", rate?, peak_memory()?);
        std::process::exit(0);
    }
}

async fn commit_rate(pool: &PgPool, with_task: bool) -> Result<f64> {
    let client = |pool: PgPool| async move {
        let mut connection = pool.acquire().await?;
        let (began, mut commits) = (Instant::now(), 0);
        while began.elapsed() < COMMIT_FOR {
            let mut tx = sqlx::Connection::begin(&mut *connection).await?;
            let order = sqlx::query("INSERT INTO orders (note) VALUES ($1)");
            order.bind("an order").execute(&mut *tx).await?;
            if with_task {
                our_call(commits, 0).enqueue_in(&mut tx).await?;
            } else {
                let plain = sqlx::query("INSERT INTO plain (note) VALUES ($1)");
                plain
                    .bind(format!("{{\"number\":{commits},\"text\":\"\"}}"))
                    .execute(&mut *tx)
                    .await?;
            }
            tx.commit().await?;
            commits += 1;
        }
        anyhow::Ok(commits as f64 / began.elapsed().as_secs_f64())
    };
    let clients = JoinSet::from_iter((0..CONCURRENCY).map(|_| client(pool.clone())));
    clients.join_all().await.into_iter().sum()
}

/// Of this process, and of the server's processes for its connections.
async fn cpu_time(pool: &PgPool) -> Result<Duration> {
    let others = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'";
    let servers: Vec<i32> = sqlx::query_scalar(others).fetch_all(pool).await?;
    let mut nanos = 0;
    for process in servers.into_iter().chain([std::process::id() as i32]) {
        for thread in std::fs::read_dir(format!("/proc/{process}/task"))? {
            let figures = std::fs::read_to_string(thread?.path().join("schedstat"))?;
            nanos += figures.split(' ').next().context("it has three")?.parse::<u64>()?;
        }
    }
    Ok(Duration::from_nanos(nanos))
}

fn peak_memory() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}
