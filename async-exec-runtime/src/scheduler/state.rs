//! Everything under a job's lock.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use async_exec_core::agenda::Ticks;
use async_exec_core::{Misfire, Overlap, SkipReason};
use chrono::{DateTime, Utc};
use smallvec::SmallVec;

use super::job::MakeBody;
use super::outage::Outage;
use super::prepared::Prepared;
use super::skips::UnreportedSkips;
use super::status::{Outcome, Run};
use super::trigger::Trigger;
use crate::executor::TaskId;
use crate::time::{Alarm, Now, clock};

const REMEMBERED_RUNS: usize = 10;

pub(super) type Requester = tokio::sync::oneshot::Sender<Result<(), SkipReason>>;

/// Names a trigger for as long as the job is not rescheduled.
#[derive(Clone, Copy)]
pub(super) struct TriggerId {
    pub(super) epoch: u64,
    pub(super) index: usize,
}

#[derive(Default)]
pub(super) struct JobState {
    pub(super) body: Option<MakeBody>,
    /// Inline, like `running`: a tick finds the job out of cache, and pays for each pointer.
    pub(super) triggers: SmallVec<[Trigger; 1]>,
    pub(super) epoch: u64,
    /// A run that was asked for, with when.
    pub(super) requested: Option<DateTime<Utc>>,
    /// Who waits to hear whether that run begins.
    pub(super) requester: Option<Requester>,
    pub(super) has_missed_tick: bool,
    pub(super) dispatched: bool,
    /// When each run that is going began.
    pub(super) running: SmallVec<[DateTime<Utc>; 1]>,
    /// The task of the run that began last.
    pub(super) last_task: Option<TaskId>,
    pub(super) prepared: Option<(Arc<Prepared>, Alarm)>,
    pub(super) started: bool,
    /// By either of the next two.
    pub(super) paused: bool,
    pub(super) paused_here: bool,
    pub(super) paused_everywhere: bool,
    /// The store has yet to say whether it is.
    pub(super) awaits_pauses: bool,
    /// Its run has had no answer about its lock yet, so a tick that comes due overlaps nothing.
    pub(super) awaits_lock: bool,
    /// From a request for the lock that failed, until one is answered.
    pub(super) outage: Option<Outage>,
    pub(super) stopped: bool,
    pub(super) overdue_since: Option<Duration>,
    /// The tick that has waited since then, on the wall clock.
    pub(super) overdue_tick: Duration,
    /// Something asks the store whether another replica has run that.
    pub(super) is_watched: bool,
    /// The last tick could not run for want of room or of the store, so being idle is no relief.
    pub(super) starved: bool,
    pub(super) recent: VecDeque<Run>,
    pub(super) last_success: Option<DateTime<Utc>>,
    pub(super) runs: u64,
    pub(super) failures: u64,
    pub(super) skips: BTreeMap<SkipReason, u64>,
    pub(super) steps_back: u64,
    /// By axis.
    pub(super) alarms: [Option<Alarm>; 2],
    /// Its share of the `scheduling` executor.
    pub(super) room: usize,
    pub(super) unreported: UnreportedSkips,
}

impl JobState {
    pub(super) fn skip(&mut self, count: u64, reason: SkipReason) {
        if count > 0 {
            self.has_missed_tick |= matches!(reason, SkipReason::Misfire | SkipReason::Rejected);
            *self.skips.entry(reason).or_default() += count;
            *self.unreported.skips.entry(reason).or_default() += count;
        }
    }

    /// Counts the waiting ticks of the chosen triggers as skipped.
    pub(super) fn skip_backlogs(&mut self, reason: SkipReason, chosen: impl Fn(&Trigger) -> bool) {
        let triggers = self.triggers.iter_mut().filter(|trigger| chosen(trigger));
        let waiting = triggers.map(|trigger| trigger.backlog.clear()).sum();
        self.skip(waiting, reason);
    }

    pub(super) fn skip_waiting(&mut self, reason: SkipReason) {
        self.skip_backlogs(reason, |_| true);
        let requested = u64::from(self.requested.take().is_some());
        self.skip(requested, reason);
        if let Some(requester) = self.requester.take() {
            let _ = requester.send(Err(reason));
        }
    }

    pub(super) fn caught_up(&mut self) {
        (self.overdue_since, self.starved) = (None, false);
    }

    pub(super) fn trigger(&mut self, id: TriggerId) -> Option<&mut Trigger> {
        self.triggers.get_mut(id.index).filter(|_| id.epoch == self.epoch)
    }

    /// The policy for a run on request: that of the first schedule.
    pub(super) fn overlap_on_request(&self) -> Overlap {
        self.triggers.first().map_or(Overlap::Skip, |trigger| trigger.schedule.overlap_policy())
    }

    pub(super) fn request_may_start(&self) -> bool {
        self.requested.is_some() && self.overlap_on_request().has_room(self.running.len())
    }

    /// The triggers with a tick that may start.
    pub(super) fn ready_triggers(&self) -> impl Iterator<Item = (usize, &Trigger)> {
        self.triggers.iter().enumerate().filter(|(_, trigger)| {
            !self.paused
                && !trigger.backlog.is_empty()
                && trigger.schedule.overlap_policy().has_room(self.running.len())
        })
    }

    /// Takes the oldest tick that may start, for a run that begins now. Returns its trigger too.
    pub(super) fn take_tick(&mut self, now: Now) -> Option<(usize, Duration)> {
        let (index, _) = self.ready_triggers().min_by_key(|(_, trigger)| {
            trigger.backlog.oldest().map(|tick| now.wall_time_of(trigger.axis, tick))
        })?;
        let tick = self.triggers[index].pop()?;
        if self.triggers[index].is_too_late_for(tick, now) {
            self.skip(1, SkipReason::Misfire);
            return None;
        }
        self.skip_overlapped();
        Some((index, tick))
    }

    /// Counts the waiting ticks as skipped that a run which begins now leaves no place for.
    pub(super) fn skip_overlapped(&mut self) {
        self.skip_backlogs(SkipReason::Overlap, |other| {
            other.schedule.overlap_policy() == Overlap::Skip
                && other.schedule.misfire != Misfire::CatchUp
        });
    }

    /// For a tick that was taken, and could not run for want of the store.
    pub(super) fn put_back(&mut self, id: TriggerId, tick: Duration) {
        let is_paused = self.paused;
        match self.trigger(id) {
            None => self.skip(1, SkipReason::Stopped),
            Some(trigger) if is_paused && !trigger.is_one_off() => self.skip(1, SkipReason::Paused),
            Some(Trigger { backlog, schedule, .. }) => {
                let dropped = backlog.put_back(tick, schedule.series(), schedule.misfire);
                self.skip(dropped, SkipReason::Misfire);
            }
        }
    }

    pub(super) fn note_start(&mut self, task: TaskId, began: Now) {
        self.last_task = Some(task);
        self.has_missed_tick = false;
        self.running.push(clock::to_date(began.wall));
    }

    pub(super) fn end_schedules(&mut self, now: Now) {
        let due = self.triggers.iter_mut().map(|trigger| trigger.end(now)).sum();
        self.skip(due, SkipReason::Stopped);
    }

    pub(super) fn take_due(&mut self, now: Now) {
        for index in 0..self.triggers.len() {
            let trigger = &mut self.triggers[index];
            if !trigger.suspended
                && let Some((due, late)) = trigger.take_due(now)
            {
                self.offer(index, due, late, now);
            }
        }
    }

    pub(super) fn offer(&mut self, index: usize, due: Ticks, late: Duration, now: Now) {
        let trigger = &mut self.triggers[index];
        // A one-off has no next tick, so it waits out a pause.
        if self.paused && !trigger.is_one_off() {
            return self.skip(due.count, SkipReason::Paused);
        }
        let (overlap, misfire) = (trigger.schedule.overlap_policy(), trigger.schedule.misfire);
        let running = if self.awaits_lock { 0 } else { self.running.len() };
        let (count, reason) = trigger.backlog.offer(due, late, running, overlap, misfire);
        if !trigger.backlog.is_empty() {
            trigger.last_kept = Some(due.last);
        }
        let is_held = !trigger.backlog.is_empty() || !self.running.is_empty();
        if !self.paused && is_held && self.overdue_since.is_none() {
            self.overdue_since = Some(now.monotonic);
            self.overdue_tick = now.wall_time_of(trigger.axis, due.last);
        }
        self.skip(count, reason);
    }

    pub(super) fn record(&mut self, tick: DateTime<Utc>, began: Now, now: Now, outcome: Outcome) {
        match outcome {
            Outcome::Skipped(reason) => return self.skip(1, reason),
            Outcome::Succeeded => self.last_success = Some(clock::to_date(now.wall)),
            Outcome::Stopped => {}
            Outcome::Failed { .. } => self.failures += 1,
        }
        self.runs += 1;
        self.recent.truncate(REMEMBERED_RUNS - 1);
        self.recent.reserve_exact(REMEMBERED_RUNS - self.recent.len());
        let (started, duration) = (clock::to_date(began.wall), now.monotonic - began.monotonic);
        self.recent.push_front(Run { tick, started, duration, outcome });
    }
}
