use std::time::Duration;

use async_trait::async_trait;

use super::common::{NOW, Session, array, literal};
use super::queue::{DROP_A_FROZEN_READER, QUEUED, in_queue};
use crate::backend::Limits;
use crate::model::units::micros;
use crate::model::{
    Claim, Claimed, KeyPage, KeyRequest, LimitedClaim, Position, QueuedTask, Result, Starts, Usage,
    UsageRequest,
};
use crate::sql::rows::CLAIMED;
use crate::sql::wire::{params, usage};

#[async_trait]
impl Limits for Session {
    async fn usage(&mut self, request: &UsageRequest<'_>) -> Result<Usage> {
        let name = literal(request.name);
        let front = |has_priority, from, count| {
            let in_queue = in_queue(&request.queue(has_priority), from);
            format!(
                "SELECT {QUEUED} FROM async_exec_task WHERE {in_queue} ORDER BY -priority, due_at, id LIMIT {count}"
            )
        };
        let replies = self
            .script([
                &format!("SELECT revision FROM async_exec_limit WHERE name = {name}"),
                &format!("SELECT *, 0 AS size FROM async_exec_running WHERE name = {name}"),
                &format!("SELECT id FROM async_exec_task WHERE waits_for = 'time' AND name = {name} AND due_at <= {NOW} LIMIT 1"),
                &front(true, Position::START, request.with_priority),
                &front(false, request.from, request.oldest),
                &format!(
                    "SELECT {QUEUED} FROM async_exec_task WHERE {} ORDER BY -priority DESC, due_at DESC, id DESC LIMIT {}",
                    in_queue(&request.queue(false), Position { due_at: request.since, ..Position::START }),
                    request.newest
                ),
            ])
            .await?;
        usage(self.now, replies)
    }

    async fn create_limit(&mut self, name: &str) -> Result<()> {
        let sql = format!(
            "INSERT INTO async_exec_limit (name) VALUES ({}) ON CONFLICT DO NOTHING",
            literal(name)
        );
        self.finish([&sql]).await.map(drop)
    }

    /// Takes one step down the index for each key, however many tasks that has.
    async fn key_page(&mut self, name: &str, after: &str, count: usize) -> Result<KeyPage> {
        let sql = r#"
            WITH RECURSIVE page (limit_key) AS (
                SELECT $2 COLLATE "C"
                UNION ALL
                SELECT (SELECT limit_key FROM async_exec_task
                        WHERE waits_for IS NULL AND name = $1 AND limit_key > page.limit_key
                        ORDER BY limit_key LIMIT 1)
                FROM page WHERE limit_key IS NOT NULL
            )
            SELECT limit_key FROM page WHERE limit_key > $2 LIMIT $3"#;
        let keys: Vec<String> =
            self.query(sql, params![name, after, count]).await?.column("limit_key")?;
        Ok(KeyPage { is_last: keys.len() < count, keys })
    }

    async fn starts(&mut self, name: &str, keys: &[&str]) -> Result<Vec<Starts>> {
        let sql = format!(
            "SELECT key AS limit_key, count, free_at FROM json_array_elements_text($1::json) AS key, LATERAL (
                 SELECT count(*), min(free_at) AS free_at FROM async_exec_start
                 WHERE name = $2 AND limit_key = key AND free_at > {NOW}) AS starts
             WHERE count > 0"
        );
        self.for_list(sql, keys, params![name]).await?.all()
    }

    async fn first_tasks(
        &mut self,
        name: &str,
        has_priority: bool,
        keys: &[KeyRequest<'_>],
    ) -> Result<Vec<QueuedTask>> {
        let place = match has_priority {
            true => "-priority IS NOT NULL",
            false => "-priority IS NULL AND (due_at, id) >= (given.due_at, given.id)",
        };
        let sql = format!(
            "SELECT first.* FROM json_to_recordset($1::json) AS given (limit_key text, count bigint, due_at bigint, id bigint),
             LATERAL (
                 SELECT {QUEUED} FROM async_exec_task
                 WHERE waits_for IS NULL AND name = $2 AND limit_key = given.limit_key AND {place} AND state = 'ready'
                 ORDER BY -priority, due_at, id LIMIT given.count) AS first"
        );
        self.for_list(sql, keys, params![name]).await?.all()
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
        let (name, ids, lease) = (literal(name), array(ids.iter().copied()), micros(*lease));
        let (has_rate, counts_for) = (counts_for.is_some(), counts_for.map_or(0, micros));
        // No index has `num_nulls(waits_for)`, which leaves the primary key.
        let claim = format!(
            "WITH turn AS (
                 UPDATE async_exec_limit SET revision = revision + 1
                 WHERE name = (SELECT name FROM async_exec_limit WHERE name = {name} AND revision = {revision}
                               FOR NO KEY UPDATE SKIP LOCKED)
                 RETURNING name
             ), claimed AS (
                 UPDATE async_exec_task
                 SET state = 'running', claim_token = {token}, is_prefetched = {is_prefetch},
                     replica = {replica}, started_at = (SELECT {NOW}), lease_until = (SELECT {NOW} + {lease})
                 WHERE ctid = ANY (ARRAY(
                     SELECT ctid FROM async_exec_task
                     WHERE EXISTS (SELECT FROM turn) AND id = ANY ({ids}) AND state = 'ready' AND num_nulls(waits_for) = 1
                     FOR NO KEY UPDATE SKIP LOCKED))
                 RETURNING {CLAIMED}
             ), noted AS (
                 INSERT INTO async_exec_claim (token, name, ids, remaining)
                 SELECT {token}, {name}, array_agg(id), count(*) FROM claimed HAVING count(*) > 0
             ), forgotten AS (
                 DELETE FROM async_exec_claim WHERE ctid = ANY (ARRAY(
                     SELECT ctid FROM async_exec_claim
                     WHERE name = {name} AND (SELECT id FROM async_exec_task WHERE id = ANY (ids) AND claim_token = token LIMIT 1) IS NULL
                     FOR UPDATE SKIP LOCKED))
             ), counted AS (
                 INSERT INTO async_exec_start (claim_token, task_id, name, limit_key, free_at)
                 SELECT {token}, id, {name}, coalesce(CASE WHEN {is_by_key} THEN limit_key END, ''), {NOW} + {counts_for}
                 FROM claimed WHERE {has_rate}
             ), freed AS (
                 DELETE FROM async_exec_start WHERE ctid = ANY (ARRAY(
                     SELECT ctid FROM async_exec_start WHERE name || '' = {name} AND free_at <= {NOW}
                     ORDER BY free_at LIMIT 5000 FOR UPDATE SKIP LOCKED))
             )
             SELECT * FROM claimed"
        );
        let [_, claimed] = self.finish([DROP_A_FROZEN_READER, &claim]).await?;
        claimed.all()
    }

    async fn settle_starts(&mut self, claims: &[Claim], counts_for: Duration) -> Result<()> {
        let sql = format!(
            "UPDATE async_exec_start SET free_at = {NOW} + {} WHERE ctid = ANY (ARRAY(
                 SELECT (SELECT ctid FROM async_exec_start WHERE claim_token = token AND task_id = id)
                 FROM unnest({}, {}) AS given (token, id)))",
            micros(counts_for),
            array(claims.iter().map(|claim| claim.token)),
            array(claims.iter().map(|claim| claim.id)),
        );
        self.finish([&sql]).await.map(drop)
    }
}
