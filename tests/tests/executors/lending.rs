//! Parents that fill an executor and wait for their own children.

use std::sync::{Arc, Barrier};

use async_exec_runtime::{Rejection, TaskExecutor, TaskHandle};
use async_exec_tests::{Gate, bounded_kinds, eventually};

use crate::start;

/// A tree that counts its leaves. Each bit of `plain` says whether a level is a plain `fn`.
fn tree(executor: TaskExecutor, depth: u32, plain: u32) -> TaskHandle<u32> {
    let own = executor.clone();
    let children = move || {
        let count = if depth == 0 { 0 } else { 3 };
        Vec::from_iter((0..count).map(|_| tree(executor.clone(), depth - 1, plain)))
    };
    if plain >> depth & 1 == 1 {
        let join = |child: TaskHandle<u32>| child.blocking_join().unwrap();
        return own.submit(move || children().into_iter().map(join).sum::<u32>().max(1));
    }
    own.spawn(async move {
        futures::future::try_join_all(children()).await.unwrap().iter().sum::<u32>().max(1)
    })
}

#[test]
fn trees_of_tasks_finish_on_every_kind() {
    for (limit, queue) in [(1, 1000), (2, 1000), (2, 0), (1, 2)] {
        for config in bounded_kinds(limit, queue) {
            let (_runtime, executor) = start(config.rejection(Rejection::Wait));
            for plain in 0..16 {
                let roots = [(); 3].map(|()| tree(executor.clone(), 3, plain));
                assert_eq!(roots.map(|root| root.blocking_join().unwrap()), [27; 3]);
            }
        }
    }
}

#[test]
fn parents_in_every_slot_all_finish() {
    for config in bounded_kinds(4, 4) {
        let ((_runtime, executor), all_in) = (start(config), Arc::new(Barrier::new(4)));
        let parents = [0, 1, 2, 3].map(|number| {
            let (own, all_in) = (executor.clone(), all_in.clone());
            executor.submit(move || {
                all_in.wait();
                own.submit(move || number).blocking_join().unwrap()
            })
        });
        assert_eq!(parents.map(|parent| parent.blocking_join().unwrap()), [0, 1, 2, 3]);
    }
}

#[test]
fn a_parent_can_give_up_on_a_child_that_it_lent_its_slot_to() {
    for config in bounded_kinds(1, 1) {
        let (runtime, executor) = start(config);
        let (own, started, finish) = (executor.clone(), Gate::default(), Gate::default());
        let (opener, held) = (started.clone(), finish.clone());
        let parent = executor.spawn(async move {
            let child = own.spawn(async move { (opener.open(), held.opened().await) });
            tokio::select! {
                _ = child => "child",
                () = started.opened() => "gave up",
            }
        });
        assert_eq!(parent.blocking_join().unwrap(), "gave up");
        finish.open();
        assert!(runtime.shutdown_blocking().is_clean());
        assert_eq!(executor.stats().completed, 2);
    }
}

fn countdown(executor: TaskExecutor, depth: u32, plain: bool) -> TaskHandle<u32> {
    let own = executor.clone();
    let child = move || (depth > 0).then(|| countdown(executor, depth - 1, plain));
    if plain {
        return own.submit(move || child().map_or(0, |child| child.blocking_join().unwrap() + 1));
    }
    own.spawn(async move {
        let Some(child) = child() else { return 0 };
        child.await.unwrap() + 1
    })
}

#[test]
fn deep_recursion_overflows_no_stack() {
    for config in bounded_kinds(2, 10) {
        let (_runtime, executor) = start(config);
        for plain in [false, true] {
            assert_eq!(countdown(executor.clone(), 5000, plain).blocking_join().unwrap(), 5000);
        }
    }
}

#[test]
fn an_async_parent_can_give_up_on_a_plain_child_whose_slot_stays_taken() {
    for config in bounded_kinds(1, 1) {
        let (runtime, executor) = start(config);
        let (own, started, finish) = (executor.clone(), Gate::default(), Gate::default());
        let (opener, held) = (started.clone(), finish.clone());
        let parent = executor.spawn(async move {
            tokio::select! {
                _ = own.submit(move || (opener.open(), held.wait())) => "child",
                () = started.opened() => "gave up",
            }
        });
        assert_eq!(parent.blocking_join().unwrap(), "gave up");
        eventually(|| executor.stats().active == 1);
        finish.open();
        assert!(runtime.shutdown_blocking().is_clean());
        assert_eq!((executor.stats().completed, executor.stats().active), (2, 0));
    }
}
