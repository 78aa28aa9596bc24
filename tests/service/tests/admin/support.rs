//! Finding a customer's task and acting on many, on a web tier beside a worker.

use std::time::Duration;

use async_exec_runtime::current_task;
use async_exec_service_tests::{Database, Service, TOKEN, wait_for, wait_until};
use async_exec_store::{Signal, Steps, durable_task};
use async_exec_store_tests::Kind;
use serde_json::{Value, json};

use crate::with_jobs;

on_stores!([postgres Postgres mysql MySql]:
    a_task_is_found_by_its_order_woken_and_signalled,
    one_action_reaches_all_that_the_filter_finds_and_says_what_it_left,
);

const DAY: Duration = Duration::from_secs(86_400);
const APPROVED: Signal<bool> = Signal::new("approved");

#[durable_task(search_by = order)]
async fn deliver(order: &str, steps: &mut Steps) -> Result<(), String> {
    let _ = order;
    steps.run("charge", async || Ok::<_, String>("card-4111".to_owned())).await?;
    current_task().unwrap().progress(1, 3);
    steps.sleep("cool off", DAY).await;
    assert_eq!(steps.wait("review", APPROVED, DAY).await, Some(true));
    Ok(())
}

#[durable_task]
async fn keyed() {}

fn a_task_is_found_by_its_order_woken_and_signalled(kind: Kind) {
    let database = Database::new(kind);
    let _worker = Service::start(with_jobs([]).with(database.replica("worker").concurrency(2)));
    let web = with_jobs([]).with(database.replica("web"));
    let web = Service::with_admin(web, |admin| admin.token(TOKEN).signal(APPROVED));
    let get = |path: &str| web.http.get(&format!("/admin/{path}"));
    let id = database.tokio.block_on(deliver("Ord-7").enqueue(&database.store)).unwrap();
    let task = |is_it: fn(&Value) -> bool| {
        wait_for("the task to go on", || {
            Some(get(&format!("durable/tasks/{id}")).json()).filter(is_it)
        })
    };
    let asleep = task(|task| task["status"] == "waiting");
    assert_eq!([&asleep["replica"], &asleep["steps"][1]["kind"]], ["worker", "sleep"]);
    assert_eq!(get("durable/tasks?key=+ORD-7+").json()["tasks"][0]["searchKey"], "Ord-7");
    assert_eq!(
        get("durable/counts?key=ord-7").json()["names"],
        json!({ "deliver": { "waiting": 1 } })
    );
    assert!(get("?key=ord-7").text.contains(&format!("deliver #{id}")));
    let page = get(&format!("?task={id}")).text;
    for text in ["Ord-7", "Stored", "worker", "1 of 3", "asleep until", "Wake"] {
        assert!(page.contains(text), "{text} in {page}");
    }
    assert!(!page.contains("card-4111") && !asleep.to_string().contains("card-4111"));

    assert_eq!(web.http.control(&format!("/admin/durable/tasks/{id}/wake")).status, 200);
    task(|task| task["signal"] == "approved");
    for stale in [format!("tasks/{id}/wake?"), format!("signal?task={id}&name=approved&")] {
        let path = format!("/admin/durable/{stale}until={}", asleep["due"].as_str().unwrap());
        let answer =
            web.http.send("POST", &path, &[("authorization", &format!("Bearer {TOKEN}"))], "false");
        answer.assert_refused(409, "has gone on from that step");
    }
    let token = [("authorization", &*format!("Bearer {TOKEN}"))];
    let send = |name, value| {
        web.http.send(
            "POST",
            &format!("/admin/durable/signal?task={id}&name={name}"),
            &token,
            value,
        )
    };
    send("approved", "yes").assert_refused(400, "no `bool`");
    send("aproved", "true").assert_refused(404, "`Admin::signal`");
    assert_eq!(send("approved", "true").status, 202);
    task(|task| task["status"] == "done");
    send("approved", "true").assert_refused(409, "has ended");
    wait_until("the worker's report", || {
        let periods = get("durable/activity").json()["names"]["deliver"].take();
        periods.as_array().into_iter().flatten().any(|period| period["done"] == 1)
    });
    assert!(get("").text.contains("<span>1 done</span>"));

    get("durable/tasks/99").assert_refused(404, "kept for 1h");
    assert!(["?task=99", "?key=99"].iter().all(|query| get(query).text.contains("kept for 1h")));
}

fn one_action_reaches_all_that_the_filter_finds_and_says_what_it_left(kind: Kind) {
    let database = Database::new(kind);
    let web = Service::start(with_jobs([]).with(database.replica("web")));
    let holder = database.tokio.block_on(keyed().dedup_key("k").enqueue(&database.store)).unwrap();
    database.add_dead(1001..=4000, "keyed", "bounced");
    database.add_dead(5001..=5045, "sms", "bounced");
    database.execute("UPDATE async_exec_ended SET dedup_key = 'k' WHERE id <= 1002");
    let as_of = wait_for("the store's clock to pass theirs", || {
        let as_of =
            web.http.get("/admin/durable/counts").json()["asOf"].as_str().unwrap().to_owned();
        let counts = web.http.get(&format!("/admin/durable/counts?state=dead&asOf={as_of}")).json();
        (counts["names"] == json!({ "keyed": { "dead": 3000 }, "sms": { "dead": 45 } }))
            .then_some(as_of)
    });
    let page = web.http.get("/admin").text;
    assert!(page.contains("Delete 3,045 dead tasks?\n3,000 × keyed\n45 × sms"), "{page}");
    database.add_dead([6000], "keyed", "died after the question");

    let control = |path: &str| web.http.control(&format!("/admin/durable/found/{path}"));
    web.http.post("/admin/durable/found/delete?state=dead", &[]).assert_refused(401, "Bearer");
    control("delete?name=sms").assert_refused(400, "needs `state`");
    control("delete?state=dead&nmae=sms").assert_refused(400, "`nmae`");
    let (mut changed, mut refusals, mut before) = (0, Vec::new(), json!(i64::MAX));
    while !before.is_null() {
        let mut part =
            control(&format!("retry?state=dead&name=keyed&asOf={as_of}&before={before}")).json();
        changed += part["changed"].as_u64().unwrap();
        refusals.extend(part["refusals"].as_array().unwrap().clone());
        before = part["before"].take();
    }
    let example =
        format!("task 1002 was not retried, since its `dedup_key` is taken by task {holder}");
    assert_eq!((changed, refusals), (2998, vec![json!({ "count": 2, "example": example })]));
    let kept = control("delete?state=due&before=1010").json();
    assert_eq!((&kept["changed"], &kept["refusals"][0]["count"]), (&json!(0), &json!(8)));
    assert_eq!((database.count("state = 'ready'"), database.count("state = 'dead'")), (2999, 48));
}
