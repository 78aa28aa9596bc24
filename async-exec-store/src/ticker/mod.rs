//! Stores a task for each tick of the stored schedules. Every replica does, and none leads.
//!
//! A *sweep* pages through the schedules that are due, and advances them in batches, as
//! `model::schedule` says. Replicas begin each page at a batch of their own, and read again as soon as
//! they meet another's work, so they share a burst. A sweep that finds nothing is one request, which
//! reads the end of one index.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_exec_core::ZoneRules;
use async_exec_runtime::__private::{Step, StoredSchedule};
use async_exec_runtime::spi::Host;
use tokio::time::{Instant, sleep_until};

use crate::driver::TaskDriver;
use crate::model::units::{LONGEST_IDLE, Micros, duration, micros, random};
use crate::model::{Advance, Advanced, Result, ScheduleRow, Timing};
use crate::worker::announce;

const PAGE: usize = 1000;
const BATCH: usize = 100;
/// For schedules that other processes have stored or changed.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// A tick that waits for the last task looks again after a quarter of that task's age, within these.
const HOLD: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(60)];
const WARN_EVERY: Duration = Duration::from_secs(60);

pub(crate) struct Ticker {
    driver: Arc<dyn TaskDriver>,
    rules: Arc<ZoneRules>,
    host: Host,
    warned: Option<Instant>,
}

impl Ticker {
    pub(crate) fn new(driver: Arc<dyn TaskDriver>, rules: Arc<ZoneRules>, host: Host) -> Self {
        Self { driver, rules, host, warned: None }
    }

    pub(crate) async fn run(mut self) {
        let host = self.host.clone();
        tokio::select! {
            biased;
            () = host.stopping() => {}
            () = self.keep_sweeping() => {}
        }
    }

    async fn keep_sweeping(&mut self) {
        let (mut changes, mut clock_changes) =
            (self.driver.schedule_changes(), self.host.clock_changes());
        let longest = if changes.is_some() { LONGEST_IDLE } else { LOOK_EVERY };
        loop {
            let next = self.sweep(Instant::now() + longest).await.unwrap_or_else(|why| {
                self.warn(format_args!("stored schedules are held up: {why}"));
                Instant::now() + LOOK_EVERY
            });
            match &mut changes {
                Some(changes) => tokio::select! {
                    _ = changes.changed() => tokio::task::yield_now().await,
                    _ = clock_changes.changed() => {}
                    () = sleep_until(next) => {}
                },
                None => sleep_until(next).await,
            }
        }
    }

    fn warn(&mut self, message: impl std::fmt::Display) {
        if self.warned.is_none_or(|at| at.elapsed() >= WARN_EVERY) {
            self.host.warn(message);
            self.warned = Some(Instant::now());
        }
    }

    /// Returns when the next one is due, at the `latest`.
    async fn sweep(&mut self, mut latest: Instant) -> Result<Instant> {
        // Start-up has warned of that.
        if !self.driver.is_migrated().await? {
            return Ok(latest);
        }
        let (mut after, mut may_read_again) = (None, true);
        loop {
            let mut due = self.driver.due_schedules(after.as_ref(), PAGE).await?;
            let (read, advances) = (Instant::now(), self.plan(&due.rows, due.now));
            let times = advances.iter().filter_map(|advance| advance.timing.due_at);
            let share = self.advance_all(&advances, may_read_again).await?;
            let times = times.filter(|&at| share.won > 0 || at > due.now).chain(due.next);
            latest = times.map(|at| read + duration(at - due.now)).fold(latest, Instant::min);
            // A row that stays locked must not keep the sweep from those behind it.
            may_read_again = share.won > 0 || share.is_whole;
            if !share.is_whole {
                continue;
            }
            if due.rows.len() < PAGE {
                return Ok(latest);
            }
            after = due.rows.pop();
        }
    }

    fn plan(&mut self, rows: &[ScheduleRow], now: Micros) -> Vec<Advance> {
        let mut parsed = HashMap::new();
        let advances = rows.iter().filter_map(|row| {
            let schedule = parsed.entry(&row.text).or_insert_with(|| StoredSchedule::parse(&row.text, &self.rules));
            if schedule.is_none() {
                let ScheduleRow { name, text, .. } = row;
                self.warn(format_args!("stored schedule `{name}` is left to other replicas, since this one cannot read \"{text}\""));
            }
            Some(next_step(schedule.as_ref()?, row, now))
        });
        advances.collect()
    }

    async fn advance_all(&self, advances: &[Advance], stops_at_a_loss: bool) -> Result<Share> {
        let mut batches = Vec::from_iter(advances.chunks(BATCH));
        let first = random() as usize % batches.len().max(1);
        batches.rotate_left(first);
        let mut won = 0;
        for batch in batches {
            let outcomes = self.driver.advance(batch).await?;
            let made = outcomes.into_iter().filter(|outcome| *outcome != Advanced::No).count();
            won += made;
            if made > 0 && batch.iter().any(|advance| advance.task_wait.is_some()) {
                announce(None);
            }
            if made < batch.len() && stops_at_a_loss {
                return Ok(Share { won, is_whole: false });
            }
        }
        Ok(Share { won, is_whole: true })
    }
}

/// What this replica did of one page.
struct Share {
    won: usize,
    /// It tried every batch.
    is_whole: bool,
}

fn next_step(schedule: &StoredSchedule, row: &ScheduleRow, now: Micros) -> Advance {
    let (Timing { next_tick, last_tick, .. }, unfinished) = (row.timing, row.unfinished_task());
    let tick = duration(next_tick.unwrap_or(now));
    match schedule.step(
        tick,
        last_tick.map(duration),
        duration(now),
        unfinished.map(|task| duration(task.stored_at)),
    ) {
        Step::Hold => {
            let age = duration(unfinished.map_or(0, |task| now - task.stored_at));
            let due_at = Some(now + micros((age / 4).clamp(HOLD[0], HOLD[1])));
            row.advance(Timing { due_at, ..row.timing }, None)
        }
        Step::Advance { task, next_tick } => {
            let last_tick = task.map(|(tick, _)| micros(tick)).or(last_tick);
            let timing = Timing { last_tick, ..row.timing }.with_next_tick(next_tick.map(micros));
            row.advance(timing, task.map(|(_, jitter)| micros(jitter)))
        }
    }
}
