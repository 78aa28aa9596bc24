//! Blocking the current thread without starving Tokio.

use std::cell::Cell;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::coop;

use super::sync::atomic::{AtomicBool, Ordering};
use super::sync::{thread, thread_local};
use super::{stack, tokio_probe};

thread_local! {
    static OWN_THREAD: Cell<bool> = const { Cell::new(false) };
    static SPARE_PARKER: Cell<Option<Parker>> = const { Cell::new(None) };
}

/// Runs `f` with `tokio` entered, on a thread that runs none of Tokio's tasks.
pub(crate) fn as_own_thread<R>(
    tokio: Option<&Handle>,
    stack_size: Option<usize>,
    f: impl FnOnce() -> R,
) -> R {
    let _entered = tokio.map(Handle::enter);
    if let Some(tokio) = tokio {
        tokio_probe::obtain_budget(tokio);
    }
    let was_own = OWN_THREAD.with(|own| own.replace(true));
    let output = stack::measured(stack_size, f);
    OWN_THREAD.with(|own| own.set(was_own));
    output
}

/// Returns the runtime whose tasks this thread may be running.
pub(crate) fn hosting_runtime() -> Option<Handle> {
    if OWN_THREAD.with(Cell::get) { None } else { Handle::try_current().ok() }
}

/// Runs `f`, which blocks, while this thread's other Tokio tasks move on without it. Hands `f`
/// back on a current-thread runtime or in a `LocalSet`, where they cannot.
pub(crate) fn step_aside<R, F: FnOnce() -> R>(f: F) -> Result<R, F> {
    match hosting_runtime().map(|runtime| runtime.runtime_flavor()) {
        None => Ok(f()),
        Some(RuntimeFlavor::CurrentThread) if tokio_probe::has_a_budget() => Err(f),
        Some(_) => tokio_probe::try_block_in_place(f),
    }
}

/// Uses [`step_aside`] where that is possible, and blocks plainly where it is not.
pub(crate) fn block<R>(f: impl FnOnce() -> R) -> R {
    step_aside(f).unwrap_or_else(|f| f())
}

pub(crate) fn block_on<F: Future>(future: F) -> F::Output {
    let spare = SPARE_PARKER.try_with(Cell::take).ok().flatten();
    let parker = spare.unwrap_or_else(Parker::new);
    // An exhausted Tokio budget would otherwise never be refilled.
    let mut future = pin!(coop::unconstrained(future));
    let output = parker.wait_for(|cx| future.as_mut().poll(cx));
    let _ = SPARE_PARKER.try_with(|spare| spare.set(Some(parker)));
    output
}

/// Polls `ready` for a short while, since a sleep and a wake-up cost far more than a short task.
pub(crate) fn spin_until(limit: Duration, ready: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    loop {
        for _ in 0..32 {
            if ready() {
                return true;
            }
            std::hint::spin_loop();
        }
        if start.elapsed() >= limit {
            return false;
        }
        // The thread that we wait for may be waiting for this core.
        std::thread::yield_now();
    }
}

/// This is built on the thread's own parking, which the models can explore and crossbeam's they cannot. It
/// has a flag of its own, because nested waits and user code share the thread's park token.
pub(crate) struct Parker {
    unparker: Arc<Unparker>,
    pub(crate) waker: Waker,
}

struct Unparker {
    is_woken: AtomicBool,
    thread: thread::Thread,
}

impl Wake for Unparker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.is_woken.store(true, Ordering::Release);
        self.thread.unpark();
    }
}

impl Parker {
    pub(crate) fn new() -> Self {
        let unparker =
            Arc::new(Unparker { is_woken: AtomicBool::new(false), thread: thread::current() });
        Self { waker: Arc::clone(&unparker).into(), unparker }
    }

    #[inline]
    pub(crate) fn wait_for<T>(&self, mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>) -> T {
        loop {
            if let Poll::Ready(output) = poll(&mut Context::from_waker(&self.waker)) {
                return output;
            }
            self.park(None);
        }
    }

    /// Returns whether the thread was woken before `deadline`.
    pub(crate) fn park(&self, deadline: Option<Instant>) -> bool {
        while !self.unparker.is_woken.swap(false, Ordering::Acquire) {
            match deadline.map(|at| at.checked_duration_since(Instant::now())) {
                None => thread::park(),
                Some(None) => return false,
                Some(Some(left)) => thread::park_timeout(left),
            }
        }
        true
    }
}
