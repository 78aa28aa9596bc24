//! The loop that stores outcomes. It forgets one only once the store has it.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::mem::take;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::shared::{BackOff, Warner, Worker};
use crate::backend::{self, Purpose};
use crate::model::{BATCH, Claim, ErrorKind, Outcome, Report, Result, StoreError, within_bytes};

/// An outcome whose row was locked, or that the store refused, waits this long for its next try.
const SET_ASIDE_FOR: Duration = Duration::from_millis(250);

/// The values, errors and payloads in one transaction may total this much.
const MOST_BYTES: usize = 2 << 20;

struct Owed {
    task: usize,
    report: Report,
    /// The outcome counts among those that hold up further starts. One that was blocked does not.
    is_counted: bool,
}

pub(super) struct Recorder<'a> {
    worker: &'a Worker,
    owed: VecDeque<Owed>,
    set_aside: Vec<Owed>,
    /// The outcomes that were set aside, if any, are tried again at this time.
    retry_at: Option<Instant>,
    /// This many outcomes are sent at once. The number shrinks while sending fails.
    batch_size: usize,
    back_off: BackOff,
    warner: Warner,
}

impl<'a> Recorder<'a> {
    pub(super) fn new(worker: &'a Worker) -> Self {
        let (owed, set_aside, retry_at, back_off, warner) = Default::default();
        Self { worker, owed, set_aside, retry_at, batch_size: BATCH, back_off, warner }
    }

    /// Returns once the drain has begun and every claim is settled.
    pub(super) async fn run(mut self) {
        let claims = &self.worker.claims;
        loop {
            let (reports, starts, releasing, returning) = {
                let state = &mut *claims.state();
                if state.is_settled() && self.owed.is_empty() && self.set_aside.is_empty() {
                    return;
                }
                (
                    take(&mut state.reports),
                    take(&mut state.starts),
                    take(&mut state.releasing),
                    state.returning.clone(),
                )
            };
            self.owed.extend(reports.into_iter().map(|(task, report)| Owed {
                task,
                report,
                is_counted: true,
            }));
            if self.retry_at.take_if(|at| *at <= Instant::now()).is_some() {
                self.owed.extend(self.set_aside.drain(..));
            }
            if self.owed.is_empty() && starts.is_empty() {
                let retry_at = self.retry_at;
                tokio::select! {
                    () = claims.may_record.notified() => continue,
                    () = sleep_until(retry_at.unwrap_or_else(Instant::now)), if retry_at.is_some() => continue,
                }
            }
            // A start that is not settled counts for too long, which keeps the limit.
            if let Err(why) = self.settle(starts).await {
                self.warn(&why);
            }
            while !self.owed.is_empty() {
                self.record_batch().await;
            }
            claims.returned(&returning);
            if !releasing.is_empty() {
                claims.hint(|hints| hints.released.extend(releasing));
            }
        }
    }

    async fn settle(&self, starts: Vec<(Claim, Duration)>) -> Result<()> {
        let mut by_span = BTreeMap::<_, Vec<_>>::new();
        for (claim, counts_for) in starts {
            by_span.entry(counts_for).or_default().push(claim);
        }
        for (counts_for, claims) in by_span {
            self.worker
                .backend
                .tasks(Purpose::Write)
                .await?
                .settle_starts(&claims, counts_for)
                .await?;
        }
        Ok(())
    }

    async fn record_batch(&mut self) {
        let sizes = self.owed.iter().take(self.batch_size).map(|owed| owed.report.size());
        let mut batch = Vec::from_iter(self.owed.drain(..within_bytes(sizes, MOST_BYTES)));
        let stored = self.store(&batch).await;
        self.worker.writes.note("the outcomes of tasks", &stored);
        let why = match stored {
            Ok(blocked) => {
                self.batch_size = (self.batch_size * 2).min(BATCH);
                self.back_off = BackOff::default();
                let counted = batch.iter().filter(|owed| owed.is_counted).count();
                for owed in batch.extract_if(.., |owed| blocked.contains(&owed.report.claim)) {
                    self.set_aside(Owed { is_counted: false, ..owed });
                }
                return self.finish(batch, counted);
            }
            Err(why) => why,
        };
        self.batch_size = (batch.len() / 2).max(1);
        if let [Owed { report: Report { outcome, .. }, .. }] = &mut batch[..]
            && why.is_refused()
        {
            // A value that cannot be stored does not make its task run again. Its handle says why.
            if why.kind() == ErrorKind::TooLarge
                && matches!(outcome, Outcome::Succeeded(Some(Ok(_))))
            {
                *outcome = Outcome::Succeeded(Some(Err(why.to_string())));
            }
            self.warn(&why);
            return batch.into_iter().for_each(|owed| self.set_aside(owed));
        }
        self.owed.extend(batch);
        if !why.is_refused() {
            self.warn(&why);
            sleep(self.back_off.next(BackOff::LONGEST)).await;
        }
    }

    /// Returns the claims whose rows were locked.
    async fn store(&self, batch: &[Owed]) -> Result<HashSet<Claim>> {
        let Worker { backend, claims, tasks, retentions, tuning, .. } = self.worker;
        let retention = Vec::from_iter(tasks.iter().map(|task| retentions.of(task.name())));
        let (mut plain, mut rest) = (BTreeMap::<_, Vec<&Report>>::new(), Vec::new());
        {
            let (state, now) = (claims.state(), Instant::now());
            let is_held = |claim| {
                state
                    .unrecorded
                    .get(claim)
                    .is_some_and(|&at| now.duration_since(at) < tuning.lease / 2)
            };
            for Owed { task, report, is_counted } in batch {
                match report.outcome {
                    Outcome::Succeeded(None)
                        if report.progress.is_none() && *is_counted && is_held(&report.claim) =>
                    {
                        plain.entry(retention[*task]).or_default().push(report);
                    }
                    _ => rest.push(report),
                }
            }
        }
        for (retention, reports) in plain {
            let succeeded = Vec::from_iter(reports.iter().map(|report| report.claim));
            if backend.tasks(Purpose::Write).await?.succeed(&succeeded, retention).await?
                < reports.len()
            {
                rest.extend(reports);
            }
        }
        if rest.is_empty() {
            return Ok(HashSet::new());
        }
        let recorded = backend::record(&**backend, &rest, &|name| retentions.of(name)).await?;
        if recorded.new_work.to_claim {
            claims.hint(|hints| hints.wants_poll = true);
        }
        if recorded.new_work.to_unwind {
            claims.may_unwind.notify_one();
        }
        Ok(recorded.blocked)
    }

    fn finish(&self, stored: Vec<Owed>, counted: usize) {
        let claims = &self.worker.claims;
        claims.recorded(stored.iter().map(|owed| owed.report.claim), counted);
        for Owed { task, report, is_counted } in stored {
            self.worker.tallies.count_outcome(task, &report.outcome);
            match report.outcome {
                Outcome::Rekeyed(key) => claims.hint(|hints| hints.keys.push((task, key))),
                // The task has kept its place under the limits for longer than the others.
                _ if !is_counted => claims.hint(|hints| hints.released.extend([task])),
                _ => {}
            }
        }
    }

    fn set_aside(&mut self, owed: Owed) {
        self.retry_at.get_or_insert(Instant::now() + SET_ASIDE_FOR);
        self.set_aside.push(owed);
    }

    fn warn(&mut self, why: &StoreError) {
        self.warner.warn(
            &self.worker.host,
            format_args!("durable tasks' outcomes are not being recorded: {why}"),
        );
    }
}
