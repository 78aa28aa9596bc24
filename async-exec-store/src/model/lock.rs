//! A job's lock, and whether a replica may take it.
//!
//! A lock has two parts. Its *lease* is in ShedLock's table or key, where Java sees it too. Its
//! *history* is ours: the last finish, a record of each job with the ticks that were claimed, and a
//! revision that every change raises. Only the server's clock is compared with the lease.

use std::time::Duration;

use async_exec_runtime::spi::{Declaration, Grant, History, LastRun, LockRequest, Turn};

use super::jobs::{JobHistory, LockColumns};
use super::periods::Heartbeats;
use super::units::{Micros, duration, micros, random};
use super::{Result, StoreError};

/// Every holder that we write has this mark, to tell it from a ShedLock client's.
const MARK: &str = "async-exec:";
const MAX_SKEW: Duration = Duration::from_secs(24 * 3600);

/// A lock as it was at `now`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Lock {
    pub(crate) now: Micros,
    /// The latest holder, if the store remembers one, and when its lease ends or ended.
    pub(crate) holder: String,
    pub(crate) held_until: Micros,
    pub(crate) revision: i64,
    /// The job that held the lock last released it at this time.
    pub(crate) finished_at: Option<Micros>,
    /// The ticks that count as claimed for every job. Only a migration writes them.
    pub(crate) common_ticks: String,
    /// The record of each job as JSON, or empty.
    pub(crate) jobs: String,
}

/// One atomic step. It changes nothing if its condition fails, or a transaction has the row locked.
#[derive(Clone, Debug)]
pub(crate) enum Change {
    /// If nothing has changed since `seen`, stores `jobs` and the run, and takes the lease.
    Take { seen: Lock, jobs: String, token: String, lease: Duration, run: Option<RunStart> },
    /// If the history has not changed, stores `jobs` and leaves the lease alone.
    Note { revision: i64, jobs: String },
    /// Extends the lease, if the token still holds it.
    Renew { token: String, lease: Duration },
    /// Releases the lease, if the token was the latest to hold it. The run is ended either way.
    Release { token: String, at_least: Duration, run: Option<RunEnd> },
}

pub(crate) enum Decision {
    Take(String),
    /// The tick counts as a ShedLock client's.
    Concede(String),
    Refuse(Grant),
}

/// Each acquisition has its own token, and renewal and release act only on that.
pub(crate) fn new_token() -> String {
    format!("{MARK}{}:{:016x}{:016x}", std::process::id(), random(), random())
}

impl Lock {
    fn columns(&self) -> LockColumns<'_> {
        LockColumns {
            jobs: &self.jobs,
            common_ticks: &self.common_ticks,
            finished_at: self.finished_at,
        }
    }

    /// Returns until when a ShedLock client has or had the lock, if one was the latest to hold it.
    fn foreign_until(&self) -> Option<Micros> {
        (!self.holder.is_empty() && !self.holder.contains(MARK)).then_some(self.held_until)
    }

    pub(crate) fn is_held(&self) -> bool {
        self.held_until > self.now
    }

    pub(crate) fn decide(&self, request: &LockRequest) -> Result<Decision> {
        let LockRequest { job, lineage, attempt, turn, .. } = request;
        let mut history = JobHistory::open(self.columns(), job, lineage.as_ref())?;
        let is_held_by_other_job =
            self.is_held() && self.foreign_until().is_none() && history.was_last_taken_by_another();
        match *turn {
            Turn::Tick(tick) => {
                let tick = micros(tick);
                check_skew(tick.saturating_sub(self.now))?;
                if !history.claim(tick, self.now, *attempt) {
                    return Ok(Decision::Refuse(Grant::Taken));
                }
                // ShedLock names no ticks, so one that fell in or before its hold counts as its.
                if self.foreign_until().is_some_and(|until| self.is_held() || tick <= until) {
                    return Ok(Decision::Concede(history.into_json()));
                }
                if self.is_held() {
                    let busy =
                        if is_held_by_other_job { Grant::BusyWithOtherJob } else { Grant::Busy };
                    return Ok(Decision::Refuse(busy));
                }
                history.note_grant(tick, *attempt);
            }
            Turn::AfterPause(_) if is_held_by_other_job => {
                return Ok(Decision::Refuse(Grant::BusyWithOtherJob));
            }
            _ if self.is_held() => return Ok(Decision::Refuse(Grant::Taken)),
            Turn::AfterPause(pause) => {
                let finished = history.own.finished_at.max(self.foreign_until());
                let left =
                    finished.map_or(0, |at| at.saturating_sub(self.now).min(0) + micros(pause));
                if left > 0 {
                    return Ok(Decision::Refuse(Grant::NotBefore(duration(left))));
                }
            }
            Turn::Unscheduled => {}
        }
        Ok(Decision::Take(history.into_json_of_holder()))
    }

    /// Returns the latest tick that was claimed for the job, or the end of its last run if that is later.
    pub(crate) fn last_activity(&self, job: &str) -> Result<Duration> {
        let history = JobHistory::open(self.columns(), job, None)?;
        let foreign = self.foreign_until().map(|until| until.min(self.now));
        Ok(duration(history.latest_tick().max(history.own.finished_at).max(foreign).unwrap_or(0)))
    }

    /// Returns the replicas whose heartbeats [`declare`](Self::declare) needs.
    pub(crate) fn replicas_of(
        &self,
        Declaration { job, lineage, .. }: &Declaration,
    ) -> Result<Vec<i64>> {
        Ok(JobHistory::open(self.columns(), job, lineage.as_ref())?.own.periods.open().collect())
    }

    pub(crate) fn declare(
        &self,
        declaration: &Declaration,
        heartbeats: &Heartbeats,
    ) -> Result<(History, String)> {
        let mut history =
            JobHistory::open(self.columns(), &declaration.job, declaration.lineage.as_ref())?;
        let tick = history.latest_tick();
        let unscheduled = self.foreign_until().map(|until| until.min(self.now));
        let last_run = match unscheduled > tick {
            true => unscheduled.map(|time| LastRun::Around(duration(time))),
            false => tick
                .filter(|&tick| !history.explains(tick))
                .map(|tick| LastRun::Tick(duration(tick))),
        };
        let (settled_until, own) = (tick.max(unscheduled).unwrap_or(0), &mut history.own.periods);
        let periods = own.declare(declaration, heartbeats, settled_until);
        let settled_until = duration(settled_until.max(own.forgotten_until));
        Ok((History { settled_until, last_run, periods }, history.into_json()))
    }
}

fn check_skew(ahead: Micros) -> Result<()> {
    if ahead <= micros(MAX_SKEW) {
        return Ok(());
    }
    let hours = duration(ahead).as_secs() / 3600;
    Err(StoreError::refused(format_args!(
        "this host's clock is {hours} hours ahead of the store's, and the most skew allowed is a day"
    )))
}

#[derive(Clone, Debug)]
pub(crate) struct RunStart {
    pub(crate) job: String,
    pub(crate) tick: Micros,
    pub(crate) replica: String,
}

#[derive(Clone, Debug)]
pub(crate) struct RunEnd {
    pub(crate) job: String,
    /// The outcome is `None` if the run never began, and is to be forgotten.
    pub(crate) outcome: Option<&'static str>,
    pub(crate) error: String,
}
