//! A made-up busy instance, for working on the admin page and for `docs/admin.png`. The charts are
//! full after five minutes.

use std::time::Duration;

use async_exec_runtime::{ExecutorConfig, Job, Schedule, TaskExecutor, Zone};
use async_exec_service_tests::{FakeStore, Service, TOKEN};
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
        Job::new("sync_rates", Schedule::fixed_rate(secs(30)), sync_rates),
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

fn main() -> anyhow::Result<()> {
    let store = FakeStore::default();
    store.set_backlog(12, 8, 140, Duration::from_secs(2));
    store.add_dead(48_213, "send_receipt", "550 5.1.1 <ada@shop.example>: mailbox unavailable");
    let builder = async_exec_runtime::builder()
        .executor("tokio", ExecutorConfig::tokio().concurrency_limit(128))
        .executor("reports", ExecutorConfig::thread_pool().core_size(4).queue_capacity(20))
        .on_error(|_| {})
        .with(store);
    let service =
        Service::start(jobs()?.into_iter().fold(builder, |builder, job| builder.job(job)));
    service.handle.job("send_digest").inspect(|job| job.pause());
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
