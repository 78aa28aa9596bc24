use std::collections::HashMap;
use std::ops::Bound::{Included, Unbounded};
use std::time::Duration;

use super::Memory;
use super::row::State;
use crate::driver::{Answer, LimitDriver};
use crate::model::units::{Micros, micros};
use crate::model::{
    Candidate, Claim, Claimed, Grant, LimitedClaim, Look, LookRequest, Position, Queue, Starts,
};

#[derive(Default)]
pub(super) struct Limits {
    revisions: HashMap<String, i64>,
    starts: HashMap<Claim, Start>,
}

struct Start {
    name: String,
    key: String,
    free_at: Micros,
}

impl LimitDriver for Memory {
    /// In place of the oldest tasks it has one of each key that is due, which serves as well.
    fn look<'a>(
        &'a self,
        LookRequest { queue, from_key, page, oldest }: LookRequest<'a>,
    ) -> Answer<'a, Look> {
        self.answer(|contents, now| {
            let (tasks, mut running) = (&contents.tasks, HashMap::new());
            let claimed = tasks.in_state(State::Running).map(|(_, id)| &tasks.rows[&id]);
            for row in claimed.filter(|row| row.name == queue.name) {
                *running.entry(row.limit_key.clone()).or_default() += 1;
            }
            let heads = |from: &'a str| {
                let keys = tasks.waiting.get(queue).into_iter();
                let keys =
                    keys.flat_map(move |keys| keys.range::<str, _>((Included(from), Unbounded)));
                keys.filter_map(|(key, rows)| Some((key.clone(), rows.first()?.0)))
            };
            let due = heads("")
                .filter(|&(_, due_at)| due_at <= now)
                .map(|(key, _)| (queue.priority, key));
            Look {
                now,
                revision: contents.limits.revisions.get(&queue.name).copied().unwrap_or(0),
                running,
                page: heads(from_key).take(page).collect(),
                firsts: HashMap::new(),
                oldest: due.take(oldest).collect(),
            }
        })
    }

    fn starts<'a>(
        &'a self,
        name: &'a str,
        _: &'a [&'a str],
    ) -> Answer<'a, HashMap<String, Starts>> {
        self.answer(|contents, now| {
            contents.limits.starts.retain(|_, start| start.free_at > now);
            let mut by_key = HashMap::new();
            for start in contents.limits.starts.values().filter(|start| start.name == name) {
                let none = Starts { count: 0, first_free_at: start.free_at };
                let starts = by_key.entry(start.key.clone()).or_insert(none);
                *starts = Starts {
                    count: starts.count + 1,
                    first_free_at: starts.first_free_at.min(start.free_at),
                };
            }
            by_key
        })
    }

    fn candidates<'a>(
        &'a self,
        queues: &'a [Queue],
        grants: &'a [Grant<'a>],
    ) -> Answer<'a, Vec<Vec<Candidate>>> {
        self.answer(|contents, now| {
            let tasks = &contents.tasks;
            let first_of = |queue: &'a Queue, &Grant { key, count }: &Grant<'a>| {
                let due = tasks.in_queue(queue, key).take_while(move |&(due_at, _)| due_at <= now);
                due.take(count).map(move |(due_at, id)| Candidate {
                    key: key.to_owned(),
                    position: Position { due_at, id },
                    needs_a_slot: tasks.rows[&id].claim.is_some(),
                })
            };
            let by_queue = queues
                .iter()
                .map(|queue| grants.iter().flat_map(|grant| first_of(queue, grant)).collect());
            by_queue.collect()
        })
    }

    fn claim_limited<'a>(&'a self, request: LimitedClaim<'a>) -> Answer<'a, Vec<Claimed>> {
        let LimitedClaim { queue, revision, ids, lease, is_ahead, counts_for, is_by_key } = request;
        self.answer(|contents, now| {
            let current = contents.limits.revisions.entry(queue.name.clone()).or_default();
            if *current != revision {
                return Vec::new();
            }
            *current += 1;
            let claimed = Vec::from_iter(
                ids.iter().filter_map(|&id| contents.tasks.claim(id, (lease, is_ahead), now)),
            );
            for (task, counts_for) in claimed.iter().filter_map(|task| Some((task, counts_for?))) {
                let key =
                    if is_by_key { &contents.tasks.rows[&task.claim.id].limit_key } else { "" };
                let start = Start {
                    name: queue.name.clone(),
                    key: key.to_owned(),
                    free_at: now + micros(counts_for),
                };
                contents.limits.starts.insert(task.claim, start);
            }
            claimed
        })
    }

    fn settle_starts<'a>(&'a self, starts: &'a [(Claim, Duration)]) -> Answer<'a, ()> {
        self.answer(|contents, now| {
            contents.tasks.has_changed = true;
            for (claim, counts_for) in starts {
                contents
                    .limits
                    .starts
                    .entry(*claim)
                    .and_modify(|start| start.free_at = now + micros(*counts_for));
            }
        })
    }
}
