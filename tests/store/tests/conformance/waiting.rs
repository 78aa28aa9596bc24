//! Tasks that wait for the handles of durable tasks.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use async_exec_runtime::{AsyncExec, ExecutorConfig, Inject, async_task};
use async_exec_store::{Duplicate, DurableCall, Store, TaskState, durable_task};
use async_exec_store_tests::{Bed, Kind, soon, until};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

use crate::leases::HOUR;
use crate::probe::{Probe, replica, say};

conformance!(tasks:
    parents_that_fill_a_replica_all_finish,
    random_trees_across_executors_and_the_store_keep_their_bounds,
    tasks_in_memory_that_fill_an_executor_get_their_durable_children,
    a_chain_through_another_tier_comes_back,
    chains_that_cross_between_two_limits_both_ways_finish,
    parents_of_delayed_tasks_give_way_to_other_work,
    a_shutdown_hands_waiting_parents_back_at_once,
    a_task_that_waits_for_its_own_follower_is_told,
);

/// How many are inside, and the most that ever were.
#[derive(Default)]
struct Gauge([AtomicUsize; 2]);

impl Gauge {
    async fn around<T>(&self, work: impl Future<Output = T>) -> T {
        self.0[1].fetch_max(self.0[0].fetch_add(1, SeqCst) + 1, SeqCst);
        let output = work.await;
        self.0[0].fetch_sub(1, SeqCst);
        output
    }

    fn most(&self) -> usize {
        self.0[1].load(SeqCst)
    }
}

#[derive(Default)]
pub(crate) struct Gauges {
    at_work: Gauge,
    limited: Gauge,
    begun: Gauge,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Way {
    Durable,
    Plain,
    Limited,
    Elsewhere,
    InMemory,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Tree(Way, Vec<Tree>);

impl Tree {
    fn chain(ways: &[Way]) -> Self {
        Self(ways[0], Vec::from_iter((ways.len() > 1).then(|| Self::chain(&ways[1..]))))
    }

    fn grow(random: &mut fastrand::Rng, ways: &[Way], depth: u32) -> Self {
        let children =
            (0..random.u32(0..=depth.min(2))).map(|_| Self::grow(random, ways, depth - 1));
        let children = children.collect();
        Self(*random.choice(ways).unwrap(), children)
    }

    fn size(&self) -> usize {
        1 + self.1.iter().map(Self::size).sum::<usize>()
    }

    fn call(self) -> DurableCall<usize> {
        [branch, plain_branch, limited_branch, branch_elsewhere][self.0 as usize](self)
    }

    async fn ask(self, store: &Store, gauges: &Arc<Gauges>) -> usize {
        match self.0 {
            Way::InMemory => branch_in_memory(self, store.clone(), gauges.clone()).await.unwrap(),
            _ => self.call().submit(store).await.unwrap().await.unwrap(),
        }
    }

    /// Returns its size, as its children have counted it.
    async fn run(self, store: Store, gauges: Arc<Gauges>) -> usize {
        let work = async || {
            let step = tokio::time::sleep(Duration::from_millis(1));
            match self.0 {
                Way::InMemory => step.await,
                Way::Limited => gauges.at_work.around(gauges.limited.around(step)).await,
                _ => gauges.at_work.around(step).await,
            }
        };
        let whole = async {
            let mut size = 1;
            work().await;
            for child in self.1.clone() {
                size += child.ask(&store, &gauges).await;
                work().await;
            }
            size
        };
        gauges.begun.around(whole).await
    }
}

type Shared = Arc<Gauges>;

#[durable_task(retries = 0)]
async fn branch(tree: Tree, store: Inject<Store>, probe: Inject<Probe>) -> usize {
    tree.run(store.0, probe.gauges.clone()).await
}

#[durable_task(retries = 0)]
fn plain_branch(tree: Tree, store: Inject<Store>, probe: Inject<Probe>) -> usize {
    Handle::current().block_on(tree.run(store.0, probe.gauges.clone()))
}

#[durable_task(retries = 0, cluster_limit = 2)]
async fn limited_branch(tree: Tree, store: Inject<Store>, probe: Inject<Probe>) -> usize {
    tree.run(store.0, probe.gauges.clone()).await
}

#[durable_task(retries = 0)]
async fn branch_elsewhere(tree: Tree, store: Inject<Store>, probe: Inject<Probe>) -> usize {
    tree.run(store.0, probe.gauges.clone()).await
}

#[async_task]
fn branch_in_memory(tree: Tree, store: Store, gauges: Shared) -> usize {
    Handle::current().block_on(tree.run(store, gauges))
}

fn enable(store: &Store, gauges: &Shared) -> AsyncExec {
    let builder = Probe::with_gauges(gauges).builder(store);
    replica(builder.executor("blocking", ExecutorConfig::thread_pool().core_size(2)))
}

async fn run_all(store: &Store, trees: Vec<Tree>) {
    let ids = store.enqueue_all(trees.iter().cloned().map(Tree::call)).await.unwrap();
    for (id, tree) in ids.into_iter().zip(trees) {
        assert_eq!(soon("a tree", store.handle::<usize>(id)).await.unwrap(), tree.size());
    }
}

async fn parents_that_fill_a_replica_all_finish(kind: Kind) {
    let (bed, gauges) = (Bed::new(kind).await, Shared::default());
    let store = bed.store().await;
    let _runtime = enable(&store, &gauges);
    run_all(&store, vec![Tree::chain(&[Way::Durable; 2]); 640]).await;
    assert!(gauges.at_work.most() <= 64 && gauges.begun.most() <= 2 * 64);
}

async fn random_trees_across_executors_and_the_store_keep_their_bounds(kind: Kind) {
    for (seed, replicas) in [(0, 1), (1, 1), (2, 2)] {
        let (bed, gauges) = (Bed::new(kind).await, Shared::default());
        let (store, mut random) = (bed.store().await, fastrand::Rng::with_seed(seed));
        let mut runtimes = Vec::new();
        for _ in 0..replicas {
            runtimes.push(enable(&bed.store().await.concurrency(3), &gauges));
        }
        let ways = [Way::Durable, Way::Plain, Way::Limited, Way::InMemory];
        let trees = (0..24).map(|_| Tree::grow(&mut random, &ways, 3));
        run_all(&store, trees.filter(|tree| tree.0 != Way::InMemory).collect()).await;
        let most = [gauges.at_work.most(), gauges.limited.most()];
        assert!(most[0] <= 3 * replicas && most[1] <= 2, "seed {seed}: {most:?}");
    }
}

async fn tasks_in_memory_that_fill_an_executor_get_their_durable_children(kind: Kind) {
    let (bed, gauges) = (Bed::new(kind).await, Shared::default());
    let store = bed.store().await;
    let builder = Probe::with_gauges(&gauges).builder(&store);
    let _runtime = builder.enable().unwrap();
    let tree = || Tree::chain(&[Way::InMemory, Way::Plain]);
    let parents = (0..40).map(|_| branch_in_memory(tree(), store.clone(), gauges.clone()));
    for parent in Vec::from_iter(parents) {
        assert_eq!(soon("a parent", parent).await.unwrap(), 2);
    }
    assert!(gauges.at_work.most() <= 8);
}

async fn a_chain_through_another_tier_comes_back(kind: Kind) {
    let (bed, gauges) = (Bed::new(kind).await, [Shared::default(), Shared::default()]);
    let here = bed.store().await.concurrency(2).filter_tasks(|name| name != "branch_elsewhere");
    let there = bed.store().await.concurrency(2).filter_tasks(|name| name == "branch_elsewhere");
    let _runtimes = [enable(&here, &gauges[0]), enable(&there, &gauges[1])];
    run_all(&here, vec![Tree::chain(&[Way::Durable, Way::Elsewhere, Way::Plain]); 6]).await;
    assert!(gauges.iter().all(|tier| tier.at_work.most() <= 2));
}

#[durable_task(retries = 0)]
async fn patient(store: Inject<Store>, Inject(probe): Inject<Probe>) {
    let child = say("child").delay(HOUR).submit(&store).await.unwrap();
    probe.say("waits");
    probe.say(child.await.is_ok());
}

async fn parents_of_delayed_tasks_give_way_to_other_work(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await.concurrency(2);
    let _runtime = probe.enable(&store);
    store.enqueue_all([patient(), patient()]).await.unwrap();
    assert_eq!(probe.next_few(2).await, ["waits"; 2]);
    store.enqueue_all((0..20).map(|_| say("other"))).await.unwrap();
    assert_eq!(probe.next_few(20).await, ["other"; 20]);
}

#[durable_task(retries = 0, cluster_limit = 1)]
async fn north(is_parent: bool, store: Inject<Store>, Inject(probe): Inject<Probe>) {
    cross(is_parent.then(|| south(false)), &store, &probe).await;
}

#[durable_task(retries = 0, cluster_limit = 1)]
async fn south(is_parent: bool, store: Inject<Store>, Inject(probe): Inject<Probe>) {
    cross(is_parent.then(|| north(false)), &store, &probe).await;
}

async fn cross(child: Option<DurableCall>, store: &Store, probe: &Probe) {
    if let Some(child) = child {
        probe.say_and_wait("has its place").await;
        child.submit(store).await.unwrap().await.unwrap();
    }
}

async fn chains_that_cross_between_two_limits_both_ways_finish(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let _runtime = probe.enable(&store);
    store.enqueue_all([north(true), south(true)]).await.unwrap();
    probe.next_few(2).await;
    probe.let_through(2);
    bed.until_count("state = 'done'", 4).await;
}

async fn a_shutdown_hands_waiting_parents_back_at_once(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let runtime = probe.builder(&store).drain_timeout(HOUR).enable().unwrap();
    let id = patient().enqueue(&store).await.unwrap();
    probe.next().await;
    soon("the shutdown", runtime.shutdown()).await;
    let task = store.task(id).await.unwrap().unwrap();
    assert_eq!((task.state, task.attempts, probe.rest().await), (TaskState::Ready, 0, vec![]));
}

#[durable_task(retries = 0)]
async fn circular(is_first: bool, store: Inject<Store>, Inject(probe): Inject<Probe>) {
    if is_first {
        let next = circular(false).dedup_key("one").on_duplicate(Duplicate::RunAgain);
        probe.say(next.submit(&store).await.unwrap().await.unwrap_err());
    }
}

async fn a_task_that_waits_for_its_own_follower_is_told(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let _runtime = probe.enable(&store);
    circular(true).dedup_key("one").enqueue(&store).await.unwrap();
    assert!(probe.next().await.contains("only after the task that waits for it"));
    until("both to end", async || bed.count("state = 'done'").await == 2).await;
}
