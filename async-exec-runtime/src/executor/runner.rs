//! Polling one task to its end, for a worker or for a caller.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use tokio::runtime::{Handle, RuntimeFlavor};

use super::config::Kind;
use super::crossings::Crossings;
use super::entry::{Entry, LimitId, TaskId};
use super::frame::Frame;
use super::shared::Executor;
use super::state::State;
use super::status::Status;
use super::workers::{Group, WorkerId};
use crate::report::Cause;
use crate::report::meters::Stamp;
use crate::time::Sleep;
use crate::util::tokio_probe;

/// No thread is started for this long after the system has refused one.
const THREAD_SHORTAGE: Duration = Duration::from_millis(100);

/// Dropping a runner ends its task and removes its worker, so no path can lose either.
pub(super) struct Runner {
    pub(super) executor: Arc<Executor>,
    /// A caller that runs a task itself has no group.
    pub(super) group: Option<Group>,
    /// This is `None` once the worker has left.
    pub(super) worker: Option<WorkerId>,
    /// The frame is absent only during a poll.
    frame: Option<Box<Frame>>,
    task: Option<Loaded>,
    /// The state has the same waker as the frame.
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

    /// Is ready when the task has ended or, on a worker, wants to be put aside for a delay.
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
                && !self.executor.update(|state| {
                    state.lending.try_resume(&mut state.places, frame.id, cx.waker())
                });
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
                state.places.workers.set_waker(worker, cx.waker());
                if frame.may_have_waits() {
                    task.is_waiting = frame.list_waits(state);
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

    /// Does what [`poll`](Self::poll) does, on a thread that is not inside a Tokio task.
    #[inline]
    pub(super) fn poll_on_thread(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.frame().blocking {
            return self.poll(cx);
        }
        tokio_probe::with_budget(cx, |cx| self.poll(cx))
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
            state.lending.end_wait_for(id);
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
        let alarm = self.executor.env.timer.arm_after(delay, over.into());
        state.places.delayed.insert(id, (entry, alarm));
        None
    }

    /// Returns whether the runner's task has succeeded, and holds nothing but a slot.
    #[inline]
    pub(super) fn has_only_a_slot(&mut self) -> bool {
        self.frame().has_succeeded && self.task.as_ref().is_some_and(|task| task.limit.is_none())
    }

    /// Notes the waker of a worker that is about to sleep.
    pub(super) fn list_waker(&mut self, state: &mut State, worker: WorkerId, waker: &Waker) {
        if !state.places.workers.waker(worker).is_some_and(|listed| listed.will_wake(waker)) {
            state.places.workers.set_waker(worker, waker);
            self.is_waker_listed = false;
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
            state.places.workers.remove(worker);
            if let Some(group @ (Group::Threads | Group::Extra)) = self.group {
                do_without_thread(&executor, state, group);
            }
        });
        executor.env.note_progress();
    }
}

struct DelayOver {
    executor: Arc<Executor>,
    id: TaskId,
}

impl Wake for DelayOver {
    fn wake(self: Arc<Self>) {
        self.executor.update(|state| {
            if let Some((entry, _)) = state.places.delayed.remove(&self.id) {
                state.enqueue(Entry { submitted: Stamp::now(), ..entry });
            }
        });
        Crossings::note_wait(&self.executor.env);
    }
}

/// A worker did not start. Tasks wait for the group's other workers, or end if it has none.
fn do_without_thread(executor: &Arc<Executor>, state: &mut State, group: Group) {
    let cause = Cause::NoWorker(match (state.places.kind, group) {
        (Kind::Adapter, Group::Threads) => "the adapter dropped its closure".to_owned(),
        _ => "the system refused a thread".to_owned(),
    });
    if group == Group::Extra {
        if state.places.workers.needs_searcher(group) {
            state.refuse_a_task_for_extra_threads(cause);
        }
    } else if state.places.workers.size(group) == 0 {
        let stranded =
            state.places.entries().filter(|entry| state.places.group_for(entry.blocking) == group);
        for id in Vec::from_iter(stranded.map(|entry| entry.id)) {
            state.turn_out(id, &cause);
        }
    } else if !state.places.workers.is_short_of_threads() {
        state.places.workers.set_short_of_threads(true);
        state.lending.note_all_parents();
        let over = Arc::new(ShortageOver(Arc::clone(executor)));
        executor.env.timer.arm_after(THREAD_SHORTAGE, over.into());
    }
}

struct ShortageOver(Arc<Executor>);

impl Wake for ShortageOver {
    fn wake(self: Arc<Self>) {
        self.0.update(|state| state.places.workers.set_short_of_threads(false));
    }
}
