//! Each library, set up with five tasks that only report their start.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use apalis::prelude::{Data, TaskBuilder, WorkerBuilder, WorkerBuilderExt};
use apalis_postgres::{Config, PostgresStorage};
use async_exec_runtime::{AsyncExec, Inject};
use async_exec_store::sqlx::{self, PgPool};
use async_exec_store::{DurableCall, Store, durable_task};
use graphile_worker::{
    IntoTaskHandlerResult, JobSpec, LocalQueueConfig, RawJobSpec, TaskHandler, WorkerContext,
    WorkerOptions, WorkerUtils,
};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, mpsc};

pub(crate) const CONCURRENCY: usize = 32;
const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];

static OUR_WORKER: Mutex<Option<AsyncExec>> = Mutex::const_new(None);

pub(crate) type Report = mpsc::UnboundedSender<()>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Contender {
    AsyncExec,
    /// With `retention = "0s"`.
    AsyncExecUnkept,
    /// One name with `cluster_limit = 1` for each of 1,000 keys.
    AsyncExecKeyed,
    /// Woken by notifications, and fetching as many as it may run. It has one name.
    Apalis,
    /// As it comes. It takes one task a worker for each poll or notification, so it is not given a
    /// backlog.
    Graphile,
    /// With batched completion, and 500 tasks prefetched.
    GraphileAhead,
}

/// Each call has a number, and a text of this length.
fn text(bytes: usize) -> String {
    "A parcel is on its way. ".chars().cycle().take(bytes).collect()
}

macro_rules! our_tasks {
    ($($name:ident),*) => {
        $(#[durable_task]
        async fn $name(number: usize, text: String, Inject(report): Inject<Report>) {
            std::hint::black_box((number, text));
            let _ = report.send(());
        })*

        pub(crate) fn our_call(number: usize, bytes: usize) -> DurableCall {
            [$($name),*][number % NAMES.len()](number, text(bytes))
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

/// No call of it is stored, so a worker that runs nothing else only prunes.
#[durable_task]
async fn never() {}

/// Stops our worker, and returns how long another takes to prune what that has kept.
pub(crate) async fn time_to_prune(pool: &PgPool) -> Result<Duration> {
    OUR_WORKER.lock().await.take().context("it has run tasks")?.shutdown().await;
    let store =
        Store::from(pool.clone()).retention(Duration::ZERO).filter_tasks(|name| name == "never");
    let (began, _runtime) = (Instant::now(), async_exec_runtime::builder().with(store).enable()?);
    // The newest go last, and so this reads only one entry until the end.
    let is_left =
        || sqlx::query_scalar("SELECT max(id) IS NOT NULL FROM async_exec_ended").fetch_one(pool);
    while is_left().await? {
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    Ok(began.elapsed())
}

async fn apalis_task(_number: usize, report: Data<Report>) {
    let _ = report.send(());
}

#[derive(Serialize, Deserialize)]
struct GraphileTask<const NAME: usize> {
    number: usize,
    text: String,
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

pub(crate) fn graphile_call(number: usize, bytes: usize) -> RawJobSpec {
    let (identifier, spec) = (NAMES[number % NAMES.len()].into(), JobSpec::default());
    RawJobSpec {
        identifier,
        payload: serde_json::json!({ "number": number, "text": text(bytes) }),
        spec,
    }
}

impl Contender {
    pub(crate) fn is_ours(self) -> bool {
        matches!(self, Self::AsyncExec | Self::AsyncExecUnkept | Self::AsyncExecKeyed)
    }

    pub(crate) async fn migrate(self, pool: &PgPool) -> Result<()> {
        match self {
            _ if self.is_ours() => Store::from(pool.clone()).migrate().await?,
            Self::Apalis => PostgresStorage::setup(pool).await?,
            _ => drop(self.graphile(pool.clone()).init().await?),
        }
        Ok(())
    }

    /// By its bulk call.
    pub(crate) async fn enqueue_all(self, pool: &PgPool, count: usize, bytes: usize) -> Result<()> {
        match self {
            Self::AsyncExec | Self::AsyncExecUnkept => {
                Store::from(pool.clone())
                    .enqueue_all((0..count).map(|at| our_call(at, bytes)))
                    .await?;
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
                let calls = Vec::from_iter((0..count).map(|at| graphile_call(at, bytes)));
                graphile_client(pool).add_raw_jobs(&calls).await?;
            }
        }
        Ok(())
    }

    /// Whether the database knows that `count` tasks have ended.
    pub(crate) async fn has_finished(self, pool: &PgPool, count: usize) -> Result<bool> {
        let sql = match self {
            Self::AsyncExecUnkept => "SELECT coalesce(min(id) > $1, true) FROM async_exec_task",
            _ if self.is_ours() => "SELECT count(*) >= $1 FROM async_exec_ended",
            Self::Apalis => "SELECT count(*) >= $1 FROM apalis.jobs WHERE status = 'Done'",
            _ => "SELECT coalesce(min(id) > $1, true) FROM graphile_worker._private_jobs",
        };
        Ok(sqlx::query_scalar(sql).bind(count as i64).fetch_one(pool).await?)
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
            _ if self.is_ours() => {
                let mut builder = async_exec_runtime::builder().state(report);
                for name in NAMES.iter().filter(|_| self == Self::AsyncExecUnkept) {
                    builder = builder.property(format!("task.durable.{name}.retention"), "0s");
                }
                let runtime = builder.with(Store::from(pool).concurrency(CONCURRENCY)).enable()?;
                *OUR_WORKER.lock().await = Some(runtime);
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
