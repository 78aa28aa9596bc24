//! Reading stored tasks. These statements are the same on every database.

use std::collections::HashMap;

use async_exec_runtime::{Backlog, DeadTask};
use chrono::DateTime;

use super::Value::{Int, Ints, Sql};
use super::connections::Purpose;
use super::script::{Row, literal};
use super::tasks::BATCH_SIZE;
use super::{Dialect, SqlDriver, VERSION, Value};
use crate::driver::{Answer, RecordDriver};
use crate::model::{
    Edit, FailedAttempt, Progress, Result, StoreError, TaskQuery, TaskRecord, TaskState,
    check_format,
};

const LIST: &str = "
    SELECT id, state, [[cancelled_at]][[!NULL]], name, payload, attempts, crashes, error, due_at,
           [[COALESCE(dedup_key, former_key), errors, started_at]][[!dedup_key, NULL, NULL]]
    FROM async_exec_task
    WHERE id > {after} AND id <= {up_to} {and_state} {and_name} {and_key} {and_like}
      AND attempts >= {least_attempts}
    ORDER BY id {direction} LIMIT {limit};";
const PROGRESS: &str =
    "SELECT id, state, cancelled_at, result, error FROM async_exec_task WHERE id IN ({ids});";
const DEAD: &str = "
    SELECT id, name, attempts, error, due_at FROM async_exec_task
    WHERE state = 'dead' ORDER BY due_at DESC, id DESC LIMIT {limit};";
const DEAD_IDS: &str = "
    SELECT id FROM async_exec_task WHERE state = 'dead' AND id > {after} {and_name} ORDER BY id LIMIT {batch};";

/// From the row's `state` and `cancelled_at`, which follow its id.
fn state_in(row: &Row) -> Result<TaskState> {
    Ok(match &*row.text(1)? {
        "ready" | "suspect" => TaskState::Ready,
        "running" => TaskState::Running,
        "done" if row.nullable_int(2)?.is_some() => TaskState::Cancelled,
        "done" => TaskState::Done,
        "dead" => TaskState::Dead,
        _ => return Err(StoreError::bad_reply("an unknown state")),
    })
}

fn and_state(state: Option<TaskState>) -> &'static str {
    match state {
        None => "",
        Some(TaskState::Ready) => "AND state IN ('ready', 'suspect')",
        Some(TaskState::Running) => "AND state = 'running'",
        Some(TaskState::Done) => "AND state = 'done' [[AND cancelled_at IS NULL]]",
        Some(TaskState::Cancelled) => {
            "AND state = 'done' AND [[cancelled_at IS NOT NULL]][[!false]]"
        }
        Some(TaskState::Dead) => "AND state = 'dead'",
    }
}

fn and_equal<DB: Dialect>(column: &str, value: Option<&str>) -> String {
    value.map(|value| format!("AND {column} = {}", literal::<DB>(value))).unwrap_or_default()
}

fn and_name_has<DB: Dialect>(part: &str) -> String {
    let part = part.replace('!', "!!").replace('%', "!%").replace('_', "!_");
    format!("AND name LIKE {} ESCAPE '!'", literal::<DB>(&format!("%{part}%")))
}

fn record_in(row: &Row) -> Result<TaskRecord> {
    let state = state_in(row)?;
    let [due_at, ended_at] = TaskRecord::times(state, row.int(8)?);
    Ok(TaskRecord {
        id: row.int(0)?,
        name: row.text(3)?,
        state,
        arguments: row.text(4)?,
        attempts: row.count(5)?,
        crashes: row.count(6)?,
        error: row.nullable_text(7)?,
        failures: FailedAttempt::parse_all(&row.text(10)?),
        dedup_key: row.nullable_text(9)?,
        due_at,
        started_at: row.nullable_int(11)?.and_then(DateTime::from_timestamp_micros),
        ended_at,
    })
}

impl<DB: Dialect> SqlDriver<DB> {
    pub(super) async fn inspect<T>(
        &self,
        statement: &str,
        values: &[(&str, Value<'_>)],
        read: impl Fn(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let script = self.script().await?.then(VERSION, &[]).then(statement, values);
        let [version, found] = self.connections.request_parts(Purpose::Inspection, &script).await?;
        check_format(version.int()?)?;
        found.rows.iter().map(read).collect()
    }
}

impl<DB: Dialect> RecordDriver for SqlDriver<DB> {
    fn list<'a>(&'a self, query: &'a TaskQuery) -> Answer<'a, Vec<TaskRecord>> {
        Box::pin(async move {
            let and_name = and_equal::<DB>("name", query.name.as_deref());
            let and_key = and_equal::<DB>("dedup_key", query.dedup_key.as_deref());
            let and_like = query.name_part.as_deref().map(and_name_has::<DB>).unwrap_or_default();
            let values = [
                ("and_like", Sql(&and_like)),
                ("least_attempts", Int(query.has_failed.into())),
                ("direction", Sql(if query.is_newest_first { "DESC" } else { "" })),
                ("after", Int(query.after)),
                ("up_to", Int(query.up_to)),
                ("and_name", Sql(&and_name)),
                ("and_key", Sql(&and_key)),
                ("limit", Int(query.limit as i64)),
            ];
            self.inspect(&LIST.replace("{and_state}", and_state(query.state)), &values, record_in)
                .await
        })
    }

    fn progress<'a>(&'a self, ids: &'a [i64]) -> Answer<'a, Vec<Option<Progress>>> {
        Box::pin(async move {
            let read = |row: &Row| {
                let (value, error) = (row.nullable_text(3)?, row.nullable_text(4)?);
                Ok((row.int(0)?, Progress { state: state_in(row)?, value, error }))
            };
            let found = HashMap::<_, _>::from_iter(
                self.inspect(PROGRESS, &[("ids", Ints(ids))], read).await?,
            );
            Ok(ids.iter().map(|id| found.get(id).cloned()).collect())
        })
    }

    fn backlog(&self) -> Answer<'_, Backlog> {
        Box::pin(self.count_tasks())
    }

    fn dead_tasks(&self, limit: usize) -> Answer<'_, Vec<DeadTask>> {
        let read = |row: &Row| {
            let mut task = DeadTask::default();
            (task.id, task.name, task.attempts) = (row.int(0)?, row.text(1)?, row.count(2)?);
            task.error = row.text(3)?;
            task.died = DateTime::from_timestamp_micros(row.int(4)?).unwrap_or_default();
            Ok(task)
        };
        let limit = Int(i64::try_from(limit).unwrap_or(i64::MAX));
        Box::pin(async move { self.inspect(DEAD, &[("limit", limit)], read).await })
    }

    fn dead_ids<'a>(&'a self, name: Option<&'a str>, after: i64) -> Answer<'a, Vec<i64>> {
        Box::pin(async move {
            let and_name = and_equal::<DB>("name", name);
            let values = [("after", Int(after)), ("and_name", Sql(&and_name)), BATCH_SIZE];
            self.inspect(DEAD_IDS, &values, |row| row.int(0)).await
        })
    }

    fn edit<'a>(&'a self, edit: Edit<'a>) -> Answer<'a, u64> {
        Box::pin(self.apply_edit(edit))
    }
}
