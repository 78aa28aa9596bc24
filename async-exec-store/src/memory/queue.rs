use std::time::Duration;

use async_trait::async_trait;

use super::session::Session;
use crate::backend::Queues;
use crate::model::units::{Micros, micros};
use crate::model::{
    Batch, Claim, ClaimRequest, Claimed, Expiry, Held, Pausable, Poll, Result, TaskRow, Upkeep,
    within_bytes,
};

impl Session {
    /// Returns `None` if the task is not in its queue.
    pub(super) fn claim_one(
        &mut self,
        id: i64,
        token: i64,
        replica: &str,
        lease: Duration,
        is_prefetch: bool,
    ) -> Option<Claimed> {
        let (now, task) = (self.now, self.tasks.unfinished.get(&id)?);
        let TaskRow {
            claim_token: None, waits_for: None, due_at, attempts, crashes, misfits, ..
        } = task.row
        else {
            return None;
        };
        let (payload, limit_key) = (task.call.payload.clone(), task.row.limit_key.clone());
        let claimed = Claimed {
            id,
            payload,
            priority: task.call.priority,
            limit_key,
            dedup_key: task.row.dedup_key.clone(),
            due_at,
            attempts,
            crashes,
            misfits,
            stored_at: Some(task.stored_at),
            has_steps: task.row.has_steps,
            context: task.call.context.clone(),
        };
        self.tasks.update(id, |task| {
            task.started_at = Some(now);
            task.row.replica = Some(replica.to_owned());
            task.row.claim_token = Some(token);
            task.row.lease_until = Some(now + micros(lease));
            task.row.is_prefetched = is_prefetch;
        });
        Some(claimed)
    }

    fn leases(&self) -> impl Iterator<Item = (Micros, i64)> {
        self.tasks
            .running
            .iter()
            .filter_map(|&id| Some((self.tasks.unfinished[&id].row.lease_until?, id)))
    }
}

#[async_trait]
impl Queues for Session {
    async fn poll(&mut self, _: &Poll) -> Result<Poll> {
        let tasks = &self.tasks;
        let heads = tasks.queued(tasks.queues.values().filter_map(|queue| queue.first())).collect();
        let delayed =
            tasks.delayed.iter().filter_map(|(name, all)| Some((name.clone(), all.first()?.0)));
        let paused =
            self.locks.pauses(Pausable::Task).filter(|(_, resumed_at)| resumed_at.is_none());
        Ok(Poll {
            now: self.now,
            heads,
            delayed: delayed.collect(),
            paused: paused.map(|(name, _)| name).collect(),
        })
    }

    async fn promote(&mut self, name: &str, count: usize) -> Result<usize> {
        let delayed = self.tasks.delayed.get(name).into_iter().flatten();
        let due = Vec::from_iter(
            delayed.take_while(|(due_at, _)| *due_at <= self.now).take(count).copied(),
        );
        due.iter().for_each(|&(_, id)| self.tasks.update(id, |task| task.row.waits_for = None));
        Ok(due.len())
    }

    /// Nothing stale lies at the front of a queue here, so a claim always reads from the start.
    async fn claim(&mut self, request: &ClaimRequest<'_>) -> Result<Batch> {
        let ClaimRequest {
            queue,
            least_priority,
            count,
            bytes,
            admits,
            is_prefetch,
            token,
            replica,
            lease,
            ..
        } = *request;
        let first = (self.tasks.queued(self.tasks.in_queue(queue)))
            .take_while(|task| task.priority.is_none_or(|priority| priority >= least_priority))
            .filter(|task| task.due_at <= self.now && task.needs() <= admits);
        let mut first = Vec::from_iter(first.take(count));
        first.truncate(within_bytes(first.iter().map(|task| task.size), bytes));
        let tasks = first
            .iter()
            .filter_map(|task| self.claim_one(task.id, token, replica, lease, is_prefetch))
            .collect();
        Ok(Batch {
            now: self.now,
            tasks,
            head: self.tasks.queued(self.tasks.in_queue(queue)).next(),
        })
    }

    async fn renew(
        &mut self,
        claims: &[Claim],
        begun: &[i64],
        lease: Duration,
    ) -> Result<Vec<Held>> {
        let until = self.now + micros(lease);
        for claim in claims {
            let task = self.tasks.unfinished.get_mut(&claim.id);
            if let Some(task) = task.filter(|task| task.row.claim_token == Some(claim.token)) {
                task.row.lease_until = Some(until);
                task.row.is_prefetched &= !begun.contains(&claim.id);
            }
        }
        self.held(&Vec::from_iter(claims.iter().map(|claim| claim.id))).await
    }

    async fn held(&mut self, ids: &[i64]) -> Result<Vec<Held>> {
        let held = ids.iter().filter_map(|&id| {
            let row = &self.tasks.unfinished.get(&id)?.row;
            let (claim_token, lease_until) = row.claim_token.zip(row.lease_until)?;
            Some(Held { id, claim_token, lease_until, must_stop: row.must_stop() })
        });
        Ok(held.collect())
    }

    async fn upkeep(&mut self) -> Result<Upkeep> {
        let first = |which| Some(self.tasks.expiring.get(&which)?.first()?.0);
        let [ended_at, died_at, kept_until] =
            [Expiry::Ended, Expiry::Died, Expiry::Kept].map(first);
        Ok(Upkeep {
            lease_until: self.leases().map(|(until, _)| until).min(),
            ended_at,
            died_at,
            kept_until,
            is_any_unwinding: !self.tasks.unwinding.is_empty(),
        })
    }

    async fn lapsed(&mut self, count: usize) -> Result<Vec<i64>> {
        Ok(self
            .leases()
            .filter(|&(until, _)| until < self.now)
            .map(|(_, id)| id)
            .take(count)
            .collect())
    }

    async fn prune(&mut self, which: Expiry, until: Micros, count: usize) -> Result<usize> {
        let ended = self.tasks.expiring.get(&which).into_iter().flatten();
        let old = Vec::from_iter(ended.take_while(|(time, _)| *time <= until).take(count).copied());
        old.iter().for_each(|&(_, id)| self.tasks.delete(id));
        Ok(old.len())
    }
}
