//! Testing jobs and tasks without waiting.

use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, Weak};
use std::time::Duration;

use chrono::{DateTime, TimeZone, Utc};
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::time::Instant;

use super::startup::Mode;
use super::{AsyncExec, Builder, ExecHandle, Instance, ShutdownReport};
use crate::report::EnableError;
use crate::scheduler::Pacing;
use crate::time::clock::{self, Clock, PausedClock};
use crate::util::Mutex;
use async_exec_core::agenda::LONGEST;

/// Virtual months have to be quick, so a replica talks to its store only when something happens. It
/// counts as up until it says goodbye.
const PACING: Pacing = Pacing {
    heartbeat_every: LONGEST,
    alive_for: LONGEST,
    pauses_read_every: LONGEST,
    overdue_watched_every: LONGEST,
};

/// Work counts as settled after this many rounds of Tokio's scheduler in which nothing of ours moves.
const QUIET_ROUNDS: usize = 32;
/// A body that yields for ever must not hang the test.
const MOST_ROUNDS: usize = 100_000;

/// An instance on Tokio's paused clock, driven by the real scheduler. It has all the methods of
/// [`ExecHandle`].
///
/// Every executor is [`inline`](crate::ExecutorConfig::inline), so a task that does not wait has
/// finished when its call returns. Settings come only from the builder, and no other test's calls
/// can reach it. A body's own `tokio::time::sleep` follows the same clock.
///
/// ```
/// use async_exec_runtime::chrono::{TimeZone, Utc};
/// use async_exec_runtime::{TestKit, builder, scheduled};
///
/// #[scheduled(cron = "0 30 2 * * *", zone = "Europe/Berlin")]
/// async fn nightly() {}
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() {
/// // In a `#[tokio::test(start_paused = true)]`:
/// let new_year = Utc.with_ymd_and_hms(2027, 1, 1, 0, 0, 0).unwrap();
/// let kit = TestKit::start(builder().filter_jobs(|job| job == "nightly"), new_year).unwrap();
/// kit.advance(std::time::Duration::from_secs(365 * 86_400)).await;
/// assert_eq!(kit.job("nightly").unwrap().status().runs, 365);
/// # }
/// ```
#[must_use = "dropping this shuts the instance down"]
pub struct TestKit {
    runtime: AsyncExec,
    /// The list includes this replica.
    replicas: Arc<Mutex<Vec<Weak<Instance>>>>,
}

impl TestKit {
    /// Enables `builder` with the wall clock at `now`.
    ///
    /// # Errors
    ///
    /// Fails as [`Builder::enable`] does, or if Tokio's clock is not paused.
    pub fn start<Z: TimeZone>(builder: Builder, now: DateTime<Z>) -> Result<Self, EnableError> {
        let tokio = Handle::try_current()
            .ok()
            .filter(|tokio| tokio.runtime_flavor() == RuntimeFlavor::CurrentThread);
        let (origin, real) = (Instant::now(), std::time::Instant::now());
        while real.elapsed().is_zero() {}
        let tokio = tokio.filter(|_| origin.elapsed().is_zero()).ok_or_else(|| {
            EnableError::one(
                "the test kit needs a paused clock: use `#[tokio::test(start_paused = true)]`",
            )
        })?;
        Self::start_on(tokio, builder, now.to_utc(), Mode::Service, Arc::default())
    }

    fn start_on(
        tokio: Handle,
        builder: Builder,
        now: DateTime<Utc>,
        mode: Mode,
        replicas: Arc<Mutex<Vec<Weak<Instance>>>>,
    ) -> Result<Self, EnableError> {
        let clock = Clock::Paused(Box::new(PausedClock::new(tokio, clock::from_date(now))));
        let runtime = Builder { pacing: PACING, ..builder }.start(clock, mode)?;
        let env = &runtime.instance.env;
        env.spawn(Arc::clone(&env.timer).run_on_paused_clock());
        replicas.lock().push(Arc::downgrade(&runtime.instance));
        Ok(Self { runtime, replicas })
    }

    /// Enables `builder` beside this instance, as another replica of the service. Time passes for
    /// all of them together. Calls that the test itself makes go to the first.
    ///
    /// # Errors
    ///
    /// Fails as [`Builder::enable`] does.
    pub fn start_replica(&self, builder: Builder) -> Result<Self, EnableError> {
        let tokio = self.instance.env.tokio.clone().expect("an instance has a Tokio runtime");
        Self::start_on(tokio, builder, self.now(), Mode::FurtherReplica, Arc::clone(&self.replicas))
    }

    /// Ends this replica as `SIGKILL` would. Its work is dropped where it stands, and its locks and
    /// claims stay in the store until their leases run out.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the replica may shut down in the usual way instead.
    pub async fn crash(self) {
        self.settle().await;
        let Instance { env, executors, scheduler, .. } = &*self.instance;
        if let Some(cluster) = &scheduler.cluster {
            cluster.leave().await;
        }
        env.crashed.raise();
        scheduler.stop();
        executors.all().for_each(|executor| drop(executor.close()));
        self.settle().await;
        self.runtime.shutdown().await;
    }

    /// From now on, this replica stops a durable task after each step that it finishes, and runs it
    /// again from the top. A side effect outside of a step then happens many times, and shows.
    pub fn replay_after_each_step(&self) {
        self.instance.env.replays_steps.store(true, std::sync::atomic::Ordering::SeqCst);
    }

    /// Returns the time on the wall clock.
    pub fn now(&self) -> DateTime<Utc> {
        self.instance.env.timer.clock.date()
    }

    /// Lets `duration` pass. Every tick on the way runs at its own time, the one at the very end
    /// included. Tokio's clock counts in milliseconds.
    ///
    /// # Cancel safety
    ///
    /// The time that has passed stays passed.
    pub async fn advance(&self, duration: Duration) {
        tokio::time::sleep(duration).await;
        self.settle().await;
    }

    /// Lets `duration` pass with nothing running, as in a stalled process.
    ///
    /// # Cancel safety
    ///
    /// The time that has passed stays passed.
    pub async fn stall(&self, duration: Duration) {
        self.settle().await;
        tokio::time::advance(duration).await;
        self.settle().await;
    }

    /// Sets the wall clock while the monotonic one stands still, as a clock step or a suspend does.
    ///
    /// # Cancel safety
    ///
    /// The clock may or may not have been set.
    pub async fn set_wall_clock<Z: TimeZone>(&self, now: DateTime<Z>) {
        self.settle().await;
        let timer = &self.instance.env.timer;
        if let Clock::Paused(paused) = &timer.clock {
            paused.set_wall(clock::from_date(now.to_utc()));
        }
        timer.interrupt();
        self.replicas().iter().for_each(|replica| replica.env.clock_set.send_replace(()));
        self.settle().await;
    }

    /// Drains as [`AsyncExec::shutdown`] does, on the paused clock.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, what is left is cancelled.
    pub async fn shutdown(self) -> ShutdownReport {
        self.runtime.shutdown().await
    }

    fn replicas(&self) -> Vec<Arc<Instance>> {
        self.replicas.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// Runs all that can run without time passing. Sleeping would make the clock jump ahead.
    async fn settle(&self) {
        let snapshot = || {
            let replicas = self.replicas();
            let executors = replicas.iter().flat_map(|replica| replica.executors.all());
            Vec::from_iter(executors.map(|executor| executor.stats()))
        };
        let is_store_busy = || {
            self.replicas().iter().flat_map(|replica| &replica.backend).any(|store| store.is_busy())
        };
        let (mut last, mut quiet) = (snapshot(), 0);
        for _ in 0..MOST_ROUNDS {
            tokio::task::yield_now().await;
            while is_store_busy() {
                quiet = 0;
                std::thread::yield_now();
                tokio::task::yield_now().await;
            }
            let now = snapshot();
            quiet = if now == last { quiet + 1 } else { 0 };
            last = now;
            if quiet == QUIET_ROUNDS {
                break;
            }
        }
        if let Some(store) = &self.instance.backend {
            store.hold_clock();
        }
    }
}

impl Deref for TestKit {
    type Target = ExecHandle;

    fn deref(&self) -> &ExecHandle {
        &self.runtime
    }
}

impl fmt::Debug for TestKit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TestKit").field(&self.runtime).finish()
    }
}
