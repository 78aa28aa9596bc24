//! The executor's side of a handle: waiting for room, lending a slot, and hearing of a halt.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::runtime::RuntimeFlavor;

use super::lending::Wish;
use super::overload::CANNOT_BLOCK;
use super::{Entry, Executor};
use crate::blocking;
use crate::sync::atomic::Ordering::Relaxed;
use crate::task::error::{Cause, TaskError};
use crate::task::frame;
use crate::task::overrun::Overrun;
use crate::timer::Sleep;

const SPIN_FOR_RESULT: Duration = Duration::from_micros(20);
/// After this many vain spins in a row, only one handle in `SPIN_PROBE` tries.
const SPIN_PATIENCE: usize = 4;
const SPIN_PROBE: u64 = 64;

pub(crate) struct Receipt {
    pub(crate) executor: Arc<Executor>,
    pub(crate) ticket: u64,
    blocking: bool,
    pub(super) refused: bool,
    pub(super) worth_a_spin: bool,
    watching: bool,
    lobby: Option<Box<Lobby>>,
    wish: Option<Wish>,
    pub(crate) overrun: Option<Arc<Overrun>>,
}

struct Lobby {
    limit: Option<Sleep>,
    awaited: bool,
}

impl Receipt {
    #[inline]
    pub(super) fn new(executor: Arc<Executor>, ticket: u64, blocking: bool) -> Self {
        let (refused, worth_a_spin, watching) = (false, false, false);
        Self {
            executor,
            ticket,
            blocking,
            refused,
            worth_a_spin,
            watching,
            lobby: None,
            wish: None,
            overrun: None,
        }
    }

    pub(super) fn refuse(&mut self, entry: Entry, cause: Cause) {
        self.executor.refuse(entry, cause);
        self.refused = true;
    }

    pub(crate) fn is_refused(&self) -> bool {
        self.refused
    }

    pub(super) fn enter_lobby(&mut self, limit: Option<Duration>) {
        let limit = limit.map(|limit| self.executor.env.timer.sleep(limit));
        self.lobby = Some(Box::new(Lobby { limit, awaited: false }));
        let in_async_task = frame::try_with(|frame| !frame.blocking);
        if blocking::hosting_runtime().is_none() && in_async_task != Some(true) {
            self.block_for_room();
        }
    }

    pub(crate) fn block_for_room(&mut self) {
        if self.lobby.is_some() {
            let wait = || blocking::block_on(poll_fn(|cx| self.poll_lobby(cx, true)));
            if blocking::step_aside(wait).is_err() {
                self.leave_lobby(CANNOT_BLOCK);
            }
        }
    }

    pub(crate) fn poll_room(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.poll_lobby(cx, false)
    }

    fn poll_lobby(&mut self, cx: &mut Context<'_>, may_block: bool) -> Poll<()> {
        if self.lobby.is_some() {
            self.help(cx, may_block);
        }
        if self.lobby.is_some() {
            return Poll::Pending;
        }
        self.wish = None;
        Poll::Ready(())
    }

    /// Does what the waiter can do to move an unfinished task along.
    #[inline]
    pub(crate) fn help(&mut self, cx: &mut Context<'_>, may_block: bool) {
        self.executor.lend_to(self.ticket, &mut self.wish, cx.waker(), may_block);
        let Some(lobby) = &mut self.lobby else { return };
        lobby.awaited = true;
        if lobby.limit.as_mut().is_some_and(|limit| Pin::new(limit).poll(cx).is_ready()) {
            return self.leave_lobby(Cause::Rejected("the executor stayed full for too long"));
        }
        let mut state = self.executor.state.lock();
        match state.lobby.get_mut(&self.ticket) {
            Some((_, caller)) => *caller = Some(cx.waker().clone()),
            None => (self.lobby, self.refused) = (None, state.turned_away.remove(&self.ticket)),
        }
    }

    fn leave_lobby(&mut self, cause: Cause) {
        self.lobby = None;
        let entry = self.executor.update(|state| {
            self.refused = state.turned_away.remove(&self.ticket);
            state.take_from_lobby(self.ticket)
        });
        if let Some(entry) = entry {
            self.refuse(entry, cause);
            self.executor.note_progress();
        }
    }

    /// Waits a few microseconds for a plain `fn` that has just been handed to a worker, as long
    /// as that has been paying off.
    #[inline]
    pub(crate) fn spin_briefly(&mut self, finished: impl Fn() -> bool) {
        if !std::mem::take(&mut self.worth_a_spin) || !crate::sync::may_spin() || finished() {
            return;
        }
        let vain_spins = &self.executor.vain_spins;
        let vain = vain_spins.load(Relaxed);
        if vain < SPIN_PATIENCE || self.ticket.is_multiple_of(SPIN_PROBE) {
            let paid_off = blocking::spin_until(SPIN_FOR_RESULT, finished);
            vain_spins.store(if paid_off { 0 } else { vain + 1 }, Relaxed);
        }
    }

    /// Resolves if a body was halted that may never end: a blocking one, or one that has lost Tokio
    /// to a drain, which is itself waiting for the plain `fn` that asks.
    pub(crate) fn poll_verdict(&mut self, cx: &mut Context<'_>) -> Poll<TaskError> {
        if !self.blocking && frame::try_with(|frame| frame.blocking) != Some(true) {
            return Poll::Pending;
        }
        self.watching = true;
        self.executor.watch(self.ticket, self.blocking, cx.waker()).map(|report| report.observe())
    }

    pub(crate) fn may_need_this_thread(&self) -> bool {
        let own = self.executor.env.tokio.as_ref().map(tokio::runtime::Handle::id);
        !self.blocking
            && blocking::hosting_runtime().is_some_and(|here| {
                here.runtime_flavor() == RuntimeFlavor::CurrentThread && Some(here.id()) == own
            })
    }

    #[cold]
    fn let_go(&mut self) {
        if self.watching {
            self.executor.unwatch(self.ticket);
        }
        match &self.lobby {
            Some(lobby) if lobby.awaited || std::thread::panicking() => {
                self.leave_lobby(Cause::Rejected("its caller stopped waiting for room"));
            }
            _ => self.block_for_room(),
        }
    }
}

impl Drop for Receipt {
    #[inline]
    fn drop(&mut self) {
        if self.watching || self.lobby.is_some() {
            self.let_go();
        }
    }
}
