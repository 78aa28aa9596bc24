//! Looking at stored tasks, and changing them.

use async_exec_runtime::{Backlog, DeadTask};
use chrono::{DateTime, TimeZone};

use super::Store;
use crate::model::{
    Edit, ErrorKind, MOST_LISTED, Result, StoreError, TaskQuery, TaskRecord, TaskState, check_key,
};
use crate::worker::announce;

pub(super) fn check_name(name: &str) -> Result<()> {
    check_key("the name", name).map_err(StoreError::refused)
}

pub(super) fn check_page(limit: usize) -> Result<()> {
    let why = || {
        StoreError::refused(format_args!("a page of {limit} is over the limit of {MOST_LISTED}"))
    };
    (limit <= MOST_LISTED).then_some(()).ok_or_else(why)
}

impl Store {
    /// The task with this id, unless it has been pruned or deleted.
    ///
    /// # Errors
    ///
    /// The store is Redis, or the database fails.
    pub async fn task(&self, id: i64) -> Result<Option<TaskRecord>, StoreError> {
        let query = TaskQuery { after: id.saturating_sub(1), up_to: id, ..TaskQuery::default() };
        Ok(self.task_driver()?.list(&query).await?.pop())
    }

    /// One page of the stored tasks, by rising id.
    ///
    /// # Errors
    ///
    /// The page is larger than 1,000, the store is Redis, or the database fails.
    pub async fn list_tasks(&self, query: TaskQuery) -> Result<Vec<TaskRecord>, StoreError> {
        check_page(query.limit)?;
        query.name.iter().chain(&query.name_part).try_for_each(|name| check_name(name))?;
        self.task_driver()?.list(&query).await
    }

    /// Counts the durable tasks of every name: exactly up to 100,000 in a state, and from a sample
    /// beyond that.
    ///
    /// # Errors
    ///
    /// The store is Redis, or the database fails.
    pub async fn backlog(&self) -> Result<Backlog, StoreError> {
        self.task_driver()?.backlog().await
    }

    /// Up to `limit` dead tasks, the latest first.
    ///
    /// # Errors
    ///
    /// The store is Redis, or the database fails.
    pub async fn dead_tasks(&self, limit: usize) -> Result<Vec<DeadTask>, StoreError> {
        self.task_driver()?.dead_tasks(limit).await
    }

    /// Cancels a task that waits or runs, and any run that was to follow it. Returns whether there
    /// was one. Its key is free at once. On whichever replica it runs, it is stopped within about two
    /// seconds as by `TaskHandle::cancel`, and is then [`Cancelled`](TaskState::Cancelled).
    ///
    /// # Errors
    ///
    /// The store is Redis, or the database fails.
    pub async fn cancel(&self, id: i64) -> Result<bool, StoreError> {
        self.edit_one(Edit::Cancel(id)).await
    }

    /// The same for the task of this stored name that has this `dedup_key`.
    ///
    /// # Errors
    ///
    /// As for [`cancel`](Self::cancel), or the name or key is one that no task can have.
    pub async fn cancel_by_key(&self, name: &str, key: &str) -> Result<bool, StoreError> {
        check_name(name)?;
        check_key("the key", key).map_err(StoreError::refused)?;
        self.edit_one(Edit::CancelByKey { name, key }).await
    }

    /// Moves the start of a task that waits to `time`, or to now if that is past. Returns whether it
    /// was waiting.
    ///
    /// # Errors
    ///
    /// The store is Redis, or the database fails.
    pub fn reschedule<Z: TimeZone>(
        &self,
        id: i64,
        time: DateTime<Z>,
    ) -> impl Future<Output = Result<bool, StoreError>> + Send + use<'_, Z> {
        let edit = Edit::Reschedule(id, time.timestamp_micros());
        async move { self.edit_one(edit).await.inspect(|_| announce(None)) }
    }

    /// Removes a task and all trace of it. Returns whether there was one.
    ///
    /// # Errors
    ///
    /// The task is running, the store is Redis, or the database fails.
    pub async fn delete(&self, id: i64) -> Result<bool, StoreError> {
        loop {
            if self.edit_one(Edit::Delete(id)).await? {
                return Ok(true);
            }
            match self.task(id).await?.map(|task| task.state) {
                None => return Ok(false),
                Some(TaskState::Running) => {
                    return Err(StoreError::conflict(format_args!(
                        "task {id} is running; cancel it, and delete it once it has stopped"
                    )));
                }
                Some(_) => {}
            }
        }
    }

    /// Makes a dead task ready again, with all its attempts and its `dedup_key`. Returns whether there
    /// was one with this id.
    ///
    /// # Errors
    ///
    /// Another task, which the message names, has its key now. Or the store is Redis, or the
    /// database fails.
    pub async fn retry_dead(&self, id: i64) -> Result<bool, StoreError> {
        match self.edit_one(Edit::RetryDead(&[id])).await {
            Err(error) if error.kind() == ErrorKind::KeyTaken => {}
            done => return done.inspect(|_| announce(None)),
        }
        let Some(TaskRecord { name, dedup_key, .. }) = self.task(id).await? else {
            return Ok(false);
        };
        let twins =
            self.list_tasks(TaskQuery { dedup_key, ..TaskQuery::default().name(name) }).await?;
        let twin = twins
            .first()
            .map_or("a task that has just ended".into(), |twin| format!("task {}", twin.id));
        Err(StoreError::conflict(format_args!(
            "task {id} was not retried, since its `dedup_key` is taken by {twin}"
        )))
    }

    /// Retries every dead task, or those of one stored name, and returns how many. One whose
    /// `dedup_key` is taken stays dead.
    ///
    /// # Errors
    ///
    /// The store is Redis, or the database fails. Some may have been retried by then.
    pub async fn retry_all_dead(&self, name: Option<&str>) -> Result<u64, StoreError> {
        self.edit_all_dead(name, |ids| Edit::RetryDead(ids)).await.inspect(|_| announce(None))
    }

    /// Deletes every dead task, or those of one stored name, and returns how many.
    ///
    /// # Errors
    ///
    /// The store is Redis, or the database fails. Some may have been deleted by then.
    pub async fn delete_all_dead(&self, name: Option<&str>) -> Result<u64, StoreError> {
        self.edit_all_dead(name, |ids| Edit::DeleteDead(ids)).await
    }

    async fn edit_one(&self, edit: Edit<'_>) -> Result<bool> {
        Ok(self.task_driver()?.edit(edit).await? > 0)
    }

    /// By rising id, so that one that dies again meanwhile is not met twice.
    async fn edit_all_dead(&self, name: Option<&str>, edit: fn(&[i64]) -> Edit<'_>) -> Result<u64> {
        name.map_or(Ok(()), check_name)?;
        let (driver, mut after, mut count) = (self.task_driver()?, 0, 0);
        loop {
            let ids = driver.dead_ids(name, after).await?;
            let Some(&last) = ids.last() else { return Ok(count) };
            let mut parts = vec![&ids[..]];
            while let Some(part) = parts.pop() {
                match driver.edit(edit(part)).await {
                    Err(error) if error.kind() == ErrorKind::KeyTaken => {
                        let (first, second) = part.split_at(part.len() / 2);
                        parts.extend([second, first].into_iter().filter(|_| part.len() > 1));
                    }
                    changed => count += changed?,
                }
            }
            after = last;
        }
    }
}
