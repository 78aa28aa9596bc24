//! Who runs a tick.
//!
//! A lock has two parts. Its *lease* is in ShedLock's table or key, where Java sees it too. Its
//! *history* is ours: the ticks that were claimed, the last finish, and a revision that every
//! change raises. Only the server's clock is compared with either.
//!
//! A replica reads both parts, decides here, and writes both in one atomic step that succeeds only
//! if the revision is the one it read and the lease is free. Otherwise it reads again. So a tick
//! is claimed once, a loser never holds the lease, and no replica keeps a server's row locked
//! between two requests, where freezing it would block the rest.
//!
//! Each acquisition has a token of its own, and renewal and release act only on that token.

#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "redis")]
pub(crate) mod redis_link;
#[cfg(feature = "_sql")]
mod sql;
mod ticks;

use std::pin::Pin;
use std::time::Duration;

use async_exec_runtime::backend::{Grant, LockRequest, Turn};

use self::ticks::Ticks;
use crate::error::{Result, StoreError};
use crate::units::{Micros, duration, micros, random};

/// In every holder that we write, to tell it from a ShedLock client's.
const MARK: &str = "async-exec:";
const MAX_SKEW: Duration = Duration::from_secs(24 * 3600);
/// Skewed replicas can reach different ticks at one moment. The later to ask waits a little for
/// the other's run to end, or its tick would be lost to a job of a millisecond.
const BUSY_PAUSES: [u64; 6] = [5, 10, 20, 40, 75, 100];
const MAX_RACES: usize = 32;

pub(crate) type Answer<'a, T> = Pin<Box<dyn Future<Output = Result<T>> + Send + 'a>>;

/// A lock as it was at `now`.
#[derive(Debug)]
pub(crate) struct Snapshot {
    now: Micros,
    /// The latest holder, if the store remembers one, and when its lease ends or ended.
    holder: String,
    held_until: Micros,
    revision: i64,
    first_seen: Micros,
    finished_at: Option<Micros>,
    ticks: String,
}

/// The atomic operations that a back end supplies.
pub(crate) trait Ledger: Send + Sync {
    fn migrate(&self) -> Answer<'_, ()>;
    fn ping(&self) -> Answer<'_, ()>;
    /// Creates the lock if it is new.
    fn read<'a>(&'a self, name: &'a str) -> Answer<'a, Snapshot>;
    /// If nothing has changed since `seen`, stores `ticks`, takes the lease and returns its token.
    fn take<'a>(
        &'a self,
        request: &'a LockRequest,
        seen: &'a Snapshot,
        ticks: &'a str,
    ) -> Answer<'a, Option<String>>;
    /// If the history has not changed since `seen`, stores `ticks` and leaves the lease alone.
    fn note<'a>(&'a self, name: &'a str, seen: &'a Snapshot, ticks: &'a str) -> Answer<'a, ()>;
    fn renew<'a>(&'a self, request: &'a LockRequest, token: &'a str) -> Answer<'a, bool>;
    fn release<'a>(&'a self, request: &'a LockRequest, token: &'a str) -> Answer<'a, ()>;

    #[cfg(feature = "redis")]
    fn with_key_prefix(&self, _prefix: String) -> Option<std::sync::Arc<dyn Ledger>> {
        None
    }
}

impl Snapshot {
    /// Until when a ShedLock client has or had the lock, if one was the latest to hold it.
    fn foreign_until(&self) -> Option<Micros> {
        (!self.holder.is_empty() && !self.holder.contains(MARK)).then_some(self.held_until)
    }

    fn is_held(&self) -> bool {
        self.held_until > self.now
    }
}

fn new_token() -> String {
    format!("{MARK}{}:{:016x}{:016x}", std::process::id(), random(), random())
}

pub(crate) async fn acquire(ledger: &dyn Ledger, request: &LockRequest) -> Result<Grant> {
    let mut pauses = BUSY_PAUSES.into_iter().map(Duration::from_millis);
    let refusal = if matches!(request.turn, Turn::Tick(_)) { Grant::Busy } else { Grant::Taken };
    for _ in 0..MAX_RACES {
        let seen = ledger.read(&request.name).await?;
        let mut ticks = Ticks::parse(&seen.ticks)?;
        match request.turn {
            Turn::Tick(tick) => {
                let tick = micros(tick);
                check_skew(tick - seen.now)?;
                if !ticks.claim(tick, seen.now) {
                    return Ok(Grant::Taken);
                }
                // ShedLock names no ticks, so one that fell in or before its hold counts as its.
                if seen.foreign_until().is_some_and(|until| seen.is_held() || tick <= until) {
                    ledger.note(&request.name, &seen, &ticks.to_string()).await?;
                    return Ok(Grant::Taken);
                }
                if let Some(pause) = pauses.next().filter(|_| seen.is_held()) {
                    tokio::time::sleep(pause).await;
                    continue;
                }
            }
            Turn::AfterPause(pause) if !seen.is_held() => {
                let finished = seen.finished_at.max(seen.foreign_until());
                let left = finished.map_or(0, |at| at.min(seen.now) + micros(pause) - seen.now);
                if left > 0 {
                    return Ok(Grant::NotBefore(duration(left)));
                }
            }
            Turn::AfterPause(_) | Turn::Unscheduled => {}
        }
        if seen.is_held() {
            return Ok(refusal);
        }
        if let Some(token) = ledger.take(request, &seen, &ticks.to_string()).await? {
            return Ok(Grant::Held(token));
        }
    }
    // Each race was lost to a replica that took the lock.
    Ok(refusal)
}

fn check_skew(ahead: Micros) -> Result<()> {
    if ahead <= micros(MAX_SKEW) {
        return Ok(());
    }
    let hours = duration(ahead).as_secs() / 3600;
    Err(StoreError::new(format_args!(
        "this host's clock is {hours} hours ahead of the store's, and the most skew allowed is a day"
    )))
}

pub(crate) async fn last_tick(ledger: &dyn Ledger, name: &str) -> Result<Duration> {
    let seen = ledger.read(name).await?;
    let ours = Ticks::parse(&seen.ticks)?.latest().unwrap_or(seen.first_seen);
    let foreign = seen.foreign_until().map_or(0, |until| until.min(seen.now));
    Ok(duration(ours.max(foreign)))
}
