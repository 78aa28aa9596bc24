//! Two replicas on one store.

use async_exec_service_tests::{Database, Service, wait_until};
use async_exec_store_tests::Kind;
use serde_json::json;

use crate::{failing, idle, with_jobs};

on_stores!([postgres Postgres mysql MySql redis Redis]:
    a_failure_on_one_replica_shows_on_the_other_and_after_a_restart,
    a_pause_on_one_replica_holds_on_the_other,
    a_store_that_is_read_only_is_a_warning,
);

fn start(database: &Database, name: &str) -> Service {
    let jobs =
        [failing("nightly", "no route").lock("l"), idle("sweep"), idle(&format!("only on {name}"))];
    Service::start(with_jobs(jobs).with(database.replica(name)))
}

fn row(service: &Service, job: &str) -> String {
    let page = service.http.get("/admin").text;
    let row = page.split("<tbody").find(|row| row.contains(&format!("data-job=\"{job}\"")));
    row.and_then(|row| row.split("</tbody>").next()).unwrap_or_default().to_owned()
}

fn a_failure_on_one_replica_shows_on_the_other_and_after_a_restart(kind: Kind) {
    let database = Database::new(kind);
    let (mut first, second) = (start(&database, "first"), start(&database, "second"));
    let replicas = || second.http.get("/admin/service/replicas").json();
    wait_until("both heartbeats", || replicas()["replicas"][1]["name"] == "second");
    assert_eq!(
        (&replicas()["this"], &replicas()["replicas"][0]["name"]),
        (&json!("second"), &json!("first"))
    );
    assert!(row(&second, "only on first").contains("not on this replica"));
    first.run("nightly");
    first.shut_down();
    for service in [&second, &start(&database, "third")] {
        let row = row(service, "nightly");
        assert!(
            ["failing", "no route", ", on first"].iter().all(|part| row.contains(part)),
            "{row}"
        );
        let run = service.http.get("/admin/service/jobs/nightly").json()["runs"][0].take();
        assert_eq!(
            [&run["status"], &run["error"], &run["replica"]],
            ["ERROR", "no route", "first"]
        );
    }
}

fn a_pause_on_one_replica_holds_on_the_other(kind: Kind) {
    let database = Database::new(kind);
    let (first, second) = (start(&database, "first"), start(&database, "second"));
    assert!(row(&first, "sweep").contains(r#"data-post="service/jobs/sweep/pause""#));
    first.http.post("/admin/service/jobs/sweep/pause", &[]).assert_refused(401, "Bearer");
    first.http.control("/admin/service/jobs/swep/pause").assert_refused(404, "no job `swep`");
    assert_eq!(first.http.control("/admin/service/jobs/sweep/pause").status, 204);
    assert!(row(&second, "sweep").contains(r#"data-post="service/jobs/sweep/resume""#));
    wait_until("the other to pause", || {
        second.http.get("/admin/jobs/sweep").json()["paused"] == true
    });
    assert_eq!(second.http.control("/admin/service/jobs/sweep/resume").status, 204);
    wait_until("both to resume", || !first.job("sweep").paused && !second.job("sweep").paused);

    assert_eq!(first.http.control("/admin/jobs/sweep/pause").status, 204);
    assert!(row(&first, "sweep").contains("paused only here"));
    assert_eq!(second.http.get("/admin/service/jobs/sweep").json()["paused"], false);
}

fn a_store_that_is_read_only_is_a_warning(kind: Kind) {
    let database = Database::alone(kind);
    let warnings = |service: &Service| service.http.get("/admin/health").json()["warnings"].take();
    assert_eq!(warnings(&start(&database, "before")), json!(null));
    let mut url = database.bed.url.clone();
    match kind {
        Kind::Sqlite => url = url.replace("mode=rwc", "mode=ro"),
        Kind::Postgres => {
            database.execute("ALTER ROLE CURRENT_USER SET default_transaction_read_only = on")
        }
        // `read_only` would let root write.
        Kind::MySql => database.execute("SET GLOBAL TRANSACTION READ ONLY"),
        #[cfg(feature = "servers")]
        Kind::Redis => {
            database.tokio.block_on(database.bed.redis("CONFIG SET min-replicas-to-write 1"))
        }
        _ => unreachable!(),
    }
    let store = database.tokio.block_on(async_exec_store::Store::connect(url)).unwrap();
    let service = Service::start(with_jobs([]).with(store.concurrency(0)));
    let health = service.http.get("/admin/health");
    assert!(
        health.status == 503 && health.text.contains("the store cannot be written"),
        "{health:?}"
    );
    let page = service.http.get("/admin").text;
    assert!(page.contains("cannot be written") && !page.contains("Healthy"), "{page}");
}
