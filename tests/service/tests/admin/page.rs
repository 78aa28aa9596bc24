//! What can be told of the page without a browser.

use async_exec_runtime::ExecutorConfig;
use async_exec_service_tests::{FakeStore, Gate, Service, wait_until};

use crate::{failing, idle, with_jobs};

#[test]
fn markup_in_any_name_or_message_is_escaped() {
    const MARKUP: &str = r#""><xmp>&amp;"#;
    let store = FakeStore::default();
    store.add_dead(1, MARKUP, MARKUP);
    let job = failing(MARKUP, MARKUP).executor(MARKUP).lock(MARKUP);
    let builder = with_jobs([job]).executor(MARKUP, ExecutorConfig::tokio()).with(store);
    let service = Service::start(builder);
    service.run(MARKUP);
    let page = service.http.get("/admin?q=%22%3E%3Cxmp%3E").text;
    assert!(page.contains("data-job=\"&quot;&gt;&lt;xmp&gt;&amp;amp;\""), "{page}");
    assert!(!page.contains("<xmp"), "{page}");
}

#[test]
fn ten_thousand_jobs_make_a_small_page_with_the_failing_one_first() {
    let jobs = (0..9999).map(|at| idle(&format!("tenant-{at:04}")));
    let service = Service::start(with_jobs(jobs.chain([failing("zebra", "no route")])));
    service.run("zebra");
    let listed = |query: &str| -> Vec<String> {
        let page = service.http.get(&format!("/admin?{query}")).text;
        assert!(page.len() < 40_000, "{} bytes", page.len());
        let rows = page.split("data-job=\"").skip(1);
        rows.map(|row| row.split('"').next().unwrap().to_owned()).collect()
    };
    assert_eq!(listed("")[..2], ["zebra", "tenant-0000"]);
    assert_eq!(listed("page=2")[0], "tenant-0024");
    assert_eq!(listed(&format!("page={}", usize::MAX)).last().unwrap(), "tenant-9998");
    assert_eq!(listed("show=failing"), ["zebra"]);
    assert_eq!(listed("q=TENANT-4242"), ["tenant-4242"]);
    service.http.get("/admin?show=sleepy").assert_refused(400, "sleepy");
}

#[test]
fn the_chart_shows_a_full_executor_and_its_rejections() {
    let config = ExecutorConfig::tokio().concurrency_limit(1).queue_capacity(1);
    let service = Service::start(with_jobs([]).executor("mail", config));
    let (mail, gate) = (service.handle.executor("mail").unwrap(), Gate::default());
    let path = |class: &str| {
        let page = service.http.get("/admin").text;
        let card = page.split("<article").find(|card| card.contains("<h3>mail<")).unwrap();
        Some(card.split_once(&format!("class=\"{class}\" d=\""))?.1.split_once('"')?.0.to_owned())
    };
    assert_eq!(path("rejected").unwrap(), "");
    wait_until("a rejection mark", || {
        mail.spawn(gate.passed());
        !path("rejected").unwrap().is_empty()
    });
    for class in ["busy", "queue"] {
        assert!(path(class).unwrap().contains("V0h"), "`{class}` does not reach the top edge");
    }
    gate.open();
}
