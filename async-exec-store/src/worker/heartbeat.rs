//! Keeps the claims of running tasks, and stops the tasks that are cancelled or have lost them.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Worker;
use crate::driver::within;
use crate::model::{BATCH, Renewal};

const LONGEST_UNHEARD_CANCELLATION: Duration = Duration::from_secs(1);

impl Worker {
    pub(super) async fn beat(&self) {
        tokio::join!(self.renew_claims(), self.watch_deadlines(), self.watch_cancellations());
    }

    async fn watch_cancellations(&self) {
        loop {
            self.claims.until_any().await;
            sleep(self.tuning.poll_interval.min(LONGEST_UNHEARD_CANCELLATION)).await;
            let running = Vec::from_iter(self.claims.state().running.keys().copied());
            for claims in running.chunks(BATCH) {
                // The renewals report an outage.
                for claim in self.driver.cancelled(claims).await.unwrap_or_default() {
                    let started =
                        self.claims.state().running.get(&claim).and_then(|run| run.started.clone());
                    started.inspect(|started| started.cancel());
                }
            }
        }
    }

    async fn renew_claims(&self) {
        let lease = self.tuning.lease;
        let mut warned = false;
        loop {
            self.claims.until_any().await;
            sleep(lease / 10).await;
            for claims in self.claims.older_than(lease / 4).chunks(BATCH) {
                let asked = Instant::now();
                let limit = (lease / 3).max(Duration::from_secs(1));
                let begun = self.claims.begun(claims);
                match within(limit, self.driver.renew(claims, &begun, lease)).await {
                    Ok(renewals) => {
                        warned = false;
                        for (&claim, renewal) in claims.iter().zip(renewals) {
                            match renewal {
                                Renewal::Renewed => self.claims.renewed(claim, Some(asked)),
                                Renewal::Gone => self.claims.renewed(claim, None),
                                Renewal::Blocked => {}
                            }
                        }
                        self.revoke_lost();
                    }
                    Err(why) if !std::mem::replace(&mut warned, true) => {
                        self.host
                            .warn(format_args!("durable tasks' claims were not renewed: {why}"));
                    }
                    Err(_) => {}
                }
            }
        }
    }

    async fn watch_deadlines(&self) {
        loop {
            self.claims.until_any().await;
            // A claim that arrives meanwhile may have used a part of its lease on the way.
            sleep(self.revoke_lost().min(self.tuning.lease / 10)).await;
        }
    }

    /// Returns how long until the next deadline. Renewal outlasts a missed one: if nobody has taken
    /// the task over, its claim still protects it while it winds down.
    fn revoke_lost(&self) -> Duration {
        let (lease, mut lost) = (self.tuning.lease, Vec::new());
        let mut next = lease;
        for (claim, run) in &mut self.claims.state().running {
            match run.renewed.and_then(|renewed| lease.checked_sub(renewed.elapsed())) {
                Some(left) => next = next.min(left),
                None => lost
                    .extend(run.started.take().map(|started| (claim.id, run.origin.task, started))),
            }
        }
        for (id, task, started) in lost {
            let name = self.tasks[task].name();
            started.revoke();
            self.host.warn(format_args!(
                "durable task `{name}` ({id}) lost its claim, and was told to stop"
            ));
        }
        next
    }
}
