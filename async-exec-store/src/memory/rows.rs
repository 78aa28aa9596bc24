use async_trait::async_trait;

use super::session::Session;
use crate::backend::{Rows, Transaction};
use crate::model::units::{Micros, date};
use crate::model::{
    Changes, EndedRow, FailedAttempt, KeyRow, MOST_FAILURES, NewSignal, NewTask, Receipt, Result,
    TaskRow,
};

#[async_trait]
impl Transaction for Session {
    async fn now(&mut self) -> Result<Micros> {
        Ok(self.now)
    }

    async fn enqueue(&mut self, tasks: &[NewTask]) -> Result<Vec<i64>> {
        Ok(tasks.iter().map(|task| self.contents.tasks.enqueue(task, self.now)).collect())
    }

    async fn signal(&mut self, signal: &NewSignal) -> Result<Receipt> {
        Ok(super::steps::send(&mut self.contents.tasks, signal, self.now))
    }

    async fn commit(&mut self) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
impl Rows for Session {
    async fn task_rows(&mut self, ids: &[i64], _: bool) -> Result<Vec<TaskRow>> {
        Ok(ids.iter().filter_map(|id| Some(self.tasks.unfinished.get(id)?.row.clone())).collect())
    }

    async fn key_rows(&mut self, keys: &[KeyRow], _: bool) -> Result<Vec<KeyRow>> {
        Ok(keys.iter().filter_map(|key| self.tasks.keys.get(&key.id()).cloned()).collect())
    }

    async fn ended_rows(&mut self, ids: &[i64], _: bool) -> Result<Vec<EndedRow>> {
        let found =
            ids.iter().filter_map(|id| self.tasks.ended.get(id)).map(|(task, end)| EndedRow {
                id: end.id,
                name: task.row.name.clone(),
                state: end.state,
                dedup_key: task.row.dedup_key.clone(),
                parent_id: task.row.parent_id,
                has_steps: task.row.has_steps,
            });
        Ok(found.collect())
    }

    async fn apply(&mut self, changes: &Changes) -> Result<()> {
        let tasks = &mut self.tasks;
        for failure in &changes.failures {
            let kept = tasks.failures.entry(failure.task_id).or_default();
            kept.push_front(FailedAttempt {
                attempt: failure.attempt,
                at: date(failure.failed_at),
                error: failure.error.clone(),
                replica: failure.replica.clone(),
            });
            kept.truncate(MOST_FAILURES as usize);
        }
        for row in &changes.updated {
            tasks.update(row.id, |task| {
                // Should the clock be exchanged, a task that has been moved keeps its new time.
                if row.due_at != task.row.due_at {
                    (task.call.delay, task.call.run_at) = (0, Some(row.due_at));
                }
                task.row = row.clone();
            });
        }
        for end in &changes.ended {
            if let Some(mut task) = tasks.take(end.id) {
                (task.row.attempts, task.row.failures) = (end.attempts, end.failures);
                (task.row.progress_done, task.row.progress_total) =
                    (end.progress_done, end.progress_total);
                tasks.put_ended(task, end.clone());
            }
        }
        changes.deleted.iter().for_each(|&id| tasks.delete(id));
        tasks.keys.extend(changes.updated_keys.iter().map(|key| (key.id(), key.clone())));
        for key in &changes.freed_keys {
            tasks.keys.remove(&key.id());
        }
        Ok(())
    }

    async fn take_keys(&mut self, keys: &[KeyRow]) -> Result<()> {
        for key in keys {
            self.tasks.keys.entry(key.id()).or_insert_with(|| key.clone());
        }
        Ok(())
    }

    async fn revive(&mut self, ids: &[i64]) -> Result<()> {
        for &id in ids {
            let Some((mut task, _)) = self.tasks.take_ended(id) else { continue };
            let TaskRow {
                name, dedup_key, limit_key, failures, has_steps, signals, replica, ..
            } = task.row;
            task.row = TaskRow {
                id,
                name,
                dedup_key,
                limit_key,
                failures,
                has_steps,
                signals,
                replica,
                due_at: self.now,
                ..TaskRow::default()
            };
            self.tasks.put(task);
        }
        Ok(())
    }
}
