//! Telling an executor that the task on this thread waits for one of its calls, and when that is over.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::entry::TaskId;
use super::frame::{self, Frame, HandleUse};
use super::shared::Executor;
use super::waits::{Call, Manner, Wait};
use crate::util::blocking;

/// The running task that has polled some handles of its own executor.
pub(super) struct Parent(TaskId);

/// Calls `f` with the current task's frame, if the task is one of this executor's.
pub(super) fn with_own_frame<R>(executor: &Executor, f: impl FnOnce(&mut Frame) -> R) -> Option<R> {
    frame::try_with(|frame| frame.runs_on(executor).then(|| f(frame))).flatten()
}

impl Parent {
    /// An async parent's waits are listed when its poll ends. A plain one that polls a handle has
    /// no such moment, so it counts as waiting until one such handle resolves or is dropped.
    pub(super) fn polls(
        executor: &Arc<Executor>,
        calls: &[Call],
        cx: &Context<'_>,
    ) -> Option<Self> {
        let waits = |is_direct| {
            let manner = if is_direct { Manner::Direct } else { Manner::Indirect };
            calls.iter().map(move |&call| Wait { call, manner: manner(cx.waker().clone()) })
        };
        let (id, is_plain) = with_own_frame(executor, |frame| {
            if !frame.blocking {
                let is_direct = frame.waker_copy.will_wake(cx.waker());
                frame.handles.extend(waits(is_direct).map(HandleUse::Polled));
            }
            (frame.id, frame.blocking)
        })?;
        if is_plain {
            executor.update(|state| {
                waits(false).for_each(|wait| state.lending.add_wait(&state.places, id, wait));
                state.lending.begin_waiting(&mut state.places, id);
            });
        }
        Some(Self(id))
    }

    /// Records the waits of a task whose thread is blocked until it calls [`resume`](Self::resume).
    pub(super) fn blocks(executor: &Arc<Executor>, id: TaskId, calls: &[Call]) -> Self {
        executor.update(|state| {
            for &call in calls {
                state.lending.add_wait(&state.places, id, Wait { call, manner: Manner::Blocked });
            }
            state.lending.begin_waiting(&mut state.places, id)
        });
        Self(id)
    }

    /// The handles have resolved or been dropped, on whichever thread.
    pub(super) fn lets_go(self, executor: &Arc<Executor>, children: &[TaskId]) {
        let is_plain = with_own_frame(executor, |frame| {
            let is_parent = frame.id == self.0;
            if is_parent && !frame.blocking {
                frame.handles.extend(children.iter().copied().map(HandleUse::Dropped));
            }
            is_parent.then_some(frame.blocking)
        });
        match is_plain.flatten() {
            Some(true) => self.resume(executor, children),
            Some(false) => {}
            None => self.forget(executor, children),
        }
    }

    /// Blocks until the task has back what it has lent.
    pub(super) fn resume(self, executor: &Arc<Executor>, children: &[TaskId]) {
        self.forget(executor, children);
        blocking::block_on(poll_fn(|cx| {
            let may_go_on = executor.update(|state| {
                let may_go_on = state.lending.try_resume(&mut state.places, self.0, cx.waker());
                // The parent's other waits count again once one of their handles is polled.
                let others =
                    if may_go_on { state.lending.waits().some_wakers(self.0) } else { Vec::new() };
                others.into_iter().for_each(|waker| state.places.wake(waker));
                may_go_on
            });
            if may_go_on { Poll::Ready(()) } else { Poll::Pending }
        }));
    }

    fn forget(&self, executor: &Executor, children: &[TaskId]) {
        let mut state = executor.state.lock();
        children.iter().for_each(|&child| state.lending.stop_waiting(self.0, child));
    }
}
