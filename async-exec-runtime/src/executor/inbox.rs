//! The way in for a burst of calls, which keeps their callers off the workers' lock. Without it
//! the benchmark's floods take about half as long again.

use super::config::Kind;
use super::entry::{Entry, TaskId};
use super::env::Env;
use super::queue::TaskQueue;
use super::state::State;
use super::workers::Group;
use crate::util::sync::atomic::{AtomicBool, Ordering};
use crate::util::sync::{Mutex, MutexGuard};

/// This is locked after the executor's state, and never before it.
#[derive(Default)]
pub(super) struct Inbox {
    /// This flag is only a hint, so that a lone call does not take two locks.
    is_open: AtomicBool,
    calls: Mutex<Calls>,
}

#[derive(Default)]
struct Calls {
    /// The tail of the executor's queue.
    queue: TaskQueue,
    /// This many more calls are sure to be admitted.
    room: usize,
    /// The inbox takes calls of one kind of function, since they go to one group of workers.
    blocking: bool,
    last_id: TaskId,
}

impl Inbox {
    /// Hands the call back if it needs a decision.
    #[inline]
    pub(super) fn put(&self, mut entry: Entry, env: &Env) -> Result<TaskId, Entry> {
        if !self.is_open.load(Ordering::Relaxed) || entry.limit.is_some() {
            return Err(entry);
        }
        let mut calls = self.calls.lock();
        if calls.room == 0
            || calls.blocking != entry.blocking
            || env.draining.load(Ordering::SeqCst)
            || env.tokio_lost.is_raised()
        {
            return Err(entry);
        }
        calls.room -= 1;
        calls.last_id += 1;
        entry.id = calls.last_id;
        calls.queue.push(entry);
        Ok(calls.last_id)
    }

    /// Opens the inbox for calls like the one that was just admitted, if that one found a backlog.
    #[inline]
    pub(super) fn open(&self, state: &mut State, blocking: bool) {
        let places = &state.places;
        let group = places.group_for(blocking);
        let has_backlog = places.queue.len() + places.workers.ready(group).len() >= 2;
        let has_workers = match places.kind {
            Kind::ThreadPool => places.workers.size(Group::Threads) >= places.bounds.core,
            kind => kind == Kind::Tokio,
        };
        if !(has_backlog && has_workers && state.is_attended(group) && places.waiters.is_empty()) {
            return;
        }
        let load = state.lending.slots_taken() + places.queue.len() + places.held();
        let room = places.slot_count().saturating_add(places.bounds.queue).saturating_sub(load);
        if room > 0 && !state.is_closed {
            let mut calls = self.calls.lock();
            (calls.room, calls.blocking, calls.last_id) = (room, blocking, state.last_id);
            self.is_open.store(true, Ordering::Relaxed);
            state.inbox_for = Some(group);
        }
    }

    /// Moves the inbox's calls to the queue. The inbox must be open.
    pub(super) fn empty(&self, state: &mut State) {
        drop(self.empty_locked(state));
    }

    fn empty_locked(&self, state: &mut State) -> MutexGuard<'_, Calls> {
        let mut calls = self.calls.lock();
        state.places.queue.append(&mut calls.queue);
        state.last_id = calls.last_id;
        calls
    }

    #[inline]
    pub(super) fn close(&self, state: &mut State) {
        if state.inbox_for.take().is_some() {
            let mut calls = self.empty_locked(state);
            calls.room = 0;
            calls.queue.trim();
            self.is_open.store(false, Ordering::Relaxed);
            drop(calls);
            state.assign_slots();
        }
    }
}
