//! The loops of the workers, on threads and on Tokio.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker, ready};
use std::time::{Duration, Instant};

use super::config::Kind;
use super::crew::{Duty, Hire, THREADS, TOKIO};
use super::seat::Seat;
use super::state::State;
use super::{Entry, Executor};
use crate::blocking::{self, Parker};
use crate::env::Env;
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::thread;
use crate::task::error::Cause;
use crate::{log, unwind};

const SPIN_FOR_WORK: Duration = Duration::from_micros(20);
/// The inbox is not watched, which would slow its callers, but looked at again after this long.
const SPIN_FOR_BATCH: Duration = Duration::from_micros(5);

/// Tokio tasks that stay parked, to save the next calls a spawn.
const MOST_IDLE_ON_TOKIO: usize = 256;

/// What a worker did last.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Last {
    Woke,
    Ran,
    Spun,
    TimedOut,
}

enum Next {
    Run(Entry),
    Spin(Duration),
    Sleep { may_time_out: bool },
    Leave,
}

impl Executor {
    pub(crate) fn prestart(self: &Arc<Self>) {
        if self.config.prestart {
            self.update(|state| (0..state.bounds.core).for_each(|_| state.hire(THREADS, None)));
        }
    }

    pub(super) fn launch(self: &Arc<Self>, Hire { crew, seat, slot, first }: Hire) {
        let mut seat = Seat::new(self, seat, slot, Some(crew));
        let loaded = first.map(|entry| seat.load(entry)).is_some();
        if crew == TOKIO {
            let mut loaded = loaded;
            self.env.spawn(poll_fn(move |cx| work_on_tokio(&mut seat, &mut loaded, cx)));
        } else if let Some(spawn) = &self.config.spawn {
            seat.if_dropped = Cause::NoWorker("the adapter dropped its closure".to_owned());
            let tokio = self.env.tokio.clone();
            let work =
                move || blocking::as_own_thread(tokio.as_ref(), || work_on_thread(seat, loaded));
            unwind::contain(|| spawn(Box::new(work)));
        } else {
            seat.if_dropped = Cause::NoWorker("the system refused a thread".to_owned());
            self.spawn_thread(move || work_on_thread(seat, loaded));
        }
    }

    /// If there is no thread to be had, `work` is dropped.
    pub(super) fn spawn_thread(&self, work: impl FnOnce() + Send + 'static) {
        let number = self.threads_named.fetch_add(1, Relaxed) + 1;
        let name = match &self.config.thread_name_prefix {
            Some(prefix) => format!("{prefix}{number}"),
            None => format!("{}-{number}", self.name),
        };
        let mut builder = thread::Builder::new().name(name);
        if let Some(bytes) = self.config.stack_size {
            builder = builder.stack_size(bytes);
        }
        let tokio = self.env.tokio.clone();
        if let Err(error) = builder.spawn(move || blocking::as_own_thread(tokio.as_ref(), work)) {
            static FAILURES: log::Throttle = log::Throttle::new();
            if let Some(suffix) = FAILURES.pass() {
                log::error(format_args!("executor `{}` got no thread: {error}{suffix}", self.name));
            }
        }
    }

    /// Puts a task aside for its back-off, unless it was halted meanwhile.
    #[cold]
    fn put_to_rest(
        self: &Arc<Self>,
        state: &mut State,
        seat: usize,
        entry: Entry,
        wait: Duration,
    ) -> Option<Entry> {
        if state.seats[seat].slot.is_halted() {
            return Some(entry);
        }
        let rested = Arc::new(Rested { executor: Arc::clone(self), ticket: entry.ticket });
        let alarm = self.env.timer.arm_after(wait, rested.into());
        state.resting.insert(entry.ticket, (entry, alarm));
        state.held += 1;
        state.settle(seat, false);
        None
    }

    #[inline]
    fn choose(
        &self,
        state: &mut State,
        crew: usize,
        seat: usize,
        last: Last,
        waker: &Waker,
    ) -> Next {
        let spent = last == Last::Ran && state.kind == Kind::ThreadPerTask;
        let asleep = state.duty(seat) == Duty::Idle;
        if !spent
            && !asleep
            && let Some(entry) = state.take_next(crew, seat)
        {
            return Next::Run(entry);
        }
        super::crew::trim(&mut state.crews[crew].queue);
        let is_core = state.kind == Kind::ThreadPool
            && !self.config.core_timeout
            && state.crews[THREADS].workers <= state.bounds.core;
        let lingers = match state.kind {
            Kind::ThreadPerTask | Kind::Adapter => false,
            _ if crew == TOKIO => asleep || state.crews[TOKIO].idle.len() < MOST_IDLE_ON_TOKIO,
            _ => is_core || (last != Last::TimedOut && !self.config.keep_alive.is_zero()),
        };
        if !lingers || state.closed || state.is_overstaffed() {
            state.remove_seat(seat);
            return Next::Leave;
        }
        // Even on one core: the spin yields, so a caller fills the queue instead of waking us per call.
        if crew == THREADS && last == Last::Ran && state.crews[crew].searching == 0 && !cfg!(test) {
            state.assign(seat, Duty::Searching);
            return Next::Spin(if state.inbox_for.is_some() {
                SPIN_FOR_BATCH
            } else {
                SPIN_FOR_WORK
            });
        }
        if !asleep {
            state.assign(seat, Duty::Idle);
            state.crews[crew].idle.push((seat, waker.clone()));
        }
        Next::Sleep { may_time_out: !is_core }
    }
}

impl Seat {
    /// Settles the last task and asks what to do now, under one lock.
    #[inline]
    fn next(&mut self, crew: usize, last: Last, waker: &Waker) -> Next {
        let Some(index) = self.index else { return Next::Leave };
        let resting = self.take_resting();
        let executor = &self.executor;
        let mut guard = executor.state.lock();
        if resting.is_none()
            && let Some(entry) = guard.swap_for_next(crew, index)
        {
            drop(guard);
            executor.note_progress();
            return Next::Run(entry);
        }
        let state = &mut *guard;
        if state.inbox_for.is_some_and(|served| state.crews[served].queue.is_empty()) {
            executor.empty_inbox(state, false);
        }
        let halted =
            resting.and_then(|(entry, wait)| executor.put_to_rest(state, index, entry, wait));
        let next = halted.map(Next::Run).unwrap_or_else(|| {
            state.settle(index, true);
            executor.choose(state, crew, index, last, waker)
        });
        state.rebalance(&executor.counters);
        let left = matches!(next, Next::Leave);
        if state
            .inbox_for
            .is_some_and(|served| left || served != crew || !state.is_attended(served))
        {
            executor.empty_inbox(state, true);
            state.rebalance(&executor.counters);
        }
        executor.release(guard);
        if last == Last::Ran {
            executor.note_progress();
        }
        if left {
            self.index = None;
        }
        next
    }
}

fn work_on_thread(mut seat: Seat, loaded: bool) {
    let parker = Parker::new();
    let run = |seat: &mut Seat| {
        parker.wait_for(|cx| seat.poll(cx));
        Last::Ran
    };
    let mut last = if loaded { run(&mut seat) } else { Last::Woke };
    loop {
        last = match seat.next(THREADS, last, &parker.waker) {
            Next::Run(entry) => {
                seat.load(entry);
                run(&mut seat)
            }
            Next::Spin(limit) => {
                blocking::spin_until(limit, || seat.executor.has_work.load(Relaxed));
                Last::Spun
            }
            Next::Sleep { may_time_out } => {
                let keep_alive = seat.executor.config.keep_alive;
                let deadline =
                    (may_time_out && !keep_alive.is_zero()).then(|| Instant::now() + keep_alive);
                if parker.park(deadline) { Last::Woke } else { Last::TimedOut }
            }
            Next::Leave => return,
        };
    }
}

fn work_on_tokio(seat: &mut Seat, loaded: &mut bool, cx: &mut Context<'_>) -> Poll<()> {
    let mut last = Last::Woke;
    loop {
        if *loaded {
            ready!(seat.poll(cx));
            (*loaded, last) = (false, Last::Ran);
        }
        match seat.next(TOKIO, last, cx.waker()) {
            Next::Run(entry) => seat.load(entry),
            Next::Spin(_) | Next::Sleep { .. } => return Poll::Pending,
            Next::Leave => return Poll::Ready(()),
        }
        *loaded = true;
        // Tasks that never wait must still let Tokio's other tasks run.
        ready!(tokio::task::coop::poll_proceed(cx)).made_progress();
    }
}

impl State {
    /// Removes a seat whose owner went away. If that was its crew's last worker, no other can be
    /// had either, and the tasks that need one end now instead of hiring it again without end.
    pub(super) fn abandon_seat(&mut self, seat: usize, cause: &Cause, env: &Env) {
        let crew = self.seats[seat].worker.map(|(crew, _)| crew);
        self.remove_seat(seat);
        let Some(crew) = crew else { return };
        if self.crews[crew].workers == 0 || crew == TOKIO {
            let stranded = self.waiting().filter(|entry| self.crew_for(entry.blocking) == crew);
            for ticket in stranded.map(|entry| entry.ticket).collect::<Vec<u64>>() {
                if let Some(entry) = self.withdraw(ticket, env) {
                    self.refuse_later(entry, cause.clone());
                }
            }
        } else {
            self.crews[crew].short_handed = !self.crews[crew].queue.is_empty();
        }
    }
}

struct Rested {
    executor: Arc<Executor>,
    ticket: u64,
}

impl Wake for Rested {
    fn wake(self: Arc<Self>) {
        self.executor.update(|state| {
            if let Some((entry, _)) = state.resting.remove(&self.ticket) {
                state.held -= 1;
                state.enqueue(Entry { submitted: crate::meters::Stamp::now(), ..entry });
                state.wake_lenders();
            }
        });
    }
}
