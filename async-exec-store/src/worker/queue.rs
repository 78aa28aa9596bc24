//! What the dispatcher knows of one queue.

use std::time::Duration;

use tokio::time::Instant;

use super::definition::Task;
use super::keys::KeyTurns;
use super::pace::Turnover;
use super::shared::BackOff;
use crate::model::units::{Micros, duration};
use crate::model::{Admits, Batch, Claimed, Position, QueueId, QueuedTask};

/// The payloads of one queue that wait for a slot may total this much.
const MOST_WAITING_BYTES: usize = 4 << 20;

/// When something is next worth a try. That is put off while others keep its rows locked.
pub(super) struct Due {
    at: Option<Instant>,
    resting_until: Instant,
    rest: BackOff,
}

impl Due {
    pub(super) fn never() -> Self {
        Self { at: None, resting_until: Instant::now(), rest: BackOff::default() }
    }

    pub(super) fn time(&self) -> Option<Instant> {
        self.at.map(|at| at.max(self.resting_until))
    }

    /// `None` stands for when something else changes.
    pub(super) fn set(&mut self, time: Option<Micros>, store_now: Micros) {
        self.at = time.map(|time| Instant::now() + duration(time.saturating_sub(store_now)));
    }

    pub(super) fn note_try(&mut self, was_blocked: bool, longest_rest: Duration) {
        if was_blocked {
            self.resting_until = Instant::now() + self.rest.next(longest_rest);
        } else {
            self.rest = BackOff::default();
        }
    }

    fn wake(&mut self, is_due: bool) {
        self.resting_until = Instant::now();
        self.at = is_due.then_some(self.resting_until).or(self.at);
    }
}

pub(super) struct QueueState {
    pub(super) task: usize,
    pub(super) id: QueueId,
    /// A call without a priority goes here, so an announcement of the call's name needs no poll.
    is_usual: bool,
    /// A queue has key turns if it is claimed under limits. It then has the calls with a priority too.
    pub(super) keys: Option<KeyTurns>,
    /// The queue's first task has this priority.
    pub(super) priority: i64,
    /// A claim must admit this to take the first task.
    pub(super) needs: Admits,
    pub(super) is_paused: bool,
    pub(super) due: Due,
    /// The queue's first task was here at the last poll, if that task was due.
    first: Option<Position>,
    /// The next claim begins here. The cursor is set only in a backlog, since a task can be committed behind it. A poll
    /// finds such a task, and so does the claim from the start that ends each backlog.
    pub(super) cursor: Option<Position>,
    pub(super) is_in_backlog: bool,
    /// Among queues of one priority, the one with the lowest number has the next turn.
    pub(super) turn: u64,
    /// The queue's last claim was made at this time, and got nothing.
    pub(super) missed_at: Option<Instant>,
    /// The largest payload of the queue's last claim was this long.
    payload_size: usize,
    /// Since this time other work has filled the queue's executor, while no replica has taken its first task.
    pub(super) crowded_out_since: Option<Instant>,
    pub(super) turnover: Turnover,
}

impl QueueState {
    /// Returns the queues of all these tasks. Those of calls without a priority have the first turns.
    pub(super) fn all(tasks: &[Task]) -> Vec<Self> {
        let kinds = [(false, false), (true, false), (false, true)];
        let queues = kinds.into_iter().flat_map(|(is_keyed, has_priority)| {
            tasks.iter().enumerate().filter_map(move |(index, task)| {
                let is_by_key = task.definition.limit_by.is_some();
                let is_limited = is_keyed || (task.has_limits() && !is_by_key);
                (!(is_limited && has_priority)).then(|| Self {
                    task: index,
                    id: QueueId { name: task.name().to_owned(), is_keyed, has_priority },
                    is_usual: is_keyed == is_by_key && !has_priority,
                    keys: is_limited.then(KeyTurns::new),
                    priority: task.priority(None),
                    needs: Admits::default(),
                    is_paused: false,
                    due: Due::never(),
                    first: None,
                    cursor: None,
                    is_in_backlog: false,
                    turn: 0,
                    missed_at: None,
                    payload_size: 0,
                    crowded_out_since: None,
                    turnover: Turnover::default(),
                })
            })
        });
        queues.collect()
    }

    /// Returns the time from which the queue is worth a claim.
    pub(super) fn due_at(&self) -> Option<Instant> {
        self.due.time().filter(|_| !self.is_paused)
    }

    pub(super) fn is_due(&self, now: Instant) -> bool {
        self.due_at().is_some_and(|due| due <= now)
    }

    /// Returns how many may be held at once, if they are as large as the last.
    pub(super) fn most_by_size(&self) -> usize {
        MOST_WAITING_BYTES / self.payload_size.max(1)
    }

    /// Notes that a task of the queue's name has been stored.
    pub(super) fn enqueued(&mut self, task: &Task) {
        if self.is_usual {
            self.due.wake(true);
            self.priority = if self.first.is_some() {
                self.priority.max(task.priority(None))
            } else {
                task.priority(None)
            };
            self.keys.iter_mut().for_each(KeyTurns::expect_arrivals);
        }
    }

    /// Notes that a task of the queue's name has given up its place under the limits, or was a suspect.
    pub(super) fn released(&mut self) {
        self.due.wake(self.keys.is_some() && (self.is_usual || self.first.is_some()));
    }

    /// `heads` holds only the heads of the queue's name.
    pub(super) fn polled(&mut self, heads: &[&QueuedTask], task: &Task, store_now: Micros) {
        let is_own = |head: &&&QueuedTask| {
            head.limit_key.is_some() == self.id.is_keyed
                && (self.keys.is_some() || head.priority.is_some() == self.id.has_priority)
        };
        let head =
            heads.iter().filter(is_own).max_by_key(|head| task.priority(head.priority)).copied();
        let (before, needs) = (self.first, self.needs);
        self.saw(head, task, store_now);
        if self.first.is_none() || self.first > before {
            self.crowded_out_since = None;
        }
        self.cursor = self.cursor.zip(self.first).map(|(cursor, first)| cursor.min(first));
        self.is_in_backlog &= self.first.is_some();
        if let Some(keys) = &mut self.keys {
            keys.expect_arrivals();
            // Its first task may be at its limit, so only a claim can tell what the next one needs.
            self.needs = head.map_or(Admits::default(), |_| needs);
            self.due.set(head.map(|_| store_now), store_now);
        }
    }

    /// Updates a queue without limits after a claim.
    pub(super) fn claimed(&mut self, batch: &Batch, task: &Task, longest_rest: Duration) {
        let (had_cursor, priority, needs) = (self.cursor.is_some(), self.priority, self.needs);
        self.saw(batch.head.as_ref(), task, batch.now);
        self.cursor = self.first.filter(|_| !batch.tasks.is_empty());
        self.is_in_backlog = self.cursor.is_some();
        if had_cursor && self.first.is_none() {
            self.due.set(Some(batch.now), batch.now);
        }
        let was_within_reach = !had_cursor && self.priority >= priority && self.needs <= needs;
        self.note_claim(&batch.tasks, self.first.is_some() && was_within_reach, longest_rest);
    }

    /// The queue rests if a claim found tasks that it should have had, and got none of them.
    pub(super) fn note_claim(
        &mut self,
        claimed: &[Claimed],
        found_some: bool,
        longest_rest: Duration,
    ) {
        self.payload_size = claimed.iter().map(|task| task.payload.len()).max().unwrap_or(0);
        self.due.note_try(claimed.is_empty() && found_some, longest_rest);
    }

    fn saw(&mut self, head: Option<&QueuedTask>, task: &Task, store_now: Micros) {
        self.due.set(head.map(|head| head.due_at), store_now);
        self.first = head.filter(|head| head.due_at <= store_now).map(QueuedTask::position);
        self.needs = head.map(QueuedTask::needs).unwrap_or_default();
        self.priority = head.map_or(self.priority, |head| task.priority(head.priority));
    }
}
