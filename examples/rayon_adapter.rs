//! A bound and handles in front of rayon's pool.

use async_exec_runtime::{ExecutorConfig, Rejection, async_task, executor};
use rayon::prelude::*;

#[executor]
fn compute() -> ExecutorConfig {
    ExecutorConfig::adapter(rayon::spawn).queue_capacity(2).rejection(Rejection::Wait)
}

#[async_task(executor = "compute")]
fn count_primes(below: u64) -> usize {
    (2..below).into_par_iter().filter(|n| (2..=n.isqrt()).all(|d| n % d != 0)).count()
}

fn main() -> anyhow::Result<()> {
    let runtime = async_exec_runtime::enable()?;
    let counts = [10, 1_000, 10_000, 100_000].map(|below| (below, count_primes(below)));
    for (below, count) in counts {
        println!("{} primes below {below}", count.blocking_join()?);
    }
    runtime.shutdown_blocking();
    Ok(())
}
