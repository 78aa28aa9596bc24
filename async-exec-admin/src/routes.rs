//! The table of routes, and the headers on every answer.

use std::sync::Arc;

use axum::http::{HeaderValue, header};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Router, middleware};

use crate::{Context, control, health, json, page};

/// No inline code, should escaping ever fail, and no framing, which would let another site borrow
/// an operator's click.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    connect-src 'self'; img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub(crate) fn router(context: Arc<Context>) -> Router {
    Router::new()
        .route("/", get(page::serve))
        .route("/health", get(health::serve))
        .route("/scheduledtasks", get(json::boot::scheduled_tasks))
        .route("/executors", get(json::executors))
        .route("/failures", get(json::failures))
        .route("/jobs", get(json::jobs::list))
        // A wildcard, because a name may hold `/`, and some proxies decode `%2F`.
        .route("/jobs/{*job}", get(json::jobs::one).post(control::job))
        .route("/durable", get(json::durable))
        .route("/durable/dead/{id}/retry", post(control::retry))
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
