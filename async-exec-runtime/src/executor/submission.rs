//! The executor's side of a handle: waiting for room, for the result, and as a parent.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::runtime::{Handle, RuntimeFlavor};

use super::admission::{self, Overflow};
use super::blocked::{Until, while_blocked_on};
use super::crossings::{Crossings, OutsideWait, Target};
use super::entry::{Entry, LimitId, Task, TaskId};
use super::frame;
use super::parent::{Parent, with_own_frame};
use super::rejection::CANNOT_BLOCK;
use super::shared::Executor;
use super::state::State;
use super::waits::Call;
use crate::report::{Cause, Report};
use crate::time::Sleep;
use crate::util::sync::atomic::Ordering::{Acquire, Relaxed};
use crate::util::{blocking, sync, tokio_probe};

/// Without this spin, the benchmark's call and wait takes twice as long.
const SPIN_FOR_RESULT: Duration = Duration::from_micros(20);
/// After this many vain spins in a row, only one handle in `SPIN_PROBE` tries.
const SPIN_PATIENCE: usize = 4;
const SPIN_PROBE: u64 = 64;

/// From this many tasks in one slot, the last no longer stays in a call that waits for room.
const DEEP_CHAIN: usize = 16;
/// This many calls may wait for room without their callers, beside one for each slot.
const MOST_UNATTENDED: usize = 1024;

/// A call that has been submitted. Dropping it detaches the task.
pub(crate) struct Submission<O> {
    executor: Arc<Executor>,
    id: TaskId,
    is_worth_a_spin: bool,
    /// The task is `None` only during the drop.
    task: Option<Task<O>>,
    blocking: bool,
    limit: Option<LimitId>,
    is_watching: bool,
    /// This task of the same executor awaits the call.
    parent: Option<Parent>,
    /// A task of another executor awaits the call through this entry.
    outside: Option<OutsideWait>,
    room: Option<Box<WaitForRoom>>,
}

struct WaitForRoom {
    time_limit: Option<Sleep>,
    was_awaited: bool,
}

impl<O> Submission<O> {
    #[inline(always)]
    pub(crate) fn submit(executor: Arc<Executor>, entry: Entry, task: Task<O>) -> Self {
        task.metadata().has_handle.store(true, Relaxed);
        let mut submission = Self {
            executor,
            id: entry.id,
            is_worth_a_spin: false,
            task: Some(task),
            blocking: entry.blocking,
            limit: entry.limit,
            is_watching: false,
            parent: None,
            outside: None,
            room: None,
        };
        match submission.executor.inbox.put(entry, &submission.executor.env) {
            Ok(id) => submission.id = id,
            Err(entry) => submission.submit_under_lock(entry),
        }
        submission
    }

    fn submit_under_lock(&mut self, entry: Entry) {
        let overflow;
        (self.id, self.is_worth_a_spin, overflow) = admission::decide(&self.executor, entry);
        if let Some(Overflow::Waiting(limit)) =
            overflow.and_then(|rest| admission::resolve(&self.executor, rest))
        {
            self.begin_waiting_for_room(limit);
        }
    }

    #[inline]
    fn is_finished(&self) -> bool {
        self.task.as_ref().is_none_or(Task::is_finished)
    }

    pub(crate) fn is_refused(&self) -> bool {
        self.task.as_ref().is_some_and(|task| task.metadata().is_refused.load(Acquire))
    }

    pub(crate) fn cancel(&self) {
        if !self.is_finished() {
            self.executor.cancel(self.id, Cause::BY_HANDLE);
        }
    }

    /// The error is the report of a halted task that may never end.
    #[inline]
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<O, Arc<Report>>> {
        self.spin_briefly();
        let polled = self.poll_result(cx);
        if polled.is_pending() {
            self.wait_as_parent(cx, Until::End);
        }
        polled
    }

    #[inline]
    fn poll_result(&mut self, cx: &mut Context<'_>) -> Poll<Result<O, Arc<Report>>> {
        let _has_room = self.poll_admission(cx, |_| true);
        let task = self.task.as_mut().expect("it is not being dropped");
        if let Poll::Ready(output) = Pin::new(task).poll(cx) {
            return Poll::Ready(Ok(output));
        }
        // A drain that waits for a plain parent may be what keeps Tokio from its async child.
        if !self.blocking && frame::try_with(|frame| frame.blocking) != Some(true) {
            return Poll::Pending;
        }
        self.is_watching = true;
        // A halted task may never end if it is a plain `fn`, or if Tokio has stopped.
        let may_never_end = || self.blocking || self.executor.env.tokio_lost.is_raised();
        self.executor.halts.watch(self.id, may_never_end, cx.waker()).map(Err)
    }

    /// Blocks for the result. Returns `None` if the task needs this very thread, that of a current-thread runtime.
    pub(crate) fn join(&mut self) -> Option<Result<O, Arc<Report>>> {
        self.spin_briefly();
        if self.is_finished() {
            return Some(blocking::block_on(poll_fn(|cx| self.poll_result(cx))));
        }
        let own = self.executor.env.tokio.as_ref().map(Handle::id);
        let may_need_this_thread = !self.blocking
            && blocking::hosting_runtime().is_some_and(|here| {
                here.runtime_flavor() == RuntimeFlavor::CurrentThread && Some(here.id()) == own
            });
        let join = || self.block_on(Until::End, Self::poll_result);
        if may_need_this_thread {
            tokio_probe::try_block_in_place(join).ok()
        } else {
            Some(blocking::block(join))
        }
    }

    fn block_on<R>(
        &mut self,
        until: Until,
        mut poll: impl FnMut(&mut Self, &mut Context<'_>) -> Poll<R>,
    ) -> R {
        let (executor, id, limit) = (Arc::clone(&self.executor), self.id, self.limit);
        while_blocked_on(&executor, id, limit, until, || {
            blocking::block_on(poll_fn(|cx| poll(self, cx)))
        })
    }

    /// Waits a few microseconds for a plain `fn` that has just been handed to a worker, as long
    /// as that has been paying off.
    #[inline]
    fn spin_briefly(&mut self) {
        if !std::mem::take(&mut self.is_worth_a_spin) || !sync::may_spin() || self.is_finished() {
            return;
        }
        let vain = self.executor.vain_spins.load(Relaxed);
        if vain < SPIN_PATIENCE || self.id.is_multiple_of(SPIN_PROBE) {
            let paid_off = blocking::spin_until(SPIN_FOR_RESULT, || self.is_finished());
            self.executor.vain_spins.store(if paid_off { 0 } else { vain + 1 }, Relaxed);
        }
    }

    fn begin_waiting_for_room(&mut self, time_limit: Option<Duration>) {
        let time_limit = time_limit.map(|limit| self.executor.env.timer.sleep(limit));
        self.room = Some(Box::new(WaitForRoom { time_limit, was_awaited: false }));
        let in_async_task = frame::try_with(|frame| !frame.blocking);
        if blocking::hosting_runtime().is_none() && in_async_task != Some(true) {
            self.block_unless_unattended();
        }
    }

    pub(crate) fn poll_room(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let polled = self.poll_admission(cx, |_| true);
        if polled.is_pending() {
            self.wait_as_parent(cx, Until::Admission)
        } else {
            self.stop_waiting_as_parent()
        }
        polled
    }

    fn block_unless_unattended(&mut self) {
        let parent =
            self.room.as_ref().and_then(|_| with_own_frame(&self.executor, |frame| frame.id));
        if parent.is_some_and(|parent| self.leave_unattended(parent)) {
            self.room = None;
        }
        self.block_for_room();
    }

    pub(crate) fn block_for_room(&mut self) {
        let parent = with_own_frame(&self.executor, |frame| frame.id);
        // A parent stays in the call for as long as the child runs in its slot.
        let id = self.id;
        let has_slot_back = |state: &State| {
            parent
                .and_then(|parent| state.lending.slots().borrower_of(parent))
                .is_none_or(|borrower| borrower.id != id)
        };
        if self.room.is_some()
            && blocking::step_aside(|| {
                self.block_on(Until::Admission, |own, cx| own.poll_admission(cx, has_slot_back))
            })
            .is_err()
        {
            self.stop_waiting_for_room(CANNOT_BLOCK);
        }
    }

    /// Tasks that each stayed in the call of the next would take a thread each, without end. So a
    /// task that calls its own function, or is deep in such a chain, goes on while the call waits.
    fn leave_unattended(&self, parent: TaskId) -> bool {
        let has_time_limit = self.room.as_ref().is_some_and(|room| room.time_limit.is_some());
        self.executor.update(|state| {
            let Some(call) = state.places.waiters.get(self.id) else { return false };
            let calls_itself =
                call.label.location() == state.places.running[&parent].label.location();
            let is_deep = state.lending.slots().sharers_with(parent) >= DEEP_CHAIN;
            state.places.waiters.unattended.len() < state.places.bounds.max + MOST_UNATTENDED
                && (is_deep || (calls_itself && !has_time_limit && frame::take_leave_to_go_on()))
                && state.places.waiters.unattended.insert(self.id)
        })
    }

    /// Is ready when the call no longer waits for room, and `and` holds too.
    #[inline]
    fn poll_admission(&mut self, cx: &mut Context<'_>, and: impl Fn(&State) -> bool) -> Poll<()> {
        let Some(room) = &mut self.room else { return Poll::Ready(()) };
        room.was_awaited = true;
        let id = self.id;
        if room.time_limit.take_if(|limit| Pin::new(limit).poll(cx).is_ready()).is_some() {
            self.turn_out_if_waiting(&Cause::Rejected("the executor stayed full for too long"));
        }
        let is_over = |state: &State| state.places.waiters.get(id).is_none() && and(state);
        ready!(self.executor.poll_call(id, cx, is_over));
        self.room = None;
        Poll::Ready(())
    }

    fn stop_waiting_for_room(&mut self, cause: Cause) {
        self.room = None;
        self.turn_out_if_waiting(&cause);
    }

    fn turn_out_if_waiting(&self, cause: &Cause) {
        self.executor.update(|state| {
            if state.places.waiters.get(self.id).is_some() {
                state.turn_out(self.id, cause);
            }
        });
    }

    fn wait_as_parent(&mut self, cx: &Context<'_>, until: Until) {
        let (executor, id) = (&self.executor, self.id);
        let call = Call { id, limit: self.limit, is_unrelated: false };
        if let Some(parent) = Parent::polls(executor, &[call], cx) {
            (self.parent, self.outside) = (Some(parent), None);
            return Crossings::note_wait(&executor.env);
        }
        let target = || Target::Call(until.link(executor, id));
        OutsideWait::polled(&mut self.outside, target, cx);
    }

    fn stop_waiting_as_parent(&mut self) {
        self.outside = None;
        if let Some(parent) = self.parent.take() {
            parent.lets_go(&self.executor, &[self.id]);
        }
    }

    #[cold]
    fn let_go(&mut self) {
        if self.is_watching {
            self.executor.halts.unwatch(self.id);
        }
        match &self.room {
            Some(room) if room.was_awaited || std::thread::panicking() => {
                self.stop_waiting_for_room(Cause::Rejected("its caller stopped waiting for room"));
            }
            _ => self.block_unless_unattended(),
        }
        self.stop_waiting_as_parent();
    }
}

impl<O> Drop for Submission<O> {
    #[inline]
    fn drop(&mut self) {
        if let Some(task) = self.task.take() {
            task.metadata().has_handle.store(false, Relaxed);
            task.detach();
        }
        if self.is_watching || self.room.is_some() || self.parent.is_some() {
            self.let_go();
        }
    }
}
