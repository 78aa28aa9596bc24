//! A stored schedule.
//!
//! Every write gives its row a new, random revision, and does nothing unless the row has the one that
//! was read. A tick's task is stored in the same step. So each tick stores one task, whichever replicas
//! try, and wherever they crash. Only the store's clock says that a tick has come.

use std::fmt;

use async_exec_runtime::__private::StoredSchedule;
use async_exec_runtime::Schedule;
use chrono::{DateTime, Utc};

use super::units::{Micros, random};

/// One stored schedule. Its `Debug` leaves the arguments out, since they may be private.
#[derive(Clone)]
#[non_exhaustive]
pub struct ScheduleRecord {
    /// The name that it was stored under.
    pub name: String,
    /// When it ticks. `None` if this release cannot read that, such as a zone that it lacks.
    pub schedule: Option<Schedule>,
    /// The stored name of its durable task.
    pub task: String,
    /// A JSON object, with each argument under its name.
    pub arguments: String,
    /// Whether it is paused.
    pub paused: bool,
    /// `None` while it is paused, and after its last tick.
    pub next_tick: Option<DateTime<Utc>>,
    /// The latest tick that stored a task.
    pub last_tick: Option<DateTime<Utc>>,
    /// The id of the task that it stored last, at a tick or on request.
    pub last_task: Option<i64>,
}

impl fmt::Debug for ScheduleRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScheduleRecord")
            .field("name", &self.name)
            .field("schedule", &self.schedule)
            .field("task", &self.task)
            .field("paused", &self.paused)
            .field("next_tick", &self.next_tick)
            .finish_non_exhaustive()
    }
}

/// What each tick stores.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct TaskTemplate {
    pub(crate) name: String,
    pub(crate) payload: String,
    pub(crate) priority: Option<i64>,
    pub(crate) limit_key: String,
    pub(crate) delay: Micros,
}

/// The part of a row that ticks and pauses change.
#[derive(Clone, Copy, Default)]
pub(crate) struct Timing {
    pub(crate) is_paused: bool,
    /// When to look at it next.
    pub(crate) due_at: Option<Micros>,
    pub(crate) next_tick: Option<Micros>,
    pub(crate) last_tick: Option<Micros>,
}

impl Timing {
    pub(crate) fn with_next_tick(self, next_tick: Option<Micros>) -> Self {
        Self { next_tick, due_at: next_tick.filter(|_| !self.is_paused), ..self }
    }
}

/// A row without its template.
#[derive(Clone)]
pub(crate) struct ScheduleRow {
    pub(crate) name: String,
    pub(crate) revision: i64,
    /// See `StoredSchedule::text`.
    pub(crate) text: String,
    pub(crate) timing: Timing,
    pub(crate) last_task: Option<LastTask>,
    /// With its initial delay. Only the store in memory keeps this, for when a test kit starts.
    pub(crate) as_given: Option<StoredSchedule>,
}

#[derive(Clone, Copy)]
pub(crate) struct LastTask {
    pub(crate) id: i64,
    pub(crate) stored_at: Micros,
    pub(crate) is_unfinished: bool,
}

impl ScheduleRow {
    pub(crate) fn unfinished_task(&self) -> Option<LastTask> {
        self.last_task.filter(|task| task.is_unfinished)
    }

    pub(crate) fn advance(&self, timing: Timing, task_wait: Option<Micros>) -> Advance {
        Advance {
            name: self.name.clone(),
            seen: self.revision,
            revision: new_revision(),
            timing,
            task_wait,
        }
    }
}

pub(crate) fn new_revision() -> i64 {
    (random() >> 1) as i64
}

/// Does nothing if the revision is not the one that was `seen`, or a transaction has the row locked.
pub(crate) struct Advance {
    pub(crate) name: String,
    pub(crate) seen: i64,
    pub(crate) revision: i64,
    pub(crate) timing: Timing,
    /// If a task is to be stored, how much later than usual it is due.
    pub(crate) task_wait: Option<Micros>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Advanced {
    No,
    Yes { last_task: Option<i64> },
}

/// One page of the schedules that are due, by `due_at` and name.
pub(crate) struct DueSchedules {
    pub(crate) now: Micros,
    pub(crate) rows: Vec<ScheduleRow>,
    /// The earliest `due_at` that is still to come.
    pub(crate) next: Option<Micros>,
}
