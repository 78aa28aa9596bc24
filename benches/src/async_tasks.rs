//! Async functions on two Tokio workers: their rate, and what a flood of them does to other tasks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use async_exec_runtime::{AsyncExec, ExecutorConfig, async_task, builder};
use tokio::runtime::Runtime;
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;

use crate::Contender::Rust;
use crate::Contest;
use crate::measure::{self, Figures, count_down, millis, one, quantile};

/// The default of the `tokio` executor.
const LIMIT: usize = 1024;
const MOST_TASKS: usize = 500_000;

trait Body: 'static {
    const TASKS: usize;
    fn work() -> impl Future<Output = ()> + Send;
}

macro_rules! bodies {
    ($($name:ident, $tasks:expr, $work:block)*) => {$(
        struct $name;
        impl Body for $name {
            const TASKS: usize = $tasks;
            async fn work() $work
        }
    )*};
}

bodies! {
    Empty, MOST_TASKS, {}
    Yields, 200_000, { tokio::task::yield_now().await }
    Sleeps, 200_000, { tokio::time::sleep(Duration::from_millis(1)).await }
    Computes, 50_000, { compute(Duration::from_micros(10)) }
    Hogs, 9_000, { compute(Duration::from_micros(200)) }
}

fn compute(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {}
}

async fn run<B: Body>(count: usize) {
    B::work().await;
    count_down(count);
}

#[async_task]
async fn annotated<B: Body>(count: usize) {
    run::<B>(count).await;
}

pub(crate) fn contests() -> Vec<Contest> {
    let beside_a_flood = vec![
        ("async-exec", Rust(|| with_ours(|tokio| timer_lateness(tokio, ours::<Hogs>)))),
        ("tokio::spawn", Rust(|| timer_lateness(&measure::tokio(), bare::<Hogs>))),
    ];
    vec![
        contest::<Empty, false>("500k empty async tasks, from main"),
        contest::<Empty, true>("500k empty async tasks, from a task"),
        contest::<Yields, true>("200k async tasks that yield"),
        contest::<Sleeps, true>("200k async tasks that sleep 1 ms"),
        contest::<Computes, true>("50k async tasks that compute 10 us"),
        Contest { name: "a 5 ms timer beside async tasks", rounds: 5, contenders: beside_a_flood },
    ]
}

fn contest<B: Body, const IN_TASK: bool>(name: &'static str) -> Contest {
    let contenders = vec![
        ("async-exec", Rust(|| with_ours(|tokio| rate(tokio, IN_TASK, B::TASKS, ours::<B>)))),
        ("tokio::spawn", Rust(|| rate(&measure::tokio(), IN_TASK, B::TASKS, bare::<B>))),
        (
            "permit, then spawn",
            Rust(|| rate(&measure::tokio(), IN_TASK, B::TASKS, permit_first::<B>)),
        ),
        (
            "spawn, then permit",
            Rust(|| rate(&measure::tokio(), IN_TASK, B::TASKS, spawn_first::<B>)),
        ),
    ];
    Contest { name, rounds: 9, contenders }
}

fn rate<F>(tokio: &Runtime, in_task: bool, tasks: usize, submit: fn(usize) -> F) -> Figures
where
    F: Future<Output = ()> + Send + 'static,
{
    measure::throughput(tokio, tasks, async |tasks| {
        if in_task { tokio::spawn(submit(tasks)).await.unwrap() } else { submit(tasks).await }
    })
}

fn timer_lateness<F>(tokio: &Runtime, submit: fn(usize) -> F) -> Figures
where
    F: Future<Output = ()> + Send + 'static,
{
    const BEAT: Duration = Duration::from_millis(5);
    static FLOODED: AtomicBool = AtomicBool::new(true);
    let timer = tokio.spawn(async {
        let mut lateness = Vec::new();
        while FLOODED.load(Ordering::Relaxed) {
            let start = Instant::now();
            tokio::time::sleep(BEAT).await;
            lateness.push(millis(start.elapsed() - BEAT));
        }
        lateness
    });
    let flood = rate(tokio, false, Hogs::TASKS, submit);
    FLOODED.store(false, Ordering::Relaxed);
    [vec![("p99 ms late", quantile(tokio.block_on(timer).unwrap(), 0.99))], flood].concat()
}

fn with_ours(measure: impl FnOnce(&Runtime) -> Figures) -> Figures {
    let tokio = measure::tokio();
    let config = ExecutorConfig::tokio().concurrency_limit(LIMIT).queue_capacity(MOST_TASKS);
    let _runtime: AsyncExec =
        tokio.block_on(async { builder().executor("tokio", config).enable() }).unwrap();
    measure(&tokio)
}

async fn ours<B: Body>(tasks: usize) {
    (0..tasks).for_each(|_| drop(annotated::<B>(one())));
}

async fn bare<B: Body>(tasks: usize) {
    (0..tasks).for_each(|_| drop(tokio::spawn(run::<B>(one()))));
}

async fn permit_first<B: Body>(tasks: usize) {
    let (permits, tracker) = (Arc::new(Semaphore::new(LIMIT)), TaskTracker::new());
    for _ in 0..tasks {
        let (permit, count) = (Arc::clone(&permits).acquire_owned().await, one());
        tracker.spawn(async move {
            run::<B>(count).await;
            drop(permit);
        });
    }
}

async fn spawn_first<B: Body>(tasks: usize) {
    let (permits, tracker) = (Arc::new(Semaphore::new(LIMIT)), TaskTracker::new());
    for _ in 0..tasks {
        let (permits, count) = (Arc::clone(&permits), one());
        tracker.spawn(async move {
            let _permit = permits.acquire().await;
            run::<B>(count).await;
        });
    }
}
