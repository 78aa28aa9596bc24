//! The stored schedules, and their index.

use std::collections::{BTreeMap, BTreeSet};

use async_exec_runtime::__private::StoredSchedule;

use crate::model::units::{Micros, duration, micros};
use crate::model::{NewTask, ScheduleRow};

pub(super) struct Stored {
    pub(super) row: ScheduleRow,
    pub(super) call: NewTask,
    pub(super) given: StoredSchedule,
}

#[derive(Default)]
pub(super) struct ScheduleRows {
    pub(super) by_name: BTreeMap<String, Stored>,
    pub(super) by_due_at: BTreeSet<(Micros, String)>,
}

impl ScheduleRows {
    pub(super) fn put(&mut self, stored: Stored) {
        let name = stored.row.name.clone();
        self.take(&name);
        self.by_due_at.extend(stored.row.due_at.map(|at| (at, name.clone())));
        self.by_name.insert(name, stored);
    }

    pub(super) fn take(&mut self, name: &str) -> Option<Stored> {
        let stored = self.by_name.remove(name)?;
        if let Some(due_at) = stored.row.due_at {
            self.by_due_at.remove(&(due_at, name.to_owned()));
        }
        Some(stored)
    }

    pub(super) fn next(&self, after: Micros) -> Option<Micros> {
        self.by_due_at.range((after + 1, String::new())..).next().map(|(at, _)| *at)
    }

    /// Moves the schedules to a new clock. Each counts as stored `now`.
    pub(super) fn move_to_clock(&mut self, now: Micros) {
        for stored in std::mem::take(self).by_name.into_values() {
            let next_tick = stored.given.first_tick(duration(now)).map(micros);
            self.put(Stored { row: stored.row.with_next_tick(next_tick), ..stored });
        }
    }
}
