//! The loop that takes back tasks whose leases have run out, and prunes ended ones.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::pace::MOMENT;
use super::shared::{Warner, Worker};
use crate::backend::{self, DEADLINE, Purpose};
use crate::model::units::{LONGEST_IDLE, Micros, duration, micros};
use crate::model::{BATCH, Expiry, Result, Upkeep};

const PRUNED_AT_ONCE: usize = 5000;

struct Janitor<'a> {
    worker: &'a Worker,
    /// A role that may not delete, or a foreign key, makes pruning pause until then.
    next_prune: Instant,
    /// The batch shrinks while pruning gets no answer in time, as for tasks with very many steps.
    batch_size: usize,
    warner: Warner,
}

pub(super) async fn keep_tidy(worker: &Worker) {
    let mut janitor = Janitor {
        worker,
        next_prune: Instant::now(),
        batch_size: PRUNED_AT_ONCE,
        warner: Warner::default(),
    };
    let mut changes = worker.backend.watches().map(|watches| watches.tasks.subscribe());
    let mut clock_changes = worker.host.clock_changes();
    loop {
        // The dispatcher reports an outage.
        let wait = janitor.tidy().await.unwrap_or(Duration::MAX);
        match (&mut changes, worker.poll_interval()) {
            _ if wait.is_zero() => tokio::task::yield_now().await,
            (Some(changes), _) => tokio::select! {
                _ = changes.changed() => {}
                Ok(()) = clock_changes.changed() => {}
                () = sleep(wait.min(LONGEST_IDLE)) => {}
            },
            (None, interval) => sleep(interval.unwrap_or(wait)).await,
        }
    }
}

impl Janitor<'_> {
    /// Does a batch of each chore, and returns how long until the next that it knows of.
    async fn tidy(&mut self) -> Result<Duration> {
        let Worker { backend, tuning, retentions, claims, host, .. } = self.worker;
        let (Upkeep { lease_until, ended_at, died_at, kept_until, is_any_unwinding }, now) = {
            let mut session = backend.tasks(Purpose::Read).await?;
            (session.upkeep().await?, session.now().await?)
        };
        if is_any_unwinding {
            claims.may_unwind.notify_one();
        }
        let mut waits =
            Vec::from_iter(lease_until.filter(|&until| until >= now).map(|until| until - now + 1));
        if lease_until.is_some_and(|until| until < now) {
            let rescued = backend::rescue(&**backend, &|name| retentions.of(name))
                .await
                .inspect_err(|why| {
                    self.warner.warn(
                        host,
                        format_args!("durable tasks of a dead worker were not taken back: {why}"),
                    );
                })?;
            claims.hint(|hints| hints.wants_poll = true);
            waits.extend((rescued == BATCH).then_some(0));
        }
        for (which, first, until) in [
            (Expiry::Ended, ended_at, now - micros(tuning.retention)),
            (Expiry::Died, died_at, now - micros(tuning.dead_retention)),
            (Expiry::Kept, kept_until, now),
        ] {
            match first {
                Some(first) if first > until => waits.push(first - until),
                Some(_) if self.next_prune <= Instant::now() => {
                    match self.prune(which, until).await {
                        Ok(has_more) => waits.extend(has_more.then_some(0)),
                        Err(why) => {
                            self.warner.warn(
                                host,
                                format_args!("ended durable tasks were not pruned: {why}"),
                            );
                            self.next_prune = Instant::now() + Warner::EVERY;
                        }
                    }
                }
                _ => {}
            }
        }
        Ok(waits.into_iter().min().map_or(Duration::MAX, duration))
    }

    /// Returns whether some are left, as they may be after a moment's work.
    async fn prune(&mut self, which: Expiry, until: Micros) -> Result<bool> {
        let began = Instant::now();
        while began.elapsed() < MOMENT {
            let mut session = self.worker.backend.tasks(Purpose::Write).await?;
            let (size, asked) = (self.batch_size, Instant::now());
            let pruned = session.prune(which, until, size).await;
            let is_slow = asked.elapsed() > DEADLINE / 5;
            self.batch_size =
                if is_slow { size.div_ceil(8) } else { (size * 2).min(PRUNED_AT_ONCE) };
            match pruned {
                Err(_) if is_slow && size > 1 => {}
                Ok(count) if count >= size => {}
                pruned => return pruned.map(|_| false),
            }
        }
        Ok(true)
    }
}
