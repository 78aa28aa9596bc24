//! Polling one task to its end, for a worker or for a caller.

use std::collections::BTreeSet;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Wake, Waker};

use tokio::runtime::{Handle, RuntimeFlavor};

use super::crossings::Crossings;
use super::frame::{Frame, HandleUse};
use super::halt::Status;
use super::state::State;
use super::waits::{Manner, Wait};
use super::workers::{Group, WorkerId};
use super::{Entry, Executor, LimitId, TaskId};
use crate::report::meters::Stamp;
use crate::time::Sleep;
use crate::util::blocking;

/// Dropping it ends its task and removes its worker, so no path can lose either.
pub(super) struct Runner {
    pub(super) executor: Arc<Executor>,
    /// `None` for a caller.
    pub(super) group: Option<Group>,
    /// `None` once it has left.
    pub(super) worker: Option<WorkerId>,
    /// Away only during a poll.
    frame: Option<Box<Frame>>,
    task: Option<Loaded>,
    /// Whether the state has the waker that the frame has.
    is_waker_listed: bool,
    /// If another task blocks Tokio's only thread, this worker cannot come back to free its slot.
    is_on_sole_thread: bool,
}

struct Loaded {
    limit: Option<LimitId>,
    started: Stamp,
    is_waiting: bool,
    /// A caller waits for its task anyway, so it sits out a delay itself.
    delay: Option<Box<Sleep>>,
}

impl Runner {
    pub(super) fn new(
        executor: &Arc<Executor>,
        group: Option<Group>,
        worker: WorkerId,
        status: Arc<Status>,
    ) -> Self {
        let frame = Some(Frame::new(Arc::clone(executor), Some(status)));
        let flavor = executor.env.tokio.as_ref().map(Handle::runtime_flavor);
        Self {
            executor: Arc::clone(executor),
            group,
            worker: Some(worker),
            frame,
            task: None,
            is_waker_listed: false,
            is_on_sole_thread: group == Some(Group::Tokio)
                && flavor == Some(RuntimeFlavor::CurrentThread),
        }
    }

    #[inline]
    fn frame(&mut self) -> &mut Frame {
        self.frame.as_mut().expect("the frame is back after each poll")
    }

    #[inline(always)]
    pub(super) fn load(&mut self, entry: Entry) {
        let started = self.executor.meters.started(entry.submitted);
        self.task = Some(Loaded { limit: entry.limit, started, is_waiting: false, delay: None });
        let frame = self.frame();
        (frame.id, frame.label, frame.blocking) = (entry.id, entry.label, entry.blocking);
        (frame.unfinished, frame.has_gone_on_once) = (Some(entry.runnable), false);
        (frame.has_waits, frame.has_succeeded) = (false, false);
        frame.handles.clear();
    }

    /// Ready when the task has ended or, on a worker, wants to be put aside for a delay.
    #[inline]
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let (Some(task), Some(mut frame)) = (&mut self.task, self.frame.take()) else {
            unreachable!("a task is loaded before it is polled");
        };
        if !frame.waker.as_ref().is_some_and(|known| known.will_wake(cx.waker())) {
            (frame.waker, frame.waker_copy) = (Some(cx.waker().clone()), cx.waker().clone());
            self.is_waker_listed = false;
        }
        task.delay.take_if(|delay| frame.is_halted() || Pin::new(delay).poll(cx).is_ready());
        if task.delay.is_none()
            && let Some(runnable) = frame.unfinished.take()
        {
            task.is_waiting = task.is_waiting
                && !self.executor.update(|state| state.try_resume(frame.id, cx.waker()));
            frame.is_held_back = task.is_waiting;
            frame.must_end_early =
                self.is_on_sole_thread || runnable.metadata().has_handle.load(Relaxed);
            frame = frame.run(runnable);
            if !frame.handles.is_empty() {
                frame = frame.confirm_waits();
            }
        }
        let has_ended = frame.unfinished.is_none();
        if has_ended {
            self.executor.meters.finished(task.started);
        }
        let is_over = has_ended || (frame.delay.is_some() && self.group.is_some());
        self.frame = Some(frame);
        if is_over { Poll::Ready(()) } else { self.suspend(cx) }
    }

    /// Tells the state what the task now waits for, and how to wake it.
    fn suspend(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let (Some(task), Some(frame), Some(worker)) =
            (&mut self.task, &mut self.frame, self.worker)
        else {
            unreachable!("it has just been polled");
        };
        if frame.may_have_waits() || !self.is_waker_listed {
            self.executor.update(|state| {
                state.workers.all[worker].waker = Some(cx.waker().clone());
                if frame.may_have_waits() {
                    task.is_waiting = state.list_waits(frame);
                }
            });
            self.is_waker_listed = true;
        }
        if let Some(delay) = frame.delay.take() {
            task.delay = Some(Box::new(self.executor.env.timer.sleep(delay)));
        }
        // A halt that came before the waker was listed has woken nobody.
        let is_due = task.delay.as_mut().is_some_and(|delay| Pin::new(delay).poll(cx).is_ready());
        if is_due || frame.is_halted() {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }

    /// [`poll`](Self::poll) where no Tokio task is around it.
    #[inline]
    pub(super) fn poll_on_thread(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.frame().blocking {
            return self.poll(cx);
        }
        blocking::with_budget(cx, |cx| self.poll(cx))
    }

    /// Under the lock, takes the task that has been polled to `Ready` off its worker. Returns it if
    /// it was halted on its way into a delay, and must be polled once more.
    #[inline]
    pub(super) fn unload(&mut self, state: &mut State) -> Option<Entry> {
        let limit = self.task.take()?.limit;
        let (frame, worker) = (self.frame.as_mut()?, self.worker?);
        state.outcomes.succeeded += u64::from(std::mem::take(&mut frame.has_succeeded));
        let (id, delay) = (frame.id, frame.delay.take());
        let Some((delay, runnable)) = delay.zip(frame.unfinished.take()) else {
            state.end(id);
            state.unload(worker);
            return None;
        };
        let entry =
            Entry { id, ..Entry::new(runnable, frame.label.clone(), frame.blocking, limit) };
        if frame.is_halted() {
            return Some(entry);
        }
        state.unload(worker);
        let over = Arc::new(DelayOver { executor: Arc::clone(&self.executor), id });
        state.delayed.insert(id, (entry, self.executor.env.timer.arm_after(delay, over.into())));
        None
    }

    /// Whether its task has succeeded, and holds nothing but a slot.
    #[inline]
    pub(super) fn has_only_a_slot(&mut self) -> bool {
        self.frame().has_succeeded && self.task.as_ref().is_some_and(|task| task.limit.is_none())
    }

    /// Notes the waker of a worker that is about to sleep.
    pub(super) fn list_waker(&mut self, state: &mut State, worker: WorkerId, waker: &Waker) {
        let listed = &mut state.workers.all[worker].waker;
        if !listed.as_ref().is_some_and(|listed| listed.will_wake(waker)) {
            (*listed, self.is_waker_listed) = (Some(waker.clone()), false);
        }
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        let (Some(worker), Some(frame)) = (self.worker, &self.frame) else { return };
        let (executor, is_unfinished) = (Arc::clone(&self.executor), frame.unfinished.is_some());
        // Only Tokio drops a runner that has a task, and only as it shuts down.
        if is_unfinished || self.group == Some(Group::Tokio) {
            executor.env.tokio_lost.raise();
            executor.cancel_async();
        }
        if is_unfinished {
            let _ended = self.poll(&mut Context::from_waker(Waker::noop()));
        }
        executor.update(|state| {
            self.unload(state);
            state.workers.remove(worker);
            if let Some(group @ (Group::Threads | Group::Extra)) = self.group {
                executor.do_without_thread(state, group);
            }
        });
        executor.env.note_progress();
    }
}

impl Frame {
    /// A timeout polls the handle once more before it gives up, and the task then goes on to other
    /// work. Only a second poll shows which handles are still awaited.
    fn confirm_waits(mut self: Box<Self>) -> Box<Self> {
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

    fn may_have_waits(&self) -> bool {
        !self.is_held_back && (self.has_waits || !self.handles.is_empty())
    }
}

impl State {
    /// At the end of a poll. Returns whether the task now counts as waiting.
    fn list_waits(&mut self, frame: &mut Frame) -> bool {
        self.waits.remove_direct(frame.id);
        let (mut unconfirmed, mut is_doubtful) = (BTreeSet::new(), false);
        for handle in frame.handles.drain(..) {
            match handle {
                HandleUse::Polled(wait) => {
                    is_doubtful |=
                        matches!(wait.manner, Manner::Indirect(_)) && !frame.has_woken_itself;
                    self.add_wait(frame.id, wait);
                }
                HandleUse::Unconfirmed(call) => {
                    unconfirmed.extend((!call.is_unrelated).then_some(call.id));
                    self.waits.remove_from(frame.id, call.id);
                }
                HandleUse::Dropped(child) => {
                    unconfirmed.remove(&child);
                    self.waits.remove_from(frame.id, child);
                }
            }
        }
        if is_doubtful {
            self.waits.doubt(frame.id);
        }
        frame.has_waits = self.begin_waiting(frame.id);
        for child in unconfirmed.into_iter().filter(|_| !frame.has_waits) {
            self.lend_slot_and_work_on(frame.id, child);
        }
        frame.has_waits
    }

    #[inline]
    fn unload(&mut self, worker: WorkerId) {
        if let Some(task) = self.running.remove(worker) {
            self.release(task.id, task.is_outside_bound, task.limit);
        }
    }

    #[inline]
    fn end(&mut self, id: TaskId) {
        if !self.waits.is_empty() {
            self.waits.remove(id);
        }
    }

    /// Frees the slot and the permit of a task that is about to make its outcome known. It stays on its
    /// worker, outside the bound, for the destructors and the error handler that may follow.
    pub(super) fn end_early(&mut self, id: TaskId) {
        let Some(task) = self.running.get_mut(&id) else { return };
        task.has_ended = true;
        let (is_outside_bound, limit) =
            (std::mem::replace(&mut task.is_outside_bound, true), task.limit.take());
        self.end(id);
        self.release(id, is_outside_bound, limit);
    }
}

struct DelayOver {
    executor: Arc<Executor>,
    id: TaskId,
}

impl Wake for DelayOver {
    fn wake(self: Arc<Self>) {
        self.executor.update(|state| {
            if let Some((entry, _)) = state.delayed.remove(&self.id) {
                state.enqueue(Entry { submitted: Stamp::now(), ..entry });
            }
        });
        Crossings::note_wait(&self.executor.env);
    }
}
