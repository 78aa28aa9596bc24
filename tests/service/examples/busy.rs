//! A made-up busy service of two replicas, for working on the admin page and for `docs/admin.png`.
//! The executors' charts are full after five minutes.

use std::time::Duration;

use async_exec_runtime::{ExecutorConfig, Job, Schedule, TaskExecutor, Zone};
use async_exec_service_tests::{Database, Service, TOKEN};
use async_exec_store::{Activity, Store, durable_task};
use tokio::time::{Instant, sleep};

fn jobs() -> anyhow::Result<[Job; 5]> {
    let (secs, millis) = (Duration::from_secs, Duration::from_millis);
    let nightly = Schedule::cron("0 0 3 * * *")?.zone("Europe/Berlin".parse::<Zone>()?);
    let began = Instant::now();
    let sync_rates = move |_| async move {
        sleep(millis(210)).await;
        let outage = matches!(began.elapsed().as_secs(), 140..170 | 260..);
        anyhow::ensure!(!outage, "GET https://rates.example/v2/latest: 502 Bad Gateway");
        Ok(())
    };
    Ok([
        Job::new("close_expired", nightly, move |_| sleep(millis(2400)))
            .lock("close-expired")
            .run_on_start(true),
        Job::new("Feed::poll", Schedule::fixed_delay(secs(15)), move |_| sleep(millis(340))),
        Job::new("rebuild_index", Schedule::cron("0 * * * * *")?, move |_| sleep(secs(52))),
        Job::new("send_digest", Schedule::fixed_rate(secs(3600)), move |_| sleep(millis(870))),
        Job::new("sync_rates", Schedule::fixed_rate(secs(30)), sync_rates).lock("rates"),
    ])
}

/// Submits tasks that take about `work`, at a rate that swells and ebbs around `per_second`.
async fn load(executor: TaskExecutor, per_second: f64, work: Duration, period: f64) {
    let began = Instant::now();
    loop {
        let phase = began.elapsed().as_secs_f64() / period * std::f64::consts::TAU;
        let rate = per_second * (1.0 - 0.6 * phase.cos() + 0.25 * (2.7 * phase).sin());
        sleep(Duration::from_secs_f64(2.0 * fastrand::f64() / rate)).await;
        executor.spawn(sleep(work.mul_f64(0.5 + fastrand::f64())));
    }
}

#[durable_task(retries = 1, report_args, search_by = email)]
async fn send_receipt(email: &str) -> anyhow::Result<()> {
    sleep(Duration::from_millis(900)).await;
    anyhow::ensure!(!email.starts_with("gone"), "550 5.1.1 <{email}>: mailbox unavailable");
    Ok(())
}

async fn use_store(store: Store) -> anyhow::Result<()> {
    store.pause_job("send_digest").await?;
    for (customer, zone) in [("acme", "America/New_York"), ("globex", "Asia/Tokyo")] {
        let monthly = Schedule::cron("0 0 3 1 * *")?.zone(zone.parse::<Zone>()?);
        store
            .schedule(
                &format!("statement-{customer}"),
                monthly,
                send_receipt(&format!("{customer}@shop.example")),
            )
            .await?;
    }
    send_receipt("gone@shop.example").enqueue(&store).await?;
    loop {
        let later =
            || send_receipt("a@shop.example").delay(Duration::from_secs(fastrand::u64(..20)));
        store.enqueue_all(std::iter::repeat_with(later).take(14)).await?;
        sleep(Duration::from_secs(1)).await;
    }
}

fn replica(store: Store) -> anyhow::Result<Service> {
    let builder = async_exec_runtime::builder()
        .executor("tokio", ExecutorConfig::tokio().concurrency_limit(128))
        .executor("reports", ExecutorConfig::thread_pool().core_size(4).queue_capacity(20))
        .on_error(|_| {})
        .with(store.concurrency(8).filter_tasks(|name| name == "send_receipt"));
    Ok(Service::start(jobs()?.into_iter().fold(builder, |builder, job| builder.job(job))))
}

/// Twelve hours in which the mail server began to fail after nine.
fn make_up_a_past(database: &Database) {
    let period = Activity::PERIOD.as_micros() as i64;
    let now = async_exec_store::chrono::Utc::now().timestamp_micros() / period;
    let rows = (1..144).map(|age| {
        let done = 4000 - (age - 60_i64).abs() * 35 + fastrand::i64(0..300);
        let (failed, wait) = if age < 36 {
            (fastrand::i64(150..400), 90_000_000 / (age / 4 + 2))
        } else {
            (0, 300_000)
        };
        format!("({}, 0, 'send_receipt', {done}, {failed}, {wait})", (now - age) * period)
    });
    database.execute(format!(
        "INSERT INTO async_exec_activity (since, worker, name, done, failed, longest_wait) VALUES {}",
        Vec::from_iter(rows).join(", ")
    ));
}

fn main() -> anyhow::Result<()> {
    let database = Database::new(async_exec_store_tests::Kind::Sqlite);
    make_up_a_past(&database);
    let service = replica(database.replica("web-1"))?;
    let _other = replica(database.replica("web-2"))?;
    service.tokio.spawn(use_store(database.store.clone()));
    let loads =
        [("blocking", 24., 110, 110.), ("reports", 2.7, 1800, 190.), ("tokio", 70., 800, 240.)];
    for (name, per_second, work, period) in loads {
        let executor = service.handle.executor(name).expect("it is configured above");
        service.tokio.spawn(load(executor, per_second, Duration::from_millis(work), period));
    }
    println!("{}/admin, token `{TOKEN}`", service.http.origin);
    service.tokio.block_on(service.handle.shutdown_signal());
    Ok(())
}
