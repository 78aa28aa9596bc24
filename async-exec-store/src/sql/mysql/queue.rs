use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use async_trait::async_trait;
use sqlx::MySql;

use super::common::{Session, literal};
use crate::backend::Queues;
use crate::model::units::{Micros, micros};
use crate::model::{
    Batch, Claim, ClaimRequest, Expiry, Held, Poll, Position, QueueId, QueuedTask, Result, Upkeep,
};
use crate::sql::database::Database;
use crate::sql::rows::{CLAIMED, HELD, by_name};
use crate::sql::wire::numbers;

pub(super) const QUEUED: &str = "id, name, limit_key, priority, due_at, size, needs_slot, crashes";
pub(super) const BY_QUEUE: &str = "async_exec_task FORCE INDEX (async_exec_task_queue)";

/// Both servers sort the whole queue if its order names a column that is known to be null.
pub(super) fn in_order(has_priority: bool) -> &'static str {
    if has_priority { "negated_priority, due_at, id" } else { "due_at, id" }
}

/// Returns the condition for the tasks of a queue, from a place on. Its `section` is left to the caller.
pub(super) fn in_queue(queue: &QueueId, Position { priority, due_at, id }: Position) -> String {
    let later = format!("(due_at > {due_at} OR (due_at = {due_at} AND id >= {id}))");
    let place = match priority.0.filter(|_| queue.has_priority) {
        Some(priority) => {
            format!("(negated_priority > {0} OR (negated_priority = {0} AND {later}))", -priority)
        }
        None => format!("negated_priority IS NULL AND {later}"),
    };
    format!("name = {} AND is_keyed = {} AND {place}", literal(&queue.name), queue.is_keyed)
}

/// Returns the first task after a queue in one section, or the first of all.
fn next_head(section: &str, after: Option<&QueueId>) -> String {
    let later = after.map_or("true".to_owned(), |QueueId { name, is_keyed, has_priority }| {
        let name = literal(name);
        format!(
            "name > {name} OR (name = {name} AND is_keyed > {is_keyed})
             OR (name = {name} AND is_keyed = {is_keyed} AND negated_priority IS NOT NULL AND NOT {has_priority})"
        )
    });
    format!(
        "SELECT {QUEUED} FROM {BY_QUEUE} WHERE section = '{section}' AND ({later}) ORDER BY name, is_keyed, negated_priority, due_at, id LIMIT 1"
    )
}

/// Tasks that wait for their time are in one list for each name.
fn last_queue_of(name: &str) -> QueueId {
    QueueId { name: name.to_owned(), is_keyed: true, has_priority: true }
}

#[async_trait]
impl Queues for Session {
    /// The optimizer cannot be relied on to skip from one name to the next, so each step is a statement.
    /// The steps after the queues of the last poll share a round trip, and usually find them all.
    async fn poll(&mut self, last: &Poll) -> Result<Poll> {
        let mut steps = vec![("time", None), ("ready", None)];
        steps.extend(last.delayed.iter().map(|(name, _)| ("time", Some(last_queue_of(name)))));
        steps.extend(last.heads.iter().map(|head| ("ready", Some(head.queue()))));
        let mut taken = BTreeSet::from_iter(steps.clone());
        let (mut heads, mut delayed, mut paused) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
        while !steps.is_empty() {
            let mut statements = Vec::from_iter(
                steps.iter().map(|(section, after)| next_head(section, after.as_ref())),
            );
            statements.push(
                "SELECT name FROM async_exec_pause WHERE kind = 'task' AND resumed_at IS NULL"
                    .to_owned(),
            );
            let replies = self.send(&statements, false).await?;
            paused = replies[steps.len()].column("name")?;
            for ((section, _), reply) in std::mem::take(&mut steps).into_iter().zip(replies) {
                let Some(head) = reply.first::<QueuedTask>()? else { continue };
                let queue =
                    if section == "time" { last_queue_of(&head.name) } else { head.queue() };
                if section == "time" {
                    delayed.insert(head.name, head.due_at);
                } else {
                    heads.insert(queue.clone(), head);
                }
                let step = (section, Some(queue));
                steps.extend(taken.insert(step.clone()).then_some(step));
            }
        }
        Ok(Poll {
            now: self.now,
            heads: heads.into_values().collect(),
            delayed: delayed.into_iter().collect(),
            paused,
        })
    }

    async fn promote(&mut self, name: &str, count: usize) -> Result<usize> {
        let sql = format!(
            "UPDATE (SELECT id FROM {BY_QUEUE}
                     WHERE section = 'time' AND name = {} AND is_keyed = false AND negated_priority IS NULL AND due_at <= @now
                     ORDER BY due_at, id LIMIT {count} FOR UPDATE SKIP LOCKED) AS due
             STRAIGHT_JOIN async_exec_task t FORCE INDEX (PRIMARY) ON t.id = due.id
             SET t.waits_for = NULL",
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
        let (in_queue, lease) = (in_queue(queue, *from), micros(*lease));
        let order = in_order(queue.has_priority);
        let replica = literal(replica);
        let (rescued, most_crashes) = admits.rescued_and_crashes();
        let bound = if queue.has_priority {
            format!("negated_priority <= {}", -least_priority)
        } else {
            "true".to_owned()
        };
        let claim = format!(
            "UPDATE (SELECT id, SUM(size) OVER (ORDER BY {order} ROWS UNBOUNDED PRECEDING) - size AS bytes_before FROM (
                         SELECT size, {order} FROM {BY_QUEUE}
                         WHERE section = 'ready' AND {in_queue} AND {bound} AND due_at <= @now
                           AND needs_slot <= {rescued} AND crashes <= {most_crashes}
                         ORDER BY {order} LIMIT {count} FOR UPDATE SKIP LOCKED) AS first) AS sized
             STRAIGHT_JOIN async_exec_task t FORCE INDEX (PRIMARY) ON t.id = sized.id AND bytes_before < {bytes}
             SET t.state = 'running', t.claim_token = {token}, t.is_prefetched = {is_prefetch},
                 t.replica = {replica}, t.started_at = @now, t.lease_until = @now + {lease}"
        );
        let claimed = format!(
            "SELECT {CLAIMED} FROM {BY_QUEUE} WHERE section = 'running' AND {in_queue} AND claim_token = {token}"
        );
        let head = format!(
            "SELECT {QUEUED} FROM {BY_QUEUE} WHERE section = 'ready' AND {in_queue} ORDER BY {order} LIMIT 1"
        );
        let [_, claimed, head] = self.finish([&claim, &claimed, &head]).await?;
        Ok(Batch { now: self.now, tasks: claimed.all()?, head: head.first()? })
    }

    async fn renew(
        &mut self,
        claims: &[Claim],
        begun: &[i64],
        lease: Duration,
    ) -> Result<Vec<Held>> {
        let (ids, tokens) = (
            numbers(claims.iter().map(|claim| claim.id)),
            numbers(claims.iter().map(|claim| claim.token)),
        );
        let ours = format!(
            "async_exec_task FORCE INDEX (PRIMARY) WHERE id IN ({ids}) AND claim_token IN ({tokens})"
        );
        let renew = format!(
            "UPDATE (SELECT id FROM {ours} LIMIT {} FOR UPDATE SKIP LOCKED) AS free
             STRAIGHT_JOIN async_exec_task t FORCE INDEX (PRIMARY) ON t.id = free.id
             SET t.lease_until = @now + {}, t.is_prefetched = t.is_prefetched AND t.id NOT IN ({})",
            claims.len(),
            micros(lease),
            numbers(begun.iter().copied().chain([0])),
        );
        let [_, held] = self.finish([&renew, &format!("SELECT {HELD} FROM {ours}")]).await?;
        held.all()
    }

    async fn held(&mut self, ids: &[i64]) -> Result<Vec<Held>> {
        let ids = numbers(ids.iter().copied());
        let [held] = self
            .finish([&format!(
                "SELECT {HELD} FROM async_exec_task WHERE id IN ({ids}) AND state = 'running'"
            )])
            .await?;
        held.all()
    }

    async fn upkeep(&mut self) -> Result<Upkeep> {
        let [ended, died, kept] = [Expiry::Ended, Expiry::Died, Expiry::Kept]
            .map(|which| first_ended(which, Micros::MAX, 1));
        let sql = format!(
            "SELECT (SELECT MIN(lease_until) FROM {BY_QUEUE} WHERE section = 'running') AS lease_until,
                    (SELECT ended_at {ended}) AS ended_at, (SELECT ended_at {died}) AS died_at,
                    (SELECT kept_until {kept}) AS kept_until,
                    EXISTS (SELECT 1 FROM {BY_QUEUE} WHERE section = 'undo') AS is_any_unwinding"
        );
        let [times] = self.finish([&sql]).await?;
        times.one()
    }

    async fn lapsed(&mut self, count: usize) -> Result<Vec<i64>> {
        let sql = format!(
            "SELECT id FROM {BY_QUEUE} WHERE section = 'running' AND lease_until < @now LIMIT {count}"
        );
        let [lapsed] = self.script([&sql]).await?;
        lapsed.column("id")
    }

    async fn prune(&mut self, which: Expiry, until: Micros, count: usize) -> Result<usize> {
        let old = format!(
            "SELECT id, failures > 0 AS has_failed, has_steps OR signals > 0 AS has_steps {} FOR UPDATE SKIP LOCKED",
            first_ended(which, until, count)
        );
        let [old] = self.script([&old]).await?;
        let old: Vec<Expired> = old.all()?;
        let ids = |has_rows: fn(&Expired) -> bool| {
            Vec::from_iter(old.iter().filter(|task| has_rows(task)).map(|task| task.id))
        };
        self.wipe(&ids(|task| task.has_steps)).await?;
        self.finish([
            &MySql::delete("async_exec_failure", "task_id", &ids(|task| task.has_failed)),
            &MySql::delete("async_exec_ended", "id", &ids(|_| true)),
        ])
        .await?;
        Ok(old.len())
    }
}

struct Expired {
    id: i64,
    has_failed: bool,
    has_steps: bool,
}

by_name! { Expired { id, has_failed, has_steps } }

/// Returns what follows the columns in a `SELECT` of the ended tasks that expire first.
fn first_ended(which: Expiry, until: Micros, count: usize) -> String {
    let (kind, time) = match which {
        Expiry::Ended => ("is_dead = false AND kept_until IS NULL", "ended_at"),
        Expiry::Died => ("is_dead = true AND kept_until IS NULL", "ended_at"),
        Expiry::Kept => ("is_dead = false", "kept_until"),
    };
    format!(
        "FROM async_exec_ended FORCE INDEX (async_exec_ended_age) WHERE {kind} AND {time} <= {until}
         ORDER BY {time} LIMIT {count}"
    )
}
