use async_exec_admin::Admin;
use async_exec_service_tests::{FakeStore, Service, TOKEN};

use crate::{idle, with_jobs};

const PAUSE: &str = "/admin/jobs/sweep/pause";
const OPERATOR: (&str, &str) = ("cookie", "role=operator");

fn by_cookie() -> Service {
    Service::with_admin(with_jobs([idle("sweep")]), |admin| {
        admin
            .open_reads()
            .authorize(|request| request.headers.get("cookie").is_some_and(|it| it == OPERATOR.1))
    })
}

#[test]
fn every_control_route_is_refused_by_default() {
    let store = FakeStore::default();
    store.add_dead(1, "mail", "bounced");
    let service = Service::with_admin(with_jobs([idle("sweep")]).with(store), Admin::open_reads);
    for path in ["jobs/sweep/run", "jobs/sweep/pause", "jobs/sweep/resume", "durable/dead/1/retry"]
    {
        service.http.control(&format!("/admin/{path}")).assert_refused(403, "read-only");
    }
    assert!(!service.job("sweep").paused);
    assert_eq!(service.http.get("/admin/durable").json()["dead"], 1);
    assert!(!service.http.get("/admin").text.contains("<button"));
}

#[test]
fn only_the_whole_token_in_the_header_allows_control() {
    let service = Service::start(with_jobs([idle("sweep")]));
    let missing = service.http.post(PAUSE, &[]);
    missing.assert_refused(401, "Bearer <token>");
    assert_eq!(missing.headers["www-authenticate"], "Bearer");
    for wrong in
        ["Bearer correct", "Bearer correct horses", "Bearer ", "Basic correct horse", TOKEN]
    {
        assert_eq!(service.http.post(PAUSE, &[("authorization", wrong)]).status, 401, "{wrong}");
    }
    assert_eq!(service.http.post(&format!("{PAUSE}?token=correct%20horse"), &[]).status, 401);
    assert!(!service.job("sweep").paused);

    assert_eq!(service.http.post(PAUSE, &[("authorization", "bearer correct horse")]).status, 204);
    assert!(service.job("sweep").paused);
    assert!(!service.http.get("/admin").text.contains(TOKEN));
}

#[test]
fn an_empty_token_allows_nothing_and_a_trailing_newline_is_dropped() {
    for token in ["", " \n"] {
        let service = Service::with_admin(with_jobs([idle("sweep")]), |admin| admin.token(token));
        service.http.post(PAUSE, &[("authorization", "Bearer ")]).assert_refused(403, "read-only");
    }
    let service =
        Service::with_admin(with_jobs([idle("sweep")]), |admin| admin.token(format!("{TOKEN}\n")));
    assert_eq!(service.http.control(PAUSE).status, 204);
}

#[test]
fn the_application_can_decide() {
    let service = by_cookie();
    service.http.post(PAUSE, &[("cookie", "role=guest")]).assert_refused(403, "does not allow");
    assert!(!service.job("sweep").paused);
    assert_eq!(service.http.post(PAUSE, &[OPERATOR]).status, 204);
    assert!(!service.http.get("/admin").text.contains("<button"));
    assert!(service.http.send("GET", "/admin", &[OPERATOR], "").text.contains("<button"));
}

#[test]
fn another_origin_is_refused_despite_the_cookie() {
    let service = by_cookie();
    let foreign = [
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
        ("origin", "http://other.example"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
    ];
    for header in foreign {
        service.http.post(PAUSE, &[OPERATOR, header]).assert_refused(403, "another origin");
    }
    assert!(!service.job("sweep").paused);

    assert_eq!(service.http.post(PAUSE, &[OPERATOR, ("origin", &service.http.origin)]).status, 204);
    let behind_a_proxy =
        [OPERATOR, ("origin", "https://public.example"), ("sec-fetch-site", "same-origin")];
    assert_eq!(service.http.post(PAUSE, &behind_a_proxy).status, 204);
}

#[test]
fn a_link_changes_nothing_and_the_page_cannot_be_framed() {
    let service = by_cookie();
    assert_eq!(service.http.send("GET", PAUSE, &[OPERATOR], "").status, 404);
    assert!(!service.job("sweep").paused);
    let page = service.http.get("/admin");
    let policy = page.headers["content-security-policy"].to_str().unwrap();
    assert!(policy.contains("frame-ancestors 'none'"), "{policy}");
}

const READS: [&str; 12] = [
    "",
    "/scheduledtasks",
    "/executors",
    "/failures",
    "/jobs",
    "/jobs/leak",
    "/service/replicas",
    "/service/jobs/leak",
    "/durable",
    "/durable/tasks",
    "/durable/names",
    "/schedules",
];

#[test]
fn nothing_is_readable_without_authority_but_whether_it_is_up() {
    type Configure = fn(Admin) -> Admin;
    let configurations: [(Configure, u16); 3] = [
        (|admin| admin, 403),
        (|admin| admin.token(TOKEN), 401),
        (|admin| admin.authorize(|request| request.headers.contains_key("authorization")), 403),
    ];
    for (index, (configure, status)) in configurations.into_iter().enumerate() {
        let mut service =
            Service::with_admin(with_jobs([crate::failing("leak", "hunter2")]), configure);
        service.run("leak");
        service.shut_down();
        let get = |path: &str, headers: &[_]| {
            service.http.send("GET", &format!("/admin{path}"), headers, "")
        };
        for path in READS {
            let answer = get(path, &[]);
            assert_eq!(answer.status, status, "{path}");
            assert!(!answer.text.contains("hunter2") && !answer.text.contains("leak"), "{path}");
        }
        let health = get("/health", &[]);
        assert_eq!((health.status, health.json()), (503, serde_json::json!({ "status": "DOWN" })));
        let bearer = format!("Bearer {TOKEN}");
        let with_token = |path| get(path, &[("authorization", &bearer)]).text;
        assert_eq!(with_token("/failures").contains("hunter2"), index > 0);
        assert_eq!(with_token("/health").contains("has stopped"), index > 0);
    }
}
