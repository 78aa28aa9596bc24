//! Request ids and error responses.

use axum::Json;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tracing::Instrument;

const HEADER: &str = "x-request-id";

#[derive(Clone)]
pub(crate) struct RequestId(pub(crate) String);

/// Handles the request in a span with its id. A task enters its caller's span, so that is all it
/// takes for the id to appear in the task's log lines.
pub(crate) async fn with_request_id(mut request: Request, next: Next) -> Response {
    let given = request.headers().get(HEADER).and_then(|id| id.to_str().ok());
    let is_plain = |id: &&str| {
        (1..=64).contains(&id.len())
            && id.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-')
    };
    let id =
        given.filter(is_plain).map_or_else(|| format!("{:016x}", fastrand::u64(..)), str::to_owned);
    request.extensions_mut().insert(RequestId(id.clone()));
    let span = tracing::info_span!("request", request_id = %id);
    ([(HEADER, id)], next.run(request).instrument(span).await).into_response()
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
