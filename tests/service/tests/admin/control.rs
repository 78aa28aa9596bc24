use async_exec_runtime::Job;
use async_exec_service_tests::{Gate, Service, TOKEN, manual, wait_until};
use axum::Router;

use crate::{idle, with_jobs};

#[test]
fn a_job_is_run_paused_and_resumed() {
    let gate = Gate::default();
    let held = gate.clone();
    let service = Service::start(with_jobs([Job::new("sweep", manual(), move |_| held.passed())]));
    assert_eq!(service.http.control("/admin/jobs/sweep/run").status, 202);
    wait_until("the run to begin", || service.job("sweep").running_since.is_some());
    service.http.control("/admin/jobs/sweep/run").assert_refused(409, "it is running");
    gate.open();
    wait_until("the run to end", || service.job("sweep").runs == 1);

    assert_eq!(service.http.control("/admin/jobs/sweep/pause").status, 204);
    assert!(service.job("sweep").paused);
    assert_eq!(service.http.control("/admin/jobs/sweep/resume").status, 204);
    assert!(!service.job("sweep").paused);
}

#[test]
fn awkward_names_work_in_routes() {
    let spellings = [
        ("Feed::poll", "Feed::poll"),
        ("tenant/7", "tenant/7"),
        ("tenant/8/", "tenant%2F8%2F"),
        ("/rooted", "%2Frooted"),
        ("a/run", "a/run"),
        ("50% off? #1", "50%25%20off%3F%20%231"),
        ("müll 掃除", "m%C3%BCll%20%E6%8E%83%E9%99%A4"),
    ];
    let service = Service::start(with_jobs(spellings.map(|(name, _)| idle(name))));
    for (name, path) in spellings {
        assert_eq!(
            service.http.control(&format!("/admin/jobs/{path}/pause")).status,
            204,
            "{name}"
        );
        let job = service.http.get(&format!("/admin/jobs/{path}")).json();
        assert_eq!((&job["name"], &job["paused"]), (&name.into(), &true.into()));
    }
}

#[test]
fn bad_paths_are_explained() {
    let service = Service::start(with_jobs([idle("sweep")]));
    let refused = |path: &str, status, cause| {
        service.http.control(&format!("/admin/{path}")).assert_refused(status, cause);
    };
    refused("jobs/swep/run", 404, "no job `swep`");
    refused("jobs/sweep/stop", 404, "must end in");
    refused("jobs/sweep", 404, "must end in");
    refused("jobs/%FF/run", 400, "UTF-8");
    refused("durable/dead/one/retry", 400, "one");
    refused("durable/dead/1/retry", 404, "no dead task 1");
    refused("service/jobs/sweep/pause", 404, "no store");
}

#[test]
fn any_prefix_works() {
    let service = Service::with_app(with_jobs([idle("sweep")]), |admin| {
        let admin = admin.token(TOKEN).into_router();
        Router::new()
            .nest_service("/ops/background", admin.clone())
            .nest_service("/tenants/{tenant}/admin", admin.clone())
            .nest("/nested", admin.clone())
            .merge(admin)
    });
    for page in ["/", "/ops/background", "/ops/background/", "/tenants/7/admin/", "/nested"] {
        assert!(service.http.get(page).text.contains("sweep"), "{page}");
        let script = service.http.get(&format!("{page}?asset=script"));
        assert_eq!(script.headers["content-type"], "text/javascript; charset=utf-8");
        let prefix = page.trim_end_matches('/');
        assert_eq!(service.http.get(&format!("{prefix}/health")).status, 200, "{page}");
        assert_eq!(service.http.control(&format!("{prefix}/jobs/sweep/pause")).status, 204);
    }
}
