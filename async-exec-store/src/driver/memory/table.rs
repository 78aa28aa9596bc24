//! The rows of the tasks, and their indexes.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::model::units::{Micros, micros};
use crate::model::{CRASHES_OF_A_SUSPECT, Claim, NewTask, Start};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum State {
    Ready,
    Suspect,
    Running,
    Done,
    Dead,
}

/// Its fields mean what the columns of the SQL stores do.
pub(super) struct Row {
    pub(super) name: &'static str,
    pub(super) payload: String,
    pub(super) state: State,
    pub(super) due_at: Micros,
    pub(super) attempts: u32,
    pub(super) crashes: i64,
    pub(super) claim: Option<i64>,
    pub(super) error: Option<String>,
    dedup_key: Option<String>,
    start: Start,
}

/// Waiting tasks are in order within their name, and the others within their state.
type IndexKey = (State, &'static str);

impl Row {
    fn index_key(&self) -> IndexKey {
        (self.state, if self.state <= State::Suspect { self.name } else { "" })
    }

    pub(super) fn make_ready(&mut self, due_at: Micros) {
        self.state =
            if self.crashes >= CRASHES_OF_A_SUSPECT { State::Suspect } else { State::Ready };
        (self.due_at, self.claim) = (due_at, None);
    }
}

#[derive(Default)]
pub(super) struct Table {
    pub(super) rows: BTreeMap<i64, Row>,
    index: BTreeMap<IndexKey, BTreeSet<(Micros, i64)>>,
    keys: HashMap<(&'static str, String), i64>,
    last_id: i64,
    has_changed: bool,
}

fn first_due(start: Start, now: Micros) -> Micros {
    match start {
        Start::After(delay) => now + micros(delay),
        Start::At(time) => time.max(now),
    }
}

impl Table {
    /// Returns its id, or that of the task that has its key.
    pub(super) fn insert(&mut self, task: &NewTask, now: Micros) -> i64 {
        let id = self.last_id + 1;
        if let Some(key) = &task.dedup_key {
            let holder = *self.keys.entry((task.name, key.clone())).or_insert(id);
            if holder != id {
                return holder;
            }
        }
        let row = Row {
            name: task.name,
            payload: task.payload.clone(),
            state: State::Ready,
            due_at: first_due(task.start, now),
            attempts: 0,
            crashes: 0,
            claim: None,
            error: None,
            dedup_key: task.dedup_key.clone(),
            start: task.start,
        };
        (self.last_id, self.has_changed) = (id, true);
        self.put(id, row);
        id
    }

    fn put(&mut self, id: i64, row: Row) {
        self.index.entry(row.index_key()).or_default().insert((row.due_at, id));
        self.rows.insert(id, row);
    }

    pub(super) fn remove(&mut self, id: i64) -> Option<Row> {
        let row = self.rows.remove(&id)?;
        self.index.get_mut(&row.index_key())?.remove(&(row.due_at, id));
        Some(row)
    }

    pub(super) fn update<T>(&mut self, id: i64, change: impl FnOnce(&mut Row) -> T) -> Option<T> {
        let mut row = self.remove(id)?;
        let (before, output) = (row.state, change(&mut row));
        if let Some(key) = row.dedup_key.take_if(|_| row.state >= State::Done) {
            self.keys.remove(&(row.name, key));
        }
        self.has_changed |= row.state != before;
        self.put(id, row);
        Some(output)
    }

    /// Changes the row if the claim still holds it.
    pub(super) fn update_held(&mut self, claim: Claim, change: impl FnOnce(&mut Row)) -> bool {
        let is_held =
            self.rows.get(&claim.id).and_then(|row| row.claim).map(i64::abs) == Some(claim.token);
        is_held && self.update(claim.id, change).is_some()
    }

    /// The `due_at` and id of each, the earliest first. Only waiting tasks have a `name` here.
    pub(super) fn in_order(
        &self,
        state: State,
        name: &str,
    ) -> impl DoubleEndedIterator<Item = (Micros, i64)> {
        let found = self.index.iter().find(|(key, _)| **key == (state, name));
        found.into_iter().flat_map(|(_, rows)| rows.iter().copied())
    }

    /// Whether it is of suspects, its name, and when its first task is due.
    pub(super) fn queues(&self) -> impl Iterator<Item = (bool, &'static str, Micros)> {
        let waiting = self.index.range(..(State::Running, ""));
        waiting.filter_map(|(&(state, name), rows)| {
            Some((state == State::Suspect, name, rows.first()?.0))
        })
    }

    pub(super) fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    /// For when the clock is exchanged. The new one reads `now`, and the old one read `before`.
    pub(super) fn move_to_clock(&mut self, before: Micros, now: Micros) {
        for id in Vec::from_iter(self.rows.keys().copied()) {
            self.update(id, |row| {
                row.due_at = match (row.state, row.attempts) {
                    (State::Ready, 0) => first_due(row.start, now),
                    _ => row.due_at - before + now,
                };
            });
        }
    }
}
