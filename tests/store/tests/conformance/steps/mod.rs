//! Tasks of many steps.

/// A step's work.
macro_rules! says {
    ($probe:ident, $event:expr) => {
        async || Ok::<_, String>(()).map(|()| $probe.say($event))
    };
}

mod children;
mod deploys;
mod misuse;
mod operators;
mod options;
mod runs;
mod signals;
mod simulation;
mod transactions;
mod undo;

use std::time::Duration;

use async_exec_runtime::Inject;
use async_exec_store::{Signal, Steps, Store, TaskState, durable_task};
use async_exec_store_tests::{Bed, Kind, until};

use crate::leases::HOUR;
use crate::probe::Probe;

const MOMENT: Duration = Duration::from_millis(30);
const GO: Signal<String> = Signal::new("go");

/// Says its name, waits for a signal, and says that with its name.
#[durable_task]
async fn listener(
    name: &str,
    steps: &mut Steps,
    Inject(probe): Inject<Probe>,
) -> Result<String, String> {
    steps.run("before", says!(probe, name)).await?;
    let heard = steps.wait("wait", GO, HOUR).await.unwrap();
    steps.run("after", says!(probe, format!("{name} {heard}"))).await?;
    Ok(heard)
}

async fn go(store: &Store, id: i64, word: &str) {
    GO.to(id, word.to_owned()).send(store).await.unwrap();
}

async fn state(store: &Store, id: i64) -> TaskState {
    store.task(id).await.unwrap().unwrap().state
}

async fn until_no_row_is_left(bed: &Bed, store: &Store, last_id: i64) {
    until("every task to be pruned", async || {
        store.list_tasks(Default::default()).await.unwrap().is_empty()
    })
    .await;
    if bed.kind == Kind::Memory {
        for id in 1..=last_id {
            assert_eq!(store.steps(id).await.unwrap(), []);
        }
        return;
    }
    for table in ["step", "child", "signal", "key", "failure"] {
        assert_eq!(
            bed.numbers(format!("SELECT COUNT(*) FROM async_exec_{table}")).await,
            [0],
            "{table}"
        );
    }
}
