use std::ops::Deref;
use std::sync::Arc;
use std::thread::ThreadId;

use tokio::runtime::{Handle, Runtime, RuntimeFlavor};

use super::Instance;
use super::handle::ExecHandle;
use super::shutdown::ShutdownReport;
use crate::report::EnableError;
use crate::task::locate;
use crate::time::Axis;
use crate::util::blocking;

/// An enabled instance. Keep it for as long as the program runs, and end with
/// [`shutdown`](Self::shutdown). It has all the methods of [`ExecHandle`].
///
/// Dropping it drains too, blocking the thread, so an early return from `main` loses nothing. On a
/// current-thread runtime that would stop the async work it waits for, so that work is cancelled
/// and logged instead.
#[derive(Debug)]
#[must_use = "dropping this shuts async-exec down; bind it to a name"]
pub struct AsyncExec {
    handle: ExecHandle,
    enabled_on: ThreadId,
    /// The drain began at this time, so that one which is abandoned half-way keeps its deadline.
    drain_began: Option<std::time::Duration>,
    finished: bool,
    _own_runtime: Option<OwnRuntime>,
}

impl AsyncExec {
    pub(super) fn new(
        instance: Arc<Instance>,
        own_runtime: Option<OwnRuntime>,
        takes_outside_calls: bool,
    ) -> Result<Self, EnableError> {
        let tokio = instance.env.tokio.as_ref().expect("an instance has a Tokio runtime");
        let weak = Arc::downgrade(&instance);
        let on_runtime_end = move || {
            if let Some(instance) = weak.upgrade() {
                instance.scheduler.stop();
                instance.lose_tokio();
                instance.log_what_tokio_lost();
            }
        };
        if takes_outside_calls {
            locate::list(tokio, &instance.routes, Box::new(on_runtime_end))?;
        }
        let timer = Arc::clone(&instance.env.timer);
        let owner = Self {
            handle: ExecHandle { instance },
            enabled_on: std::thread::current().id(),
            drain_began: None,
            finished: false,
            _own_runtime: own_runtime,
        };
        if !timer.clock.is_paused() {
            let thread = std::thread::Builder::new().name("async-exec-timer".to_owned());
            let started = thread.spawn(move || timer.run_on_this_thread());
            started
                .map_err(|error| EnableError::one(format!("the timer got no thread: {error}")))?;
        }
        Ok(owner)
    }

    /// Returns a cheap clone that inspects and controls the instance, and does not keep it running.
    pub fn handle(&self) -> ExecHandle {
        self.handle.clone()
    }

    /// Stops the ticks, refuses calls from outside, and lets queued and running work finish, with
    /// the calls that it makes, for up to the [drain timeout](crate::Builder::drain_timeout). Then
    /// it cancels the rest. A task that calls this waits for itself until that timeout.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the drain goes on as when `AsyncExec` is dropped.
    pub async fn shutdown(mut self) -> ShutdownReport {
        self.drain(false).await
    }

    /// Does what [`shutdown`](Self::shutdown) does, in code that is not async. On the thread of a
    /// current-thread runtime it cancels async work, as dropping does.
    pub fn shutdown_blocking(mut self) -> ShutdownReport {
        self.drain_blocking()
    }

    async fn drain(&mut self, blocks_tokio: bool) -> ShutdownReport {
        let instance = Arc::clone(&self.instance);
        let began = *self.drain_began.get_or_insert(instance.env.timer.clock.read(Axis::Monotonic));
        let report = instance.shut_down(began, blocks_tokio).await;
        self.finished = true;
        report
    }

    fn drain_blocking(&mut self) -> ShutdownReport {
        let blocks_tokio = self.instance.env.tokio.as_ref().is_some_and(|own| {
            own.runtime_flavor() == RuntimeFlavor::CurrentThread
                && (std::thread::current().id() == self.enabled_on
                    || (blocking::hosting_runtime().is_some_and(|here| here.id() == own.id())
                        && blocking::step_aside(|| ()).is_err()))
        });
        let mut drain = || blocking::block_on(self.drain(blocks_tokio));
        // Stepping aside can panic on its way to finding out that it cannot be done.
        if std::thread::panicking() && tokio::task::try_id().is_none() {
            drain()
        } else {
            blocking::block(drain)
        }
    }
}

impl Deref for AsyncExec {
    type Target = ExecHandle;

    fn deref(&self) -> &ExecHandle {
        &self.handle
    }
}

impl Drop for AsyncExec {
    fn drop(&mut self) {
        if !self.finished {
            self.drain_blocking();
        }
    }
}

/// The runtime for a program that has none.
#[derive(Debug)]
pub(super) struct OwnRuntime(Option<Runtime>, Handle);

impl OwnRuntime {
    pub(super) fn start() -> Result<Self, EnableError> {
        let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build();
        let runtime =
            runtime.map_err(|error| EnableError::one(format!("Tokio did not start: {error}")))?;
        let handle = runtime.handle().clone();
        Ok(Self(Some(runtime), handle))
    }

    pub(super) fn handle(&self) -> Handle {
        self.1.clone()
    }
}

impl Drop for OwnRuntime {
    fn drop(&mut self) {
        // A plain drop would wait for stuck tasks, and panics in async code.
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
