use async_trait::async_trait;

use super::common::Session;
use crate::backend::Rows;
use crate::model::{Changes, EndedRow, KeyRow, MOST_FAILURES, Result, TaskRow};
use crate::sql::rows::{ENDED_ROW, TASK_ROW};
use crate::sql::wire::numbers;

const GIVEN_KEYS: &str = "JSON_TABLE(?, '$[*]' COLUMNS (
    name VARCHAR(255) CHARACTER SET utf8mb4 PATH '$.name', dedup_key VARCHAR(255) CHARACTER SET utf8mb4 PATH '$.dedup_key',
    task_id BIGINT PATH '$.task_id', next_id BIGINT PATH '$.next_id', is_stopping BOOLEAN PATH '$.is_stopping')) AS given";
const THEIR_ROWS: &str = "STRAIGHT_JOIN async_exec_key k FORCE INDEX (PRIMARY) ON k.name = given.name AND k.dedup_key = given.dedup_key";

fn locking(lock: bool) -> &'static str {
    if lock { "FOR UPDATE SKIP LOCKED" } else { "" }
}

/// With `IN`, a `DELETE` may choose to read all of a small table, and then waits for other tasks' rows.
pub(super) fn delete(table: &str, column: &str, ids: &str) -> String {
    format!(
        "DELETE t FROM JSON_TABLE('[{ids}]', '$[*]' COLUMNS (id BIGINT PATH '$')) AS given
         STRAIGHT_JOIN {table} t FORCE INDEX (PRIMARY) WHERE t.{column} = given.id"
    )
}

#[async_trait]
impl Rows for Session {
    async fn task_rows(&mut self, ids: &[i64], lock: bool) -> Result<Vec<TaskRow>> {
        let ids = numbers(ids.iter().copied());
        let sql = format!(
            "SELECT {TASK_ROW} FROM async_exec_task FORCE INDEX (PRIMARY) WHERE id IN ({ids}) {}",
            locking(lock)
        );
        let [rows] = self.script([&sql]).await?;
        rows.all()
    }

    async fn key_rows(&mut self, keys: &[KeyRow], lock: bool) -> Result<Vec<KeyRow>> {
        let locking = if lock { "FOR UPDATE /*!80000 OF k */ SKIP LOCKED" } else { "" };
        self.for_list(format!("SELECT k.* FROM {GIVEN_KEYS} {THEIR_ROWS} {locking}"), keys, &[])
            .await?
            .all()
    }

    async fn ended_rows(&mut self, ids: &[i64], lock: bool) -> Result<Vec<EndedRow>> {
        let sql = format!(
            "SELECT {ENDED_ROW} FROM async_exec_ended FORCE INDEX (PRIMARY) WHERE id IN ({}) {}",
            numbers(ids.iter().copied()),
            locking(lock)
        );
        let [rows] = self.script([&sql]).await?;
        rows.all()
    }

    async fn apply(&mut self, changes: &Changes) -> Result<()> {
        let add_failures = "
            INSERT INTO async_exec_failure (task_id, number, attempt, failed_at, error, replica)
            SELECT * FROM JSON_TABLE(?, '$[*]' COLUMNS (
                task_id BIGINT PATH '$.task_id', number INTEGER PATH '$.number', attempt INTEGER PATH '$.attempt',
                failed_at BIGINT PATH '$.failed_at', error MEDIUMTEXT CHARACTER SET utf8mb4 PATH '$.error',
                replica VARCHAR(255) CHARACTER SET utf8mb4 PATH '$.replica')) AS given";
        self.for_list(add_failures, &changes.failures, &[]).await?;

        let update = "
            UPDATE JSON_TABLE(?, '$[*]' COLUMNS (
                id BIGINT PATH '$.id', limit_key VARCHAR(255) CHARACTER SET utf8mb4 PATH '$.limit_key',
                waits_for VARCHAR(16) CHARACTER SET utf8mb4 PATH '$.waits_for', due_at BIGINT PATH '$.due_at',
                claim_token BIGINT PATH '$.claim_token', lease_until BIGINT PATH '$.lease_until',
                is_prefetched BOOLEAN PATH '$.is_prefetched', needs_slot BOOLEAN PATH '$.needs_slot',
                is_cancel_requested BOOLEAN PATH '$.is_cancel_requested', attempts INTEGER PATH '$.attempts',
                failures INTEGER PATH '$.failures', crashes INTEGER PATH '$.crashes',
                misfits INTEGER PATH '$.misfits', awaits TEXT CHARACTER SET utf8mb4 PATH '$.awaits',
                has_steps BOOLEAN PATH '$.has_steps', has_undo BOOLEAN PATH '$.has_undo',
                is_pinned BOOLEAN PATH '$.is_pinned', is_suspended BOOLEAN PATH '$.is_suspended',
                children INTEGER PATH '$.children', wakes_on VARCHAR(255) CHARACTER SET utf8mb4 PATH '$.wakes_on',
                wakes_step INTEGER PATH '$.wakes_step', fate VARCHAR(16) CHARACTER SET utf8mb4 PATH '$.fate',
                on_dead MEDIUMTEXT CHARACTER SET utf8mb4 PATH '$.on_dead', progress_done BIGINT PATH '$.progress_done',
                progress_total BIGINT PATH '$.progress_total')) AS given
            STRAIGHT_JOIN async_exec_task t FORCE INDEX (PRIMARY) ON t.id = given.id
            SET t.state = IF(given.claim_token IS NULL, 'ready', 'running'), t.limit_key = given.limit_key,
                t.waits_for = given.waits_for, t.due_at = given.due_at, t.claim_token = given.claim_token,
                t.lease_until = given.lease_until, t.is_prefetched = given.is_prefetched, t.needs_slot = given.needs_slot,
                t.is_cancel_requested = given.is_cancel_requested, t.attempts = given.attempts,
                t.failures = given.failures, t.crashes = given.crashes, t.misfits = given.misfits, t.awaits = given.awaits,
                t.has_steps = given.has_steps, t.has_undo = given.has_undo, t.is_pinned = given.is_pinned,
                t.is_suspended = given.is_suspended, t.children = given.children, t.wakes_on = given.wakes_on,
                t.wakes_step = given.wakes_step, t.fate = given.fate, t.on_dead = given.on_dead,
                t.progress_done = given.progress_done, t.progress_total = given.progress_total";
        self.for_list(update, &changes.updated, &[]).await?;

        let end = "
            INSERT INTO async_exec_ended (id, name, state, priority, limit_key, dedup_key, search_key, stored_at, started_at,
                                          ended_at, kept_until, attempts, failures, crashes, payload, value, value_error,
                                          parent_id, has_steps, signals, progress_done, progress_total, context, replica)
            SELECT t.id, name, given.state, priority, limit_key, dedup_key, search_key, stored_at, started_at,
                   ended_at, kept_until, given.attempts, given.failures, crashes, payload, value, value_error,
                   parent_id, has_steps, signals, given.progress_done, given.progress_total, context, replica
            FROM JSON_TABLE(?, '$[*]' COLUMNS (
                id BIGINT PATH '$.id', state VARCHAR(16) CHARACTER SET utf8mb4 PATH '$.state',
                ended_at BIGINT PATH '$.ended_at', kept_until BIGINT PATH '$.kept_until',
                attempts INTEGER PATH '$.attempts', failures INTEGER PATH '$.failures',
                progress_done BIGINT PATH '$.progress_done', progress_total BIGINT PATH '$.progress_total',
                value MEDIUMTEXT CHARACTER SET utf8mb4 PATH '$.value',
                value_error TEXT CHARACTER SET utf8mb4 PATH '$.value_error')) AS given
            STRAIGHT_JOIN async_exec_task t FORCE INDEX (PRIMARY) ON t.id = given.id";
        self.for_list(end, &changes.ended, &[]).await?;

        let too_many = changes.failures.iter().filter(|failure| failure.number > MOST_FAILURES);
        let mut deletes = Vec::from_iter(too_many.map(|failure| {
            let last = failure.number - MOST_FAILURES;
            format!(
                "{} AND number <= {last}",
                delete("async_exec_failure", "task_id", &failure.task_id.to_string())
            )
        }));
        let gone =
            numbers(changes.ended.iter().map(|end| end.id).chain(changes.deleted.iter().copied()));
        deletes.extend((!gone.is_empty()).then(|| delete("async_exec_task", "id", &gone)));
        if !changes.deleted.is_empty() {
            let ids = numbers(changes.deleted.iter().copied());
            deletes.extend([
                delete("async_exec_ended", "id", &ids),
                delete("async_exec_failure", "task_id", &ids),
            ]);
        }
        self.send(&deletes, false).await?;

        let update_keys = format!(
            "UPDATE {GIVEN_KEYS} {THEIR_ROWS} SET k.task_id = given.task_id, k.next_id = given.next_id, k.is_stopping = given.is_stopping"
        );
        self.for_list(update_keys, &changes.updated_keys, &[]).await?;
        self.for_list(format!("DELETE k FROM {GIVEN_KEYS} {THEIR_ROWS}"), &changes.freed_keys, &[])
            .await
            .map(drop)
    }

    async fn take_keys(&mut self, keys: &[KeyRow]) -> Result<()> {
        let sql = format!(
            "INSERT IGNORE INTO async_exec_key (name, dedup_key, task_id, next_id, is_stopping) SELECT * FROM {GIVEN_KEYS}"
        );
        self.for_list(sql, keys, &[]).await.map(drop)
    }

    async fn revive(&mut self, ids: &[i64]) -> Result<()> {
        let ids = numbers(ids.iter().copied());
        let insert = format!(
            "INSERT INTO async_exec_task
                 (id, name, payload, priority, limit_key, dedup_key, search_key, stored_at, started_at, failures,
                  has_steps, signals, context, replica, due_at)
             SELECT id, name, payload, priority, limit_key, dedup_key, search_key, stored_at, started_at, failures,
                  has_steps, signals, context, replica, @now
             FROM async_exec_ended WHERE id IN ({ids})"
        );
        self.script([&insert, &delete("async_exec_ended", "id", &ids)]).await.map(drop)
    }
}
