use async_exec_runtime::__private::StoredSchedule;
use async_trait::async_trait;

use super::common::Session;
use crate::backend::Schedules;
use crate::model::units::Micros;
use crate::model::{NewTask, Result, ScheduleRow};
use crate::sql::rows::{SCHEDULE_ROW, SCHEDULED_CALL};
use crate::sql::wire::{params, schedule_params};

#[async_trait]
impl Schedules for Session {
    async fn schedules(&mut self, from: &str, limit: usize) -> Result<Vec<(ScheduleRow, NewTask)>> {
        let sql = format!(
            "SELECT {SCHEDULE_ROW}, {SCHEDULED_CALL} FROM async_exec_schedule s WHERE name >= ? ORDER BY name LIMIT {limit}"
        );
        self.query(sql, params![from]).await?.all()
    }

    async fn due_schedules(
        &mut self,
        (due_at, name): (Micros, &str),
        limit: usize,
    ) -> Result<Vec<ScheduleRow>> {
        let sql = format!(
            "SELECT {SCHEDULE_ROW} FROM async_exec_schedule s FORCE INDEX (async_exec_schedule_due)
             WHERE due_at <= @now AND (due_at > {due_at} OR (due_at = {due_at} AND name > ?))
             ORDER BY due_at, name LIMIT {limit}"
        );
        self.query(sql, params![name]).await?.all()
    }

    async fn lock_schedules(&mut self, names: &[&str]) -> Result<Vec<(ScheduleRow, NewTask)>> {
        let sql = format!(
            "SELECT {SCHEDULE_ROW}, {SCHEDULED_CALL}
             FROM JSON_TABLE(?, '$[*]' COLUMNS (name VARCHAR(255) CHARACTER SET utf8mb4 PATH '$')) AS given
             STRAIGHT_JOIN async_exec_schedule s FORCE INDEX (PRIMARY) ON s.name = given.name
             FOR UPDATE /*!80000 OF s */ SKIP LOCKED"
        );
        self.for_list(sql, names, &[]).await?.all()
    }

    async fn update_schedules(&mut self, rows: &[ScheduleRow]) -> Result<()> {
        let sql = "
            UPDATE JSON_TABLE(?, '$[*]' COLUMNS (
                name VARCHAR(255) CHARACTER SET utf8mb4 PATH '$.name', revision BIGINT PATH '$.revision',
                is_paused BOOLEAN PATH '$.is_paused', due_at BIGINT PATH '$.due_at', next_tick BIGINT PATH '$.next_tick',
                last_tick BIGINT PATH '$.last_tick', last_task BIGINT PATH '$.last_task',
                last_task_at BIGINT PATH '$.last_task_at', overlapped BIGINT PATH '$.overlapped',
                missed BIGINT PATH '$.missed')) AS given
            STRAIGHT_JOIN async_exec_schedule s FORCE INDEX (PRIMARY) ON s.name = given.name
            SET s.revision = given.revision, s.is_paused = given.is_paused, s.due_at = given.due_at,
                s.next_tick = given.next_tick, s.last_tick = given.last_tick, s.last_task = given.last_task,
                s.last_task_at = given.last_task_at, s.overlapped = given.overlapped, s.missed = given.missed";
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
            INSERT IGNORE INTO async_exec_schedule (revision, schedule, due_at, next_tick, task_name, payload, priority,
                                                    limit_key, search_key, delay, context, name, is_paused)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, false)";
        let replace = "
            UPDATE async_exec_schedule
            SET revision = ?, schedule = ?, due_at = ?, next_tick = ?, task_name = ?, payload = ?, priority = ?,
                limit_key = ?, search_key = ?, delay = ?, context = ?
            WHERE name = ? AND revision = ?";
        Ok(self
            .query(seen.map_or(add, |_| replace), &schedule_params(row, task, seen))
            .await?
            .changed
            > 0)
    }

    async fn remove_schedule(&mut self, name: &str) -> Result<bool> {
        Ok(self
            .query("DELETE FROM async_exec_schedule WHERE name = ?", params![name])
            .await?
            .changed
            > 0)
    }
}
