//! Polling one task at a time to its end, with the guest that it lends its slot to.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::crew::{THREADS, TOKIO};
use super::state::State;
use super::{Entry, Executor, Lineage, Slot};
use crate::blocking;
use crate::meters::Stamp;
use crate::task::error::Cause;
use crate::task::frame::Frame;
use crate::timer::Sleep;

/// How many tasks nest on one stack, so that recursion of any depth does not overflow it.
const DEEPEST: u32 = 32;

struct Guest {
    run: Pin<Box<dyn Future<Output = ()> + Send>>,
    /// It is a call of its parent's function, and so runs on its parent's permit.
    is_recursive: bool,
    has_outlived_parent: bool,
}

/// A task with a seat of its own beside the workers', which it has yet to be run in.
pub(super) struct Visit {
    index: usize,
    slot: Arc<Slot>,
    entry: Entry,
    lineage: Lineage,
}

impl State {
    pub(super) fn visit(&mut self, entry: Entry, lineage: Lineage) -> Visit {
        let (index, slot) = self.add_seat();
        self.sit(index, &entry);
        Visit { index, slot, entry, lineage }
    }
}

/// Dropping a seat ends its task and gives the seat up, so no path can lose either.
pub(super) struct Seat {
    pub(super) executor: Arc<Executor>,
    /// Its record in the state, until it has been given up.
    pub(super) index: Option<usize>,
    /// Away only during a poll.
    frame: Option<Box<Frame>>,
    lane: Option<u32>,
    /// Whether a Tokio task polls this seat, which a plain `fn` must then stay out of.
    on_tokio: bool,
    started: Stamp,
    guest: Option<Guest>,
    nap: Option<Sleep>,
    /// How the task ends if the seat is dropped under it.
    pub(super) if_dropped: Cause,
}

impl Seat {
    pub(super) fn new(
        executor: &Arc<Executor>,
        index: usize,
        slot: Arc<Slot>,
        crew: Option<usize>,
    ) -> Self {
        let mut frame = Frame::new(Arc::clone(executor), Some(slot));
        frame.on_worker = crew.is_some();
        Self {
            executor: Arc::clone(executor),
            index: Some(index),
            frame: Some(frame),
            lane: None,
            on_tokio: crew == Some(TOKIO),
            started: Stamp::now(),
            guest: None,
            nap: None,
            if_dropped: Cause::TOKIO_LOST,
        }
    }

    fn of(executor: &Arc<Executor>, Visit { index, slot, entry, lineage }: Visit) -> Self {
        let mut seat = Self::new(executor, index, slot, None);
        seat.load(entry);
        let own = &mut seat.frame().lineage;
        own.lanes.extend(lineage.lanes);
        own.depth = lineage.depth + 1;
        seat
    }

    #[inline]
    fn frame(&mut self) -> &mut Frame {
        self.frame.as_mut().expect("the frame is back after each poll")
    }

    #[inline]
    pub(super) fn load(&mut self, entry: Entry) {
        self.lane = entry.lane;
        self.started = self.executor.meters.started(entry.submitted);
        let frame = self.frame();
        (frame.ticket, frame.label, frame.blocking) = (entry.ticket, entry.label, entry.blocking);
        (frame.attempt, frame.expiry, frame.revocation, frame.lending) = (1, None, None, false);
        frame.lineage.lanes.clear();
        if let Some(lane) = entry.lane {
            frame.lineage.lanes.push(lane);
        }
        frame.pending = Some(entry.runnable);
    }

    /// Ready when the task and its guest have ended, or, on a worker, when the task wants to rest.
    #[inline]
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.adopt(cx.waker());
        loop {
            if self.is_awake(cx) {
                self.poll_task();
            }
            let frame = self.frame();
            if frame.pending.is_none() && self.guest.is_none() {
                self.executor.meters.finished(self.started);
                return Poll::Ready(());
            }
            if let Some(poll) = self.attend_to_unfinished(cx) {
                return poll;
            }
        }
    }

    /// Returns `None` if the task must be polled again.
    fn attend_to_unfinished(&mut self, cx: &mut Context<'_>) -> Option<Poll<()>> {
        self.poll_guests(cx);
        if self.frame().pending.is_none()
            && let (Some(guest), Some(index)) = (&mut self.guest, self.index)
            && !std::mem::replace(&mut guest.has_outlived_parent, true)
        {
            self.executor.update(|state| state.outlive(index, guest.is_recursive));
        }
        let has_guest = self.guest.is_some();
        let frame = self.frame();
        match frame.rest {
            _ if frame.pending.is_none() && !has_guest => None,
            None => Some(Poll::Pending),
            Some(_) if frame.on_worker && !has_guest => Some(Poll::Ready(())),
            // A caller or a parent is waiting for this task anyway, so it rests in its seat.
            Some(wait) => {
                frame.rest = None;
                self.nap = Some(self.executor.env.timer.sleep(wait));
                None
            }
        }
    }

    #[inline]
    fn adopt(&mut self, waker: &Waker) {
        let frame = self.frame();
        if !frame.waker.as_ref().is_some_and(|known| known.will_wake(waker)) {
            frame.waker = Some(waker.clone());
            frame.slot.iter().for_each(|slot| *slot.waker.lock() = Some(waker.clone()));
        }
    }

    #[inline]
    fn is_awake(&mut self, cx: &mut Context<'_>) -> bool {
        let Some(nap) = &mut self.nap else { return true };
        let awake = Pin::new(nap).poll(cx).is_ready() || self.frame().is_halted();
        if awake {
            self.nap = None;
        }
        awake
    }

    #[inline]
    fn poll_task(&mut self) {
        if let Some(task) = self.frame().pending.take() {
            self.frame = self.frame.take().map(|frame| frame.run(task));
        }
    }

    fn poll_guests(&mut self, cx: &mut Context<'_>) {
        loop {
            if self.guest.as_mut().is_some_and(|guest| guest.run.as_mut().poll(cx).is_pending()) {
                return;
            }
            self.guest = None;
            let frame =
                self.frame.as_deref().filter(|frame| frame.lending && frame.pending.is_some());
            let Some(frame) = frame else { return };
            let Some(visit) = self.executor.grant_a_wish(frame, cx.waker()) else { return };
            let is_recursive = visit.entry.label.location() == frame.label.location();
            let (is_plain_fn, is_deep) = (visit.entry.blocking, frame.lineage.depth >= DEEPEST);
            let of_threads = self.executor.state.lock().crew_for(is_plain_fn) == THREADS;
            let mut guest = Self::of(&self.executor, visit);
            // A plain `fn` would keep its async parent from its timeout, and from its other work.
            let run: Pin<Box<dyn Future<Output = ()> + Send>> =
                if of_threads && (is_plain_fn || is_deep || self.on_tokio) {
                    Box::pin(guest.run_apart(false))
                } else if is_deep {
                    Box::pin(guest.run_apart(true))
                } else {
                    guest.on_tokio = self.on_tokio;
                    Box::pin(guest.run())
                };
            self.guest = Some(Guest { run, is_recursive, has_outlived_parent: false });
        }
    }

    async fn run(mut self) {
        poll_fn(|cx| self.poll(cx)).await;
    }

    /// On a stack of its own: that of a Tokio task or of a new thread.
    async fn run_apart(mut self, on_tokio: bool) {
        let (running, ended) = tokio::sync::oneshot::channel::<()>();
        let executor = Arc::clone(&self.executor);
        (self.on_tokio, self.frame().lineage.depth) = (on_tokio, 0);
        if !on_tokio {
            self.if_dropped = Cause::NoWorker("the system refused a thread".to_owned());
        }
        let run = async move {
            let _running = running;
            self.run().await;
        };
        if on_tokio {
            executor.env.spawn(run);
        } else {
            executor.spawn_thread(move || blocking::block_on(run));
        }
        drop(ended.await);
    }

    /// Takes back a task that wants to rest.
    #[inline]
    pub(super) fn take_resting(&mut self) -> Option<(Entry, Duration)> {
        let lane = self.lane;
        let frame = self.frame();
        let wait = frame.rest.take()?;
        let entry = Entry::new(frame.pending.take()?, frame.label.clone(), frame.blocking, lane);
        Some((Entry { ticket: frame.ticket, ..entry }, wait))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.guest = None;
        let cause = self.if_dropped.clone();
        let Some(frame) = &mut self.frame else { return };
        frame.refusal = Some(cause.clone());
        self.poll_task();
        if let Some(index) = self.index {
            self.executor.update(|state| state.abandon_seat(index, &cause, &self.executor.env));
        }
        self.executor.note_progress();
    }
}

impl Executor {
    /// Blocks until the task has ended.
    pub(super) fn run_here(self: &Arc<Self>, visit: Visit) {
        let _entered = self.env.tokio.as_ref().map(tokio::runtime::Handle::enter);
        if visit.lineage.depth < DEEPEST {
            blocking::block_on(Seat::of(self, visit).run());
        } else {
            blocking::block_on(Seat::of(self, visit).run_apart(false));
        }
    }

    pub(super) fn run_inline(self: &Arc<Self>, visit: Visit) {
        let mut seat = Some(Seat::of(self, visit));
        let enter = || self.env.tokio.as_ref().map(tokio::runtime::Handle::enter);
        let to_its_end = || {
            let _entered = enter();
            seat.take().map(|seat| blocking::block_on(seat.run()))
        };
        if blocking::step_aside(to_its_end).is_ok() {
            return;
        }
        let _entered = enter();
        if let Some(mut seat) = seat
            && seat.poll(&mut Context::from_waker(Waker::noop())).is_pending()
        {
            seat.on_tokio = true;
            self.env.spawn(seat.run());
        }
    }
}
