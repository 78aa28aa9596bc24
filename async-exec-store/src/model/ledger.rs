//! What becomes of an unfinished task, on every back end.
//!
//! A task is *ready* or *running*, and when it ends it moves to the table of ended tasks. A ready
//! one is in its queue unless it waits for its time, or for the task that it follows. It keeps its
//! `due_at` while it runs, so a task that is handed back or rescued has its place again.
//!
//! A claim gives a task a new token and a lease. An outcome counts only while the task has the token
//! that it names, so a worker that has been replaced changes nothing, and a report is safe to repeat.
//!
//! A dedup key is a row that points to the task that has the key, and to at most one that follows
//! it. That row is the lock for both. An enqueue that may merge locks it, and then the last of
//! those tasks if that is ready, so that no run starts before the caller commits. If that task is
//! running, the call becomes its follower. A task ends only with the key locked too. So either its
//! end sees the follower and hands it the key, or the enqueue finds the key free. Since `statement()`
//! must enqueue in one statement, that half is written in SQL, in the third migration.
//!
//! A running task that is cancelled keeps its key until it has stopped, and the key says so. No call
//! is then skipped for its sake: each becomes its follower, unless the task itself makes the call.
//!
//! The ledger waits for no lock. It is given the rows that could be locked, and says [`Locked`]
//! for a step that needs another.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use serde::{Serialize, Serializer};

use super::units::{Micros, micros};
use super::{Cancellation, Claim, NewTask, Outcome, Report, TaskRow, TaskState, WaitsFor};

/// How many failures a task keeps.
pub(crate) const MOST_FAILURES: u32 = 25;

#[derive(Clone, Serialize)]
pub(crate) struct KeyRow {
    pub(crate) name: String,
    pub(crate) dedup_key: String,
    pub(crate) task_id: i64,
    pub(crate) next_id: Option<i64>,
    /// The task that has it is running, and has been cancelled.
    pub(crate) is_stopping: bool,
}

impl KeyRow {
    /// The row that makes this task the holder of its key, if it has one.
    pub(crate) fn held_by(id: i64, name: &str, dedup_key: Option<&str>) -> Option<Self> {
        let (name, dedup_key) = (name.to_owned(), dedup_key?.to_owned());
        Some(Self { name, dedup_key, task_id: id, next_id: None, is_stopping: false })
    }

    pub(crate) fn id(&self) -> (String, String) {
        (self.name.clone(), self.dedup_key.clone())
    }
}

/// What a task's row gains as it moves to the ended tasks.
#[derive(Clone, Serialize)]
pub(crate) struct End {
    pub(crate) id: i64,
    #[serde(serialize_with = "as_stored")]
    pub(crate) state: TaskState,
    pub(crate) ended_at: Micros,
    pub(crate) kept_until: Option<Micros>,
    pub(crate) attempts: u32,
    pub(crate) failures: u32,
    pub(crate) value: Option<String>,
    pub(crate) value_error: Option<String>,
}

fn as_stored<S: Serializer>(state: &TaskState, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(state.stored())
}

#[derive(Serialize)]
pub(crate) struct Failure {
    pub(crate) task_id: i64,
    pub(crate) number: u32,
    pub(crate) attempt: u32,
    pub(crate) failed_at: Micros,
    pub(crate) error: String,
}

/// What a back end is to write, in this order.
#[derive(Default)]
pub(crate) struct Changes {
    pub(crate) failures: Vec<Failure>,
    pub(crate) updated: Vec<TaskRow>,
    pub(crate) ended: Vec<End>,
    /// Tasks of which no trace is to stay, whether or not they had ended.
    pub(crate) deleted: Vec<i64>,
    pub(crate) updated_keys: Vec<KeyRow>,
    pub(crate) freed_keys: Vec<KeyRow>,
}

/// Another transaction has a row locked that the step needs. Nothing was changed.
pub(crate) struct Locked;

/// Some tasks and keys inside one transaction, and what has been decided about them.
pub(crate) struct Ledger<'a> {
    now: Micros,
    /// The retention of each name that has its own.
    retention: &'a (dyn Fn(&str) -> Option<Duration> + Sync),
    tasks: HashMap<i64, TaskRow>,
    keys: HashMap<(String, String), KeyRow>,
    locked_tasks: HashSet<i64>,
    locked_keys: HashSet<(String, String)>,
    updated: HashSet<i64>,
    updated_keys: HashSet<(String, String)>,
    changes: Changes,
    on_dead: Vec<NewTask>,
}

impl<'a> Ledger<'a> {
    pub(crate) fn new(
        now: Micros,
        retention: &'a (dyn Fn(&str) -> Option<Duration> + Sync),
    ) -> Self {
        let (tasks, keys, locked_tasks, locked_keys, updated, updated_keys, changes, on_dead) =
            Default::default();
        Self {
            now,
            retention,
            tasks,
            keys,
            locked_tasks,
            locked_keys,
            updated,
            updated_keys,
            changes,
            on_dead,
        }
    }

    /// The `ours` are locked for this transaction, and the `others` for another.
    pub(crate) fn add_tasks(&mut self, ours: Vec<TaskRow>, others: &[TaskRow]) {
        self.tasks.extend(ours.into_iter().map(|task| (task.id, task)));
        self.locked_tasks.extend(others.iter().map(|task| task.id));
    }

    pub(crate) fn add_keys(&mut self, ours: Vec<KeyRow>, others: &[KeyRow]) {
        self.keys.extend(ours.into_iter().map(|key| (key.id(), key)));
        self.locked_keys.extend(others.iter().map(KeyRow::id));
    }

    /// `None` if there is no such task, or it has ended.
    pub(crate) fn task(&self, id: i64) -> Result<Option<&TaskRow>, Locked> {
        if self.locked_tasks.contains(&id) { Err(Locked) } else { Ok(self.tasks.get(&id)) }
    }

    /// Whether a step in this ledger has ended the task, and none has deleted it.
    pub(crate) fn has_ended(&self, id: i64) -> bool {
        self.changes.ended.iter().any(|end| end.id == id) && !self.changes.deleted.contains(&id)
    }

    pub(crate) fn record(&mut self, Report { claim, outcome }: &Report) -> Result<(), Locked> {
        let task = self.task(claim.id)?.filter(|task| task.claim_token == Some(claim.token));
        let Some(mut task) = task.cloned() else { return Ok(()) };
        match outcome {
            Outcome::Succeeded(value) => self.end(task, TaskState::Done, value.clone()),
            Outcome::HandedBack => self.release(task),
            Outcome::Rekeyed(key) => self.release(TaskRow { limit_key: Some(key.clone()), ..task }),
            Outcome::Misfit(why) => {
                let attempt = task.attempts + 1;
                let failure = why.as_ref().map(|why| self.failure(&mut task, attempt, why));
                let due_at = self.now + micros(task.misfit_wait());
                self.release(TaskRow { due_at, misfits: task.misfits + 1, ..task })?;
                self.changes.failures.extend(failure);
                Ok(())
            }
            Outcome::Failed { attempt, error, retry_in, on_dead } => {
                task.attempts = *attempt;
                let failure = self.failure(&mut task, *attempt, error);
                if retry_in.is_none() && !task.is_cancel_requested {
                    self.end(task, TaskState::Dead, None)?;
                    self.on_dead.extend(on_dead.as_deref().cloned());
                } else {
                    let due_at = self.now + micros(retry_in.unwrap_or_default());
                    self.release(TaskRow {
                        due_at,
                        crashes: 0,
                        misfits: 0,
                        needs_slot: false,
                        ..task
                    })?;
                }
                self.changes.failures.push(failure);
                Ok(())
            }
        }
    }

    fn failure(&self, task: &mut TaskRow, attempt: u32, error: &str) -> Failure {
        task.failures += 1;
        // PostgreSQL cannot store it.
        let error = error.replace('\0', "\\0");
        Failure { task_id: task.id, number: task.failures, attempt, failed_at: self.now, error }
    }

    /// Notes which tasks' handles a run waits for.
    pub(crate) fn note_awaits(&mut self, claim: Claim, ids: &[i64]) -> Result<(), Locked> {
        let task = self.task(claim.id)?.filter(|task| task.claim_token == Some(claim.token));
        if let Some(task) = task.cloned() {
            let awaits = Some(Vec::from_iter(ids.iter().map(i64::to_string)).join(","));
            self.update(TaskRow { awaits, ..task });
        }
        Ok(())
    }

    /// Takes a task back whose lease has run out. One that was only prefetched counts no crash. It
    /// is not prefetched again, so one that kills its process is found out.
    pub(crate) fn rescue(&mut self, id: i64) -> Result<(), Locked> {
        let lapsed = self.task(id)?.filter(|task| task.lease_until.is_some_and(|at| at < self.now));
        let Some(task) = lapsed.cloned() else { return Ok(()) };
        let crashes = task.crashes + u32::from(!task.is_prefetched);
        self.release(TaskRow { crashes, needs_slot: true, ..task })
    }

    /// A ready task ends. A running one is marked, and keeps its key and its place under the limits
    /// until it has stopped.
    pub(crate) fn cancel(&mut self, id: i64) -> Result<Cancellation, Locked> {
        let Some(task) = self.task(id)?.cloned() else { return Ok(Cancellation::NotFound) };
        if task.is_cancel_requested {
            return Ok(Cancellation::Requested);
        }
        if let Some(follower) = self.follower(&task)? {
            self.end(follower, TaskState::Cancelled, None)?;
        }
        if task.claim_token.is_none() {
            return self.end(task, TaskState::Cancelled, None).map(|()| Cancellation::Cancelled);
        }
        if let Some(key) = self.key(&task)?.cloned() {
            self.update_key(KeyRow { is_stopping: true, ..key });
        }
        self.update(TaskRow { is_cancel_requested: true, ..task });
        Ok(Cancellation::Requested)
    }

    /// Returns whether the task was ready.
    pub(crate) fn reschedule(&mut self, id: i64, time: Micros) -> Result<bool, Locked> {
        let ready = self.task(id)?.filter(|task| task.claim_token.is_none());
        let Some(mut task) = ready.cloned() else { return Ok(false) };
        task.due_at = time.max(self.now);
        if task.waits_for != Some(WaitsFor::Task) {
            task.waits_for = WaitsFor::time(task.due_at, self.now);
        }
        self.update(task);
        Ok(true)
    }

    /// Removes a task that is ready or has ended.
    pub(crate) fn delete(&mut self, id: i64) -> Result<(), Locked> {
        if let Some(task) = self.task(id)?.cloned() {
            self.remove(&task)?;
        }
        self.changes.deleted.push(id);
        Ok(())
    }

    /// The changes, and the tasks to store with them.
    pub(crate) fn finish(mut self) -> (Changes, Vec<NewTask>) {
        // In order, so that a replay of the same steps writes the same.
        let updated = self.tasks.into_iter().filter(|(id, _)| self.updated.contains(id));
        self.changes.updated = BTreeMap::from_iter(updated).into_values().collect();
        let keys = self.keys.into_iter().filter(|(id, _)| self.updated_keys.contains(id));
        self.changes.updated_keys = keys.map(|(_, key)| key).collect();
        (self.changes, self.on_dead)
    }

    fn update(&mut self, task: TaskRow) {
        self.updated.insert(task.id);
        self.tasks.insert(task.id, task);
    }

    fn update_key(&mut self, key: KeyRow) {
        self.updated_keys.insert(key.id());
        self.keys.insert(key.id(), key);
    }

    /// Makes a running task ready, or ends it if it has been cancelled.
    fn release(&mut self, task: TaskRow) -> Result<(), Locked> {
        if task.is_cancel_requested {
            return self.end(task, TaskState::Cancelled, None);
        }
        let waits_for = WaitsFor::time(task.due_at, self.now);
        self.update(TaskRow {
            waits_for,
            claim_token: None,
            lease_until: None,
            is_prefetched: false,
            awaits: None,
            ..task
        });
        Ok(())
    }

    fn end(
        &mut self,
        task: TaskRow,
        state: TaskState,
        value: Option<Result<String, String>>,
    ) -> Result<(), Locked> {
        self.remove(&task)?;
        let retention = (self.retention)(&task.name).filter(|_| state != TaskState::Dead);
        if retention == Some(Duration::ZERO) {
            self.changes.deleted.push(task.id);
            return Ok(());
        }
        let (value, value_error) = match value.transpose() {
            Ok(value) => (value, None),
            Err(why) => (None, Some(why)),
        };
        let TaskRow { id, attempts, failures, .. } = task;
        let kept_until = retention.map(|retention| self.now + micros(retention));
        let ended_at = self.now;
        self.changes.ended.push(End {
            id,
            state,
            ended_at,
            kept_until,
            attempts,
            failures,
            value,
            value_error,
        });
        Ok(())
    }

    /// Takes a task out of the unfinished ones, and passes its key on.
    fn remove(&mut self, task: &TaskRow) -> Result<(), Locked> {
        let follower = self.follower(task)?;
        self.tasks.remove(&task.id);
        let Some(mut key) = self.key(task)?.cloned() else { return Ok(()) };
        if let Some(follower) = follower {
            (key.task_id, key.is_stopping) = (follower.id, false);
            let due_at = follower.due_at.max(self.now);
            self.update(TaskRow {
                due_at,
                waits_for: WaitsFor::time(due_at, self.now),
                ..follower
            });
        } else if key.task_id == task.id {
            self.changes.freed_keys.extend(self.keys.remove(&key.id()));
            return Ok(());
        }
        self.update_key(KeyRow { next_id: None, ..key });
        Ok(())
    }

    /// The key that points to this task.
    fn key(&self, task: &TaskRow) -> Result<Option<&KeyRow>, Locked> {
        let Some(dedup_key) = task.dedup_key.clone() else { return Ok(None) };
        let id = (task.name.clone(), dedup_key);
        if self.locked_keys.contains(&id) {
            return Err(Locked);
        }
        Ok(self.keys.get(&id).filter(|key| key.task_id == task.id || key.next_id == Some(task.id)))
    }

    fn follower(&self, task: &TaskRow) -> Result<Option<TaskRow>, Locked> {
        match self.key(task)?.and_then(|key| key.next_id).filter(|&next| next != task.id) {
            Some(next) => Ok(self.task(next)?.cloned()),
            None => Ok(None),
        }
    }
}
