use std::time::Duration;

use async_trait::async_trait;

use super::common::{Session, literal};
use super::queue::{BY_QUEUE, QUEUED, in_order, in_queue};
use crate::backend::Limits;
use crate::model::units::micros;
use crate::model::{
    Claim, Claimed, KeyPage, KeyRequest, LimitedClaim, Position, QueuedTask, Result, Starts, Usage,
    UsageRequest,
};
use crate::sql::rows::CLAIMED;
use crate::sql::wire::{Param, numbers, params, usage};

const BY_KEY: &str = "async_exec_task FORCE INDEX (async_exec_task_limit_key)";

#[async_trait]
impl Limits for Session {
    async fn usage(&mut self, request: &UsageRequest<'_>) -> Result<Usage> {
        let name = literal(request.name);
        let read = |has_priority, from, order: &str, count| {
            let in_queue = in_queue(&request.queue(has_priority), from);
            format!(
                "SELECT {QUEUED} FROM {BY_QUEUE} WHERE section = 'ready' AND {in_queue} ORDER BY {order} LIMIT {count}"
            )
        };
        let since = Position { due_at: request.since, ..Position::START };
        let replies = self
            .script([
                &format!("SELECT revision FROM async_exec_limit WHERE name = {name}"),
                &format!("SELECT {QUEUED} FROM {BY_QUEUE} WHERE section = 'running' AND name = {name}"),
                &format!(
                    "SELECT id FROM {BY_QUEUE} WHERE section = 'time' AND name = {name} AND is_keyed = false
                       AND negated_priority IS NULL AND due_at <= @now LIMIT 1"
                ),
                &read(true, Position::START, in_order(true), request.with_priority),
                &read(false, request.from, in_order(false), request.oldest),
                &read(false, since, "due_at DESC, id DESC", request.newest),
            ])
            .await?;
        usage(self.now, replies)
    }

    async fn create_limit(&mut self, name: &str) -> Result<()> {
        self.finish([&format!(
            "INSERT IGNORE INTO async_exec_limit (name) VALUES ({})",
            literal(name)
        )])
        .await
        .map(drop)
    }

    /// Reads `count` tasks, since the optimizer cannot be relied on to skip from one key to the next.
    async fn key_page(&mut self, name: &str, after: &str, count: usize) -> Result<KeyPage> {
        let sql = format!(
            "SELECT ready_key FROM {BY_KEY} WHERE name = ? AND ready_key > ? ORDER BY ready_key LIMIT {count}"
        );
        let mut keys: Vec<String> =
            self.query(sql, params![name, after]).await?.column("ready_key")?;
        let is_last = keys.len() < count;
        keys.dedup();
        Ok(KeyPage { keys, is_last })
    }

    async fn starts(&mut self, name: &str, keys: &[&str]) -> Result<Vec<Starts>> {
        let sql = "
            SELECT s.limit_key, COUNT(*) AS count, MIN(free_at) AS free_at
            FROM JSON_TABLE(?, '$[*]' COLUMNS (limit_key VARCHAR(255) CHARACTER SET utf8mb4 PATH '$')) AS given
            STRAIGHT_JOIN async_exec_start s FORCE INDEX (async_exec_start_key)
                ON s.name = ? AND s.limit_key = given.limit_key AND free_at > @now
            GROUP BY s.limit_key";
        self.for_list(sql, keys, params![name]).await?.all()
    }

    /// MariaDB has no `LATERAL`, so each key has a `SELECT`.
    async fn first_tasks(
        &mut self,
        name: &str,
        has_priority: bool,
        keys: &[KeyRequest<'_>],
    ) -> Result<Vec<QueuedTask>> {
        let (name, order) = (literal(name), in_order(has_priority));
        let selects = keys.iter().map(|KeyRequest { count, due_at, id, .. }| {
            let place = match has_priority {
                true => "negated_priority IS NOT NULL".to_owned(),
                false => format!("negated_priority IS NULL AND (due_at > {due_at} OR (due_at = {due_at} AND id >= {id}))"),
            };
            format!("(SELECT {QUEUED} FROM {BY_KEY} WHERE name = {name} AND ready_key = ? AND {place} ORDER BY {order} LIMIT {count})")
        });
        let keys = Vec::from_iter(keys.iter().map(|key| Param::from(key.limit_key)));
        self.query(Vec::from_iter(selects).join(" UNION ALL "), &keys).await?.all()
    }

    async fn claim_limited(&mut self, request: &LimitedClaim<'_>) -> Result<Vec<Claimed>> {
        let LimitedClaim {
            name,
            revision,
            ids,
            token,
            replica,
            lease,
            is_prefetch,
            counts_for,
            is_by_key,
        } = request;
        let replica = literal(replica);
        let (name, count, ids, lease) =
            (literal(name), ids.len(), numbers(ids.iter().copied()), micros(*lease));
        let ours = format!(
            "async_exec_task FORCE INDEX (PRIMARY) WHERE id IN ({ids}) AND claim_token = {token}"
        );
        let mut statements = vec![
            format!("SELECT COUNT(*) INTO @has_turn FROM async_exec_limit WHERE name = {name} AND revision = {revision} FOR UPDATE SKIP LOCKED"),
            format!("UPDATE async_exec_limit SET revision = revision + 1 WHERE @has_turn AND name = {name}"),
            format!(
                "UPDATE (SELECT id FROM async_exec_task FORCE INDEX (PRIMARY)
                         WHERE @has_turn AND id IN ({ids}) AND section = 'ready' LIMIT {count} FOR UPDATE SKIP LOCKED) AS free
                 STRAIGHT_JOIN async_exec_task t FORCE INDEX (PRIMARY) ON t.id = free.id
                 SET t.state = 'running', t.claim_token = {token}, t.is_prefetched = {is_prefetch},
                     t.replica = {replica}, t.started_at = @now, t.lease_until = @now + {lease}"
            ),
        ];
        if let Some(counts_for) = counts_for.map(micros) {
            statements.push(format!(
                "DELETE s FROM (SELECT claim_token, task_id FROM async_exec_start FORCE INDEX (async_exec_start_age)
                                WHERE name = {name} AND free_at <= @now LIMIT 5000 FOR UPDATE SKIP LOCKED) AS old
                 STRAIGHT_JOIN async_exec_start s ON s.claim_token = old.claim_token AND s.task_id = old.task_id"
            ));
            statements.push(format!(
                "INSERT INTO async_exec_start (claim_token, task_id, name, limit_key, free_at)
                 SELECT claim_token, id, name, COALESCE(IF({is_by_key}, limit_key, NULL), ''), @now + {counts_for} FROM {ours}"
            ));
        }
        statements.push(format!("SELECT {CLAIMED} FROM {ours}"));
        self.send(&statements, true).await?[statements.len() - 1].all()
    }

    async fn settle_starts(&mut self, claims: &[Claim], counts_for: Duration) -> Result<()> {
        let sql = "
            UPDATE JSON_TABLE(?, '$[*]' COLUMNS (token BIGINT PATH '$[0]', id BIGINT PATH '$[1]')) AS given
            STRAIGHT_JOIN async_exec_start s FORCE INDEX (PRIMARY) ON s.claim_token = given.token AND s.task_id = given.id
            SET s.free_at = @now + ?";
        let claims = Vec::from_iter(claims.iter().map(|claim| [claim.token, claim.id]));
        self.for_list(sql, &claims, params![micros(counts_for)]).await?;
        self.finish([]).await.map(drop)
    }
}
