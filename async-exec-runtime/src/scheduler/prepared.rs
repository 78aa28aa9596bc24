//! A run that is made ready before its tick, and recorded after it has begun.
//!
//! Where thousands of jobs share a tick, a run would otherwise wait for all the others' visits to
//! their jobs' state. In the benchmark that makes the last of them about a fifth later.
//!
//! A run is prepared only for an idle job with one series of ticks, no lock and sure room on its
//! executor, so that only a change to the job can keep the tick from running. Every change first calls
//! [`Prepared::hand_over`], and the run's own lock decides who came first:
//!
//! - If the run has not begun, it never will, and the tick goes the usual way.
//! - If it has, the job catches up as if it had seen the run begin and, perhaps, end.
//!
//! The job's own alarm is set [`WINDOW`] after the tick, so one of the two happens by then.

use std::sync::Arc;
use std::task::Wake;
use std::time::Duration;

use chrono::{DateTime, Utc};

use super::job::MakeBody;
use super::run::Running;
use super::scheduled::Scheduled;
use super::state::JobState;
use super::status::Outcome;
use crate::executor::{TaskId, frame};
use crate::time::{Alarm, Axis, Now};
use crate::util::Mutex;

/// For how long after its time a prepared run may begin.
pub(super) const WINDOW: Duration = Duration::from_millis(250);

pub(super) struct Prepared {
    job: Arc<Scheduled>,
    axis: Axis,
    tick: Duration,
    start: Duration,
    phase: Mutex<Phase>,
}

enum Phase {
    Waiting(MakeBody),
    Begun { task: TaskId, began: Now, tick: DateTime<Utc>, end: Option<(Now, Outcome)> },
    HandedOver,
}

impl Prepared {
    /// Prepares the job's next run and sets its alarm, if that is safe.
    pub(super) fn arm(
        job: &Arc<Scheduled>,
        state: &JobState,
        now: Now,
    ) -> Option<(Arc<Self>, Alarm)> {
        let [trigger] = &state.triggers[..] else { return None };
        let (planned, axis) = (trigger.planned?, trigger.axis);
        let is_idle = state.running.is_empty() && !state.dispatched && trigger.backlog.is_empty();
        let is_certain = is_idle
            && !(state.paused || state.awaits_pauses)
            && job.may_prepare
            && planned.start > now.on(axis)
            && trigger.series().after(planned.tick)? > planned.start + WINDOW;
        let phase = Mutex::new(Phase::Waiting(state.body.clone().filter(|_| is_certain)?));
        let prepared = Arc::new(Self {
            job: Arc::clone(job),
            axis,
            tick: planned.tick,
            start: planned.start,
            phase,
        });
        let alarm = job.env.timer.arm(axis, planned.start, Arc::clone(&prepared).into());
        Some((prepared, alarm))
    }

    /// It is early after a step of the wall clock, and late after a stall.
    fn is_on_time(&self, time: Duration) -> bool {
        (self.start..self.start + WINDOW).contains(&time)
    }

    /// `None` if the job has taken the tick back, or must have a look at it.
    pub(super) fn begin(self: Arc<Self>) -> Option<Running> {
        let now = self.job.env.timer.clock.now();
        if !self.is_on_time(now.on(self.axis)) {
            Arc::clone(&self.job).wake();
            return None;
        }
        let (task, tick) = (frame::with(|frame| frame.id), now.date_of(self.axis, self.tick));
        let mut phase = self.phase.lock();
        let Phase::Waiting(body) = &*phase else { return None };
        let mut running = Running::new(&self.job, Arc::clone(body), tick, now);
        *phase = Phase::Begun { task, began: now, tick, end: None };
        drop(phase);
        running.prepared = Some(self);
        Some(running)
    }

    /// Hands the outcome back if the job already knows of the run, and must be told of its end.
    pub(super) fn end(&self, now: Now, outcome: Outcome) -> Option<Outcome> {
        let Phase::Begun { end, .. } = &mut *self.phase.lock() else { return Some(outcome) };
        *end = Some((now, outcome));
        None
    }

    pub(super) fn has_begun(&self) -> bool {
        matches!(*self.phase.lock(), Phase::Begun { .. })
    }

    /// Under the job's lock.
    pub(super) fn hand_over(&self, alarm: Alarm, state: &mut JobState) {
        let phase = std::mem::replace(&mut *self.phase.lock(), Phase::HandedOver);
        let Phase::Begun { task, began, tick, end } = phase else {
            return self.job.env.timer.disarm(alarm);
        };
        state.take_due(began);
        state.take_tick(began);
        state.caught_up();
        match end {
            Some((ended, outcome)) => state.record(tick, began, ended, outcome),
            None => state.note_start(task, began),
        }
    }
}

impl Wake for Prepared {
    fn wake(self: Arc<Self>) {
        let job = Arc::clone(&self.job);
        if self.is_on_time(job.env.timer.clock.read(self.axis)) {
            job.dispatch_prepared(self);
        } else {
            job.wake();
        }
    }
}
