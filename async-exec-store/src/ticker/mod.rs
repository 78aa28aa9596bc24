//! Stores a task for each tick of the stored schedules. Every replica does, and none leads.
//!
//! A *sweep* pages through the schedules that are due, and advances them in batches, as
//! `model::schedule` says. Replicas begin each page at a batch of their own, and read again as soon as
//! they meet another's work, so they share a burst. A sweep that finds nothing is one request, which
//! reads the end of one index.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_exec_core::{SkipReason, ZoneRules};
use async_exec_runtime::__private::{Step, StoredSchedule};
use async_exec_runtime::spi::Host;
use tokio::time::{Instant, sleep_until};

use crate::backend::{self, Backend, Purpose, Writes};
use crate::model::units::{LONGEST_IDLE, Micros, duration, micros, random};
use crate::model::{Advance, Result, ScheduleRow, within_bytes};
use crate::worker::{Warner, announce};

const PAGE: usize = 1000;
const BATCH: usize = 100;
/// The payloads of a batch pass through this process.
const BATCH_BYTES: usize = 2 << 20;
/// The ticker polls this often for schedules that other processes have stored or changed.
const POLL_EVERY: Duration = Duration::from_secs(1);
/// A tick that waits for the last task polls again after a quarter of that task's age, within these bounds.
const HOLD: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(60)];
/// Thousands of schedules may skip at once.
const SKIPS_LOGGED_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Ticker {
    backend: Arc<dyn Backend>,
    rules: Arc<ZoneRules>,
    host: Host,
    writes: Writes,
    warner: Warner,
    skip_warner: Warner,
}

impl Ticker {
    pub(crate) fn new(
        backend: Arc<dyn Backend>,
        rules: Arc<ZoneRules>,
        host: Host,
        writes: Writes,
    ) -> Self {
        Self {
            backend,
            rules,
            host,
            writes,
            warner: Warner::default(),
            skip_warner: Warner::default(),
        }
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
        let (mut changes, mut clock_changes) = (
            self.backend.watches().map(|watches| watches.schedules.subscribe()),
            self.host.clock_changes(),
        );
        let longest = if changes.is_some() { LONGEST_IDLE } else { POLL_EVERY };
        loop {
            let next = self.sweep(Instant::now() + longest).await.unwrap_or_else(|why| {
                self.warner.warn(&self.host, format_args!("stored schedules are held up: {why}"));
                Instant::now() + POLL_EVERY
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

    /// Returns when the next one is due, at the `latest`.
    async fn sweep(&mut self, mut latest: Instant) -> Result<Instant> {
        let (mut after, mut may_read_again) = ((-1, String::new()), true);
        loop {
            let mut due = self.due((after.0, &after.1)).await?;
            let (read, advances) = (Instant::now(), self.plan(&due.rows, due.now));
            let times = advances.iter().filter_map(|advance| advance.row.due_at);
            let share = self.advance_all(&advances, &due.rows, may_read_again).await?;
            let times = times.filter(|&at| share.won > 0 || at > due.now).chain(due.next);
            latest = times.map(|at| read + duration(at - due.now)).fold(latest, Instant::min);
            // A row that stays locked must not keep the sweep from those behind it.
            may_read_again = share.won > 0 || share.is_whole;
            if !share.is_whole {
                continue;
            }
            match due.rows.pop() {
                Some(last) if due.rows.len() + 1 == PAGE => {
                    after = (last.due_at.unwrap_or(-1), last.name)
                }
                _ => return Ok(latest),
            }
        }
    }

    async fn due(&self, after: (Micros, &str)) -> Result<Due> {
        let mut session = self.backend.tasks(Purpose::Read).await?;
        let (first, now) = (session.next_schedule(-1).await?, session.now().await?);
        if first.is_none_or(|first| first > now) {
            return Ok(Due { now, rows: Vec::new(), next: first });
        }
        Ok(Due {
            now,
            rows: session.due_schedules(after, PAGE).await?,
            next: session.next_schedule(now).await?,
        })
    }

    fn plan(&mut self, rows: &[ScheduleRow], now: Micros) -> Vec<Advance> {
        let mut parsed = HashMap::new();
        let advances = rows.iter().filter_map(|row| {
            let schedule = parsed.entry(&row.schedule).or_insert_with(|| StoredSchedule::parse(&row.schedule, &self.rules));
            if schedule.is_none() {
                let ScheduleRow { name, schedule: text, .. } = row;
                self.warner.warn(&self.host, format_args!("stored schedule `{name}` is left to other replicas, since this one cannot read \"{text}\""));
            }
            Some(next_step(schedule.as_ref()?, row, now))
        });
        advances.collect()
    }

    /// `before` are the rows that the advances were planned from.
    async fn advance_all(
        &mut self,
        advances: &[Advance],
        before: &[ScheduleRow],
        stops_at_a_loss: bool,
    ) -> Result<Share> {
        let before = HashMap::<_, _>::from_iter(before.iter().map(|row| (&row.name, row.skips())));
        let (mut batches, mut rest) = (Vec::new(), advances);
        while !rest.is_empty() {
            let count =
                within_bytes(rest.iter().take(BATCH).map(|advance| advance.row.size), BATCH_BYTES);
            batches.extend(rest.split_off(..count));
        }
        let first = random() as usize % batches.len().max(1);
        batches.rotate_left(first);
        let mut won = 0;
        for batch in batches {
            let rows = async {
                backend::advance(&mut *self.backend.tasks(Purpose::Write).await?, batch).await
            }
            .await;
            self.writes.note("the ticks of stored schedules", &rows);
            let rows = rows?;
            rows.iter().for_each(|row| self.report_skips(row, before[&row.name]));
            let made = rows.len();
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

    fn report_skips(&mut self, row: &ScheduleRow, before: [(SkipReason, u64); 2]) {
        for ((reason, all), (_, earlier)) in row.skips().into_iter().zip(before) {
            let (name, count) = (&row.name, all - earlier);
            if count > 0 {
                self.host.count_skips(reason, count);
                let line = format_args!(
                    "stored schedule `{name}` has skipped ticks for {reason}: {count} now, and {all} in all"
                );
                self.skip_warner.warn_each(SKIPS_LOGGED_EVERY, &self.host, line);
            }
        }
    }
}

/// One page of the schedules that are due.
struct Due {
    now: Micros,
    rows: Vec<ScheduleRow>,
    /// The earliest `due_at` that is still to come.
    next: Option<Micros>,
}

/// What this replica did of one page.
struct Share {
    won: usize,
    /// The replica tried every batch.
    is_whole: bool,
}

fn next_step(schedule: &StoredSchedule, row: &ScheduleRow, now: Micros) -> Advance {
    let (tick, busy_since) = (duration(row.next_tick.unwrap_or(now)), row.busy_since());
    match schedule.step(
        tick,
        row.last_tick.map(duration),
        duration(now),
        busy_since.map(duration),
        row.due_at != row.next_tick,
    ) {
        Step::Hold => {
            let age = duration(busy_since.map_or(0, |since| now - since));
            let due_at = Some(now + micros((age / 4).clamp(HOLD[0], HOLD[1])));
            ScheduleRow { due_at, ..row.clone() }.into_advance(None)
        }
        Step::Advance { task, next_tick, overlapped, missed } => {
            let (overlapped, missed) =
                (row.overlapped + overlapped as i64, row.missed + missed as i64);
            let last_tick = task.map(|(tick, _)| micros(tick)).or(row.last_tick);
            let row = ScheduleRow { last_tick, overlapped, missed, ..row.clone() }
                .with_next_tick(next_tick.map(micros));
            row.into_advance(task.map(|(_, jitter)| micros(jitter)))
        }
    }
}
