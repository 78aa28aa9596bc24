//! Random histories of enqueues, replacements, cancellations, deploys and crashes, under limits.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_exec_runtime::{AsyncExec, Inject, builder, current_task};
use async_exec_store::{Cancellation, Duplicate, Store, TaskQuery, TaskState, durable_task};
use async_exec_store_tests::{Bed, Kind, soon, until};
use tokio::runtime::Runtime;
use tokio::sync::watch;

conformance!(tasks: every_limit_holds_and_every_task_ends_in_one_state);

const KEYS: u8 = 4;
const WINDOW: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Runs {
    now: usize,
    most: usize,
    /// Each with the call's number.
    starts: Vec<(Instant, u32)>,
}

#[derive(Default)]
struct Seen {
    /// By task and key.
    runs: HashMap<(&'static str, u8), Runs>,
    finished: HashSet<i64>,
}

#[derive(Clone, Default)]
pub(crate) struct Log(Arc<Mutex<Seen>>, watch::Sender<usize>);

/// Counts a run as over even if it is cancelled, or its replica crashes.
struct Running<'a>(&'a Log, (&'static str, u8));

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.0.lock().unwrap().runs.get_mut(&self.1).unwrap().now -= 1;
    }
}

impl Log {
    async fn run(&self, task: &'static str, key: u8, number: u32) {
        let _running = {
            let runs = &mut self.0.lock().unwrap().runs;
            let Runs { now, most, starts } = runs.entry((task, key)).or_default();
            (*now, *most) = (*now + 1, (*now + 1).max(*most));
            starts.push((Instant::now(), number));
            Running(self, (task, key))
        };
        self.1.send_modify(|starts| *starts += 1);
        tokio::time::sleep(Duration::from_millis(u64::from(number % 7) * 3)).await;
        self.0.lock().unwrap().finished.extend(current_task().unwrap().id());
    }
}

#[durable_task(cluster_limit = 1, limit_by = key)]
async fn serial(key: u8, number: u32, Inject(log): Inject<Log>) {
    log.run("serial", key, number).await;
}

#[durable_task(cluster_limit = 3, retries = 1, retry_delay = "1ms", retry_jitter = "0s", on_dead = bury)]
async fn capped(
    is_doomed: bool,
    number: u32,
    Inject(log): Inject<Log>,
) -> Result<(), &'static str> {
    log.run("capped", 0, number).await;
    if is_doomed { Err("doomed") } else { Ok(()) }
}

#[durable_task]
async fn bury(_is_doomed: bool, _number: u32) {}

#[durable_task(rate_limit = "3/100ms", cluster_limit = 2, limit_by = key)]
async fn paced(key: u8, number: u32, Inject(log): Inject<Log>) {
    log.run("paced", key, number).await;
}

#[durable_task]
async fn reindex(key: u8, version: u32, Inject(log): Inject<Log>) {
    log.run("reindex", key, version).await;
}

struct Replica(Runtime, AsyncExec);

impl Replica {
    async fn start(bed: &Bed, log: &Log) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let names = ["serial", "capped", "bury", "paced", "reindex"];
        let store = bed.store().await.lease(Duration::from_secs(3)).concurrency(5);
        let builder = builder()
            .state(log.clone())
            .with(store.filter_tasks(move |name| names.contains(&name)));
        let exec =
            runtime.spawn(async { builder.on_error(|_| {}).enable().unwrap() }).await.unwrap();
        Self(runtime, exec)
    }

    /// Without its runtime it stores nothing more.
    async fn crash(self) {
        tokio::task::spawn_blocking(|| drop(self)).await.unwrap();
    }

    async fn stop(self) {
        self.1.shutdown().await;
        self.0.shutdown_background();
    }
}

async fn is_idle(store: &Store) -> bool {
    let backlog = store.backlog().await.unwrap();
    backlog.ready + backlog.delayed + backlog.running == 0
}

async fn play(kind: Kind, seed: u64) {
    let (bed, log, mut random) =
        (Bed::new(kind).await, Log::default(), fastrand::Rng::with_seed(seed));
    let (store, mut replicas) = (bed.store().await, Vec::new());
    for _ in 0..3 {
        replicas.push(Replica::start(&bed, &log).await);
    }
    let (mut expected, mut versions, mut crashes) = (BTreeMap::new(), HashMap::new(), 0);
    for number in (0..1500).step_by(10) {
        let (key, starts) = (random.u8(..KEYS), *log.1.borrow());
        let numbers = number..number + random.u32(1..8);
        let mut expect =
            |ids: Vec<i64>, state| expected.extend(ids.into_iter().map(|id| (id, state)));
        match random.u8(..20) {
            0..=4 => expect(
                store.enqueue_all(numbers.map(|at| serial(key, at))).await.unwrap(),
                TaskState::Done,
            ),
            5..=7 => expect(
                store.enqueue_all(numbers.map(|at| paced(key, at))).await.unwrap(),
                TaskState::Done,
            ),
            8..=10 => {
                let state = if key == 0 { TaskState::Dead } else { TaskState::Done };
                expect(
                    store.enqueue_all(numbers.map(|at| capped(key == 0, at))).await.unwrap(),
                    state,
                );
            }
            11..=14 => {
                for version in numbers {
                    let call = reindex(key, version)
                        .dedup_key(key.to_string())
                        .on_duplicate(Duplicate::Replace);
                    call.enqueue(&store).await.unwrap();
                    versions.insert(key, version);
                }
            }
            15..=17 => {
                for (&id, state) in expected.iter_mut().rev().skip(key.into()).step_by(3).take(4) {
                    if store.cancel(id).await.unwrap() != Cancellation::NotFound {
                        *state = TaskState::Cancelled;
                    }
                }
            }
            action => {
                let leaving = replicas.swap_remove(usize::from(key) % 3);
                // A fifth could kill a task.
                if action == 18 && crashes < 4 {
                    crashes += 1;
                    leaving.crash().await;
                } else {
                    leaving.stop().await;
                }
                replicas.push(Replica::start(&bed, &log).await);
            }
        }
        // Goes at about the workers' pace, so that its steps meet tasks in every state.
        expected.insert(capped(false, 0).enqueue(&store).await.unwrap(), TaskState::Done);
        let mut progress = log.1.subscribe();
        let _ = tokio::time::timeout(WINDOW / 2, progress.wait_for(|now| *now > starts + 1)).await;
    }
    until("every task to end", async || is_idle(&store).await && is_idle(&store).await).await;
    for replica in replicas {
        soon("a shutdown", replica.stop()).await;
    }
    check(&store, &log, expected, versions).await;
}

async fn check(
    store: &Store,
    log: &Log,
    expected: BTreeMap<i64, TaskState>,
    versions: HashMap<u8, u32>,
) {
    let tasks = store.list_tasks(TaskQuery::default().limit(1000)).await.unwrap();
    assert!(tasks.len() < 1000, "that is one page");
    let seen = log.0.lock().unwrap();
    let states = BTreeMap::from_iter(tasks.iter().map(|task| (task.id, task.state)));
    for (id, state) in &expected {
        // One that was cancelled as it ran may have finished first.
        let was_too_late = *state == TaskState::Cancelled && seen.finished.contains(id);
        assert!(
            states[id] == *state || (was_too_late && states[id] == TaskState::Done),
            "task {id} is {:?}",
            states[id]
        );
        assert!(
            *state == TaskState::Cancelled || seen.finished.contains(id),
            "task {id} never ran"
        );
    }
    let buried =
        tasks.iter().filter(|task| task.name == "bury" && task.state == TaskState::Done).count();
    assert_eq!(buried, expected.values().filter(|state| **state == TaskState::Dead).count());
    for (&(task, key), Runs { most, starts, .. }) in &seen.runs {
        let numbers = Vec::from_iter(starts.iter().map(|(_, number)| *number));
        match task {
            "capped" => assert!(*most <= 3),
            "paced" => {
                assert!(*most <= 2 && starts.windows(4).all(|four| four[3].0 - four[0].0 >= WINDOW))
            }
            _ => assert!(
                *most == 1 && numbers.is_sorted(),
                "{task} {key}: {most} at once, {numbers:?}"
            ),
        }
        assert!(task != "reindex" || numbers.last() == versions.get(&key), "a change was lost");
    }
}

async fn every_limit_holds_and_every_task_ends_in_one_state(kind: Kind) {
    for seed in 0..std::env::var("SEEDS").map_or(2, |count| count.parse().unwrap()) {
        println!("seed {seed}");
        play(kind, seed).await;
    }
}
