//! What the executors, the scheduler and the tasks of one instance share.

use std::sync::{Arc, OnceLock, Weak};

use tokio::runtime::Handle;
use tokio::sync::Notify;

use crate::clock::Clock;
use crate::instance::Instance;
use crate::signal::Signal;
use crate::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use crate::task::decorator::Decorator;
use crate::task::reporter::{ErrorHandler, Reporter};
use crate::timer::Timer;

pub(crate) struct Env {
    /// Absent only in the concurrency models.
    pub(crate) tokio: Option<Handle>,
    pub(crate) timer: Arc<Timer>,
    pub(crate) reporter: Reporter,
    pub(crate) decorators: Vec<Arc<dyn Decorator>>,
    pub(crate) instance: OnceLock<Weak<Instance>>,
    /// Calls from outside are refused. Executors read it under their lock.
    pub(crate) draining: AtomicBool,
    /// Tells long work that the drain has begun.
    pub(crate) stopping: Signal,
    /// The drain has ended.
    pub(crate) closed: Signal,
    /// The Tokio runtime is gone, or its only thread is blocked in the drain.
    pub(crate) tokio_lost: Signal,
    /// Work has ended while `watched` was set.
    pub(crate) progress: Notify,
    pub(crate) watched: AtomicBool,
    pub(crate) chores: AtomicUsize,
}

impl Env {
    pub(crate) fn new(
        tokio: Option<Handle>,
        clock: Clock,
        handler: Option<ErrorHandler>,
        decorators: Vec<Arc<dyn Decorator>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            tokio,
            timer: Timer::new(clock),
            reporter: Reporter::new(handler),
            decorators,
            instance: OnceLock::new(),
            draining: AtomicBool::new(false),
            stopping: Signal::default(),
            closed: Signal::default(),
            tokio_lost: Signal::default(),
            progress: Notify::new(),
            watched: AtomicBool::new(false),
            chores: AtomicUsize::new(0),
        })
    }

    /// On the paused clock plain functions run on Tokio too, or time would pass while they do.
    pub(crate) fn is_threadless(&self) -> bool {
        self.timer.clock.is_paused()
    }

    pub(crate) fn spawn(&self, future: impl Future<Output = ()> + Send + 'static) {
        self.tokio.as_ref().expect("an instance has a Tokio runtime").spawn(future);
    }

    /// Spawns housekeeping that shutdown briefly waits for, such as releasing a lock.
    pub(crate) fn spawn_chore(self: &Arc<Self>, chore: impl Future<Output = ()> + Send + 'static) {
        struct Counted(Arc<Env>);
        impl Drop for Counted {
            fn drop(&mut self) {
                self.0.chores.fetch_sub(1, SeqCst);
                self.0.progress.notify_waiters();
            }
        }
        self.chores.fetch_add(1, SeqCst);
        let counted = Counted(Arc::clone(self));
        self.spawn(async move {
            let _counted = counted;
            chore.await;
        });
    }

    /// Waits for `done`, which must turn true only when work ends.
    pub(crate) async fn wait_until(&self, mut done: impl FnMut() -> bool) {
        self.watched.store(true, SeqCst);
        loop {
            let progress = self.progress.notified();
            if done() {
                return;
            }
            progress.await;
        }
    }
}
