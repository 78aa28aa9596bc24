//! Random trees of tasks that await, abandon, time out and cancel each other, across limits and on
//! executors of every kind. `STRESS_SEEDS=1000` runs longer.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_exec_runtime::{
    ExecutorConfig, Rejection, TaskError, TaskHandle, async_task, builder, current_task,
};
use async_exec_tests::{Gauge, Inside, PATIENCE, bounded_kinds};
use fastrand::Rng;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::runtime::Handle;
use tokio::time::timeout;

const ROOTS: usize = 24;
const BRIEFLY: Duration = Duration::from_micros(500);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Function {
    Plain,
    Async,
    PlainLimited,
    AsyncLimited,
    PlainTimed,
    AsyncRetried,
    /// On a small pool of its own, so that chains cross between the two.
    Elsewhere,
}
use Function::*;

impl Function {
    fn limit(self) -> Option<usize> {
        [(PlainLimited, 2), (AsyncLimited, 1)]
            .into_iter()
            .find(|limited| limited.0 == self)
            .map(|limited| limited.1)
    }

    /// Its permit or its thread can close a circle, which a loan of a permit then breaks.
    fn is_scarce(self) -> bool {
        self.limit().is_some() || self == Elsewhere
    }
}

/// What a parent does about its children.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Manner {
    InTurn,
    Together,
    Detach,
    GiveUp,
    Cancel,
}

struct Node {
    function: Function,
    fails: bool,
    manner: Manner,
    children: Vec<usize>,
    is_root: bool,
    /// A scarce function is among its ancestors, so it may be lent a permit.
    is_under_limit: bool,
    /// A scarce function is among its descendants, so it may have to lend its permit.
    is_over_limit: bool,
    /// Moments on the world's clock: before its call, after its call, and as its body began.
    moments: [OnceLock<usize>; 3],
    /// How often its failure was read from its handle, and how often the handler got it.
    observed: AtomicUsize,
    reported: AtomicUsize,
}

#[derive(Default)]
struct World {
    nodes: Vec<Node>,
    clock: AtomicUsize,
    in_slots: Gauge,
    elsewhere: Gauge,
    /// By function.
    in_function: [Gauge; 7],
}

impl World {
    fn grow(
        &mut self,
        random: &mut Rng,
        choices: (&[Function], &[Manner]),
        depth: u32,
        is_under_limit: bool,
    ) -> usize {
        let function = *random.choice(choices.0).unwrap();
        let count = if depth == 3 { 0 } else { random.usize(0..=3) };
        let below = is_under_limit || function.is_scarce();
        let children =
            Vec::from_iter((0..count).map(|_| self.grow(random, choices, depth + 1, below)));
        let mut descendants = children.iter().map(|&child| &self.nodes[child]);
        self.nodes.push(Node {
            function,
            fails: random.u8(..5) == 0,
            manner: *random.choice(choices.1).unwrap(),
            is_over_limit: descendants.any(|node| node.is_over_limit || node.function.is_scarce()),
            children,
            is_root: depth == 0,
            is_under_limit,
            moments: Default::default(),
            observed: AtomicUsize::new(0),
            reported: AtomicUsize::new(0),
        });
        self.nodes.len() - 1
    }
}

#[derive(Clone)]
struct Call(usize, Arc<World>);

impl std::fmt::Debug for Call {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

type Child = TaskHandle<Result<(), ()>>;

#[async_task(executor = "${trees.executor:tokio}", report_args)]
fn plain(call: Call) -> Result<(), ()> {
    call.run_plain()
}

#[async_task(executor = "${trees.executor:tokio}", report_args)]
async fn asynchronous(call: Call) -> Result<(), ()> {
    call.run_async().await
}

#[async_task(executor = "${trees.executor:tokio}", report_args, concurrency_limit = 2)]
fn plain_limited(call: Call) -> Result<(), ()> {
    call.run_plain()
}

#[async_task(executor = "${trees.executor:tokio}", report_args, concurrency_limit = 1)]
async fn async_limited(call: Call) -> Result<(), ()> {
    call.run_async().await
}

#[async_task(executor = "${trees.executor:tokio}", report_args, timeout = "2ms")]
fn plain_timed(call: Call) -> Result<(), ()> {
    call.run_plain()
}

#[async_task(
    executor = "${trees.executor:tokio}",
    report_args,
    timeout = "3ms",
    retries = 1,
    retry_delay = "1ms"
)]
async fn async_retried(call: Call) -> Result<(), ()> {
    call.run_async().await
}

#[async_task(report_args)]
fn elsewhere(call: Call) -> Result<(), ()> {
    call.run_plain()
}

impl Call {
    fn node(&self) -> &Node {
        &self.1.nodes[self.0]
    }

    fn note(&self, moment: usize) {
        self.node().moments[moment].get_or_init(|| self.1.clock.fetch_add(1, SeqCst));
    }

    fn make(&self) -> Child {
        let functions = [
            plain,
            asynchronous,
            plain_limited,
            async_limited,
            plain_timed,
            async_retried,
            elsewhere,
        ];
        self.note(0);
        let child = functions[self.node().function as usize](self.clone());
        self.note(1);
        child
    }

    fn observe(&self, result: Result<Result<(), ()>, TaskError>) {
        let has_failed = result.map_or_else(|error| !error.is_cancelled(), |value| value.is_err());
        self.node().observed.fetch_add(usize::from(has_failed), SeqCst);
    }

    fn result(&self) -> Result<(), ()> {
        if self.node().fails { Err(()) } else { Ok(()) }
    }

    fn work(&self) -> [Inside; 2] {
        let function = self.node().function;
        let slots = if function == Elsewhere { &self.1.elsewhere } else { &self.1.in_slots };
        [slots, &self.1.in_function[function as usize]].map(Gauge::enter)
    }

    /// Its children, unless this is a retry. It stays at work for its limit while it waits for them,
    /// if none can lead back to it.
    fn children(&self) -> (Vec<Call>, Option<Inside>) {
        let node = self.node();
        let children = node.children.iter().filter(|_| current_task().unwrap().attempt() == 1);
        let at_work =
            (!node.is_over_limit).then(|| self.1.in_function[node.function as usize].enter());
        (children.map(|&child| Call(child, self.1.clone())).collect(), at_work)
    }

    fn run_plain(&self) -> Result<(), ()> {
        self.note(2);
        let work = || (self.work(), std::thread::yield_now());
        work();
        let (calls, at_work) = self.children();
        let together = self.node().manner == Manner::Together;
        for batch in calls.chunks(if together { usize::MAX } else { 1 }) {
            for (call, child) in Vec::from_iter(batch.iter().map(|call| (call, call.make()))) {
                match self.node().manner {
                    Manner::Detach => {}
                    Manner::GiveUp => {
                        let waited = Handle::current().block_on(timeout(BRIEFLY, child));
                        waited.into_iter().for_each(|result| call.observe(result));
                    }
                    manner => {
                        (manner == Manner::Cancel).then(|| child.cancel());
                        call.observe(child.blocking_join());
                    }
                }
            }
        }
        drop(at_work);
        work();
        self.result()
    }

    async fn run_async(&self) -> Result<(), ()> {
        self.note(2);
        let work = async || (self.work(), tokio::task::yield_now().await);
        work().await;
        let (calls, at_work) = self.children();
        let mut together = FuturesUnordered::new();
        for call in calls {
            let mut child = call.make();
            match self.node().manner {
                Manner::InTurn => call.observe(child.await),
                Manner::Together => together.push(async move { call.observe(child.await) }),
                Manner::Detach => {}
                manner => match timeout(BRIEFLY, &mut child).await {
                    Ok(result) => call.observe(result),
                    Err(_) if manner == Manner::GiveUp => {}
                    Err(_) => child.cancel(),
                },
            }
        }
        while together.next().await.is_some() {}
        drop(at_work);
        work().await;
        self.result()
    }
}

/// A call that cannot be lent a permit passes only older calls that have their permit already, and
/// an outside call only those that have their slot.
fn check_turns(world: &World, slots: usize, context: &str) {
    let moment = |node: &Node, at: usize| node.moments[at].get().copied();
    for node in world.nodes.iter().filter(|node| moment(node, 2).is_some()) {
        let competes = |other: &Node| match node.function.limit() {
            Some(_) => other.function == node.function && !other.is_under_limit,
            None => other.is_root && [Plain, Async].contains(&other.function),
        };
        let is_older =
            |other: &Node| moment(other, 1).is_some_and(|made| Some(made) < moment(node, 0));
        let passed = (world.nodes.iter()).filter(|other| {
            competes(other) && is_older(other) && moment(other, 2) > moment(node, 2)
        });
        let (passed, most) = (passed.count(), node.function.limit().unwrap_or(slots));
        assert!(
            !competes(node) || passed < most,
            "{context}: a {:?} passed {passed}",
            node.function
        );
    }
}

/// With no `slots`, tasks also run outside the bound.
fn play(config: ExecutorConfig, slots: Option<usize>, seed: u64) {
    use Manner::*;
    let (context, mut random) = (format!("{config:?}, seed {seed}"), Rng::with_seed(seed));
    let nobody_gives_up = seed.is_multiple_of(4);
    let choices: (&[Function], &[Manner]) = match nobody_gives_up {
        true => (&[Plain, Async, Elsewhere], &[InTurn, Together, Detach]),
        false => (
            &[Plain, Async, PlainLimited, AsyncLimited, PlainTimed, AsyncRetried, Elsewhere],
            &[InTurn, Together, Detach, GiveUp, Cancel],
        ),
    };
    let mut world = World::default();
    let roots = [(); ROOTS].map(|()| world.grow(&mut random, choices, 0, false));
    let world = Arc::new(world);
    let reports = world.clone();
    let builder = builder().property("trees.executor", "tested").on_error(move |failure| {
        let id: usize = failure.arguments().unwrap().rsplit(' ').next().unwrap().parse().unwrap();
        reports.nodes[id].reported.fetch_add(1, SeqCst);
    });
    let tokio = tokio::runtime::Builder::new_multi_thread().enable_time().build().unwrap();
    let _entered = tokio.enter();
    let builder = builder.executor("blocking", ExecutorConfig::thread_pool().core_size(2));
    let (runtime, executor) = crate::start_with(builder.drain_timeout(PATIENCE), config);
    let executors = [executor, runtime.executor("blocking").unwrap()];
    std::thread::scope(|scope| {
        for roots in roots.chunks(ROOTS / 3) {
            scope.spawn(|| {
                let _entered = tokio.enter();
                roots.iter().for_each(|&root| drop(Call(root, world.clone()).make()));
            });
        }
    });
    let report = runtime.shutdown_blocking();
    assert!(report.is_clean(), "{context}: {report}");

    for function in [PlainLimited, AsyncLimited] {
        let most = world.in_function[function as usize].most();
        assert!(Some(most) <= function.limit(), "{context}: {most} of {function:?} at work");
    }
    let most = world.elsewhere.most();
    assert!(most <= if nobody_gives_up { 2 } else { 4 }, "{context}: {most} at work elsewhere");
    if let Some(slots) = slots {
        let most = world.in_slots.most();
        assert!(
            most <= if nobody_gives_up { slots } else { 2 * slots },
            "{context}: {most} at work"
        );
        check_turns(&world, slots, &context);
    }
    let told = |node: &Node| node.observed.load(SeqCst) + node.reported.load(SeqCst);
    assert!(world.nodes.iter().all(|node| told(node) <= 1), "{context}");
    let stats = executors.map(|executor| executor.stats());
    let total = |count: fn(&async_exec_runtime::ExecutorStats) -> u64| {
        stats.iter().map(count).sum::<u64>() as usize
    };
    let made = world.nodes.iter().filter(|node| node.moments[0].get().is_some()).count();
    assert_eq!(
        total(|stats| stats.completed + stats.rejected + stats.cancelled),
        made,
        "{context}"
    );
    let failures = world.nodes.iter().map(told).sum::<usize>();
    assert_eq!(total(|stats| stats.failed + stats.rejected), failures, "{context}");
}

#[test]
fn stress_with_trees_keeps_every_bound_and_turn_and_reports_each_failure_once() {
    for seed in 0..std::env::var("STRESS_SEEDS").map_or(6, |count| count.parse().unwrap()) {
        let slots = 1 + seed as usize % 3;
        for (queue, policy) in [
            (1000, Rejection::Abort),
            (8, Rejection::Abort),
            (1, Rejection::Wait),
            (1, Rejection::CallerRuns),
        ] {
            for config in bounded_kinds(slots, queue) {
                play(
                    config.rejection(policy),
                    Some(slots).filter(|_| policy != Rejection::CallerRuns),
                    seed,
                );
            }
        }
        play(ExecutorConfig::inline(), None, seed);
    }
}
