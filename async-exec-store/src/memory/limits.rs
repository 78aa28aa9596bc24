use std::collections::HashMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use async_trait::async_trait;

use super::limit_rows::Start;
use super::session::Session;
use crate::backend::Limits;
use crate::model::units::{Micros, micros};
use crate::model::{
    Claim, Claimed, KeyPage, KeyRequest, LimitedClaim, QueuedTask, Result, Starts, Usage,
    UsageRequest,
};

#[async_trait]
impl Limits for Session {
    async fn usage(&mut self, request: &UsageRequest<'_>) -> Result<Usage> {
        let (tasks, [plain, prioritized]) =
            (&self.tasks, [false, true].map(|has_priority| request.queue(has_priority)));
        let running = tasks.running.iter().map(|id| tasks.unfinished[id].queued());
        let first_delayed = tasks.delayed.get(request.name).and_then(|delayed| delayed.first());
        Ok(Usage {
            now: self.now,
            revision: self.limits.revisions.get(request.name).copied(),
            running: running.filter(|task| task.name == request.name).collect(),
            has_unpromoted: first_delayed.is_some_and(|&(due_at, _)| due_at <= self.now),
            with_priority: tasks
                .queued(tasks.in_queue(&prioritized).take(request.with_priority))
                .collect(),
            oldest: tasks.queued(tasks.in_queue(&plain).take(request.oldest)).collect(),
            newest: tasks.queued(tasks.in_queue(&plain).rev().take(request.newest)).collect(),
        })
    }

    async fn create_limit(&mut self, name: &str) -> Result<()> {
        self.limits.revisions.entry(name.to_owned()).or_default();
        Ok(())
    }

    async fn key_page(&mut self, name: &str, after: &str, count: usize) -> Result<KeyPage> {
        let later = self
            .tasks
            .by_key
            .range((Excluded((name.to_owned(), after.to_owned(), true)), Unbounded));
        let later = later.map(|(queue, _)| queue).take_while(|(of, ..)| of == name);
        let mut keys = Vec::from_iter(later.take(count).map(|(_, key, _)| key.clone()));
        let is_last = keys.len() < count;
        keys.dedup();
        Ok(KeyPage { keys, is_last })
    }

    async fn starts(&mut self, name: &str, keys: &[&str]) -> Result<Vec<Starts>> {
        let now = self.now;
        self.limits.starts.retain(|_, start| start.free_at > now);
        let mut by_key =
            HashMap::<_, _>::from_iter(keys.iter().map(|&key| (key, (0, Micros::MAX))));
        for start in self.limits.starts.values().filter(|start| start.name == name) {
            if let Some((count, free_at)) = by_key.get_mut(&*start.limit_key) {
                *count += 1;
                *free_at = start.free_at.min(*free_at);
            }
        }
        let counted = by_key.into_iter().filter(|(_, (count, _))| *count > 0);
        Ok(counted
            .map(|(key, (count, free_at))| Starts { limit_key: key.to_owned(), count, free_at })
            .collect())
    }

    async fn first_tasks(
        &mut self,
        name: &str,
        has_priority: bool,
        keys: &[KeyRequest<'_>],
    ) -> Result<Vec<QueuedTask>> {
        let places = keys.iter().flat_map(|key| {
            let queue =
                self.tasks.by_key.get(&(name.to_owned(), key.limit_key.to_owned(), has_priority));
            queue.into_iter().flatten().take(key.count)
        });
        Ok(self.tasks.queued(places).collect())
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
        let Some(current) =
            self.limits.revisions.get_mut(name).filter(|current| **current == revision)
        else {
            return Ok(Vec::new());
        };
        *current += 1;
        let claimed = Vec::from_iter(
            ids.iter().filter_map(|&id| self.claim_one(id, token, replica, lease, is_prefetch)),
        );
        if let Some(free_at) = counts_for.map(|counts_for| self.now + micros(counts_for)) {
            for task in &claimed {
                let limit_key = task.limit_key.clone().filter(|_| is_by_key).unwrap_or_default();
                self.limits.starts.insert(
                    Claim { id: task.id, token },
                    Start { name: name.to_owned(), limit_key, free_at },
                );
            }
        }
        Ok(claimed)
    }

    async fn settle_starts(&mut self, claims: &[Claim], counts_for: Duration) -> Result<()> {
        let free_at = self.now + micros(counts_for);
        for claim in claims {
            self.limits.starts.entry(*claim).and_modify(|start| start.free_at = free_at);
        }
        self.tasks.has_changed = true;
        Ok(())
    }
}
