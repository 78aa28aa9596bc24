//! The time inside a call, with 400 threads that together make 15,000 calls a second.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use async_exec_runtime::{Builder, ExecutorConfig, ThreadLocal, async_task, builder};
use cpu_time::ProcessTime;

use crate::Contender::{Java, Rust};
use crate::Contest;
use crate::measure::{Figures, micros, quantile, resident_mib};

const PRODUCERS: u32 = 400;
const CALLS_A_SECOND: u32 = 15_000;
const WARM_UP: Duration = Duration::from_secs(3);

thread_local!(static REQUEST_ID: RefCell<u64> = const { RefCell::new(0) });

#[async_task]
fn empty() {}

pub(crate) fn contests() -> Vec<Contest> {
    let against_java =
        vec![("async-exec", Rust(|| paced(builder(), 5))), ("JDK pool", Java(&["paced"]))];
    let decorated = vec![
        ("no decorator", Rust(|| paced(builder(), 90))),
        ("a decorator", Rust(|| paced(builder().decorator(ThreadLocal(&REQUEST_ID)), 90))),
    ];
    vec![
        Contest { name: "paced calls", rounds: 5, contenders: against_java },
        Contest { name: "90 s with a decorator", rounds: 1, contenders: decorated },
    ]
}

fn paced(builder: Builder, seconds: u32) -> Figures {
    let pool = ExecutorConfig::thread_pool().core_size(8).queue_capacity(100_000);
    let _runtime = builder.executor("blocking", pool).enable().unwrap();
    let period = Duration::from_secs(1) * PRODUCERS / CALLS_A_SECOND;
    let (start, calls) = (Instant::now() + WARM_UP, seconds * CALLS_A_SECOND / PRODUCERS);
    let produce = move |seed: u32| {
        // Filled up front, so that the samples do not count as growth.
        let mut times = vec![f64::NAN; calls as usize];
        let mut due = start - WARM_UP + period.mul_f64(fastrand::Rng::with_seed(seed.into()).f64());
        let mut call = || {
            due += period;
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            let began = Instant::now();
            empty();
            micros(began.elapsed())
        };
        while Instant::now() < start {
            call();
        }
        times.fill_with(call);
        times
    };
    let producers: Vec<_> =
        (0..PRODUCERS).map(|seed| std::thread::spawn(move || produce(seed))).collect();
    std::thread::sleep(WARM_UP);
    let (cpu, memory) = (ProcessTime::now(), resident_mib());
    std::thread::sleep(period * (calls - 5));
    let (cpu, growth) = (micros(cpu.elapsed()), resident_mib() - memory);
    let times: Vec<f64> = producers.into_iter().flat_map(|thread| thread.join().unwrap()).collect();
    vec![
        ("p50 us", quantile(times.clone(), 0.5)),
        ("p99 us", quantile(times, 0.99)),
        ("CPU us", cpu / f64::from((calls - 5) * PRODUCERS)),
        ("MiB grown", growth),
    ]
}
