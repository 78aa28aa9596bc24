//! What programs have done, and the promises that it must keep.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::UNIX_EPOCH;

use async_exec_store::TaskState;
use serde::{Deserialize, Serialize};

use crate::Line;

/// A kind of event.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum What {
    /// A run of the function has.
    Began,
    /// A child has begun, with its label for a life and its id for a value.
    Child,
    /// The work of a step has made this token.
    Ran,
    /// The same in a step with an undo.
    Charged,
    /// The same in a transaction, which may not commit.
    Booked,
    /// The same in a transaction with an undo.
    Reserved,
    /// A cursor's page has.
    Paged,
    /// A step has returned this.
    Got,
    /// A value was the right one, or else this is 0.
    Matched,
    /// The test has had this signal accepted.
    Sent,
    /// A run has come to a wait.
    Awaits,
    /// That has returned this signal, or 0 at its timeout.
    Received,
    /// An undo call for this token has.
    UndoBegan,
    /// It has run to its end.
    UndoEnded,
}
use What::*;

/// One thing that happened.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    what: What,
    /// The id of the task.
    pub task: i64,
    life: String,
    step: usize,
    value: i64,
    #[serde(skip)]
    time: i64,
}

impl Event {
    /// As of now.
    pub fn new(what: What, task: i64, life: &str, step: usize, value: i64) -> Self {
        let time = UNIX_EPOCH.elapsed().unwrap().as_micros() as i64;
        Self { what, task, life: life.to_owned(), step, value, time }
    }

    /// `None` if a replica has printed something else.
    pub fn parse(line: &Line) -> Option<Self> {
        Some(Self { time: line.number, ..serde_json::from_str(&line.word).ok()? })
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", serde_json::to_string(self).unwrap(), self.time)
    }
}

/// The events of one test.
#[derive(Default)]
pub struct History(pub Vec<Event>);

/// The events of a task until it ends or starts afresh.
struct Life<'a>(Vec<&'a Event>);

impl History {
    /// `states` has how each task ended that is still stored, and `bookings` the tokens that were committed.
    /// A worker that `may_thaw` can begin work after its successor has stored that.
    pub fn check(mut self, states: &BTreeMap<i64, TaskState>, bookings: &[i64], may_thaw: bool) {
        self.0.sort_by_key(|event| event.time);
        let mut lives = BTreeMap::<_, Life<'_>>::new();
        for event in self.0.iter().filter(|event| event.what != Sent) {
            lives.entry(&event.life).or_insert(Life(Vec::new())).0.push(event);
        }
        let began = self.0.iter().filter(|event| event.what == Began);
        let mut seen = BTreeSet::new();
        let began = began.filter(|event| seen.insert(&event.life));
        let last_lives = BTreeMap::from_iter(began.map(|event| (event.task, &event.life)));
        for (key, life) in &lives {
            let task = life.0[0].task;
            let is_last = last_lives.get(&task) == Some(key);
            let state = states.get(&task);
            life.check_steps(bookings, may_thaw);
            life.check_undo(state.map(|&state| is_last && state == TaskState::Done), bookings);
        }
        for task in BTreeSet::from_iter(
            self.0.iter().filter(|event| event.what == Sent).map(|event| event.task),
        ) {
            self.check_signals(task);
        }
    }

    fn check_signals(&self, task: i64) {
        let events = Vec::from_iter(self.0.iter().filter(|event| event.task == task));
        let (mut sent, mut received, mut sent_before) = (0, 0, BTreeMap::new());
        let mut answered = BTreeSet::new();
        for event in &events {
            let wait = (&event.life, event.step);
            match event.what {
                Sent => sent = event.value,
                Awaits => drop(sent_before.entry(wait).or_insert(sent)),
                Received if !answered.insert(wait) => {}
                Received if event.value == 0 => {
                    assert!(received >= sent_before[&wait], "a signal is lost: {events:#?}");
                }
                Received => {
                    received += 1;
                    assert_eq!(event.value, received, "a signal is lost or doubled: {events:#?}");
                }
                _ => {}
            }
        }
    }
}

impl Life<'_> {
    fn of(&self, kinds: &[What]) -> impl Iterator<Item = &Event> {
        self.0.iter().copied().filter(|event| kinds.contains(&event.what))
    }

    fn check_steps(&self, bookings: &[i64], may_thaw: bool) {
        let (all, mut got, mut pages) = (&self.0, BTreeMap::new(), BTreeMap::new());
        for event in all {
            match event.what {
                Got | Child => {
                    let first = got.entry(event.step).or_insert(event.value);
                    assert_eq!(
                        *first, event.value,
                        "a step has two values, or a call two children: {all:#?}"
                    );
                }
                Ran | Charged | Booked | Reserved | Paged if !may_thaw => {
                    assert!(!got.contains_key(&event.step), "a stored step ran again: {all:#?}");
                    let before = pages.insert(event.step, event.value).unwrap_or(0);
                    let is_next =
                        event.what != Paged || (before..=before + 1).contains(&event.value);
                    assert!(is_next, "a cursor has jumped: {all:#?}");
                }
                Matched => assert_eq!(event.value, 1, "a wrong value: {all:#?}"),
                _ => {}
            }
        }
        for step in BTreeSet::from_iter(self.of(&[Booked, Reserved]).map(|event| event.step)) {
            let tokens = self.of(&[Booked, Reserved]).filter(|event| event.step == step);
            let committed = Vec::from_iter(
                tokens.map(|event| event.value).filter(|token| bookings.contains(token)),
            );
            let is_once =
                got.get(&step).map_or(committed.len() <= 1, |&token| committed == [token]);
            assert!(is_once, "step {step} has committed {committed:?}: {all:#?}");
        }
    }

    /// `has_succeeded` is `None` if that is not known.
    fn check_undo(&self, has_succeeded: Option<bool>, bookings: &[i64]) {
        let (all, mut undone, mut ended) = (&self.0, Vec::new(), BTreeSet::new());
        for event in self.of(&[UndoBegan, UndoEnded]) {
            if event.what == UndoEnded {
                ended.insert(event.step);
            } else if !undone.contains(&event.step) {
                assert!(
                    undone.iter().all(|step| ended.contains(step)),
                    "undo calls overlap: {all:#?}"
                );
                undone.push(event.step);
            }
            let mut got = self.of(&[Got]).filter(|got| got.step == event.step);
            assert!(got.all(|got| got.value == event.value), "an undo has another value: {all:#?}");
        }
        let took_effect = self
            .of(&[Charged, Reserved])
            .filter(|event| event.what == Charged || bookings.contains(&event.value));
        let due = Vec::from_iter(
            BTreeSet::from_iter(took_effect.map(|event| event.step)).into_iter().rev(),
        );
        match has_succeeded {
            Some(true) => assert_eq!(undone, [0; 0], "{all:#?}"),
            None if undone.is_empty() => {}
            _ => assert_eq!(undone, due, "{all:#?}"),
        }
    }
}
