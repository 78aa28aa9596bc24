//! How late jobs start when they are all due every second, and what waiting costs.

use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use async_exec_runtime::{AsyncExec, Job, JobContext, Schedule, builder};
use cpu_time::ProcessTime;
use tokio_cron_scheduler::JobScheduler;

use crate::Contender::Rust;
use crate::Contest;
use crate::measure::{self, Figures, millis, quantile, resident_mib};

const EVERY_SECOND: &str = "* * * * * *";
const SECONDS: usize = 5;

/// How long after its tick each run began.
static LATENESS: Mutex<Vec<Duration>> = Mutex::new(Vec::new());

pub(crate) fn contests() -> Vec<Contest> {
    let peers = vec![
        ("async-exec", Rust(|| lateness(10_000, async |jobs| ours(jobs, EVERY_SECOND)))),
        ("tokio-cron-scheduler", Rust(|| lateness(10_000, tokio_cron_scheduler))),
        ("a Tokio task each", Rust(|| lateness(10_000, a_task_each))),
        ("async-exec, 100,000", Rust(|| lateness(100_000, async |jobs| ours(jobs, EVERY_SECOND)))),
    ];
    vec![
        Contest { name: "10,000 every-second jobs", rounds: 5, contenders: peers },
        Contest {
            name: "10,000 idle jobs, 10 s",
            rounds: 1,
            contenders: vec![("async-exec", Rust(idle))],
        },
    ]
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap()
}

fn note_start(tick: Duration) {
    let lateness = now().saturating_sub(tick);
    LATENESS.lock().unwrap().push(lateness);
}

fn next_second() -> Duration {
    Duration::from_secs(now().as_secs() + 1)
}

fn ours(jobs: usize, cron: &str) -> AsyncExec {
    let schedule = Schedule::cron(cron).unwrap();
    let body = |job: JobContext| async move {
        note_start(Duration::from_secs(job.tick().timestamp() as u64));
    };
    let job = |number| Job::new(format!("job-{number}"), schedule.clone(), body);
    (0..jobs).map(job).fold(builder(), |builder, job| builder.job(job)).enable().unwrap()
}

async fn tokio_cron_scheduler(jobs: usize) -> JobScheduler {
    let scheduler = JobScheduler::new_with_channel_size(4 * jobs).await.unwrap();
    for _ in 0..jobs {
        // It does not tell a run its tick, so that is the first one after the last run began.
        let mut tick = next_second();
        let job = tokio_cron_scheduler::Job::new_async(EVERY_SECOND, move |_, _| {
            let tick = std::mem::replace(&mut tick, next_second());
            Box::pin(async move { note_start(tick) })
        });
        scheduler.add(job.unwrap()).await.unwrap();
    }
    scheduler.start().await.unwrap();
    scheduler
}

/// The least that could work: it evaluates no cron expression, and keeps no record.
async fn a_task_each(jobs: usize) {
    for _ in 0..jobs {
        tokio::spawn(async {
            loop {
                let tick = next_second();
                tokio::time::sleep(tick.saturating_sub(now())).await;
                note_start(tick);
            }
        });
    }
}

fn lateness<S>(jobs: usize, start: impl AsyncFn(usize) -> S) -> Figures {
    // Touched up front, so that the samples do not count as the scheduler's memory.
    LATENESS.lock().unwrap().resize(jobs * (SECONDS + 1), Duration::MAX);
    LATENESS.lock().unwrap().clear();
    let (tokio, memory) = (measure::tokio(), resident_mib());
    let _scheduler = tokio.block_on(start(jobs));
    // The window opens and closes just before a tick, when the last one's runs are over.
    std::thread::sleep(next_second() + Duration::from_millis(1990) - now());
    LATENESS.lock().unwrap().clear();
    let cpu = ProcessTime::now();
    std::thread::sleep(Duration::from_secs(SECONDS as u64));
    let (cpu, memory) = (millis(cpu.elapsed()) / SECONDS as f64, resident_mib() - memory);
    let starts = std::mem::take(&mut *LATENESS.lock().unwrap());
    let late: Vec<f64> = starts.iter().copied().map(millis).collect();
    vec![
        ("p99 ms", quantile(late, 0.99)),
        ("CPU ms/s", cpu),
        ("MiB", memory),
        ("missed", (jobs * SECONDS).saturating_sub(starts.len()) as f64),
    ]
}

fn idle() -> Figures {
    let tokio = measure::tokio();
    let _runtime = tokio.block_on(async { ours(10_000, "0 0 0 29 2 *") });
    let cpu = ProcessTime::now();
    std::thread::sleep(Duration::from_secs(10));
    vec![("CPU ms", millis(cpu.elapsed()))]
}
