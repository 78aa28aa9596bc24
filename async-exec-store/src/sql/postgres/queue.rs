use std::time::Duration;

use async_trait::async_trait;

use super::common::{NOW, Session, array, literal};
use crate::backend::Queues;
use crate::model::units::{Micros, micros};
use crate::model::{
    Batch, Claim, ClaimRequest, Expiry, Held, Poll, Position, QueueId, Result, Upkeep,
};
use crate::sql::rows::{CLAIMED, HELD, is_plain};

pub(super) const QUEUED: &str =
    "id, name, limit_key, priority, due_at, octet_length(payload) AS size, needs_slot, crashes";

/// A worker that freezes while a claim's payloads are on their way must not keep their rows locked.
pub(super) const DROP_A_FROZEN_READER: &str = "SET LOCAL tcp_user_timeout = '5s'";

/// Returns the condition for the ready tasks of a queue, from a place on.
pub(super) fn in_queue(queue: &QueueId, Position { priority, due_at, id }: Position) -> String {
    let place = match priority.0.filter(|_| queue.has_priority) {
        Some(priority) => format!("(-priority, due_at, id) >= ({}, {due_at}, {id})", -priority),
        None => format!("-priority IS NULL AND (due_at, id) >= ({due_at}, {id})"),
    };
    let (name, keys) = (literal(&queue.name), u8::from(queue.is_keyed));
    format!(
        "waits_for IS NULL AND name = {name} AND num_nonnulls(limit_key) = {keys} AND {place} AND state = 'ready'"
    )
}

/// Returns the condition for the tasks of these claims. A worker that has claimed one task twice holds it either way.
fn of_claims(claims: &[Claim]) -> String {
    let mut tokens = Vec::from_iter(claims.iter().map(|claim| claim.token));
    tokens.sort_unstable();
    tokens.dedup();
    format!(
        "id = ANY ({}) AND claim_token = ANY ({})",
        array(claims.iter().map(|claim| claim.id)),
        array(tokens)
    )
}

#[async_trait]
impl Queues for Session {
    /// The poll takes one step down an index for each name, however many tasks that has. It steps
    /// backwards, since the entries of tasks that have ended lie at the front.
    async fn poll(&mut self, _: &Poll) -> Result<Poll> {
        let heads = format!(
            "WITH RECURSIVE present (name) AS (
                 (SELECT name FROM async_exec_task WHERE waits_for IS NULL ORDER BY name DESC LIMIT 1)
                 UNION ALL
                 SELECT (SELECT name FROM async_exec_task WHERE waits_for IS NULL AND name < present.name
                         ORDER BY name DESC LIMIT 1)
                 FROM present WHERE name IS NOT NULL
             )
             SELECT head.* FROM present, generate_series(0, 1) AS keys, LATERAL (
                 (SELECT {QUEUED} FROM async_exec_task
                  WHERE waits_for IS NULL AND name = present.name AND num_nonnulls(limit_key) = keys
                    AND -priority IS NULL AND state = 'ready'
                  ORDER BY -priority, due_at, id LIMIT 1)
                 UNION ALL
                 (SELECT {QUEUED} FROM async_exec_task
                  WHERE waits_for IS NULL AND name = present.name AND num_nonnulls(limit_key) = keys
                    AND -priority IS NOT NULL AND state = 'ready'
                  ORDER BY -priority, due_at, id LIMIT 1)
             ) AS head"
        );
        let delayed = "
            WITH RECURSIVE first (name, time) AS (
                (SELECT name, due_at FROM async_exec_task WHERE waits_for = 'time' ORDER BY name, due_at LIMIT 1)
                UNION ALL
                SELECT next.* FROM first, LATERAL (
                    SELECT name, due_at FROM async_exec_task WHERE waits_for = 'time' AND name > first.name
                    ORDER BY name, due_at LIMIT 1) AS next
            )
            SELECT name, time FROM first";
        let paused = "SELECT name FROM async_exec_pause WHERE kind = 'task' AND resumed_at IS NULL";
        // In this order, a task that is promoted meanwhile is seen at least once.
        let [delayed, heads, paused] = self.script([delayed, &heads, paused]).await?;
        Ok(Poll {
            now: self.now,
            heads: heads.all()?,
            delayed: delayed.all()?,
            paused: paused.column("name")?,
        })
    }

    async fn promote(&mut self, name: &str, count: usize) -> Result<usize> {
        let sql = format!(
            "UPDATE async_exec_task SET waits_for = NULL WHERE ctid = ANY (ARRAY(
                 SELECT ctid FROM async_exec_task WHERE waits_for = 'time' AND name = {} AND due_at <= {NOW}
                 ORDER BY due_at LIMIT {count} FOR NO KEY UPDATE SKIP LOCKED))",
            literal(name)
        );
        let [promoted] = self.finish([&sql]).await?;
        Ok(promoted.changed)
    }

    async fn claim(&mut self, request: &ClaimRequest<'_>) -> Result<Batch> {
        let ClaimRequest {
            queue,
            from,
            least_priority,
            count,
            bytes,
            admits,
            is_prefetch,
            token,
            replica,
            lease,
        } = request;
        let (in_queue, lease, name) =
            (in_queue(queue, *from), micros(*lease), literal(&queue.name));
        let replica = literal(replica);
        let (rescued, most_crashes) = admits.rescued_and_crashes();
        let and_priority = if queue.has_priority {
            format!("AND -priority <= {}", -least_priority)
        } else {
            String::new()
        };
        let claim = format!(
            "WITH first AS (
                 SELECT ctid, octet_length(payload) AS size FROM async_exec_task
                 WHERE {in_queue} {and_priority} AND due_at <= {NOW}
                   AND needs_slot <= {rescued} AND crashes <= {most_crashes}
                 ORDER BY -priority, due_at, id LIMIT {count} FOR NO KEY UPDATE SKIP LOCKED
             ), claimed AS (
                 UPDATE async_exec_task
                 SET state = 'running', claim_token = {token}, is_prefetched = {is_prefetch},
                     replica = {replica}, started_at = (SELECT {NOW}), lease_until = (SELECT {NOW} + {lease})
                 WHERE ctid = ANY (ARRAY(
                     SELECT ctid FROM (SELECT ctid, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS before FROM first) AS sized
                     WHERE before < {bytes}))
                 RETURNING {CLAIMED}
             ), noted AS (
                 INSERT INTO async_exec_claim (token, name, ids, remaining)
                 SELECT {token}, {name}, array_agg(id), count(*) FROM claimed HAVING count(*) > 0
             )
             SELECT * FROM claimed"
        );
        let head = format!(
            "SELECT {QUEUED} FROM async_exec_task WHERE {in_queue} ORDER BY -priority, due_at, id LIMIT 1"
        );
        let [_, claimed, head] = self.finish([DROP_A_FROZEN_READER, &claim, &head]).await?;
        Ok(Batch { now: self.now, tasks: claimed.all()?, head: head.first()? })
    }

    async fn succeed(&mut self, claims: &[Claim], retention: Option<Duration>) -> Result<usize> {
        let (ours, is_kept) = (of_claims(claims), retention != Some(Duration::ZERO));
        let is_plain = is_plain(is_kept);
        let kept_for =
            retention.map_or("NULL::bigint".to_owned(), |retention| micros(retention).to_string());
        let sql = format!(
            "WITH done AS (
                 DELETE FROM async_exec_task WHERE {ours} AND {is_plain}
                 RETURNING id, has_steps, stored_at, started_at, attempts, crashes, priority, name, limit_key, search_key,
                           payload, context, replica, claim_token
             ), kept AS (
                 INSERT INTO async_exec_ended (id, has_steps, stored_at, started_at, ended_at, kept_until, attempts, crashes,
                                               failures, priority, state, name, limit_key, search_key, payload, context, replica)
                 SELECT id, has_steps, stored_at, started_at, (SELECT {NOW}), (SELECT {NOW} + {kept_for}), attempts, crashes,
                        0, priority, 'done', name, limit_key, search_key, payload, context, replica
                 FROM done WHERE {is_kept}
             ), counts AS MATERIALIZED (
                 SELECT (SELECT ctid FROM async_exec_claim WHERE name = done.name AND token = claim_token) AS claim, count(*)
                 FROM done GROUP BY name, claim_token
             ), emptied AS (
                 DELETE FROM async_exec_claim c USING counts WHERE c.ctid = claim AND remaining = count
             ), counted AS (
                 UPDATE async_exec_claim c SET remaining = remaining - count FROM counts WHERE c.ctid = claim AND remaining > count
             )
             SELECT count(*) FROM done"
        );
        // Locking the rows first, to skip those that are locked, would cost every task for the sake of few.
        match self.finish(["SET LOCAL lock_timeout = '50ms'", &sql]).await {
            Err(error) if error.is_contention() => Ok(0),
            replies => Ok(replies?[1].value("count")?.unwrap_or(0)),
        }
    }

    async fn renew(
        &mut self,
        claims: &[Claim],
        begun: &[i64],
        lease: Duration,
    ) -> Result<Vec<Held>> {
        let (ours, begun, lease) = (of_claims(claims), array(begun.iter().copied()), micros(lease));
        let renew = format!(
            "UPDATE async_exec_task SET lease_until = {NOW} + {lease}, is_prefetched = is_prefetched AND id <> ALL ({begun})
             WHERE ctid = ANY (ARRAY(SELECT ctid FROM async_exec_task WHERE {ours} FOR NO KEY UPDATE SKIP LOCKED))"
        );
        let [_, held] = self
            .finish([&renew, &format!("SELECT {HELD} FROM async_exec_task WHERE {ours}")])
            .await?;
        held.all()
    }

    async fn held(&mut self, ids: &[i64]) -> Result<Vec<Held>> {
        let ids = array(ids.iter().copied());
        let [held] = self
            .finish([&format!(
                "SELECT {HELD} FROM async_exec_task WHERE id = ANY ({ids}) AND state = 'running'"
            )])
            .await?;
        held.all()
    }

    /// Upkeep also takes the tasks out of their claims that no longer run under them. Nothing is lost if that is.
    async fn upkeep(&mut self) -> Result<Upkeep> {
        let trim = "
            WITH held AS MATERIALIZED (
                SELECT ctid, cardinality(ids) AS count,
                       ARRAY(SELECT id FROM async_exec_task WHERE id = ANY (ids) AND claim_token = token) AS running
                FROM async_exec_claim FOR UPDATE SKIP LOCKED
            ), trimmed AS (
                UPDATE async_exec_claim c SET ids = (SELECT running FROM held WHERE held.ctid = c.ctid)
                WHERE ctid = ANY (ARRAY(SELECT ctid FROM held WHERE cardinality(running) BETWEEN 1 AND count / 2))
            )
            DELETE FROM async_exec_claim WHERE ctid = ANY (ARRAY(SELECT ctid FROM held WHERE running = '{}'))";
        let times = "
            SELECT (SELECT min(lease_until) FROM async_exec_running) AS lease_until,
                   (SELECT ended_at FROM async_exec_ended WHERE state <> 'dead' AND kept_until IS NULL
                    ORDER BY ended_at LIMIT 1) AS ended_at,
                   (SELECT ended_at FROM async_exec_ended WHERE state = 'dead' ORDER BY ended_at LIMIT 1) AS died_at,
                   (SELECT kept_until FROM async_exec_ended WHERE kept_until IS NOT NULL
                    ORDER BY kept_until LIMIT 1) AS kept_until,
                   (SELECT name FROM async_exec_task WHERE waits_for = 'undo' LIMIT 1) IS NOT NULL AS is_any_unwinding";
        let [_, _, times] =
            self.finish(["SET LOCAL synchronous_commit = off", trim, times]).await?;
        times.one()
    }

    async fn lapsed(&mut self, count: usize) -> Result<Vec<i64>> {
        let [lapsed] = self
            .script([&format!(
                "SELECT id FROM async_exec_running WHERE lease_until < {NOW} LIMIT {count}"
            )])
            .await?;
        lapsed.column("id")
    }

    /// Pruning waits for locked rows, since nothing holds an ended task for long and skipping would double the work.
    async fn prune(&mut self, which: Expiry, until: Micros, count: usize) -> Result<usize> {
        let (kind, time) = match which {
            Expiry::Ended => ("state <> 'dead' AND kept_until IS NULL", "ended_at"),
            Expiry::Died => ("state = 'dead'", "ended_at"),
            Expiry::Kept => ("kept_until IS NOT NULL", "kept_until"),
        };
        let sql = format!(
            "WITH pruned AS (
                 DELETE FROM async_exec_ended WHERE ctid = ANY (ARRAY(
                     SELECT ctid FROM async_exec_ended WHERE {kind} AND {time} <= {until}
                     ORDER BY {time} LIMIT {count}))
                 RETURNING id, failures, has_steps, signals
             ), failures AS (
                 DELETE FROM async_exec_failure WHERE task_id = ANY (ARRAY(SELECT id FROM pruned WHERE failures > 0))
             ), steps AS (
                 DELETE FROM async_exec_step WHERE task_id = ANY (ARRAY(SELECT id FROM pruned WHERE has_steps))
             ), children AS (
                 DELETE FROM async_exec_child WHERE task_id = ANY (ARRAY(SELECT id FROM pruned WHERE has_steps))
             ), signals AS (
                 DELETE FROM async_exec_signal WHERE task_id = ANY (ARRAY(SELECT id FROM pruned WHERE signals > 0))
             )
             SELECT count(*) FROM pruned"
        );
        let [_, pruned] = self.finish(["SET LOCAL synchronous_commit = off", &sql]).await?;
        Ok(pruned.value("count")?.unwrap_or(0))
    }
}
