use async_trait::async_trait;

use super::inspection::state_of;
use super::session::Session;
use super::table::{Table, Task};
use crate::backend::{Schedules, Search};
use crate::model::keys::{as_written, lower_case};
use crate::model::units::{Micros, date};
use crate::model::{
    ChildCount, ChildOutcome, End, NewTask, Result, ScheduleRow, TaskCounts, TaskQuery, TaskRecord,
    TaskRow, TaskState, TaskStatus, WaitsFor, trace_id,
};

type Found<'a> = (&'a Task, Option<&'a End>);

fn status_of(task: &Task, end: Option<&End>, now: Micros) -> TaskStatus {
    match end.map(|end| end.state) {
        None => task.row.status(now),
        Some(TaskState::Done) => TaskStatus::Done,
        Some(TaskState::Dead) => TaskStatus::Dead,
        Some(_) => TaskStatus::Cancelled,
    }
}

fn holds(text: &str, part: &str) -> bool {
    lower_case(text).contains(&lower_case(part))
}

impl Table {
    fn matches(&self, query: &TaskQuery, (task, end): Found<'_>, now: Micros) -> bool {
        let row = &task.row;
        let has_error = |part: &String| {
            self.failures.get(&row.id).into_iter().flatten().any(|it| holds(&it.error, part))
        };
        let is_child_of = |parent| {
            self.journals.get(&parent).is_some_and(|journal| journal.children.contains_key(&row.id))
        };
        let has_key = query.search_key == task.call.search_key || query.or_id == Some(row.id);
        query.name.as_ref().is_none_or(|name| *name == row.name)
            && query.name_part.as_ref().is_none_or(|part| holds(&row.name, part))
            && query.state.is_none_or(|state| state == state_of(task, end))
            && query.status.is_none_or(|status| status == status_of(task, end, now))
            && (query.search_key.is_none() || has_key)
            && (!query.has_failed || row.attempts > 0)
            && query.error_part.as_ref().is_none_or(has_error)
            && query.parent.is_none_or(is_child_of)
            && query.as_of.is_none_or(|time| {
                end.map_or_else(|| self.last_move(task, now), |end| end.ended_at) <= time
            })
    }

    fn last_move(&self, task: &Task, now: Micros) -> Micros {
        let TaskRow { id, due_at, .. } = task.row;
        let failed_at =
            self.failures.get(&id).and_then(|all| Some(all.front()?.at.timestamp_micros()));
        let steps = self.journals.get(&id).into_iter().flat_map(|journal| journal.steps.values());
        let times =
            [task.started_at, failed_at, (due_at <= now).then_some(due_at)].into_iter().flatten();
        times.chain(steps.map(|step| step.stored_at)).fold(task.stored_at, Micros::max)
    }

    /// Returns all that the query finds, in its order.
    fn search(&self, query: &TaskQuery, now: Micros) -> Vec<Found<'_>> {
        let ids = query.after.saturating_add(1).min(query.before)..query.before;
        let unfinished = self.unfinished.range(ids.clone()).map(|(_, task)| (task, None));
        let ended = self.ended.range(ids).map(|(_, (task, end))| (task, Some(end)));
        let mut found =
            Vec::from_iter(unfinished.chain(ended).filter(|&it| self.matches(query, it, now)));
        found.sort_by_key(
            |(task, _)| if query.is_newest_first { -task.row.id } else { task.row.id },
        );
        found
    }

    fn record(&self, task: &Task, end: Option<&End>, now: Micros) -> TaskRecord {
        let (row, state) = (&task.row, state_of(task, end));
        let has_time = state == TaskState::Ready
            || (state == TaskState::Waiting && row.waits_for == Some(WaitsFor::Time));
        let progress = row.progress_done.zip(row.progress_total);
        TaskRecord {
            id: row.id,
            name: row.name.clone(),
            state,
            status: status_of(task, end, now),
            replica: row.replica.clone(),
            awaited_signal: row.wakes_on.clone().filter(|_| has_time && row.waits_for.is_some()),
            trace_id: trace_id(task.call.context.as_deref()),
            arguments: task.call.payload.clone(),
            attempts: row.attempts,
            crashes: row.crashes,
            error: self.last_error(row.id),
            failures: self.failures.get(&row.id).cloned().unwrap_or_default().into(),
            dedup_key: row.dedup_key.clone(),
            search_key: task.call.search_key.clone().map(|key| as_written(key, &task.call.payload)),
            stored_at: Some(date(task.stored_at)),
            due_at: has_time.then(|| date(row.due_at)),
            started_at: task.started_at.map(date),
            ended_at: end.map(|end| date(end.ended_at)),
            parent: row.parent_id,
            has_steps: row.has_steps,
            progress: progress.map(|(done, total)| (done.unsigned_abs(), total.unsigned_abs())),
        }
    }
}

#[async_trait]
impl Search for Session {
    async fn list(&mut self, query: &TaskQuery) -> Result<Vec<TaskRecord>> {
        let page = self.tasks.search(query, self.now).into_iter().take(query.limit);
        Ok(page.map(|(task, end)| self.tasks.record(task, end, self.now)).collect())
    }

    async fn ids(&mut self, query: &TaskQuery) -> Result<Vec<i64>> {
        let page = self.tasks.search(query, self.now).into_iter().take(query.limit);
        Ok(page.map(|(task, _)| task.row.id).collect())
    }

    async fn count_found(&mut self, query: &TaskQuery) -> Result<TaskCounts> {
        let mut counts = TaskCounts { at: date(self.now), ..TaskCounts::default() };
        for (task, end) in self.tasks.search(query, self.now) {
            counts.add(task.row.name.clone(), status_of(task, end, self.now), 1);
        }
        Ok(counts)
    }

    async fn count_children(&mut self, task: i64) -> Result<Vec<ChildCount>> {
        let journal = self.tasks.journals.get(&task);
        let counts =
            journal.into_iter().flat_map(|journal| journal.children.values()).map(|child| {
                let status = match (self.tasks.find(child.child_id), child.outcome) {
                    (Some((task, end)), _) => status_of(task, end, self.now),
                    (None, Some(ChildOutcome::Done)) => TaskStatus::Done,
                    (None, Some(ChildOutcome::Dead)) => TaskStatus::Dead,
                    (None, _) => TaskStatus::Cancelled,
                };
                let undo_id = child.is_undo.then_some(child.child_id);
                ChildCount { step: child.step, undo_id, status, count: 1 }
            });
        Ok(counts.collect())
    }

    async fn find_schedules(
        &mut self,
        part: &str,
        from: &str,
        limit: usize,
    ) -> Result<Vec<(ScheduleRow, NewTask)>> {
        let all = self.schedules(from, usize::MAX).await?.into_iter();
        Ok(all.filter(|(row, _)| holds(&row.name, part)).take(limit).collect())
    }
}
