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
    Applied, BATCH, Cancellation, ErrorKind, KeyRow, MOST_LISTED, Poll, Result, StepRecord,
    StepRow, StoreError, TaskAction, TaskCounts, TaskQuery, TaskQueue, TaskRecord, TaskState,
};
use crate::worker::announce;

/// An edit is tried again for this long while another transaction has its task locked.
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

fn check_query(query: &TaskQuery) -> Result<()> {
    check_page(query.limit)?;
    query.name.iter().chain(&query.name_part).try_for_each(|name| check_name(name))?;
    let text = query.error_part.as_deref().unwrap_or_default();
    check_key("the text to search for", text).map_err(StoreError::refused)
}

/// Says why a task that was found has not been changed.
fn refusal(id: i64, edited: Edited) -> Option<String> {
    Some(match edited {
        Edited::Running => {
            format!("task {id} is running; cancel it, and delete it once it has stopped")
        }
        Edited::NeedsUnwinding => format!(
            "task {id} has children or steps to undo; cancel it, and delete it once it has ended"
        ),
        Edited::ChildOf(parent) => format!(
            "task {id} was not retried, since its parent, task {parent}, has not ended, was cancelled, or would call it again if it were retried"
        ),
        Edited::KeyTakenBy(holder) => {
            format!("task {id} was not retried, since its `dedup_key` is taken by task {holder}")
        }
        Edited::Follows => format!("task {id} starts only after the task that has its `dedup_key`"),
        _ => return None,
    })
}

impl Store {
    /// Returns the task with this id, unless it has been pruned or deleted.
    ///
    /// ```
    /// # #[async_exec_store::durable_task] async fn mail(_order: u64) {}
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// let id = mail(7).enqueue(&store).await?;
    /// assert_eq!(store.task(id).await?.unwrap().name, "mail");
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The store is Redis, or the database fails.
    pub async fn task(&self, id: i64) -> Result<Option<TaskRecord>, StoreError> {
        let query = TaskQuery::default().after(id.saturating_sub(1)).before(id.saturating_add(1));
        Ok(self.list_tasks(query).await?.pop())
    }

    /// Returns the steps that a task has stored, in order. They stay until it is pruned or deleted.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// # let id = 1;
    /// for step in store.steps(id).await? {
    ///     println!("{}: {:?}", step.name, step.state);
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The store is Redis, or the database fails.
    pub async fn steps(&self, id: i64) -> Result<Vec<StepRecord>, StoreError> {
        let mut session = self.inspect().await?;
        let (steps, mut counts) = (session.steps(id).await?, BTreeMap::<_, Vec<_>>::new());
        for count in session.count_children(id).await? {
            counts.entry(count.step).or_default().push(count);
        }
        let record = |step: StepRow| {
            let counts = counts.remove(&step.number).unwrap_or_default();
            StepRecord::new(step, &counts)
        };
        Ok(steps.into_iter().map(record).collect())
    }

    /// Returns one page of the stored tasks, by rising id.
    ///
    /// ```
    /// # use async_exec_store::{TaskQuery, TaskState};
    /// # #[async_exec_store::durable_task] async fn mail(_order: u64) {}
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// mail(7).enqueue(&store).await?;
    /// let ready = TaskQuery::default().name("mail").state(TaskState::Ready);
    /// assert_eq!(store.list_tasks(ready).await?.len(), 1);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The page is larger than 1,000, the store is Redis, or the database fails.
    pub async fn list_tasks(&self, query: TaskQuery) -> Result<Vec<TaskRecord>, StoreError> {
        check_query(&query)?;
        self.inspect().await?.list(&query).await
    }

    /// Returns the ids of the tasks that [`list_tasks`](Self::list_tasks) would return.
    ///
    /// ```
    /// # use async_exec_store::TaskQuery;
    /// # #[async_exec_store::durable_task] async fn mail(_order: u64) {}
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// let id = mail(7).enqueue(&store).await?;
    /// assert_eq!(store.task_ids(TaskQuery::default()).await?, [id]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Fails as `list_tasks` does.
    pub async fn task_ids(&self, query: TaskQuery) -> Result<Vec<i64>, StoreError> {
        check_query(&query)?;
        self.inspect().await?.ids(&query).await
    }

    /// Counts all the tasks that the query finds, whatever its limit. It reads each of them.
    ///
    /// ```
    /// # use async_exec_store::{TaskQuery, TaskStatus};
    /// # #[async_exec_store::durable_task] async fn mail(_order: u64) {}
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// store.enqueue_all([mail(7), mail(8)]).await?;
    /// let counts = store.count_tasks(TaskQuery::default()).await?;
    /// assert_eq!(counts.names["mail"][&TaskStatus::Due], 2);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Fails as [`list_tasks`](Self::list_tasks) does.
    pub async fn count_tasks(&self, query: TaskQuery) -> Result<TaskCounts, StoreError> {
        check_query(&query)?;
        self.inspect().await?.count_found(&query).await
    }

    /// Does one thing to up to 1,000 tasks, and returns what became of each.
    ///
    /// ```
    /// # use async_exec_store::{Applied, TaskAction};
    /// # #[async_exec_store::durable_task] async fn mail(_order: u64) {}
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// let id = mail(7).enqueue(&store).await?;
    /// assert_eq!(store.apply(TaskAction::Cancel, &[id]).await?, [Applied::Changed]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// There are more ids, the store is Redis, or the database fails.
    pub async fn apply(&self, action: TaskAction, ids: &[i64]) -> Result<Vec<Applied>, StoreError> {
        check_page(ids.len())?;
        let (edit, needed) = match action {
            TaskAction::Retry => (Edit::Revive(TaskState::Dead), "dead"),
            TaskAction::Requeue => (Edit::Revive(TaskState::Cancelled), "cancelled"),
            TaskAction::Start => (Edit::Start, "delayed"),
            TaskAction::Wake => (Edit::Wake, "sleeping"),
            TaskAction::Cancel => (Edit::Cancel, "waiting or running"),
            TaskAction::Delete => (Edit::DeleteEnded, "ended"),
        };
        let mut results = self.apply_edits(ids.iter().map(|&id| (id, edit)).collect()).await?;
        let began = Instant::now();
        while results.contains(&Edited::Locked) && began.elapsed() < LONGEST_LOCK_WAIT {
            sleep(LOCKED_PAUSE).await;
            let locked =
                ids.iter().zip(&mut results).filter(|(_, result)| **result == Edited::Locked);
            let (edits, places): (Vec<_>, Vec<_>) =
                locked.map(|(&id, place)| ((id, edit), place)).unzip();
            let again = self.apply_edits(edits).await.map_err(|error| {
                StoreError::new(
                    ErrorKind::OutcomeUnknown,
                    format_args!("after some tasks: {error}"),
                )
            })?;
            places.into_iter().zip(again).for_each(|(place, result)| *place = result);
        }
        let applied = ids.iter().zip(results).map(|(&id, result)| match result {
            Edited::Changed => Applied::Changed,
            Edited::Stopping | Edited::Unwinding => Applied::Stopping,
            Edited::NotFound if action == TaskAction::Delete => {
                Applied::Refused(format!("task {id} has not ended, or is gone"))
            }
            Edited::Locked => {
                Applied::Refused(format!("another transaction has task {id} locked; try again"))
            }
            other => Applied::Refused(
                refusal(id, other).unwrap_or_else(|| format!("there is no {needed} task {id}")),
            ),
        });
        Ok(applied.collect())
    }

    /// Counts the durable tasks of every name: exactly up to 100,000 in a state, and from a sample
    /// beyond that.
    ///
    /// ```
    /// # #[async_exec_store::durable_task] async fn mail(_order: u64) {}
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// mail(7).enqueue(&store).await?;
    /// assert_eq!(store.backlog().await?.ready, 1);
    /// # Ok(()) }
    /// ```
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

    /// Returns the stored names that are paused, or have a task that waits for a worker or for its time.
    ///
    /// ```
    /// # #[async_exec_store::durable_task] async fn mail(_order: u64) {}
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// mail(7).enqueue(&store).await?;
    /// assert!(store.queues().await?["mail"].longest_wait.is_some());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The store is Redis, or the database fails.
    pub async fn queues(&self) -> Result<BTreeMap<String, TaskQueue>, StoreError> {
        let mut session = self.inspect().await?;
        let Poll { now, heads, delayed: mut due_times, paused } =
            session.poll(&Poll::default()).await?;
        for head in heads {
            // The first task with a priority need not be the oldest.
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

    /// Returns up to `limit` dead tasks, the latest first.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// for task in store.dead_tasks(10).await? {
    ///     println!("task {} died of {}", task.id, task.error);
    /// }
    /// # Ok(()) }
    /// ```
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
    /// ```
    /// # use async_exec_store::Cancellation;
    /// # #[async_exec_store::durable_task] async fn mail(_order: u64) {}
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// let id = mail(7).enqueue(&store).await?;
    /// assert_eq!(store.cancel(id).await?, Cancellation::Cancelled);
    /// # Ok(()) }
    /// ```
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

    /// Cancels the task of this stored name that has this `dedup_key`, as [`cancel`](Self::cancel) does.
    ///
    /// ```
    /// # use async_exec_store::Cancellation;
    /// # #[async_exec_store::durable_task] async fn mail(_order: u64) {}
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// mail(7).dedup_key("order-7").enqueue(&store).await?;
    /// assert_eq!(store.cancel_by_key("mail", "order-7").await?, Cancellation::Cancelled);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Fails as [`cancel`](Self::cancel) does, or if the name or key is one that no task can have.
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
            // A task that is stopping already may have gained a follower since.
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
    /// ```
    /// # use async_exec_store::chrono::{TimeDelta, Utc};
    /// # #[async_exec_store::durable_task] async fn mail(_order: u64) {}
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// let id = mail(7).enqueue(&store).await?;
    /// assert!(store.reschedule(id, Utc::now() + TimeDelta::hours(1)).await?);
    /// # Ok(()) }
    /// ```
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
    /// ```
    /// # #[async_exec_store::durable_task] async fn mail(_order: u64) {}
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// let id = mail(7).enqueue(&store).await?;
    /// assert!(store.delete(id).await?);
    /// assert!(store.task(id).await?.is_none());
    /// # Ok(()) }
    /// ```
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
    /// ```
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// for task in store.dead_tasks(10).await? {
    ///     store.retry_dead(task.id).await?;
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Another task, which the message names, has its key now. Or its parent has not ended, was cancelled,
    /// or would call it again if it were retried. Or the store is Redis, or the database fails.
    pub async fn retry_dead(&self, id: i64) -> Result<bool, StoreError> {
        self.edit(id, Edit::Revive(TaskState::Dead)).await
    }

    /// Retries every dead task, or those of one stored name, and returns how many. One that
    /// [`retry_dead`](Self::retry_dead) would refuse stays dead.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// let count = store.retry_all_dead(Some("mail")).await?;
    /// println!("{count} tasks are ready again");
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The store is Redis, or the database fails. Some may have been retried by then.
    pub async fn retry_all_dead(&self, name: Option<&str>) -> Result<u64, StoreError> {
        self.edit_all_dead(name, Edit::Revive(TaskState::Dead)).await
    }

    /// Deletes every dead task, or those of one stored name, and returns how many.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let store = async_exec_store::Store::in_memory();
    /// store.delete_all_dead(None).await?;
    /// assert_eq!(store.backlog().await?.dead, 0);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The store is Redis, or the database fails. Some may have been deleted by then.
    pub async fn delete_all_dead(&self, name: Option<&str>) -> Result<u64, StoreError> {
        self.edit_all_dead(name, Edit::DeleteDead).await
    }

    /// Returns whether the edit has changed the task.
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
            match asked.await.map_err(|error| StoreError::bad_reply(error).at_commit())?? {
                Edited::Locked if began.elapsed() < LONGEST_LOCK_WAIT => {
                    sleep((began.elapsed() / 4).clamp(LOCKED_PAUSE, LOCKED_PAUSE * 3)).await;
                }
                Edited::Locked => {
                    return Err(StoreError::locked(format_args!("the row of task {id}")));
                }
                done => {
                    return refusal(id, done)
                        .map_or(Ok(done), |why| Err(StoreError::conflict(why)));
                }
            }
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

    /// Edits by rising id, so that a task that dies again meanwhile is not met twice.
    async fn edit_all_dead(&self, name: Option<&str>, edit: Edit) -> Result<u64> {
        let dead = TaskQuery::default().state(TaskState::Dead).limit(BATCH);
        let dead = name.into_iter().fold(dead, TaskQuery::name);
        let (mut after, mut count) = (0, 0);
        let batches = async {
            loop {
                let ids = self.task_ids(dead.clone().after(after)).await?;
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
