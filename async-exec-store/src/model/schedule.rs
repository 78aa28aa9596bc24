//! A stored schedule.
//!
//! Every write gives its row a new, random revision, and does nothing unless the row has the one that
//! was read. A tick's task is stored in the same transaction. So each tick stores one task, whichever replicas
//! try, and wherever they crash. Only the store's clock says that a tick has come.

use std::collections::BTreeMap;
use std::fmt;

use async_exec_runtime::{Schedule, SkipReason};
use chrono::{DateTime, Utc};
use serde::Serialize;

use super::units::{Micros, random_id};

/// One stored schedule. Its `Debug` leaves the arguments out, since they may be private.
#[derive(Clone)]
#[non_exhaustive]
pub struct ScheduleRecord {
    /// The name that the schedule was stored under.
    pub name: String,
    /// The rule for the ticks. It is `None` if this release cannot read the rule, as with a zone that it lacks.
    pub schedule: Option<Schedule>,
    /// The stored name of the schedule's durable task.
    pub task: String,
    /// A JSON object, with each argument under its name.
    pub arguments: String,
    /// The schedule is paused.
    pub paused: bool,
    /// The time of the next tick. It is `None` while the schedule is paused, and after its last tick.
    pub next_tick: Option<DateTime<Utc>>,
    /// The latest tick that stored a task.
    pub last_tick: Option<DateTime<Utc>>,
    /// The id of the task that the schedule stored last, at a tick or on request.
    pub last_task: Option<i64>,
    /// The number of ticks skipped for [`Overlap`](SkipReason::Overlap) or as a [`Misfire`](SkipReason::Misfire).
    pub skips: BTreeMap<SkipReason, u64>,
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

/// A schedule's row, without the call that each tick stores.
#[derive(Clone, Default, Serialize)]
pub(crate) struct ScheduleRow {
    pub(crate) name: String,
    pub(crate) revision: i64,
    /// See `StoredSchedule::text`.
    pub(crate) schedule: String,
    pub(crate) is_paused: bool,
    /// The ticker next polls the schedule at this time.
    pub(crate) due_at: Option<Micros>,
    pub(crate) next_tick: Option<Micros>,
    pub(crate) last_tick: Option<Micros>,
    pub(crate) last_task: Option<i64>,
    pub(crate) last_task_at: Option<Micros>,
    /// These two fields count the ticks that the schedule has skipped for each reason.
    pub(crate) overlapped: i64,
    pub(crate) missed: i64,
    /// The last task has yet to end.
    #[serde(skip)]
    pub(crate) is_busy: bool,
    /// The length of the call's payload.
    #[serde(skip)]
    pub(crate) size: usize,
}

impl ScheduleRow {
    pub(crate) fn with_next_tick(self, next_tick: Option<Micros>) -> Self {
        Self { next_tick, due_at: next_tick.filter(|_| !self.is_paused), ..self }
    }

    pub(crate) fn skips(&self) -> [(SkipReason, u64); 2] {
        [(SkipReason::Overlap, self.overlapped as u64), (SkipReason::Misfire, self.missed as u64)]
    }

    /// Returns when the last task was stored, if that has yet to end.
    pub(crate) fn busy_since(&self) -> Option<Micros> {
        self.last_task_at.filter(|_| self.is_busy)
    }

    /// Returns the step that stores this row in place of the one that it was made from.
    pub(crate) fn into_advance(self, task_wait: Option<Micros>) -> Advance {
        Advance { seen: self.revision, row: Self { revision: random_id(), ..self }, task_wait }
    }
}

/// An advance does nothing if the revision is not the one that was `seen`, or a transaction has the row locked.
pub(crate) struct Advance {
    pub(crate) seen: i64,
    pub(crate) row: ScheduleRow,
    /// If a task is to be stored, it is due this much later than usual.
    pub(crate) task_wait: Option<Micros>,
}
