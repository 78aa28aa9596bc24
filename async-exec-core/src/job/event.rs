//! What the machine is told, and what it answers.

use std::time::Duration;

use smallvec::SmallVec;

use super::timetable::Timetable;
use crate::SkipReason;

/// This names a trigger for as long as the job is not rescheduled.
#[derive(Clone, Copy, Debug)]
pub struct TriggerId {
    pub(super) epoch: u64,
    /// This is the place of its schedule among the job's.
    pub index: usize,
}

#[derive(Debug)]
pub enum Event {
    /// The job starts. `steps_back` counts how often the wall clock has been set far back.
    Start {
        steps_back: u64,
    },
    /// An alarm has rung.
    Alarm {
        steps_back: u64,
    },
    /// The executor has begun the run that was dispatched.
    Begin,
    /// The executor has rejected, evicted or cancelled that run instead.
    DispatchDropped,
    /// The run that began at this time on the wall clock is over.
    RunEnded {
        began: Duration,
        run: Begun,
        end: End,
    },
    /// The function of a custom schedule has named its next tick, or ended the schedule.
    NextTick(TriggerId, Option<Duration>),

    /// Someone asks for a run outside the schedule.
    Request,
    PauseHere(bool),
    Reschedule(Box<Timetable>),
    /// The scheduler stops. A run that was dispatched still begins.
    Stop,
    /// The job is removed, and a run that was dispatched finds no tick.
    Remove,

    /// The store has said whether the job is paused on every replica.
    PauseEverywhere(bool),
    /// The store has said, for each trigger, after which time all of its ticks were due and did not run.
    MissedSince(Vec<Duration>),
    /// The run has found its lock held, and waits for it.
    LockBusy,
    /// The run has its final answer about the lock.
    LockAnswered {
        is_granted: bool,
    },
    /// The store answers again, after a run ended with [`End::StoreAway`].
    StoreBack,
    /// Some replica has run the job up to this time on the wall clock.
    RanElsewhere(Duration),
    /// Nothing asks the store any longer whether another replica has run the job.
    WatchEnded,
}

/// This is all that the machine needs to know of how a run ended.
#[derive(Clone, Copy, Debug)]
pub enum End {
    Over,
    /// Another replica has run the fixed delay, whose pause has this long to go.
    NotBefore(Duration),
    /// The store gave no answer about the lock.
    StoreAway,
}

/// This is what the driver is to do after an event.
#[derive(Debug, Default)]
pub struct Actions {
    /// Give one run to the executor.
    pub dispatch: bool,
    /// Run the job's body. This answers [`Event::Begin`], if a tick was still there.
    pub begun: Option<Begun>,
    /// Count these ticks, which will never run.
    pub skipped: SmallVec<[(u64, SkipReason); 2]>,
    /// The run on request is among the skipped ticks.
    pub request_skipped: Option<SkipReason>,
    /// The request or the new schedule has changed nothing, for this reason.
    pub refusal: Option<&'static str>,
    /// Ask the custom schedules of these triggers for their next ticks.
    pub questions: Vec<TriggerId>,
    /// Tell the store which ticks this replica now runs.
    pub declare: Option<Declare>,
    /// Begin to ask the store whether another replica has run the job.
    pub watch: bool,
    /// The number of runs that the job can have at once has changed from the first to the second.
    pub room: Option<(usize, usize)>,
    /// The job has run out of ticks, and can be forgotten.
    pub is_done: bool,
}

impl Actions {
    pub(super) fn skip(&mut self, count: u64, reason: SkipReason) {
        if count > 0 {
            self.skipped.push((count, reason));
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Declare {
    Only,
    /// The triggers wait for [`Event::MissedSince`].
    AndCatchUp,
}

/// A run that has taken its tick.
#[derive(Clone, Copy, Debug)]
pub struct Begun {
    /// The run was due at this time on the wall clock.
    pub tick: Duration,
    pub turn: Turn,
    pub patience: Patience,
    /// The tick is from this trigger, on whose clock it is given. A run on request has none.
    pub(super) source: Option<(TriggerId, Duration)>,
}

impl Begun {
    pub fn is_on_request(&self) -> bool {
        self.source.is_none()
    }
}

/// This must hold for a run to get its lock, beside the lock being free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// No replica has claimed this tick, given since the Unix epoch.
    Tick(Duration),
    /// The last run on any replica ended at least this long ago.
    AfterPause(Duration),
    Unscheduled,
}

/// This says whom a run waits for, if it finds its lock held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Patience {
    None,
    ForOtherJobs,
    /// The run waits for anyone, since no other replica is waiting to run this tick.
    ForAnyHolder,
}
