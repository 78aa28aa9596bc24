//! Storing and controlling schedules.

use std::time::Duration;

use async_exec_core::ZoneRules;
use async_exec_core::agenda::GRACE;
use async_exec_runtime::__private::StoredSchedule;
use async_exec_runtime::Schedule;

use super::control::{check_name, check_page};
use super::{DurableCall, Store};
use crate::model::units::{Micros, date, duration, micros};
use crate::model::{
    Advance, Advanced, ErrorKind, NewTask, Result, ScheduleRecord, ScheduleRow, Start, StoreError,
    TaskTemplate, Timing, new_revision,
};
use crate::worker::announce;

/// Between tries to change a row that others keep changing or locked. They add up to five seconds.
const PAUSES: [u64; 12] = [0, 0, 5, 10, 25, 60, 150, 250, 500, 1000, 1000, 2000];

fn template(task: NewTask) -> Result<TaskTemplate, &'static str> {
    let NewTask { name, payload, start, dedup_key, priority, limit_key, .. } = task;
    match (start, dedup_key) {
        (_, Some(_)) => {
            Err("its call has a `dedup_key`, where the schedule's `overlap` is to decide")
        }
        (Start::At(_), _) => Err("its call has a `run_at`, where the ticks are to decide"),
        (Start::After(delay), _) => Ok(TaskTemplate {
            name: name.to_owned(),
            payload,
            priority,
            limit_key,
            delay: micros(delay),
        }),
    }
}

fn parse(row: &ScheduleRow) -> Option<StoredSchedule> {
    StoredSchedule::parse(&row.text, &ZoneRules::Bundled)
}

/// The next tick of a row that is to have this schedule from `now` on.
fn next_tick(new: &StoredSchedule, old: Option<&ScheduleRow>, now: Duration) -> Option<Duration> {
    let Some(old) = old.filter(|old| parse(old).is_some_and(|old| old.has_the_ticks_of(new)))
    else {
        return new.first_tick(now);
    };
    let planned = duration(old.timing.next_tick?);
    // New rules do not reach back to the ticks that were missed under the old.
    if old.text == new.text() {
        Some(planned)
    } else {
        new.first_to_come(planned, now.saturating_sub(GRACE))
    }
}

fn record((row, task): (ScheduleRow, TaskTemplate)) -> ScheduleRecord {
    ScheduleRecord {
        schedule: parse(&row).map(|stored| stored.schedule().clone()),
        name: row.name,
        task: task.name,
        arguments: task.payload,
        paused: row.timing.is_paused,
        next_tick: row.timing.next_tick.filter(|_| !row.timing.is_paused).map(date),
        last_tick: row.timing.last_tick.map(date),
        last_task: row.last_task.map(|task| task.id),
    }
}

fn contended(name: &str) -> StoreError {
    StoreError::new(
        ErrorKind::LockTimeout,
        format_args!("others keep schedule `{name}` locked, or changing"),
    )
}

async fn pause(millis: u64) {
    if millis > 0 {
        tokio::time::sleep(Duration::from_millis(millis)).await;
    }
}

impl Store {
    /// Keeps a cron or fixed-rate schedule in the database, under a name of up to 255 bytes. Each tick
    /// then stores `call` once, whichever replicas are up. A fixed rate first ticks after its initial
    /// delay, or else after one period.
    ///
    /// It replaces a schedule of that name, and leaves that paused if it was. The ticks move only if
    /// the expression, zone or period has changed, so it is safe to call at every start-up.
    ///
    /// # Errors
    ///
    /// The schedule is of another kind, the call has a `dedup_key` or a `run_at`, or as for
    /// [`DurableCall::enqueue`].
    pub async fn schedule(
        &self,
        name: &str,
        schedule: Schedule,
        call: DurableCall,
    ) -> Result<(), StoreError> {
        check_name(name)?;
        let refuse = |why: &str| {
            StoreError::refused(format_args!("schedule `{name}` was not stored: {why}"))
        };
        if name.is_empty() {
            return Err(refuse("its name is empty"));
        }
        let schedule =
            StoredSchedule::new(schedule, &ZoneRules::Bundled).map_err(|why| refuse(&why))?;
        let (task, text) = (template(call.check()?).map_err(refuse)?, schedule.text());
        for millis in PAUSES {
            pause(millis).await;
            let (now, found) = self.schedule_row(name).await?;
            if found.as_ref().is_some_and(|(row, stored)| row.text == text && *stored == task) {
                return Ok(());
            }
            let old = found.map(|(row, _)| row);
            let timing = old.as_ref().map(|old| old.timing).unwrap_or_default();
            let row = ScheduleRow {
                name: name.to_owned(),
                revision: new_revision(),
                text: text.clone(),
                timing: timing
                    .with_next_tick(next_tick(&schedule, old.as_ref(), duration(now)).map(micros)),
                last_task: old.as_ref().and_then(|old| old.last_task),
                as_given: Some(schedule.clone()),
            };
            if self.task_driver()?.put_schedule(&row, &task, old.map(|old| old.revision)).await? {
                return Ok(());
            }
        }
        Err(contended(name))
    }

    /// Removes a stored schedule, and none of the tasks that it has stored. Returns whether there was one.
    ///
    /// # Errors
    ///
    /// The name is one that no schedule can have, the store is Redis, or the database fails.
    pub async fn unschedule(&self, name: &str) -> Result<bool, StoreError> {
        check_name(name)?;
        self.migrated_driver("a stored schedule").await?.remove_schedule(name).await
    }

    /// The stored schedule with this name.
    ///
    /// # Errors
    ///
    /// As for [`unschedule`](Self::unschedule).
    pub async fn stored_schedule(&self, name: &str) -> Result<Option<ScheduleRecord>, StoreError> {
        Ok(self.schedule_row(name).await?.1.map(record))
    }

    /// Up to `limit` stored schedules whose names sort after `after`, bytewise. Give it the last name
    /// of one page to get the next.
    ///
    /// # Errors
    ///
    /// The page is larger than 1,000, or as for [`unschedule`](Self::unschedule).
    pub async fn list_schedules(
        &self,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<ScheduleRecord>, StoreError> {
        after.map_or(Ok(()), check_name)?;
        // No name has a lower character.
        self.schedules_from(&after.map(|after| format!("{after}\u{1}")).unwrap_or_default(), limit)
            .await
    }

    pub(crate) async fn schedules_from(
        &self,
        from: &str,
        limit: usize,
    ) -> Result<Vec<ScheduleRecord>> {
        check_page(limit)?;
        let (_, found) =
            self.migrated_driver("a stored schedule").await?.schedules(from, limit).await?;
        Ok(found.into_iter().map(record).collect())
    }

    /// Skips its ticks until it is resumed, and any that it still owes. Returns whether there is such a schedule.
    ///
    /// # Errors
    ///
    /// As for [`unschedule`](Self::unschedule).
    pub async fn pause_schedule(&self, name: &str) -> Result<bool, StoreError> {
        let paused = |row: &ScheduleRow, _| {
            Ok(row.advance(Timing { is_paused: true, due_at: None, ..row.timing }, None))
        };
        Ok(self.advance_schedule(name, paused).await? != Advanced::No)
    }

    /// Goes on with its next tick. Returns whether there is such a schedule.
    ///
    /// # Errors
    ///
    /// As for [`unschedule`](Self::unschedule).
    pub async fn resume_schedule(&self, name: &str) -> Result<bool, StoreError> {
        let resumed = |row: &ScheduleRow, now| {
            let mut next_tick = row.timing.next_tick;
            if let Some((schedule, tick)) =
                parse(row).zip(next_tick).filter(|_| row.timing.is_paused)
            {
                next_tick = schedule.first_to_come(duration(tick), duration(now)).map(micros);
            }
            Ok(row
                .advance(Timing { is_paused: false, ..row.timing }.with_next_tick(next_tick), None))
        };
        Ok(self.advance_schedule(name, resumed).await? != Advanced::No)
    }

    /// Stores its task now, even while it is paused, and leaves its ticks alone. Returns the task's
    /// id, or `None` if there is no such schedule.
    ///
    /// # Errors
    ///
    /// Its last task has not ended and its `overlap` is not `Allow`, or as for
    /// [`unschedule`](Self::unschedule).
    pub async fn run_schedule(&self, name: &str) -> Result<Option<i64>, StoreError> {
        let run = |row: &ScheduleRow, _| match row.unfinished_task() {
            Some(task) if !parse(row).is_some_and(|stored| stored.allows_overlap()) => {
                Err(StoreError::conflict(format_args!(
                    "task {} of schedule `{name}` has not ended yet",
                    task.id
                )))
            }
            _ => Ok(row.advance(row.timing, Some(0))),
        };
        let Advanced::Yes { last_task } = self.advance_schedule(name, run).await? else {
            return Ok(None);
        };
        announce(None);
        Ok(last_task)
    }

    async fn schedule_row(
        &self,
        name: &str,
    ) -> Result<(Micros, Option<(ScheduleRow, TaskTemplate)>)> {
        check_name(name)?;
        let (now, mut found) =
            self.migrated_driver("a stored schedule").await?.schedules(name, 1).await?;
        Ok((now, found.pop().filter(|(row, _)| row.name == name)))
    }

    /// `Advanced::No` if there is no such schedule.
    async fn advance_schedule(
        &self,
        name: &str,
        change: impl Fn(&ScheduleRow, Micros) -> Result<Advance>,
    ) -> Result<Advanced> {
        for millis in PAUSES {
            pause(millis).await;
            let (now, Some((row, _))) = self.schedule_row(name).await? else {
                return Ok(Advanced::No);
            };
            if let [made @ Advanced::Yes { .. }] =
                self.task_driver()?.advance(&[change(&row, now)?]).await?[..]
            {
                return Ok(made);
            }
        }
        Err(contended(name))
    }
}
