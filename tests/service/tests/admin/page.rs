//! What can be told of the page without a browser.

use async_exec_runtime::{ExecutorConfig, Job, Schedule, Zone};
use async_exec_service_tests::{Database, Gate, Service, wait_until};
use async_exec_store_tests::Kind;
use async_exec_store_tests::tasks::numbered;

use crate::{failing, idle, with_jobs};

#[test]
fn markup_in_any_name_or_message_is_escaped() {
    const MARKUP: &str = r#""><xmp>&amp;"#;
    let database = Database::new(Kind::Sqlite);
    database.add_dead([1], MARKUP, MARKUP);
    let store = database.replica(MARKUP);
    database
        .tokio
        .block_on(store.schedule(MARKUP, Schedule::cron("@yearly").unwrap(), numbered(0, 0)))
        .unwrap();
    database.tokio.block_on(store.pause_tasks(MARKUP)).unwrap();
    let job = failing(MARKUP, MARKUP).executor(MARKUP).lock(MARKUP);
    let builder = with_jobs([job]).executor(MARKUP, ExecutorConfig::tokio()).with(store);
    let service = Service::start(builder);
    service.run(MARKUP);
    let text = "%22%3E%3Cxmp%3E";
    let whole = "%22%3E%3Cxmp%3E%26amp%3B";
    for (query, mark) in [
        (
            format!("q={text}&name={whole}&error={text}&schedule={text}"),
            "data-schedule=\"&quot;&gt;",
        ),
        (format!("key={text}"), "data-job=\"&quot;&gt;&lt;xmp&gt;&amp;amp;\""),
        (format!("job={whole}"), "id=\"runs\""),
        ("task=1".to_owned(), "id=\"attempts\""),
    ] {
        let page = service.http.get(&format!("/admin?{query}")).text;
        assert!(page.contains(mark) && !page.contains("<xmp"), "{page}");
    }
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
}

#[test]
fn a_bad_query_gives_the_page_and_says_why() {
    let service = Service::start(with_jobs([idle("sweep")]));
    for (query, why) in [("show=%3Cxmp%3E", "&lt;xmp&gt;"), ("page=-1", "page"), ("task=x", "task")]
    {
        let answer = service.http.get(&format!("/admin?{query}"));
        assert_eq!(
            (answer.status, answer.headers["content-type"].as_bytes()),
            (400, &b"text/html; charset=utf-8"[..])
        );
        let complaint =
            answer.text.split_once("was ignored").unwrap().1.split_once("</p>").unwrap().0;
        assert!(
            complaint.contains(why) && answer.text.contains("data-job=\"sweep\""),
            "{complaint}"
        );
    }
}

#[test]
fn a_job_with_a_zone_shows_its_next_run_there_too() {
    let schedule =
        Schedule::cron("0 0 3 1 1 *").unwrap().zone("Asia/Tokyo".parse::<Zone>().unwrap());
    let page = Service::start(with_jobs([Job::new("new year", schedule, |_| async {})]))
        .http
        .get("/admin")
        .text;
    assert!(
        page.contains("Jan 1, 03:00:00 Asia/Tokyo") && page.contains("Dec 31, 18:00:00 UTC"),
        "{page}"
    );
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
