//! Executors: kinds, growth, overload, lending, fairness and shutdown.

mod bounds;
mod crossing;
mod fairness;
mod kinds;
mod lending;
mod overload;
mod parents;
mod shutdown;
mod stacks;
mod stress;
mod traces;
mod trees;

use async_exec_runtime::{AsyncExec, Builder, ExecutorConfig, TaskExecutor, TaskHandle, builder};
use async_exec_tests::Gate;

fn start(config: ExecutorConfig) -> (AsyncExec, TaskExecutor) {
    start_with(builder(), config)
}

fn start_with(builder: Builder, config: ExecutorConfig) -> (AsyncExec, TaskExecutor) {
    let runtime = builder.executor("tested", config).enable().unwrap();
    let executor = runtime.executor("tested").unwrap();
    (runtime, executor)
}

fn blocked(executor: &TaskExecutor, gate: &Gate) -> TaskHandle<()> {
    let gate = gate.clone();
    executor.submit(move || gate.wait())
}

fn thread_name() -> String {
    std::thread::current().name().unwrap_or_default().to_owned()
}
