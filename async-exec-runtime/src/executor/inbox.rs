//! The way in for a burst of calls, which keeps their callers off the workers' lock. Without it
//! the benchmark's floods take about half as long again.

use super::queue::Queue;
use super::state::State;
use super::workers::Group;
use super::{Entry, Executor, Kind, TaskId};
use crate::util::sync::atomic::{AtomicBool, Ordering};
use crate::util::sync::{Mutex, MutexGuard};

/// Locked after the executor's state, never before it.
#[derive(Default)]
pub(super) struct Inbox {
    /// Only a hint, so that a lone call does not take two locks.
    is_open: AtomicBool,
    calls: Mutex<Calls>,
}

#[derive(Default)]
pub(super) struct Calls {
    /// The tail of the executor's queue.
    queue: Queue,
    /// How many more calls are sure to be admitted.
    room: usize,
    /// It takes calls of one kind of function, since they go to one group of workers.
    blocking: bool,
    last_id: TaskId,
}

impl State {
    /// Whether a worker of this group is bound to come to the lock before a further task of the
    /// group could start.
    #[inline]
    pub(super) fn is_attended(&self, group: Group) -> bool {
        self.workers.searching(group) >= self.workers[group].enough_searching
            || self.slots.taken >= self.slot_count()
    }
}

impl Executor {
    /// Hands the call back if it needs a decision.
    #[inline]
    pub(super) fn put_in_inbox(&self, mut entry: Entry) -> Result<TaskId, Entry> {
        if !self.inbox.is_open.load(Ordering::Relaxed) || entry.limit.is_some() {
            return Err(entry);
        }
        let mut calls = self.inbox.calls.lock();
        if calls.room == 0
            || calls.blocking != entry.blocking
            || self.env.draining.load(Ordering::SeqCst)
            || self.env.tokio_lost.is_raised()
        {
            return Err(entry);
        }
        calls.room -= 1;
        calls.last_id += 1;
        entry.id = calls.last_id;
        calls.queue.push(entry);
        Ok(calls.last_id)
    }

    /// Opens it for calls like the one that was just admitted, if that one found a backlog.
    #[inline]
    pub(super) fn open_inbox(&self, state: &mut State, blocking: bool) {
        let group = state.group_for(blocking);
        let backlog = state.queue.len() + state.workers[group].ready.len();
        let has_its_workers = match state.kind {
            Kind::ThreadPool => state.workers[Group::Threads].size >= state.bounds.core,
            kind => kind == Kind::Tokio,
        };
        if backlog < 2 || !has_its_workers || !state.is_attended(group) || !state.waiters.is_empty()
        {
            return;
        }
        let load = state.slots.taken + state.queue.len() + state.held();
        let room = state.slot_count().saturating_add(state.bounds.queue).saturating_sub(load);
        if room > 0 && !state.is_closed {
            let mut calls = self.inbox.calls.lock();
            (calls.room, calls.blocking, calls.last_id) = (room, blocking, state.last_id);
            self.inbox.is_open.store(true, Ordering::Relaxed);
            state.inbox_for = Some(group);
        }
    }

    /// Moves its calls to the queue. It must be open.
    pub(super) fn empty_inbox(&self, state: &mut State) -> MutexGuard<'_, Calls> {
        let mut calls = self.inbox.calls.lock();
        state.queue.append(&mut calls.queue);
        state.last_id = calls.last_id;
        calls
    }

    #[inline]
    pub(super) fn close_inbox(&self, state: &mut State) {
        if state.inbox_for.take().is_some() {
            let mut calls = self.empty_inbox(state);
            calls.room = 0;
            calls.queue.trim();
            self.inbox.is_open.store(false, Ordering::Relaxed);
            drop(calls);
            state.assign_slots();
        }
    }

    /// The state with every admitted task in it.
    #[inline]
    pub(super) fn whole_state(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        self.close_inbox(&mut state);
        state
    }
}
