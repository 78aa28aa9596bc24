//! Durable tasks on one throw-away PostgreSQL, against apalis, graphile_worker, dbos and durare. Name tables, as in
//! `drain`, to run only those.
//!
//! Every trial has a new database. The contenders take turns within a round, and each figure is the
//! median over the rounds. Ratios are taken within a round, since the machine's speed drifts.
#![forbid(unsafe_code)]

mod contenders;
mod steps;
mod trial;

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};
use async_exec_runtime::{Schedule, Zone};
use async_exec_store::sqlx::{self, PgPool, postgres::PgPoolOptions};
use async_exec_store::{Store, Tx};
use async_exec_store_tests::{Bed, Kind};

use crate::contenders::Contender::{
    self, Apalis, AsyncExec, AsyncExecKeyed, AsyncExecUnkept, Graphile, GraphileAhead,
};
use crate::contenders::{BLOCKED_KEY, graphile_call, graphile_client, keyed, our_call};
use crate::steps::{SIGNALS, StepTrial, add_sleepers};
use crate::trial::Trial;

const LATENCY_SAMPLES: usize = 40;
/// Longer than a worker keeps looking after a notification, so that it is idle.
const LATENCY_PAUSE: Duration = Duration::from_millis(200);
/// Time enough to store the schedules and start a replica.
const UNTIL_DUE: Duration = Duration::from_secs(6);

fn rounds() -> usize {
    std::env::var("ROUNDS").ok().and_then(|count| count.parse().ok()).unwrap_or(5)
}

/// A new database, and the command that runs the trial on it.
async fn prepare(trial: Trial) -> Result<(Bed, Command)> {
    let bed = Bed::durable(Kind::Postgres).await;
    let pool = PgPool::connect(&bed.url).await?;
    match trial {
        Trial::Drain { contender, backlog, bytes, sleepers, .. } => {
            contender.migrate(&pool).await?;
            for _ in 0..backlog / 10_000 {
                contender.enqueue_all(&pool, 10_000, bytes).await?;
            }
            if sleepers > 0 {
                bed.execute(add_sleepers(sleepers)).await;
            }
            bed.execute("VACUUM ANALYZE").await;
        }
        Trial::BesideBlocked { waiting } => {
            AsyncExec.migrate(&pool).await?;
            Store::from(pool).enqueue_all((0..=waiting).map(|_| keyed(BLOCKED_KEY))).await?;
            bed.execute("VACUUM ANALYZE").await;
        }
        Trial::IdleSchedules { count } | Trial::DueSchedules { count } => {
            AsyncExec.migrate(&pool).await?;
            let soon = (UNIX_EPOCH.elapsed()? + UNTIL_DUE).as_secs();
            let cron = match trial {
                Trial::DueSchedules { .. } => format!("{} {} * * * *", soon % 60, soon / 60 % 60),
                _ => "0 0 3 1 1 *".to_owned(),
            };
            let schedule = Schedule::cron(&cron)?.zone("Europe/Berlin".parse::<Zone>()?);
            Store::from(pool).schedule("1", schedule, our_call(0, 0)).await?;
            let columns = "revision, schedule, task_name, payload, priority, limit_key, delay, is_paused, due_at, next_tick";
            bed.execute(format!(
                "INSERT INTO async_exec_schedule (name, {columns})
                 SELECT number, {columns} FROM async_exec_schedule, generate_series(2, {count}) number"
            ))
            .await;
            bed.execute("VACUUM ANALYZE").await;
        }
        Trial::IdleSleepers { count } => {
            AsyncExec.migrate(&pool).await?;
            bed.execute(add_sleepers(count)).await;
            bed.execute("VACUUM ANALYZE").await;
        }
        Trial::Steps(_) => AsyncExec.migrate(&pool).await?,
        Trial::Peer(..) => {}
        Trial::Commit { .. } => {
            AsyncExec.migrate(&pool).await?;
            for table in ["orders", "plain"] {
                bed.execute(format!("CREATE TABLE {table} (id BIGSERIAL PRIMARY KEY, note TEXT)"))
                    .await;
            }
        }
        Trial::EnqueueAll { contender, .. } | Trial::Idle { contender } => {
            contender.migrate(&pool).await?
        }
    }
    bed.execute("CHECKPOINT").await;
    let command = command(trial, &bed.url)?;
    Ok((bed, command))
}

fn command(trial: Trial, url: &str) -> Result<Command> {
    let (program, first, second) = match trial {
        Trial::Peer(peer, trial) => {
            (std::env::current_exe()?.with_file_name("step-peers"), peer, trial.to_owned())
        }
        _ => (std::env::current_exe()?, "--trial", serde_json::to_string(&trial)?),
    };
    anyhow::ensure!(program.exists(), "build {program:?} first, as docs/performance.md says");
    let mut command = Command::new(program);
    command.args([first, &second, url]).stderr(Stdio::inherit());
    Ok(command)
}

fn quantile(mut samples: Vec<f64>, share: f64) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[((samples.len() - 1) as f64 * share).round() as usize]
}

/// The median and range of each round's figure over that of the first row.
fn ratio(figures: &[f64], first: &[f64]) -> String {
    let ratios = Vec::from_iter(figures.iter().zip(first).map(|(figure, first)| figure / first));
    let [low, median, high] = [0.0, 0.5, 1.0].map(|share| quantile(ratios.clone(), share));
    format!("{median:.2} ({low:.2}–{high:.2})")
}

async fn compare(title: &str, trials: &[(&str, Trial)]) -> Result<()> {
    compare_in("a second", 0, title, trials).await
}

async fn compare_in(
    unit: &str,
    decimals: usize,
    title: &str,
    trials: &[(&str, Trial)],
) -> Result<()> {
    let mut results = vec![(Vec::new(), Vec::new()); trials.len()];
    for _ in 0..rounds() {
        for (&(name, trial), (rates, memory)) in trials.iter().zip(&mut results) {
            let (bed, mut command) = prepare(trial).await?;
            let output = String::from_utf8(command.output()?.stdout)?;
            let (rate, peak) = output.trim().split_once(' ').context("the trial failed")?;
            eprintln!("{name}: {rate}");
            rates.push(rate.parse()?);
            memory.push(peak.parse()?);
            // Or it would be vacuumed during the next trial.
            bed.execute("DROP SCHEMA IF EXISTS public, apalis, dbos, graphile_worker CASCADE")
                .await;
        }
    }
    println!("\n| {title} | {unit} | over the first | peak MiB |\n|---|---|---|---|");
    for ((name, _), (rates, memory)) in trials.iter().zip(&results) {
        let (rate, peak) = (quantile(rates.clone(), 0.5), quantile(memory.clone(), 0.5));
        println!("| {name} | {rate:.decimals$} | {} | {peak:.0} |", ratio(rates, &results[0].0));
    }
    Ok(())
}

/// Milliseconds from before an enqueue in this process to its start on an idle worker in another.
async fn latencies(way: &str) -> Result<Vec<f64>> {
    let contender = if way == "graphile_worker" { Graphile } else { AsyncExec };
    let (bed, mut command) = prepare(Trial::Idle { contender }).await?;
    let mut worker = command.stdout(Stdio::piped()).spawn()?;
    let mut starts = BufReader::new(worker.stdout.take().context("it is piped")?).lines();
    // An application has run queries of its own, which shows the store that statements can stay prepared.
    let pool = PgPoolOptions::new().after_connect(|connection, _| {
        Box::pin(async { sqlx::query("SELECT 1").execute(connection).await.map(drop) })
    });
    let pool = pool.connect(&bed.url).await?;
    let (store, graphile, mut samples) =
        (Store::from(pool.clone()), graphile_client(&pool), Vec::new());
    for number in 0..=LATENCY_SAMPLES {
        tokio::time::sleep(LATENCY_PAUSE).await;
        let (began, call) = (UNIX_EPOCH.elapsed()?, our_call(number, 0));
        match way {
            "enqueue" => drop(call.enqueue(&store).await?),
            "enqueue_in" => drop(call.enqueue_in(&mut pool.acquire().await?).await?),
            "Tx" => {
                let mut tx = Tx::begin(&pool).await?;
                call.enqueue_in(&mut tx).await?;
                tx.commit().await?;
            }
            _ => {
                let call = graphile_call(number, 0);
                graphile.add_raw_job(&call.identifier, call.payload, call.spec).await?;
            }
        }
        let started: f64 = starts.next().context("the worker has ended")??.parse()?;
        samples.push((started - began.as_micros() as f64) / 1000.0);
    }
    worker.kill()?;
    worker.wait()?;
    // The first includes the worker's start-up.
    Ok(samples.split_off(1))
}

/// Milliseconds from before a signal in one process to the start of the next step in another.
async fn signal_latencies(way: &'static str) -> Result<Vec<f64>> {
    let [listen, send] = match way {
        "async-exec" => [StepTrial::Listen, StepTrial::Send].map(Trial::Steps),
        peer => ["listen", "send"].map(|trial| Trial::Peer(peer, trial)),
    };
    let (bed, mut listen) = prepare(listen).await?;
    let mut listener = listen.stdout(Stdio::piped()).spawn()?;
    let mut starts = BufReader::new(listener.stdout.take().context("it is piped")?).lines();
    starts.next().context("the listener has ended")??;
    let sends = String::from_utf8(command(send, &bed.url)?.output()?.stdout)?;
    let pairs = sends.lines().zip(starts.take(SIGNALS)).skip(1);
    let samples =
        pairs.map(|(sent, started)| Ok((started?.parse::<f64>()? - sent.parse::<f64>()?) / 1000.0));
    let samples = samples.collect();
    listener.kill()?;
    listener.wait()?;
    samples
}

async fn compare_latencies(
    title: &str,
    ways: &[&'static str],
    latencies: impl AsyncFn(&'static str) -> Result<Vec<f64>>,
) -> Result<()> {
    let mut medians = vec![Vec::new(); ways.len()];
    for _ in 0..rounds() {
        for (way, medians) in ways.iter().zip(&mut medians) {
            medians.push(quantile(latencies(way).await?, 0.5));
        }
    }
    println!("\n| {title} | median ms | over the first |\n|---|---|---|");
    for (way, own) in ways.iter().zip(&medians) {
        println!("| {way} | {:.1} | {} |", quantile(own.clone(), 0.5), ratio(own, &medians[0]));
    }
    Ok(())
}

/// Runs the `drain` program, in turns with the one that `BASELINE` names, if any.
async fn compare_databases() -> Result<()> {
    let ours = std::env::current_exe()?.with_file_name("drain");
    let programs = Vec::from_iter(std::env::var_os("BASELINE").into_iter().chain([ours.into()]));
    println!(
        "\n| 50,000 tasks drained | a second | the baseline's | over that |\n|---|---|---|---|"
    );
    for kind in [Kind::Sqlite, Kind::MySql] {
        let mut rates = vec![Vec::new(); programs.len()];
        for _ in 0..rounds() {
            for (program, rates) in programs.iter().zip(&mut rates) {
                let bed = Bed::durable(kind).await;
                let output = Command::new(program)
                    .args([&bed.url, "50000"])
                    .stderr(Stdio::inherit())
                    .output();
                let output = output.with_context(|| format!("build {program:?} first"))?;
                rates.push(String::from_utf8(output.stdout)?.trim().parse::<f64>()?);
            }
        }
        let (own, first) = (&rates[rates.len() - 1], &rates[0]);
        let [rate, baseline] = [own, first].map(|rates| quantile(rates.clone(), 0.5));
        println!("| {kind:?} | {rate:.0} | {baseline:.0} | {} |", ratio(own, first));
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    if let [flag, trial, url] = &arguments[..]
        && flag == "--trial"
    {
        return serde_json::from_str::<Trial>(trial)?.run(url).await;
    }
    let is_wanted =
        |table: &str| arguments.is_empty() || arguments.iter().any(|name| name == table);
    let drain_of = |contender, backlog: usize, bytes, has_old_transaction| Trial::Drain {
        contender,
        backlog,
        count: backlog.min(100_000),
        bytes,
        has_old_transaction,
        sleepers: 0,
    };
    let drain = |contender| drain_of(contender, 100_000, 0, false);
    if is_wanted("drain") {
        let trials = [
            ("graphile_worker, claiming 500 ahead", drain(GraphileAhead)),
            ("async-exec", drain(AsyncExec)),
            ("async-exec, with `retention = \"0s\"`", drain(AsyncExecUnkept)),
            ("apalis, 10,000 of one name", drain_of(Apalis, 10_000, 0, false)),
        ];
        compare("100,000 tasks drained", &trials).await?;
    }
    if is_wanted("large") {
        let [theirs, ours] =
            [GraphileAhead, AsyncExec].map(|contender| drain_of(contender, 100_000, 1000, false));
        compare(
            "100,000 tasks of 1 KB drained",
            &[("graphile_worker", theirs), ("async-exec", ours)],
        )
        .await?;
    }
    if is_wanted("hindered") {
        let trials = [
            ("async-exec", drain(AsyncExec)),
            ("with an old transaction open", drain_of(AsyncExec, 100_000, 0, true)),
            ("of a backlog of a million", drain_of(AsyncExec, 1_000_000, 0, false)),
            ("1,000 keys with `cluster_limit = 1`", drain(AsyncExecKeyed)),
        ];
        compare("100,000 tasks drained", &trials).await?;
    }
    if is_wanted("databases") {
        compare_databases().await?;
    }
    if is_wanted("blocked") {
        let [few, many] = [1000, 1_000_000].map(|waiting| Trial::BesideBlocked { waiting });
        let trials = [("with a thousand waiting", few), ("with a million waiting", many)];
        compare("tasks one by one, beside a key at its limit", &trials).await?;
    }
    if is_wanted("commit") {
        let [plain, task] = [false, true].map(|with_task| Trial::Commit { with_task });
        compare("32 clients commit an order", &[("and a plain row", plain), ("and a task", task)])
            .await?;
    }
    if is_wanted("bulk") {
        let bulk = |contender: Contender| Trial::EnqueueAll { contender, count: 100_000 };
        let trials =
            [("enqueue_all", bulk(AsyncExec)), ("graphile_worker's add_raw_jobs", bulk(Graphile))];
        compare("100,000 tasks enqueued", &trials).await?;
    }
    if is_wanted("schedules") {
        let [few, many] = [10, 100_000].map(|count| Trial::IdleSchedules { count });
        compare_in(
            "CPU ms in 10 s",
            0,
            "an idle replica and its server connections",
            &[("with ten stored schedules", few), ("with 100,000", many)],
        )
        .await?;
        compare_in(
            "seconds",
            1,
            "stored schedules that come due together",
            &[("10,000", Trial::DueSchedules { count: 10_000 })],
        )
        .await?;
    }
    if is_wanted("latency") {
        let ways = ["graphile_worker", "enqueue", "enqueue_in", "Tx"];
        compare_latencies("enqueue to start", &ways, latencies).await?;
    }
    if is_wanted("steps") {
        let [dbos, durare] = ["dbos", "durare"].map(|peer| (peer, Trial::Peer(peer, "tens")));
        let ours = ("async-exec", Trial::Steps(StepTrial::Tens));
        compare("steps of 10,000 tasks with ten each", &[dbos, durare, ours]).await?;
    }
    if is_wanted("signals") {
        compare_latencies(
            "signal to next step",
            &["dbos", "durare", "async-exec"],
            signal_latencies,
        )
        .await?;
    }
    if is_wanted("long") {
        let [short, long] = [1000, 10_000].map(|steps| Trial::Steps(StepTrial::Long { steps }));
        compare("steps of one task", &[("1,000", short), ("10,000", long)]).await?;
    }
    if is_wanted("children") {
        let [few, many] =
            [10_000, 100_000].map(|children| Trial::Steps(StepTrial::All { children }));
        let trials = [
            ("a plain drain", drain(AsyncExec)),
            ("`all` over 10,000", few),
            ("`all` over 100,000", many),
        ];
        compare("tasks", &trials).await?;
    }
    if is_wanted("sleepers") {
        let (none, mut beside) = (drain(AsyncExec), drain(AsyncExec));
        if let Trial::Drain { sleepers, .. } = &mut beside {
            *sleepers = 1_000_000;
        }
        compare(
            "100,000 tasks drained",
            &[("alone", none), ("beside a million that sleep", beside)],
        )
        .await?;
        let [none, many] = [0, 1_000_000].map(|count| Trial::IdleSleepers { count });
        let trials = [("with no task", none), ("with a million that sleep", many)];
        compare_in("CPU ms in 10 s", 0, "an idle replica and its server connections", &trials)
            .await?;
    }
    Ok(())
}
