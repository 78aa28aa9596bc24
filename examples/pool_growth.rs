//! A pool fills its core, then its queue, then grows to its maximum, and then rejects.

use std::sync::mpsc::{self, Receiver, Sender};

use async_exec_runtime::{ExecutorConfig, async_task, executor};

#[executor]
fn small_pool() -> ExecutorConfig {
    ExecutorConfig::thread_pool().core_size(2).max_size(6).queue_capacity(5)
}

/// Announces itself, and then blocks until the sender of `hold` is dropped.
#[async_task(executor = "small_pool")]
fn blocked(number: usize, started: Sender<usize>, hold: Receiver<()>) -> anyhow::Result<()> {
    started.send(number)?;
    hold.iter().for_each(drop);
    Ok(())
}

fn main() -> anyhow::Result<()> {
    let runtime = async_exec_runtime::enable()?;
    let pool = runtime.executor("small_pool").expect("it is defined above");
    let (started, starts) = mpsc::channel();
    let mut holds = Vec::new();

    for number in 1..=12 {
        let (hold, held) = mpsc::channel();
        holds.push(Some(hold));
        let threads_before = pool.stats().pool_size;
        let call = blocked(number, started.clone(), held).accepted();
        let stats = pool.stats();
        match call {
            Err(error) => println!("task {number:2}: {error}"),
            Ok(_) if stats.pool_size > threads_before => {
                println!("task {:2} starts on thread {}", starts.recv()?, stats.pool_size);
            }
            Ok(_) => println!("task {number:2} waits in place {} of the queue", stats.queued),
        }
    }

    let mut finishing = 1;
    while pool.stats().queued > 0 {
        holds[finishing - 1] = None;
        let next = starts.recv()?;
        println!("task {finishing:2} ends, and task {next} leaves the queue");
        finishing = next;
    }
    drop(holds);
    println!("{}", runtime.shutdown_blocking());
    Ok(())
}
