use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use tokio::sync::watch;

use super::row::{Row, State};
use super::{Contents, Memory};
use crate::driver::{Answer, ScheduleDriver};
use crate::model::units::{Micros, duration, micros};
use crate::model::{Advance, Advanced, DueSchedules, LastTask, ScheduleRow, TaskTemplate};

#[derive(Default)]
pub(super) struct Schedules {
    rows: BTreeMap<String, (ScheduleRow, TaskTemplate)>,
    by_due_at: BTreeSet<(Micros, String)>,
}

impl Schedules {
    fn put(&mut self, row: ScheduleRow, task: TaskTemplate) {
        self.remove(&row.name);
        self.by_due_at.extend(row.timing.due_at.map(|at| (at, row.name.clone())));
        self.rows.insert(row.name.clone(), (row, task));
    }

    fn remove(&mut self, name: &str) -> Option<(ScheduleRow, TaskTemplate)> {
        let (row, task) = self.rows.remove(name)?;
        row.timing.due_at.map(|at| self.by_due_at.remove(&(at, name.to_owned())));
        Some((row, task))
    }

    fn revision(&self, name: &str) -> Option<i64> {
        self.rows.get(name).map(|(row, _)| row.revision)
    }

    /// For when the clock is exchanged. Each counts as stored `now`.
    pub(super) fn move_to_clock(&mut self, now: Micros) {
        for (mut row, task) in std::mem::take(self).rows.into_values() {
            let next_tick =
                row.as_given.as_ref().and_then(|given| given.first_tick(duration(now))).map(micros);
            row.timing = row.timing.with_next_tick(next_tick);
            self.put(row, task);
        }
    }
}

impl Contents {
    fn with_state_of_last_task(&self, row: &ScheduleRow) -> ScheduleRow {
        let is_unfinished =
            |id| self.tasks.rows.get(&id).is_some_and(|task| task.state < State::Done);
        let last_task =
            row.last_task.map(|task| LastTask { is_unfinished: is_unfinished(task.id), ..task });
        ScheduleRow { last_task, ..row.clone() }
    }

    fn advance(&mut self, advance: &Advance, now: Micros) -> Option<Advanced> {
        self.schedules.revision(&advance.name).filter(|&revision| revision == advance.seen)?;
        let (mut row, task) = self.schedules.remove(&advance.name)?;
        (row.revision, row.timing) = (advance.revision, advance.timing);
        if let Some(wait) = advance.task_wait {
            let id = self.tasks.add(Row::from_template(&task, now + wait));
            row.last_task = Some(LastTask { id, stored_at: now, is_unfinished: true });
        }
        let last_task = row.last_task.map(|task| task.id);
        self.schedules.put(row, task);
        Some(Advanced::Yes { last_task })
    }
}

impl Memory {
    fn change_schedules<'a, T: Send + 'a>(
        &self,
        change: impl FnOnce(&mut Contents, Micros) -> T,
    ) -> Answer<'a, T> {
        let answer = self.answer(change);
        self.schedules_changed.send_replace(());
        answer
    }
}

impl ScheduleDriver for Memory {
    fn schedules<'a>(
        &'a self,
        from: &'a str,
        limit: usize,
    ) -> Answer<'a, (Micros, Vec<(ScheduleRow, TaskTemplate)>)> {
        self.answer(|contents, now| {
            let rows = contents.schedules.rows.range(from.to_owned()..).take(limit);
            (
                now,
                rows.map(|(_, (row, task))| (contents.with_state_of_last_task(row), task.clone()))
                    .collect(),
            )
        })
    }

    fn put_schedule<'a>(
        &'a self,
        row: &'a ScheduleRow,
        task: &'a TaskTemplate,
        seen: Option<i64>,
    ) -> Answer<'a, bool> {
        self.change_schedules(|contents, _| {
            let is_unchanged = contents.schedules.revision(&row.name) == seen;
            is_unchanged.then(|| contents.schedules.put(row.clone(), task.clone())).is_some()
        })
    }

    fn remove_schedule<'a>(&'a self, name: &'a str) -> Answer<'a, bool> {
        self.change_schedules(|contents, _| contents.schedules.remove(name).is_some())
    }

    fn due_schedules<'a>(
        &'a self,
        after: Option<&'a ScheduleRow>,
        limit: usize,
    ) -> Answer<'a, DueSchedules> {
        let after = after.and_then(|row| Some((row.timing.due_at?, row.name.clone())));
        self.answer(|contents, now| {
            let Schedules { rows, by_due_at } = &contents.schedules;
            let later = by_due_at
                .range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
            let due = later.take_while(|(at, _)| *at <= now).take(limit);
            let rows =
                due.map(|(_, name)| contents.with_state_of_last_task(&rows[name].0)).collect();
            let next = by_due_at.range((now + 1, String::new())..).next().map(|(at, _)| *at);
            DueSchedules { now, rows, next }
        })
    }

    fn advance<'a>(&'a self, advances: &'a [Advance]) -> Answer<'a, Vec<Advanced>> {
        self.change_schedules(|contents, now| {
            advances
                .iter()
                .map(|advance| contents.advance(advance, now).unwrap_or(Advanced::No))
                .collect()
        })
    }

    fn schedule_changes(&self) -> Option<watch::Receiver<()>> {
        Some(self.schedules_changed.subscribe())
    }
}
