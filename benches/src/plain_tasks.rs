//! Plain functions on two threads: throughput, and the round trip.

use std::time::Instant;

use async_exec_runtime::{AsyncExec, ExecutorConfig, async_task, builder};
use cpu_time::ProcessTime;
use tokio::runtime::Runtime;
use tracing::{Span, info_span};

use crate::Contender::{Java, Rust};
use crate::Contest;
use crate::measure::{self, Figures, WORKERS, count_down, micros, one, quantile};

const TASKS: usize = 1_000_000;
const ROUND_TRIPS: usize = 20_000;

#[async_task]
fn empty(count: usize) {
    count_down(count);
}

fn closure() -> impl FnOnce() + Send {
    let count = one();
    move || count_down(count)
}

pub(crate) fn contests() -> Vec<Contest> {
    let round_trip = vec![
        ("async-exec", Rust(|| with_our_pool(|tokio| round_trip(tokio, || empty(one()))))),
        (
            "spawn_blocking",
            Rust(|| round_trip(&measure::tokio(), || tokio::task::spawn_blocking(closure()))),
        ),
    ];
    vec![
        flood::<1>("1M fn tasks, 1 producer", &["flood", "1"]),
        flood::<4>("1M fn tasks, 4 producers", &["flood", "4"]),
        flood_in_a_span::<1>("1M fn tasks in a span, 1 producer"),
        flood_in_a_span::<4>("1M fn tasks in a span, 4 producers"),
        Contest { name: "call and wait", rounds: 7, contenders: round_trip },
    ]
}

fn flood<const PRODUCERS: usize>(name: &'static str, java: &'static [&'static str]) -> Contest {
    let ours = || with_our_pool(|tokio| produce(tokio, PRODUCERS, || || drop(empty(one()))));
    let spawn_blocking = || {
        let tokio = &measure::tokio();
        produce(tokio, PRODUCERS, || || drop(tokio.spawn_blocking(closure())))
    };
    let rayon = || {
        rayon::ThreadPoolBuilder::new().num_threads(WORKERS).build_global().unwrap();
        produce(&measure::tokio(), PRODUCERS, || || rayon::spawn(closure()))
    };
    let threadpool = || {
        let pool = threadpool::ThreadPool::new(WORKERS);
        produce(&measure::tokio(), PRODUCERS, || {
            let pool = pool.clone();
            move || pool.execute(closure())
        })
    };
    let contenders = vec![
        ("async-exec", Rust(ours)),
        ("spawn_blocking", Rust(spawn_blocking)),
        ("rayon::spawn", Rust(rayon)),
        ("threadpool", Rust(threadpool)),
        ("JDK pool", Java(java)),
    ];
    Contest { name, rounds: 9, contenders }
}

/// Each producer is inside a span of its own, as a request's handler is.
fn flood_in_a_span<const PRODUCERS: usize>(name: &'static str) -> Contest {
    fn traced(tokio: &Runtime, producers: usize, call: impl Fn() + Send + Copy) -> Figures {
        tracing_subscriber::fmt().with_writer(std::io::sink).init();
        produce(tokio, producers, || call)
    }
    let ours = || with_our_pool(|tokio| traced(tokio, PRODUCERS, || drop(empty(one()))));
    let with_the_span = || {
        let tokio = &measure::tokio();
        traced(tokio, PRODUCERS, || {
            let (span, body) = (Span::current(), closure());
            tokio.spawn_blocking(move || span.in_scope(body));
        })
    };
    let without_it = || {
        let tokio = &measure::tokio();
        traced(tokio, PRODUCERS, || drop(tokio.spawn_blocking(closure())))
    };
    let contenders = vec![
        ("async-exec", Rust(ours)),
        ("spawn_blocking", Rust(with_the_span)),
        ("the same, losing the span", Rust(without_it)),
    ];
    Contest { name, rounds: 9, contenders }
}

fn with_our_pool(measure: impl FnOnce(&Runtime) -> Figures) -> Figures {
    let tokio = measure::tokio();
    let pool = ExecutorConfig::thread_pool().core_size(WORKERS).queue_capacity(TASKS);
    let _runtime: AsyncExec =
        tokio.block_on(async { builder().executor("blocking", pool).enable() }).unwrap();
    measure(&tokio)
}

fn produce<S: Fn() + Send>(
    tokio: &Runtime,
    producers: usize,
    submitter: impl Fn() -> S,
) -> Figures {
    measure::throughput(tokio, TASKS, async |tasks| {
        std::thread::scope(|scope| {
            for _ in 0..producers {
                let submit = submitter();
                // Without a subscriber, the span is nothing.
                let calls = move || (0..tasks / producers).for_each(|_| submit());
                scope.spawn(|| info_span!("request").in_scope(calls));
            }
        });
    })
}

fn round_trip<F: Future>(tokio: &Runtime, call: impl Fn() -> F) -> Figures {
    let (mut times, cpu) = (Vec::with_capacity(ROUND_TRIPS), ProcessTime::now());
    tokio.block_on(async {
        for _ in 0..ROUND_TRIPS {
            let start = Instant::now();
            call().await;
            times.push(micros(start.elapsed()));
        }
    });
    let cpu = micros(cpu.elapsed()) / ROUND_TRIPS as f64;
    vec![("us", quantile(times.clone(), 0.5)), ("p99 us", quantile(times, 0.99)), ("CPU us", cpu)]
}
