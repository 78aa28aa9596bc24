//! Stores of formats 1 and 2, from frozen fixtures. `fixtures/format-2/README.md` lists its cases.

use std::time::Duration;

use async_exec_runtime::spi::{Backend, LockRequest, Turn};
use async_exec_store::{RunOutcome, Store, TaskQuery, TaskRecord, TaskState};
use async_exec_store_tests::{Bed, Kind};
use sqlx::{AssertSqlSafe, Connection};

use crate::leases::{history, request, runs};
use crate::limits::hourly;
use crate::probe::{Probe, say};

conformance!(sql:
    format_1_opens,
    every_task_of_format_2_is_kept,
    the_tasks_of_format_2_go_on,
    a_migrated_catalogue_equals_a_fresh_one,
    a_migration_that_is_killed_at_any_statement_can_be_run_again,
    an_older_format_is_refused_until_it_is_migrated,
);
conformance!(databases: the_locks_and_history_of_format_2_are_kept);

const NASTY: &str = "it's \"bad\"\nC:\\new\\table 🦀";

/// A file of the package's, in which `*` stands for the database.
fn file(kind: Kind, path: &str) -> String {
    let database = format!("{kind:?}").to_lowercase();
    let path = format!("{}/{}", env!("CARGO_MANIFEST_DIR"), path.replace('*', &database));
    std::fs::read_to_string(path).unwrap()
}

fn migration(kind: Kind, name: &str) -> String {
    file(kind, &format!("../../async-exec-store/migrations/*/{name}.sql"))
}

async fn format_1(kind: Kind) -> Bed {
    let bed = Bed::empty(kind).await;
    bed.execute(file(kind, "fixtures/format-1/*.sql")).await;
    bed.execute(file(kind, "fixtures/format-1/rows.sql")).await;
    bed
}

async fn format_2(kind: Kind) -> Bed {
    let bed = Bed::empty(kind).await;
    #[cfg(feature = "servers")]
    if kind == Kind::Redis {
        for line in file(kind, "fixtures/format-2/*.txt").lines() {
            bed.redis_words::<()>(&serde_json::from_str::<Vec<String>>(line).unwrap()).await;
        }
        return bed;
    }
    bed.execute(file(kind, "fixtures/format-1/*.sql")).await;
    bed.execute(migration(kind, "0002_control_and_history")).await;
    bed.execute(file(kind, "fixtures/format-2/*.sql")).await;
    bed
}

fn second(offset: u64) -> Duration {
    Duration::from_secs(1_700_000_000 + offset)
}

async fn assert_ticks_of_format_1(store: &Store) {
    assert_eq!(history(store).await.unwrap().settled_until, second(9));
    for (offset, is_new) in [(2, false), (9, false), (7, true)] {
        assert_eq!(runs(store, &request(Turn::Tick(second(offset)))).await, is_new);
    }
}

async fn format_1_opens(kind: Kind) {
    let (bed, probe) = (format_1(kind).await.migrated().await, Probe::new());
    let store = bed.store().await;
    assert_ticks_of_format_1(&store).await;
    assert_eq!(say("").dedup_key("key").enqueue(&store).await.unwrap(), 1);
    assert_eq!(store.task(1).await.unwrap().unwrap().error.unwrap(), "once");
    assert_eq!(store.task(4).await.unwrap().unwrap().state, TaskState::Done);
    assert_eq!(store.dead_tasks(9).await.unwrap()[0].error, "out of luck");

    let _runtime = probe.enable(&store);
    let mut ran = probe.next_few(3).await;
    ran.sort();
    assert_eq!(ran, ["ready", "running", "suspect"]);
}

#[cfg(feature = "servers")]
#[tokio::test]
async fn redis_opens_format_1_and_refuses_a_newer_one() {
    let bed = Bed::empty(Kind::Redis).await;
    bed.redis::<()>(file(Kind::Redis, "fixtures/format-1/*.txt").trim()).await;
    let store = bed.store().await;
    store.migrate().await.unwrap();
    assert_eq!(bed.redis::<i64>("HGET async-exec:job-lock:default:report format").await, 3);
    assert_ticks_of_format_1(&store).await;
    bed.redis::<()>("HSET async-exec:job-lock:default:report format 4").await;
    assert!(history(&store).await.unwrap_err().to_string().contains("format version 4"));
}

async fn all_tasks(store: &Store) -> Vec<TaskRecord> {
    store.list_tasks(TaskQuery::default()).await.unwrap()
}

async fn every_task_of_format_2_is_kept(kind: Kind) {
    let bed = format_2(kind).await.migrated().await;
    let store = bed.store().await;
    let tasks = all_tasks(&store).await;
    let in_state =
        |state| Vec::from_iter(tasks.iter().filter(|task| task.state == state).map(|task| task.id));
    assert_eq!(in_state(TaskState::Done), [1, 2, 3, 16, 17, 18]);
    assert_eq!((in_state(TaskState::Cancelled), in_state(TaskState::Dead)), (vec![4], vec![5]));
    assert_eq!(in_state(TaskState::Running), [9, 10, 11, 12, 15]);
    assert_eq!(
        in_state(TaskState::Ready),
        [vec![6, 7, 8, 13, 14], (19..=30).collect(), vec![35, 36, 37]].concat()
    );

    assert_eq!(store.handle::<String>(2).await.unwrap(), NASTY);
    let too_large = store.handle::<String>(3).await.unwrap_err().to_string();
    assert!(too_large.contains(": it is over the limit of 1 MiB"), "{too_large}");
    let task = |id| tasks.iter().find(|task| task.id == id).unwrap();
    for (id, attempts) in [(5, 12), (6, 3), (8, 1)] {
        let failures =
            task(id).failures.iter().map(|failure| (failure.attempt, failure.error.clone()));
        assert!(
            failures
                .eq((1..=attempts).rev().map(|attempt| (attempt, format!("{attempt}: {NASTY}")))),
            "{id}"
        );
        assert_eq!(
            (task(id).attempts, task(id).error.clone()),
            (attempts, Some(format!("{attempts}: {NASTY}")))
        );
    }
    assert_eq!((task(7).attempts, task(7).failures[0].attempt, task(13).crashes), (11, 11, 2));
    assert_eq!(task(20).due_at.unwrap().date_naive().to_string(), "2100-01-01");
    for (id, key) in [(5, "dead"), (35, "retrying"), (36, "running"), (37, "export")] {
        assert_eq!(task(id).dedup_key.as_deref(), Some(key));
    }
    assert_eq!(task(36).argument::<String>("text").unwrap(), "follows the running");
    assert_eq!(bed.count("priority IS NOT NULL").await, 5);
    assert_eq!(bed.count("limit_key = '\"é\"' AND priority = 2 AND id = 26").await, 1);
    assert_eq!(bed.numbers("SELECT COUNT(*) FROM async_exec_start").await, [3]);
    assert!(store.queues().await.unwrap()["gated"].is_paused);

    for (key, id) in [("it's a \"key\" \\ 🦀", 21), ("running", 12), ("stopping", 38)] {
        let stored = say("").dedup_key(key).enqueue(&store).await.unwrap();
        // An `INSERT` that changes nothing may use up an id.
        assert_eq!(stored.min(38), id, "{key}");
    }
    let schedules = store.list_schedules(None, 9).await.unwrap();
    let listed =
        schedules.iter().map(|schedule| (&*schedule.name, schedule.paused, schedule.last_task));
    assert!(listed.eq([
        ("active", false, None),
        ("limited", false, None),
        ("overdue", false, None),
        ("paused", true, None),
        ("with-last-task", false, Some(30)),
    ]));
}

async fn the_tasks_of_format_2_go_on(kind: Kind) {
    let (bed, probe) = (format_2(kind).await.migrated().await, Probe::new());
    let store = bed.store().await;
    hourly("b").enqueue(&store).await.unwrap();
    probe.let_through(9);
    let runtime = probe.enable(&store);
    let expected = [
        "retrying",
        "retrying, errors cut off",
        "retrying with a follow-up",
        "follows the retrying",
        "running",
        "running ahead",
        "running with a follow-up",
        "follows the running",
        "suspect",
        "ready with claim 0",
        "ready",
        "keyed",
        "priority 7",
        "priority 0",
        "priority -3",
        "a0",
        "a1",
        "é0",
        "b0",
        "b",
        "schedule with last task",
        "schedule overdue",
    ];
    let mut ran = probe.next_few(expected.len()).await;
    let place = |text: &str| ran.iter().position(|ran| ran == text).unwrap();
    assert!(place("retrying with a follow-up") < place("follows the retrying"));
    assert!(place("running with a follow-up") < place("follows the running"));
    assert!(place("a0") < place("a1"));
    // What is left is delayed, at its rate, paused, or follows in 2100.
    bed.until_count("state IN ('ready', 'running')", 4).await;
    runtime.shutdown().await;
    assert_eq!(bed.numbers("SELECT id FROM async_exec_task ORDER BY id").await, [20, 27, 29, 37]);
    assert_eq!(store.task(11).await.unwrap().unwrap().state, TaskState::Cancelled);
    ran.extend(probe.rest().await);
    let mut expected = expected.to_vec();
    ran.sort();
    expected.sort_unstable();
    assert_eq!(ran, expected);
}

async fn the_locks_and_history_of_format_2_are_kept(kind: Kind) {
    let bed = format_2(kind).await.migrated().await;
    let store = bed.store().await;
    let report = store.job_runs("report", 9).await.unwrap();
    let outcomes = report.iter().map(|run| (run.outcome, run.error.as_deref()));
    assert!(outcomes.eq([
        (RunOutcome::Succeeded, None),
        (RunOutcome::Failed, Some(NASTY)),
        (RunOutcome::Succeeded, None)
    ]));
    assert_eq!(store.paused_jobs().await.unwrap(), ["b"]);
    store.resume_job("b").await.unwrap();
    #[cfg(feature = "servers")]
    if kind == Kind::Redis {
        assert_eq!(bed.redis::<i64>("DEL job-lock:default:import").await, 1, "the lease was kept");
    }
    for (lock, job, taken, free) in
        [("report", "report", [5, 9], 7), ("import", "a", [1, 3], 2), ("import", "b", [2, 4], 3)]
    {
        for offset in taken.into_iter().chain([free]) {
            let turn = request(Turn::Tick(second(offset)));
            let request = LockRequest { name: lock.to_owned(), job: job.to_owned(), ..turn };
            assert_eq!(runs(&store, &request).await, offset == free, "{job} at {offset}");
        }
    }
}

/// A line for each table, column, index, trigger and routine.
async fn catalogue(bed: &Bed) -> Vec<String> {
    let sql = match bed.kind {
        Kind::Sqlite => "SELECT name || ' ' || coalesce(sql, '') FROM sqlite_schema",
        Kind::Postgres => {
            "SELECT concat_ws(' ', table_name, column_name, data_type, is_nullable, column_default, collation_name)
             FROM information_schema.columns WHERE table_schema = current_schema
             UNION ALL SELECT indexdef FROM pg_indexes WHERE schemaname = current_schema
             UNION ALL SELECT pg_get_triggerdef(oid) FROM pg_trigger
             UNION ALL SELECT concat(relname, reloptions) FROM pg_class WHERE relname LIKE 'async_exec%'
             UNION ALL SELECT pg_get_functiondef(oid) FROM pg_proc WHERE proname LIKE 'async_exec%'"
        }
        _ => {
            "SELECT CAST(CONCAT_WS(' ', table_name, column_name, column_type, is_nullable, column_default) AS CHAR(999))
             FROM information_schema.columns WHERE table_schema = DATABASE()
             UNION ALL SELECT CAST(CONCAT_WS(' ', table_name, index_name, seq_in_index, column_name) AS CHAR(999))
             FROM information_schema.statistics WHERE table_schema = DATABASE()
             UNION ALL SELECT CAST(CONCAT(routine_name, LENGTH(routine_definition)) AS CHAR(999))
             FROM information_schema.routines WHERE routine_schema = DATABASE()"
        }
    };
    let lines: Vec<String> =
        sqlx::query_scalar(sql).fetch_all(&mut bed.connection().await).await.unwrap();
    // SQLite keeps each statement as it was written.
    let code = |line: &String| {
        Vec::from_iter(
            line.lines().flat_map(|line| line.split("--").next().unwrap().split_whitespace()),
        )
        .join(" ")
    };
    let mut lines = Vec::from_iter(lines.iter().map(code));
    lines.sort();
    lines
}

async fn a_migrated_catalogue_equals_a_fresh_one(kind: Kind) {
    let fresh = catalogue(&Bed::new(kind).await).await;
    assert!(fresh.iter().any(|line| line.contains("async_exec_ended")));
    for old in [format_1(kind).await, format_2(kind).await] {
        assert_eq!(catalogue(&old.migrated().await).await, fresh);
    }
}

async fn a_migration_that_is_killed_at_any_statement_can_be_run_again(kind: Kind) {
    let contents = async |bed: Bed| {
        let bed = bed.migrated().await;
        let mut tasks = all_tasks(&bed.store().await).await;
        // The runs that follow others get new ids, and PostgreSQL skips those of a run that was undone.
        tasks.iter_mut().for_each(|task| task.id = task.id.min(35));
        (tasks, catalogue(&bed).await)
    };
    let expected = contents(format_2(kind).await).await;
    let sql = migration(kind, "0003_task_tables");
    // A statement ends with its line, and the lines inside a routine are indented.
    let is_end = |&end: &usize| {
        !sql[end..].trim_start_matches('\n').starts_with([' '])
            && !sql[end..].starts_with("END")
            && !sql[end..].starts_with("BEGIN")
    };
    let ends = Vec::from_iter(sql.match_indices(";\n").map(|(at, _)| at + 2).filter(is_end));
    assert!(ends.len() > 25, "{}", ends.len());
    // The others undo all of it, so a few places stand for the rest.
    let (begin, step) = if kind == Kind::MySql { ("", 1) } else { ("BEGIN;", 9) };
    for &end in ends.iter().step_by(step) {
        let bed = format_2(kind).await;
        let mut killed = bed.connection().await;
        sqlx::raw_sql(AssertSqlSafe(format!("{begin}{}", &sql[..end])))
            .execute(&mut killed)
            .await
            .unwrap();
        killed.close().await.unwrap();
        assert_eq!(
            contents(bed).await,
            expected,
            "killed after line {}",
            sql[..end].lines().count()
        );
    }
}

async fn an_older_format_is_refused_until_it_is_migrated(kind: Kind) {
    let (bed, probe) = (format_1(kind).await, Probe::new());
    let store = bed.store().await;
    for error in [
        say("").enqueue(&store).await.unwrap_err().to_string(),
        store.cancel(1).await.unwrap_err().to_string(),
        store.ping().await.unwrap_err().to_string(),
        store.locks().acquire(&request(Turn::Unscheduled)).await.unwrap_err().to_string(),
    ] {
        assert!(error.contains("`Store::migrate`"), "{error}");
    }
    let _runtime = probe.enable(&store);
    assert_eq!(bed.numbers("SELECT COUNT(*) FROM async_exec_task").await, [5]);
    store.migrate().await.unwrap();
    assert_eq!(probe.next_few(3).await.len(), 3);
}

#[tokio::test]
async fn start_up_names_the_migration_that_is_missing() {
    let (bed, probe) = (format_2(Kind::Sqlite).await, Probe::new());
    let (store, _logging) = (bed.store().await, probe.hear_warnings());
    let _runtime = probe.enable(&store);
    while !probe
        .next()
        .await
        .contains("async-exec-store's `migrations/sqlite/0003_task_tables.sql`")
    {}
}
