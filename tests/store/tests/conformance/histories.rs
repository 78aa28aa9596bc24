//! Random histories of deploys, edits, pauses and crashes, against a model that goes minute by minute.

use std::time::Duration;

use async_exec_runtime::{Schedule, TestKit};
use async_exec_store_tests::{Bed, Kind, on_paused_clock};

use crate::missed::Service;

conformance!(all: only_ticks_that_were_due_run_and_each_once);

const MINUTE: Duration = Duration::from_secs(60);
/// In minutes. Each divides an hour, and they share some ticks.
const PERIODS: [u64; 4] = [3, 4, 6, 10];

fn schedule(period: u64) -> Schedule {
    match period {
        4 => Schedule::fixed_rate(MINUTE * 4),
        _ => Schedule::cron(format!("0 */{period} * * * *")).unwrap(),
    }
}

struct Replica {
    kit: TestKit,
    /// `None` if the job is switched off or removed.
    period: Option<u64>,
    is_paused: bool,
}

impl Replica {
    fn in_force(&self) -> Option<u64> {
        self.period.filter(|_| !self.is_paused)
    }
}

#[derive(Default)]
struct Model {
    /// For each minute so far, the periods that were in force.
    in_force: Vec<Vec<u64>>,
    /// What the replica that left last had.
    in_downtime: Option<u64>,
    ran: Vec<u64>,
}

impl Model {
    fn is_due(&self, minute: u64) -> bool {
        self.in_force[minute as usize].iter().any(|period| minute.is_multiple_of(*period))
    }

    fn pass_a_minute(&mut self, replicas: &[Replica]) {
        let minute = self.in_force.len() as u64;
        self.in_force.push(match replicas {
            [] => Vec::from_iter(self.in_downtime),
            _ => replicas.iter().filter_map(Replica::in_force).collect(),
        });
        self.ran.extend((!replicas.is_empty() && self.is_due(minute)).then_some(minute));
    }

    /// Returns whether the job catches up on its latest tick.
    fn start(&mut self, period: u64) -> bool {
        let latest = (self.in_force.len() as u64 - 1) / period * period;
        let was_missed = self.is_due(latest) && self.ran.iter().all(|&tick| tick < latest);
        self.ran.extend(was_missed.then_some(latest));
        was_missed
    }
}

/// Returns how many ticks were caught up on.
async fn play(service: Service, seed: u64) -> usize {
    let (mut random, origin) = (fastrand::Rng::with_seed(seed), service.clock.now());
    let (mut model, mut replicas) = (Model::default(), Vec::<Replica>::new());
    let (mut ran, mut caught_up, mut period) = (Vec::new(), 0, PERIODS[0]);
    model.pass_a_minute(&replicas);
    service.clock.advance(MINUTE / 2).await;
    for step in 0..60 {
        if random.u8(..3) == 0 {
            period = PERIODS[random.usize(..PERIODS.len())];
        }
        let (action, chosen) = (random.u8(..10), random.usize(..replicas.len().max(1)));
        match (action, replicas.get_mut(chosen)) {
            (0..=1, _) | (_, None) => {
                let is_on = random.u8(..5) > 0;
                let kit = service.start(service.job(schedule(period)).enabled(is_on)).await;
                replicas.push(Replica { kit, period: is_on.then_some(period), is_paused: false });
                caught_up += usize::from(is_on && model.start(period));
            }
            (2..=6, Some(_)) => {
                let leaving = replicas.remove(chosen);
                model.in_downtime = leaving.in_force();
                if random.bool() {
                    leaving.kit.crash().await
                } else {
                    drop(leaving.kit.shutdown().await)
                }
            }
            (_, Some(replica)) => match (action, replica.kit.job("job")) {
                (_, None) => {
                    replica.kit.add_job(service.job(schedule(period))).unwrap();
                    (replica.period, replica.is_paused) = (Some(period), false);
                    caught_up += usize::from(model.start(period));
                }
                (7, Some(job)) => {
                    replica.is_paused = !replica.is_paused;
                    if replica.is_paused { job.pause() } else { job.resume() }
                }
                (8, Some(job)) => {
                    job.reschedule(schedule(period)).unwrap();
                    replica.period = Some(period);
                }
                (_, Some(job)) => {
                    job.remove();
                    replica.period = None;
                }
            },
        }
        // No two steps share an instant, and none falls on a tick.
        service.clock.advance(Duration::from_millis(100)).await;
        for _ in 0..random.u8(..6) {
            service.clock.advance(MINUTE).await;
            model.pass_a_minute(&replicas);
        }
        ran.extend(service.take_ticks().iter().map(|&tick| (tick - origin).num_minutes() as u64));
        assert_eq!(ran, model.ran, "seed {seed}, step {step}");
    }
    caught_up
}

async fn only_ticks_that_were_due_run_and_each_once(kind: Kind) {
    let seeds = std::env::var("SEEDS").map_or(8, |count| count.parse().unwrap());
    on_paused_clock(Bed::new(kind).await.store().await, async move |locks| {
        let mut caught_up = 0;
        for seed in 0..seeds {
            caught_up += play(Service::new(&locks, seed), seed).await;
        }
        assert!(caught_up as u64 >= seeds, "only {caught_up} ticks were missed in a downtime");
    })
    .await;
}
