//! Reading stored tasks. These statements are the same on every database.

use async_exec_runtime::{Backlog, DeadTask};
use async_trait::async_trait;

use super::database::Database;
use super::rows::by_name;
use super::session::Session;
use super::wire::params;
use crate::backend::{Inspection, Transaction};
use crate::model::units::Micros;
use crate::model::{Progress, QueueId, Result};

/// The tasks in one state are counted up to this many, and estimated beyond it.
const MOST_COUNTED: i64 = 100_000;
const SAMPLE_SIZE: i64 = 2000;

const LAST_ERROR: &str =
    "(SELECT error FROM async_exec_failure WHERE task_id = id AND number = failures)";

struct Count {
    total: i64,
    due: i64,
}

struct IdRange {
    least: i64,
    most: i64,
}

by_name! {
    Count { total, due }
    IdRange { least, most }
}

impl<DB: Database> Session<DB> {
    /// Counts the rows of a table that meet a condition, and those of them that are due.
    async fn count(&mut self, table: &str, condition: &str, is_due: &str) -> Result<Count> {
        let counting = |rest: &str| {
            format!(
                "SELECT COUNT(*) AS total, COUNT(CASE WHEN is_due THEN 1 END) AS due
                 FROM (SELECT {is_due} AS is_due FROM {table} WHERE {rest}) AS counted"
            )
        };
        let [counted] =
            self.script([&counting(&format!("{condition} LIMIT {}", MOST_COUNTED + 1))]).await?;
        let counted: Count = counted.one()?;
        if counted.total <= MOST_COUNTED {
            return Ok(counted);
        }
        let range = format!(
            "SELECT (SELECT MIN(id) FROM {table}) AS least, (SELECT MAX(id) FROM {table}) AS most"
        );
        let [range] = self.script([&range]).await?;
        let IdRange { least, most } = range.one()?;
        // It takes one id at random from each of as many equal stretches. No index serves `CASE`.
        let step = most.saturating_sub(least) / SAMPLE_SIZE + 1;
        let ids =
            (0..SAMPLE_SIZE).map(|at| least.saturating_add(at * step + fastrand::i64(0..step)));
        let ids = DB::any_of(&Vec::from_iter(ids));
        let [sample] = self
            .script([&counting(&format!("id {ids} AND CASE WHEN {condition} THEN 1 END = 1"))])
            .await?;
        let sample: Count = sample.one()?;
        let due = counted.due.max(sample.due.saturating_mul(step));
        let not_due =
            (counted.total - counted.due).max((sample.total - sample.due).saturating_mul(step));
        Ok(Count { total: due + not_due, due })
    }
}

#[async_trait]
impl<DB: Database> Inspection for Session<DB> {
    async fn due_names(&mut self) -> Result<Vec<String>> {
        let sql = format!(
            "SELECT DISTINCT name FROM async_exec_task
             WHERE state = 'running' OR waits_for = 'undo' OR (
                 (waits_for IS NULL OR (waits_for = 'time' AND due_at <= {}))
                 AND name NOT IN (SELECT name FROM async_exec_pause WHERE kind = 'task' AND resumed_at IS NULL))",
            DB::NOW
        );
        let [names] = self.finish([&sql]).await?;
        names.column("name")
    }

    async fn progress(&mut self, ids: &[i64], bytes: usize) -> Result<Vec<Progress>> {
        let ids = DB::any_of(ids);
        let sql = format!(
            "SELECT id, state, CASE WHEN octet_length(value) <= {bytes} THEN value END AS value,
                    value IS NOT NULL AS has_value, value_error,
                    CASE WHEN state = 'dead' THEN {LAST_ERROR} END AS error
             FROM async_exec_ended WHERE id {ids}
             UNION ALL
             SELECT id, state, NULL, false, NULL, NULL FROM async_exec_task WHERE id {ids}"
        );
        let [found] = self.finish([&sql]).await?;
        found.all()
    }

    async fn counts(&mut self) -> Result<Backlog> {
        let is_due =
            format!("COALESCE(waits_for, 'time') = 'time' AND due_at <= {}", self.now().await?);
        let mut backlog = Backlog::default();
        for condition in [DB::IS_QUEUED, DB::IS_WAITING] {
            let Count { total, due } = self.count("async_exec_task", condition, &is_due).await?;
            backlog.ready += due.unsigned_abs();
            backlog.delayed += total.abs_diff(due);
        }
        backlog.running =
            self.count("async_exec_task", DB::IS_RUNNING, "false").await?.total.unsigned_abs();
        backlog.dead =
            self.count("async_exec_ended", DB::IS_DEAD, "false").await?.total.unsigned_abs();
        Ok(backlog)
    }

    async fn earliest_due(&mut self, queue: &QueueId) -> Result<Option<Micros>> {
        self.query(DB::EARLIEST_DUE, params![&queue.name, i64::from(queue.is_keyed)])
            .await?
            .value("time")
    }

    async fn next_schedule(&mut self, after: Micros) -> Result<Option<Micros>> {
        let sql = format!(
            "SELECT due_at FROM async_exec_schedule WHERE due_at > {after} ORDER BY due_at LIMIT 1"
        );
        let [next] = self.script([&sql]).await?;
        next.value("due_at")
    }

    async fn dead_tasks(&mut self, limit: usize) -> Result<Vec<DeadTask>> {
        let sql = format!(
            "SELECT id, name, attempts, ended_at, {LAST_ERROR} AS error FROM async_exec_ended
             WHERE {} ORDER BY ended_at DESC, id DESC LIMIT {}",
            DB::IS_DEAD,
            limit.min(i64::MAX as usize)
        );
        let [found] = self.finish([&sql]).await?;
        found.all()
    }
}
