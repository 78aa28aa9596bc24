//! Looking at stored tasks, and changing them.

use std::collections::BTreeMap;
use std::time::Duration;

use async_exec_runtime::{Backlog, DeadTask};
use chrono::{DateTime, TimeZone};
use tokio::time::{Instant, sleep};

use super::Store;
use crate::backend::{self, Edit, Edited};
use crate::model::keys::check_key;
use crate::model::units::duration;
use crate::model::{
    BATCH, Cancellation, ErrorKind, KeyRow, MOST_LISTED, Poll, Result, StepRecord, StoreError,
    TaskQuery, TaskQueue, TaskRecord,
};
use crate::worker::announce;

/// For how long an edit is tried again while another transaction has its task locked.
const LONGEST_LOCK_WAIT: Duration = Duration::from_secs(2);
const LOCKED_PAUSE: Duration = Duration::from_millis(10);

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
        let query = TaskQuery::default().after(id.saturating_sub(1)).before(id.saturating_add(1));
        Ok(self.list_tasks(query).await?.pop())
    }

    /// The steps that a task has stored, in order. They stay until it is pruned or deleted.
    ///
    /// # Errors
    ///
    /// The store is Redis, or the database fails.
    pub async fn steps(&self, id: i64) -> Result<Vec<StepRecord>, StoreError> {
        Ok(self.inspect().await?.steps(id).await?.into_iter().map(StepRecord::new).collect())
    }

    /// One page of the stored tasks, by rising id.
    ///
    /// # Errors
    ///
    /// The page is larger than 1,000, the store is Redis, or the database fails.
    pub async fn list_tasks(&self, query: TaskQuery) -> Result<Vec<TaskRecord>, StoreError> {
        check_page(query.limit)?;
        query.name.iter().chain(&query.name_part).try_for_each(|name| check_name(name))?;
        self.inspect().await?.list(&query).await
    }

    /// Counts the durable tasks of every name: exactly up to 100,000 in a state, and from a sample
    /// beyond that.
    ///
    /// # Errors
    ///
    /// The store is Redis, or the database fails.
    pub async fn backlog(&self) -> Result<Backlog, StoreError> {
        let mut backlog = self.inspect().await?.counts().await?;
        let waits = self.queues().await?.into_values().filter_map(|queue| queue.longest_wait);
        backlog.oldest_ready = waits.max().unwrap_or_default();
        Ok(backlog)
    }

    /// The stored names that are paused, or have a task that waits for a worker or for its time.
    ///
    /// # Errors
    ///
    /// The store is Redis, or the database fails.
    pub async fn queues(&self) -> Result<BTreeMap<String, TaskQueue>, StoreError> {
        let mut session = self.inspect().await?;
        let Poll { now, heads, delayed: mut due_times, paused } =
            session.poll(&Poll::default()).await?;
        for head in heads {
            // The first of those with a priority need not be the oldest.
            let earliest = if head.priority.is_some() {
                session.earliest_due(&head.queue()).await?
            } else {
                None
            };
            due_times.push((head.name, earliest.unwrap_or(head.due_at)));
        }
        let mut queues = BTreeMap::<_, TaskQueue>::new();
        for (name, due_at) in due_times {
            let wait = &mut queues.entry(name).or_default().longest_wait;
            *wait = (*wait).max((due_at <= now).then(|| duration(now.saturating_sub(due_at))));
        }
        for name in paused {
            queues.entry(name).or_default().is_paused = true;
        }
        Ok(queues)
    }

    /// Up to `limit` dead tasks, the latest first.
    ///
    /// # Errors
    ///
    /// The store is Redis, or the database fails.
    pub async fn dead_tasks(&self, limit: usize) -> Result<Vec<DeadTask>, StoreError> {
        self.inspect().await?.dead_tasks(limit).await
    }

    /// Cancels a task that waits or runs, and any run that was to follow it. On whichever replica it
    /// runs, it is stopped within about two seconds as by `TaskHandle::cancel`. It keeps its key until it
    /// has stopped. Its children are cancelled too, and then its steps are undone.
    ///
    /// # Errors
    ///
    /// The store is Redis, or the database fails.
    pub async fn cancel(&self, id: i64) -> Result<Cancellation, StoreError> {
        Ok(match self.edited(id, Edit::Cancel).await? {
            Edited::Changed => Cancellation::Cancelled,
            Edited::Stopping => Cancellation::Requested,
            Edited::Unwinding => {
                // Workers do this too, and go on if it fails. Here it stops the children at once.
                let retention = |name: &str| self.retentions.of(name);
                drop(backend::unwind(&*self.backend, &[id], &retention).await);
                announce(None);
                Cancellation::Requested
            }
            _ => Cancellation::NotFound,
        })
    }

    /// The same for the task of this stored name that has this `dedup_key`.
    ///
    /// # Errors
    ///
    /// As for [`cancel`](Self::cancel), or the name or key is one that no task can have.
    pub async fn cancel_by_key(&self, name: &str, key: &str) -> Result<Cancellation, StoreError> {
        check_name(name)?;
        check_key("the key", key).map_err(StoreError::refused)?;
        let wanted = Vec::from_iter(KeyRow::held_by(0, name, Some(key)));
        let mut tried = None;
        // The key may pass to a follower meanwhile.
        loop {
            let holder = self.inspect().await?.key_rows(&wanted, false).await?.pop();
            let Some(key) = holder.filter(|key| tried != Some((key.task_id, key.next_id))) else {
                return Ok(Cancellation::NotFound);
            };
            tried = Some((key.task_id, key.next_id));
            // One that is stopping already may have gained a follower since.
            let follower = key.next_id.filter(|_| key.is_stopping);
            match (self.cancel(follower.unwrap_or(key.task_id)).await?, follower) {
                (Cancellation::NotFound, _) => {}
                (Cancellation::Cancelled, Some(_)) => {
                    let holder = self.cancel(key.task_id).await?;
                    return Ok(if holder == Cancellation::Requested {
                        holder
                    } else {
                        Cancellation::Cancelled
                    });
                }
                (done, _) => return Ok(done),
            }
        }
    }

    /// Moves the start of a task that is ready to `time`, or to now if that is past. Returns whether it
    /// was ready, which one that sleeps in a step is not.
    ///
    /// # Errors
    ///
    /// The store is Redis, or the database fails.
    pub fn reschedule<Z: TimeZone>(
        &self,
        id: i64,
        time: DateTime<Z>,
    ) -> impl Future<Output = Result<bool, StoreError>> + Send + use<'_, Z> {
        self.edit(id, Edit::Reschedule(time.timestamp_micros()))
    }

    /// Removes a task and all trace of it. A run that was to follow it takes its place. Returns whether there was one.
    ///
    /// # Errors
    ///
    /// The task is running, or has children or steps to undo. Or the store is Redis, or the database fails.
    pub async fn delete(&self, id: i64) -> Result<bool, StoreError> {
        self.edit(id, Edit::Delete).await
    }

    /// Makes a dead task ready again, with all its attempts and its `dedup_key`. Returns whether there
    /// was one with this id. It goes on after its last step, or starts afresh if steps were undone.
    ///
    /// # Errors
    ///
    /// Another task, which the message names, has its key now, or is its parent and has not
    /// succeeded. Or the store is Redis, or the database fails.
    pub async fn retry_dead(&self, id: i64) -> Result<bool, StoreError> {
        self.edit(id, Edit::RetryDead).await
    }

    /// Retries every dead task, or those of one stored name, and returns how many. One that
    /// [`retry_dead`](Self::retry_dead) would refuse stays dead.
    ///
    /// # Errors
    ///
    /// The store is Redis, or the database fails. Some may have been retried by then.
    pub async fn retry_all_dead(&self, name: Option<&str>) -> Result<u64, StoreError> {
        self.edit_all_dead(name, Edit::RetryDead).await
    }

    /// Deletes every dead task, or those of one stored name, and returns how many.
    ///
    /// # Errors
    ///
    /// The store is Redis, or the database fails. Some may have been deleted by then.
    pub async fn delete_all_dead(&self, name: Option<&str>) -> Result<u64, StoreError> {
        self.edit_all_dead(name, Edit::DeleteDead).await
    }

    /// Returns whether it has changed the task.
    async fn edit(&self, id: i64, edit: Edit) -> Result<bool> {
        Ok(self.edited(id, edit).await? == Edited::Changed)
    }

    async fn edited(&self, id: i64, edit: Edit) -> Result<Edited> {
        let began = Instant::now();
        loop {
            // An edit is not safe to repeat, so whoever sends a batch of them must not be dropped.
            let store = self.clone();
            let asked = tokio::spawn(async move {
                store.edits.ask((id, edit), |edits| store.apply_edits(edits)).await
            });
            let why = match asked
                .await
                .map_err(|error| StoreError::bad_reply(error).at_commit())??
            {
                done @ (Edited::Changed
                | Edited::Stopping
                | Edited::Unwinding
                | Edited::NotFound) => return Ok(done),
                Edited::Locked if began.elapsed() < LONGEST_LOCK_WAIT => {
                    sleep((began.elapsed() / 4).clamp(LOCKED_PAUSE, LOCKED_PAUSE * 3)).await;
                    continue;
                }
                Edited::Locked => {
                    return Err(StoreError::locked(format_args!("the row of task {id}")));
                }
                Edited::Running => {
                    format!("task {id} is running; cancel it, and delete it once it has stopped")
                }
                Edited::NeedsUnwinding => format!(
                    "task {id} has children or steps to undo; cancel it, and delete it once it has ended"
                ),
                Edited::ChildOf(parent) => format!(
                    "task {id} was not retried, since its parent, task {parent}, has not ended, was cancelled, or would call it again if it were retried"
                ),
                Edited::KeyTakenBy(holder) => format!(
                    "task {id} was not retried, since its `dedup_key` is taken by task {holder}"
                ),
            };
            return Err(StoreError::conflict(why));
        }
    }

    async fn apply_edits(&self, edits: Vec<(i64, Edit)>) -> Result<Vec<Edited>> {
        let results =
            backend::edit(&*self.backend, &edits, &|name| self.retentions.of(name)).await?;
        if results.contains(&Edited::Changed) {
            announce(None);
        }
        Ok(results)
    }

    /// It goes by rising id, so that one that dies again meanwhile is not met twice.
    async fn edit_all_dead(&self, name: Option<&str>, edit: Edit) -> Result<u64> {
        name.map_or(Ok(()), check_name)?;
        let (mut after, mut count) = (0, 0);
        let batches = async {
            loop {
                let ids = self.inspect().await?.dead_ids(name, after, BATCH).await?;
                let Some(&last) = ids.last() else { return Ok(()) };
                let results =
                    self.apply_edits(ids.into_iter().map(|id| (id, edit)).collect()).await?;
                count +=
                    results.into_iter().filter(|result| *result == Edited::Changed).count() as u64;
                after = last;
            }
        };
        match batches.await {
            Err(error) if count > 0 => Err(StoreError::new(
                ErrorKind::OutcomeUnknown,
                format_args!("after {count} tasks: {error}"),
            )),
            done => done.map(|()| count),
        }
    }
}
