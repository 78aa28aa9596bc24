//! What the dispatcher knows of one queue.

use std::time::Duration;

use tokio::time::Instant;

use super::limited::Sweep;
use super::pace::Turnover;
use crate::model::units::{Micros, duration};
use crate::model::{Claimed, Head, Position, Queue};

/// Before trying again for a due task that had no room, or that another worker had locked.
pub(super) const RECHECK: Duration = Duration::from_millis(20);

/// Of the payloads of one queue that wait for a slot.
const MOST_WAITING_BYTES: usize = 16 << 20;

pub(super) struct QueueState {
    pub(super) task: usize,
    pub(super) id: Queue,
    /// That of its calls, or else the task's.
    pub(super) priority: i64,
    pub(super) is_paused: bool,
    due: Option<Instant>,
    /// When its first task came due, by the store's clock, if one was due at the last look.
    due_since: Option<Micros>,
    /// Where the next claim begins. It is set only in a backlog, since a task can be committed behind
    /// it. A survey finds such a task, and so does the claim from the start that ends each backlog.
    pub(super) cursor: Option<Position>,
    /// The same for a task with limits.
    pub(super) sweep: Sweep,
    /// When its last claim was made, if that got nothing.
    pub(super) missed_at: Option<Instant>,
    /// Its first task cannot be claimed ahead.
    pub(super) needs_a_slot: bool,
    /// The largest payload of its last claim, in bytes.
    payload_size: usize,
    /// Since when other work has filled its executor, while no replica has taken its first task.
    pub(super) crowded_out_since: Option<Instant>,
    pub(super) turnover: Turnover,
    /// It is left alone until then, unless a task is announced.
    resting_until: Instant,
    /// How long it rests after the next claim that finds its due tasks all locked.
    rest: Duration,
}

impl QueueState {
    pub(super) fn new(task: usize, id: Queue, own_priority: i32) -> Self {
        Self {
            task,
            priority: id.priority.unwrap_or(own_priority.into()),
            id,
            sweep: Sweep::default(),
            is_paused: false,
            due: None,
            due_since: None,
            cursor: None,
            missed_at: None,
            needs_a_slot: false,
            payload_size: 0,
            crowded_out_since: None,
            turnover: Turnover::default(),
            resting_until: Instant::now(),
            rest: RECHECK,
        }
    }

    /// From when it is worth a claim.
    pub(super) fn due(&self) -> Option<Instant> {
        self.due.filter(|_| !self.is_paused).map(|due| due.max(self.resting_until))
    }

    pub(super) fn is_due(&self, now: Instant) -> bool {
        self.due().is_some_and(|due| due <= now)
    }

    pub(super) fn is_in_backlog(&self) -> bool {
        !self.is_paused && (self.cursor.is_some() || self.sweep.was_fruitful)
    }

    /// How many may be held at once, if they are as large as the last.
    pub(super) fn most_by_size(&self) -> usize {
        MOST_WAITING_BYTES / self.payload_size.max(1)
    }

    pub(super) fn hinted(&mut self, now: Instant) {
        self.sweep.doubt();
        (self.due, self.resting_until) = (Some(now), now);
    }

    pub(super) fn surveyed(&mut self, first_due_at: Option<Micros>, store_now: Micros) {
        self.due = first_due_at.map(|at| Instant::now() + duration(at.saturating_sub(store_now)));
        let due_since = first_due_at.filter(|&at| at <= store_now);
        if due_since.is_none() || due_since > self.due_since {
            self.crowded_out_since = None;
        }
        self.due_since = due_since;
        self.needs_a_slot &= first_due_at.is_some();
        self.sweep.was_fruitful &= first_due_at.is_some();
        self.cursor =
            self.cursor.zip(first_due_at).map(|(cursor, due_at)| match due_at <= cursor.due_at {
                true => Position { due_at, id: 0 },
                false => cursor,
            });
    }

    pub(super) fn claimed(
        &mut self,
        claimed: &[Claimed],
        head: Option<Head>,
        longest_rest: Duration,
    ) {
        let (now, had_cursor) = (Instant::now(), self.cursor.is_some());
        let due_head = head.filter(|head| head.due_in.is_zero());
        self.cursor = due_head.map(|head| head.position).filter(|_| !claimed.is_empty());
        self.due = if had_cursor { Some(now) } else { head.map(|head| now + head.due_in) };
        self.due_since = due_head.map(|head| head.position.due_at);
        self.needs_a_slot = due_head.is_some_and(|head| head.needs_a_slot);
        self.note_claim(claimed, due_head.is_some() && !had_cursor, longest_rest);
    }

    /// After a claim under limits. `None` stands for when something else changes.
    pub(super) fn look_again_in(&mut self, wait: Option<Duration>) {
        self.due = wait.map(|wait| Instant::now() + wait);
    }

    /// It rests if a claim found tasks that were due, and could have none of them.
    pub(super) fn note_claim(
        &mut self,
        claimed: &[Claimed],
        found_some: bool,
        longest_rest: Duration,
    ) {
        self.payload_size = claimed.iter().map(|task| task.payload.len()).max().unwrap_or(0);
        if claimed.is_empty() && found_some {
            self.resting_until = Instant::now() + self.rest;
            self.rest = (self.rest * 2).min(longest_rest.max(RECHECK));
        } else {
            self.rest = RECHECK;
        }
    }
}
