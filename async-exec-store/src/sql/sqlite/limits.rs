use std::time::Duration;

use async_trait::async_trait;

use super::common::{Session, TICK, json};
use super::queue::{QUEUED, queue};
use crate::backend::{Limits, Transaction};
use crate::model::units::micros;
use crate::model::{
    Claim, Claimed, KeyPage, KeyRequest, LimitedClaim, QueuedTask, Result, Starts, Usage,
    UsageRequest,
};
use crate::sql::rows::CLAIMED;
use crate::sql::wire::{params, usage};

#[async_trait]
impl Limits for Session {
    async fn usage(&mut self, request: &UsageRequest<'_>) -> Result<Usage> {
        let UsageRequest { name, is_keyed, with_priority, oldest, newest, .. } = *request;
        let (now, [plain, prioritized]) =
            (self.now().await?, [false, true].map(|has_priority| queue(is_keyed, has_priority)));
        let replies = [
            self.query("SELECT revision FROM async_exec_limit WHERE name = $1", params![name]).await?,
            self.query(format!("SELECT {QUEUED} FROM async_exec_task INDEXED BY async_exec_task_running WHERE state = 'running' AND name = $1"), params![name]).await?,
            self.query(format!("SELECT id FROM async_exec_task WHERE waits_for = 'time' AND name = $1 AND due_at <= {now} LIMIT 1"), params![name]).await?,
            self.query(format!("SELECT {QUEUED} FROM {prioritized} ORDER BY priority DESC, due_at, id LIMIT {with_priority}"), params![name]).await?,
            self.query(format!("SELECT {QUEUED} FROM {plain} ORDER BY due_at, id LIMIT {oldest}"), params![name]).await?,
            self.query(format!("SELECT {QUEUED} FROM {plain} ORDER BY due_at DESC, id DESC LIMIT {newest}"), params![name]).await?,
        ];
        usage(now, replies)
    }

    async fn create_limit(&mut self, name: &str) -> Result<()> {
        self.query("INSERT OR IGNORE INTO async_exec_limit (name) VALUES ($1)", params![name])
            .await?;
        self.commit().await
    }

    /// Takes one step down the index for each key, however many tasks that has.
    async fn key_page(&mut self, name: &str, after: &str, count: usize) -> Result<KeyPage> {
        let sql = "
            WITH RECURSIVE page (limit_key) AS (
                SELECT $2
                UNION ALL
                SELECT (SELECT min(limit_key) FROM async_exec_task INDEXED BY async_exec_task_limit_key
                        WHERE state = 'ready' AND waits_for IS NULL AND name = $1 AND limit_key > page.limit_key)
                FROM page WHERE limit_key IS NOT NULL LIMIT $3 + 1
            )
            SELECT limit_key FROM page WHERE limit_key > $2";
        let keys: Vec<String> =
            self.query(sql, params![name, after, count]).await?.column("limit_key")?;
        Ok(KeyPage { is_last: keys.len() < count, keys })
    }

    async fn starts(&mut self, name: &str, keys: &[&str]) -> Result<Vec<Starts>> {
        let sql = "
            SELECT limit_key, count(*) AS count, min(free_at) AS free_at FROM async_exec_start INDEXED BY async_exec_start_key
            WHERE limit_key IN (SELECT value FROM json_each($1)) AND name = $2 AND free_at > $3 GROUP BY limit_key";
        let now = self.now().await?;
        self.for_list(sql, keys, params![name, now]).await?.all()
    }

    async fn first_tasks(
        &mut self,
        name: &str,
        has_priority: bool,
        keys: &[KeyRequest<'_>],
    ) -> Result<Vec<QueuedTask>> {
        // A limit cannot differ from key to key, and a few tasks too many do no harm.
        let sql = format!(
            "SELECT t.* FROM json_each($1) AS given CROSS JOIN (SELECT {QUEUED} FROM async_exec_task) AS t ON t.id IN (
                 SELECT id FROM async_exec_task INDEXED BY async_exec_task_limit_key
                 WHERE state = 'ready' AND waits_for IS NULL AND name = $2 AND limit_key = given.value ->> 'limit_key'
                   AND priority {}
                 ORDER BY priority DESC, due_at, id LIMIT $3)",
            if has_priority { ">= -1000" } else { "IS NULL" }
        );
        let count = keys.iter().map(|key| key.count).max().unwrap_or(0);
        self.for_list(sql, keys, params![name, count]).await?.all()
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
        } = *request;
        let turn =
            "UPDATE async_exec_limit SET revision = revision + 1 WHERE name = $1 AND revision = $2";
        if self.query(turn, params![name, revision]).await?.changed == 0 {
            return Ok(Vec::new());
        }
        let (now, ids) = (self.now, json(ids.iter().copied()));
        let claim = format!(
            "UPDATE async_exec_task NOT INDEXED
             SET state = 'running', claim_token = $2, is_prefetched = {is_prefetch}, started_at = $3,
                 lease_until = $3 + $4, replica = $5
             WHERE id IN (SELECT value FROM json_each($1)) AND state = 'ready' AND waits_for IS NULL
             RETURNING {CLAIMED}"
        );
        let claimed =
            self.query(claim, params![&ids, token, now, micros(lease), replica]).await?.all()?;
        if let Some(counts_for) = counts_for {
            self.query(
                "DELETE FROM async_exec_start WHERE name = $1 AND free_at <= $2",
                params![name, now],
            )
            .await?;
            let count = "
                INSERT INTO async_exec_start (claim_token, task_id, name, limit_key, free_at)
                SELECT claim_token, id, name, coalesce(CASE WHEN $3 THEN limit_key END, ''), $4 FROM async_exec_task
                WHERE id IN (SELECT value FROM json_each($1)) AND claim_token = $2";
            self.query(
                count,
                params![&ids, token, i64::from(is_by_key), now + micros(counts_for) + TICK],
            )
            .await?;
        }
        self.commit().await.map(|()| claimed)
    }

    async fn settle_starts(&mut self, claims: &[Claim], counts_for: Duration) -> Result<()> {
        let sql = "
            UPDATE async_exec_start SET free_at = $2
            WHERE (claim_token, task_id) IN (SELECT value ->> 0, value ->> 1 FROM json_each($1))";
        let claims = Vec::from_iter(claims.iter().map(|claim| [claim.token, claim.id]));
        let free_at = self.now().await? + micros(counts_for) + TICK;
        self.for_list(sql, &claims, params![free_at]).await?;
        self.commit().await
    }
}
