//! Storing and controlling schedules.

use std::time::Duration;

use async_exec_core::ZoneRules;
use async_exec_core::agenda::GRACE;
use async_exec_runtime::__private::StoredSchedule;
use async_exec_runtime::Schedule;
use tokio::time::sleep;

use super::control::{check_name, check_page};
use super::{DurableCall, Store};
use crate::backend::{self, Purpose};
use crate::model::units::{Micros, date, duration, micros, random_id};
use crate::model::{Advance, NewTask, Result, ScheduleRecord, ScheduleRow, StoreError};
use crate::worker::announce;

/// These constants say how often to try a row that others keep changing or locked, and the pause
/// between two tries. Together they outlast the locks of a frozen replica.
const TRIES: u32 = 160;
const PAUSE: Duration = Duration::from_millis(50);

fn parse(row: &ScheduleRow) -> Option<StoredSchedule> {
    StoredSchedule::parse(&row.schedule, &ZoneRules::Bundled)
}

/// Returns the next tick of a row that is to have this schedule from `now` on.
fn next_tick(new: &StoredSchedule, old: Option<&ScheduleRow>, now: Duration) -> Option<Duration> {
    let Some(old) = old.filter(|old| parse(old).is_some_and(|old| old.has_the_ticks_of(new)))
    else {
        return new.first_tick(now);
    };
    let planned = duration(old.next_tick?);
    // New rules do not reach back to the ticks that were missed under the old.
    if old.schedule == new.text() {
        Some(planned)
    } else {
        new.first_to_come(planned, now.saturating_sub(GRACE))
    }
}

fn record((row, task): (ScheduleRow, NewTask)) -> ScheduleRecord {
    ScheduleRecord {
        schedule: parse(&row).map(|stored| stored.schedule().clone()),
        skips: row.skips().into_iter().filter(|(_, count)| *count > 0).collect(),
        name: row.name,
        task: task.name.into(),
        arguments: task.payload,
        paused: row.is_paused,
        next_tick: row.next_tick.filter(|_| !row.is_paused).map(date),
        last_tick: row.last_tick.map(date),
        last_task: row.last_task,
    }
}

fn contended(name: &str) -> StoreError {
    StoreError::locked(format_args!("others keep schedule `{name}` locked, or changing"))
}

impl Store {
    /// Keeps a cron or fixed-rate schedule in the database, under a name of up to 255 bytes. Each tick
    /// then stores `call` once, whichever replicas are up. A fixed rate first ticks after its initial
    /// delay, or else after one period.
    ///
    /// This method replaces a schedule of that name, and leaves that paused if it was. The ticks move only if the
    /// expression, zone or period has changed, so it is safe to call at every start-up.
    ///
    /// ```
    /// # use async_exec_runtime::Schedule;
    /// # #[async_exec_store::durable_task] async fn mail(_order: u64) {}
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// store.schedule("acme", Schedule::cron("0 0 6 1 * *")?, mail(7)).await?;
    /// assert!(store.stored_schedule("acme").await?.is_some());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The schedule is of another kind, the call has a `dedup_key` or a `run_at`, or the call fails
    /// as in [`DurableCall::enqueue`].
    pub async fn schedule<T>(
        &self,
        name: &str,
        schedule: Schedule,
        mut call: DurableCall<T>,
    ) -> Result<(), StoreError> {
        check_name(name)?;
        // The trace would grow for as long as the schedule lives.
        call.context.forget_trace();
        let refuse = |why: &str| {
            StoreError::refused(format_args!("schedule `{name}` was not stored: {why}"))
        };
        if name.is_empty() {
            return Err(refuse("its name is empty"));
        }
        let schedule =
            StoredSchedule::new(schedule, &ZoneRules::Bundled).map_err(|why| refuse(&why))?;
        let (task, text) = (call.check()?, schedule.text());
        if task.dedup_key.is_some() {
            return Err(refuse(
                "its call has a `dedup_key`, where the schedule's `overlap` is to decide",
            ));
        }
        if task.run_at.is_some() {
            return Err(refuse("its call has a `run_at`, where the ticks are to decide"));
        }
        for _ in 0..TRIES {
            let (now, found) = self.schedule_row(name).await?;
            if found.as_ref().is_some_and(|(row, stored)| row.schedule == text && *stored == task) {
                return Ok(());
            }
            let old = found.map(|(row, _)| row);
            let seen = old.as_ref().map(|old| old.revision);
            let next_tick = next_tick(&schedule, old.as_ref(), duration(now)).map(micros);
            let row = ScheduleRow {
                name: name.to_owned(),
                revision: random_id(),
                schedule: text.clone(),
                ..old.unwrap_or_default()
            };
            let mut session = self.backend.tasks(Purpose::Control).await?;
            if session.put_schedule(&row.with_next_tick(next_tick), &task, seen, &schedule).await? {
                return session.commit().await;
            }
            drop(session);
            sleep(PAUSE).await;
        }
        Err(contended(name))
    }

    /// Removes a stored schedule, and none of the tasks that it has stored. Returns whether there was one.
    ///
    /// ```
    /// # use async_exec_runtime::Schedule;
    /// # #[async_exec_store::durable_task] async fn mail(_order: u64) {}
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// # store.schedule("acme", Schedule::cron("@daily")?, mail(1)).await?;
    /// assert!(store.unschedule("acme").await?);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The name is one that no schedule can have, the store is Redis, or the database fails.
    pub async fn unschedule(&self, name: &str) -> Result<bool, StoreError> {
        check_name(name)?;
        let mut session = self.backend.tasks(Purpose::Control).await?;
        let was_there = session.remove_schedule(name).await?;
        session.commit().await.map(|()| was_there)
    }

    /// Returns the stored schedule with this name.
    ///
    /// ```
    /// # use async_exec_runtime::Schedule;
    /// # #[async_exec_store::durable_task] async fn mail(_order: u64) {}
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// # store.schedule("acme", Schedule::cron("@daily")?, mail(1)).await?;
    /// assert_eq!(store.stored_schedule("acme").await?.unwrap().task, "mail");
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Fails as [`unschedule`](Self::unschedule) does.
    pub async fn stored_schedule(&self, name: &str) -> Result<Option<ScheduleRecord>, StoreError> {
        Ok(self.schedule_row(name).await?.1.map(record))
    }

    /// Returns up to `limit` stored schedules whose names sort after `after`, bytewise. Give it the
    /// last name of one page to get the next.
    ///
    /// ```
    /// # use async_exec_runtime::Schedule;
    /// # #[async_exec_store::durable_task] async fn mail(_order: u64) {}
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// # store.schedule("acme", Schedule::cron("@daily")?, mail(1)).await?;
    /// let page = store.list_schedules(None, 100).await?;
    /// assert!(store.list_schedules(Some(&page[0].name), 100).await?.is_empty());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Fails as [`unschedule`](Self::unschedule) does, or if the page is larger than 1,000.
    pub async fn list_schedules(
        &self,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<ScheduleRecord>, StoreError> {
        self.find_schedules("", after, limit).await
    }

    /// Returns a page of the stored schedules whose names hold `part` in any letter case, and sort after `after`.
    ///
    /// ```
    /// # use async_exec_runtime::Schedule;
    /// # #[async_exec_store::durable_task] async fn mail(_order: u64) {}
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// # store.schedule("acme", Schedule::cron("@daily")?, mail(1)).await?;
    /// assert_eq!(store.find_schedules("CM", None, 100).await?[0].name, "acme");
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Fails as [`list_schedules`](Self::list_schedules) does.
    pub async fn find_schedules(
        &self,
        part: &str,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<ScheduleRecord>, StoreError> {
        after.into_iter().chain([part]).try_for_each(check_name)?;
        check_page(limit)?;
        // No name has a lower character.
        let from = after.map(|after| format!("{after}\u{1}")).unwrap_or_default();
        let found = self.inspect().await?.find_schedules(part, &from, limit).await?;
        Ok(found.into_iter().map(record).collect())
    }

    /// Returns the stored schedule that has waited longest for a replica to tick it, and for how long.
    ///
    /// ```
    /// # use async_exec_runtime::Schedule;
    /// # #[async_exec_store::durable_task] async fn mail(_order: u64) {}
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// # store.schedule("acme", Schedule::cron("@daily")?, mail(1)).await?;
    /// if let Some((name, wait)) = store.overdue_schedule().await? {
    ///     println!("`{name}` has been due for {wait:?}");
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The store is Redis, or the database fails.
    pub async fn overdue_schedule(&self) -> Result<Option<(String, Duration)>, StoreError> {
        let mut session = self.inspect().await?;
        let (first, now) = (session.due_schedules((-1, ""), 1).await?.pop(), session.now().await?);
        Ok(first.and_then(|row| Some((row.name, duration(now - row.due_at?)))))
    }

    /// Skips a schedule's ticks, and any it still owes, until it is resumed. Returns whether the schedule exists.
    ///
    /// ```
    /// # use async_exec_runtime::Schedule;
    /// # #[async_exec_store::durable_task] async fn mail(_order: u64) {}
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// # store.schedule("acme", Schedule::cron("@daily")?, mail(1)).await?;
    /// store.pause_schedule("acme").await?;
    /// assert!(store.stored_schedule("acme").await?.unwrap().paused);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Fails as [`unschedule`](Self::unschedule) does.
    pub async fn pause_schedule(&self, name: &str) -> Result<bool, StoreError> {
        let paused =
            |row, _| Ok(ScheduleRow { is_paused: true, due_at: None, ..row }.into_advance(None));
        Ok(self.advance_schedule(name, paused).await?.is_some())
    }

    /// Resumes a schedule from its next tick. Returns whether there is such a schedule.
    ///
    /// ```
    /// # use async_exec_runtime::Schedule;
    /// # #[async_exec_store::durable_task] async fn mail(_order: u64) {}
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// # store.schedule("acme", Schedule::cron("@daily")?, mail(1)).await?;
    /// store.pause_schedule("acme").await?;
    /// assert!(store.resume_schedule("acme").await?);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Fails as [`unschedule`](Self::unschedule) does.
    pub async fn resume_schedule(&self, name: &str) -> Result<bool, StoreError> {
        let resumed = |row: ScheduleRow, now| {
            let next_tick = match parse(&row).zip(row.next_tick).filter(|_| row.is_paused) {
                Some((schedule, tick)) => {
                    schedule.first_to_come(duration(tick), duration(now)).map(micros)
                }
                None => row.next_tick,
            };
            Ok(ScheduleRow { is_paused: false, ..row }.with_next_tick(next_tick).into_advance(None))
        };
        Ok(self.advance_schedule(name, resumed).await?.is_some())
    }

    /// Stores a schedule's task now, even while the schedule is paused, and leaves its ticks alone.
    /// Returns the task's id, or `None` if there is no such schedule.
    ///
    /// ```
    /// # use async_exec_runtime::Schedule;
    /// # #[async_exec_store::durable_task] async fn mail(_order: u64) {}
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// # store.schedule("acme", Schedule::cron("@daily")?, mail(1)).await?;
    /// let id = store.run_schedule("acme").await?.unwrap();
    /// assert_eq!(store.task(id).await?.unwrap().name, "mail");
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Fails as [`unschedule`](Self::unschedule) does, or if the schedule's last task has not ended
    /// and its `overlap` is not `Allow`.
    pub async fn run_schedule(&self, name: &str) -> Result<Option<i64>, StoreError> {
        let run = |row: ScheduleRow, _| match row.last_task {
            Some(id)
                if row.is_busy && !parse(&row).is_some_and(|stored| stored.allows_overlap()) =>
            {
                Err(StoreError::conflict(format_args!(
                    "task {id} of schedule `{name}` has not ended yet"
                )))
            }
            _ => Ok(row.into_advance(Some(0))),
        };
        let advanced = self.advance_schedule(name, run).await?;
        announce(None);
        Ok(advanced.and_then(|row| row.last_task))
    }

    async fn schedule_row(&self, name: &str) -> Result<(Micros, Option<(ScheduleRow, NewTask)>)> {
        check_name(name)?;
        let mut session = self.inspect().await?;
        let found = session.schedules(name, 1).await?.pop();
        Ok((session.now().await?, found.filter(|(row, _)| row.name == name)))
    }

    /// Returns the new row, or `None` if there is no such schedule.
    async fn advance_schedule(
        &self,
        name: &str,
        change: impl Fn(ScheduleRow, Micros) -> Result<Advance>,
    ) -> Result<Option<ScheduleRow>> {
        check_name(name)?;
        for _ in 0..TRIES {
            // The decision is made with the row locked, or tickers that are catching up would always come between.
            let mut session = self.backend.tasks(Purpose::Control).await?;
            if let Some((row, _)) = session.lock_schedules(&[name]).await?.pop() {
                let advance = change(row, session.now().await?)?;
                return Ok(backend::advance(&mut *session, &[advance]).await?.pop());
            }
            if session.schedules(name, 1).await?.pop().is_none_or(|(row, _)| row.name != name) {
                return Ok(None);
            }
            drop(session);
            sleep(PAUSE).await;
        }
        Err(contended(name))
    }
}
