use async_exec_runtime::{Backlog, DeadTask};
use async_trait::async_trait;

use super::session::Session;
use super::table::{Table, Task};
use crate::backend::{Inspection, Queues};
use crate::model::units::{Micros, date};
use crate::model::{End, Expiry, Poll, Progress, QueueId, Result, TaskState, WaitsFor};

pub(super) fn state_of(task: &Task, end: Option<&End>) -> TaskState {
    end.map_or(task.row.state(), |end| end.state)
}

impl Table {
    pub(super) fn find(&self, id: i64) -> Option<(&Task, Option<&End>)> {
        let ended = || self.ended.get(&id).map(|(task, end)| (task, Some(end)));
        self.unfinished.get(&id).map(|task| (task, None)).or_else(ended)
    }

    pub(super) fn last_error(&self, id: i64) -> Option<String> {
        Some(self.failures.get(&id)?.front()?.error.clone())
    }
}

#[async_trait]
impl Inspection for Session {
    async fn due_names(&mut self) -> Result<Vec<String>> {
        let Poll { now, heads, delayed, paused } = self.poll(&Poll::default()).await?;
        let late = delayed.into_iter().filter(|&(_, time)| time <= now).map(|(name, _)| name);
        let due = heads.into_iter().map(|head| head.name).chain(late);
        let rows = self.tasks.unfinished.values().map(|task| &task.row);
        let busy =
            rows.filter(|row| row.claim_token.is_some() || row.waits_for == Some(WaitsFor::Undo));
        Ok(due
            .filter(|name| !paused.contains(name))
            .chain(busy.map(|row| row.name.clone()))
            .collect())
    }

    async fn progress(&mut self, ids: &[i64], _: usize) -> Result<Vec<Progress>> {
        let found = ids.iter().filter_map(|&id| self.tasks.find(id)).map(|(task, end)| {
            let (id, value) = (task.row.id, end.and_then(|end| end.value.clone()));
            let value_error = end.and_then(|end| end.value_error.clone());
            let (state, error) = (state_of(task, end), self.tasks.last_error(id));
            Progress { id, state, has_value: value.is_some(), value, value_error, error }
        });
        Ok(found.collect())
    }

    async fn counts(&mut self) -> Result<Backlog> {
        let mut backlog = Backlog::default();
        for Task { row, .. } in self.tasks.unfinished.values() {
            match row.claim_token {
                Some(_) => backlog.running += 1,
                None if row.due_at > self.now
                    || row.waits_for.is_some_and(|what| what != WaitsFor::Time) =>
                {
                    backlog.delayed += 1
                }
                None => backlog.ready += 1,
            }
        }
        backlog.dead = self.tasks.expiring.get(&Expiry::Died).map_or(0, |dead| dead.len() as u64);
        Ok(backlog)
    }

    async fn earliest_due(&mut self, queue: &QueueId) -> Result<Option<Micros>> {
        Ok(self.tasks.in_queue(queue).map(|place| place.due_at).min())
    }

    async fn next_schedule(&mut self, after: Micros) -> Result<Option<Micros>> {
        Ok(self.schedules.next(after))
    }

    async fn dead_tasks(&mut self, limit: usize) -> Result<Vec<DeadTask>> {
        let dead = self.tasks.expiring.get(&Expiry::Died).into_iter().flatten().rev().take(limit);
        let dead = dead.map(|&(died, id)| {
            let (row, mut task) = (&self.tasks.ended[&id].0.row, DeadTask::default());
            task.id = id;
            task.name = row.name.clone();
            task.attempts = row.attempts;
            task.error = self.tasks.last_error(id).unwrap_or_default();
            task.died = date(died);
            task
        });
        Ok(dead.collect())
    }
}
