//! The workers of an executor as its lock sees them: who takes what, who sleeps and who leaves.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;

use super::config::Kind;
use super::state::{Effect, SeatRecord, Seated, State};
use super::stats::Counters;
use super::{Entry, Slot};

pub(super) const THREADS: usize = 0;
pub(super) const TOKIO: usize = 1;

/// Lets an empty queue give back the memory of a burst.
pub(super) fn trim(queue: &mut VecDeque<Entry>) {
    const SPARE_CAPACITY: usize = 65_536;
    if queue.is_empty() {
        queue.shrink_to(SPARE_CAPACITY);
    }
}

/// A queued task is in its caller's cache. Fetching several at once takes no longer than one.
#[inline]
fn read_ahead(queue: &VecDeque<Entry>, ticket: u64) {
    const AT_ONCE: usize = 16;
    if ticket.is_multiple_of(AT_ONCE as u64) {
        let next = queue.iter().take(AT_ONCE);
        std::hint::black_box(next.fold(0, |all, entry| all | entry.runnable.metadata()));
    }
}

/// The queue comes first, for the same reason as in [`State`].
#[repr(C)]
pub(super) struct Crew {
    pub(super) queue: VecDeque<Entry>,
    /// A stack, so that the same few workers stay warm and the others time out.
    pub(super) idle: Vec<(usize, Waker)>,
    pub(super) searching: usize,
    pub(super) workers: usize,
    /// A worker has just failed to start, so the next is left for a later change to hire.
    pub(super) short_handed: bool,
    most_searching: usize,
}

impl Crew {
    pub(super) fn new(most_searching: usize) -> Self {
        Self {
            queue: VecDeque::new(),
            idle: Vec::new(),
            searching: 0,
            workers: 0,
            short_handed: false,
            most_searching,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Duty {
    Busy,
    Searching,
    Idle,
}

/// A worker that is already counted, and has yet to be started.
pub(super) struct Hire {
    pub(super) crew: usize,
    pub(super) seat: usize,
    pub(super) slot: Arc<Slot>,
    pub(super) first: Option<Entry>,
}

impl State {
    /// Admits waiting calls, and sees to it that a task which could start has a searcher.
    #[inline]
    pub(super) fn rebalance(&mut self, counters: &Counters) {
        if !self.lobby.is_empty() {
            self.admit_from_lobby(counters);
        }
        for crew in [THREADS, TOKIO] {
            let Crew { queue, searching, most_searching, .. } = &self.crews[crew];
            if queue.len().min(*most_searching) > *searching && self.running < self.bounds.max {
                self.send_searchers(crew);
            }
        }
    }

    /// Whether a longer queue would call for no further searcher.
    #[inline]
    pub(super) fn is_attended(&self, crew: usize) -> bool {
        self.crews[crew].searching >= self.crews[crew].most_searching
            || self.running >= self.slots()
    }

    fn send_searchers(&mut self, crew: usize) {
        let short_handed = std::mem::take(&mut self.crews[crew].short_handed);
        let may_hire = !short_handed || self.crews[crew].workers == 0;
        let wanted = self.startable(crew).min(self.crews[crew].most_searching);
        while self.crews[crew].searching < wanted {
            if let Some((seat, waker)) = self.crews[crew].idle.pop() {
                self.seats[seat].worker = Some((crew, Duty::Searching));
                self.crews[crew].searching += 1;
                self.later(Effect::Wake(waker));
            } else if may_hire && self.crews[crew].workers < self.slots() {
                self.hire(crew, None);
            } else {
                break;
            }
        }
    }

    /// How many of this crew's tasks are among the oldest, for which slots are free.
    #[inline]
    fn startable(&self, crew: usize) -> usize {
        let free = self.slots().saturating_sub(self.running);
        let (own, other) = (&self.crews[crew].queue, &self.crews[1 - crew].queue);
        let ahead = match own.front() {
            Some(head) if !other.is_empty() => {
                other.partition_point(|entry| entry.ticket < head.ticket)
            }
            _ => 0,
        };
        own.len().min(free.saturating_sub(ahead))
    }

    pub(super) fn hire(&mut self, crew: usize, first: Option<Entry>) {
        let (seat, slot) = self.add_seat();
        self.seats[seat].worker = Some((crew, Duty::Busy));
        self.crews[crew].workers += 1;
        match &first {
            Some(entry) => self.sit(seat, entry),
            None => self.assign(seat, Duty::Searching),
        }
        self.later(Effect::Hire(Box::new(Hire { crew, seat, slot, first })));
    }

    pub(super) fn add_seat(&mut self) -> (usize, Arc<Slot>) {
        let slot = Arc::<Slot>::default();
        let record = SeatRecord { slot: Arc::clone(&slot), task: None, worker: None };
        (self.seats.insert(record), slot)
    }

    #[inline]
    pub(super) fn sit(&mut self, seat: usize, entry: &Entry) {
        let record = &mut self.seats[seat];
        record.slot.begin();
        record.task = Some(Seated::of(entry));
        *if record.worker.is_some() { &mut self.running } else { &mut self.visiting } += 1;
    }

    /// Frees the seat's slot and permit, if it has a task. One that is only resting has not `ended`.
    #[inline]
    pub(super) fn settle(&mut self, seat: usize, ended: bool) {
        let record = &mut self.seats[seat];
        let Some(task) = record.task.take() else { return };
        if record.worker.is_some() {
            self.running -= 1;
            self.settled += u64::from(ended && !task.outlived);
        } else {
            self.visiting -= 1;
        }
        if !self.lenders.is_empty() || !self.loans.is_empty() {
            self.lenders.remove(&task.ticket);
            self.loans.remove(&task.ticket);
        }
        if let Some(lane) = task.lane {
            self.return_permit(lane);
        }
    }

    #[inline]
    pub(super) fn duty(&self, seat: usize) -> Duty {
        self.seats[seat].worker.map_or(Duty::Busy, |(_, duty)| duty)
    }

    /// For [`Duty::Idle`], the caller adds the worker to the idle stack.
    #[inline]
    pub(super) fn assign(&mut self, seat: usize, new: Duty) {
        let Some((crew, duty)) = &mut self.seats[seat].worker else { return };
        if *duty == new {
            return;
        }
        let crew = &mut self.crews[*crew];
        match std::mem::replace(duty, new) {
            Duty::Searching => crew.searching -= 1,
            Duty::Idle => crew.idle.retain(|(idle, _)| *idle != seat),
            Duty::Busy => {}
        }
        crew.searching += usize::from(new == Duty::Searching);
    }

    #[inline]
    pub(super) fn take_next(&mut self, crew: usize, seat: usize) -> Option<Entry> {
        if self.is_overstaffed() || self.startable(crew) == 0 {
            return None;
        }
        let entry = self.crews[crew].queue.pop_front()?;
        self.assign(seat, Duty::Busy);
        self.sit(seat, &entry);
        Some(entry)
    }

    /// The common step in a backlog: a worker swaps its ended task for the next one. No count but
    /// the queue's changes, and that stays above zero, so the state needs no rebalancing.
    #[inline]
    pub(super) fn swap_for_next(&mut self, crew: usize, seat: usize) -> Option<Entry> {
        let is_plain_backlog = self.crews[crew].queue.len() > 1
            && self.crews[1 - crew].queue.is_empty()
            && !self.crews[crew].short_handed
            && self.inbox_for != Some(1 - crew)
            && self.lobby.is_empty()
            && self.lenders.is_empty()
            && self.loans.is_empty()
            && self.kind != Kind::ThreadPerTask
            && self.running.max(self.crews[THREADS].workers) <= self.bounds.max;
        let record = &mut self.seats[seat];
        let task = record
            .task
            .as_mut()
            .filter(|task| is_plain_backlog && task.lane.is_none() && !task.outlived)?;
        let entry = self.crews[crew].queue.pop_front()?;
        read_ahead(&self.crews[crew].queue, entry.ticket);
        record.slot.begin();
        self.settled += 1;
        *task = Seated::of(&entry);
        Some(entry)
    }

    /// A pool whose maximum was lowered.
    #[inline]
    pub(super) fn is_overstaffed(&self) -> bool {
        self.kind == Kind::ThreadPool && self.crews[THREADS].workers > self.bounds.max
    }

    pub(super) fn remove_seat(&mut self, seat: usize) {
        self.settle(seat, true);
        self.assign(seat, Duty::Busy);
        if let Some((crew, _)) = self.seats.remove(seat).worker {
            self.crews[crew].workers -= 1;
            // A child that this worker was expected to take may now need its parent.
            self.wake_lenders();
        }
    }

    /// Sends every idle worker to look again, at new bounds or at `closed`.
    pub(super) fn rouse_all(&mut self) {
        for crew in [THREADS, TOKIO] {
            for (seat, waker) in std::mem::take(&mut self.crews[crew].idle) {
                self.assign(seat, Duty::Searching);
                self.later(Effect::Wake(waker));
            }
        }
        self.wake_lenders();
    }
}
