//! Everything under an executor's lock, and the places in which tasks wait.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::task::Waker;

use async_exec_core::growth::Bounds;
use slab::Slab;

use super::config::{ExecutorConfig, Kind};
use super::crew::{Crew, Duty, Hire, THREADS, TOKIO};
use super::stats::Counters;
use super::{Entry, Slot};
use crate::env::Env;
use crate::task::error::Cause;
use crate::task::label::Label;
use crate::timer::Alarm;

pub(super) enum Effect {
    Wake(Waker),
    Hire(Box<Hire>),
    Refuse(Box<(Entry, Cause)>),
}

/// The permits of one function's `concurrency_limit`.
pub(super) struct Lane {
    pub(super) free: usize,
    pub(super) waiting: VecDeque<Entry>,
}

/// A cache line each, since every worker writes to its own for each task.
#[repr(align(64))]
pub(super) struct SeatRecord {
    pub(super) slot: Arc<Slot>,
    pub(super) task: Option<Seated>,
    /// A worker's crew and duty; `None` for a caller or a guest.
    pub(super) worker: Option<(usize, Duty)>,
}

pub(super) struct Seated {
    pub(super) ticket: u64,
    pub(super) label: Label,
    pub(super) blocking: bool,
    pub(super) lane: Option<u32>,
    /// It has ended and is settled, but its guest still takes up its slot.
    pub(super) outlived: bool,
}

impl Seated {
    #[inline]
    pub(super) fn of(entry: &Entry) -> Self {
        let Entry { ticket, blocking, lane, .. } = *entry;
        Self { ticket, label: entry.label.clone(), blocking, lane, outlived: false }
    }
}

/// What each task changes comes first, in the cache line of the lock.
#[repr(C)]
pub(super) struct State {
    pub(super) settled: u64,
    pub(super) crews: [Crew; 2],
    pub(super) kind: Kind,
    pub(super) bounds: Bounds,
    /// The crew of an `async fn`, and that of a plain `fn`.
    crew_of: [usize; 2],
    pub(super) seats: Slab<SeatRecord>,
    pub(super) lanes: Vec<Lane>,
    pub(super) resting: BTreeMap<u64, (Entry, Alarm)>,
    pub(super) lobby: BTreeMap<u64, (Entry, Option<Waker>)>,
    /// Parents that could not claim a child yet, by their own ticket.
    pub(super) lenders: HashMap<u64, Waker>,
    /// By parent: the child that it awaits and could not claim, and the permits that it lends it.
    pub(super) loans: HashMap<u64, (u64, Vec<u32>)>,
    /// Calls that were cancelled in the lobby, until their caller has heard.
    pub(super) turned_away: HashSet<u64>,
    pub(super) tickets: u64,
    /// Tasks seated on workers, until their worker has settled them.
    pub(super) running: usize,
    /// Tasks seated with their caller or as a guest.
    pub(super) visiting: usize,
    /// Tasks in lanes, or resting.
    pub(super) held: usize,
    pub(super) closed: bool,
    /// The crew for which the inbox is open.
    pub(super) inbox_for: Option<usize>,
    hint: bool,
    first_effect: Option<Effect>,
    more_effects: Vec<Effect>,
}

pub(super) fn position(queue: &VecDeque<Entry>, ticket: u64) -> Option<usize> {
    queue.binary_search_by_key(&ticket, |entry| entry.ticket).ok()
}

#[inline]
pub(super) fn insert_in_order(queue: &mut VecDeque<Entry>, entry: Entry, is_newest: bool) {
    if is_newest {
        queue.push_back(entry);
    } else {
        queue.insert(queue.partition_point(|other| other.ticket < entry.ticket), entry);
    }
}

impl State {
    pub(super) fn new(config: &ExecutorConfig, env: &Env) -> Self {
        let kind = config.kind;
        let crew_of = match kind {
            Kind::Tokio | Kind::Inline if env.is_threadless() => [TOKIO, TOKIO],
            Kind::Tokio | Kind::Inline => [TOKIO, THREADS],
            _ => [THREADS, THREADS],
        };
        // Where workers do not linger, each task needs one sent for it.
        let one_each = matches!(kind, Kind::ThreadPerTask | Kind::Adapter);
        let tokio_threads = env.tokio.as_ref().map_or(0, |tokio| tokio.metrics().num_workers());
        Self {
            kind,
            bounds: config.bounds(),
            crew_of,
            crews: [if one_each { usize::MAX } else { 1 }, tokio_threads + 1].map(Crew::new),
            seats: Slab::new(),
            lanes: Vec::new(),
            resting: BTreeMap::new(),
            lobby: BTreeMap::new(),
            lenders: HashMap::new(),
            loans: HashMap::new(),
            turned_away: HashSet::new(),
            tickets: 0,
            running: 0,
            settled: 0,
            visiting: 0,
            held: 0,
            closed: false,
            inbox_for: None,
            hint: false,
            first_effect: None,
            more_effects: Vec::new(),
        }
    }

    pub(super) fn add_lane(&mut self, limit: usize) -> u32 {
        self.lanes.push(Lane { free: limit, waiting: VecDeque::new() });
        self.lanes.len() as u32 - 1
    }

    #[inline]
    pub(super) fn crew_for(&self, blocking: bool) -> usize {
        self.crew_of[usize::from(blocking)]
    }

    /// How many tasks can run at once without the pool growing.
    #[inline]
    pub(super) fn slots(&self) -> usize {
        match self.kind {
            Kind::ThreadPool => {
                self.crews[THREADS].workers.clamp(self.bounds.core.max(1), self.bounds.max)
            }
            _ => self.bounds.max,
        }
    }

    #[inline]
    pub(super) fn queued(&self) -> usize {
        self.crews[THREADS].queue.len() + self.crews[TOKIO].queue.len()
    }

    pub(super) fn unfinished(&self) -> usize {
        self.running + self.visiting + self.queued() + self.held + self.lobby.len()
    }

    /// Tasks that have finished, though their worker has not come back to say so.
    pub(super) fn unsettled(&self, counters: &Counters) -> usize {
        (counters.left_workers() - self.settled) as usize
    }

    #[inline]
    pub(super) fn has_permit_for(&self, entry: &Entry) -> bool {
        entry.lane.is_none_or(|lane| self.lanes[lane as usize].free > 0)
    }

    #[inline]
    pub(super) fn take_permit(&mut self, entry: &Entry) {
        if let Some(lane) = entry.lane {
            self.lanes[lane as usize].free -= 1;
        }
    }

    pub(super) fn return_permit(&mut self, lane: u32) {
        let lane = &mut self.lanes[lane as usize];
        lane.free += 1;
        if let Some(next) = lane.waiting.pop_front() {
            self.held -= 1;
            self.enqueue(next);
        }
        self.wake_lenders();
    }

    /// Puts an admitted task in its queue, or in its lane if it gets no permit.
    #[inline]
    pub(super) fn enqueue(&mut self, entry: Entry) {
        let is_newest = entry.ticket == self.tickets;
        match entry.lane.filter(|_| !self.has_permit_for(&entry)) {
            Some(lane) => {
                self.held += 1;
                insert_in_order(&mut self.lanes[lane as usize].waiting, entry, is_newest);
            }
            None => {
                self.take_permit(&entry);
                let crew = self.crew_for(entry.blocking);
                insert_in_order(&mut self.crews[crew].queue, entry, is_newest);
            }
        }
    }

    pub(super) fn take_from_queue(&mut self, ticket: u64) -> Option<Entry> {
        self.crews.iter_mut().find_map(|crew| crew.queue.remove(position(&crew.queue, ticket)?))
    }

    pub(super) fn take_from_lane(&mut self, ticket: u64) -> Option<Entry> {
        let mut lanes = self.lanes.iter_mut().map(|lane| &mut lane.waiting);
        let entry = lanes.find_map(|waiting| waiting.remove(position(waiting, ticket)?))?;
        self.held -= 1;
        Some(entry)
    }

    pub(super) fn take_from_lobby(&mut self, ticket: u64) -> Option<Entry> {
        let (entry, caller) = self.lobby.remove(&ticket)?;
        caller.into_iter().for_each(|caller| self.later(Effect::Wake(caller)));
        Some(entry)
    }

    /// Takes a task out of whichever place it waits in, and frees its permit.
    pub(super) fn withdraw(&mut self, ticket: u64, env: &Env) -> Option<Entry> {
        if let Some(entry) = self.take_from_queue(ticket) {
            entry.lane.into_iter().for_each(|lane| self.return_permit(lane));
            return Some(entry);
        }
        if let Some((entry, alarm)) = self.resting.remove(&ticket) {
            env.timer.disarm(alarm);
            self.held -= 1;
            return Some(entry);
        }
        self.take_from_lane(ticket).or_else(|| {
            let entry = self.take_from_lobby(ticket)?;
            self.turned_away.insert(ticket);
            Some(entry)
        })
    }

    pub(super) fn waiting(&self) -> impl Iterator<Item = &Entry> {
        (self.lanes.iter().flat_map(|lane| &lane.waiting))
            .chain(self.crews.iter().flat_map(|crew| &crew.queue))
            .chain(self.resting.values().map(|(entry, _)| entry))
            .chain(self.lobby.values().map(|(entry, _)| entry))
    }

    pub(super) fn wake_lenders(&mut self) {
        if !self.lenders.is_empty() {
            for (_, lender) in std::mem::take(&mut self.lenders) {
                self.later(Effect::Wake(lender));
            }
        }
    }

    pub(super) fn later(&mut self, effect: Effect) {
        // The usual single wake-up needs no allocation.
        match self.first_effect {
            None => self.first_effect = Some(effect),
            Some(_) => self.more_effects.push(effect),
        }
    }

    pub(super) fn refuse_later(&mut self, entry: Entry, cause: Cause) {
        self.later(Effect::Refuse(Box::new((entry, cause))));
    }

    #[inline]
    pub(super) fn take_effects(&mut self) -> Option<(Effect, Vec<Effect>)> {
        self.first_effect.as_ref()?;
        Some((self.first_effect.take()?, std::mem::take(&mut self.more_effects)))
    }

    #[inline]
    pub(super) fn changed_hint(&mut self) -> Option<bool> {
        let has_work = !self.crews[THREADS].queue.is_empty();
        (has_work != self.hint).then(|| {
            self.hint = has_work;
            has_work
        })
    }
}
