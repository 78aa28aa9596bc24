//! The admin page in headless Chromium.
#![cfg(unix)]

mod chromium;
mod operating;
mod reaching;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_exec_runtime::{Builder, Job, Schedule};
use async_exec_service_tests::{
    Database, FakeStore, Gate, Link, Service, TOKEN, manual, wait_until,
};
use async_exec_store_tests::Kind;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn};
use axum::response::{Html, IntoResponse};
use axum::{Router, routing};

use crate::chromium::Chromium;

const HOSTILE: &str =
    r#"<img src=x onerror="injected = 1"><script>injected = 1</script> & <b>bold</b>"#;

fn idle(name: &str) -> Job {
    Job::new(name, manual(), |_| async {})
}

fn failing(name: &str, message: String) -> Job {
    Job::blocking(name, manual(), move |_| Err::<(), _>(message.clone()))
}

fn with_jobs(jobs: impl IntoIterator<Item = Job>) -> Builder {
    jobs.into_iter().fold(async_exec_runtime::builder().on_error(|_| {}), Builder::job)
}

fn open(service: &Service, path: &str) -> Chromium {
    Chromium::open(&format!("{}{path}", service.http.origin))
}

fn button(label: &str) -> String {
    format!("button[aria-label='{label}']")
}

#[test]
fn the_buttons_need_the_token_and_then_control_jobs_and_dead_tasks() {
    let names = ["Feed::poll", "a/b c?#%", "掃除", ".."];
    let database = Database::new(Kind::Sqlite);
    database.add_dead([7], "mail", "bounced");
    let service = Service::start(with_jobs(names.map(idle)).with(database.replica("web")));
    let page = open(&service, "/admin");

    page.click(&button("Pause Feed::poll"));
    page.wait_for_text("#notice", "Sign in with the token");
    page.fill("#token", "guess");
    page.press("Enter");
    page.wait_for_text("#notice", "the token is wrong");
    assert!(!service.job("Feed::poll").paused);

    page.sign_in();
    page.click(&button("Pause Feed::poll"));
    page.wait_for_text("[data-job='Feed::poll'] .tag", "paused");
    wait_until("the job to pause", || service.job("Feed::poll").paused);
    page.click(&button("Resume Feed::poll"));
    wait_until("the job to resume", || !service.job("Feed::poll").paused);
    for name in names {
        page.click(&button(&format!("Run {name}")));
        page.wait_for_text(&format!("[data-job='{name}']"), "1 run");
    }
    page.click(&button("Retry mail #7"));
    wait_until("the dead task to go", || page.texts("#task-list li:not(.gone)").is_empty());
    assert_eq!(service.http.get("/admin/durable").json()["ready"], 1);
}

#[test]
fn html_in_an_error_is_text_after_a_refresh_and_after_a_load() {
    let service = Service::start(with_jobs([failing("<i>sync</i>", HOSTILE.to_owned())]));
    let page = open(&service, "/admin/");
    service.run("<i>sync</i>");
    for reload in [false, true] {
        if reload {
            page.go_to(&format!("{}/admin/", service.http.origin));
        }
        page.wait_for_text("#failures summary", HOSTILE);
        assert_eq!(page.texts(".last-error summary"), [HOSTILE]);
        assert_eq!(page.texts("#jobs .name"), ["<i>sync</i>"]);
        assert_eq!(page.texts("main :is(img, script, i, summary *)"), [""; 0]);
        assert_eq!(page.evaluate("'injected' in window"), false);
    }
    page.screenshot("html-in-error");

    page.click(".last-error summary");
    service.run("<i>sync</i>");
    page.wait_for_text("#jobs", "2 runs");
    assert_eq!(page.texts("details[open]").len(), 1, "a refresh closed the message");
}

#[test]
fn it_fits_a_phone_and_follows_dark_mode() {
    let long = "x".repeat(255);
    let database = Database::new(Kind::Sqlite);
    database.add_dead([7], &long, &long);
    let store = database.replica(&long);
    let jobs = [idle("Feed::poll"), failing(&long, long.repeat(20))];
    let service = Service::start(with_jobs(jobs).with(store));
    service.run(&long);
    let page = open(&service, "/admin");
    page.set_screen(390, 700);
    assert!(page.top_of("#health") < page.top_of("[data-job]"));
    page.click(".last-error summary");
    for query in [format!("job={long}"), "task=7".to_owned(), String::new()] {
        page.go_to(&format!("{}/admin?{query}", service.http.origin));
        for width in [1280, 920, 700, 320, 390] {
            page.set_screen(width, 1800);
            assert_eq!(page.evaluate("document.documentElement.scrollWidth"), width, "{query}");
        }
    }
    let red = |property| {
        let color = format!("getComputedStyle(document.body).{property}");
        page.evaluate(&format!("Number({color}.match(/\\d+/)[0])")).as_u64().unwrap()
    };
    assert!(red("backgroundColor") > 200 && red("color") < 60);
    page.prefer_dark();
    assert!(red("backgroundColor") < 60 && red("color") > 200);
    page.screenshot("phone-dark");
}

#[test]
fn ten_thousand_jobs_can_be_paged_searched_and_filtered() {
    let service = Service::start(with_jobs((0..10_000).map(|at| idle(&format!("tenant-{at:04}")))));
    service.handle.job("tenant-7777").unwrap().pause();
    let page = open(&service, "/admin/");
    page.sign_in();
    page.click("a[rel=next]");
    page.wait_for_text(".pager", "26–50 of 10,000");
    page.screenshot("ten-thousand-jobs");

    page.click("#job-filters [data-key=paused]");
    wait_until("the paused job", || page.texts("#jobs .name") == ["tenant-7777"]);
    page.click("#job-filters [data-key=all]");
    page.fill("#search", "4242");
    wait_until("the job that was searched for", || page.texts("#jobs .name") == ["tenant-4242"]);
    page.click(&button("Run tenant-4242"));
    wait_until("its run", || service.job("tenant-4242").runs == 1);
}

#[test]
fn ill_health_is_shown_with_its_reasons() {
    let (gate, store) = (Gate::default(), FakeStore::default());
    let (held, often) = (gate.clone(), Schedule::fixed_rate(Duration::from_millis(100)));
    let jobs = [idle("archive"), Job::new("stuck", often, move |_| held.passed())];
    let service = Service::with_admin(with_jobs(jobs).with(store.clone()), |admin| {
        admin.open_reads().overdue_after(Duration::from_millis(100))
    });
    let page = open(&service, "/admin");
    store.set_link(Link::Refusing);
    page.wait_for_text("#health", "job stuck is overdue by");
    page.wait_for_text("#health", "the store is unreachable: connection refused");
    assert_eq!(page.texts("#jobs .name"), ["stuck", "archive"]);
    assert!(
        page.evaluate("document.title")
            .as_str()
            .unwrap()
            .starts_with("Unhealthy: the store is unreachable")
    );
    page.screenshot("unhealthy");
    gate.open();
}

#[test]
fn a_service_that_stops_answering_does_not_look_healthy() {
    let down = Arc::new(AtomicBool::new(false));
    let is_down = Arc::clone(&down);
    let outage = from_fn(move |request: Request, next: Next| {
        let down = is_down.load(Ordering::SeqCst);
        async move {
            if down { StatusCode::BAD_GATEWAY.into_response() } else { next.run(request).await }
        }
    });
    let service =
        Service::with_app(with_jobs([]), |admin| admin.open_reads().into_router().layer(outage));
    let page = open(&service, "/");
    down.store(true, Ordering::SeqCst);
    page.wait_for_text("#offline", "not answering (status 502)");
    assert!(!page.texts("main")[0].contains("Healthy"));
    down.store(false, Ordering::SeqCst);
    page.wait_for_text("main", "Healthy");
}

#[test]
fn a_form_on_another_origin_cannot_borrow_the_operators_cookie() {
    let service = Service::with_admin(with_jobs([idle("sweep")]), |admin| {
        admin
            .open_reads()
            .authorize(|request| request.headers.get("cookie").is_some_and(|it| it == "operator=1"))
    });
    let admin = format!("{}/admin", service.http.origin);
    let form =
        format!("<form method=post action={admin}/jobs/sweep/pause><button>Go</button></form>");
    let other = service.serve_beside(Router::new().route("/", routing::get(Html(form))));
    let page = Chromium::open(&admin);
    page.evaluate("document.cookie = 'operator=1; path=/'");

    page.go_to(&other.origin);
    page.click("button");
    page.wait_for_text("body", "another origin");
    assert!(!service.job("sweep").paused);

    page.go_to(&admin);
    page.click(&button("Pause sweep"));
    wait_until("the page's own request", || service.job("sweep").paused);
}

#[test]
fn the_token_is_asked_for_once_behind_a_proxy_that_has_a_prefix() {
    let service = Service::with_app(with_jobs([idle("sweep")]), |admin| {
        // The router sees its paths without the prefix, as behind a proxy that strips one.
        Router::new().nest_service("/ops/jobs", admin.token(TOKEN).into_router())
    });
    let page = open(&service, "/ops/jobs");
    page.wait_for_text("#sign-in", "Sign in with the token");
    page.fill("#token", "pässword🦀");
    page.press("Enter");
    page.wait_for_text("#notice", "Refused: the token is wrong");
    page.sign_in();
    page.click(&button("Pause sweep"));
    wait_until("the job to pause", || service.job("sweep").paused);
    assert_eq!(page.evaluate("location.search + document.cookie"), "");

    page.go_to(&format!("{}/ops/jobs/?job=sweep", service.http.origin));
    page.wait_for_text("#job", "paused");
    page.click(&button("Sign out of this page"));
    page.wait_for_text("#sign-in", "Sign in with the token");
    assert!(page.texts("#job").is_empty());
}
