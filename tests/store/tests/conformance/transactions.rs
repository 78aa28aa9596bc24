//! The outbox, and calls after a commit.

use async_exec_store::{Outbox, Store, Tx};
use async_exec_store_tests::{Bed, Kind, with_pool};

use crate::probe::{Probe, say};

conformance!(sql:
    a_task_runs_only_if_its_transaction_commits,
    a_batch_is_stored_whole_with_its_transaction_or_not_at_all,
    deferred_calls_follow_only_a_commit,
    a_refused_or_duplicate_call_leaves_the_transaction_usable,
    an_enqueue_commits_though_the_pool_was_left_inside_a_transaction,
    a_transaction_that_reads_first_can_enqueue_beside_a_worker,
);
conformance!(tasks: an_argument_too_deep_to_read_back_is_refused);

async fn a_task_runs_only_if_its_transaction_commits(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    with_pool!(bed, 1, |pool| {
        let _runtime = probe.enable(&Store::from(pool.clone()));
        // Spawned, since a web handler needs the future to be `Send`.
        let handler = tokio::spawn(async move {
            let mut tx = pool.begin().await.unwrap();
            say("rolled back").enqueue_in(&mut tx).await.unwrap();
            tx.rollback().await.unwrap();
            let mut tx = Tx::begin(&pool).await.unwrap();
            say("dropped").enqueue_in(&mut tx).await.unwrap();
            drop(tx);
            let mut tx = pool.begin().await.unwrap();
            say("one").enqueue_in(&mut tx).await.unwrap();
            say("two").enqueue_in(&mut *tx).await.unwrap();
            tx.commit().await.unwrap();
        });
        handler.await.unwrap();
        bed.until_count("state = 'done'", 2).await;
    });
    let mut ran = probe.rest().await;
    ran.sort();
    assert_eq!((ran, bed.count("1 = 1").await), (vec!["one".to_owned(), "two".to_owned()], 2));
}

async fn a_batch_is_stored_whole_with_its_transaction_or_not_at_all(kind: Kind) {
    let bed = Bed::new(kind).await;
    let store = bed.store().await;
    // Every third has a key, and each key comes twice. Together they take several statements.
    let text = |number: usize| format!("{number} {}", "x".repeat(1000));
    let call = |number: usize| match number % 3 {
        0 => say(&text(number)).dedup_key((number % 1500).to_string()),
        _ => say(&text(number)),
    };
    let ids = with_pool!(bed, 1, |pool| {
        let mut tx = pool.begin().await.unwrap();
        assert_eq!(tx.enqueue_all((0..9).map(call)).await.unwrap().len(), 9);
        tx.rollback().await.unwrap();
        let mut tx = Tx::begin(&pool).await.unwrap();
        let refused = tx.enqueue_all([call(1), say("").priority(1001)]).await.unwrap_err();
        assert!(refused.is_refused() && refused.to_string().starts_with("call 1"), "{refused}");
        let ids = tx.enqueue_all((0..3000).map(call)).await.unwrap();
        assert_eq!(bed.count("true").await, 0);
        tx.commit().await.unwrap();
        ids
    });
    assert_eq!(bed.count("true").await, 2500);
    for (number, first) in [(0, 0), (1, 1), (1497, 1497), (1500, 0), (2997, 1497), (2999, 2999)] {
        let task = store.task(ids[number]).await.unwrap().unwrap();
        assert_eq!(task.argument::<String>("text").unwrap(), text(first));
    }
}

async fn deferred_calls_follow_only_a_commit(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    bed.execute("CREATE TABLE orders (id BIGINT PRIMARY KEY)").await;
    with_pool!(bed, 1, |pool| {
        let begin = async |text: &'static str| {
            let (mut tx, probe) = (Tx::begin(&pool).await.unwrap(), probe.clone());
            sqlx::query("INSERT INTO orders VALUES (1)").execute(&mut *tx).await.unwrap();
            tx.after_commit(move || probe.say(text));
            tx
        };
        begin("rolled back").await.rollback().await.unwrap();
        drop(begin("dropped").await);

        let mut tx = begin("ended by the database").await;
        let spoiler = match kind {
            Kind::Postgres => "INSERT INTO orders VALUES (1)",
            Kind::MySql => "ROLLBACK",
            _ => "INSERT OR ROLLBACK INTO orders VALUES (1)",
        };
        let _ = sqlx::raw_sql(spoiler).execute(&mut *tx).await;
        tx.commit().await.unwrap_err();

        let (mut tx, last) = (begin("committed").await, probe.clone());
        tx.after_commit(|| panic!("on purpose"));
        tx.after_commit(move || last.say("after the panic"));
        assert!(probe.rest().await.is_empty());
        tx.commit().await.unwrap();
    });
    assert_eq!(probe.rest().await, ["committed", "after the panic"]);
    assert_eq!(bed.numbers("SELECT id FROM orders").await, [1]);
}

async fn a_refused_or_duplicate_call_leaves_the_transaction_usable(kind: Kind) {
    let bed = Bed::new(kind).await;
    with_pool!(bed, 1, |pool| {
        let mut tx = Tx::begin(&pool).await.unwrap();
        let id = say("").dedup_key("key").enqueue_in(&mut tx).await.unwrap();
        assert_eq!(say("").dedup_key("key").enqueue_in(&mut tx).await.unwrap(), id);
        say(&"x".repeat(1 << 20)).enqueue_in(&mut tx).await.unwrap_err();
        tx.commit().await.unwrap();
    });
    assert_eq!(bed.count("1 = 1").await, 1);
}

async fn an_enqueue_commits_though_the_pool_was_left_inside_a_transaction(kind: Kind) {
    let bed = Bed::new(kind).await;
    with_pool!(bed, 1, |pool| {
        // As a request does that is dropped inside `pool.begin()`.
        sqlx::raw_sql("BEGIN").execute(&pool).await.unwrap();
        let store = Store::from(pool.clone());
        for stored in 1..=2 {
            say("").dedup_key(stored.to_string()).enqueue(&store).await.unwrap();
            assert_eq!(bed.count("1 = 1").await, stored);
        }
    });
}

#[async_exec_store::durable_task]
async fn nested(value: serde_json::Value, probe: async_exec_runtime::Inject<Probe>) {
    probe.say(value.to_string().matches('[').count());
}

async fn an_argument_too_deep_to_read_back_is_refused(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let of_depth =
        |depth| (0..depth).fold("{\"".into(), |inner, _| serde_json::Value::Array(vec![inner]));
    for depth in [200, 128] {
        let error = nested(of_depth(depth)).enqueue(&store).await.unwrap_err().to_string();
        assert!(error.contains("deep"), "{error}");
    }
    nested(of_depth(126)).enqueue(&store).await.unwrap();
    let _runtime = probe.enable(&store);
    assert_eq!(probe.next().await, "126");
}

async fn a_transaction_that_reads_first_can_enqueue_beside_a_worker(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    bed.execute("CREATE TABLE orders (id BIGINT PRIMARY KEY)").await;
    let _runtime = probe.enable(&bed.store().await);
    with_pool!(bed, 1, |pool| {
        for _ in 0..100 {
            let mut tx = Tx::begin(&pool).await.unwrap();
            sqlx::raw_sql("SELECT COUNT(*) FROM orders").execute(&mut *tx).await.unwrap();
            say("").enqueue_in(&mut tx).await.unwrap();
            tx.commit().await.unwrap();
        }
    });
    bed.until_count("state = 'done'", 100).await;
}

#[cfg(feature = "servers")]
mod on_servers {
    use std::time::Duration;

    use super::*;
    use crate::probe::gated;

    const HOUR: Duration = Duration::from_secs(3600);

    #[async_exec_store::durable_task]
    async fn notified(probe: async_exec_runtime::Inject<Probe>) {
        probe.say("notified");
    }

    conformance!(sql_servers: an_open_transaction_on_the_last_connection_holds_up_no_other_task);

    async fn an_open_transaction_on_the_last_connection_holds_up_no_other_task(kind: Kind) {
        let (bed, probe) = (Bed::new(kind).await, Probe::new());
        let other = bed.store().await;
        gated("keyed").dedup_key("key").enqueue(&other).await.unwrap();
        with_pool!(bed, 1, |pool| {
            let mut tx = pool.begin().await.unwrap();
            say("uncommitted").enqueue_in(&mut tx).await.unwrap();
            gated("duplicate").dedup_key("key").enqueue_in(&mut tx).await.unwrap();
            let store = Store::from(pool.clone()).retention(Duration::ZERO);
            let _runtime = probe.enable(&store);
            assert_eq!(probe.next().await, "keyed");
            probe.let_through(1);
            for _ in 0..2 {
                let id = say("passes").enqueue(&other).await.unwrap();
                assert_eq!(probe.next().await, "passes");
                bed.until_count(&format!("id = {id}"), 0).await;
            }
            tx.commit().await.unwrap();
            assert_eq!(probe.next().await, "uncommitted");
        });
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn postgres_wakes_a_worker_that_never_polls_even_after_losing_its_connections() {
        let (bed, probe) = (Bed::new(Kind::Postgres).await, Probe::new());
        let _runtime = probe.enable(&bed.store().await.poll_interval(HOUR).lease(HOUR));
        for round in 1..=6 {
            with_pool!(bed, 1, |pool| {
                notified().enqueue_in(&mut pool.acquire().await.unwrap()).await.unwrap()
            });
            assert_eq!(probe.next().await, "notified");
            bed.until_count("state = 'done'", round).await;
            if round == 3 {
                let others = "FROM pg_stat_activity WHERE datname = current_database() \
                              AND pid <> pg_backend_pid()";
                bed.numbers(format!("SELECT COUNT(pg_terminate_backend(pid)) {others}")).await;
            }
        }
    }
}
