//! Each library, set up to run a task that only reports its start.

use std::time::{Duration, Instant};

use anyhow::Result;
use apalis::prelude::{Data, TaskBuilder, WorkerBuilder, WorkerBuilderExt};
use apalis_postgres::{Config, PostgresStorage};
use async_exec_runtime::Inject;
use async_exec_store::sqlx::{self, PgPool};
use async_exec_store::{Store, durable_task};
use graphile_worker::{
    IntoTaskHandlerResult, LocalQueueConfig, TaskHandler, WorkerContext, WorkerOptions,
};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

pub(crate) const CONCURRENCY: usize = 32;

type Report = mpsc::UnboundedSender<Instant>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Contender {
    AsyncExec,
    /// Woken by notifications, and fetching as many as it may run.
    Apalis,
    /// Also without its statement that marks tasks as running.
    ApalisTuned,
    /// As it comes. It takes one task a worker for each poll or notification, so it is not given a
    /// backlog.
    Graphile,
    /// Polling every millisecond.
    GraphilePolling,
    /// With batched completion, and a local queue as long as its concurrency.
    GraphileBatched,
    /// With batched completion, and 500 tasks claimed ahead.
    GraphilePrefetching,
}

#[durable_task]
async fn ours(number: usize, Inject(report): Inject<Report>) {
    std::hint::black_box(number);
    let _ = report.send(Instant::now());
}

async fn apalis_task(_number: usize, report: Data<Report>) {
    let _ = report.send(Instant::now());
}

#[derive(Serialize, Deserialize)]
struct GraphileTask {
    number: usize,
}

impl TaskHandler for GraphileTask {
    const IDENTIFIER: &'static str = "bench";

    async fn run(self, context: WorkerContext) -> impl IntoTaskHandlerResult {
        let _ = context.get_ext::<Report>().expect("it was added").send(Instant::now());
    }
}

impl Contender {
    pub(crate) const FOR_A_BACKLOG: [Self; 6] = [
        Self::AsyncExec,
        Self::Apalis,
        Self::ApalisTuned,
        Self::GraphilePolling,
        Self::GraphileBatched,
        Self::GraphilePrefetching,
    ];

    pub(crate) async fn migrate(self, pool: &PgPool) -> Result<()> {
        match self {
            Self::AsyncExec => Store::from(pool.clone()).migrate().await?,
            Self::Apalis | Self::ApalisTuned => PostgresStorage::setup(pool).await?,
            _ => drop(self.graphile(pool.clone()).init().await?),
        }
        Ok(())
    }

    pub(crate) async fn enqueue(self, pool: &PgPool, count: usize) -> Result<()> {
        match self {
            // Not through a store, whose hint within this process would beat the notification.
            Self::AsyncExec if count == 1 => {
                ours(0).enqueue_in(&mut pool.acquire().await?).await?;
            }
            Self::AsyncExec => {
                let add = "INSERT INTO async_exec_task (name, payload) \
                           SELECT 'ours', json_build_object('number', n) FROM generate_series(1, $1) n";
                sqlx::query(add).bind(count as i64).execute(pool).await?;
            }
            Self::Apalis | Self::ApalisTuned => {
                let task =
                    |number: usize| TaskBuilder::new(number.to_string().into_bytes()).build();
                let tasks = (0..count).map(task).collect();
                apalis_postgres::queries::push_tasks(&mut *pool.acquire().await?, "bench", tasks)
                    .await?;
            }
            _ => {
                let add = "SELECT COUNT(*) FROM graphile_worker.add_jobs(ARRAY(\
                           SELECT ('bench', json_build_object('number', n), NULL, NULL, NULL, NULL, \
                           NULL, NULL)::graphile_worker.job_spec FROM generate_series(1, $1) n))";
                sqlx::query(add).bind(count as i64).execute(pool).await?;
            }
        }
        Ok(())
    }

    /// How many tasks of the backlog the database knows to have ended.
    pub(crate) async fn finished(self, pool: &PgPool, backlog: usize) -> Result<usize> {
        let count = async |sql| sqlx::query_scalar::<_, i64>(sql).fetch_one(pool).await;
        Ok(match self {
            Self::AsyncExec => {
                count("SELECT COUNT(*) FROM async_exec_task WHERE state = 'done'").await? as usize
            }
            Self::Apalis | Self::ApalisTuned => {
                count("SELECT COUNT(*) FROM apalis.jobs WHERE status = 'Done'").await? as usize
            }
            _ => {
                backlog
                    - count("SELECT COUNT(*) FROM graphile_worker._private_jobs").await? as usize
            }
        })
    }

    fn graphile(self, pool: PgPool) -> WorkerOptions {
        let options = WorkerOptions::default().pg_pool(pool).concurrency(CONCURRENCY);
        let options = options.listen_os_shutdown_signals(false).define_job::<GraphileTask>();
        let ahead = match self {
            Self::GraphilePolling => return options.poll_interval(Duration::from_millis(1)),
            Self::GraphileBatched => CONCURRENCY,
            Self::GraphilePrefetching => 500,
            _ => return options,
        };
        let options = options.local_queue(LocalQueueConfig::default().with_size(ahead));
        options.complete_job_batch_delay(Duration::from_millis(1))
    }

    pub(crate) async fn work(
        self,
        pool: PgPool,
        report: Report,
        stop: oneshot::Receiver<()>,
    ) -> Result<()> {
        match self {
            Self::AsyncExec => {
                let store = Store::from(pool).concurrency(CONCURRENCY);
                let runtime = async_exec_runtime::builder().state(report).with(store).enable()?;
                let _ = stop.await;
                runtime.shutdown().await;
            }
            Self::Apalis | Self::ApalisTuned => {
                let config = Config::default().queue("bench").batch_size(CONCURRENCY);
                let config = config.lock_tasks(self == Self::Apalis);
                let storage = PostgresStorage::new(&pool).with_config(config).with_pubsub();
                let worker = WorkerBuilder::new("bench").backend(storage).data(report);
                let worker = worker.concurrency(CONCURRENCY).build(apalis_task);
                tokio::select! {
                    ended = worker.run() => ended?,
                    _ = stop => {}
                }
            }
            _ => {
                let worker = self.graphile(pool).add_extension(report).init().await?;
                tokio::select! {
                    ended = worker.run() => ended?,
                    _ = stop => {}
                }
            }
        }
        Ok(())
    }
}
