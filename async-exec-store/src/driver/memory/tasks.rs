use std::time::Duration;

use async_exec_runtime::spi::Ending;
use async_exec_runtime::{Backlog, DeadTask};
use chrono::DateTime;

use super::Memory;
use super::table::{Row, State};
use crate::driver::{Answer, TaskDriver};
use crate::model::units::{Micros, duration, micros, random};
use crate::model::{
    Claim, ClaimRequest, Claimed, Ended, Head, NewTask, Position, Queue, Renewal, Survey,
    TaskQuery, TaskRecord, TaskState,
};

impl Row {
    fn end(&mut self, Ended { attempts, ending, place, .. }: &Ended, now: Micros) {
        match ending {
            Ending::Succeeded => (self.state, self.due_at, self.claim) = (State::Done, now, None),
            Ending::Interrupted => self.make_ready(place.unwrap_or(now)),
            Ending::Failed { message, retry_in } => {
                (self.attempts, self.error) = (*attempts, Some(message.clone()));
                (self.state, self.due_at, self.claim) = (State::Dead, now, None);
                if let Some(wait) = retry_in {
                    self.crashes = 0;
                    self.make_ready(now + micros(*wait));
                }
            }
        }
    }

    fn public_state(&self) -> TaskState {
        match self.state {
            State::Ready | State::Suspect => TaskState::Ready,
            State::Running => TaskState::Running,
            State::Done => TaskState::Done,
            State::Dead => TaskState::Dead,
        }
    }

    fn record(&self, id: i64) -> TaskRecord {
        let [due_at, ended_at] = TaskRecord::times(self.public_state(), self.due_at);
        TaskRecord {
            id,
            name: self.name.to_owned(),
            state: self.public_state(),
            arguments: self.payload.clone(),
            attempts: self.attempts,
            crashes: self.crashes.try_into().unwrap_or(u32::MAX),
            error: self.error.clone(),
            due_at,
            ended_at,
        }
    }
}

impl TaskDriver for Memory {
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
            let earliest = |state| contents.tasks.in_order(state, "").next().map(|(time, _)| time);
            let queues = contents.tasks.queues();
            Survey {
                now,
                queues: queues
                    .map(|(suspect, name, due)| (Queue { name: name.into(), suspect }, due))
                    .collect(),
                next_expiry: earliest(State::Running),
                oldest_done: earliest(State::Done).map(|ended| duration(now - ended)),
            }
        })
    }

    /// Nothing stale lies before the head of a queue here, so it always looks from the start.
    fn claim<'a>(&'a self, request: ClaimRequest<'a>) -> Answer<'a, (Vec<Claimed>, Option<Head>)> {
        let ClaimRequest { queue, limit, lease, is_ahead, .. } = request;
        let state = if queue.suspect { State::Suspect } else { State::Ready };
        self.answer(|contents, now| {
            let tasks = &mut contents.tasks;
            let due = tasks.in_order(state, &queue.name).take_while(|&(due_at, _)| due_at <= now);
            let free =
                due.map(|(_, id)| id).filter(|id| !is_ahead || tasks.rows[id].claim.is_none());
            let claimed = Vec::from_iter(free.take(limit)).into_iter().filter_map(|id| {
                let token = (random() >> 2) as i64 + 1;
                tasks.update(id, |row| {
                    (row.state, row.due_at) = (State::Running, now + micros(lease));
                    row.claim = Some(if is_ahead { -token } else { token });
                    let Row { attempts, crashes, .. } = *row;
                    Claimed {
                        claim: Claim { id, token },
                        payload: row.payload.clone(),
                        attempts,
                        crashes,
                    }
                })
            });
            let claimed = claimed.collect();
            let head = tasks.in_order(state, &queue.name).next().map(|(due_at, id)| Head {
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
                let is_held = contents.tasks.update_held(claim, |row| {
                    row.due_at = now + micros(lease);
                    row.claim =
                        if begun.contains(&claim.id) { Some(claim.token) } else { row.claim };
                });
                if is_held { Renewal::Renewed } else { Renewal::Gone }
            });
            renewals.collect()
        })
    }

    fn record<'a>(&'a self, endings: &'a [Ended]) -> Answer<'a, Vec<Claim>> {
        self.answer(|contents, now| {
            for ended in endings {
                contents.tasks.update_held(ended.claim, |row| row.end(ended, now));
            }
            Vec::new()
        })
    }

    fn rescue(&self) -> Answer<'_, bool> {
        self.answer(|contents, now| {
            let expired =
                contents.tasks.in_order(State::Running, "").take_while(|&(until, _)| until < now);
            for (until, id) in Vec::from_iter(expired) {
                contents.tasks.update(id, |row| {
                    let was_ahead = row.claim < Some(0);
                    row.crashes += i64::from(!was_ahead);
                    row.make_ready(until);
                    row.claim = was_ahead.then_some(0);
                });
            }
            false
        })
    }

    fn prune(&self, retention: Duration) -> Answer<'_, bool> {
        self.answer(|contents, now| {
            let done = contents.tasks.in_order(State::Done, "");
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

    fn list<'a>(&'a self, query: &'a TaskQuery) -> Answer<'a, Vec<TaskRecord>> {
        self.answer(|contents, _| {
            let rows =
                contents.tasks.rows.range(query.after.saturating_add(1)..).filter(|(_, row)| {
                    query.name.as_ref().is_none_or(|name| name == row.name)
                        && query.state.is_none_or(|state| state == row.public_state())
                });
            rows.take(query.limit).map(|(&id, row)| row.record(id)).collect()
        })
    }

    fn backlog(&self) -> Answer<'_, Backlog> {
        self.answer(|contents, now| {
            let mut backlog = Backlog::default();
            for row in contents.tasks.rows.values() {
                match row.public_state() {
                    TaskState::Ready if row.due_at > now => backlog.delayed += 1,
                    TaskState::Ready => {
                        backlog.ready += 1;
                        backlog.oldest_ready = backlog.oldest_ready.max(duration(now - row.due_at));
                    }
                    TaskState::Running => backlog.running += 1,
                    TaskState::Dead => backlog.dead += 1,
                    TaskState::Done => {}
                }
            }
            backlog
        })
    }

    fn dead_tasks(&self, limit: usize) -> Answer<'_, Vec<DeadTask>> {
        self.answer(|contents, _| {
            let dead =
                contents.tasks.in_order(State::Dead, "").rev().take(limit).map(|(died, id)| {
                    let (row, mut task) = (&contents.tasks.rows[&id], DeadTask::default());
                    (task.id, task.name, task.attempts) = (id, row.name.to_owned(), row.attempts);
                    task.error = row.error.clone().unwrap_or_default();
                    task.died = DateTime::from_timestamp_micros(died).unwrap_or_default();
                    task
                });
            dead.collect()
        })
    }

    fn retry_dead(&self, id: i64) -> Answer<'_, bool> {
        self.answer(|contents, now| {
            let revived = contents.tasks.update(id, |row| {
                let is_dead = row.state == State::Dead;
                if is_dead {
                    (row.attempts, row.crashes) = (0, 0);
                    row.make_ready(now);
                }
                is_dead
            });
            revived == Some(true)
        })
    }
}
