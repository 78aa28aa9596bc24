//! Each library, set up with five tasks that only report their start.

use std::time::Duration;

use anyhow::Result;
use apalis::prelude::{Data, TaskBuilder, WorkerBuilder, WorkerBuilderExt};
use apalis_postgres::{Config, PostgresStorage};
use async_exec_runtime::Inject;
use async_exec_store::sqlx::{self, PgPool};
use async_exec_store::{DurableCall, Store, durable_task};
use graphile_worker::{
    IntoTaskHandlerResult, JobSpec, LocalQueueConfig, RawJobSpec, TaskHandler, WorkerContext,
    WorkerOptions, WorkerUtils,
};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

pub(crate) const CONCURRENCY: usize = 32;
const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];

pub(crate) type Report = mpsc::UnboundedSender<()>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Contender {
    AsyncExec,
    /// One name with `cluster_limit = 1` for each of 1,000 keys.
    AsyncExecKeyed,
    /// Woken by notifications, and fetching as many as it may run. It has one name.
    Apalis,
    /// As it comes. It takes one task a worker for each poll or notification, so it is not given a
    /// backlog.
    Graphile,
    /// With batched completion, and 500 tasks claimed ahead.
    GraphileAhead,
}

macro_rules! our_tasks {
    ($($name:ident),*) => {
        $(#[durable_task]
        async fn $name(number: usize, Inject(report): Inject<Report>) {
            std::hint::black_box(number);
            let _ = report.send(());
        })*

        pub(crate) fn our_call(number: usize) -> DurableCall {
            [$($name),*][number % NAMES.len()](number)
        }
    };
}

our_tasks!(a, b, c, d, e);

/// The key whose task never ends.
pub(crate) const BLOCKED_KEY: usize = 500_000;

#[durable_task(cluster_limit = 1, limit_by = key)]
pub(crate) async fn keyed(key: usize, Inject(report): Inject<Report>) {
    if key == BLOCKED_KEY {
        std::future::pending::<()>().await;
    }
    let _ = report.send(());
}

async fn apalis_task(_number: usize, report: Data<Report>) {
    let _ = report.send(());
}

#[derive(Serialize, Deserialize)]
struct GraphileTask<const NAME: usize> {
    number: usize,
}

impl<const NAME: usize> TaskHandler for GraphileTask<NAME> {
    const IDENTIFIER: &'static str = NAMES[NAME];

    async fn run(self, context: WorkerContext) -> impl IntoTaskHandlerResult {
        let _ = context.get_ext::<Report>().expect("it was added").send(());
    }
}

pub(crate) fn graphile_client(pool: &PgPool) -> WorkerUtils {
    WorkerUtils::new(pool.clone(), "graphile_worker")
}

pub(crate) fn graphile_call(number: usize) -> RawJobSpec {
    let (identifier, spec) = (NAMES[number % NAMES.len()].into(), JobSpec::default());
    RawJobSpec { identifier, payload: serde_json::json!({ "number": number }), spec }
}

impl Contender {
    pub(crate) async fn migrate(self, pool: &PgPool) -> Result<()> {
        match self {
            Self::AsyncExec | Self::AsyncExecKeyed => Store::from(pool.clone()).migrate().await?,
            Self::Apalis => PostgresStorage::setup(pool).await?,
            _ => drop(self.graphile(pool.clone()).init().await?),
        }
        Ok(())
    }

    /// By its bulk call.
    pub(crate) async fn enqueue_all(self, pool: &PgPool, count: usize) -> Result<()> {
        match self {
            Self::AsyncExec => {
                Store::from(pool.clone()).enqueue_all((0..count).map(our_call)).await?;
            }
            Self::AsyncExecKeyed => {
                Store::from(pool.clone())
                    .enqueue_all((0..count).map(|at| keyed(at % 1000)))
                    .await?;
            }
            Self::Apalis => {
                let task =
                    |number: usize| TaskBuilder::new(number.to_string().into_bytes()).build();
                let tasks = (0..count).map(task).collect();
                apalis_postgres::queries::push_tasks(&mut *pool.acquire().await?, "bench", tasks)
                    .await?;
            }
            _ => {
                let calls = Vec::from_iter((0..count).map(graphile_call));
                graphile_client(pool).add_raw_jobs(&calls).await?;
            }
        }
        Ok(())
    }

    /// How many tasks of the backlog the database knows to have ended.
    pub(crate) async fn finished(self, pool: &PgPool, backlog: usize) -> Result<usize> {
        let count = async |sql| sqlx::query_scalar::<_, i64>(sql).fetch_one(pool).await;
        Ok(match self {
            Self::AsyncExec | Self::AsyncExecKeyed => {
                count("SELECT COUNT(*) FROM async_exec_task WHERE state = 'done'").await? as usize
            }
            Self::Apalis => {
                count("SELECT COUNT(*) FROM apalis.jobs WHERE status = 'Done'").await? as usize
            }
            _ => {
                backlog
                    - count("SELECT COUNT(*) FROM graphile_worker._private_jobs").await? as usize
            }
        })
    }

    fn graphile(self, pool: PgPool) -> WorkerOptions {
        let options = (WorkerOptions::default().pg_pool(pool).concurrency(CONCURRENCY))
            .listen_os_shutdown_signals(false)
            .define_job::<GraphileTask<0>>()
            .define_job::<GraphileTask<1>>()
            .define_job::<GraphileTask<2>>()
            .define_job::<GraphileTask<3>>()
            .define_job::<GraphileTask<4>>();
        if self == Self::Graphile {
            return options;
        }
        let options = options.local_queue(LocalQueueConfig::default().with_size(500));
        options.complete_job_batch_delay(Duration::from_millis(1))
    }

    /// Goes on until the process ends.
    pub(crate) async fn work(self, pool: PgPool, report: Report) -> Result<()> {
        match self {
            Self::AsyncExec | Self::AsyncExecKeyed => {
                let store = Store::from(pool).concurrency(CONCURRENCY);
                let _runtime = async_exec_runtime::builder().state(report).with(store).enable()?;
                std::future::pending().await
            }
            Self::Apalis => {
                let config = Config::default().queue("bench").batch_size(CONCURRENCY);
                let storage = PostgresStorage::new(&pool).with_config(config).with_pubsub();
                let worker = WorkerBuilder::new("bench").backend(storage).data(report);
                Ok(worker.concurrency(CONCURRENCY).build(apalis_task).run().await?)
            }
            _ => Ok(self.graphile(pool).add_extension(report).init().await?.run().await?),
        }
    }
}
