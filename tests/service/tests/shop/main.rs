//! The shop example as a real process, driven over HTTP.
#![cfg(unix)]

mod process;

use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::thread;

use async_exec_service_tests::{wait_for, wait_until};
use rustix::process::Signal;
use serde_json::json;

use crate::process::{Shop, Site};

fn receipts_survive_a_kill(command: &mut Command) {
    let mut first = Shop::start(command);
    let mut orders: Vec<i64> = (0..11).map(|at| first.order(&format!("order-{at}"))).collect();
    // So that the kill finds receipts both claimed and unclaimed.
    first.wait_for_line("mailing the receipt");
    orders.push(first.order("order-11"));
    assert_eq!(first.stop(Signal::KILL).signal(), Some(9));
    let sent = first.lines("receipt sent").len();
    assert!(sent < orders.len(), "the kill came too late to show anything");

    let second = Shop::start(command);
    wait_until("every receipt", || orders.iter().all(|&order| second.has_receipt(order)));
    wait_until("an empty outbox", || {
        let outbox = second.http.get("/admin/durable").json();
        ["ready", "running", "delayed", "dead"].iter().all(|&state| outbox[state] == 0)
    });
    let last = second.lines("receipt sent").into_iter().find(|line| line.contains("order-11"));
    assert!(last.is_some(), "the request id did not survive the restart");
    let after = second.lines("receipt sent").len();
    println!("{} orders: {sent} receipts before the kill, {after} after", orders.len());
}

#[test]
fn every_receipt_arrives_after_a_sigkill() {
    let site = Site::new();
    receipts_survive_a_kill(&mut site.command());
}

#[test]
#[cfg(feature = "servers")]
fn every_receipt_arrives_after_a_sigkill_on_postgres() {
    let server = async_exec_store_tests::Server::start(async_exec_store_tests::Kind::Postgres);
    let url = server.url("postgres");
    let site = Site::new();
    receipts_survive_a_kill(site.command().env("DATABASE_URL", &url));
    let job =
        site.command().env("DATABASE_URL", &url).args(["--run-job", "close_expired"]).output();
    assert!(job.as_ref().unwrap().status.success(), "{job:?}");
    assert!(!site.path("shop.db").exists());
}

#[test]
fn a_large_order_waits_through_a_kill_for_its_review_and_is_shipped_or_refunded() {
    let site = Site::new();
    let post = |shop: &Shop, path: &str, body| {
        shop.http.send("POST", path, &[("content-type", "application/json")], body)
    };
    let mut first = Shop::start(&mut site.command());
    for _ in 0..2 {
        assert_eq!(
            post(&first, "/orders", r#"{"email": "a@b", "item": "piano", "parcels": 4}"#).status,
            201
        );
    }
    let waiting = || first.http.get("/admin/durable/tasks?state=waiting").json();
    wait_until("both to wait", || waiting()["tasks"].as_array().unwrap().len() == 2);
    first.stop(Signal::KILL);

    let second = Shop::start(&mut site.command());
    assert_eq!(post(&second, "/orders/1/review", r#"{"approved": true}"#).status, 202);
    assert_eq!(post(&second, "/orders/2/review", r#"{"approved": false}"#).status, 202);
    wait_until("the parcels", || {
        second.http.get("/orders/1").json()["labels"] == "1-1 1-2 1-3 1-4"
    });
    assert!(second.wait_for_line("payment refunded").contains("order_id=2"));
    assert_eq!([&first, &second].map(|shop| shop.lines("card charged").len()), [2, 0]);
    post(&second, "/orders/2/review", r#"{"approved": true}"#).assert_refused(409, "no such order");
}

#[test]
fn each_tasks_log_lines_carry_the_request_id() {
    let site = Site::new();
    let shop = Shop::start(&mut site.command());
    shop.order("first-order");
    let report = shop.http.get("/report");
    assert_eq!(report.json(), json!({"teapot": 1}));
    let made_up = report.headers["x-request-id"].to_str().unwrap();
    let expected = [
        ("warehouse notified", "first-order"),
        ("mailing the receipt", "first-order"),
        ("receipt sent", "first-order"),
        ("building the report", made_up),
    ];
    for (text, id) in expected {
        let line = shop.wait_for_line(text);
        assert!(line.contains(&format!("request_id={id}")), "{line}");
    }
}

#[test]
fn an_order_that_is_not_saved_sets_nothing_going() {
    let site = Site::new();
    let mut shop = Shop::start(&mut site.command());
    let post =
        |body| shop.http.send("POST", "/orders", &[("content-type", "application/json")], body);
    post(r#"{"email": "nobody", "item": "teapot"}"#).assert_refused(422, "`email`");
    // A deferred constraint fails the commit itself, after the receipt has been enqueued.
    site.execute(
        "CREATE TABLE doomed (id INTEGER REFERENCES orders DEFERRABLE INITIALLY DEFERRED)",
    );
    site.execute(
        "CREATE TRIGGER doom AFTER INSERT ON orders BEGIN INSERT INTO doomed VALUES (-1); END",
    );
    post(r#"{"email": "ada@shop.example", "item": "teapot"}"#).assert_refused(500, "internal");
    shop.http.get("/orders/1").assert_refused(404, "no such order");
    let outbox = shop.http.get("/admin/durable").json();
    assert_eq!((&outbox["ready"], &outbox["running"]), (&json!(0), &json!(0)));
    assert!(shop.stop(Signal::TERM).success());
    assert_eq!([shop.lines("warehouse notified"), shop.lines("mailing")].concat(), [""; 0]);
}

#[test]
fn an_overload_of_reports_is_answered_with_503_and_counted() {
    let site = Site::new();
    let shop = Shop::start(&mut site.command());
    let statuses: Vec<u16> = thread::scope(|scope| {
        let requests = [(); 24].map(|()| scope.spawn(|| shop.http.get("/report").status));
        requests.map(|request| request.join().unwrap()).into()
    });
    let count = |status| statuses.iter().filter(|&&it| it == status).count();
    assert!(count(200) >= 6 && count(503) > 0 && count(200) + count(503) == 24, "{statuses:?}");
    let metrics = shop.http.get("/metrics").text;
    let rejected = format!("executor_rejected_total{{name=\"reports\"}} {}\n", count(503));
    assert!(metrics.contains(&rejected), "{metrics}");
}

#[test]
fn sigterm_finishes_requests_and_receipts_and_exits_with_0() {
    let site = Site::new();
    let mut shop = Shop::start(&mut site.command());
    shop.order("last-order");
    shop.wait_for_line("mailing the receipt");
    let http = shop.http.clone();
    let report = thread::spawn(move || http.get("/report").status);
    shop.wait_for_line("building the report");
    assert_eq!(shop.stop(Signal::TERM).code(), Some(0));
    assert_eq!(report.join().unwrap(), 200);
    assert_eq!(shop.lines("receipt sent").len(), 1);
    assert_eq!(shop.lines(" 0 cancelled").len(), 1);
}

#[test]
fn the_jobs_follow_the_settings_file_and_show_in_the_admin_routes() {
    let site = Site::new();
    let shop = Shop::start(&mut site.command());
    assert_eq!(shop.http.get("/admin/health").status, 200);
    assert_eq!(shop.http.get("/admin/scheduledtasks").json()["fixedDelay"][0]["interval"], 15_000);
    let nightly = shop.http.get("/admin/jobs/close_expired").json();
    assert_eq!(nightly["schedules"][0]["zone"], "Europe/Berlin");
    assert_eq!(nightly["lock"], "close-expired");
    drop(shop);

    std::fs::write(site.path("quick.toml"), "feed.poll-delay = \"20ms\"").unwrap();
    let shop = Shop::start(site.command().env("SHOP_SETTINGS", "quick.toml"));
    shop.wait_for_line("feed polled cursor=10");
}

#[test]
fn a_dead_receipt_is_retried_through_the_admin_routes() {
    let site = Site::new();
    let shop = Shop::start(site.command().env("MAIL_RETRIES", "0"));
    site.execute(
        "CREATE TRIGGER jam BEFORE UPDATE ON orders BEGIN SELECT RAISE(ABORT, 'jammed'); END",
    );
    let order = shop.order("unlucky");
    let dead = wait_for("the receipt to die", || {
        shop.http.get("/admin/durable").json()["deadTasks"].get(0).cloned()
    });
    assert!(dead["error"].as_str().unwrap().contains("jammed"), "{dead}");
    site.execute("DROP TRIGGER jam");
    assert_eq!(shop.http.control(&format!("/admin/durable/dead/{}/retry", dead["id"])).status, 202);
    wait_until("the receipt", || shop.has_receipt(order));
    let receipts = format!("/admin/durable/tasks?name=send_receipt&key={order}&state=done");
    wait_until("support to see it", || {
        shop.http.get(&receipts).json()["tasks"][0]["id"] == dead["id"]
    });
    assert_eq!(
        shop.http.get("/admin/schedules?q=SHOP").json()["schedules"][0]["task"],
        "send_statement"
    );
}

#[test]
fn run_job_runs_one_job_and_exits_with_its_outcome() {
    let site = Site::new();
    let run = |name| {
        let output = site.command().args(["--run-job", name]).output().unwrap();
        (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    let (code, log) = run("close_expird");
    assert!(code == Some(1) && log.contains("`close_expired`"), "{log}");

    site.execute(
        "INSERT INTO orders (email, item, placed_at)
         VALUES ('a@b', 'old', 0), ('a@b', 'new', unixepoch())",
    );
    let (code, log) = run("close_expired");
    assert!(code == Some(0) && log.contains("closed=1"), "{log}");
    assert!(!log.contains("feed polled") && !log.contains("listening"), "{log}");

    site.execute("ALTER TABLE orders DROP COLUMN closed");
    let (code, log) = run("close_expired");
    assert!(code == Some(1) && log.contains("no such column"), "{log}");
}
