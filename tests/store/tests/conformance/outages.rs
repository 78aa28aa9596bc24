//! Jobs while their store is away, on a virtual clock.

use std::time::Duration;

use async_exec_runtime::chrono::{DateTime, Utc};
use async_exec_runtime::{Job, JobContext, Misfire, Schedule, SkipReason, TestKit, builder};
use async_exec_store::Store;
use async_exec_store_tests::{Bed, InstantLocks, Kind, on_paused_clock};

use crate::probe::Probe;

conformance!(all:
    a_tick_in_an_outage_is_a_missed_one,
    a_tick_whose_grant_was_lost_still_runs_once,
    a_pause_holds_through_an_outage,
);

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

fn each_minute(misfire: Misfire, probe: &Probe) -> Job {
    let probe = probe.clone();
    let body = move |run: JobContext| {
        probe.say(run.tick().format("%-M"));
        std::future::ready(())
    };
    Job::new("job", Schedule::cron("0 * * * * *").unwrap().misfire(misfire), body)
}

/// A tenth of a second before the first tick.
fn start(store: &InstantLocks, job: Job, reports: &Probe) -> TestKit {
    let (now, reports) = ("2020-01-01T00:00:59.9Z".parse::<DateTime<Utc>>(), reports.clone());
    let builder = builder().with(store.clone()).job(job);
    TestKit::start(builder.on_error(move |failure| reports.say(failure)), now.unwrap()).unwrap()
}

async fn a_tick_in_an_outage_is_a_missed_one(kind: Kind) {
    for (misfire, outage, ticks) in [
        (Misfire::RunOnce, SECOND / 5, &["1"][..]),
        (Misfire::Skip, SECOND / 5, &["1"]),
        (Misfire::RunOnce, SECOND * 150, &["3"]),
        (Misfire::CatchUp, SECOND * 150, &["1", "2", "3"]),
        (Misfire::Skip, SECOND * 150, &["3"]),
    ] {
        let bed = Bed::new(kind).await;
        on_paused_clock(bed.store().await, async move |store| {
            let (probe, reports) = (Probe::new(), Probe::new());
            let kit = start(&store, each_minute(misfire, &probe).lock("job"), &reports);
            kit.advance(SECOND / 20).await;
            store.set_away(true);
            kit.advance(outage).await;
            assert_eq!(probe.rest().await, [""; 0]);
            store.set_away(false);
            kit.advance(SECOND * 5).await;
            assert_eq!(probe.rest().await, ticks, "{misfire:?} after {outage:?}");
            let status = kit.job("job").unwrap().status();
            let due = outage.as_secs() / 60 + 1;
            assert_eq!(status.runs + status.skipped(SkipReason::Misfire), due, "{status:?}");
            assert_eq!(reports.rest().await.len(), 1);
        })
        .await;
    }
}

async fn a_tick_whose_grant_was_lost_still_runs_once(kind: Kind) {
    let bed = Bed::new(kind).await;
    on_paused_clock(bed.store().await, async |store| {
        let probe = Probe::new();
        store.leave_at_the_next_grant();
        let kit = start(&store, each_minute(Misfire::RunOnce, &probe).lock("job"), &Probe::new());
        kit.advance(SECOND * 10).await;
        store.set_away(false);
        kit.advance(SECOND * 10).await;
        assert_eq!(probe.rest().await, ["1"]);
    })
    .await;
}

async fn a_pause_holds_through_an_outage(kind: Kind) {
    let bed = Bed::new(kind).await;
    on_paused_clock(bed.store().await, async |store| {
        let probe = Probe::new();
        store.store(async |store| store.pause_job("job").await.unwrap());
        store.set_away(true);
        let kit = start(&store, each_minute(Misfire::RunOnce, &probe), &Probe::new());
        kit.advance(MINUTE * 3).await;
        store.set_away(false);
        kit.advance(SECOND * 10).await;
        assert_eq!(probe.rest().await, [""; 0], "it began in the outage");
        assert!(kit.job("job").unwrap().status().paused);
        kit.shutdown().await;

        store.store(async |store| store.resume_job("job").await.unwrap());
        let kit = start(&store, each_minute(Misfire::RunOnce, &probe).lock("job"), &Probe::new());
        kit.advance(SECOND / 20).await;
        store.set_away(true);
        kit.advance(SECOND * 10).await;
        store.store(async |store| store.pause_job("job").await.unwrap());
        store.set_away(false);
        kit.advance(SECOND * 10).await;
        assert_eq!(probe.rest().await, [""; 0], "it was paused in the outage");
        assert_eq!(kit.job("job").unwrap().status().skipped(SkipReason::Paused), 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_pause_that_comes_while_a_tick_waits_for_its_lock_skips_it_as_paused() {
    let (store, probe) = (Store::in_memory(), Probe::new());
    let holder = Job::new("holder", Schedule::once_after(SECOND), |_| std::future::pending::<()>());
    let jobs =
        builder().job(holder.lock("job")).job(each_minute(Misfire::RunOnce, &probe).lock("job"));
    let kit = crate::kit::start(jobs.state(probe).with(store.clone().concurrency(0)));
    kit.advance(MINUTE + SECOND * 5).await;
    store.pause_job("job").await.unwrap();
    kit.advance(SECOND * 5).await;
    let skips = kit.job("job").unwrap().status().skips;
    assert_eq!(Vec::from_iter(skips), [(SkipReason::Paused, 1)]);
}

#[cfg(feature = "servers")]
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_key_prefix_from_the_settings_reaches_every_clone_on_redis() {
    let bed = Bed::new(Kind::Redis).await;
    let store = bed.store().await;
    let builder =
        builder().with(store.clone()).property("task.store.redis-key-prefix", "shop:prod");
    let runtime = builder.enable().unwrap();
    store.pause_job("job").await.unwrap();
    let configured = runtime.store().unwrap().downcast_ref::<Store>().unwrap().clone();
    assert_eq!(configured.paused_jobs().await.unwrap(), ["job"]);
}

#[async_exec_store::durable_task]
async fn tell_replica(store: async_exec_runtime::Inject<Store>) -> String {
    store.this_replica().to_owned()
}

#[tokio::test]
async fn an_injected_store_has_the_settings() {
    let store = Store::in_memory();
    let builder = Probe::new().builder(&store).property("task.store.replica-name", "blue");
    let _runtime = builder.enable().unwrap();
    assert_eq!(tell_replica().submit(&store).await.unwrap().await.unwrap(), "blue");
}

#[tokio::test(start_paused = true)]
async fn a_stored_schedule_logs_and_counts_the_ticks_that_it_skips() {
    let (store, probe, log) = (Store::in_memory(), Probe::new(), Probe::new());
    let _hearing = log.hear_warnings();
    let kit = crate::kit::start(probe.builder(&store));
    let minutely = Schedule::cron("0 * * * * *").unwrap();
    store.schedule("slow", minutely, crate::probe::gated("began")).await.unwrap();
    kit.advance(MINUTE * 3 + SECOND).await;
    let lines = log.rest().await.concat();
    assert!(lines.contains("`slow`") && lines.contains("overlap"), "{lines}");
    let skips = store.stored_schedule("slow").await.unwrap().unwrap().skips;
    assert_eq!(Vec::from_iter(skips), [(SkipReason::Overlap, 2)]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_sqlite_file_that_is_deleted_or_read_only_is_not_writable() {
    let bed = Bed::new(Kind::Sqlite).await;
    let (store, path) =
        (bed.store().await, &bed.url["sqlite://".len()..bed.url.find('?').unwrap()]);
    store.pause_job("first").await.unwrap();
    let writable = std::fs::metadata(path).unwrap().permissions();
    std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o444)).unwrap();
    assert!(store.check_writable().await.unwrap_err().to_string().contains("read-only"));
    std::fs::set_permissions(path, writable).unwrap();
    store.check_writable().await.unwrap();

    std::fs::remove_file(path).unwrap();
    for refused in [store.pause_job("second").await, store.check_writable().await] {
        assert!(refused.unwrap_err().to_string().contains("deleted"));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_store_whose_writes_keep_failing_is_not_writable() {
    let (bed, probe) = (Bed::new(Kind::Sqlite).await, Probe::new());
    let store = bed.store().await;
    let _runtime = probe.enable(&store);
    bed.execute("CREATE TRIGGER full BEFORE INSERT ON async_exec_ended BEGIN SELECT RAISE(FAIL, 'disk full'); END").await;
    crate::probe::say("ran").enqueue(&store).await.unwrap();
    let says_so = async || {
        store.check_writable().await.is_err_and(|why| why.to_string().contains("disk full"))
    };
    async_exec_store_tests::until("the fault", says_so).await;
    bed.execute("DROP TRIGGER full").await;
    async_exec_store_tests::until("its end", async || store.check_writable().await.is_ok()).await;
}

#[cfg(feature = "servers")]
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_dropped_enqueue_in_leaves_a_mysql_connection_usable_or_closed() {
    use async_exec_store::sqlx::{self, Connection};

    let bed = Bed::new(Kind::MySql).await;
    let relay = async_exec_store_tests::Relay::to(&bed.url).await;
    relay.set_latency(Duration::from_millis(4));
    for (polls, shape) in (1..8).flat_map(|polls| (0..3).map(move |shape| (polls, shape))) {
        let mut connection = sqlx::MySqlConnection::connect(&relay.url).await.unwrap();
        let mut tx = connection.begin().await.unwrap();
        let call = || crate::probe::say("dropped");
        let calls =
            [vec![call()], vec![call().dedup_key(polls.to_string())], vec![call(), call(), call()]];
        let (mut left, calls) = (polls, calls.into_iter().nth(shape).unwrap());
        let mut enqueue = async_exec_store::Outbox::enqueue_all(&mut tx, calls);
        std::future::poll_fn(|cx| {
            left -= 1;
            let polled = enqueue.as_mut().poll(cx).map(drop);
            if left == 0 { std::task::Poll::Ready(()) } else { polled }
        })
        .await;
        drop(enqueue);
        let next = sqlx::query_scalar::<_, i64>("SELECT 41 + ?").bind(1).fetch_one(&mut *tx);
        match async_exec_store_tests::soon("the next query", next).await {
            Ok(answer) => assert_eq!(answer, 42),
            Err(_) => assert!(async_exec_store_tests::soon("a commit", tx.commit()).await.is_err()),
        }
    }
}

#[cfg(feature = "servers")]
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_lock_whose_commit_lands_after_the_request_gave_up_is_released_on_postgres() {
    use async_exec_runtime::spi::{Backend, Turn};

    use crate::leases::{request, runs};

    let bed = Bed::alone(Kind::Postgres).await;
    let store = bed.store().await;
    assert!(runs(&store, &request(Turn::Unscheduled)).await);
    // Commits wait for a standby that is not there.
    let set_standby = async |name: &str| {
        bed.execute(format!("ALTER SYSTEM SET synchronous_standby_names = '{name}'")).await;
        bed.execute("SELECT pg_reload_conf()").await;
    };
    set_standby("absent").await;
    let commits_hang = async || {
        let mut other = bed.connection().await;
        let commit =
            sqlx::raw_sql("UPDATE async_exec_schema SET version = version").execute(&mut other);
        drop(tokio::time::timeout(SECOND / 10, commit).await);
        bed.numbers("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'").await[0]
            > 0
    };
    async_exec_store_tests::until("commits to hang", commits_hang).await;
    assert!(store.locks().acquire(&request(Turn::Unscheduled)).await.is_err());
    set_standby("").await;
    let is_free = async || runs(&store, &request(Turn::Unscheduled)).await;
    async_exec_store_tests::until("the lock to be free", is_free).await;
}
