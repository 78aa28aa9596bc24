//! Parents against their children, for slots and for permits.

use super::{Gauge, explore, one_thread};
use crate::executor::{ExecutorConfig, Rejection};
use crate::task::{TaskExecutor, TaskHandle};
use crate::util::unless;

fn one_slot() -> [ExecutorConfig; 2] {
    [one_thread(), ExecutorConfig::tokio().concurrency_limit(1)]
}

/// Awaits the child under a timeout that may end at any moment.
async fn await_briefly(child: TaskHandle<()>) {
    // This avoids the join handle, which wakes under a lock that shuttle cannot switch tasks on.
    let (timer, timeout) = tokio::sync::oneshot::channel::<()>();
    shuttle::future::spawn(async move { drop(timer) });
    unless(timeout, child).await;
}

fn chain(executor: TaskExecutor, gauge: Gauge, depth: u32, gives_up: bool) -> TaskHandle<()> {
    executor.clone().spawn(async move {
        gauge.work().await;
        if depth > 0 {
            let child = chain(executor, gauge.clone(), depth - 1, gives_up);
            if gives_up {
                await_briefly(child).await
            } else {
                child.await.unwrap()
            }
            gauge.work().await;
        }
    })
}

#[test]
fn parents_against_their_children() {
    for config in [one_thread(), one_thread().core_size(2).queue_capacity(0)] {
        explore(config.rejection(Rejection::Wait), |executor| {
            let (first, second) = (executor.public.clone(), executor.public.clone());
            let plain = executor.submit(move || first.spawn(async { 1 }).blocking_join());
            let asynchronous = executor.spawn(async move { second.submit(|| 2).await });
            assert_eq!(plain.blocking_join().unwrap().unwrap(), 1);
            assert_eq!(asynchronous.blocking_join().unwrap().unwrap(), 2);
        });
    }
}

#[test]
fn a_slot_has_one_task_at_work_and_one_more_if_parents_give_up() {
    for config in one_slot() {
        explore(config, |executor| {
            for (gives_up, bound) in [(false, 1), (true, 2)] {
                let gauge = Gauge::new(bound);
                drop(
                    [2, 1].map(|depth| {
                        chain(executor.public.clone(), gauge.clone(), depth, gives_up)
                    }),
                );
                executor.wait_until_empty();
            }
            assert_eq!(executor.stats().completed, 10);
        });
    }
}

#[test]
fn a_limit_is_exact_whether_or_not_parents_give_up() {
    for config in one_slot().into_iter().chain([ExecutorConfig::tokio()]) {
        explore(config, |executor| {
            let (limited, gauge) = (executor.limited(1), Gauge::new(1));
            drop([true, false].map(|gives_up| chain(limited.clone(), gauge.clone(), 2, gives_up)));
            executor.wait_until_empty();
            assert_eq!(executor.stats().completed, 6);
        });
    }
}

#[test]
fn a_parent_lends_its_slot_to_whoever_holds_the_permit_that_its_child_needs() {
    let no_queue = one_thread().queue_capacity(0).rejection(Rejection::Wait);
    for config in one_slot().into_iter().chain([no_queue]) {
        explore(config, |executor| {
            let (limited, gauge) = (executor.limited(1), Gauge::new(1));
            let (own, own_gauge) = (limited.clone(), gauge.clone());
            let parent = executor.spawn(async move {
                chain(own, own_gauge.clone(), 0, false).await.unwrap();
                own_gauge.work().await;
            });
            chain(limited, gauge, 0, false).blocking_join().unwrap();
            parent.blocking_join().unwrap();
        });
    }
}

#[test]
fn two_limited_functions_wait_for_each_other() {
    for config in one_slot().into_iter().chain([ExecutorConfig::tokio()]) {
        explore(config, |executor| {
            let functions = [(); 2].map(|()| (executor.limited(1), Gauge::new(1)));
            let parents = [0, 1].map(|own| {
                let (other, gauge) = functions[1 - own].clone();
                functions[own].0.spawn(async move { chain(other, gauge, 0, false).await.unwrap() })
            });
            parents.into_iter().for_each(|parent| parent.blocking_join().unwrap());
        });
    }
}

#[test]
fn cancelling_a_lender_against_its_loans() {
    for config in one_slot() {
        explore(config, |executor| {
            let (limited, gauge) = (executor.limited(1), Gauge::new(1));
            let [cancelled, other] =
                [2, 1].map(|depth| chain(limited.clone(), gauge.clone(), depth, false));
            cancelled.cancel();
            other.blocking_join().unwrap();
            executor.wait_until_empty();
            assert_eq!((executor.stats().active, executor.stats().queued), (0, 0));
        });
    }
}
