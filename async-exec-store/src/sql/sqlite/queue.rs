use std::collections::BTreeSet;
use std::time::Duration;

use async_trait::async_trait;

use super::common::{Session, json};
use crate::backend::{Queues, Transaction};
use crate::model::units::{Micros, micros};
use crate::model::{Batch, Claim, ClaimRequest, Expiry, Held, Poll, Result, Upkeep};
use crate::sql::rows::{CLAIMED, HELD, is_plain};
use crate::sql::wire::params;

pub(super) const QUEUED: &str =
    "id, name, limit_key, priority, due_at, octet_length(payload) AS size, needs_slot, crashes";

/// Returns the ready tasks of the name in `$1`. Nothing stale lies at the front of an index, so no cursor is needed.
pub(super) fn queue(is_keyed: bool, has_priority: bool) -> String {
    format!(
        "async_exec_task INDEXED BY async_exec_task_queue
         WHERE state = 'ready' AND waits_for IS NULL AND name = $1 AND (limit_key IS NOT NULL) = {} AND priority {}",
        u8::from(is_keyed),
        if has_priority { ">= -1000" } else { "IS NULL" }
    )
}

#[async_trait]
impl Queues for Session {
    /// The poll takes one step down an index for each name, however many tasks that has.
    async fn poll(&mut self, _: &Poll) -> Result<Poll> {
        let heads = "
            WITH RECURSIVE present (name) AS (
                SELECT min(name) FROM async_exec_task INDEXED BY async_exec_task_queue
                WHERE state = 'ready' AND waits_for IS NULL
                UNION ALL
                SELECT (SELECT min(name) FROM async_exec_task INDEXED BY async_exec_task_queue
                        WHERE state = 'ready' AND waits_for IS NULL AND name > present.name)
                FROM present WHERE name IS NOT NULL
            ), queues AS (SELECT name, column1 AS is_keyed FROM present, (VALUES (0), (1)))
            SELECT id, name, limit_key, priority, due_at, octet_length(payload) AS size, needs_slot, crashes
            FROM async_exec_task WHERE id IN (
                SELECT (SELECT id FROM async_exec_task INDEXED BY async_exec_task_queue
                        WHERE state = 'ready' AND waits_for IS NULL AND name = queues.name
                          AND (limit_key IS NOT NULL) = is_keyed AND priority IS NULL
                        ORDER BY due_at, id LIMIT 1) FROM queues
                UNION ALL
                SELECT (SELECT id FROM async_exec_task INDEXED BY async_exec_task_queue
                        WHERE state = 'ready' AND waits_for IS NULL AND name = queues.name
                          AND (limit_key IS NOT NULL) = is_keyed AND priority >= -1000
                        ORDER BY priority DESC, due_at, id LIMIT 1) FROM queues)";
        let delayed = "
            WITH RECURSIVE present (name) AS (
                SELECT min(name) FROM async_exec_task WHERE waits_for = 'time'
                UNION ALL
                SELECT (SELECT min(name) FROM async_exec_task WHERE waits_for = 'time' AND name > present.name)
                FROM present WHERE name IS NOT NULL
            )
            SELECT name, (SELECT min(due_at) FROM async_exec_task WHERE waits_for = 'time' AND name = present.name) AS time
            FROM present WHERE name IS NOT NULL";
        let paused = "SELECT name FROM async_exec_pause WHERE kind = 'task' AND resumed_at IS NULL";
        let [heads, delayed, paused] = self.script([heads, delayed, paused]).await?;
        Ok(Poll {
            now: self.now,
            heads: heads.all()?,
            delayed: delayed.all()?,
            paused: paused.column("name")?,
        })
    }

    async fn promote(&mut self, name: &str, count: usize) -> Result<usize> {
        let sql = "
            UPDATE async_exec_task SET waits_for = NULL WHERE id IN (
                SELECT id FROM async_exec_task WHERE waits_for = 'time' AND name = $1 AND due_at <= $2 ORDER BY due_at LIMIT $3)";
        let now = self.now().await?;
        let promoted = self.query(sql, params![name, now, count]).await?.changed;
        self.commit().await.map(|()| promoted)
    }

    async fn claim(&mut self, request: &ClaimRequest<'_>) -> Result<Batch> {
        let ClaimRequest {
            queue: id,
            least_priority,
            count,
            bytes,
            admits,
            is_prefetch,
            token,
            replica,
            lease,
            ..
        } = request;
        let (queue, now) = (queue(id.is_keyed, id.has_priority), self.now().await?);
        let (rescued, most_crashes) = admits.rescued_and_crashes();
        let bound = if id.has_priority {
            format!("priority >= {least_priority}")
        } else {
            "true".to_owned()
        };
        let claim = format!(
            "UPDATE async_exec_task
             SET state = 'running', claim_token = {token}, is_prefetched = {is_prefetch}, started_at = {now},
                 replica = $2, lease_until = {now} + {}
             WHERE id IN (SELECT id FROM (
                 SELECT id, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS bytes_before FROM (
                     SELECT id, octet_length(payload) AS size FROM {queue} AND {bound} AND due_at <= {now}
                       AND needs_slot <= {rescued} AND crashes <= {most_crashes}
                     ORDER BY priority DESC, due_at, id LIMIT {count}))
                 WHERE bytes_before < {bytes})
             RETURNING {CLAIMED}",
            micros(*lease)
        );
        let tasks = self.query(claim, params![&id.name, *replica]).await?.all()?;
        let head =
            format!("SELECT {QUEUED} FROM {queue} ORDER BY priority DESC, due_at, id LIMIT 1");
        let head = self.query(head, params![&id.name]).await?.first()?;
        self.commit().await.map(|()| Batch { now, tasks, head })
    }

    async fn succeed(&mut self, claims: &[Claim], retention: Option<Duration>) -> Result<usize> {
        let (ids, tokens) = (
            json(claims.iter().map(|claim| claim.id)),
            json(BTreeSet::from_iter(claims.iter().map(|claim| claim.token))),
        );
        let is_kept = retention != Some(Duration::ZERO);
        let ours = format!("async_exec_task NOT INDEXED
            WHERE id IN (SELECT value FROM json_each($1)) AND claim_token IN (SELECT value FROM json_each($2))
              AND {}", is_plain(is_kept));
        let keep = format!(
            "INSERT INTO async_exec_ended (id, name, state, has_steps, priority, limit_key, search_key, stored_at, started_at,
                                           ended_at, kept_until, attempts, failures, crashes, payload, context, replica)
             SELECT id, name, 'done', has_steps, priority, limit_key, search_key, stored_at, started_at,
                    $3, $3 + $4, attempts, 0, crashes, payload, context, replica
             FROM {ours}"
        );
        if is_kept {
            let now = self.now().await?;
            self.query(keep, params![&ids, &tokens, now, retention.map(micros)]).await?;
        }
        let delete = format!("DELETE FROM {ours}");
        let ended = self.query(delete, params![&ids, &tokens]).await?.changed;
        self.commit().await.map(|()| ended)
    }

    async fn renew(
        &mut self,
        claims: &[Claim],
        begun: &[i64],
        lease: Duration,
    ) -> Result<Vec<Held>> {
        let sql = format!(
            "UPDATE async_exec_task
             SET lease_until = $2, is_prefetched = is_prefetched AND id NOT IN (SELECT value FROM json_each($3))
             WHERE (id, claim_token) IN (SELECT value ->> 0, value ->> 1 FROM json_each($1))
             RETURNING {HELD}"
        );
        let claims = Vec::from_iter(claims.iter().map(|claim| [claim.id, claim.token]));
        let (until, begun) = (self.now().await? + micros(lease), json(begun.iter().copied()));
        let held = self.for_list(sql, &claims, params![until, &begun]).await?.all()?;
        self.commit().await.map(|()| held)
    }

    async fn held(&mut self, ids: &[i64]) -> Result<Vec<Held>> {
        let sql = format!(
            "SELECT {HELD} FROM async_exec_task NOT INDEXED WHERE id IN (SELECT value FROM json_each($1)) AND state = 'running'"
        );
        self.for_list(sql, ids, &[]).await?.all()
    }

    async fn upkeep(&mut self) -> Result<Upkeep> {
        let sql = "
            SELECT (SELECT min(lease_until) FROM async_exec_task INDEXED BY async_exec_task_running
                    WHERE state = 'running') AS lease_until,
                   (SELECT min(ended_at) FROM async_exec_ended WHERE state <> 'dead' AND kept_until IS NULL) AS ended_at,
                   (SELECT min(ended_at) FROM async_exec_ended WHERE state = 'dead') AS died_at,
                   (SELECT min(kept_until) FROM async_exec_ended WHERE kept_until IS NOT NULL) AS kept_until,
                   EXISTS (SELECT 1 FROM async_exec_task WHERE waits_for = 'undo') AS is_any_unwinding";
        self.query(sql, &[]).await?.one()
    }

    async fn lapsed(&mut self, count: usize) -> Result<Vec<i64>> {
        let sql = "SELECT id FROM async_exec_task INDEXED BY async_exec_task_running WHERE state = 'running' AND lease_until < $1 LIMIT $2";
        let now = self.now().await?;
        self.query(sql, params![now, count]).await?.column("id")
    }

    async fn prune(&mut self, which: Expiry, until: Micros, count: usize) -> Result<usize> {
        let (kind, time) = match which {
            Expiry::Ended => ("state <> 'dead' AND kept_until IS NULL", "ended_at"),
            Expiry::Died => ("state = 'dead'", "ended_at"),
            Expiry::Kept => ("kept_until IS NOT NULL", "kept_until"),
        };
        let old = format!(
            "SELECT id FROM async_exec_ended WHERE {kind} AND {time} <= {until} ORDER BY {time}, id LIMIT {count}"
        );
        let with_steps = format!(
            "SELECT id FROM async_exec_ended WHERE id IN ({old}) AND (has_steps OR signals > 0)"
        );
        let [with_steps] = self.script([&with_steps]).await?;
        self.wipe(&with_steps.column("id")?).await?;
        let [_, pruned] = self
            .finish([
                &format!("DELETE FROM async_exec_failure WHERE task_id IN ({old})"),
                &format!("DELETE FROM async_exec_ended WHERE id IN ({old})"),
            ])
            .await?;
        Ok(pruned.changed)
    }
}
