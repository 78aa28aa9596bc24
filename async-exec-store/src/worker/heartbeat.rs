//! Keeps the claims of running tasks, and stops the tasks whose claims are lost.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Worker, within};
use crate::sql::queue::BATCH;

impl Worker {
    pub(super) async fn beat(&self) {
        tokio::join!(self.renew_claims(), self.watch_deadlines());
    }

    async fn renew_claims(&self) {
        let lease = self.tuning.lease;
        let mut warned = false;
        loop {
            sleep(lease / 10).await;
            for claims in self.board.older_than(lease / 4).chunks(BATCH) {
                let asked = Instant::now();
                let patience = (lease / 3).max(Duration::from_secs(1));
                match within(patience, self.database.extend(claims, lease)).await {
                    Ok(held) => {
                        warned = false;
                        for claim in claims {
                            self.board.renewed(*claim, held.contains(claim).then_some(asked));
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
            // A claim that arrives meanwhile may have used a part of its lease on the way.
            sleep(self.revoke_lost().min(self.tuning.lease / 10)).await;
        }
    }

    /// Returns how long until the next deadline. Renewal outlasts a missed one: if nobody has taken
    /// the task over, its claim still protects it while it winds down.
    fn revoke_lost(&self) -> Duration {
        let (lease, mut lost) = (self.tuning.lease, Vec::new());
        let mut next = lease;
        for (claim, run) in &mut self.board.notes().running {
            match run.renewed.and_then(|renewed| lease.checked_sub(renewed.elapsed())) {
                Some(left) => next = next.min(left),
                None => {
                    lost.extend(run.started.take().map(|started| (claim.id, run.task, started)))
                }
            }
        }
        for (id, task, started) in lost {
            let name = self.tasks[task].0.signature.name;
            started.revoke();
            self.host.warn(format_args!(
                "durable task `{name}` ({id}) lost its claim, and was told to stop"
            ));
        }
        next
    }
}
