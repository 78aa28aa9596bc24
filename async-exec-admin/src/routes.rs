//! The table of routes, and the headers on every answer.

use std::sync::Arc;

use axum::http::{HeaderValue, header};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Router, middleware};

use crate::{Context, access, control, health, json, page};

/// The policy forbids inline code, should escaping ever fail, and framing, which would let another
/// site borrow an operator's click.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    connect-src 'self'; img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub(crate) fn router(context: Arc<Context>) -> Router {
    Router::new()
        .route("/scheduledtasks", get(json::boot::scheduled_tasks))
        .route("/attention", get(json::attention))
        .route("/sign-in", post(access::sign_in))
        .route("/sign-out", post(access::sign_out))
        .route("/executors", get(json::executors))
        .route("/failures", get(json::failures))
        .route("/jobs", get(json::jobs::list))
        // The route has a wildcard, because a name may hold `/`, and some proxies decode `%2F`.
        .route("/jobs/{*subject}", get(json::jobs::one).post(control::jobs::here))
        .route("/service/replicas", get(json::service::replicas))
        .route("/service/jobs", get(json::service::jobs))
        .route("/service/jobs/{*subject}", get(json::service::job).post(control::jobs::everywhere))
        .route("/durable", get(json::durable))
        .route("/durable/dead/{id}/retry", post(control::tasks::retry_dead))
        .route("/durable/dead/retry", post(control::tasks::retry_all_dead))
        .route("/durable/dead/delete", post(control::tasks::delete_all_dead))
        .route("/durable/tasks", get(json::tasks::list))
        .route("/durable/tasks/{*subject}", get(json::tasks::one).post(control::tasks::by_ids))
        .route("/durable/counts", get(json::tasks::counts))
        .route("/durable/activity", get(json::tasks::activity))
        .route("/durable/found/{subject}", post(control::found::change_all))
        .route("/durable/signal", post(control::tasks::signal))
        .route("/durable/names", get(json::tasks::names))
        .route("/durable/names/{*subject}", post(control::tasks::by_name))
        .route("/schedules", get(json::schedules::list))
        .route("/schedules/{*subject}", get(json::schedules::one).post(control::schedules::one))
        .route_layer(middleware::from_fn_with_state(Arc::clone(&context), access::guard_reads))
        .route("/", get(page::serve))
        .route("/health", get(health::serve))
        .route_layer(middleware::map_response(add_headers))
        .with_state(context)
}

async fn add_headers(mut response: Response) -> Response {
    let headers = [
        (header::CACHE_CONTROL, "no-store"),
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        // Under an application's `no-referrer`, the page's own `POST` could say `Origin: null`.
        (header::REFERRER_POLICY, "same-origin"),
    ];
    for (name, value) in headers {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
