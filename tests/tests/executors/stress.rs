//! Many producers, with panics, cancels, resizes and a shutdown at a random moment.
//! `STRESS_SEEDS=1000` runs longer.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::ThreadId;
use std::time::Duration;

use async_exec_runtime::{
    ExecutorConfig, Rejection, TaskError, TaskExecutor, TaskHandle, async_task, builder,
    current_task,
};
use async_exec_tests::{Gauge, Inside, bounded_kinds, eventually};

const PRODUCERS: usize = 4;
const CALLS_EACH: usize = 60;
const CALLS: usize = PRODUCERS * CALLS_EACH;
const MOST_AT_ONCE: usize = 3;
const QUEUE: usize = 4;

#[derive(Default)]
struct Ledger {
    made: AtomicUsize,
    /// By call.
    ran: Vec<AtomicUsize>,
    dropped: Vec<AtomicUsize>,
    reported: Vec<AtomicUsize>,
    /// On the executor's own workers, and in the function with a limit.
    on_workers: Gauge,
    in_limited: Gauge,
}

struct Argument {
    id: usize,
    caller: ThreadId,
    fault: Fault,
    ledger: Arc<Ledger>,
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    Panic,
    Error,
    FirstAttempt,
}

impl Drop for Argument {
    fn drop(&mut self) {
        self.ledger.dropped[self.id].fetch_add(1, SeqCst);
    }
}

impl std::fmt::Debug for Argument {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.id.fmt(f)
    }
}

impl Argument {
    fn begin(&self) -> Option<Inside> {
        (std::thread::current().id() != self.caller).then(|| self.ledger.on_workers.enter())
    }

    fn end(&self) -> Result<usize, ()> {
        if self.fault == Fault::FirstAttempt && current_task().unwrap().attempt() == 1 {
            return Err(());
        }
        self.ledger.ran[self.id].fetch_add(1, SeqCst);
        match self.fault {
            // Unlike `panic!`, this prints nothing.
            Fault::Panic => std::panic::resume_unwind(Box::new("planned")),
            Fault::Error => Err(()),
            _ => Ok(self.id),
        }
    }
}

#[async_task(executor = "${stress.executor:tokio}", report_args)]
fn plain(call: Argument) -> Result<usize, ()> {
    let _present = call.begin();
    std::thread::yield_now();
    call.end()
}

#[async_task(executor = "${stress.executor:tokio}", report_args)]
async fn asynchronous(call: Argument) -> Result<usize, ()> {
    let _present = call.begin();
    tokio::task::yield_now().await;
    call.end()
}

#[async_task(
    executor = "${stress.executor:tokio}",
    concurrency_limit = 2,
    timeout = "1h",
    retries = 1,
    retry_delay = "1ms",
    report_args
)]
async fn limited(call: Arc<Argument>) -> Result<usize, ()> {
    let _present = (call.begin(), call.ledger.in_limited.enter());
    tokio::task::yield_now().await;
    call.end()
}

type Seen = (usize, Option<Result<Result<usize, ()>, TaskError>>);

fn produce(first_id: usize, seed: u64, executor: &TaskExecutor, ledger: &Arc<Ledger>) -> Vec<Seen> {
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut seen, mut kept) = (Vec::new(), Vec::<(usize, TaskHandle<_>)>::new());
    for id in first_id..first_id + CALLS_EACH {
        let (caller, ledger) = (std::thread::current().id(), ledger.clone());
        ledger.made.fetch_add(1, SeqCst);
        let argument = |fault| Argument { id, caller, fault, ledger };
        let fault = random.choice([Fault::None, Fault::None, Fault::Panic, Fault::Error]).unwrap();
        let handle = match random.u8(..3) {
            0 => plain(argument(fault)),
            1 => asynchronous(argument(fault)),
            _ if fault == Fault::Error => limited(Arc::new(argument(Fault::FirstAttempt))),
            _ => limited(Arc::new(argument(fault))),
        };
        match random.u8(..4) {
            0 => seen.push((id, None)),
            1 => seen.push((id, Some(handle.blocking_join()))),
            _ => kept.push((id, handle)),
        }
        if let Some((_, handle)) = kept.last().filter(|_| random.u8(..5) == 0) {
            handle.cancel();
        }
        if random.u8(..10) == 0 {
            let max = random.usize(1..=MOST_AT_ONCE);
            let resized = executor.resize(random.usize(..=max), max);
            resized.or_else(|_| executor.set_concurrency_limit(max)).unwrap();
        }
    }
    seen.extend(kept.into_iter().map(|(id, handle)| (id, Some(handle.blocking_join()))));
    seen
}

fn stress(config: ExecutorConfig, seed: u64) {
    let context = format!("{config:?}, seed {seed}");
    let (mut random, is_bounded) = (fastrand::Rng::with_seed(seed), !context.starts_with("inline"));
    let zeros = || (0..CALLS).map(|_| AtomicUsize::new(0)).collect();
    let ledger = Ledger { ran: zeros(), dropped: zeros(), reported: zeros(), ..Ledger::default() };
    let ledger = Arc::new(ledger);
    let reports = ledger.clone();
    let builder = builder().property("stress.executor", "tested").on_error(move |failure| {
        let id: usize = failure.arguments().unwrap().rsplit(' ').next().unwrap().parse().unwrap();
        reports.reported[id].fetch_add(1, SeqCst);
    });
    let drain = if random.bool() { Duration::ZERO } else { Duration::from_secs(60) };
    let tokio = tokio::runtime::Builder::new_multi_thread().enable_time().build().unwrap();
    let _entered = tokio.enter();
    let (runtime, executor) = crate::start_with(builder.drain_timeout(drain), config);
    let (seen, report) = std::thread::scope(|scope| {
        let producers = [0, 1, 2, 3].map(|index| {
            let (seed, tokio, executor, ledger) = (random.u64(..), &tokio, &executor, &ledger);
            scope.spawn(move || {
                let _entered = tokio.enter();
                produce(index * CALLS_EACH, seed, executor, ledger)
            })
        });
        let moment = random.usize(..=CALLS);
        eventually(|| {
            let stats = executor.stats();
            let within = stats.active + stats.queued <= MOST_AT_ONCE + QUEUE + PRODUCERS;
            assert!(within || !is_bounded, "{context}: {stats:?}");
            ledger.made.load(SeqCst) >= moment
        });
        let report = runtime.shutdown_blocking();
        (producers.map(|producer| producer.join().unwrap()).concat(), report)
    });
    assert!(drain.is_zero() || report.is_clean(), "{context}: {report}");
    eventually(|| {
        let stats = executor.stats();
        stats.completed + stats.rejected + stats.cancelled == CALLS as u64
    });
    let stats = executor.stats();
    assert_eq!((stats.active, stats.queued, stats.waiting), (0, 0, 0), "{context}");
    assert!(ledger.on_workers.most() <= MOST_AT_ONCE, "{context}");
    assert!(ledger.in_limited.most() <= 2, "{context}");
    assert_eq!(seen.len(), CALLS);
    for (id, result) in seen {
        let [ran, dropped, reported] =
            [&ledger.ran, &ledger.dropped, &ledger.reported].map(|counts| counts[id].load(SeqCst));
        let context = format!("{context}, call {id}: {result:?}");
        assert_eq!(dropped, 1, "{context}");
        assert!(reported <= usize::from(result.is_none()) && ran <= 1, "{context}");
        match result {
            Some(Ok(value)) => assert!(ran == 1 && value.unwrap_or(id) == id, "{context}"),
            Some(Err(error)) if !error.is_cancelled() => {
                assert_eq!(ran, usize::from(error.is_panic()), "{context}");
            }
            _ => {}
        }
    }
}

#[test]
fn every_call_ends_in_one_outcome_on_every_kind_and_policy() {
    use Rejection::{Abort, CallerRuns, Discard, DiscardOldest, Wait, WaitFor};
    let brief = WaitFor(Duration::from_micros(200));
    for seed in 0..std::env::var("STRESS_SEEDS").map_or(6, |count| count.parse().unwrap()) {
        for config in bounded_kinds(2, QUEUE) {
            for policy in [Abort, CallerRuns, Discard, DiscardOldest, Wait, brief] {
                stress(config.clone().rejection(policy), seed);
            }
            stress(config.on_rejected(|task| task.run()), seed);
        }
        stress(ExecutorConfig::inline(), seed);
    }
}
