//! A stored schedule.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use super::{NamedPath, change, name_and_action};
use crate::access::Authorized;
use crate::problem::Problem;
use crate::store::checked_name;

pub(crate) async fn one(
    Authorized(context): Authorized,
    path: NamedPath,
) -> Result<Response, Problem> {
    let (name, action) = name_and_action(path, &["run", "pause", "resume"])?;
    let (store, subject) =
        (context.needs_task_store()?, format!("schedule `{}`", checked_name(&name)?));
    change((subject, action), async move {
        let done = |is_found: bool| is_found.then(|| StatusCode::NO_CONTENT.into_response());
        let stored = |id: i64| (StatusCode::ACCEPTED, Json(json!({ "task": id }))).into_response();
        let answer = match action {
            "run" => store.run_schedule(&name).await?.map(stored),
            "pause" => done(store.pause_schedule(&name).await?),
            _ => done(store.resume_schedule(&name).await?),
        };
        answer.ok_or_else(|| Problem::no_schedule(&name))
    })
    .await
}
