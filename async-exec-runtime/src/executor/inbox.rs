//! The way in for a burst of calls, which keeps their callers off the workers' lock.

use std::collections::VecDeque;

use super::config::Kind;
use super::crew::THREADS;
use super::state::State;
use super::{Entry, Executor};
use crate::sync::atomic::{AtomicBool, Ordering};
use crate::sync::{Mutex, MutexGuard};

/// Locked after the executor's state, never before it.
#[derive(Default)]
pub(super) struct Inbox {
    /// Only a hint, so that a lone call does not take two locks.
    is_open: AtomicBool,
    tray: Mutex<Tray>,
}

#[derive(Default)]
struct Tray {
    /// The tail of one crew's queue.
    entries: VecDeque<Entry>,
    /// How many more calls are sure to be queued.
    credit: usize,
    blocking: bool,
    tickets: u64,
}

impl Executor {
    /// Returns the call's ticket, or the call if it needs a decision.
    #[inline]
    pub(super) fn drop_off(&self, mut entry: Entry) -> Result<u64, Entry> {
        if !self.inbox.is_open.load(Ordering::Relaxed) || entry.lane.is_some() {
            return Err(entry);
        }
        let mut tray = self.inbox.tray.lock();
        let draining = self.env.draining.load(Ordering::SeqCst);
        if tray.credit == 0 || tray.blocking != entry.blocking || draining {
            return Err(entry);
        }
        tray.credit -= 1;
        tray.tickets += 1;
        entry.ticket = tray.tickets;
        tray.entries.push_back(entry);
        Ok(tray.tickets)
    }

    /// Opens it for calls like the one that was just admitted, if that one found a backlog.
    #[inline]
    pub(super) fn open_inbox(&self, state: &mut State, blocking: bool) {
        let crew = state.crew_for(blocking);
        if state.crews[crew].queue.len() < 2 || !state.is_attended(crew) {
            return;
        }
        let workers = match state.kind {
            Kind::ThreadPool if state.crews[THREADS].workers >= state.bounds.core => state.slots(),
            Kind::Tokio => state.bounds.max,
            _ => return,
        };
        let credit = workers.saturating_add(state.bounds.queue).saturating_sub(state.unfinished());
        if credit > 0 && state.lobby.is_empty() {
            let mut tray = self.inbox.tray.lock();
            (tray.credit, tray.blocking, tray.tickets) = (credit, blocking, state.tickets);
            self.inbox.is_open.store(true, Ordering::Relaxed);
            state.inbox_for = Some(crew);
        }
    }

    /// Moves its calls to the queue.
    pub(super) fn empty_inbox(&self, state: &mut State, and_close: bool) {
        let Some(crew) = state.inbox_for else { return };
        let mut tray = self.inbox.tray.lock();
        let queue = &mut state.crews[crew].queue;
        if queue.is_empty() {
            std::mem::swap(queue, &mut tray.entries);
        } else {
            queue.append(&mut tray.entries);
        }
        state.tickets = tray.tickets;
        if and_close {
            (tray.credit, state.inbox_for) = (0, None);
            super::crew::trim(&mut tray.entries);
            self.inbox.is_open.store(false, Ordering::Relaxed);
        }
    }

    /// The state with every admitted task in it.
    #[inline]
    pub(super) fn whole_state(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        if state.inbox_for.is_some() {
            self.empty_inbox(&mut state, true);
        }
        state
    }
}
