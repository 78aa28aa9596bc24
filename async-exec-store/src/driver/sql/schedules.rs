//! Stored schedules.

use std::collections::HashMap;

use super::Value::{Int, NullableInt, Text, Texts};
use super::connections::Purpose;
use super::script::Row;
use super::tasks::{NOW, priority_in};
use super::{Dialect, Script, SqlDriver, VERSION, Value};
use crate::driver::template::OWN_PRIORITY;
use crate::driver::{Answer, ScheduleDriver};
use crate::model::units::Micros;
use crate::model::{
    Advance, Advanced, DueSchedules, ErrorKind, LastTask, Result, ScheduleRow, TaskTemplate,
    Timing, check_format,
};

/// Where `{row}` stands.
const ROW: &str = "
    s.name, s.revision, s.schedule, s.is_paused, s.due_at, s.next_tick, s.last_tick,
    s.last_task, s.last_task_at, (SELECT state FROM async_exec_task WHERE id = s.last_task)";
const LIST: &str = "
    SELECT {row}, task_name, payload, priority, limit_key, delay FROM async_exec_schedule s
    WHERE name >= {from} ORDER BY name LIMIT {limit};";
const NEXT: &str =
    "SELECT due_at FROM async_exec_schedule WHERE due_at > {now} ORDER BY due_at LIMIT 1;";
const DUE: &str = "
    SELECT {row} FROM async_exec_schedule s
    WHERE due_at <= {now} AND due_at >= {due_at} AND (due_at > {due_at} OR name > {name})
    ORDER BY due_at, name LIMIT {limit};";

const ADD: &str = "
    INSERT INTO async_exec_schedule
        (name, revision, schedule, task_name, payload, priority, limit_key, delay, is_paused, due_at, next_tick)
    VALUES ({name}, {revision}, {text}, {task}, {payload}, {priority}, {limit_key}, {delay},
            {is_paused}, {due_at}, {next_tick});";
const REPLACE: &str = "
    UPDATE async_exec_schedule
    SET revision = {revision}, schedule = {text}, task_name = {task}, payload = {payload}, priority = {priority},
        limit_key = {limit_key}, delay = {delay}, due_at = {due_at}, next_tick = {next_tick}
    WHERE name = {name} AND revision = {seen};";
const REMOVE: &str = "DELETE FROM async_exec_schedule WHERE name = {name};";

const STORE_TASK: &str = "
    INSERT INTO async_exec_task (name, payload, priority, limit_key, due_at)
    SELECT task_name, payload, priority, limit_key, {now} + delay + {wait} FROM async_exec_schedule
    WHERE {is_free} AND name = {name} AND revision = {seen}";
const ADVANCE: &str = "
    UPDATE async_exec_schedule
    SET revision = {revision}, is_paused = {is_paused}, due_at = {due_at}, next_tick = {next_tick},
        last_tick = {last_tick} {set_last_task}
    WHERE {is_free} AND name = {name} AND revision = {seen};";
const SET_LAST_TASK: &str = ", last_task = {new_task_id}, last_task_at = {now}";
const ADVANCED: &str =
    "SELECT revision, last_task FROM async_exec_schedule WHERE name IN ({names});";

fn row_in(row: &Row) -> Result<ScheduleRow> {
    let is_unfinished = matches!(&*row.text(9)?, "ready" | "suspect" | "running");
    let stored_at = row.int(8)?;
    Ok(ScheduleRow {
        name: row.text(0)?,
        revision: row.int(1)?,
        text: row.text(2)?,
        timing: Timing {
            is_paused: row.int(3)? != 0,
            due_at: row.nullable_int(4)?,
            next_tick: row.nullable_int(5)?,
            last_tick: row.nullable_int(6)?,
        },
        last_task: row.nullable_int(7)?.map(|id| LastTask { id, stored_at, is_unfinished }),
        as_given: None,
    })
}

fn template_in(row: &Row) -> Result<TaskTemplate> {
    Ok(TaskTemplate {
        name: row.text(10)?,
        payload: row.text(11)?,
        priority: priority_in(row.nullable_int(12)?),
        limit_key: row.text(13)?,
        delay: row.int(14)?,
    })
}

fn values_of(
    name: &str,
    [seen, revision]: [i64; 2],
    timing: Timing,
) -> [(&'static str, Value<'_>); 7] {
    [
        ("name", Text(name)),
        ("seen", Int(seen)),
        ("revision", Int(revision)),
        ("is_paused", Int(timing.is_paused.into())),
        ("due_at", NullableInt(timing.due_at)),
        ("next_tick", NullableInt(timing.next_tick)),
        ("last_tick", NullableInt(timing.last_tick)),
    ]
}

impl<DB: Dialect> Script<DB> {
    fn then_advance(self, advance: &Advance) -> Self {
        let (store_task, set_last_task) = match advance.task_wait {
            Some(_) => (DB::SQL.insert_task.replace("{insert}", STORE_TASK), SET_LAST_TASK),
            None => (String::new(), ""),
        };
        let statements = [
            DB::SQL.hold_schedule,
            &store_task,
            &ADVANCE.replace("{set_last_task}", set_last_task),
        ]
        .concat();
        let values = values_of(&advance.name, [advance.seen, advance.revision], advance.timing);
        self.then(&statements, &[&values[..], &[("wait", NullableInt(advance.task_wait))]].concat())
    }
}

impl<DB: Dialect> ScheduleDriver for SqlDriver<DB> {
    fn schedules<'a>(
        &'a self,
        from: &'a str,
        limit: usize,
    ) -> Answer<'a, (Micros, Vec<(ScheduleRow, TaskTemplate)>)> {
        let values = [("row", Value::Sql(ROW)), ("from", Text(from)), ("limit", Int(limit as i64))];
        let script = Script::new().then(VERSION, &[]).then(NOW, &[]).then(LIST, &values);
        Box::pin(async move {
            let [version, now, found] =
                self.connections.request_parts(Purpose::Inspection, &script).await?;
            check_format(version.int()?)?;
            let rows = found.rows.iter().map(|row| Ok((row_in(row)?, template_in(row)?)));
            Ok((now.int()?, rows.collect::<Result<_>>()?))
        })
    }

    fn put_schedule<'a>(
        &'a self,
        row: &'a ScheduleRow,
        task: &'a TaskTemplate,
        seen: Option<i64>,
    ) -> Answer<'a, bool> {
        let timing = values_of(&row.name, [seen.unwrap_or_default(), row.revision], row.timing);
        let contents = [
            ("text", Text(&row.text)),
            ("task", Text(&task.name)),
            ("payload", Text(&task.payload)),
            ("priority", Int(task.priority.unwrap_or(OWN_PRIORITY))),
            ("limit_key", Text(&task.limit_key)),
            ("delay", Int(task.delay)),
        ];
        let script =
            Script::new().then(seen.map_or(ADD, |_| REPLACE), &[&timing[..], &contents].concat());
        Box::pin(async move {
            match self.connections.request(Purpose::Control, &script).await {
                Err(error) if error.kind() == ErrorKind::KeyTaken => Ok(false),
                replies => Ok(replies?[0].changed > 0),
            }
        })
    }

    fn remove_schedule<'a>(&'a self, name: &'a str) -> Answer<'a, bool> {
        let script = Script::new().then(REMOVE, &[("name", Text(name))]);
        Box::pin(async move {
            Ok(self.connections.request(Purpose::Control, &script).await?[0].changed > 0)
        })
    }

    fn due_schedules<'a>(
        &'a self,
        after: Option<&'a ScheduleRow>,
        limit: usize,
    ) -> Answer<'a, DueSchedules> {
        let values = [
            ("row", Value::Sql(ROW)),
            ("due_at", Int(after.and_then(|row| row.timing.due_at).unwrap_or(-1))),
            ("name", Text(after.map_or("", |row| &row.name))),
            ("limit", Int(limit as i64)),
        ];
        // In this order, none comes due unseen between two statements, and none is due after `now`.
        let parts = [DB::SQL.by_index, VERSION, NEXT, DUE, NOW];
        let script =
            parts.into_iter().fold(Script::new(), |script, part| script.then(part, &values));
        Box::pin(async move {
            let [_, version, next, due, now] =
                self.connections.request_parts(Purpose::Read, &script).await?;
            check_format(version.int()?)?;
            let rows = due.rows.iter().map(row_in).collect::<Result<_>>()?;
            Ok(DueSchedules { now: now.int()?, rows, next: next.first_int()? })
        })
    }

    fn advance<'a>(&'a self, advances: &'a [Advance]) -> Answer<'a, Vec<Advanced>> {
        let names = Vec::from_iter(advances.iter().map(|advance| &*advance.name));
        let script =
            advances.iter().fold(Script::new().then(DB::SQL.by_index, &[]), Script::then_advance);
        let script = script.then(ADVANCED, &[("names", Texts(&names))]);
        Box::pin(async move {
            let found =
                self.connections.request(Purpose::Write, &script).await?.pop().unwrap_or_default();
            let found = found.rows.iter().map(|row| Ok((row.int(0)?, row.nullable_int(1)?)));
            let found = found.collect::<Result<HashMap<_, _>>>()?;
            let outcome = |advance: &Advance| {
                found
                    .get(&advance.revision)
                    .map_or(Advanced::No, |&last_task| Advanced::Yes { last_task })
            };
            Ok(advances.iter().map(outcome).collect())
        })
    }
}
