//! What the executors, the scheduler and the tasks of one instance share.

use std::any::Any;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use slab::Slab;
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};

use crate::report::meters::Naming;
use crate::report::{ErrorHandler, Label, Reporter};
use crate::time::{Clock, Timer};
use crate::util::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use crate::util::{Mutex, Signal};

pub(crate) struct Env {
    /// The runtime is absent only in the concurrency models.
    pub(crate) tokio: Option<Handle>,
    pub(crate) timer: Arc<Timer>,
    pub(crate) reporter: Arc<Reporter>,
    pub(crate) naming: Naming,
    /// These route the calls that the instance's tasks make. Only the layer that makes calls knows the type.
    pub(crate) routes: OnceLock<Weak<dyn Any + Send + Sync>>,
    /// The jobs and durable tasks that are running past their timeout, each with the time from which
    /// that counts as stuck.
    pub(crate) overruns: Mutex<Slab<(Label, Duration)>>,
    /// This holds the waits that leave an executor. Only `crossings` knows the type.
    pub(super) crossings: OnceLock<Box<dyn Any + Send + Sync>>,
    /// Calls from outside are refused. Executors read it under their lock.
    pub(crate) draining: AtomicBool,
    /// This signal tells long work that the drain has begun.
    pub(crate) stopping: Signal,
    /// The drain has ended.
    pub(crate) closed: Signal,
    /// The Tokio runtime is gone, or its only thread is blocked in the drain.
    pub(crate) tokio_lost: Signal,
    /// The test kit plays a crash, after which no chore goes on.
    #[cfg(feature = "test-kit")]
    pub(crate) crashed: Signal,
    /// The test kit wants each durable task replayed after each of its steps.
    pub(crate) replays_steps: AtomicBool,
    /// The test kit has set the wall clock of some replica.
    pub(crate) clock_set: watch::Sender<()>,
    /// Work has ended while `watched` was set.
    progress: Notify,
    watched: AtomicBool,
    pub(crate) chores: AtomicUsize,
}

impl Env {
    pub(crate) fn new(
        tokio: Option<Handle>,
        clock: Clock,
        handler: Option<ErrorHandler>,
        naming: Naming,
    ) -> Arc<Self> {
        let timer = Timer::new(clock);
        Arc::new(Self {
            tokio,
            reporter: Arc::new(Reporter::new(handler, Arc::clone(&timer))),
            timer,
            naming,
            routes: OnceLock::new(),
            overruns: Mutex::default(),
            crossings: OnceLock::new(),
            draining: AtomicBool::new(false),
            stopping: Signal::default(),
            closed: Signal::default(),
            tokio_lost: Signal::default(),
            #[cfg(feature = "test-kit")]
            crashed: Signal::default(),
            replays_steps: AtomicBool::new(false),
            clock_set: watch::Sender::new(()),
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
        #[cfg(test)]
        drop(shuttle::future::spawn(future));
        #[cfg(not(test))]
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
            let _counted = &counted;
            #[cfg(feature = "test-kit")]
            let chore = crate::util::unless(chore, counted.0.crashed.raised());
            chore.await;
        });
    }

    #[inline]
    pub(super) fn note_progress(&self) {
        if self.watched.load(SeqCst) {
            self.progress.notify_waiters();
        }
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
