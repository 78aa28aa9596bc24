use async_exec_runtime::{ExecutorConfig, async_task, executor, scheduled};

#[scheduled(cron = "@daily")]
#[async_task]
fn both() {}

#[async_task]
#[scheduled(cron = "@daily")]
fn both_reversed() {}

#[scheduled(cron = "@daily")]
fn generic<T>() {}

struct Housekeeping;

impl Housekeeping {
    #[scheduled(cron = "@daily")]
    fn block_without_the_attribute(&self) {}
}

#[scheduled]
impl Housekeeping {
    #[scheduled(cron = "@daily")]
    fn mutable(&mut self) {}
}

#[executor]
fn sized(threads: usize) -> ExecutorConfig {
    ExecutorConfig::thread_pool().core_size(threads)
}

fn main() {
    both();
    both_reversed();
    generic::<u8>();
    Housekeeping.block_without_the_attribute();
    Housekeeping.mutable();
    let _ = sized(1);
}
