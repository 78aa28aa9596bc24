//! An operator's searches. Their statements are put together from the conditions that a query has.

use std::collections::HashMap;

use async_trait::async_trait;

use super::database::Database;
use super::rows::{SCHEDULE_ROW, SCHEDULED_CALL, by_name};
use super::session::Session;
use super::wire::{Param, ResultSet, params};
use crate::backend::{Search, Transaction};
use crate::model::units::{Micros, date};
use crate::model::{
    ChildCount, FailedAttempt, NewTask, Result, ScheduleRow, TaskCounts, TaskQuery, TaskRecord,
    TaskState, TaskStatus,
};

const SHOWS_AS_WAITING: &str = "is_suspended AND waits_for IS NOT NULL";

/// Returns the status of an unfinished task, as `TaskRow::status` has it. That of an ended one is its state.
fn status(now: Micros) -> String {
    format!(
        "CASE WHEN state = 'running' THEN 'running' WHEN {SHOWS_AS_WAITING} THEN 'waiting'
              WHEN attempts > 0 THEN 'retrying' WHEN due_at > {now} OR waits_for = 'task' THEN 'delayed'
              ELSE 'due' END"
    )
}

/// Some of the rows that a query finds. No row is in two parts, and one index can serve each.
struct Part {
    is_ended: bool,
    /// What follows `FROM`.
    rows: String,
}

/// The parts of one statement, and the texts that they bind, in order.
#[derive(Default)]
struct Selection {
    parts: Vec<Part>,
    texts: Vec<String>,
}

impl Selection {
    fn of<DB: Database>(query: &TaskQuery, now: Micros) -> Self {
        let mut selection = Self::default();
        for (table, is_ended) in [("async_exec_task", false), ("async_exec_ended", true)] {
            if query.state.is_some_and(|state| state.has_ended() != is_ended) {
                continue;
            }
            for id in [None].into_iter().chain(query.or_id.map(Some)) {
                let mut conditions = state_conditions::<DB>(query, is_ended, now);
                conditions.extend(selection.text_conditions::<DB>(query, id));
                let rows = format!("{table} WHERE {}", conditions.join(" AND "));
                selection.parts.push(Part { is_ended, rows });
            }
        }
        selection
    }

    fn bind<DB: Database>(&mut self, text: String) -> String {
        self.texts.push(text);
        DB::parameter(self.texts.len())
    }

    /// With `id`, the conditions find that task unless its search key does.
    fn text_conditions<DB: Database>(&mut self, query: &TaskQuery, id: Option<i64>) -> Vec<String> {
        let mut conditions = Vec::new();
        if let Some(key) = &query.search_key {
            let key = self.bind::<DB>(key.clone());
            conditions.push(match id {
                Some(id) => format!("id = {id} AND (search_key IS NULL OR search_key <> {key})"),
                None => format!("search_key = {key}"),
            });
        }
        if let Some(name) = &query.name {
            conditions.push(format!("name = {}", self.bind::<DB>(name.clone())));
        }
        if let Some(part) = query.name_part.as_ref().filter(|part| !part.is_empty()) {
            conditions.push(DB::holds("name", &self.bind::<DB>(DB::pattern(part))));
        }
        if let Some(part) = &query.error_part {
            let holds = DB::holds("error", &self.bind::<DB>(DB::pattern(part)));
            conditions.push(format!(
                "failures > 0 AND EXISTS (SELECT 1 FROM async_exec_failure WHERE task_id = id AND {holds})"
            ));
        }
        conditions
    }
}

/// Returns the conditions that bind no text.
fn state_conditions<DB: Database>(query: &TaskQuery, is_ended: bool, now: Micros) -> Vec<String> {
    let mut conditions = vec![format!("id > {} AND id < {}", query.after, query.before)];
    conditions.extend(query.state.map(|state| match state {
        TaskState::Running => DB::IS_RUNNING.to_owned(),
        TaskState::Ready => format!("state = 'ready' AND NOT ({SHOWS_AS_WAITING})"),
        TaskState::Waiting => format!("{} AND is_suspended", DB::IS_WAITING),
        TaskState::Dead => DB::IS_DEAD.to_owned(),
        _ => format!("state = '{}'", state.stored()),
    }));
    if let Some(wanted) = query.status.filter(|wanted| wanted.state() == TaskState::Ready) {
        conditions.extend((!is_ended).then(|| format!("{} = '{wanted}'", status(now))));
    }
    conditions.extend(query.has_failed.then(|| "attempts > 0".to_owned()));
    if let Some(parent) = query.parent {
        conditions.push(format!(
            "id IN (SELECT child_id FROM async_exec_child WHERE task_id = {parent})"
        ));
    }
    match query.as_of {
        Some(time) if is_ended => conditions.push(format!("ended_at <= {time}")),
        Some(time) => conditions.push(format!(
            "COALESCE(stored_at, 0) <= {time} AND COALESCE(started_at, 0) <= {time}
             AND (due_at <= {time} OR due_at > {now})
             AND NOT EXISTS (SELECT 1 FROM async_exec_failure WHERE task_id = id AND failed_at > {time})
             AND NOT EXISTS (SELECT 1 FROM async_exec_step s WHERE task_id = id AND s.stored_at > {time})"
        )),
        None => {}
    }
    conditions
}

struct Counted {
    name: String,
    status: TaskStatus,
    count: i64,
}

by_name! { Counted { name, status, count } }

impl<DB: Database> Session<DB> {
    /// Sends one statement, which sees a task that is moving between the tables exactly once. `select`
    /// gives the `SELECT` of each part, and `end` follows their union.
    async fn search(
        &mut self,
        query: &TaskQuery,
        select: impl Fn(&Part, Micros) -> String,
        end: &str,
    ) -> Result<ResultSet<DB>> {
        self.send(DB::ALLOW_SCANS.as_slice(), false).await?;
        let now = self.now;
        let Selection { parts, texts } = Selection::of::<DB>(query, now);
        let selects = Vec::from_iter(parts.iter().map(|part| select(part, now)));
        let sql = format!("{} {end}", selects.join(" UNION ALL "));
        self.query(sql, &Vec::from_iter(texts.iter().map(Param::from))).await
    }

    async fn page(
        &mut self,
        query: &TaskQuery,
        columns: impl Fn(&Part, Micros) -> String,
    ) -> Result<ResultSet<DB>> {
        let order = if query.is_newest_first { "id DESC" } else { "id" };
        let end = format!("ORDER BY {order} LIMIT {}", query.limit);
        let select = |part: &Part, now| {
            format!(
                "SELECT * FROM (SELECT {} FROM {} {end}) AS page",
                columns(part, now),
                part.rows
            )
        };
        self.search(query, select, &end).await
    }
}

#[async_trait]
impl<DB: Database> Search for Session<DB> {
    async fn list(&mut self, query: &TaskQuery) -> Result<Vec<TaskRecord>> {
        const SHARED: &str = "id, name, has_steps, payload, attempts, crashes, dedup_key, search_key, stored_at, started_at, \
            parent_id, progress_done, progress_total, replica, context";
        let columns = |part: &Part, now| {
            match part.is_ended {
            true => format!("{SHARED}, state, state AS status, ended_at AS time, NULL AS wakes_on"),
            false => format!(
                "{SHARED}, CASE WHEN {SHOWS_AS_WAITING} THEN 'waiting' ELSE state END AS state, {} AS status,
                 CASE WHEN waits_for IN ('children', 'undo') THEN NULL ELSE due_at END AS time,
                 CASE WHEN waits_for = 'time' THEN wakes_on END AS wakes_on",
                status(now)
            ),
        }
        };
        let mut tasks: Vec<TaskRecord> = self.page(query, columns).await?.all()?;
        if tasks.is_empty() {
            return Ok(tasks);
        }
        let ids = DB::any_of(&Vec::from_iter(tasks.iter().map(|task| task.id)));
        let sql = format!(
            "SELECT task_id, attempt, failed_at, error, replica FROM async_exec_failure
             WHERE task_id {ids} ORDER BY task_id, number"
        );
        let [failures] = self.finish([&sql]).await?;
        let mut by_task = HashMap::<i64, Vec<FailedAttempt>>::new();
        for (id, failure) in failures.all::<(i64, FailedAttempt)>()?.into_iter().rev() {
            by_task.entry(id).or_default().push(failure);
        }
        for task in &mut tasks {
            task.failures = by_task.remove(&task.id).unwrap_or_default();
            task.error = task.failures.first().map(|failure| failure.error.clone());
        }
        Ok(tasks)
    }

    async fn ids(&mut self, query: &TaskQuery) -> Result<Vec<i64>> {
        self.page(query, |_, _| "id".to_owned()).await?.column("id")
    }

    async fn count_found(&mut self, query: &TaskQuery) -> Result<TaskCounts> {
        let select = |part: &Part, now| {
            let status = if part.is_ended { "state".to_owned() } else { status(now) };
            format!(
                "SELECT name, {status} AS status, COUNT(*) AS count FROM {} GROUP BY 1, 2",
                part.rows
            )
        };
        let groups: Vec<Counted> = self.search(query, select, "").await?.all()?;
        let mut counts = TaskCounts { at: date(self.now), ..TaskCounts::default() };
        for Counted { name, status, count } in groups {
            counts.add(name, status, count.unsigned_abs());
        }
        Ok(counts)
    }

    /// A child may have been retried since its parent noted its outcome, so its own row comes first.
    async fn count_children(&mut self, task: i64) -> Result<Vec<ChildCount>> {
        let sql = format!(
            "SELECT step, undo_id, status, COUNT(*) AS count FROM (
                 SELECT step, CASE WHEN is_undo THEN child_id END AS undo_id,
                        COALESCE(CASE WHEN outcome = 'done' THEN outcome END,
                                 (SELECT {} FROM async_exec_task WHERE id = child_id),
                                 (SELECT state FROM async_exec_ended WHERE id = child_id),
                                 NULLIF(outcome, 'deleted'), 'cancelled') AS status
                 FROM async_exec_child WHERE task_id = {task}) AS children
             GROUP BY step, undo_id, status",
            status(self.now().await?)
        );
        let [counts] = self.script([&sql]).await?;
        counts.all()
    }

    async fn find_schedules(
        &mut self,
        part: &str,
        from: &str,
        limit: usize,
    ) -> Result<Vec<(ScheduleRow, NewTask)>> {
        let sql = format!(
            "SELECT {SCHEDULE_ROW}, {SCHEDULED_CALL} FROM async_exec_schedule s
             WHERE name >= {} AND {} ORDER BY name LIMIT {limit}",
            DB::parameter(1),
            DB::holds("name", &DB::parameter(2))
        );
        self.query(sql, params![from, &DB::pattern(part)]).await?.all()
    }
}
