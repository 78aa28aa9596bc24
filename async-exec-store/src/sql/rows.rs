//! Rows as structs. Each field is read from the column of its name.

use async_exec_runtime::DeadTask;
use async_exec_runtime::spi::Heartbeat;

use crate::model::keys::as_written;
use crate::model::units::{Micros, date, duration};
use crate::model::{
    ActivityRow, ChildCount, ChildOutcome, ChildRow, Claimed, EndedRow, FailedAttempt, Held,
    KeyRow, Lock, NewTask, Progress, QueuedTask, Receipt, Replica, Result, ScheduleRow, SignalRow,
    Starts, StepKind, StepRow, StepState, StoreError, StoredRun, TaskRecord, TaskRow, TaskState,
    TaskStatus, Upkeep, WaitsFor, trace_id,
};

pub(crate) trait Row: Sized {
    fn int(&self, column: &str) -> sqlx::Result<Option<i64>>;
    fn flag(&self, column: &str) -> sqlx::Result<bool>;
    fn text(&self, column: &str) -> sqlx::Result<Option<String>>;

    fn get<T: Cell>(&self, column: &str) -> Result<T> {
        T::read(self, column)?
            .ok_or_else(|| StoreError::bad_reply(format_args!("a bad `{column}`")))
    }
}

pub(crate) trait Cell: Sized {
    /// Returns `None` if the column is null, or holds something that this type cannot.
    fn read(row: &impl Row, column: &str) -> Result<Option<Self>>;
}

macro_rules! cells {
    ($($type:ty: |$row:ident, $column:ident| $read:expr;)*) => {
        $(impl Cell for $type {
            fn read($row: &impl Row, $column: &str) -> Result<Option<Self>> {
                Ok($read)
            }
        })*
    };
}

fn variant<T: serde::de::DeserializeOwned>(name: String) -> Option<T> {
    serde_json::from_value(name.into()).ok()
}

cells! {
    i64: |row, column| row.int(column)?;
    u32: |row, column| row.int(column)?.and_then(|int| int.try_into().ok());
    usize: |row, column| row.int(column)?.and_then(|int| int.try_into().ok());
    bool: |row, column| Some(row.flag(column)?);
    String: |row, column| row.text(column)?;
    WaitsFor: |row, column| row.text(column)?.and_then(variant);
    TaskStatus: |row, column| row.text(column)?.and_then(variant);
    Receipt: |row, column| row.text(column)?.and_then(variant);
    StepKind: |row, column| row.text(column)?.and_then(variant);
    StepState: |row, column| row.text(column)?.and_then(variant);
    ChildOutcome: |row, column| row.text(column)?.and_then(variant);
    TaskState: |row, column| row.text(column)?.and_then(|text| {
        let all = [Self::Ready, Self::Running, Self::Waiting, Self::Done, Self::Dead, Self::Cancelled];
        all.into_iter().find(|state| state.stored() == text)
    });
}

impl<T: Cell> Cell for Option<T> {
    fn read(row: &impl Row, column: &str) -> Result<Option<Self>> {
        T::read(row, column).map(Some)
    }
}

pub(crate) trait FromRow: Sized {
    fn from_row(row: &impl Row) -> Result<Self>;
}

macro_rules! by_name {
    ($($type:ty { $($field:ident),+ })*) => {
        $(impl $crate::sql::rows::FromRow for $type {
            fn from_row(row: &impl $crate::sql::rows::Row) -> $crate::model::Result<Self> {
                Ok(Self { $($field: row.get(stringify!($field))?),+ })
            }
        })*
    };
}
pub(super) use by_name;

/// The columns of the structs that all three databases read whole from one table.
pub(super) const CLAIMED: &str = "id, payload, priority, limit_key, dedup_key, due_at, attempts, crashes, misfits, stored_at, has_steps, context";
pub(super) const HELD: &str =
    "id, claim_token, lease_until, is_cancel_requested AND NOT is_pinned AS must_stop";
pub(super) const ENDED_ROW: &str = "id, name, state, dedup_key, parent_id, has_steps";
pub(super) const TASK_ROW: &str = "id, name, dedup_key, limit_key, waits_for, due_at, claim_token, lease_until, \
    is_prefetched, needs_slot, is_cancel_requested, attempts, failures, crashes, misfits, awaits, \
    parent_id, has_steps, has_undo, is_pinned, is_suspended, children, signals, wakes_on, wakes_step, fate, \
    on_dead, progress_done, progress_total, replica";
/// These columns are read from `async_exec_schedule AS s`.
pub(super) const SCHEDULE_ROW: &str = "s.name, revision, schedule, is_paused, s.due_at, next_tick, last_tick, \
    last_task, last_task_at, overlapped, missed, octet_length(payload) AS size, \
    (SELECT id FROM async_exec_task WHERE id = last_task) IS NOT NULL AS is_busy";
pub(super) const SCHEDULED_CALL: &str =
    "task_name, payload, priority, limit_key, search_key, context, delay";

/// Returns the condition for a task of which nothing but its own row has to change when it succeeds.
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub(super) fn is_plain(is_kept: bool) -> String {
    format!(
        "dedup_key IS NULL AND failures = 0 AND parent_id IS NULL AND signals = 0 AND progress_done IS NULL
         AND ({is_kept} OR NOT has_steps)"
    )
}

by_name! {
    Claimed { id, payload, priority, limit_key, dedup_key, due_at, attempts, crashes, misfits, stored_at, has_steps, context }
    Held { id, claim_token, lease_until, must_stop }
    TaskRow {
        id, name, dedup_key, limit_key, waits_for, due_at, claim_token, lease_until, is_prefetched,
        needs_slot, is_cancel_requested, attempts, failures, crashes, misfits, awaits, parent_id,
        has_steps, has_undo, is_pinned, is_suspended, children, signals, wakes_on, wakes_step, fate,
        on_dead, progress_done, progress_total, replica
    }
    ActivityRow { since, name, done, failed, longest_wait }
    ChildCount { step, undo_id, status, count }
    StepRow { task_id, number, name, kind, state, value, undo_call, wake_at, stored_at }
    ChildRow { task_id, child_id, step, place, digest, is_undo, outcome, value, error }
    SignalRow { number, value, sent_at }
    ScheduleRow {
        name, revision, schedule, is_paused, due_at, next_tick, last_tick, last_task, last_task_at, overlapped, missed, size, is_busy
    }
    QueuedTask { id, name, limit_key, priority, due_at, size, needs_slot, crashes }
    EndedRow { id, name, state, dedup_key, parent_id, has_steps }
    KeyRow { name, dedup_key, task_id, next_id, is_stopping }
    Upkeep { lease_until, ended_at, died_at, kept_until, is_any_unwinding }
    Starts { limit_key, count, free_at }
    Progress { id, state, value, has_value, value_error, error }
    Lock { now, holder, held_until, revision, finished_at, common_ticks, jobs }
    StoredRun { lock_name, token, tick, replica, started_at, ended_at, outcome, error }
}

impl FromRow for (ScheduleRow, NewTask) {
    fn from_row(row: &impl Row) -> Result<Self> {
        let call = NewTask {
            name: row.get::<String>("task_name")?.into(),
            payload: row.get("payload")?,
            priority: row.get("priority")?,
            limit_key: row.get("limit_key")?,
            search_key: row.get("search_key")?,
            context: row.get("context")?,
            delay: row.get("delay")?,
            ..NewTask::default()
        };
        Ok((ScheduleRow::from_row(row)?, call))
    }
}

/// Reads a name with a time.
impl<T: Cell> FromRow for (String, T) {
    fn from_row(row: &impl Row) -> Result<Self> {
        Ok((row.get("name")?, row.get("time")?))
    }
}

impl FromRow for Heartbeat {
    fn from_row(row: &impl Row) -> Result<Self> {
        let (seen_at, alive_until) =
            (duration(row.get("seen_at")?), duration(row.get("alive_until")?));
        Ok(Self { replica: row.get("id")?, seen_at, alive_until })
    }
}

/// A replica that has not described itself is `None`.
impl FromRow for Option<Replica> {
    fn from_row(row: &impl Row) -> Result<Self> {
        let about: Option<String> = row.get("about")?;
        Ok(Replica::new(&about.unwrap_or_default(), row.get("heard_at")?))
    }
}

impl FromRow for DeadTask {
    fn from_row(row: &impl Row) -> Result<Self> {
        let mut task = Self::default();
        task.id = row.get("id")?;
        task.name = row.get("name")?;
        task.attempts = row.get("attempts")?;
        task.error = row.get::<Option<String>>("error")?.unwrap_or_default();
        task.died = date(row.get("ended_at")?);
        Ok(task)
    }
}

/// Reads a failed attempt with the id of its task.
impl FromRow for (i64, FailedAttempt) {
    fn from_row(row: &impl Row) -> Result<Self> {
        let failure = FailedAttempt {
            attempt: row.get("attempt")?,
            at: date(row.get("failed_at")?),
            error: row.get("error")?,
            replica: row.get("replica")?,
        };
        Ok((row.get("task_id")?, failure))
    }
}

/// A task's failures are read apart. `time` is when it is due, or when it ended.
impl FromRow for TaskRecord {
    fn from_row(row: &impl Row) -> Result<Self> {
        let (state, time): (TaskState, Option<Micros>) = (row.get("state")?, row.get("time")?);
        let [done, total]: [Option<i64>; 2] =
            [row.get("progress_done")?, row.get("progress_total")?];
        let arguments: String = row.get("payload")?;
        let search_key: Option<String> = row.get("search_key")?;
        Ok(Self {
            id: row.get("id")?,
            name: row.get("name")?,
            state,
            status: row.get("status")?,
            search_key: search_key.map(|key| as_written(key, &arguments)),
            arguments,
            replica: row.get("replica")?,
            awaited_signal: row.get("wakes_on")?,
            trace_id: trace_id(row.get::<Option<String>>("context")?.as_deref()),
            attempts: row.get("attempts")?,
            crashes: row.get("crashes")?,
            error: None,
            failures: Vec::new(),
            dedup_key: row.get("dedup_key")?,
            stored_at: row.get::<Option<Micros>>("stored_at")?.map(date),
            due_at: time
                .filter(|_| matches!(state, TaskState::Ready | TaskState::Waiting))
                .map(date),
            started_at: row.get::<Option<Micros>>("started_at")?.map(date),
            ended_at: time.filter(|_| state.has_ended()).map(date),
            parent: row.get("parent_id")?,
            has_steps: row.get("has_steps")?,
            progress: done
                .zip(total)
                .map(|(done, total)| (done.unsigned_abs(), total.unsigned_abs())),
        })
    }
}
