//! What an operator does on the page.

use async_exec_service_tests::{Database, Service, wait_until};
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
    page.sign_in();
    page.double_click(&button("Retry mail #3"), || {
        wait_until("the row to go", || page.texts("#task-list li:not(.gone)").len() == 2)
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
fn all_the_dead_of_one_name_are_retried_at_once() {
    let database = Database::new(Kind::Sqlite);
    database.add_dead(1..=3000, "mail", "bounced");
    database.add_dead(3001..=3045, "sms", "no signal");
    let service = Service::start(with_jobs([]).with(database.replica("web")));
    let page = open(&service, "/admin");
    page.sign_in();
    page.fill("#error-search", "SIGNAL");
    page.wait_for_text("#task-filters [aria-current]", "All 45");
    page.click("#health a[href*='name=mail']");
    page.wait_for_text("#task-filters [aria-current]", "3,000");
    page.screenshot("tasks");
    for is_sure in [false, true] {
        assert_eq!(database.count("state = 'dead'"), 3045);
        page.answer(is_sure);
        page.click("[data-key='durable/found/retry']");
        assert!(
            page.evaluate("window.asked")
                .as_str()
                .unwrap()
                .starts_with("Retry 3,000 dead tasks?\n3,000 × mail\n\n")
        );
        page.wait_for_refresh();
    }
    page.wait_for_text("#notice.good", "3,000 tasks queued again.");
    assert_eq!(database.count("state = 'dead'"), 45);
}

#[test]
fn ticked_rows_stay_ticked_when_others_push_them_off_the_page_and_no_waiting_task_is_deleted() {
    let database = Database::new(Kind::Sqlite);
    database.add_dead(1..=3, "mail", "bounced");
    let service = Service::start(with_jobs([]).with(database.replica("web")));
    let page = open(&service, "/admin");
    page.sign_in();
    page.click("#select-all");
    database.add_dead(11..=50, "sms", "no signal");
    database.tokio.block_on(database.store.retry_dead(2)).unwrap();
    page.wait_for_text("#task-list", "sms #50");
    page.answer(true);
    page.click(&button("Delete the selected tasks"));
    page.wait_for_text(
        "#notice.warn",
        "2 tasks deleted. 1 task not changed: task 2 has not ended, or is gone.",
    );
    assert_eq!(page.evaluate("window.asked"), "Delete the 3 tasks selected?\n3 × mail");
    assert_eq!((database.count("name = 'mail'"), database.count("id = 2")), (1, 1));
}

#[test]
fn no_row_moves_under_the_pointer_after_an_action() {
    let database = Database::new(Kind::Sqlite);
    database.add_dead(1..=2, "mail", "bounced");
    database.add_dead([3], "sms", "no signal");
    let service = Service::start(with_jobs([]).with(database.replica("web")));
    let page = open(&service, "/admin");
    page.sign_in();
    let before = page.top_of(&button("Retry mail #2"));
    page.click(&button("Retry sms #3"));
    wait_until("the banner to lose a line", || page.texts("#health li").len() == 1);
    assert_eq!(page.top_of(&button("Retry mail #2")), before);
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
