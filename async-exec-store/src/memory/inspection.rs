use async_exec_runtime::{Backlog, DeadTask};
use async_trait::async_trait;

use super::Session;
use super::table::{Table, Task};
use crate::backend::{Inspection, Queues};
use crate::model::units::{Micros, date};
use crate::model::{
    End, Expiry, Poll, Progress, QueueId, Result, TaskQuery, TaskRecord, TaskState, WaitsFor,
};

fn state_of(task: &Task, end: Option<&End>) -> TaskState {
    end.map_or(task.row.state(), |end| end.state)
}

impl Table {
    fn find(&self, id: i64) -> Option<(&Task, Option<&End>)> {
        let ended = || self.ended.get(&id).map(|(task, end)| (task, Some(end)));
        self.unfinished.get(&id).map(|task| (task, None)).or_else(ended)
    }

    fn last_error(&self, id: i64) -> Option<String> {
        Some(self.failures.get(&id)?.front()?.error.clone())
    }

    fn record(&self, task: &Task, end: Option<&End>) -> TaskRecord {
        let (row, state) = (&task.row, state_of(task, end));
        let has_time = state == TaskState::Ready
            || (state == TaskState::Waiting && row.waits_for == Some(WaitsFor::Time));
        let progress = row.progress_done.zip(row.progress_total);
        TaskRecord {
            id: row.id,
            name: row.name.clone(),
            state,
            arguments: task.call.payload.clone(),
            attempts: row.attempts,
            crashes: row.crashes,
            error: self.last_error(row.id),
            failures: self.failures.get(&row.id).cloned().unwrap_or_default().into(),
            dedup_key: row.dedup_key.clone(),
            search_key: task.call.search_key.clone(),
            stored_at: Some(date(task.stored_at)),
            due_at: has_time.then(|| date(row.due_at)),
            started_at: task.started_at.map(date),
            ended_at: end.map(|end| date(end.ended_at)),
            parent: row.parent_id,
            progress: progress.map(|(done, total)| (done.unsigned_abs(), total.unsigned_abs())),
        }
    }
}

#[async_trait]
impl Inspection for Session {
    async fn list(&mut self, query: &TaskQuery) -> Result<Vec<TaskRecord>> {
        let (tasks, first) = (&self.tasks, query.after.saturating_add(1).min(query.before));
        let unfinished = tasks.unfinished.range(first..query.before).map(|(_, task)| (task, None));
        let ended =
            tasks.ended.range(first..query.before).map(|(_, (task, end))| (task, Some(end)));
        let mut found = Vec::from_iter(unfinished.chain(ended).filter(|&(task, end)| {
            query.name.as_ref().is_none_or(|name| *name == task.row.name)
                && query.name_part.as_ref().is_none_or(|part| task.row.name.contains(part))
                && query.state.is_none_or(|state| state == state_of(task, end))
                && (query.search_key.is_none() || query.search_key == task.call.search_key)
                && (!query.has_failed || task.row.attempts > 0)
        }));
        found.sort_by_key(
            |(task, _)| if query.is_newest_first { -task.row.id } else { task.row.id },
        );
        Ok(found.into_iter().take(query.limit).map(|(task, end)| tasks.record(task, end)).collect())
    }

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

    async fn dead_ids(&mut self, name: Option<&str>, after: i64, count: usize) -> Result<Vec<i64>> {
        let ended = self.tasks.ended.range(after.saturating_add(1)..);
        let dead = ended.filter(|(_, (task, end))| {
            end.state == TaskState::Dead && name.is_none_or(|name| name == task.row.name)
        });
        Ok(dead.map(|(&id, _)| id).take(count).collect())
    }
}
