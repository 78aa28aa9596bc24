//! The page by keyboard alone, and on a phone.

use std::time::Duration;

use async_exec_service_tests::{Database, Service, TOKEN, wait_until};
use async_exec_store::{Signal, Steps, durable_task};
use async_exec_store_tests::Kind;

use crate::{button, failing, open, with_jobs};

const DAY: Duration = Duration::from_secs(86_400);
const APPROVED: Signal<bool> = Signal::new("approved");

#[durable_task(search_by = order, report_args)]
async fn deliver(order: &str, steps: &mut Steps) -> Result<(), String> {
    steps.run("charge", async || Ok::<_, String>(format!("paid {order}"))).await?;
    steps.all("pack", [pack(), pack()]).await;
    steps.sleep("cool off", DAY).await;
    steps.wait("review", APPROVED, DAY).await;
    Ok(())
}

#[durable_task]
async fn pack() {}

fn start() -> (Service, Database) {
    let database = Database::new(Kind::Sqlite);
    database.tokio.block_on(deliver("A-17").enqueue(&database.store)).unwrap();
    let builder = with_jobs([failing("sync", "no route".to_owned()).lock("sync")])
        .with(database.replica("web").concurrency(4));
    let service = Service::with_admin(builder, |admin| admin.token(TOKEN).signal(APPROVED));
    service.run("sync");
    (service, database)
}

#[test]
fn an_order_is_found_woken_and_approved_by_keyboard_alone() {
    let (service, _database) = start();
    let page = open(&service, "/admin");
    page.tab_to("#token", 2);
    page.type_text(TOKEN);
    page.press("Enter");
    wait_until("the page to take the focus", || page.has_focus("#live"));

    page.tab_to(&button("Pause sync"), 15);
    page.press("Enter");
    page.wait_for_text("[data-job=sync] .actions", "Resume");
    page.press("Enter");
    page.wait_for_refresh();
    page.wait_for_refresh();
    assert!(service.job("sync").paused);

    page.tab_to("#task-search", 8);
    page.type_text("a-17");
    page.wait_for_text("#task-list", "deliver #1");
    page.tab_to("[data-key='open 1']", 20);
    page.press("Enter");
    page.wait_for_text("#steps", "asleep until");
    wait_until("the task to take the focus", || page.has_focus("#task"));
    page.tab_to(&button("Wake deliver #1"), 1);
    page.press("Enter");
    page.wait_for_text("#steps", "for the signal");
    page.screenshot("timeline");
    page.tab_to("#signal-value", 6);
    page.type_text("true");
    page.press("Enter");
    page.wait_for_text("#attempts", "succeeded");

    page.evaluate("document.getElementById('task').focus()");
    page.tab_to("[data-key=close]", 2);
    page.press("Enter");
    wait_until("the focus to come back", || page.has_focus("[data-key='open 1']"));
    assert_eq!(page.evaluate("location.search"), "?key=a-17");
}

#[test]
fn on_a_phone_values_have_labels_targets_are_large_and_a_lost_connection_is_on_screen() {
    let (service, _database) = start();
    let page = open(&service, "/admin");
    page.set_screen(390, 700);
    page.sign_in();
    let small_targets =
        "[...document.querySelectorAll('a, button, input, summary')].filter((it) => {
        const { width, height } = it.getBoundingClientRect();
        return width && (width < 24 || height < 24);
    }).map((it) => it.outerHTML).join()";
    for (query, name) in [("task=1", "phone-task"), ("state=all", "phone")] {
        page.go_to(&format!("{}/admin?{query}", service.http.origin));
        assert_eq!(page.evaluate(small_targets), "");
        page.screenshot(name);
    }
    let label = "getComputedStyle(document.querySelector('td.next'), '::before').content";
    assert_eq!(page.evaluate(label), "\"Next run\"");
    page.tap("[aria-label='Runs of sync']");
    for text in ["failed", "UTC", "on web", "no route"] {
        page.wait_for_text("#runs li", text);
    }

    page.go_to(&format!("{}/admin", service.http.origin));
    page.evaluate("scrollTo(0, 900)");
    drop(service);
    page.wait_for_text("#offline", "This page is stale");
    assert!(page.evaluate("scrollY").as_f64().unwrap() > 500.0 && page.top_of("#offline") == 0.0);
}
