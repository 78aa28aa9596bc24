//! A program for the tests that need a process of their own. Its argument picks what it does.

use std::time::Duration;

use async_exec_runtime::{
    ExecutorConfig, Job, Schedule, async_task, builder, enable, stop_requested,
};

#[async_task]
fn fail() -> Result<(), &'static str> {
    Err("out of paper")
}

#[async_task]
async fn announce(text: &str) {
    println!("{text}");
}

fn main() -> anyhow::Result<()> {
    match std::env::args().nth(1).unwrap_or_default().as_str() {
        "not-enabled" => {
            let error = announce("it ran").blocking_join().unwrap_err();
            println!("{}", error.is_not_enabled());
        }
        "default-handler" => {
            let _runtime = enable()?;
            fail();
        }
        "foreign-threads" => {
            let _runtime = enable()?;
            std::thread::spawn(|| announce("from a thread")).join().unwrap().blocking_join()?;
            let other = tokio::runtime::Builder::new_current_thread().build()?;
            other.block_on(async { announce("from another runtime").await })?;
        }
        "early-return" => {
            let runtime = enable()?;
            runtime.executor("tokio").unwrap().spawn(async {
                stop_requested().await;
                announce("drained");
            });
            anyhow::bail!("returning early");
        }
        "stuck" => stuck()?,
        "settings" => {
            tracing_subscriber::fmt().with_ansi(false).with_writer(std::io::stderr).init();
            let runtime = enable()?;
            let stats = runtime.executor("blocking").unwrap().stats();
            println!("{} {} {:?}", stats.core_size, stats.max_size, stats.queue_capacity);
        }
        "local-zone" => {
            let schedule =
                Schedule::cron("@daily")?.zone("local".parse::<async_exec_runtime::Zone>()?);
            let runtime = builder().job(Job::blocking("job", schedule, |_| ())).enable()?;
            println!("{}", runtime.job("job").unwrap().status().next_run().unwrap().time());
        }
        "zone-rules" => {
            tracing_subscriber::fmt().with_writer(std::io::stderr).init();
            let zone: async_exec_runtime::Zone = std::env::var("ZONE")?.parse()?;
            let job = Job::blocking("job", Schedule::cron("0 0 0 1 1 *")?.zone(zone), |_| ());
            let status = builder().job(job).enable()?.jobs()[0].status();
            println!("{} {}", status.next_run().unwrap().time(), status.zone_rules);
        }
        "few-threads" => few_threads()?,
        "serve" => serve()?,
        other => anyhow::bail!("unknown mode `{other}`"),
    }
    Ok(())
}

/// For a process whose address space holds only some of the pool's stacks.
#[tokio::main(flavor = "current_thread")]
async fn few_threads() -> anyhow::Result<()> {
    let pool = ExecutorConfig::thread_pool().core_size(50).stack_size(1 << 30);
    let runtime = builder().executor("blocking", pool).enable()?;
    let (pool, gate) = (runtime.executor("blocking").unwrap(), async_exec_tests::Gate::default());
    let calls = [(); 100].map(|()| gate.clone()).map(|gate| pool.submit(move || gate.wait()));
    let threads = pool.stats().pool_size;
    gate.open();
    let finished = calls.into_iter().filter_map(|call| call.blocking_join().ok()).count();
    println!("{finished} {}", threads < 10);
    Ok(())
}

#[tokio::main]
async fn stuck() -> anyhow::Result<()> {
    let runtime = builder().drain_timeout(Duration::ZERO).enable()?;
    let (started, has_started) = tokio::sync::oneshot::channel();
    runtime.executor("tokio").unwrap().submit(move || {
        started.send(()).unwrap();
        loop {
            std::thread::park();
        }
    });
    has_started.await?;
    println!("{}", runtime.shutdown().await.cancelled.len());
    Ok(())
}

/// A request is in flight when the signal comes, and makes a call afterwards.
#[tokio::main]
async fn serve() -> anyhow::Result<()> {
    let ticker = Job::blocking("ticker", Schedule::fixed_rate(Duration::from_millis(1)), |_| ());
    let runtime = builder().job(ticker).enable()?;
    let (signal, exec) = (runtime.shutdown_signal(), runtime.handle());
    let request = move || async move {
        println!("in flight");
        async_exec_tests::until(|| exec.is_stopping()).await;
        let ticks = exec.job("ticker").unwrap().status().next_run().is_some();
        format!("accepted: {}, ticks: {ticks}", announce("drained").accepted().is_ok())
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?);
    let app = axum::Router::new().route("/", axum::routing::get(request));
    axum::serve(listener, app).with_graceful_shutdown(signal).await?;
    anyhow::ensure!(runtime.shutdown().await.is_clean());
    Ok(())
}
