//! Which task starts next.

use async_exec_runtime::Inject;
use async_exec_store::durable_task;
use async_exec_store_tests::{Bed, Kind};

use crate::prefetch::step;
use crate::probe::{Probe, gated, say};

conformance!(tasks:
    higher_starts_first_and_equals_take_turns,
    an_urgent_task_is_the_next_to_start_in_a_backlog,
    one_task_gets_its_turn_beside_a_name_that_is_prefetched,
    a_priority_out_of_range_is_refused,
);

#[durable_task(priority = 10)]
async fn urgent(text: &str, Inject(probe): Inject<Probe>) {
    probe.say(text);
}

#[durable_task(priority = -5)]
async fn idle(text: &str, Inject(probe): Inject<Probe>) {
    probe.say(text);
}

async fn higher_starts_first_and_equals_take_turns(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await.concurrency(1);
    let calls = [
        say("last").priority(-1000),
        idle("fourth"),
        urgent("third").priority(0),
        urgent("a"),
        urgent("a"),
        idle("b").priority(10),
        idle("b").priority(10),
        say("first").priority(1000),
    ];
    store.enqueue_all(calls).await.unwrap();
    let _runtime = probe.enable(&store);
    assert_eq!(probe.next_few(8).await, ["first", "a", "b", "a", "b", "third", "fourth", "last"]);
}

async fn an_urgent_task_is_the_next_to_start_in_a_backlog(kind: Kind) {
    for call in [urgent("urgent"), gated("urgent").priority(1)] {
        let (bed, probe) = (Bed::new(kind).await, Probe::new());
        let store = bed.store().await.concurrency(1).poll_interval(crate::leases::HOUR);
        store.enqueue_all((0..5000).map(|_| gated("backfill"))).await.unwrap();
        let _runtime = probe.enable(&store);
        assert_eq!(probe.next().await, "backfill");
        call.enqueue(&store).await.unwrap();
        probe.let_through(1);
        assert_eq!(probe.next().await, "urgent");
        probe.let_through(5001);
    }
}

/// Takes long enough that claims keep ahead of it.
#[durable_task]
async fn brisk(Inject(probe): Inject<Probe>) {
    tokio::time::sleep(std::time::Duration::from_millis(1)).await;
    probe.say("brisk");
}

async fn one_task_gets_its_turn_beside_a_name_that_is_prefetched(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await.concurrency(1);
    store.enqueue_all((0..5000).map(|_| brisk())).await.unwrap();
    let _runtime = probe.enable(&store);
    probe.next_few(200).await;
    step(7, false).enqueue(&store).await.unwrap();
    let mut passed_it = 0;
    while probe.next().await != "7" {
        passed_it += 1;
    }
    assert!(passed_it < 1000, "{passed_it}");
}

async fn a_priority_out_of_range_is_refused(kind: Kind) {
    let bed = Bed::new(kind).await;
    let error = say("").priority(1001).enqueue(&bed.store().await).await.unwrap_err();
    assert!(error.to_string().contains("priority of 1001 is not within -1000..=1000"), "{error}");
}
