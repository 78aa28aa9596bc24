//! Mistakes that only a run can find, and the limits.

use async_exec_runtime::Inject;
use async_exec_store::{Steps, Store, TaskState, durable_task};
use serde::{Deserialize, Serialize};

use super::{MOMENT, go};
use crate::kit::start;
use crate::leases::HOUR;
use crate::probe::{Probe, say};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Mistake {
    Repeat,
    SwallowError,
    DropAndGoOn,
    DropAndReturn,
    LongName,
    LargeValue,
    LargeInAll,
    NotFinite,
    TooManySteps,
    TooManyChildren,
    KeyedChild,
}

#[durable_task(retries = 1, retry_delay = "1ms")]
async fn mistaken(
    mistake: Mistake,
    steps: &mut Steps,
    Inject(probe): Inject<Probe>,
) -> Result<(), String> {
    let text = |length| async move || Ok::<_, String>("hunter2".repeat(length));
    probe.say("attempt");
    match mistake {
        Mistake::Repeat => steps.run("next", text(1)).await.map(drop)?,
        Mistake::SwallowError => drop(steps.run("bad", async || Err::<(), _>("no")).await),
        Mistake::DropAndGoOn | Mistake::DropAndReturn => {
            let endless =
                steps.run("slow", async || std::future::pending::<Result<(), ()>>().await);
            drop(tokio::time::timeout(MOMENT, endless).await);
            if matches!(mistake, Mistake::DropAndReturn) {
                return Ok(());
            }
        }
        Mistake::LongName => steps.sleep("é".repeat(128), MOMENT).await,
        Mistake::LargeValue => {
            steps.run("large", text(200_000)).undo(|_| say("undone")).await.map(drop)?
        }
        Mistake::LargeInAll => {
            for number in 0.. {
                steps.run(format!("part {number}"), text(140_000)).await?;
            }
        }
        Mistake::NotFinite => {
            steps.run("ratio", async || Ok::<_, String>(Some(f64::NAN))).await.map(drop)?
        }
        Mistake::TooManySteps => {
            for number in 0.. {
                steps.changed(format!("change {number}")).await;
            }
        }
        Mistake::TooManyChildren => {
            drop(steps.all("endless", std::iter::repeat_with(|| say(""))).await)
        }
        Mistake::KeyedChild => drop(steps.call("keyed", say("").dedup_key("hunter2")).await),
    }
    steps.run("next", says!(probe, "next")).await
}

#[tokio::test(start_paused = true)]
async fn each_is_an_error_that_names_the_step_and_no_value() {
    for (mistake, events, words) in [
        (Mistake::Repeat, &["attempt"][..], "step `next` comes twice"),
        (
            Mistake::SwallowError,
            &["attempt"; 2],
            "step `next` cannot run, since step `bad` has failed",
        ),
        (Mistake::DropAndGoOn, &["attempt"; 2], "since step `slow` was dropped"),
        (Mistake::DropAndReturn, &["attempt"; 2], "step `slow` was dropped"),
        (Mistake::LongName, &["attempt"], "é` is refused, since its name has 256 bytes"),
        (
            Mistake::LargeValue,
            &["attempt", "undone"],
            "step `large` has a value that cannot be stored: it is over the limit of 1 MiB",
        ),
        (
            Mistake::LargeInAll,
            &["attempt"],
            "step `part 68` has a value that cannot be stored: the task's step values are over",
        ),
        (Mistake::NotFinite, &["attempt"], "step `ratio` has a value that cannot be stored"),
        (
            Mistake::TooManySteps,
            &["attempt"],
            "step `change 20000` is over the limit of 20000 steps",
        ),
        (
            Mistake::TooManyChildren,
            &["attempt"],
            "step `endless` is over the limit of 200000 children",
        ),
        (
            Mistake::KeyedChild,
            &["attempt"],
            "step `keyed` cannot be stored: its call of `say` has a `dedup_key`",
        ),
    ] {
        let (store, probe) = (Store::in_memory(), Probe::new());
        let kit = start(probe.builder(&store));
        let id = mistaken(mistake).enqueue(&store).await.unwrap();
        kit.advance(HOUR).await;
        let task = store.task(id).await.unwrap().unwrap();
        let error = task.error.unwrap();
        assert!(error.contains(words) && !error.contains("hunter2"), "{mistake:?}: {error}");
        assert_eq!(task.state, TaskState::Dead, "{mistake:?}");
        assert_eq!(probe.rest().await, events, "{mistake:?}");
    }
}

#[tokio::test]
async fn a_signal_past_a_limit_is_refused() {
    let store = Store::in_memory();
    let id = say("").enqueue(&store).await.unwrap();
    let large = super::GO.to(id, "x".repeat(1 << 20)).send(&store).await.unwrap_err();
    assert!(
        large.to_string().contains("signal `go` was not sent: it is over the limit of 1 MiB"),
        "{large}"
    );
    for _ in 0..20_000 {
        go(&store, id, "").await;
    }
    let one_more = super::GO.to(id, String::new()).send(&store).await.unwrap_err();
    assert!(one_more.to_string().contains("limit of 20000 signals"), "{one_more}");
}
