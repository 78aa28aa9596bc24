//! Durable tasks and stored schedules.

use async_exec_runtime::Schedule;
use async_exec_service_tests::{Database, Service, wait_until};
use async_exec_store::{durable_task, sqlx};
use async_exec_store_tests::Kind;
use serde_json::json;

use crate::with_jobs;

on_stores!([postgres Postgres mysql MySql]:
    tasks_are_searched_and_paged,
    one_or_many_are_retried_cancelled_and_deleted,
    a_retrying_task_shows_why_and_only_reported_arguments,
    an_old_backlog_is_a_warning_and_a_missing_table_a_fault,
    stored_schedules_are_listed_paused_and_run,
    a_schedule_that_no_replica_ticks_is_a_warning,
    a_retry_on_a_slow_database_is_refused_only_if_it_did_nothing,
);

#[durable_task(report_args, retry_delay = "1h")]
async fn reported(to: &str) -> Result<(), &'static str> {
    Err(if to.is_empty() { "no address" } else { "mailbox full" })
}

#[durable_task(retry_delay = "1h")]
async fn private(_card: &str) -> Result<(), &'static str> {
    Err("declined")
}

fn start(kind: Kind) -> (Service, Database) {
    let database = Database::new(kind);
    (Service::start(with_jobs([]).with(database.replica("web"))), database)
}

fn ids(service: &Service, query: &str) -> Vec<i64> {
    let found = service.http.get(&format!("/admin/durable/tasks?{query}")).json();
    found["tasks"].as_array().unwrap().iter().map(|task| task["id"].as_i64().unwrap()).collect()
}

fn tasks_are_searched_and_paged(kind: Kind) {
    let (service, database) = start(kind);
    database.add_dead(101..=130, "send_mail", "bounced");
    database.add_dead([131], "send-100%!", "bounced");
    assert_eq!(ids(&service, "limit=2"), [131, 130]);
    assert_eq!(ids(&service, "state=dead&q=d_m&before=103"), [102, 101]);
    for literal in ["%25", "!", "d-"] {
        assert_eq!(ids(&service, &format!("q={literal}")), [131]);
    }
    assert_eq!((ids(&service, "q=d_1"), ids(&service, "state=ready")), (vec![], vec![]));
    service.http.get("/admin/durable/tasks?state=asleep").assert_refused(400, "asleep");
    service.http.get("/admin/durable/tasks?q=%00").assert_refused(400, "NUL");
    let page = |query: &str| service.http.get(&format!("/admin?{query}")).text;
    assert!(
        page("").contains("href=\"?before=107#found\"") && !page("").contains("send_mail #106")
    );
    assert!(page("before=107").contains("send_mail #106") && page("name=%00").contains("NUL"));
    assert!(
        page("after=102").contains("send_mail #127")
            && !page("after=102").contains("send_mail #128")
    );
    let emptied = page("before=101");
    assert!(emptied.contains("send_mail #101") && emptied.contains("send_mail #125"), "{emptied}");
}

fn one_or_many_are_retried_cancelled_and_deleted(kind: Kind) {
    let (service, database) = start(kind);
    database.add_dead(1..=6, "mail", "bounced");
    database.add_dead(7..=8, "sms", "bounced");
    let control = |path: &str| service.http.control(&format!("/admin/durable/{path}"));
    for path in ["tasks/1/delete", "dead/delete", "dead/retry", "names/mail/pause"] {
        service.http.post(&format!("/admin/durable/{path}"), &[]).assert_refused(401, "Bearer");
    }
    assert_eq!(control("dead/1/retry").status, 202);
    control("dead/1/retry").assert_refused(404, "no dead task 1");
    assert_eq!(
        control("tasks/1,2,3/retry").json(),
        json!({ "changed": [2, 3], "stopping": [], "refusals": ["there is no dead task 1"] })
    );
    control("tasks/2/delete").assert_refused(409, "task 2 has not ended");
    assert_eq!(control("tasks/1,2/cancel").json()["changed"], json!([1, 2]));
    control("tasks/1/cancel").assert_refused(409, "no waiting or running task 1");
    assert_eq!(control("tasks/1,4/delete").json()["changed"], json!([1, 4]));
    control("tasks/5,x/delete").assert_refused(400, "`x`");
    control(&format!("tasks/{}5/delete", "5,".repeat(100)))
        .assert_refused(400, "100 tasks at most");
    control("dead/delete?nmae=sms").assert_refused(400, "nmae");
    assert_eq!(control("dead/retry?name=sms").json()["count"], 2);
    assert_eq!(control("dead/delete").json()["count"], 2);
    assert_eq!(
        (ids(&service, "state=ready"), ids(&service, "state=cancelled")),
        (vec![8, 7, 3], vec![2])
    );
}

fn a_retrying_task_shows_why_and_only_reported_arguments(kind: Kind) {
    let database = Database::new(kind);
    let service = Service::start(with_jobs([]).with(database.replica("worker").concurrency(2)));
    let calls = database
        .store
        .enqueue_all([reported("ada@example.com"), private("4111").dedup_key("4111")]);
    let [shown, hidden] = database.tokio.block_on(calls).unwrap()[..] else { panic!() };
    wait_until("both to fail", || ids(&service, "state=retrying").len() == 2);
    let page = |id| service.http.get(&format!("/admin?state=retrying&task={id}")).text;
    let task = |id| service.http.get(&format!("/admin/durable/tasks/{id}"));
    assert!(
        ["mailbox full", "worker", "ada@example.com", "Attempt 1"]
            .iter()
            .all(|text| page(shown).contains(text))
    );
    assert!(!page(hidden).contains("&quot;4111") && !task(hidden).text.contains("\"4111"));
    assert_eq!(task(shown).json()["arguments"], r#"{"to":"ada@example.com"}"#);
    assert_eq!(service.http.control(&format!("/admin/durable/tasks/{shown}/start")).status, 200);
    wait_until("a second attempt", || task(shown).json()["failures"][0]["attempt"] == 2);
    task(99).assert_refused(404, "no task 99");
}

fn an_old_backlog_is_a_warning_and_a_missing_table_a_fault(kind: Kind) {
    let (service, database) = start(kind);
    let warning = || {
        let health = service.http.get("/admin/health");
        let warning = health.json()["warnings"][0].as_str().unwrap().to_owned();
        assert!(
            health.status == 200 && service.http.get("/admin").text.contains("Needs attention")
        );
        warning
    };
    database.tokio.block_on(reported("").enqueue(&database.store)).unwrap();
    database.execute(format!(
        "UPDATE async_exec_task SET due_at = due_at - {}",
        3 * 86_400_000_000_i64
    ));
    wait_until("the heartbeat", || {
        warning() == "`reported` tasks have waited for 3d, and no replica says that it runs them"
    });
    assert_eq!(service.http.control("/admin/durable/names/reported/pause").status, 204);
    assert!(warning().ends_with("and they are paused"));
    assert_eq!(service.http.get("/admin/durable/names").json()["names"][0]["paused"], true);
    service.http.control("/admin/durable/names/reproted/pause").assert_refused(404, "`reproted`");
    for table in ["async_exec_start", "async_exec_ended"] {
        database.execute(format!("DROP TABLE {table}"));
        let health = service.http.get("/admin/health");
        assert!(health.status == 503 && health.text.contains("async_exec_"), "{}", health.text);
    }
    assert!(service.http.get("/admin").text.contains("The store could not be read"));
}

fn stored_schedules_are_listed_paused_and_run(kind: Kind) {
    let (service, database) = start(kind);
    for name in (0..30).map(|number| format!("tenant/{number:02}")) {
        let stored =
            database.store.schedule(&name, Schedule::cron("@yearly").unwrap(), private("4111"));
        database.tokio.block_on(stored).unwrap();
    }
    let control = |path: &str| service.http.control(&format!("/admin/schedules/{path}"));
    service.http.post("/admin/schedules/tenant/07/run", &[]).assert_refused(401, "Bearer");
    assert_eq!(control("tenant/07/pause").status, 204);
    let id = control("tenant%2F07/run").json()["task"].take();
    control("tenant/07/run").assert_refused(409, "has not ended");
    control("tenant/77/resume").assert_refused(404, "no stored schedule");
    let listed =
        service.http.get("/admin/schedules?after=tenant/06&limit=1").json()["schedules"].take();
    assert_eq!(listed, json!([service.http.get("/admin/schedules/tenant/07").json()]));
    assert_eq!(
        [&listed[0]["paused"], &listed[0]["lastTask"], &listed[0]["arguments"]],
        [&json!(true), &id, &json!(null)]
    );
    let rows = |query: &str| {
        service.http.get(&format!("/admin?{query}")).text.matches("data-schedule=").count()
    };
    assert_eq!([rows(""), rows("from=tenant/24"), rows("schedule=ANT/1")], [25, 5, 10]);
}

fn a_schedule_that_no_replica_ticks_is_a_warning(kind: Kind) {
    let database = Database::new(kind);
    let web =
        with_jobs([]).with(database.replica("web")).property("task.scheduling.enabled", false);
    let service = Service::start(web);
    let stored = database.store.schedule("acme", Schedule::cron("@yearly").unwrap(), private(""));
    database.tokio.block_on(stored).unwrap();
    database.execute("UPDATE async_exec_schedule SET due_at = 0");
    assert!(
        service
            .http
            .get("/admin/health")
            .text
            .contains("no replica has ticked stored schedule `acme`")
    );
}

fn a_retry_on_a_slow_database_is_refused_only_if_it_did_nothing(kind: Kind) {
    let (service, database) = start(kind);
    database.add_dead([7], "mail", "bounced");
    let mut other = database.tokio.block_on(database.bed.connection());
    let mut run = |sql| database.tokio.block_on(sqlx::raw_sql(sql).execute(&mut other)).unwrap();
    run("BEGIN; UPDATE async_exec_ended SET attempts = 22");
    let answer = service.http.control("/admin/durable/dead/7/retry");
    run("COMMIT");
    answer.assert_refused(503, "another transaction holds a lock");
    assert_eq!((&answer.json()["outcome"], database.count("state = 'dead'")), (&json!(null), 1));
}
