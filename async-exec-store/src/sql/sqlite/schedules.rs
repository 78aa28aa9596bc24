use async_exec_runtime::__private::StoredSchedule;
use async_trait::async_trait;

use super::common::Session;
use crate::backend::{Schedules, Transaction};
use crate::model::units::Micros;
use crate::model::{NewTask, Result, ScheduleRow};
use crate::sql::rows::{SCHEDULE_ROW, SCHEDULED_CALL};
use crate::sql::wire::{params, schedule_params};

#[async_trait]
impl Schedules for Session {
    async fn schedules(&mut self, from: &str, limit: usize) -> Result<Vec<(ScheduleRow, NewTask)>> {
        let sql = format!(
            "SELECT {SCHEDULE_ROW}, {SCHEDULED_CALL} FROM async_exec_schedule s WHERE name >= $1 ORDER BY name LIMIT $2"
        );
        self.query(sql, params![from, limit]).await?.all()
    }

    async fn due_schedules(
        &mut self,
        (due_at, name): (Micros, &str),
        limit: usize,
    ) -> Result<Vec<ScheduleRow>> {
        let sql = format!(
            "SELECT {SCHEDULE_ROW} FROM async_exec_schedule s WHERE (due_at, name) > ($1, $2) AND due_at <= $3
             ORDER BY due_at, name LIMIT $4"
        );
        let now = self.now().await?;
        self.query(sql, params![due_at, name, now, limit]).await?.all()
    }

    async fn lock_schedules(&mut self, names: &[&str]) -> Result<Vec<(ScheduleRow, NewTask)>> {
        let sql = format!(
            "SELECT {SCHEDULE_ROW}, {SCHEDULED_CALL} FROM async_exec_schedule s WHERE name IN (SELECT value FROM json_each($1))"
        );
        self.for_list(sql, names, &[]).await?.all()
    }

    async fn update_schedules(&mut self, rows: &[ScheduleRow]) -> Result<()> {
        let sql = "
            UPDATE async_exec_schedule
            SET revision = value ->> 'revision', is_paused = value ->> 'is_paused', due_at = value ->> 'due_at',
                next_tick = value ->> 'next_tick', last_tick = value ->> 'last_tick', last_task = value ->> 'last_task',
                last_task_at = value ->> 'last_task_at', overlapped = value ->> 'overlapped', missed = value ->> 'missed'
            FROM json_each($1) WHERE name = value ->> 'name'";
        self.for_list(sql, rows, &[]).await.map(drop)
    }

    async fn put_schedule(
        &mut self,
        row: &ScheduleRow,
        task: &NewTask,
        seen: Option<i64>,
        _: &StoredSchedule,
    ) -> Result<bool> {
        let add = "
            INSERT OR IGNORE INTO async_exec_schedule (revision, schedule, due_at, next_tick, task_name, payload, priority,
                                                       limit_key, search_key, delay, context, name, is_paused)
            VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, false)";
        let replace = "
            UPDATE async_exec_schedule
            SET revision = $1, schedule = $2, due_at = $3, next_tick = $4, task_name = $5, payload = $6, priority = $7,
                limit_key = $8, search_key = $9, delay = $10, context = $11
            WHERE name = $12 AND revision = $13";
        Ok(self
            .query(seen.map_or(add, |_| replace), &schedule_params(row, task, seen))
            .await?
            .changed
            > 0)
    }

    async fn remove_schedule(&mut self, name: &str) -> Result<bool> {
        Ok(self
            .query("DELETE FROM async_exec_schedule WHERE name = $1", params![name])
            .await?
            .changed
            > 0)
    }
}
