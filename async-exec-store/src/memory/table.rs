//! The rows of the tasks, and their indexes.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use crate::model::units::Micros;
use crate::model::{
    ChildRow, Duplicate, End, Expiry, FailedAttempt, KeyRow, NewTask, Position, QueueId,
    QueuedTask, SignalRow, StepRow, TaskRow, TaskState, WaitsFor,
};

pub(super) struct Task {
    pub(super) row: TaskRow,
    pub(super) call: NewTask,
    pub(super) stored_at: Micros,
    pub(super) started_at: Option<Micros>,
}

impl Task {
    pub(super) fn queued(&self) -> QueuedTask {
        let TaskRow { id, due_at, needs_slot, crashes, .. } = self.row;
        let (name, limit_key) = (self.row.name.clone(), self.row.limit_key.clone());
        QueuedTask {
            id,
            name,
            limit_key,
            priority: self.call.priority,
            due_at,
            size: self.call.payload.len(),
            needs_slot,
            crashes,
        }
    }

    /// Takes the arguments, time and priority of a call.
    fn take_call(&mut self, call: &NewTask, now: Micros) {
        let row = &mut self.row;
        row.limit_key.clone_from(&call.limit_key);
        row.due_at = call.due_at(now);
        row.waits_for = row
            .waits_for
            .filter(|&what| what == WaitsFor::Task)
            .or(WaitsFor::time(row.due_at, now));
        (row.attempts, row.crashes, row.misfits, row.needs_slot) = (0, 0, 0, false);
        self.call = call.clone();
    }
}

/// One task's steps by number, children by id, and signals by number with their names.
#[derive(Default)]
pub(super) struct Journal {
    pub(super) steps: BTreeMap<u32, StepRow>,
    pub(super) children: BTreeMap<i64, ChildRow>,
    pub(super) signals: BTreeMap<u32, (&'static str, SignalRow)>,
}

#[derive(Default)]
pub(super) struct Table {
    pub(super) unfinished: BTreeMap<i64, Task>,
    pub(super) ended: BTreeMap<i64, (Task, End)>,
    /// The last failure is first.
    pub(super) failures: HashMap<i64, VecDeque<FailedAttempt>>,
    pub(super) keys: HashMap<(String, String), KeyRow>,
    /// None of these sets is empty.
    pub(super) queues: BTreeMap<QueueId, BTreeSet<Position>>,
    /// This index holds the queued tasks by name, limit key and whether the calls have a priority.
    pub(super) by_key: BTreeMap<(String, String, bool), BTreeSet<Position>>,
    pub(super) delayed: BTreeMap<String, BTreeSet<(Micros, i64)>>,
    pub(super) running: BTreeSet<i64>,
    pub(super) unwinding: BTreeSet<i64>,
    pub(super) journals: HashMap<i64, Journal>,
    pub(super) expiring: BTreeMap<Expiry, BTreeSet<(Micros, i64)>>,
    last_id: i64,
    pub(super) has_changed: bool,
}

/// Adds an entry to the set under `key`, or removes it.
fn index<K: Ord, V: Ord>(sets: &mut BTreeMap<K, BTreeSet<V>>, key: K, entry: V, is_added: bool) {
    if is_added {
        sets.entry(key).or_default().insert(entry);
    } else if sets.get_mut(&key).is_some_and(|set| set.remove(&entry) && set.is_empty()) {
        sets.remove(&key);
    }
}

impl Table {
    fn index(&mut self, task: &Task, is_added: bool) {
        self.has_changed = true;
        let queued = task.queued();
        match (task.row.claim_token, task.row.waits_for) {
            (Some(_), _) if is_added => drop(self.running.insert(queued.id)),
            (Some(_), _) => drop(self.running.remove(&queued.id)),
            (None, Some(WaitsFor::Task | WaitsFor::Children)) => {}
            (None, Some(WaitsFor::Undo)) if is_added => drop(self.unwinding.insert(queued.id)),
            (None, Some(WaitsFor::Undo)) => drop(self.unwinding.remove(&queued.id)),
            (None, Some(WaitsFor::Time)) => {
                index(&mut self.delayed, queued.name, (queued.due_at, queued.id), is_added)
            }
            (None, None) => {
                let position = queued.position();
                index(&mut self.queues, queued.queue(), position, is_added);
                if let Some(key) = queued.limit_key {
                    index(
                        &mut self.by_key,
                        (queued.name, key, queued.priority.is_some()),
                        position,
                        is_added,
                    );
                }
            }
        }
    }

    fn index_ended(&mut self, end: &End, is_added: bool) {
        self.has_changed = true;
        let (which, time) = match (end.state, end.kept_until) {
            (TaskState::Dead, _) => (Expiry::Died, end.ended_at),
            (_, Some(kept_until)) => (Expiry::Kept, kept_until),
            (_, None) => (Expiry::Ended, end.ended_at),
        };
        index(&mut self.expiring, which, (time, end.id), is_added);
    }

    pub(super) fn put(&mut self, task: Task) {
        self.index(&task, true);
        self.unfinished.insert(task.row.id, task);
    }

    pub(super) fn take(&mut self, id: i64) -> Option<Task> {
        self.unfinished.remove(&id).inspect(|task| self.index(task, false))
    }

    pub(super) fn update(&mut self, id: i64, change: impl FnOnce(&mut Task)) {
        if let Some(mut task) = self.take(id) {
            change(&mut task);
            self.put(task);
        }
    }

    pub(super) fn put_ended(&mut self, task: Task, end: End) {
        self.index_ended(&end, true);
        self.ended.insert(end.id, (task, end));
    }

    pub(super) fn take_ended(&mut self, id: i64) -> Option<(Task, End)> {
        self.ended.remove(&id).inspect(|(_, end)| self.index_ended(end, false))
    }

    pub(super) fn delete(&mut self, id: i64) {
        self.take(id);
        self.take_ended(id);
        self.failures.remove(&id);
        self.journals.remove(&id);
    }

    /// Does what the SQL stores do in `async_exec_enqueue`.
    pub(super) fn enqueue(&mut self, call: &NewTask, now: Micros) -> i64 {
        let id = self.last_id + 1;
        let mut row = TaskRow {
            id,
            name: call.name.to_string(),
            dedup_key: call.dedup_key.clone(),
            parent_id: call.parent_id,
            ..TaskRow::default()
        };
        if let Some(own) = KeyRow::held_by(id, &call.name, call.dedup_key.as_deref()) {
            let key = self.keys.entry(own.id()).or_insert(own);
            let last = key.next_id.unwrap_or(key.task_id);
            match call.on_duplicate {
                _ if last == id => {}
                _ if key.is_stopping && call.is_own_key => return key.task_id,
                Duplicate::Skip if !key.is_stopping => return key.task_id,
                _ if self.running.contains(&last) || self.unfinished[&last].row.has_steps => {
                    key.next_id = Some(id);
                    row.waits_for = Some(WaitsFor::Task);
                }
                Duplicate::Skip | Duplicate::RunAgain => return last,
                Duplicate::Replace => {
                    self.update(last, |task| task.take_call(call, now));
                    return last;
                }
            }
        }
        let mut task = Task { row, call: NewTask::default(), stored_at: now, started_at: None };
        task.take_call(call, now);
        self.put(task);
        self.last_id = id;
        id
    }

    pub(super) fn queued<'a>(
        &self,
        places: impl Iterator<Item = &'a Position>,
    ) -> impl Iterator<Item = QueuedTask> {
        places.map(|place| self.unfinished[&place.id].queued())
    }

    pub(super) fn in_queue(
        &self,
        queue: &QueueId,
    ) -> impl DoubleEndedIterator<Item = &Position> + use<'_> {
        self.queues.get(queue).into_iter().flatten()
    }

    /// Moves the tasks to a new clock. The old one read `before` when the new one read `now`.
    pub(super) fn move_to_clock(&mut self, before: Micros, now: Micros) {
        for id in Vec::from_iter(self.unfinished.keys().copied()) {
            self.update(id, |task| {
                let row = &mut task.row;
                row.due_at = if task.started_at.is_none() {
                    task.call.due_at(now)
                } else {
                    row.due_at - before + now
                };
                row.lease_until = row.lease_until.map(|until| until - before + now);
                if row.claim_token.is_none()
                    && row.waits_for.is_none_or(|what| what == WaitsFor::Time)
                {
                    row.waits_for = WaitsFor::time(row.due_at, now);
                }
                task.stored_at = now;
            });
        }
        for id in Vec::from_iter(self.ended.keys().copied()) {
            if let Some((task, end)) = self.take_ended(id) {
                let kept_until = end.kept_until.map(|until| until - before + now);
                self.put_ended(
                    task,
                    End { ended_at: end.ended_at - before + now, kept_until, ..end },
                );
            }
        }
    }
}
