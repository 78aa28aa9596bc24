//! The ways in beside `enqueue`: a batch, a statement and a plain `INSERT`.

use std::time::{Duration, SystemTime};

use async_exec_runtime::chrono::{DateTime, Utc};
use async_exec_store::{Dialect, DurableCall, Store, TaskQuery, TaskRecord, TaskState};
use async_exec_store_tests::{Bed, Kind, with_pool};

use crate::leases::HOUR;
use crate::probe::{Probe, gated, say};

conformance!(tasks:
    a_batch_returns_the_id_of_each_call,
    a_batch_with_a_bad_call_stores_nothing,
    tasks_are_listed_in_pages_by_name_and_state,
);
conformance!(sql:
    a_batch_that_the_database_refuses_half_way_stores_nothing,
    a_statement_carries_any_text_and_the_options_of_its_call,
    a_plain_row_takes_its_turn,
);

async fn all_tasks(store: &Store) -> Vec<TaskRecord> {
    let mut tasks = Vec::<TaskRecord>::new();
    loop {
        let page = TaskQuery::default().after(tasks.last().map_or(0, |task| task.id)).limit(1000);
        match store.list_tasks(page).await.unwrap() {
            page if page.is_empty() => return tasks,
            page => tasks.extend(page),
        }
    }
}

fn text(task: &TaskRecord) -> String {
    task.argument("text").unwrap()
}

async fn a_batch_returns_the_id_of_each_call(kind: Kind) {
    let bed = Bed::new(kind).await;
    let store = bed.store().await;
    let earlier = say("key 0").dedup_key("'0' 🦀").enqueue(&store).await.unwrap();
    let large = "x".repeat(1_000_000);
    // Every third has a key, which another one has too. Some are too large to go together.
    let text_of = |number: usize| match number {
        _ if number.is_multiple_of(3) => format!("key {}", number % 6000),
        100..130 => format!("{number} {large}"),
        _ => number.to_string(),
    };
    let call = |number: usize| match number % 3 {
        0 => say(&text_of(number)).dedup_key(format!("'{}' 🦀", number % 6000)),
        1 => gated(&text_of(number)).delay(HOUR),
        _ => say(&text_of(number)),
    };
    let ids = store.enqueue_all((0..12_000).map(call)).await.unwrap();
    let tasks = all_tasks(&store).await;
    assert_eq!((ids.len(), ids[0], tasks.len()), (12_000, earlier, 10_000));
    for (number, id) in ids.into_iter().enumerate() {
        let task = &tasks[tasks.binary_search_by_key(&id, |task| task.id).unwrap()];
        assert!(text(task) == text_of(number), "call {number}");
    }
    assert_eq!(store.backlog().await.unwrap().delayed, 4000);
    assert_eq!(store.enqueue_all(None::<async_exec_store::DurableCall>).await.unwrap(), [0; 0]);
}

async fn a_batch_with_a_bad_call_stores_nothing(kind: Kind) {
    let bed = Bed::new(kind).await;
    let error =
        bed.store().await.enqueue_all([say(""), say("").dedup_key("\0")]).await.unwrap_err();
    assert!(error.to_string().starts_with("call 1: durable task `say`"), "{error}");
    assert_eq!(bed.count("1 = 1").await, 0);
}

async fn a_batch_that_the_database_refuses_half_way_stores_nothing(kind: Kind) {
    let bed = Bed::new(kind).await;
    bed.execute(match kind {
        Kind::Sqlite => {
            "CREATE TRIGGER refuse BEFORE INSERT ON async_exec_task WHEN NEW.name = 'gated' \
             BEGIN SELECT RAISE(ABORT, 'no'); END"
        }
        _ => "ALTER TABLE async_exec_task ADD CHECK (name <> 'gated')",
    })
    .await;
    let store = bed.store().await;
    store.enqueue_all((0..6000).map(|_| say("")).chain([gated("")])).await.unwrap_err();
    say("").enqueue(&store).await.unwrap();
    assert_eq!(bed.count("1 = 1").await, 1);
}

async fn tasks_are_listed_in_pages_by_name_and_state(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let calls =
        [say("done"), gated("running"), say("later").delay(HOUR), gated("last").delay(HOUR)];
    let ids = store.enqueue_all(calls).await.unwrap();
    let _runtime = probe.enable(&store);
    bed.until_count("state IN ('done', 'running')", 2).await;
    bed.until_count("state = 'done'", 1).await;
    let texts =
        async |query| Vec::from_iter(store.list_tasks(query).await.unwrap().iter().map(text));
    let all = TaskQuery::default;
    assert_eq!(texts(all().name("say")).await, ["done", "later"]);
    assert_eq!(texts(all().state(TaskState::Running)).await, ["running"]);
    assert_eq!(texts(all().state(TaskState::Ready).name("gated")).await, ["last"]);
    assert_eq!(texts(all().after(ids[0]).limit(2)).await, ["running", "later"]);
    assert_eq!(texts(all().name("' OR 1 = 1 --")).await, [""; 0]);
    assert!(store.list_tasks(all().limit(1001)).await.unwrap_err().to_string().contains("1000"));
    let done = store.list_tasks(all()).await.unwrap().remove(0);
    assert!(
        done.ended_at.is_some() && done.due_at.is_none() && done.argument::<u8>("text").is_err()
    );
    probe.let_through(1);
}

async fn a_statement_carries_any_text_and_the_options_of_its_call(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let (store, now) = (bed.store().await, DateTime::<Utc>::from(SystemTime::now()));
    let dialect = match kind {
        Kind::Postgres => Dialect::Postgres,
        Kind::MySql => Dialect::MySql,
        _ => Dialect::Sqlite,
    };
    let run = async |call: DurableCall| {
        let statement = call.statement(dialect).unwrap();
        with_pool!(bed, 1, |pool| {
            let query = sqlx::query(statement.sql()).bind(statement.parameter());
            let mut tx = pool.begin().await.unwrap();
            let stored = query.execute(&mut *tx).await.unwrap().rows_affected();
            tx.commit().await.unwrap();
            stored
        })
    };
    let odd = "'); DROP TABLE async_exec_task; -- $1 ? \\ \0 \" \n 🦀";
    let largest = "é".repeat(((1 << 20) - 11) / 2);
    for call in [
        say(odd).run_at(DateTime::<Utc>::MIN_UTC),
        say(&largest),
        say("").delay(HOUR),
        say("").run_at(now + HOUR * 2),
    ] {
        assert_eq!(run(call).await, 1);
    }
    let hours = all_tasks(&store)
        .await
        .into_iter()
        .map(|task| ((task.due_at.unwrap() - now).num_minutes() + 30) / 60);
    assert_eq!(Vec::from_iter(hours), [0, 0, 1, 2]);
    assert_eq!(all_tasks(&store).await[1].arguments.len(), r#"{"text":""}"#.len() + largest.len());

    let keyed = || say("").dedup_key("'🦀'").delay(Duration::MAX);
    let counts = [run(keyed()).await, run(keyed()).await];
    assert!(counts == [1, 0] || kind == Kind::MySql, "{counts:?}");
    keyed().enqueue(&store).await.unwrap();
    assert_eq!(bed.count("1 = 1").await, 5);
    let _runtime = probe.enable(&store.concurrency(1));
    assert_eq!(probe.next().await, odd);
    assert!(probe.next().await == largest);
}

async fn a_plain_row_takes_its_turn(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await.concurrency(1);
    say("first").enqueue(&store).await.unwrap();
    bed.execute(
        r#"INSERT INTO async_exec_task (name, payload) VALUES ('say', '{"text": "second"}')"#,
    )
    .await;
    say("third").enqueue(&store).await.unwrap();
    assert!(store.backlog().await.unwrap().oldest_ready < HOUR);
    let _runtime = probe.enable(&store);
    assert_eq!(
        [probe.next().await, probe.next().await, probe.next().await],
        ["first", "second", "third"]
    );
}

#[cfg(feature = "servers")]
#[tokio::test(flavor = "multi_thread")]
async fn postgres_wakes_a_worker_for_a_commit_that_kept_quiet() {
    let (bed, probe) = (Bed::new(Kind::Postgres).await, Probe::new());
    let _runtime = probe.enable(&bed.store().await.poll_interval(HOUR).lease(HOUR));
    let listens = "SELECT COUNT(*) FROM pg_stat_activity \
                   WHERE datname = current_database() AND query LIKE 'LISTEN%'";
    async_exec_store_tests::until("the listener", async || bed.numbers(listens).await != [0]).await;
    let insert = |name| {
        format!(
            r#"INSERT INTO async_exec_task (name, payload) VALUES ('{name}', '{{"text": "{name}"}}')"#
        )
    };
    for done in 1..=3 {
        // Its trigger has run, as in a commit that is under way, and the other must not wait for it.
        let mut first = bed.connection().await;
        let begin = format!("BEGIN; {}; SET CONSTRAINTS ALL IMMEDIATE", insert("elsewhere"));
        sqlx::raw_sql(sqlx::AssertSqlSafe(begin)).execute(&mut first).await.unwrap();
        bed.execute(insert("say")).await;
        sqlx::raw_sql("COMMIT").execute(&mut first).await.unwrap();
        bed.until_count("state = 'done'", done).await;
    }
}
