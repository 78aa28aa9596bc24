use std::time::Duration;

use super::Memory;
use super::row::State;
use crate::driver::{Answer, TaskDriver};
use crate::model::units::{duration, micros};
use crate::model::{
    Claim, ClaimRequest, Claimed, Ended, Head, NewTask, Pausable, Position, Recorded, Renewal,
    Survey,
};

impl TaskDriver for Memory {
    fn is_migrated(&self) -> Answer<'_, bool> {
        self.answer(|_, _| true)
    }

    fn enqueue<'a>(&'a self, task: &'a NewTask) -> Answer<'a, i64> {
        self.answer(|contents, now| contents.tasks.insert(task, now))
    }

    fn enqueue_all<'a>(&'a self, tasks: &'a [NewTask]) -> Answer<'a, Vec<i64>> {
        self.answer(|contents, now| {
            tasks.iter().map(|task| contents.tasks.insert(task, now)).collect()
        })
    }

    fn survey(&self) -> Answer<'_, Survey> {
        self.answer(|contents, now| {
            let earliest = |state| contents.tasks.in_state(state).next().map(|(time, _)| time);
            let queues = contents.tasks.waiting.iter().filter_map(|(queue, keys)| {
                Some((queue.clone(), keys.values().filter_map(|rows| rows.first()).min()?.0))
            });
            let age = |state| earliest(state).map(|ended| duration(now - ended));
            Survey {
                now,
                queues: queues.collect(),
                paused: contents.service.paused(Pausable::Task),
                next_expiry: earliest(State::Running),
                oldest_ended: [State::Done, State::Dead].map(age),
            }
        })
    }

    /// Nothing stale lies before the head of a queue here, so it always looks from the start.
    fn claim<'a>(&'a self, request: ClaimRequest<'a>) -> Answer<'a, (Vec<Claimed>, Option<Head>)> {
        let ClaimRequest { queue, limit, lease, is_ahead, .. } = request;
        self.answer(|contents, now| {
            let tasks = &mut contents.tasks;
            let due = tasks.in_queue(queue, "").take_while(|&(due_at, _)| due_at <= now);
            let free =
                due.map(|(_, id)| id).filter(|id| !is_ahead || tasks.rows[id].claim.is_none());
            let claimed = Vec::from_iter(free.take(limit))
                .into_iter()
                .filter_map(|id| tasks.claim(id, (lease, is_ahead), now));
            let claimed = claimed.collect();
            let head = tasks.in_queue(queue, "").next().map(|(due_at, id)| Head {
                position: Position { due_at, id },
                due_in: duration(due_at - now),
                needs_a_slot: tasks.rows[&id].claim.is_some(),
            });
            (claimed, head)
        })
    }

    fn renew<'a>(
        &'a self,
        claims: &'a [Claim],
        begun: &'a [i64],
        lease: Duration,
    ) -> Answer<'a, Vec<Renewal>> {
        self.answer(|contents, now| {
            let renewals = claims.iter().map(|&claim| {
                let held = contents.tasks.update_held(claim, |row| {
                    row.due_at = now + micros(lease);
                    row.claim =
                        if begun.contains(&claim.id) { Some(claim.token) } else { row.claim };
                });
                held.map_or(Renewal::Gone, |()| Renewal::Renewed)
            });
            renewals.collect()
        })
    }

    fn cancelled<'a>(&'a self, claims: &'a [Claim]) -> Answer<'a, Vec<Claim>> {
        self.answer(|contents, _| {
            let is_cancelled =
                |claim: &Claim| contents.tasks.held(*claim).is_some_and(|row| row.is_cancelled);
            claims.iter().copied().filter(is_cancelled).collect()
        })
    }

    fn record<'a>(&'a self, endings: &'a [Ended]) -> Answer<'a, Recorded> {
        self.answer(|contents, now| {
            for ended in endings {
                let further = contents.tasks.update_held(ended.claim, |row| row.end(ended, now));
                for row in further.into_iter().flatten() {
                    contents.tasks.add(row);
                }
            }
            Recorded::default()
        })
    }

    fn rescue(&self) -> Answer<'_, bool> {
        self.answer(|contents, now| {
            let expired =
                contents.tasks.in_state(State::Running).take_while(|&(until, _)| until < now);
            for (_, id) in Vec::from_iter(expired) {
                contents.tasks.update(id, |row| {
                    let was_ahead = row.claim < Some(0);
                    row.crashes += i64::from(!was_ahead);
                    row.make_ready(row.came_due_at, now);
                    row.claim = was_ahead.then_some(0);
                });
            }
            false
        })
    }

    fn prune(&self, dead: bool, retention: Duration) -> Answer<'_, bool> {
        self.answer(|contents, now| {
            let done = contents.tasks.in_state(if dead { State::Dead } else { State::Done });
            let old =
                Vec::from_iter(done.take_while(|&(ended, _)| ended <= now - micros(retention)));
            old.into_iter().for_each(|(_, id)| drop(contents.tasks.remove(id)));
            false
        })
    }

    fn listen<'a>(&'a self, hint: &'a (dyn Fn(Option<&str>) + Sync)) -> Answer<'a, ()> {
        let mut changes = self.changed.subscribe();
        changes.mark_changed();
        Box::pin(async move {
            while changes.changed().await.is_ok() {
                hint(None);
            }
            Ok(())
        })
    }

    fn announces_everything(&self) -> bool {
        true
    }
}
