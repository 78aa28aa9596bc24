//! The rows of the tasks, and their indexes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use super::row::{Row, State, first_due};
use crate::model::units::{Micros, duration, micros, random};
use crate::model::{Claim, Claimed, NewTask, Queue};

/// The `due_at` and id of each row, the earliest first.
type InOrder = BTreeSet<(Micros, i64)>;

#[derive(Default)]
pub(super) struct Table {
    pub(super) rows: BTreeMap<i64, Row>,
    /// By limit key. None is empty.
    pub(super) waiting: HashMap<Queue, BTreeMap<String, InOrder>>,
    others: BTreeMap<State, InOrder>,
    keys: HashMap<(String, String), i64>,
    last_id: i64,
    pub(super) has_changed: bool,
}

fn queue_of(row: &Row) -> Queue {
    let (suspect, is_keyed) = (row.state == State::Suspect, !row.limit_key.is_empty());
    Queue { name: row.name.to_string(), suspect, priority: row.priority, is_keyed }
}

impl Table {
    pub(super) fn holder(&self, name: &str, key: &str) -> Option<i64> {
        self.keys.get(&(name.to_owned(), key.to_owned())).copied()
    }

    /// Returns its id, or that of the task that has its key.
    pub(super) fn insert(&mut self, task: &NewTask, now: Micros) -> i64 {
        match task.dedup_key.as_ref().and_then(|key| self.holder(task.name, key)) {
            Some(twin) => {
                self.update(twin, |row| row.merge(task, now));
                twin
            }
            None => self.add(Row::new(task, now)),
        }
    }

    pub(super) fn add(&mut self, row: Row) -> i64 {
        (self.last_id, self.has_changed) = (self.last_id + 1, true);
        self.put(self.last_id, row);
        self.last_id
    }

    fn put(&mut self, id: i64, row: Row) {
        let index = match row.is_waiting() {
            true => self
                .waiting
                .entry(queue_of(&row))
                .or_default()
                .entry(row.limit_key.clone())
                .or_default(),
            false => self.others.entry(row.state).or_default(),
        };
        index.insert((row.due_at, id));
        self.keys.extend(row.dedup_key.clone().map(|key| ((row.name.to_string(), key), id)));
        self.rows.insert(id, row);
    }

    pub(super) fn remove(&mut self, id: i64) -> Option<Row> {
        let row = self.rows.remove(&id)?;
        if let Some(key) = row.dedup_key.clone() {
            self.keys.remove(&(row.name.to_string(), key));
        }
        if !row.is_waiting() {
            self.others.get_mut(&row.state)?.remove(&(row.due_at, id));
            return Some(row);
        }
        let queue = queue_of(&row);
        let keys = self.waiting.get_mut(&queue)?;
        keys.get_mut(&row.limit_key)?.remove(&(row.due_at, id));
        if keys[&row.limit_key].is_empty() {
            keys.remove(&row.limit_key);
        }
        if keys.is_empty() {
            self.waiting.remove(&queue);
        }
        Some(row)
    }

    pub(super) fn update<T>(&mut self, id: i64, change: impl FnOnce(&mut Row) -> T) -> Option<T> {
        let mut row = self.remove(id)?;
        let (before, output) = (row.state, change(&mut row));
        self.has_changed |= row.state != before || row.is_waiting();
        self.put(id, row);
        Some(output)
    }

    pub(super) fn held(&self, claim: Claim) -> Option<&Row> {
        self.rows.get(&claim.id).filter(|row| row.claim.map(i64::abs) == Some(claim.token))
    }

    /// Changes the row if the claim still holds it.
    pub(super) fn update_held<T>(
        &mut self,
        claim: Claim,
        change: impl FnOnce(&mut Row) -> T,
    ) -> Option<T> {
        self.held(claim)?;
        self.update(claim.id, change)
    }

    pub(super) fn claim(
        &mut self,
        id: i64,
        (lease, is_ahead): (Duration, bool),
        now: Micros,
    ) -> Option<Claimed> {
        self.rows.get(&id).filter(|row| row.is_waiting() && row.due_at <= now)?;
        let token = (random() >> 2) as i64 + 1;
        self.update(id, |row| {
            (row.came_due_at, row.started_at, row.start) = (row.due_at, Some(now), None);
            (row.state, row.due_at) = (State::Running, now + micros(lease));
            row.claim = Some(if is_ahead { -token } else { token });
            let (Row { attempts, crashes, .. }, payload) = (&*row, row.payload.clone());
            let (claim, limit_key) = (Claim { id, token }, String::new());
            Claimed {
                claim,
                payload,
                attempts: *attempts,
                crashes: *crashes,
                limit_key,
                waited: duration(now - row.came_due_at),
            }
        })
    }

    /// For a state in which tasks do not wait.
    pub(super) fn in_state(&self, state: State) -> impl DoubleEndedIterator<Item = (Micros, i64)> {
        self.others.get(&state).into_iter().flatten().copied()
    }

    pub(super) fn in_queue(&self, queue: &Queue, key: &str) -> impl Iterator<Item = (Micros, i64)> {
        self.waiting.get(queue).and_then(|keys| keys.get(key)).into_iter().flatten().copied()
    }

    pub(super) fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    /// For when the clock is exchanged. The new one reads `now`, and the old one read `before`.
    pub(super) fn move_to_clock(&mut self, before: Micros, now: Micros) {
        for id in Vec::from_iter(self.rows.keys().copied()) {
            self.update(id, |row| {
                let start = row.start.filter(|_| row.is_waiting());
                row.due_at = start.map_or(row.due_at - before + now, |start| first_due(start, now));
            });
        }
    }
}
