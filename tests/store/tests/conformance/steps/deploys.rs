//! Releases whose steps differ, with tasks that sleep through the change.

use std::sync::atomic::Ordering::SeqCst;

use async_exec_runtime::Inject;
use async_exec_store::{Steps, Store, TaskState, durable_task};
use async_exec_store_tests::{Bed, Kind, until};

use super::{GO, go, state};
use crate::kit::{DAY, start};
use crate::leases::HOUR;
use crate::probe::{Probe, until_state};

conformance!(tasks:
    with_changed_one_release_serves_old_tasks_and_new,
    without_it_a_task_waits_for_a_release_that_fits,
);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Release {
    First,
    Added,
    Renamed,
    Retyped,
    Removed,
    Guarded,
}

impl Release {
    fn deploy(self, probe: &Probe) {
        probe.release.store(self as usize, SeqCst);
    }

    fn is(self, probe: &Probe) -> bool {
        probe.release.load(SeqCst) == self as usize
    }
}

#[durable_task(retries = 0)]
async fn order(name: &str, steps: &mut Steps, Inject(probe): Inject<Probe>) -> Result<(), String> {
    if Release::Added.is(&probe)
        || (Release::Guarded.is(&probe) && steps.changed("screening").await)
    {
        steps.run("screen", says!(probe, format!("{name} screen"))).await?;
    }
    if Release::Renamed.is(&probe) || (Release::Guarded.is(&probe) && steps.changed("paying").await)
    {
        steps.run("pay", says!(probe, format!("{name} pay"))).await?;
    } else if Release::Retyped.is(&probe) {
        steps.run("charge", async || Ok::<_, String>(7)).await?;
    } else if !Release::Removed.is(&probe) {
        steps.run("charge", says!(probe, format!("{name} charge"))).await?;
    }
    steps.wait("review", GO, DAY * 7).await;
    if Release::Guarded.is(&probe) && steps.changed("wrapping").await {
        steps.run("wrap", says!(probe, format!("{name} wrap"))).await?;
    }
    steps.run("ship", says!(probe, format!("{name} ship"))).await
}

async fn asleep(store: &Store, name: &str) -> i64 {
    let id = order(name).enqueue(store).await.unwrap();
    until_state(store, id, TaskState::Waiting).await.id
}

async fn with_changed_one_release_serves_old_tasks_and_new(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let _runtime = probe.enable(&store);
    let ids = [asleep(&store, "old").await, asleep(&store, "shortened").await];
    Release::Guarded.deploy(&probe);
    let new = asleep(&store, "new").await;
    for (id, release) in
        [(ids[0], Release::Guarded), (new, Release::Guarded), (ids[1], Release::Removed)]
    {
        release.deploy(&probe);
        go(&store, id, "").await;
        until_state(&store, id, TaskState::Done).await;
    }
    let expected = "old charge,shortened charge,new screen,new pay,old wrap,old ship,new wrap,new ship,shortened ship";
    assert_eq!(probe.rest().await.join(","), expected);
}

async fn without_it_a_task_waits_for_a_release_that_fits(kind: Kind) {
    let (bed, probe, reports) = (Bed::new(kind).await, Probe::new(), Probe::new());
    let (store, handler) = (bed.store().await, reports.clone());
    let _runtime =
        probe.builder(&store).on_error(move |failure| handler.say(failure)).enable().unwrap();
    for (release, words) in [
        (
            Release::Added,
            "step `screen` does not fit this one: it is new, and the stored step `charge` is still ahead",
        ),
        (Release::Renamed, "step `pay` does not fit"),
        (Release::Retyped, "step `charge` does not fit this one: its stored value does not decode"),
    ] {
        let id = asleep(&store, "one").await;
        release.deploy(&probe);
        go(&store, id, "").await;
        let report = reports.next().await;
        assert!(report.contains(words), "{report}");
        until("its error", async || store.task(id).await.unwrap().unwrap().error.is_some()).await;
        Release::First.deploy(&probe);
        assert_eq!(until_state(&store, id, TaskState::Done).await.attempts, 0);
        assert_eq!(probe.rest().await, ["one charge", "one ship"]);
        assert_eq!(reports.rest().await, [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn it_dies_after_a_day_of_that_and_can_be_retried_without_a_second_charge() {
    let (store, probe) = (Store::in_memory(), Probe::new());
    let kit = start(probe.builder(&store));
    let id = asleep(&store, "one").await;
    Release::Renamed.deploy(&probe);
    go(&store, id, "").await;
    kit.advance(DAY - HOUR).await;
    assert_eq!(state(&store, id).await, TaskState::Ready);
    kit.advance(HOUR * 2).await;
    assert_eq!(state(&store, id).await, TaskState::Dead);
    Release::Guarded.deploy(&probe);
    store.retry_dead(id).await.unwrap();
    until_state(&store, id, TaskState::Done).await;
    assert_eq!(probe.rest().await, ["one charge", "one wrap", "one ship"]);
}
