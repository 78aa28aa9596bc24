//! Limits in five real processes that are killed and frozen.

use std::collections::{BTreeMap, BTreeSet};
use std::time::UNIX_EPOCH;

use async_exec_store_tests::tasks::{LEASE, per_key, rationed, three_at_once};
use async_exec_store_tests::{Bed, Fleet, Kind, Line};

use crate::replicas::REPLICA;

conformance!(sql: five_processes_keep_every_limit_and_finish_every_task);

const EACH: u32 = 300;
/// Those of a replica's Tokio runtime.
const THREADS: usize = 2;

struct Run {
    from: usize,
    number: u32,
    began: i64,
    ended: Option<i64>,
}

#[derive(Default)]
struct Runs {
    by_task_and_key: BTreeMap<String, Vec<Run>>,
    finished: BTreeSet<String>,
    /// The process that last began one.
    busy: usize,
    exits: usize,
}

impl Runs {
    async fn read_until(&mut self, fleet: &mut Fleet, enough: impl Fn(&Self) -> bool) {
        while !enough(self) {
            let Line { from, word, number: time } = fleet.next().await;
            self.exits += usize::from(word == "exit");
            let Some((what, task)) = word.split_once(':') else { continue };
            let (group, number) = task.rsplit_once(':').unwrap();
            let (runs, number) =
                (self.by_task_and_key.entry(group.into()).or_default(), number.parse().unwrap());
            if what == "began" {
                runs.push(Run { from, number, began: time, ended: None });
                self.busy = from;
            } else {
                runs.iter_mut()
                    .rfind(|run| (run.from, run.number) == (from, number))
                    .unwrap()
                    .ended = Some(time);
                self.finished.insert(task.into());
            }
        }
    }
}

fn now() -> i64 {
    UNIX_EPOCH.elapsed().unwrap().as_micros() as i64
}

async fn five_processes_keep_every_limit_and_finish_every_task(kind: Kind) {
    let bed = Bed::new(kind).await;
    let calls = (0..EACH).flat_map(|number| {
        [per_key((number % 3) as u8, number), three_at_once(number), rationed(number)]
    });
    let mut fleet = Fleet::new(REPLICA, &bed.url);
    let mut alive = BTreeSet::from([(); 5].map(|()| fleet.spawn("worker", 0.0)));
    bed.store().await.enqueue_all(calls).await.unwrap();
    let (mut runs, mut struck) = (Runs::default(), Vec::new());
    let mut thaws = Vec::new();
    for signal in ["KILL", "STOP", "KILL", "STOP"] {
        let goal = runs.finished.len() + 60;
        runs.read_until(&mut fleet, |runs| {
            runs.finished.len() >= goal.min(EACH as usize * 3) && alive.contains(&runs.busy)
        })
        .await;
        fleet.signal(runs.busy, signal);
        struck.push((runs.busy, now()));
        if signal == "STOP" {
            tokio::time::sleep(LEASE + LEASE / 4).await;
            thaws.push((runs.busy, now()));
            fleet.signal(runs.busy, "CONT");
        } else {
            alive.remove(&runs.busy);
            alive.insert(fleet.spawn("worker", 0.0));
        }
    }
    runs.read_until(&mut fleet, |runs| runs.finished.len() == EACH as usize * 3).await;
    bed.until_count("state = 'done'", i64::from(EACH) * 3).await;
    alive.iter().for_each(|&worker| fleet.dismiss(worker));
    runs.read_until(&mut fleet, |runs| runs.exits == 7).await;

    // A freeze can stop a run between the worker's last check and its first line, which it then
    // prints on thawing. That is at most one for each thread. Any other must wait for a new claim.
    let moment = LEASE.as_micros() as i64 / 4;
    let all = Vec::from_iter(runs.by_task_and_key.values().flatten());
    let mut caught = Vec::new();
    for &(from, thawed_at) in &thaws {
        let began = all.iter().filter(|run| run.from == from).map(|run| run.began);
        let mut after =
            Vec::from_iter(began.filter(|&began| (thawed_at..thawed_at + moment).contains(&began)));
        after.sort_unstable();
        caught.extend(after.into_iter().take(THREADS).map(|began| (from, began)));
    }
    let is_caught_starting = |run: &Run| caught.contains(&(run.from, run.began));

    for (group, runs) in &mut runs.by_task_and_key {
        runs.sort_by_key(|run| run.began);
        runs.retain(|run| !is_caught_starting(run));
        // A run has its place until it ends or, having lost its process, for the rest of its lease.
        let end = |run: &Run| {
            let later =
                struck.iter().filter(|&&(from, at)| from == run.from && at + moment > run.began);
            later.map(|(_, at)| at + moment).chain(run.ended).min().unwrap()
        };
        let at_once = runs.iter().map(|run| {
            runs.iter().filter(|other| (other.began..end(other)).contains(&run.began)).count()
        });
        match group.split_once(':').unwrap().0 {
            "rationed" => {
                assert!(runs.windows(11).all(|runs| runs[10].began - runs[0].began >= 250_000))
            }
            "three_at_once" => assert_eq!(at_once.max(), Some(3)),
            _ => assert!(
                at_once.max() == Some(1) && runs.is_sorted_by_key(|run| run.number),
                "{group}"
            ),
        }
    }
}
