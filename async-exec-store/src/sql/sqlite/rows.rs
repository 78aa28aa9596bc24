use async_trait::async_trait;

use super::common::Session;
use crate::backend::Rows;
use crate::model::{Changes, EndedRow, KeyRow, MOST_FAILURES, Result, TaskRow};
use crate::sql::rows::{ENDED_ROW, TASK_ROW};
use crate::sql::wire::params;

#[async_trait]
impl Rows for Session {
    async fn task_rows(&mut self, ids: &[i64], _: bool) -> Result<Vec<TaskRow>> {
        let sql = format!(
            "SELECT {TASK_ROW} FROM async_exec_task WHERE id IN (SELECT value FROM json_each($1))"
        );
        self.for_list(sql, ids, &[]).await?.all()
    }

    async fn key_rows(&mut self, keys: &[KeyRow], _: bool) -> Result<Vec<KeyRow>> {
        let sql = "
            SELECT k.* FROM json_each($1) CROSS JOIN async_exec_key k
            ON name = value ->> 'name' AND dedup_key = value ->> 'dedup_key'";
        self.for_list(sql, keys, &[]).await?.all()
    }

    async fn ended_rows(&mut self, ids: &[i64], _: bool) -> Result<Vec<EndedRow>> {
        let sql = format!(
            "SELECT {ENDED_ROW} FROM async_exec_ended WHERE id IN (SELECT value FROM json_each($1))"
        );
        self.for_list(sql, ids, &[]).await?.all()
    }

    async fn apply(&mut self, changes: &Changes) -> Result<()> {
        let add_failures = "
            INSERT INTO async_exec_failure (task_id, number, attempt, failed_at, error, replica)
            SELECT value ->> 'task_id', value ->> 'number', value ->> 'attempt', value ->> 'failed_at', value ->> 'error',
                   value ->> 'replica'
            FROM json_each($1)";
        self.for_list(add_failures, &changes.failures, &[]).await?;
        for failure in changes.failures.iter().filter(|failure| failure.number > MOST_FAILURES) {
            let last = i64::from(failure.number - MOST_FAILURES);
            self.query(
                "DELETE FROM async_exec_failure WHERE task_id = $1 AND number <= $2",
                params![failure.task_id, last],
            )
            .await?;
        }

        let update = "
            UPDATE async_exec_task
            SET state = CASE WHEN value ->> 'claim_token' IS NULL THEN 'ready' ELSE 'running' END,
                limit_key = value ->> 'limit_key', waits_for = value ->> 'waits_for', due_at = value ->> 'due_at',
                claim_token = value ->> 'claim_token', lease_until = value ->> 'lease_until',
                is_prefetched = value ->> 'is_prefetched', needs_slot = value ->> 'needs_slot',
                is_cancel_requested = value ->> 'is_cancel_requested', attempts = value ->> 'attempts',
                failures = value ->> 'failures', crashes = value ->> 'crashes',
                misfits = value ->> 'misfits', awaits = value ->> 'awaits',
                has_steps = value ->> 'has_steps', has_undo = value ->> 'has_undo',
                is_pinned = value ->> 'is_pinned', is_suspended = value ->> 'is_suspended',
                children = value ->> 'children', wakes_on = value ->> 'wakes_on',
                wakes_step = value ->> 'wakes_step', fate = value ->> 'fate',
                on_dead = value ->> 'on_dead', progress_done = value ->> 'progress_done',
                progress_total = value ->> 'progress_total'
            FROM json_each($1) WHERE async_exec_task.id = value ->> 'id'";
        self.for_list(update, &changes.updated, &[]).await?;

        let end = "
            INSERT INTO async_exec_ended (id, name, state, priority, limit_key, dedup_key, search_key, stored_at, started_at,
                                          ended_at, kept_until, attempts, failures, crashes, payload, value, value_error,
                                          parent_id, has_steps, signals, progress_done, progress_total, context, replica)
            SELECT t.id, name, value ->> 'state', priority, limit_key, dedup_key, search_key, stored_at, started_at,
                   value ->> 'ended_at', value ->> 'kept_until', value ->> 'attempts', value ->> 'failures', crashes,
                   payload, value ->> 'value', value ->> 'value_error', parent_id, has_steps, signals,
                   value ->> 'progress_done', value ->> 'progress_total', context, replica
            FROM json_each($1) CROSS JOIN async_exec_task t ON t.id = value ->> 'id'";
        self.for_list(end, &changes.ended, &[]).await?;

        let gone = Vec::from_iter(
            changes.ended.iter().map(|end| end.id).chain(changes.deleted.iter().copied()),
        );
        for (sql, ids) in [
            ("DELETE FROM async_exec_task WHERE id IN (SELECT value FROM json_each($1))", &gone),
            (
                "DELETE FROM async_exec_ended WHERE id IN (SELECT value FROM json_each($1))",
                &changes.deleted,
            ),
            (
                "DELETE FROM async_exec_failure WHERE task_id IN (SELECT value FROM json_each($1))",
                &changes.deleted,
            ),
        ] {
            self.for_list(sql, ids, &[]).await?;
        }

        let update_keys = "
            UPDATE async_exec_key SET task_id = value ->> 'task_id', next_id = value ->> 'next_id',
                                      is_stopping = value ->> 'is_stopping'
            FROM json_each($1) WHERE name = value ->> 'name' AND dedup_key = value ->> 'dedup_key'";
        self.for_list(update_keys, &changes.updated_keys, &[]).await?;

        let free_keys = "
            DELETE FROM async_exec_key
            WHERE (name, dedup_key) IN (SELECT value ->> 'name', value ->> 'dedup_key' FROM json_each($1))";
        self.for_list(free_keys, &changes.freed_keys, &[]).await.map(drop)
    }

    async fn take_keys(&mut self, keys: &[KeyRow]) -> Result<()> {
        let sql = "
            INSERT OR IGNORE INTO async_exec_key (name, dedup_key, task_id)
            SELECT value ->> 'name', value ->> 'dedup_key', value ->> 'task_id' FROM json_each($1)";
        self.for_list(sql, keys, &[]).await.map(drop)
    }

    async fn revive(&mut self, ids: &[i64]) -> Result<()> {
        let insert = "
            INSERT INTO async_exec_task
                (id, name, payload, priority, limit_key, dedup_key, search_key, stored_at, started_at, failures,
                 has_steps, signals, context, replica)
            SELECT id, name, payload, priority, limit_key, dedup_key, search_key, stored_at, started_at, failures,
                   has_steps, signals, context, replica
            FROM async_exec_ended WHERE id IN (SELECT given.value FROM json_each($1) AS given)";
        self.for_list(insert, ids, &[]).await?;
        self.for_list(
            "DELETE FROM async_exec_ended WHERE id IN (SELECT value FROM json_each($1))",
            ids,
            &[],
        )
        .await
        .map(drop)
    }
}
