use async_exec_runtime::{Backlog, DeadTask};
use chrono::DateTime;

use super::Memory;
use super::row::{Row, State, first_due};
use super::table::Table;
use crate::driver::{Answer, RecordDriver};
use crate::model::units::{Micros, duration};
use crate::model::{
    BATCH, Edit, ErrorKind, Progress, Result, Start, StoreError, TaskQuery, TaskRecord, TaskState,
};

impl Table {
    /// Returns how many of them met the condition.
    fn change_where(
        &mut self,
        ids: &[i64],
        condition: fn(&Row) -> bool,
        change: impl Fn(&mut Row),
    ) -> u64 {
        let chosen = self.chosen(ids, condition);
        chosen.into_iter().filter_map(|id| self.update(id, &change)).count() as u64
    }

    fn remove_where(&mut self, ids: &[i64], condition: fn(&Row) -> bool) -> u64 {
        self.has_changed = true;
        self.chosen(ids, condition).into_iter().filter_map(|id| self.remove(id)).count() as u64
    }

    fn chosen(&self, ids: &[i64], condition: fn(&Row) -> bool) -> Vec<i64> {
        ids.iter().copied().filter(|id| self.rows.get(id).is_some_and(condition)).collect()
    }

    fn edit(&mut self, edit: Edit<'_>, now: Micros) -> Result<u64> {
        let is_dead = |row: &Row| row.state == State::Dead;
        Ok(match edit {
            Edit::Cancel(id) => self.change_where(
                &[id],
                |row| row.state < State::Done && !row.is_cancelled,
                |row| {
                    (row.is_cancelled, row.dedup_key, row.next) = (true, None, None);
                    if row.is_waiting() {
                        row.make_ready(now, now);
                    }
                },
            ),
            Edit::CancelByKey { name, key } => {
                self.holder(name, key).map_or(Ok(0), |id| self.edit(Edit::Cancel(id), now))?
            }
            Edit::Reschedule(id, time) => self.change_where(&[id], Row::is_waiting, |row| {
                (row.start, row.due_at) = (Some(Start::At(time)), first_due(Start::At(time), now));
            }),
            Edit::Delete(id) => self.remove_where(&[id], |row| row.state != State::Running),
            Edit::DeleteDead(ids) => self.remove_where(ids, is_dead),
            Edit::RetryDead(ids) => {
                let dead = self.chosen(ids, is_dead).into_iter().map(|id| &self.rows[&id]);
                let mut keys =
                    dead.filter_map(|row| Some((&*row.name, row.former_key.as_deref()?)));
                let mut wanted = std::collections::HashSet::new();
                if keys.any(|(name, key)| {
                    self.holder(name, key).is_some() || !wanted.insert((name, key))
                }) {
                    return Err(StoreError::new(ErrorKind::KeyTaken, "its `dedup_key` is taken"));
                }
                drop(keys);
                self.change_where(ids, is_dead, |row| {
                    (row.attempts, row.crashes, row.dedup_key) = (0, 0, row.former_key.take());
                    row.make_ready(now, now);
                })
            }
        })
    }
}

impl RecordDriver for Memory {
    fn list<'a>(&'a self, query: &'a TaskQuery) -> Answer<'a, Vec<TaskRecord>> {
        self.answer(|contents, _| {
            let first = query.after.saturating_add(1).min(query.up_to);
            let mut rows = contents.tasks.rows.range(first..=query.up_to).filter(|&(&id, row)| {
                id > query.after
                    && query.name.as_ref().is_none_or(|name| *name == row.name)
                    && query.name_part.as_ref().is_none_or(|part| row.name.contains(part))
                    && query.state.is_none_or(|state| state == row.public_state())
                    && (query.dedup_key.is_none() || query.dedup_key == row.dedup_key)
                    && (!query.has_failed || row.attempts > 0)
            });
            let rows = std::iter::from_fn(|| {
                if query.is_newest_first { rows.next_back() } else { rows.next() }
            });
            rows.take(query.limit).map(|(&id, row)| row.record(id)).collect()
        })
    }

    fn progress<'a>(&'a self, ids: &'a [i64]) -> Answer<'a, Vec<Option<Progress>>> {
        self.answer(|contents, _| {
            let progress = |row: &Row| Progress {
                state: row.public_state(),
                value: row.result.clone(),
                error: row.error.clone(),
            };
            ids.iter().map(|id| contents.tasks.rows.get(id).map(progress)).collect()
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
                    TaskState::Done | TaskState::Cancelled => {}
                }
            }
            backlog
        })
    }

    fn dead_tasks(&self, limit: usize) -> Answer<'_, Vec<DeadTask>> {
        self.answer(|contents, _| {
            let dead = contents.tasks.in_state(State::Dead).rev().take(limit).map(|(died, id)| {
                let (row, mut task) = (&contents.tasks.rows[&id], DeadTask::default());
                (task.id, task.name, task.attempts) = (id, row.name.to_string(), row.attempts);
                task.error = row.error.clone().unwrap_or_default();
                task.died = DateTime::from_timestamp_micros(died).unwrap_or_default();
                task
            });
            dead.collect()
        })
    }

    fn dead_ids<'a>(&'a self, name: Option<&'a str>, after: i64) -> Answer<'a, Vec<i64>> {
        self.answer(|contents, _| {
            let rows = contents.tasks.rows.range(after.saturating_add(1)..);
            let dead = rows.filter(|(_, row)| {
                row.state == State::Dead && name.is_none_or(|name| name == row.name)
            });
            dead.map(|(&id, _)| id).take(BATCH).collect()
        })
    }

    fn edit<'a>(&'a self, edit: Edit<'a>) -> Answer<'a, u64> {
        Box::pin(std::future::ready(
            self.with_contents(|contents, now| contents.tasks.edit(edit, now)),
        ))
    }
}
