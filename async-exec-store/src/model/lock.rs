//! A job's lock, and whether a replica may take it.
//!
//! A lock has two parts. Its *lease* is in ShedLock's table or key, where Java sees it too. Its
//! *history* is ours: the ticks that were claimed, the last finish, and a revision that every
//! change raises. Only the server's clock is compared with either.

use std::time::Duration;

use async_exec_runtime::spi::{Grant, Turn};

use super::ticks::Ticks;
use super::units::{Micros, duration, micros, random};
use super::{Result, StoreError};

/// In every holder that we write, to tell it from a ShedLock client's.
const MARK: &str = "async-exec:";
const MAX_SKEW: Duration = Duration::from_secs(24 * 3600);

/// A lock as it was at `now`.
#[derive(Clone, Debug)]
pub(crate) struct Lock {
    pub(crate) now: Micros,
    /// The latest holder, if the store remembers one, and when its lease ends or ended.
    pub(crate) holder: String,
    pub(crate) held_until: Micros,
    pub(crate) revision: i64,
    pub(crate) first_seen: Micros,
    pub(crate) finished_at: Option<Micros>,
    pub(crate) ticks: String,
}

/// One atomic step. It changes nothing if its condition fails, or a transaction has the row locked.
#[derive(Clone, Debug)]
pub(crate) enum Change {
    /// If nothing has changed since `seen`, stores `ticks` and takes the lease.
    Take { seen: Lock, ticks: String, token: String, lease: Duration },
    /// If the history has not changed, stores `ticks` and leaves the lease alone.
    Note { revision: i64, ticks: String },
    /// If the token still holds the lease.
    Renew { token: String, lease: Duration },
    /// If the token was the latest to hold the lease.
    Release { token: String, at_least: Duration },
}

pub(crate) enum Decision {
    /// With the ticks to store.
    Take(String),
    /// The tick counts as a ShedLock client's. With the ticks that say so.
    Concede(String),
    Refuse(Grant),
}

/// Each acquisition has its own, and renewal and release act only on that.
pub(crate) fn new_token() -> String {
    format!("{MARK}{}:{:016x}{:016x}", std::process::id(), random(), random())
}

impl Lock {
    /// Until when a ShedLock client has or had the lock, if one was the latest to hold it.
    fn foreign_until(&self) -> Option<Micros> {
        (!self.holder.is_empty() && !self.holder.contains(MARK)).then_some(self.held_until)
    }

    pub(crate) fn is_held(&self) -> bool {
        self.held_until > self.now
    }

    pub(crate) fn decide(&self, turn: Turn) -> Result<Decision> {
        let mut ticks = Ticks::parse(&self.ticks)?;
        match turn {
            Turn::Tick(tick) => {
                let tick = micros(tick);
                check_skew(tick.saturating_sub(self.now))?;
                if !ticks.claim(tick, self.now) {
                    return Ok(Decision::Refuse(Grant::Taken));
                }
                // ShedLock names no ticks, so one that fell in or before its hold counts as its.
                if self.foreign_until().is_some_and(|until| self.is_held() || tick <= until) {
                    return Ok(Decision::Concede(ticks.to_string()));
                }
                if self.is_held() {
                    return Ok(Decision::Refuse(Grant::Busy));
                }
            }
            _ if self.is_held() => return Ok(Decision::Refuse(Grant::Taken)),
            Turn::AfterPause(pause) => {
                let finished = self.finished_at.max(self.foreign_until());
                let left =
                    finished.map_or(0, |at| at.saturating_sub(self.now).min(0) + micros(pause));
                if left > 0 {
                    return Ok(Decision::Refuse(Grant::NotBefore(duration(left))));
                }
            }
            Turn::Unscheduled => {}
        }
        Ok(Decision::Take(ticks.to_string()))
    }

    /// The latest tick that was claimed, or else when the lock was first asked about.
    pub(crate) fn last_tick(&self) -> Result<Duration> {
        let ours = Ticks::parse(&self.ticks)?.latest().unwrap_or(self.first_seen);
        let foreign = self.foreign_until().map_or(0, |until| until.min(self.now));
        Ok(duration(ours.max(foreign)))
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
