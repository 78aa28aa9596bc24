//! Refusals, as `{"error": "…"}`.

use async_exec_store::StoreError;
use axum::Json;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};

pub(crate) struct Problem {
    status: StatusCode,
    message: String,
    is_outcome_unknown: bool,
}

impl Problem {
    pub(crate) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), is_outcome_unknown: false }
    }

    pub(crate) fn status(&self) -> StatusCode {
        self.status
    }

    pub(crate) fn message(&self) -> &str {
        &self.message
    }

    pub(crate) fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub(crate) fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub(crate) fn no_schedule(name: &str) -> Self {
        Self::not_found(format!("there is no stored schedule `{name}`"))
    }

    pub(crate) fn no_task_store() -> Self {
        Self::not_found("this instance has no store of durable tasks")
    }

    pub(crate) fn no_job(name: &str) -> Self {
        Self::not_found(format!("there is no job `{name}`"))
    }

    pub(crate) fn store(why: String) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, format!("the store is unreachable: {why}"))
    }

    /// Reports a change that the store may have made, or may yet make.
    pub(crate) fn unknown_outcome(why: impl std::fmt::Display) -> Self {
        let message = format!("the outcome is unknown: {why}");
        Self { is_outcome_unknown: true, ..Self::new(StatusCode::SERVICE_UNAVAILABLE, message) }
    }
}

/// Converts the error of a change to the store.
impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        if error.is_outcome_unknown() {
            Self::unknown_outcome(error)
        } else if error.is_unreachable() {
            Self::store(error.to_string())
        } else if error.is_conflict() {
            Self::new(StatusCode::CONFLICT, error.to_string())
        } else {
            Self::new(StatusCode::SERVICE_UNAVAILABLE, format!("the store refused it: {error}"))
        }
    }
}

impl From<PathRejection> for Problem {
    fn from(rejection: PathRejection) -> Self {
        Self::new(rejection.status(), rejection.body_text())
    }
}

impl From<QueryRejection> for Problem {
    fn from(rejection: QueryRejection) -> Self {
        Self::new(rejection.status(), rejection.body_text())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut body = serde_json::json!({ "error": self.message });
        if self.is_outcome_unknown {
            body["outcome"] = "unknown".into();
        }
        let mut response = (self.status, Json(body)).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            let scheme = HeaderValue::from_static("Bearer");
            response.headers_mut().insert(header::WWW_AUTHENTICATE, scheme);
        }
        response
    }
}
