//! The routes while the store is away, read-only or full.

use async_exec_service_tests::{Database, Service, wait_until};
use async_exec_store::Store;
use async_exec_store::sqlx::SqlitePool;
use async_exec_store::sqlx::sqlite::SqliteConnectOptions;
use async_exec_store_tests::Kind;

use crate::{idle, with_jobs};

on_stores!([postgres Postgres mysql MySql]: a_read_only_store_is_read_and_refuses_each_change);

const READS: [&str; 7] = [
    "durable/tasks?error=BOUNCE",
    "durable/tasks/1",
    "durable/counts",
    "durable/activity",
    "schedules?q=a",
    "service/jobs",
    "service/replicas",
];
const CHANGES: [&str; 5] = [
    "durable/tasks/1/retry",
    "durable/tasks/1/delete",
    "durable/found/retry?state=dead",
    "service/jobs/nightly/pause",
    "jobs/nightly/run",
];

fn start(store: Store) -> Service {
    Service::start(with_jobs([idle("nightly").lock("nightly")]).with(store.concurrency(0)))
}

fn assert_each_change_is_refused(service: &Service) {
    for path in CHANGES {
        let answer = service.http.control(&format!("/admin/{path}"));
        assert!(
            matches!(answer.status, 409 | 503) && answer.json()["error"].is_string(),
            "{path}: {answer:?}"
        );
    }
}

fn a_read_only_store_is_read_and_refuses_each_change(kind: Kind) {
    let database = Database::alone(kind);
    database.add_dead([1], "mail", "bounced");
    match kind {
        Kind::Postgres => {
            database.execute("ALTER ROLE CURRENT_USER SET default_transaction_read_only = on")
        }
        Kind::MySql => database.execute("SET GLOBAL TRANSACTION READ ONLY"),
        _ => {}
    }
    let url = database.bed.url.replace("mode=rwc", "mode=ro");
    let service = start(database.tokio.block_on(Store::connect(url)).unwrap());
    for path in READS {
        assert_eq!(service.http.get(&format!("/admin/{path}")).status, 200, "{path}");
    }
    assert_each_change_is_refused(&service);
    let page = service.http.get("/admin?task=1").text;
    assert!(
        page.contains("<title>Unhealthy: the store cannot be written") && page.contains("bounced"),
        "{page}"
    );
}

#[test]
fn a_full_disk_refuses_an_action_and_loses_nothing() {
    let database = Database::new(Kind::Sqlite);
    database.add_dead(1..=2000, "mail", "bounced");
    // SQLite takes this for the file's present size, and then fails as on a full disk.
    let options: SqliteConnectOptions = database.bed.url.parse().unwrap();
    database.execute("VACUUM");
    let pool =
        database.tokio.block_on(SqlitePool::connect_with(options.pragma("max_page_count", "1")));
    let service = start(database.tokio.block_on(async { Store::from(pool.unwrap()) }));
    service
        .http
        .control("/admin/durable/found/retry?state=dead")
        .assert_refused(503, "disk is full");
    wait_until("the page", || service.http.get("/admin").text.contains("2,000 dead mail tasks"));
    assert_eq!(database.count("state = 'dead'"), 2000);
}

#[cfg(feature = "servers")]
mod away {
    use super::*;

    fn nothing_is_made_up(kind: Kind) {
        let mut database = Database::alone(kind);
        let service = start(database.replica("web"));
        assert_eq!(service.http.get("/admin/health").status, 200);
        database.bed.server.as_mut().unwrap().crash();
        for path in READS {
            service.http.get(&format!("/admin/{path}")).assert_refused(503, "could not be read");
        }
        assert_each_change_is_refused(&service);
        for query in ["", "task=1", "job=nightly"] {
            let page = service.http.get(&format!("/admin?{query}")).text;
            assert!(page.contains("<title>Unhealthy: the store is unreachable"), "{page}");
            let claims = ["none yet", "None yet", "There is no task", "No dead task"];
            assert!(claims.iter().all(|claim| !page.contains(claim)), "{page}");
        }
    }

    #[test]
    fn postgres() {
        nothing_is_made_up(Kind::Postgres);
    }

    #[test]
    fn mysql() {
        nothing_is_made_up(Kind::MySql);
    }
}
