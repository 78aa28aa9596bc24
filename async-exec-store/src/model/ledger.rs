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
//! A task that has stored a step has *begun*, and counts as running for its key. A child's end is written
//! to its parent's list with the parent locked, which counts its unfinished children and wakes at zero. A
//! run's suspension locks the same row, so whichever comes second sees the other.
//!
//! A task that is cancelled or dies with children or `undo` calls gets a *fate*, and ends only when
//! `backend::unwinding` has dealt with those.
//!
//! The ledger waits for no lock. It is given the rows that could be locked, and says [`Locked`]
//! for a step that needs another.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use serde::{Serialize, Serializer};

use super::units::{Micros, micros};
use super::{
    Cancellation, ChildOutcome, ChildRow, Claim, NewTask, Outcome, Report, StepChanges, TaskRow,
    TaskState, WaitsFor, decode_call, encode_call, misfit_wait,
};

/// A task keeps this many failures.
pub(crate) const MOST_FAILURES: u32 = 25;

const CUT_SHORT: &str = "its worker died or lost its claim, which uses up no retry";

#[derive(Clone, Serialize)]
pub(crate) struct KeyRow {
    pub(crate) name: String,
    pub(crate) dedup_key: String,
    pub(crate) task_id: i64,
    pub(crate) next_id: Option<i64>,
    /// The task that has the key is running, and has been cancelled.
    pub(crate) is_stopping: bool,
}

impl KeyRow {
    /// Returns the row that makes this task the holder of its key, if it has one.
    pub(crate) fn held_by(id: i64, name: &str, dedup_key: Option<&str>) -> Option<Self> {
        let (name, dedup_key) = (name.to_owned(), dedup_key?.to_owned());
        Some(Self { name, dedup_key, task_id: id, next_id: None, is_stopping: false })
    }

    /// Returns the task that a signal to this key is for.
    pub(crate) fn recipient(&self) -> i64 {
        self.next_id.filter(|_| self.is_stopping).unwrap_or(self.task_id)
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
    pub(crate) progress_done: Option<i64>,
    pub(crate) progress_total: Option<i64>,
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
    pub(crate) replica: Option<String>,
}

/// What a back end is to write, in this order.
#[derive(Default)]
pub(crate) struct Changes {
    pub(crate) failures: Vec<Failure>,
    pub(crate) updated: Vec<TaskRow>,
    pub(crate) ended: Vec<End>,
    /// No trace of these tasks is to stay, whether or not they had ended.
    pub(crate) deleted: Vec<i64>,
    pub(crate) updated_keys: Vec<KeyRow>,
    pub(crate) freed_keys: Vec<KeyRow>,
    pub(crate) steps: StepChanges,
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
    ended_children: BTreeMap<i64, ChildRow>,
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
            ended_children: BTreeMap::new(),
            on_dead,
        }
    }

    /// The rows in `ours` are locked for this transaction, and the `others` for another.
    pub(crate) fn add_tasks(&mut self, ours: Vec<TaskRow>, others: &[TaskRow]) {
        self.tasks.extend(ours.into_iter().map(|task| (task.id, task)));
        self.locked_tasks.extend(others.iter().map(|task| task.id));
    }

    pub(crate) fn add_keys(&mut self, ours: Vec<KeyRow>, others: &[KeyRow]) {
        self.keys.extend(ours.into_iter().map(|key| (key.id(), key)));
        self.locked_keys.extend(others.iter().map(KeyRow::id));
    }

    /// Returns `None` if there is no such task, or it has ended.
    pub(crate) fn task(&self, id: i64) -> Result<Option<&TaskRow>, Locked> {
        if self.locked_tasks.contains(&id) { Err(Locked) } else { Ok(self.tasks.get(&id)) }
    }

    /// Returns whether a step in this ledger has ended the task, and none has deleted it.
    pub(crate) fn has_ended(&self, id: i64) -> bool {
        self.changes.ended.iter().any(|end| end.id == id) && !self.changes.deleted.contains(&id)
    }

    /// Returns whether the ledger has been given this task's row, or told that it is locked.
    pub(crate) fn knows(&self, id: i64) -> bool {
        self.tasks.contains_key(&id) || self.locked_tasks.contains(&id)
    }

    fn claimed(&self, claim: Claim) -> Result<Option<TaskRow>, Locked> {
        Ok(self.task(claim.id)?.filter(|task| task.claim_token == Some(claim.token)).cloned())
    }

    pub(crate) fn record(
        &mut self,
        Report { claim, outcome, progress }: &Report,
    ) -> Result<(), Locked> {
        let Some(mut task) = self.claimed(*claim)? else { return Ok(()) };
        if let Some(progress) = progress {
            [task.progress_done, task.progress_total] = progress.map(Some);
        }
        match outcome {
            Outcome::Succeeded(value) => self.end(task, TaskState::Done, value.clone()),
            Outcome::Suspended(_) if task.is_cancel_requested => {
                self.give_up(task, TaskState::Cancelled, None)
            }
            Outcome::Suspended(wake) => {
                self.update(TaskRow { is_pinned: false, ..task }.suspended(*wake, self.now));
                Ok(())
            }
            Outcome::HandedBack => self.release(task),
            Outcome::Rekeyed(key) => self.release(TaskRow { limit_key: Some(key.clone()), ..task }),
            Outcome::Misfit(why) => {
                let attempt = task.attempts + 1;
                let failure = why.as_ref().map(|why| self.failure(&mut task, attempt, why));
                let due_at = self.now + micros(misfit_wait(task.misfits));
                self.release(TaskRow { due_at, misfits: task.misfits + 1, ..task })?;
                self.changes.failures.extend(failure);
                Ok(())
            }
            Outcome::Failed { attempt, error, retry_in, on_dead, is_cut_short } => {
                task.attempts = *attempt;
                task.is_pinned &= *is_cut_short && retry_in.is_some();
                let failure = self.failure(&mut task, *attempt, error);
                if retry_in.is_none() && !task.is_cancel_requested {
                    let parent = task.parent_id;
                    self.give_up(task, TaskState::Dead, on_dead.as_deref())?;
                    if let Some(parent) = parent {
                        self.child_row(parent, claim.id).error = Some(failure.error.clone());
                    }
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
        // PostgreSQL cannot store a NUL.
        let error = error.replace('\0', "\\0");
        let (task_id, number, replica) = (task.id, task.failures, task.replica.clone());
        Failure { task_id, number, attempt, failed_at: self.now, error, replica }
    }

    /// Changes what a running task's row says of its run.
    pub(crate) fn note(
        &mut self,
        claim: Claim,
        change: impl FnOnce(&mut TaskRow),
    ) -> Result<(), Locked> {
        if let Some(mut task) = self.claimed(claim)? {
            change(&mut task);
            self.update(task);
        }
        Ok(())
    }

    /// Takes a task back whose lease has run out. One that was only prefetched counts no crash. It
    /// is not prefetched again, so one that kills its process is found out.
    pub(crate) fn rescue(&mut self, id: i64) -> Result<(), Locked> {
        let lapsed = self.task(id)?.filter(|task| task.lease_until.is_some_and(|at| at < self.now));
        let Some(mut task) = lapsed.cloned() else { return Ok(()) };
        // The count of crashes starts anew, so only the history shows later that work may have been repeated.
        let (attempt, has_begun) = (task.attempts + 1, !task.is_prefetched);
        let failure = has_begun.then(|| self.failure(&mut task, attempt, CUT_SHORT));
        let crashes = task.crashes + u32::from(has_begun);
        self.release(TaskRow { crashes, needs_slot: true, ..task })?;
        self.changes.failures.extend(failure);
        Ok(())
    }

    /// A ready task ends, or begins to unwind. A running one is marked, and keeps its key and its
    /// place under the limits until it has stopped.
    pub(crate) fn cancel(&mut self, id: i64) -> Result<Cancellation, Locked> {
        let Some(task) = self.task(id)?.cloned() else { return Ok(Cancellation::NotFound) };
        if task.is_cancel_requested {
            return Ok(Cancellation::Requested);
        } else if task.fate.is_some() {
            return Ok(Cancellation::NotFound);
        }
        if let Some(follower) = self.follower(&task)? {
            self.end(follower, TaskState::Cancelled, None)?;
        }
        let task = TaskRow { is_cancel_requested: true, ..task };
        if task.claim_token.is_none() && !task.is_pinned {
            self.give_up(task, TaskState::Cancelled, None)?;
        } else {
            self.mark_key_stopping(&task)?;
            self.update(task);
        }
        Ok(if self.knows(id) { Cancellation::Requested } else { Cancellation::Cancelled })
    }

    /// A task with a fate waits for its children, or for one more that is its `undo`.
    pub(crate) fn await_children(&mut self, task: TaskRow, more: u32) {
        let children = task.children + more;
        self.update(TaskRow { children, waits_for: Some(WaitsFor::Children), ..task });
    }

    /// Ends a task that has been unwound.
    pub(crate) fn meet_fate(&mut self, task: TaskRow) -> Result<(), Locked> {
        let on_dead = task.on_dead.as_deref().and_then(|call| decode_call(call).ok());
        let fate = task.fate.unwrap_or(TaskState::Dead);
        self.end(task, fate, None).map(|()| self.on_dead.extend(on_dead))
    }

    /// Returns whether the task was ready.
    pub(crate) fn reschedule(&mut self, id: i64, time: Micros) -> Result<bool, Locked> {
        let ready = self.task(id)?.filter(|task| task.state() == TaskState::Ready);
        let Some(mut task) = ready.cloned() else { return Ok(false) };
        (task.due_at, task.is_suspended) = (time.max(self.now), false);
        if task.waits_for != Some(WaitsFor::Task) {
            task.waits_for = WaitsFor::time(task.due_at, self.now);
        }
        self.update(task);
        Ok(true)
    }

    /// Ends a sleep early, and returns whether the task was in one. The caller finishes its step.
    pub(crate) fn wake(&mut self, id: i64) -> Result<bool, Locked> {
        let sleeper = self.task(id)?.filter(|task| {
            task.is_suspended && task.waits_for == Some(WaitsFor::Time) && task.wakes_on.is_none()
        });
        let Some(task) = sleeper.cloned() else { return Ok(false) };
        self.update(TaskRow { due_at: self.now, waits_for: None, ..task });
        Ok(true)
    }

    /// Removes a task that is ready or has ended.
    pub(crate) fn delete(&mut self, id: i64) -> Result<(), Locked> {
        if let Some(task) = self.task(id)?.cloned() {
            self.tell_parent(&task, ChildOutcome::Deleted, &None)?;
            self.remove(&task)?;
        }
        self.changes.deleted.push(id);
        self.changes.steps.wiped.push(id);
        Ok(())
    }

    /// Returns the changes, and the tasks to store with them.
    pub(crate) fn finish(mut self) -> (Changes, Vec<NewTask>) {
        // The tasks go in order, so that a replay of the same steps writes the same.
        let updated = self.tasks.into_iter().filter(|(id, _)| self.updated.contains(id));
        self.changes.updated = BTreeMap::from_iter(updated).into_values().collect();
        let keys = self.keys.into_iter().filter(|(id, _)| self.updated_keys.contains(id));
        self.changes.updated_keys = keys.map(|(_, key)| key).collect();
        self.changes.steps.ended_children = self.ended_children.into_values().collect();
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
        if task.must_stop() {
            return self.give_up(task, TaskState::Cancelled, None);
        }
        self.update(task.released(self.now));
        Ok(())
    }

    /// Ends a task as dead or cancelled, at once if there is nothing to unwind.
    fn give_up(
        &mut self,
        task: TaskRow,
        fate: TaskState,
        on_dead: Option<&NewTask>,
    ) -> Result<(), Locked> {
        if !task.needs_unwinding() {
            return self.end(task, fate, None).map(|()| self.on_dead.extend(on_dead.cloned()));
        }
        self.mark_key_stopping(&task)?;
        self.update(TaskRow {
            fate: Some(fate),
            on_dead: on_dead.map(encode_call),
            waits_for: Some(WaitsFor::Undo),
            is_suspended: true,
            ..task.released(self.now)
        });
        Ok(())
    }

    fn mark_key_stopping(&mut self, task: &TaskRow) -> Result<(), Locked> {
        if let Some(key) = self.key(task)?.cloned() {
            self.update_key(KeyRow { is_stopping: true, ..key });
        }
        Ok(())
    }

    fn child_row(&mut self, task_id: i64, child_id: i64) -> &mut ChildRow {
        let new = || ChildRow { task_id, child_id, ..ChildRow::default() };
        self.ended_children.entry(child_id).or_insert_with(new)
    }

    /// A child has no dedup key, so nothing else in its end can be found locked after this.
    fn tell_parent(
        &mut self,
        child: &TaskRow,
        outcome: ChildOutcome,
        value: &Option<Result<String, String>>,
    ) -> Result<(), Locked> {
        let Some(id) = child.parent_id else { return Ok(()) };
        if let Some(mut parent) = self.task(id)?.cloned() {
            parent.children = parent.children.saturating_sub(1);
            if parent.children == 0 && parent.waits_for == Some(WaitsFor::Children) {
                (parent.waits_for, parent.due_at) = (parent.fate.map(|_| WaitsFor::Undo), self.now);
            }
            self.update(parent);
        }
        let row = self.child_row(id, child.id);
        row.outcome = Some(outcome);
        row.value = value.clone().and_then(Result::ok);
        row.error = value.clone().and_then(Result::err);
        Ok(())
    }

    fn end(
        &mut self,
        task: TaskRow,
        state: TaskState,
        value: Option<Result<String, String>>,
    ) -> Result<(), Locked> {
        let outcome = match state {
            TaskState::Done => ChildOutcome::Done,
            TaskState::Dead => ChildOutcome::Dead,
            _ => ChildOutcome::Cancelled,
        };
        self.tell_parent(&task, outcome, &value)?;
        self.remove(&task)?;
        let retention = (self.retention)(&task.name).filter(|_| state != TaskState::Dead);
        if retention == Some(Duration::ZERO) {
            self.changes.deleted.push(task.id);
            self.changes
                .steps
                .wiped
                .extend((task.has_steps || task.signals > 0).then_some(task.id));
            return Ok(());
        }
        let (value, value_error) = match value.transpose() {
            Ok(value) => (value, None),
            Err(why) => (None, Some(why)),
        };
        let TaskRow { id, attempts, failures, progress_done, progress_total, .. } = task;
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
            progress_done,
            progress_total,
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

    /// Returns the key that points to this task.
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
