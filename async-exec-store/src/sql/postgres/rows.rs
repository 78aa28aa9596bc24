use async_trait::async_trait;

use super::common::{NOW, Session, array};
use crate::backend::Rows;
use crate::model::{Changes, EndedRow, KeyRow, MOST_FAILURES, Result, TaskRow, WaitsFor};
use crate::sql::rows::{ENDED_ROW, TASK_ROW};
use crate::sql::wire::params;

fn locking(lock: bool) -> &'static str {
    if lock { "FOR UPDATE SKIP LOCKED" } else { "" }
}

#[async_trait]
impl Rows for Session {
    async fn task_rows(&mut self, ids: &[i64], lock: bool) -> Result<Vec<TaskRow>> {
        let sql = format!(
            "SELECT {TASK_ROW} FROM async_exec_task WHERE id = ANY ({}) {}",
            array(ids.iter().copied()),
            locking(lock)
        );
        let [rows] = self.script([&sql]).await?;
        rows.all()
    }

    async fn key_rows(&mut self, keys: &[KeyRow], lock: bool) -> Result<Vec<KeyRow>> {
        let sql = format!(
            "SELECT found.* FROM json_populate_recordset(NULL::async_exec_key, $1::json) AS given, LATERAL (
                 SELECT * FROM async_exec_key WHERE name = given.name AND dedup_key = given.dedup_key LIMIT 1 {}) AS found",
            locking(lock)
        );
        self.for_list(sql, keys, &[]).await?.all()
    }

    async fn ended_rows(&mut self, ids: &[i64], lock: bool) -> Result<Vec<EndedRow>> {
        let ids = array(ids.iter().copied());
        let sql = format!(
            "SELECT {ENDED_ROW} FROM async_exec_ended WHERE id = ANY ({ids}) {}",
            locking(lock)
        );
        let [rows] = self.script([&sql]).await?;
        rows.all()
    }

    async fn apply(&mut self, changes: &Changes) -> Result<()> {
        let add_failures = "
            WITH added AS (
                INSERT INTO async_exec_failure SELECT * FROM json_populate_recordset(NULL::async_exec_failure, $1::json)
                RETURNING task_id, number
            )
            DELETE FROM async_exec_failure WHERE ctid = ANY (ARRAY(
                SELECT unnest(ARRAY(SELECT ctid FROM async_exec_failure WHERE task_id = added.task_id AND number <= added.number - $2))
                FROM added WHERE number > $2))";
        self.for_list(add_failures, &changes.failures, params![i64::from(MOST_FAILURES)]).await?;

        // Only a task whose time plays a part is worth waking every worker for.
        let (timed, untimed): (Vec<_>, Vec<_>) = changes.updated.iter().partition(|task| {
            task.claim_token.is_none() && task.waits_for != Some(WaitsFor::Children)
        });
        let update = |and_due_at, and_notify| {
            format!("
            WITH given AS (SELECT * FROM json_populate_recordset(NULL::async_exec_task, $1::json))
            UPDATE async_exec_task t
            SET state = CASE WHEN given.claim_token IS NULL THEN 'ready' ELSE 'running' END,
                limit_key = given.limit_key, waits_for = given.waits_for {and_due_at},
                claim_token = given.claim_token, lease_until = given.lease_until, is_prefetched = given.is_prefetched,
                needs_slot = given.needs_slot, is_cancel_requested = given.is_cancel_requested,
                attempts = given.attempts, failures = given.failures, crashes = given.crashes,
                misfits = given.misfits, awaits = given.awaits,
                has_steps = given.has_steps, has_undo = given.has_undo, is_pinned = given.is_pinned,
                is_suspended = given.is_suspended, children = given.children, wakes_on = given.wakes_on,
                wakes_step = given.wakes_step, fate = given.fate, on_dead = given.on_dead,
                progress_done = given.progress_done, progress_total = given.progress_total
            FROM given WHERE t.ctid = (SELECT ctid FROM async_exec_task WHERE id = given.id) {and_notify}")
        };
        let notify = "RETURNING pg_notify('async_exec_task', '')";
        self.for_list(update(", due_at = given.due_at", notify), &timed, &[]).await?;
        self.for_list(update("", ""), &untimed, &[]).await?;

        let end = "
            WITH given AS (SELECT * FROM json_populate_recordset(NULL::async_exec_ended, $1::json)),
            moved AS (
                DELETE FROM async_exec_task t USING given WHERE t.ctid = (SELECT ctid FROM async_exec_task WHERE id = given.id)
                RETURNING t.id, t.stored_at, t.started_at, given.ended_at, given.kept_until, given.attempts, t.crashes,
                          given.failures, t.priority, given.state, t.name, t.limit_key, t.dedup_key, t.search_key,
                          t.payload, given.value, given.value_error, t.parent_id, t.has_steps, t.signals,
                          given.progress_done, given.progress_total, t.context, t.replica
            )
            INSERT INTO async_exec_ended SELECT * FROM moved";
        self.for_list(end, &changes.ended, &[]).await?;

        if !changes.deleted.is_empty() {
            let ids = array(changes.deleted.iter().copied());
            self.script([
                &format!("DELETE FROM async_exec_task WHERE id = ANY ({ids})"),
                &format!("DELETE FROM async_exec_ended WHERE id = ANY ({ids})"),
                &format!("DELETE FROM async_exec_failure WHERE task_id = ANY ({ids})"),
            ])
            .await?;
        }

        let update_keys = "
            UPDATE async_exec_key k SET task_id = given.task_id, next_id = given.next_id, is_stopping = given.is_stopping
            FROM json_populate_recordset(NULL::async_exec_key, $1::json) AS given
            WHERE k.ctid = (SELECT ctid FROM async_exec_key WHERE name = given.name AND dedup_key = given.dedup_key)";
        self.for_list(update_keys, &changes.updated_keys, &[]).await?;

        let free_keys = "
            DELETE FROM async_exec_key k USING json_populate_recordset(NULL::async_exec_key, $1::json) AS given
            WHERE k.ctid = (SELECT ctid FROM async_exec_key WHERE name = given.name AND dedup_key = given.dedup_key)";
        self.for_list(free_keys, &changes.freed_keys, &[]).await.map(drop)
    }

    async fn take_keys(&mut self, keys: &[KeyRow]) -> Result<()> {
        let sql = "
            INSERT INTO async_exec_key SELECT * FROM json_populate_recordset(NULL::async_exec_key, $1::json)
            ON CONFLICT DO NOTHING";
        self.for_list(sql, keys, &[]).await.map(drop)
    }

    async fn revive(&mut self, ids: &[i64]) -> Result<()> {
        let sql = format!(
            "WITH moved AS (DELETE FROM async_exec_ended WHERE id = ANY ({}) RETURNING *)
             INSERT INTO async_exec_task
                 (id, name, payload, priority, limit_key, dedup_key, search_key, stored_at, started_at, failures,
                  has_steps, signals, context, replica, due_at)
             SELECT id, name, payload, priority, limit_key, dedup_key, search_key, stored_at, started_at, failures,
                  has_steps, signals, context, replica, {NOW}
             FROM moved",
            array(ids.iter().copied())
        );
        self.script([&sql]).await.map(drop)
    }
}
