//! A job's lock: taking it and keeping it.
//!
//! The store's clock decides who holds a lock. The holder keeps a deadline of its own, counted
//! from before it asked and so never later than the store's. The timer raises `lost` at that
//! deadline unless a renewal moves it, so a run is told to stop even if the store or Tokio hangs.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::scheduled::Scheduled;
use super::status::Outcome;
use crate::executor::Env;
use crate::report::{StoreFailure, log};
use crate::spi::{Grant, LockRequest, Locks, Reply, RunNote, Turn};
use crate::time::Axis;
use crate::util::{Signal, unless};

/// How long a call to the store may take, at most.
const STORE_TIMEOUT: Duration = Duration::from_secs(10);
/// Before asking again for a lock that was busy, or of a store that gave no answer.
pub(super) const PAUSE: Duration = Duration::from_secs(1);

/// Whom a tick waits for, if it finds its lock held.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Patience {
    None,
    ForOtherJobs,
    /// No other replica is waiting to run it.
    ForAnyHolder,
}

pub(super) enum Refusal {
    Taken {
        next_try: Option<Duration>,
    },
    /// With the patience that would wait it out.
    Busy(Patience),
    Unreachable(String),
    Paused,
    Stopped,
}

/// Dropping it releases the lock in the background.
pub(super) struct Lease {
    pub(super) lost: Arc<Signal>,
    /// Empty if the run never begins.
    outcome: Arc<OnceLock<Outcome>>,
    has_begun: bool,
    finished: Arc<Signal>,
    released: Arc<Signal>,
    env: Arc<Env>,
}

impl Lease {
    /// Waits for the release, or this job's own next run could find the lock taken.
    pub(super) async fn release(self, outcome: Outcome) {
        self.outcome.get_or_init(|| outcome);
        self.finished.raise();
        unless(self.env.tokio_lost.raised(), self.released.raised()).await;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.has_begun {
            self.outcome.get_or_init(super::run::cancelled);
        }
        self.finished.raise();
    }
}

pub(super) async fn within<T>(
    env: &Env,
    limit: Duration,
    call: Reply<'_, T>,
) -> Result<T, StoreFailure> {
    let limit = limit.min(STORE_TIMEOUT);
    let answer = unless(env.timer.sleep(limit), call).await;
    answer
        .unwrap_or_else(|| Err(StoreFailure::new(format!("the store gave no answer in {limit:?}"))))
}

impl Scheduled {
    pub(super) fn store(&self) -> (&dyn Locks, &str) {
        let store =
            self.presence.as_ref().map(|own| own.backend.locks()).zip(self.spec.lock.as_deref());
        store.expect("only a job with a lock goes to the store")
    }

    /// A tick that waits for a busy lock does so until it or another replica has claimed it.
    pub(super) async fn acquire(
        self: &Arc<Self>,
        (turn, tick): (Turn, Duration),
        attempt: u64,
        patience: Patience,
    ) -> Result<Lease, Refusal> {
        loop {
            match self.try_acquire(turn, tick, attempt).await {
                Err(Refusal::Busy(needed)) if patience >= needed => {
                    self.state.lock().awaits_lock = false;
                }
                acquired => return acquired,
            }
            let pause = self.env.timer.sleep(PAUSE.min(self.spec.lease() / 10));
            unless(self.env.stopping.raised(), pause).await;
            match self.update(|state, _| (state.stopped, state.paused)) {
                (true, _) => return Err(Refusal::Stopped),
                (_, true) => return Err(Refusal::Paused),
                _ => {}
            }
        }
    }

    async fn try_acquire(
        self: &Arc<Self>,
        turn: Turn,
        tick: Duration,
        attempt: u64,
    ) -> Result<Lease, Refusal> {
        let (locks, name) = self.store();
        let (env, lease) = (&self.env, self.spec.lease());
        let at_least = self.spec.lock_at_least.unwrap_or_default();
        let (name, job) = (name.to_owned(), self.spec.name.clone());
        let run = RunNote { tick, ending: None };
        let lineage = self.spec.lineage.clone();
        let mut request = LockRequest { name, job, lineage, attempt, turn, lease, at_least, run };
        let deadline = env.timer.deadline(lease);
        let answer =
            unless(env.tokio_lost.raised(), within(env, lease, locks.acquire(&request))).await;
        let token = match answer
            .ok_or(Refusal::Stopped)?
            .map_err(|why| Refusal::Unreachable(why.to_string()))?
        {
            Grant::Held(token) => token,
            Grant::Taken => return Err(Refusal::Taken { next_try: None }),
            Grant::Busy => return Err(Refusal::Busy(Patience::ForAnyHolder)),
            Grant::BusyWithOtherJob => return Err(Refusal::Busy(Patience::ForOtherJobs)),
            Grant::NotBefore(wait) => return Err(Refusal::Taken { next_try: Some(wait) }),
        };
        let [lost, finished, released] = [(); 3].map(|()| Arc::<Signal>::default());
        let mut alarm = env.timer.arm(Axis::Monotonic, deadline, Arc::clone(&lost).into());
        let outcome = Arc::<OnceLock<Outcome>>::default();
        let mut held = Lease {
            outcome: Arc::clone(&outcome),
            has_begun: false,
            lost: Arc::clone(&lost),
            finished: Arc::clone(&finished),
            released: Arc::clone(&released),
            env: Arc::clone(env),
        };
        let job = Arc::clone(self);
        env.spawn_chore(async move {
            let (env, (locks, name)) = (&job.env, job.store());
            let keep = async {
                let mut pause = lease / 3;
                loop {
                    env.timer.sleep(pause).await;
                    let deadline = env.timer.deadline(lease);
                    match within(env, lease / 3, locks.renew(&request, &token)).await {
                        Ok(true) => {
                            env.timer.disarm(alarm);
                            alarm = env.timer.arm(alarm.axis, deadline, Arc::clone(&lost).into());
                            pause = lease / 3;
                        }
                        Ok(false) => return lost.raise(),
                        Err(why) => {
                            log::warn(format_args!("the lock `{name}` was not renewed: {why}"));
                            pause = lease / 10;
                        }
                    }
                }
            };
            // Renewal outlasts a missed deadline: if nobody has taken over, the lock still protects
            // the run while it winds down.
            unless(finished.raised(), keep).await;
            env.timer.disarm(alarm);
            if lost.is_raised() {
                log::warn(format_args!(
                    "job `{}` lost its lock `{name}`, and was told to stop",
                    job.spec.name
                ));
            }
            finished.raised().await;
            request.run.ending = outcome.get().map(|outcome| match outcome {
                Outcome::Failed { message, .. } => ("failed", Some(message.clone())),
                Outcome::Succeeded => ("succeeded", None),
                _ => ("stopped", None),
            });
            if let Err(why) = within(env, lease, locks.release(&request, &token)).await {
                log::warn(format_args!(
                    "the lock `{name}` was not released, and will expire: {why}"
                ));
            }
            released.raise();
        });
        if env.timer.deadline(Duration::ZERO) >= deadline {
            return Err(Refusal::Unreachable("its lease ran out before the run began".to_owned()));
        }
        held.has_begun = true;
        Ok(held)
    }
}
