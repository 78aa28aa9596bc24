//! A job's lock: taking it, keeping it, and the ticks missed while no replica was up.
//!
//! The store's clock decides who holds a lock. The holder keeps a deadline of its own, counted
//! from before it asked and so never later than the store's. The timer raises `lost` at that
//! deadline unless a renewal moves it, so a run is told to stop even if the store or Tokio hangs.

use std::sync::Arc;
use std::time::Duration;

use super::scheduled::Scheduled;
use crate::executor::Env;
use crate::report::{StoreFailure, log};
use crate::spi::{Grant, LockRequest, Locks, Reply, Turn};
use crate::time::Axis;
use crate::util::{Signal, unless};

/// How long a call to the store may take, at most.
const STORE_TIMEOUT: Duration = Duration::from_secs(10);
/// Before asking again for a lock that was busy, or of a store that gave no answer.
const PAUSE: Duration = Duration::from_secs(1);

pub(super) enum Refusal {
    Taken { next_try: Option<Duration> },
    Busy,
    Unreachable(String),
    Stopped,
}

/// Dropping it releases the lock in the background.
pub(super) struct Lease {
    pub(super) lost: Arc<Signal>,
    finished: Arc<Signal>,
    released: Arc<Signal>,
    env: Arc<Env>,
}

impl Lease {
    /// Waits for the release, or this job's own next run could find the lock taken.
    pub(super) async fn release(self) {
        self.finished.raise();
        unless(self.env.tokio_lost.raised(), self.released.raised()).await;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.finished.raise();
    }
}

async fn within<T>(env: &Env, limit: Duration, call: Reply<'_, T>) -> Result<T, StoreFailure> {
    let limit = limit.min(STORE_TIMEOUT);
    let answer = unless(env.timer.sleep(limit), call).await;
    answer
        .unwrap_or_else(|| Err(StoreFailure::new(format!("the store gave no answer in {limit:?}"))))
}

impl Scheduled {
    fn store(&self) -> (&dyn Locks, &str) {
        let store =
            self.backend.as_ref().map(|backend| backend.locks()).zip(self.spec.lock.as_deref());
        store.expect("only a job with a lock goes to the store")
    }

    /// A tick that `insists` waits for a busy lock, until it or another replica has claimed it.
    pub(super) async fn acquire(
        self: &Arc<Self>,
        turn: Turn,
        insists: bool,
    ) -> Result<Lease, Refusal> {
        loop {
            match self.try_acquire(turn).await {
                Err(Refusal::Busy) if insists => {}
                acquired => return acquired,
            }
            let pause = self.env.timer.sleep(PAUSE.min(self.spec.lease() / 10));
            unless(self.env.stopping.raised(), pause).await;
            if self.update(|state, _| state.stopped || state.paused) {
                return Err(Refusal::Stopped);
            }
        }
    }

    async fn try_acquire(self: &Arc<Self>, turn: Turn) -> Result<Lease, Refusal> {
        let (locks, name) = self.store();
        let (env, lease) = (&self.env, self.spec.lease());
        let at_least = self.spec.lock_at_least.unwrap_or_default();
        let request = LockRequest { name: name.to_owned(), turn, lease, at_least };
        let deadline = env.timer.deadline(lease);
        let answer =
            unless(env.tokio_lost.raised(), within(env, lease, locks.acquire(&request))).await;
        let token = match answer
            .ok_or(Refusal::Stopped)?
            .map_err(|why| Refusal::Unreachable(why.to_string()))?
        {
            Grant::Held(token) => token,
            Grant::Taken => return Err(Refusal::Taken { next_try: None }),
            Grant::Busy => return Err(Refusal::Busy),
            Grant::NotBefore(wait) => return Err(Refusal::Taken { next_try: Some(wait) }),
        };
        let [lost, finished, released] = [(); 3].map(|()| Arc::<Signal>::default());
        let mut alarm = env.timer.arm(Axis::Monotonic, deadline, Arc::clone(&lost).into());
        let held = Lease {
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
        Ok(held)
    }

    /// Offers the ticks between the last one that any replica ran and this job's first. Its
    /// triggers wait for the first try; if that fails, it asks again until one of them has ticked.
    pub(super) async fn recover_missed_ticks(self: Arc<Self>) {
        let (locks, name) = self.store();
        for attempt in 1.. {
            let last = within(&self.env, self.spec.lease(), locks.last_tick(name)).await;
            if let (Err(why), 1) = (&last, attempt) {
                let job = &self.spec.name;
                log::warn(format_args!("job `{job}` cannot tell yet which ticks it missed: {why}"));
            }
            let still_matters = self.update(|state, now| {
                let is_original = state.epoch == 0;
                let triggers = state.triggers.iter_mut();
                for trigger in triggers.filter(|trigger| is_original && trigger.is_shared_series())
                {
                    trigger.suspended = false;
                    last.iter().for_each(|&last| trigger.plan_missed(last, now));
                }
                let has_ticked = state.triggers.iter().any(|trigger| trigger.last_tick.is_some());
                is_original && !state.stopped && !has_ticked
            });
            if last.is_ok() || !still_matters {
                return;
            }
            unless(self.env.stopping.raised(), self.env.timer.sleep(PAUSE)).await;
        }
    }
}
