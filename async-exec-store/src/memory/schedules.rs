use std::ops::Bound::{Excluded, Unbounded};

use async_exec_runtime::__private::StoredSchedule;
use async_trait::async_trait;

use super::schedule_rows::Stored;
use super::session::Session;
use crate::backend::Schedules;
use crate::model::units::Micros;
use crate::model::{NewTask, Result, ScheduleRow};

impl Session {
    fn schedule(&self, Stored { row, call, .. }: &Stored) -> (ScheduleRow, NewTask) {
        let is_busy = row.last_task.is_some_and(|id| self.tasks.unfinished.contains_key(&id));
        (ScheduleRow { is_busy, ..row.clone() }, call.clone())
    }
}

#[async_trait]
impl Schedules for Session {
    async fn schedules(&mut self, from: &str, limit: usize) -> Result<Vec<(ScheduleRow, NewTask)>> {
        let found = self.schedules.by_name.range(from.to_owned()..).take(limit);
        Ok(found.map(|(_, stored)| self.schedule(stored)).collect())
    }

    async fn due_schedules(
        &mut self,
        (due_at, name): (Micros, &str),
        limit: usize,
    ) -> Result<Vec<ScheduleRow>> {
        let later =
            self.schedules.by_due_at.range((Excluded((due_at, name.to_owned())), Unbounded));
        let due = later.take_while(|(at, _)| *at <= self.now).take(limit);
        Ok(due.map(|(_, name)| self.schedule(&self.schedules.by_name[name]).0).collect())
    }

    async fn lock_schedules(&mut self, names: &[&str]) -> Result<Vec<(ScheduleRow, NewTask)>> {
        Ok(names
            .iter()
            .filter_map(|&name| Some(self.schedule(self.schedules.by_name.get(name)?)))
            .collect())
    }

    async fn update_schedules(&mut self, rows: &[ScheduleRow]) -> Result<()> {
        for row in rows {
            if let Some(stored) = self.schedules.take(&row.name) {
                self.schedules.put(Stored { row: row.clone(), ..stored });
                self.watches.schedules.send_replace(());
            }
        }
        Ok(())
    }

    async fn put_schedule(
        &mut self,
        row: &ScheduleRow,
        task: &NewTask,
        seen: Option<i64>,
        given: &StoredSchedule,
    ) -> Result<bool> {
        let is_unchanged =
            self.schedules.by_name.get(&row.name).map(|stored| stored.row.revision) == seen;
        if is_unchanged {
            self.schedules.put(Stored {
                row: row.clone(),
                call: task.clone(),
                given: given.clone(),
            });
            self.watches.schedules.send_replace(());
        }
        Ok(is_unchanged)
    }

    async fn remove_schedule(&mut self, name: &str) -> Result<bool> {
        Ok(self.schedules.take(name).is_some())
    }
}
