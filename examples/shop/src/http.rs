//! Request ids and error responses.

use axum::Json;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tracing::Instrument;

const HEADER: &str = "x-request-id";

tokio::task_local!(pub(crate) static REQUEST_ID: String);

/// Handles the request in a span with its id, which a task in memory enters too. A durable task may run
/// in another process, and gets the id from the task-local.
pub(crate) async fn with_request_id(request: Request, next: Next) -> Response {
    let given = request.headers().get(HEADER).and_then(|id| id.to_str().ok());
    let is_plain = |id: &&str| {
        (1..=64).contains(&id.len())
            && id.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-')
    };
    let id =
        given.filter(is_plain).map_or_else(|| format!("{:016x}", fastrand::u64(..)), str::to_owned);
    let span = tracing::info_span!("request", request_id = %id);
    let response = REQUEST_ID.scope(id.clone(), next.run(request)).instrument(span).await;
    ([(HEADER, id)], response).into_response()
}

pub(crate) struct Refusal(pub(crate) StatusCode, pub(crate) &'static str);

/// The cause of an unexpected error goes to the log, not to the customer.
impl<E: Into<anyhow::Error>> From<E> for Refusal {
    fn from(error: E) -> Self {
        tracing::error!("{:#}", error.into());
        Self(StatusCode::INTERNAL_SERVER_ERROR, "internal error")
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(serde_json::json!({ "error": self.1 }))).into_response()
    }
}
