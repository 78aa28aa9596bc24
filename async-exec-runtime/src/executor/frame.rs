//! The thread-local through which a task and whoever polls it talk to each other.
//!
//! A frame is installed for exactly one poll, so nothing in it outlives its task on a thread.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::mem::ManuallyDrop;
use std::panic::Location;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::entry::{Entry, Runnable, TaskId};
use super::shared::Executor;
use super::state::State;
use super::status::Status;
use super::waits::{Call, Manner, Wait};
use crate::report::{Cause, Label, Report};
use crate::util::sync::thread_local;

thread_local! {
    // Always `None` at thread exit. Having no destructor keeps it usable from other destructors.
    static CURRENT: RefCell<ManuallyDrop<Option<Box<Frame>>>> =
        const { RefCell::new(ManuallyDrop::new(None)) };
}

pub(crate) struct Frame {
    pub(crate) executor: Arc<Executor>,
    pub(crate) id: TaskId,
    pub(crate) label: Label,
    pub(crate) blocking: bool,
    /// The status is absent while a task is polled only to be refused.
    pub(super) status: Option<Arc<Status>>,
    /// The task's slot must be free by the time that its poll returns.
    pub(super) must_end_early: bool,
    pub(super) has_gone_on_once: bool,
    /// The task's last poll left it waiting for a child.
    pub(super) has_waits: bool,
    /// The task's last poll woke its combinators, and so itself.
    pub(super) has_woken_itself: bool,

    /// The body is given the waker of whoever polls the task. The task takes the first for the
    /// length of a poll, and leaves the second to compare others with.
    pub(crate) waker: Option<Waker>,
    pub(super) waker_copy: Waker,
    /// The runner tells the task to end with this cause, without polling the body.
    pub(super) refusal: Option<Cause>,
    /// The task's permit or slot is lent out, so the body must not be polled.
    pub(crate) is_held_back: bool,

    /// The task asks to be polled again after this long, and not before.
    pub(crate) delay: Option<Duration>,
    /// The task records here what it did, in this poll, with handles of its own executor.
    pub(super) handles: Vec<HandleUse>,
    /// The task has succeeded, and that has not been counted yet.
    pub(super) has_succeeded: bool,
    /// A task that has not ended hands itself back here.
    pub(super) unfinished: Option<Runnable>,
}

pub(super) enum HandleUse {
    Polled(Wait),
    /// The handle was polled, but the task may have gone on to other work.
    Unconfirmed(Call),
    Dropped(TaskId),
}

impl Frame {
    pub(super) fn new(executor: Arc<Executor>, status: Option<Arc<Status>>) -> Box<Self> {
        Box::new(Self {
            executor,
            id: 0,
            label: Label::Submitted(Location::caller()),
            blocking: false,
            status,
            must_end_early: false,
            has_gone_on_once: false,
            has_waits: false,
            has_woken_itself: false,
            waker: None,
            waker_copy: Waker::noop().clone(),
            refusal: None,
            is_held_back: false,
            delay: None,
            handles: Vec::new(),
            has_succeeded: false,
            unfinished: None,
        })
    }

    /// Polls the task once with this frame installed.
    #[inline(always)]
    pub(super) fn run(self: Box<Self>, task: Runnable) -> Box<Self> {
        let outer = replace(Some(self));
        task.run();
        replace(outer).expect("frames nest")
    }

    #[inline]
    pub(crate) fn is_halted(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.is_halted())
    }

    /// Notes that the task has ended. Returns the report of its halt, if that came first.
    #[inline]
    fn take_halt(&self) -> Option<Arc<Report>> {
        self.executor.halts.end(self.id, self.status.as_ref()?)
    }

    /// A timeout polls the handle once more before it gives up, and the task then goes on to other
    /// work. Only a second poll shows which handles are still awaited.
    pub(super) fn confirm_waits(mut self: Box<Self>) -> Box<Self> {
        // `Shared` polls its handle whenever it is polled, so waking it each time would never end.
        let (may_wake, mut has_polled) = (!std::mem::take(&mut self.has_woken_itself), false);
        for handle in &mut self.handles {
            let HandleUse::Polled(Wait { call, manner }) = handle else { continue };
            if let Manner::Indirect(waker) = manner {
                if !may_wake {
                    continue;
                }
                waker.wake_by_ref();
                self.has_woken_itself = true;
            }
            (*handle, has_polled) = (HandleUse::Unconfirmed(*call), true);
        }
        match self.unfinished.take_if(|_| has_polled && self.delay.is_none()) {
            Some(runnable) => self.run(runnable),
            None => self,
        }
    }

    pub(super) fn may_have_waits(&self) -> bool {
        !self.is_held_back && (self.has_waits || !self.handles.is_empty())
    }

    /// Records the waits at the end of a poll. Returns whether the task now counts as waiting.
    pub(super) fn list_waits(&mut self, state: &mut State) -> bool {
        state.lending.forget_last_poll(self.id);
        let (mut unconfirmed, mut is_doubtful) = (BTreeSet::new(), false);
        for handle in self.handles.drain(..) {
            match handle {
                HandleUse::Polled(wait) => {
                    is_doubtful |=
                        matches!(wait.manner, Manner::Indirect(_)) && !self.has_woken_itself;
                    state.lending.add_wait(&state.places, self.id, wait);
                }
                HandleUse::Unconfirmed(call) => {
                    unconfirmed.extend((!call.is_unrelated).then_some(call.id));
                    state.lending.stop_waiting(self.id, call.id);
                }
                HandleUse::Dropped(child) => {
                    unconfirmed.remove(&child);
                    state.lending.stop_waiting(self.id, child);
                }
            }
        }
        if is_doubtful {
            state.lending.doubt(self.id);
        }
        self.has_waits = state.lending.begin_waiting(&mut state.places, self.id);
        for child in unconfirmed.into_iter().filter(|_| !self.has_waits) {
            state.lend_slot_and_work_on(self.id, child);
        }
        self.has_waits
    }

    pub(super) fn runs_on(&self, executor: &Executor) -> bool {
        self.status.is_some() && std::ptr::eq(&*self.executor, executor)
    }

    /// Returns the waker to poll the body with, or why the task ends without that.
    #[inline]
    pub(crate) fn begin_poll(&mut self) -> Result<Waker, Cause> {
        match self.refusal.take() {
            Some(cause) => Err(cause),
            // `conclude` puts the true cause in its place.
            None if self.is_halted() => Err(Cause::BY_HANDLE),
            None => Ok(self.waker.take().expect("a runner lends its waker for each poll")),
        }
    }
}

/// The current task has ended, with this cause if it failed. If it was halted first, the halt
/// decides its outcome, and its report is returned.
#[inline]
pub(crate) fn conclude(cause: Option<&Cause>) -> Option<Arc<Report>> {
    let (halt, must_end_early) = with(|frame| (frame.take_halt(), frame.must_end_early));
    let cause = halt.as_deref().map(Report::cause).or(cause);
    if cause.is_none() && !must_end_early {
        with(|frame| frame.has_succeeded = true);
    } else if let Some(frame) = replace(None) {
        // Whoever has seen the outcome finds it counted, and the slot free.
        frame.executor.update(|state| {
            state.outcomes.count(cause);
            state.end_early(frame.id);
        });
        replace(Some(frame));
    }
    halt
}

/// Polls a task only to make it end with this cause.
pub(super) fn refuse(executor: &Arc<Executor>, entry: Entry, cause: Cause) {
    let mut frame = Frame::new(Arc::clone(executor), None);
    frame.label = entry.label;
    frame.refusal = Some(cause);
    frame.run(entry.runnable);
    executor.env.note_progress();
}

/// Takes back a task that has woken itself, which every task does that returns `Pending`.
pub(crate) fn take_back(task: Runnable) {
    with(|frame| frame.unfinished = Some(task));
}

/// Once in its run, a task may go on from a call that would otherwise hold it.
pub(super) fn take_leave_to_go_on() -> bool {
    try_with(|frame| !std::mem::replace(&mut frame.has_gone_on_once, true)).unwrap_or(false)
}

/// `f` must not run user code, which could start a task of its own.
#[inline]
pub(crate) fn try_with<R>(f: impl FnOnce(&mut Frame) -> R) -> Option<R> {
    access(|current| current.as_deref_mut().map(f))
}

#[inline(always)]
pub(crate) fn with<R>(f: impl FnOnce(&mut Frame) -> R) -> R {
    try_with(f).expect("a task is polled inside a frame")
}

#[inline]
fn replace(frame: Option<Box<Frame>>) -> Option<Box<Frame>> {
    access(|current| std::mem::replace(current, frame))
}

/// `LocalKey::try_with` is inlined, and `with` is not.
#[inline]
fn access<R>(f: impl FnOnce(&mut Option<Box<Frame>>) -> R) -> R {
    CURRENT.try_with(|current| f(&mut current.borrow_mut())).expect("it has no destructor")
}
