//! Which limit keys of one name have tasks, and whose turn it is.
//!
//! A worker remembers the keys that it has seen, so that a claim need not search for them. It learns of
//! a key from a task that runs or has just come due, and from a *sweep*, which pages through all of
//! them. A sweep goes on at once only at the start, and when more tasks have come than could be read.
//! Otherwise it takes a short page at each periodic poll, for the few tasks that nothing else shows.
//!
//! A key is forgotten when it has no task, and *rests* while it is at its rate. Neither happens while
//! one of its tasks is running, since that may be handed back.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

use crate::model::units::Micros;
use crate::model::{KeyPage, Position, QueuedTask};

/// Beyond this many keys with room, those that have had their turn make way for the sweep.
const MOST_KNOWN: usize = 4000;
/// Beyond this many, a key that is at its rate is left for a sweep to find again.
const MOST_RESTING: usize = 100_000;
const LONG_PAGE: usize = 1000;
const SHORT_PAGE: usize = 100;
/// A task can be committed this long after it came due, and still count as an arrival.
const LONGEST_COMMIT: Micros = 10_000_000;

pub(super) struct KeyTurns {
    turns: VecDeque<String>,
    /// Each known key has a place before which it has no task without a priority. While an old
    /// transaction is open, reading from there saves walking past all that the key has run.
    cursors: HashMap<String, Position>,
    resting: HashSet<String>,
    wake_ups: BTreeSet<(Micros, String)>,
    /// The first key that there was no room to remember is free at this time.
    sweep_at: Option<Micros>,
    /// The sweep has passed the keys up to this one.
    swept: String,
    /// The sweep must reach the last key this often before it may slow down.
    laps: u8,
    is_review_due: bool,
    expects_arrivals: bool,
    newest: Option<Position>,
    arrivals_read_at: Micros,
    /// Calls with a priority were waiting at the last poll.
    pub(super) has_priorities: bool,
}

impl KeyTurns {
    pub(super) fn new() -> Self {
        let (turns, cursors, resting, wake_ups, swept) = Default::default();
        Self {
            turns,
            cursors,
            resting,
            wake_ups,
            sweep_at: None,
            swept,
            laps: 1,
            is_review_due: false,
            expects_arrivals: true,
            newest: None,
            arrivals_read_at: 0,
            has_priorities: false,
        }
    }

    pub(super) fn expect_arrivals(&mut self) {
        self.expects_arrivals = true;
    }

    /// A task may have been committed behind a cursor.
    pub(super) fn review(&mut self) {
        self.is_review_due = true;
        self.cursors.values_mut().for_each(|cursor| *cursor = Position::START);
    }

    /// Returns how many of the newest tasks to read, and since when.
    pub(super) fn arrivals_wanted(&self) -> (usize, Micros) {
        (if self.expects_arrivals { SHORT_PAGE } else { 0 }, self.arrivals_read_at - LONGEST_COMMIT)
    }

    pub(super) fn note_arrivals(&mut self, newest: &[QueuedTask], now: Micros) {
        if !std::mem::take(&mut self.expects_arrivals) {
            return;
        }
        if newest.get(SHORT_PAGE - 1).is_some_and(|last| Some(last.position()) > self.newest) {
            self.hurry();
        }
        self.newest = self.newest.max(newest.first().map(QueuedTask::position));
        self.arrivals_read_at = now;
    }

    /// Returns after which key to read a page, and how long, if one is wanted.
    pub(super) fn page_wanted(&self, running: usize) -> Option<(&str, usize)> {
        let size = if self.laps > 0 { LONG_PAGE } else { SHORT_PAGE };
        ((self.laps > 0 || self.is_review_due) && self.turns.len() < MOST_KNOWN + running)
            .then_some((&self.swept, size))
    }

    pub(super) fn is_sweeping(&self, running: usize) -> bool {
        self.laps > 0 && self.page_wanted(running).is_some()
    }

    pub(super) fn note_page(&mut self, KeyPage { mut keys, is_last }: KeyPage) {
        keys.iter().for_each(|key| self.add(key, Position::START));
        self.swept = keys.pop().filter(|_| !is_last).unwrap_or_default();
        self.laps = self.laps.saturating_sub(is_last.into());
        self.is_review_due = false;
    }

    /// The key has a task at this place.
    pub(super) fn add(&mut self, key: &str, place: Position) {
        if let Some(cursor) = self.cursors.get_mut(key) {
            *cursor = place.min(*cursor);
        } else if self.turns.len() > 10 * MOST_KNOWN {
            self.hurry();
        } else if !self.resting.contains(key) {
            self.cursors.insert(key.to_owned(), Position::START);
            self.turns.push_back(key.to_owned());
        }
    }

    /// Gives those keys a turn again whose rest is over.
    pub(super) fn wake(&mut self, now: Micros) {
        while self.wake_ups.first().is_some_and(|(at, _)| *at <= now)
            && let Some((_, key)) = self.wake_ups.pop_first()
        {
            self.resting.remove(&key);
            self.add(&key, Position::START);
        }
        if self.sweep_at.take_if(|at| *at <= now).is_some() {
            self.hurry();
        }
    }

    pub(super) fn next_wake_up(&self) -> Option<Micros> {
        self.wake_ups.first().map(|(at, _)| *at).into_iter().chain(self.sweep_at).min()
    }

    pub(super) fn in_turn(&self) -> impl Iterator<Item = &String> {
        self.turns.iter()
    }

    /// Returns `None` if the key is resting or unknown.
    pub(super) fn cursor(&self, key: &str) -> Option<Position> {
        self.cursors.get(key).copied()
    }

    pub(super) fn set_cursor(&mut self, key: &str, place: Position) {
        match self.cursors.get_mut(key) {
            Some(cursor) => *cursor = place,
            None => self.add(key, Position::START),
        }
    }

    /// Takes keys out of their turns, each for good or until a time.
    pub(super) fn remove(&mut self, keys: Vec<(String, Option<Micros>)>) {
        if keys.is_empty() {
            return;
        }
        for (key, until) in keys {
            self.cursors.remove(&key);
            match until {
                Some(until) if self.resting.len() >= MOST_RESTING => {
                    self.sweep_at = Some(self.sweep_at.map_or(until, |at| at.min(until)));
                }
                Some(until) if self.resting.insert(key.clone()) => {
                    self.wake_ups.insert((until, key));
                }
                _ => {}
            }
        }
        self.turns.retain(|key| self.cursors.contains_key(key));
    }

    /// These keys have had their turn.
    pub(super) fn served(&mut self, keys: &HashSet<&str>, running: usize) {
        let (served, others): (Vec<_>, Vec<_>) =
            self.turns.drain(..).partition(|key| keys.contains(&**key));
        self.turns = others.into();
        if self.laps > 0 && self.turns.len() + served.len() >= MOST_KNOWN + running {
            self.hurry();
            for key in &served {
                self.cursors.remove(key);
            }
        } else {
            self.turns.extend(served);
        }
    }

    /// Makes the sweep pass every key without a pause.
    fn hurry(&mut self) {
        self.laps = if self.swept.is_empty() { 1 } else { 2 };
    }
}
