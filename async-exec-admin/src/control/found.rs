//! One action on all the tasks that a filter finds.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use async_exec_store::{Applied, Store, StoreError, TaskAction, TaskQuery};
use axum::Json;
use axum::extract::Query;
use axum::extract::rejection::QueryRejection;
use serde::Serialize;

use super::tasks::action_named;
use super::{NamedPath, change};
use crate::access::Authorized;
use crate::filter::TaskFilter;
use crate::problem::Problem;

const BATCH: usize = 500;
/// After this long the route answers, and says where the next request is to go on.
const ANSWER_AFTER: Duration = Duration::from_secs(2);

#[derive(Default, Serialize)]
pub(crate) struct Report {
    changed: u64,
    /// These tasks are not among the changed, since each may still succeed.
    stopping: u64,
    refusals: Vec<Refusal>,
    before: Option<i64>,
}

/// Some tasks that were refused for one reason, with the message for the first of them.
#[derive(Serialize)]
struct Refusal {
    count: u64,
    example: String,
}

impl Report {
    fn add(&mut self, applied: Applied) {
        let kind = |message: &str| message.replace(|it: char| it.is_ascii_digit(), "");
        match applied {
            Applied::Refused(why) => {
                match self.refusals.iter_mut().find(|it| kind(&it.example) == kind(&why)) {
                    Some(alike) => alike.count += 1,
                    None => self.refusals.push(Refusal { count: 1, example: why }),
                }
            }
            Applied::Stopping => self.stopping += 1,
            _ => self.changed += 1,
        }
    }

    /// The action goes by falling id, so that no task is met twice.
    async fn fill(
        &mut self,
        store: &Store,
        action: TaskAction,
        query: TaskQuery,
    ) -> Result<(), StoreError> {
        let began = Instant::now();
        loop {
            let batch = self.before.take().into_iter().fold(query.clone(), TaskQuery::before);
            let ids = store.task_ids(batch.limit(BATCH)).await?;
            if !ids.is_empty() {
                store.apply(action, &ids).await?.into_iter().for_each(|applied| self.add(applied));
            }
            self.before = ids.get(BATCH - 1).copied();
            if self.before.is_none() || began.elapsed() > ANSWER_AFTER {
                return Ok(());
            }
        }
    }
}

pub(crate) async fn change_all(
    Authorized(context): Authorized,
    path: NamedPath,
    parameters: Result<Query<BTreeMap<String, String>>, QueryRejection>,
    filter: Result<Query<TaskFilter>, QueryRejection>,
) -> Result<Json<Report>, Problem> {
    let (store, (name, action), Query(filter)) =
        (context.needs_task_store()?, action_named(&path?.0.subject)?, filter?);
    // A misspelt filter would let the action reach more tasks than were meant.
    if let Some(unknown) =
        parameters?.keys().find(|it| !TaskFilter::PARAMETERS.contains(&it.as_str()))
    {
        return Err(Problem::bad_request(format!("there is no filter `{unknown}`")));
    } else if filter.state.is_none() {
        return Err(Problem::bad_request("an action on many tasks needs `state`"));
    }
    let query = filter.query()?;
    change((format!("the tasks with {}", filter.to_query_string()), name), async move {
        let mut report = Report::default();
        match report.fill(&store, action, query).await {
            Ok(()) => Ok(Json(report)),
            Err(error) if report.changed + report.stopping == 0 => Err(error.into()),
            Err(error) => Err(Problem::unknown_outcome(format_args!(
                "{} tasks were changed, and then: {error}",
                report.changed + report.stopping
            ))),
        }
    })
    .await
}
