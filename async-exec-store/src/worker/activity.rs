//! The loop that tells the store how many tasks of each name this worker has run.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::sleep;

use super::definition::Task;
use crate::backend::{Backend, Purpose};
use crate::model::units::{Micros, micros};
use crate::model::{Activity, ActivityRow, Outcome, Result};

const REPORT_EVERY: Duration = Duration::from_secs(5);

/// What has happened since the last report, for each task.
pub(super) struct Tallies {
    tasks: Vec<Tally>,
    has_news: Notify,
}

#[derive(Default)]
struct Tally {
    done: AtomicI64,
    failed: AtomicI64,
    longest_wait: AtomicI64,
}

impl Tallies {
    pub(super) fn new(tasks: usize) -> Self {
        Self {
            tasks: Vec::from_iter((0..tasks).map(|_| Tally::default())),
            has_news: Notify::new(),
        }
    }

    pub(super) fn count_start(&self, task: usize, waited: Duration) {
        self.tasks[task].longest_wait.fetch_max(micros(waited), Relaxed);
        self.has_news.notify_one();
    }

    pub(super) fn count_outcome(&self, task: usize, outcome: &Outcome) {
        match outcome {
            Outcome::Succeeded(_) => self.tasks[task].done.fetch_add(1, Relaxed),
            Outcome::Failed { .. } => self.tasks[task].failed.fetch_add(1, Relaxed),
            _ => return,
        };
        self.has_news.notify_one();
    }
}

/// Keeps the worker's totals for the current period.
pub(super) struct ActivityReporter<'a> {
    backend: &'a dyn Backend,
    tallies: &'a Tallies,
    id: i64,
    since: Micros,
    /// Each task has one row.
    totals: Vec<ActivityRow>,
    is_stored: bool,
}

impl<'a> ActivityReporter<'a> {
    pub(super) fn new(
        backend: &'a dyn Backend,
        tallies: &'a Tallies,
        tasks: &[Task],
        id: i64,
    ) -> Self {
        let row =
            |task: &Task| ActivityRow { name: task.name().to_owned(), ..ActivityRow::default() };
        Self {
            backend,
            tallies,
            id,
            since: 0,
            totals: tasks.iter().map(row).collect(),
            is_stored: true,
        }
    }

    pub(super) async fn run(&mut self) {
        loop {
            self.tallies.has_news.notified().await;
            sleep(REPORT_EVERY).await;
            // The other loops report an outage, and `check_writable` a right that is missing.
            if self.report().await.is_err() {
                self.tallies.has_news.notify_one();
            }
        }
    }

    pub(super) async fn report(&mut self) -> Result<()> {
        let counters =
            self.tallies.tasks.iter().flat_map(|it| [&it.done, &it.failed, &it.longest_wait]);
        if self.is_stored && counters.into_iter().all(|counter| counter.load(Relaxed) == 0) {
            return Ok(());
        }
        let mut session = self.backend.tasks(Purpose::Write).await?;
        let now = session.now().await?;
        let since = now - now % micros(Activity::PERIOD);
        // Totals that the store may lack stay in their period until it has them.
        let is_new_period = since != self.since && self.is_stored;
        if is_new_period {
            self.since = since;
        }
        for (total, tally) in self.totals.iter_mut().zip(&self.tallies.tasks) {
            if is_new_period {
                *total = ActivityRow { since, name: total.name.clone(), ..ActivityRow::default() };
            }
            total.done += tally.done.swap(0, Relaxed);
            total.failed += tally.failed.swap(0, Relaxed);
            total.longest_wait = total.longest_wait.max(tally.longest_wait.swap(0, Relaxed));
        }
        self.is_stored = false;
        let rows = self.totals.iter().filter(|row| row.done + row.failed + row.longest_wait > 0);
        session.put_activity(self.id, self.since, &Vec::from_iter(rows)).await?;
        self.is_stored = true;
        if is_new_period {
            session.prune_activity(since - micros(Activity::KEPT_FOR)).await?;
        }
        Ok(())
    }
}
