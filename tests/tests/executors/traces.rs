//! Growth, step for step as the JDK's pool does it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::thread;

use async_exec_runtime::{ExecutorConfig, Rejection, TaskExecutor, TaskHandle};
use async_exec_tests::{Gate, Record, eventually};
use futures::FutureExt;
use serde::Deserialize;

use crate::start;

#[derive(Deserialize)]
struct Trace {
    id: String,
    core: usize,
    max: usize,
    queue_capacity: usize,
    policy: String,
    steps: Vec<Step>,
}

#[derive(Debug, Deserialize)]
struct Step {
    op: String,
    task: Option<usize>,
    outcome: Option<String>,
    running: BTreeSet<usize>,
    queue: Vec<usize>,
    pool_size: usize,
}

#[derive(Default)]
struct Tasks {
    running: Arc<Mutex<BTreeSet<usize>>>,
    /// Each task that has neither ended nor been refused. It returns whether its caller ran it.
    live: BTreeMap<usize, (Gate, TaskHandle<bool>)>,
}

impl Tasks {
    fn submit(&mut self, pool: &TaskExecutor, number: usize) {
        let (gate, running, caller) =
            (Gate::default(), self.running.clone(), thread::current().id());
        let held = gate.clone();
        let handle = pool.submit(move || {
            if thread::current().id() == caller {
                return true;
            }
            running.lock().unwrap().insert(number);
            held.wait();
            running.lock().unwrap().remove(&number);
            false
        });
        self.live.insert(number, (gate, handle));
    }

    fn running(&self) -> BTreeSet<usize> {
        self.running.lock().unwrap().clone()
    }

    /// What the submission of `newest` did, in the words of the traces.
    fn outcome(&mut self, newest: usize) -> String {
        let mut live = self.live.iter_mut();
        let ended = live.find_map(|(&number, (_, handle))| Some((number, handle.now_or_never()?)));
        let Some((number, result)) = ended else {
            return if self.running().contains(&newest) { "started" } else { "queued" }.into();
        };
        self.live.remove(&number);
        match result {
            Ok(in_caller) => in_caller.then_some("caller-ran").unwrap().into(),
            Err(error) if !error.is_rejected() => panic!("{error}"),
            Err(_) if number != newest => format!("evicted:{number}"),
            Err(error) if error.to_string().contains("discards") => "discarded".into(),
            Err(_) => "rejected".into(),
        }
    }
}

fn replay(trace: Trace) {
    let policy = match &*trace.policy {
        "abort" => Rejection::Abort,
        "caller-runs" => Rejection::CallerRuns,
        "discard" => Rejection::Discard,
        "discard-oldest" => Rejection::DiscardOldest,
        other => panic!("unknown policy {other}"),
    };
    let config = ExecutorConfig::thread_pool().core_size(trace.core).max_size(trace.max);
    let (_runtime, pool) = start(config.queue_capacity(trace.queue_capacity).rejection(policy));
    let mut tasks = Tasks::default();
    for step in trace.steps {
        let context = format!("{}: {step:?}", trace.id);
        if let Some(finishing) = step.op.strip_prefix('f') {
            let (gate, handle) = tasks.live.remove(&finishing.parse().unwrap()).expect(&context);
            gate.open();
            handle.blocking_join().unwrap();
        } else {
            tasks.submit(&pool, step.task.unwrap());
        }
        eventually(|| tasks.running().len() == pool.stats().active);
        if step.op == "s" {
            assert_eq!(Some(tasks.outcome(step.task.unwrap())), step.outcome, "{context}");
        }
        let running = tasks.running();
        let queue: Vec<_> = tasks.live.keys().filter(|n| !running.contains(n)).copied().collect();
        let stats = pool.stats();
        assert_eq!((stats.queued, stats.pool_size), (queue.len(), step.pool_size), "{context}");
        assert_eq!((running, queue), (step.running, step.queue), "{context}");
    }
    tasks.live.values().for_each(|(gate, _)| gate.open());
}

#[test]
fn every_trace_replays() {
    let lines = include_str!("../vectors/pool-traces.jsonl").lines();
    assert_eq!(lines.map(|line| replay(serde_json::from_str(line).unwrap())).count(), 200);
}

#[test]
fn core_then_queue_then_max_then_reject() {
    let config = ExecutorConfig::thread_pool().core_size(2).max_size(6).queue_capacity(5);
    let (_runtime, pool) = start(config);
    let (started, gates) = (Record::default(), [(); 13].map(|()| Gate::default()));
    let call = |number: usize| {
        let (started, gate) = (started.clone(), gates[number].clone());
        pool.submit(move || (started.push(number), gate.wait()).1).accepted()
    };
    assert!((1..=11).all(|number| call(number).is_ok()));
    assert!(call(12).unwrap_err().is_rejected());
    assert_eq!(BTreeSet::from_iter(started.wait_for(6)), [1, 2, 8, 9, 10, 11].into());
    for (earlier, finishing) in [1, 2, 8, 9, 10].into_iter().enumerate() {
        gates[finishing].open();
        started.wait_for(7 + earlier);
    }
    assert_eq!(started.all()[6..], [3, 4, 5, 6, 7]);
    gates.iter().for_each(Gate::open);
}
