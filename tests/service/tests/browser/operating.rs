//! What an operator does on the page.

use async_exec_service_tests::{Database, Service, TOKEN, wait_until};
use async_exec_store_tests::Kind;
use axum::extract::Request;
use axum::http::{Method, StatusCode};
use axum::middleware::{Next, from_fn};
use axum::response::IntoResponse;

use crate::{button, idle, open, with_jobs};

#[test]
fn a_double_click_is_one_action() {
    let database = Database::new(Kind::Sqlite);
    database.add_dead(1..=3, "mail", "bounced");
    let service = Service::start(with_jobs([idle("sweep")]).with(database.replica("web")));
    let page = open(&service, "/admin");
    page.fill("#token", TOKEN);
    page.double_click(&button("Retry mail #3"), || {
        wait_until("the row to go", || page.texts("#task-list li").len() == 2)
    });
    page.double_click(&button("Pause sweep"), || {
        page.wait_for_text("[data-job=sweep] .actions", "Resume")
    });
    page.double_click(&button("Run sweep"), || {
        wait_until("the run", || service.job("sweep").runs == 1)
    });
    page.wait_for_refresh();
    page.wait_for_refresh();
    assert_eq!((database.count("state = 'ready'"), service.job("sweep").runs), (1, 1));
    assert!(service.job("sweep").paused);
}

#[test]
fn tasks_are_found_opened_and_changed_together() {
    let database = Database::new(Kind::Sqlite);
    database.add_dead(1..=30, "mail", "bounced");
    database.add_dead(31..=33, "sms", "no signal");
    let service = Service::start(with_jobs([]).with(database.replica("web")));
    let page = open(&service, "/admin");
    page.fill("#token", TOKEN);
    page.click("#durable a[rel=next]");
    wait_until("the second page", || page.texts("#task-list li").len() == 8);
    page.fill("#task-search", "sm");
    wait_until("the search", || {
        page.texts("#task-list .name") == ["sms #33", "sms #32", "sms #31"]
    });
    page.click("[data-key='open 32']");
    page.wait_for_text("#task", "no signal");

    page.click("#select-all");
    page.click("[aria-label='Select sms #33']");
    page.wait_for_refresh();
    page.screenshot("tasks");
    page.click(&button("Retry the selected tasks"));
    wait_until("two to go", || page.texts("#task-list .name") == ["sms #33"]);
    assert_eq!(database.count("state = 'ready' AND id IN (31, 32)"), 2);

    for is_sure in [false, true] {
        page.evaluate(&format!("window.confirm = () => {is_sure}"));
        page.click(&button("Delete sms #33"));
        page.wait_for_refresh();
        wait_until("the answer to count", || database.count("id = 33") == i64::from(!is_sure));
    }
}

#[test]
fn the_focus_and_a_selection_outlast_refreshes_which_still_tell_the_truth() {
    let mut service = Service::start(with_jobs([idle("archive"), idle("sweep")]));
    let page = open(&service, "/admin");
    page.evaluate(&format!("document.querySelector({:?}).focus()", button("Run sweep")));
    page.evaluate(
        "getSelection().selectAllChildren(document.querySelector('[data-job=archive] .name'))",
    );
    service.run("sweep");
    page.wait_for_text("[data-job=sweep]", "1 run");
    assert_eq!(
        page.evaluate("[document.activeElement.ariaLabel, `${getSelection()}`].join()"),
        "Run sweep,archive"
    );

    page.evaluate("getSelection().selectAllChildren(document.querySelector('main'))");
    service.shut_down();
    page.wait_for_text("#health", "the scheduler has stopped");
    drop(service);
    page.wait_for_text("#offline", "This page is stale");
}

#[test]
fn an_answer_that_a_proxy_lost_is_not_called_a_refusal() {
    let losing = from_fn(async |request: Request, next: Next| {
        let (is_control, answer) = (request.method() == Method::POST, next.run(request).await);
        if is_control { StatusCode::GATEWAY_TIMEOUT.into_response() } else { answer }
    });
    let service = Service::with_app(with_jobs([idle("sweep")]), |admin| {
        admin.authorize(|_| true).into_router().layer(losing)
    });
    let page = open(&service, "/?show=sleepy");
    page.wait_for_text("#bad-address", "sleepy");
    page.click(&button("Pause sweep"));
    page.wait_for_text("#notice", "Not known whether this was done");
    page.wait_for_text("[data-job=sweep] .tag", "paused");
}
