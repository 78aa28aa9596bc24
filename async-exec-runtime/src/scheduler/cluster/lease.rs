//! Taking a job's lock once, and keeping it.
//!
//! The store's clock decides who holds a lock. The holder keeps a deadline of its own, counted from before it
//! asked and so never later than the store's. The timer raises `lost` at that deadline unless a renewal moves
//! it, so a run is told to stop even if the store or Tokio hangs.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_exec_core::job::Patience;

use super::link::Link;
use crate::executor::Env;
use crate::report::log;
use crate::scheduler::outcome::Outcome;
use crate::spi::{Grant, LockRequest};
use crate::time::{Alarm, Axis};
use crate::util::{Signal, unless};

pub(in crate::scheduler) enum Refusal {
    /// Another replica has run this tick.
    Taken {
        next_try: Option<Duration>,
    },
    /// The lock is held, and a run with this patience would wait for it.
    Busy(Patience),
    /// `is_repeat` says that the last attempt at this tick failed so too.
    Unreachable {
        why: String,
        is_repeat: bool,
    },
    Paused,
    Stopped,
}

/// Dropping this releases the lock in the background.
pub(in crate::scheduler) struct Lease {
    pub(in crate::scheduler) lost: Arc<Signal>,
    shared: Arc<Shared>,
    has_begun: bool,
    env: Arc<Env>,
}

/// The run shares this with the task that keeps its lease.
#[derive(Default)]
struct Shared {
    /// This stays empty if the run never begins.
    outcome: OnceLock<Outcome>,
    finished: Signal,
    released: Signal,
}

impl Lease {
    pub(super) async fn take(link: &Link, request: LockRequest) -> Result<Self, Refusal> {
        let unreachable = |why: String| Refusal::Unreachable { why, is_repeat: false };
        let env = &link.env;
        let deadline = env.timer.deadline(request.lease);
        let asked = link.within(request.lease, link.locks().acquire(&request));
        let answer = unless(env.tokio_lost.raised(), asked).await.ok_or(Refusal::Stopped)?;
        let token = match answer.map_err(|why| unreachable(why.to_string()))? {
            Grant::Held(token) => token,
            Grant::Taken => return Err(Refusal::Taken { next_try: None }),
            Grant::Busy => return Err(Refusal::Busy(Patience::ForAnyHolder)),
            Grant::BusyWithOtherJob => return Err(Refusal::Busy(Patience::ForOtherJobs)),
            Grant::NotBefore(wait) => return Err(Refusal::Taken { next_try: Some(wait) }),
        };
        let mut lease = Self {
            lost: Arc::default(),
            shared: Arc::default(),
            has_begun: false,
            env: Arc::clone(env),
        };
        let alarm = env.timer.arm(Axis::Monotonic, deadline, Arc::clone(&lease.lost).into());
        let keeper =
            Keeper { link: link.clone(), request, token, alarm, lost: Arc::clone(&lease.lost) };
        env.spawn_chore(keeper.keep(Arc::clone(&lease.shared)));
        if env.timer.deadline(Duration::ZERO) >= deadline {
            return Err(unreachable("its lease ran out before the run began".to_owned()));
        }
        lease.has_begun = true;
        Ok(lease)
    }

    /// This waits for the release, or the job's own next run could find the lock taken.
    pub(in crate::scheduler) async fn release(self, outcome: Outcome) {
        self.shared.outcome.get_or_init(|| outcome);
        self.shared.finished.raise();
        unless(self.env.tokio_lost.raised(), self.shared.released.raised()).await;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.has_begun {
            self.shared.outcome.get_or_init(Outcome::cancelled);
        }
        self.shared.finished.raise();
    }
}

struct Keeper {
    link: Link,
    request: LockRequest,
    token: String,
    alarm: Alarm,
    lost: Arc<Signal>,
}

impl Keeper {
    async fn keep(mut self, run: Arc<Shared>) {
        // Renewal outlasts a missed deadline: if nobody has taken over, the lock still protects the run
        // while it winds down.
        unless(run.finished.raised(), self.renew_until_lost()).await;
        let Self { link, mut request, token, alarm, lost } = self;
        link.env.timer.disarm(alarm);
        if lost.is_raised() {
            log::warn(format_args!(
                "job `{}` lost its lock `{}`, and was told to stop",
                request.job, request.name
            ));
        }
        run.finished.raised().await;
        request.run.outcome = run.outcome.get().map(|outcome| match outcome {
            Outcome::Failed { message, .. } => ("failed", Some(message.clone())),
            Outcome::Succeeded => ("succeeded", None),
            _ => ("stopped", None),
        });
        if let Err(why) = link.within(request.lease, link.locks().release(&request, &token)).await {
            log::warn(format_args!(
                "the lock `{}` was not released, and will expire: {why}",
                request.name
            ));
        }
        run.released.raise();
    }

    async fn renew_until_lost(&mut self) {
        let Self { link, request, token, alarm, lost } = self;
        let (timer, lease) = (&link.env.timer, request.lease);
        let mut pause = lease / 3;
        loop {
            timer.sleep(pause).await;
            let deadline = timer.deadline(lease);
            match link.within(lease / 3, link.locks().renew(request, token)).await {
                Ok(true) => {
                    timer.disarm(*alarm);
                    *alarm = timer.arm(Axis::Monotonic, deadline, Arc::clone(lost).into());
                    pause = lease / 3;
                }
                Ok(false) => return lost.raise(),
                Err(why) => {
                    log::warn(format_args!("the lock `{}` was not renewed: {why}", request.name));
                    pause = lease / 10;
                }
            }
        }
    }
}
