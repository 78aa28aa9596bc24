//! Async functions on two Tokio workers, called from `main` and from a Tokio task.

use std::sync::Arc;

use async_exec_runtime::{ExecutorConfig, async_task, builder};
use tokio::runtime::Runtime;
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;

use crate::Contender::Rust;
use crate::Contest;
use crate::measure::{self, Figures, count_down, one};

const TASKS: usize = 500_000;
const LIMIT: usize = 64;

#[async_task]
async fn empty(count: usize) {
    count_down(count);
}

pub(crate) fn contests() -> Vec<Contest> {
    vec![
        contest::<false>("500k async tasks, from main"),
        contest::<true>("500k async tasks, from a task"),
    ]
}

fn contest<const IN_TASK: bool>(name: &'static str) -> Contest {
    let contenders = vec![
        ("async-exec, limit 64", Rust(|| ours(IN_TASK, LIMIT))),
        ("async-exec, no limit met", Rust(|| ours(IN_TASK, TASKS))),
        ("tokio::spawn", Rust(|| produce(&measure::tokio(), IN_TASK, bare))),
        ("permit, then spawn", Rust(|| produce(&measure::tokio(), IN_TASK, permit_first))),
        ("spawn, then permit", Rust(|| produce(&measure::tokio(), IN_TASK, spawn_first))),
    ];
    Contest { name, rounds: 9, contenders }
}

fn produce<F>(tokio: &Runtime, in_task: bool, submit: fn(usize) -> F) -> Figures
where
    F: Future<Output = ()> + Send + 'static,
{
    measure::throughput(tokio, TASKS, async |tasks| {
        if in_task { tokio::spawn(submit(tasks)).await.unwrap() } else { submit(tasks).await }
    })
}

fn ours(in_task: bool, limit: usize) -> Figures {
    let tokio = measure::tokio();
    let config = ExecutorConfig::tokio().concurrency_limit(limit).queue_capacity(TASKS);
    let _runtime = tokio.block_on(async { builder().executor("tokio", config).enable() }).unwrap();
    produce(&tokio, in_task, |tasks| async move { (0..tasks).for_each(|_| drop(empty(one()))) })
}

async fn bare(tasks: usize) {
    for _ in 0..tasks {
        let count = one();
        tokio::spawn(async move { count_down(count) });
    }
}

async fn permit_first(tasks: usize) {
    let (permits, tracker) = (Arc::new(Semaphore::new(LIMIT)), TaskTracker::new());
    for _ in 0..tasks {
        let permit = Arc::clone(&permits).acquire_owned().await;
        let count = one();
        tracker.spawn(async move {
            count_down(count);
            drop(permit);
        });
    }
}

async fn spawn_first(tasks: usize) {
    let (permits, tracker) = (Arc::new(Semaphore::new(LIMIT)), TaskTracker::new());
    for _ in 0..tasks {
        let permits = Arc::clone(&permits);
        let count = one();
        tracker.spawn(async move {
            let _permit = permits.acquire().await;
            count_down(count);
        });
    }
}
