//! From the endings of tasks to rows in the store.

use std::mem::take;
use std::time::Duration;

use async_exec_runtime::spi::Ending;
use tokio::time::Instant;

use super::Worker;
use crate::model::{BATCH, Ended, ErrorKind, Recorded, Result, Sequel};

/// Before an ending is tried again whose row was locked.
const BLOCKED_PAUSE: Duration = Duration::from_millis(250);

/// Of the values and payloads in one request.
const MOST_BYTES: usize = 2 << 20;

/// How many of the last ones go in one request.
fn batch_size(endings: &[Ended]) -> usize {
    let mut bytes = 0;
    let fitting = endings.iter().rev().take(BATCH).take_while(|ended| {
        bytes += match &ended.sequel {
            Sequel::Value(value) => value.len(),
            Sequel::OnDead(task) => task.payload.len(),
            _ => 0,
        };
        bytes <= MOST_BYTES
    });
    fitting.count().max(1)
}

/// An ending is forgotten only once the store has it.
#[derive(Default)]
pub(super) struct Unrecorded {
    next: Vec<Ended>,
    blocked: Vec<Ended>,
    /// When to try the blocked ones again, if there are any.
    pub(super) retry_at: Option<Instant>,
}

impl Worker {
    pub(super) async fn record(&self, unrecorded: &mut Unrecorded) -> Result<()> {
        let Unrecorded { next, blocked, retry_at } = unrecorded;
        let (mut ended, starts, released) = {
            let state = &mut *self.claims.state();
            (take(&mut state.ended), take(&mut state.starts), take(&mut state.released))
        };
        for ended in &mut ended {
            // PostgreSQL cannot store it.
            if let Ending::Failed { message, .. } = &mut ended.ending {
                *message = message.replace('\0', "\\0");
            }
        }
        next.append(&mut ended);
        if retry_at.take_if(|at| *at <= Instant::now()).is_some() {
            next.append(blocked);
        }
        // One that is not settled counts for too long, which keeps the limit.
        for starts in starts.chunks(BATCH) {
            self.driver.settle_starts(starts).await?;
        }
        while !next.is_empty() {
            let first = next.len() - batch_size(next);
            let Recorded { blocked: left, has_follow_ups } =
                self.store_endings(&next[first..]).await?;
            let (left, stored): (Vec<_>, Vec<_>) =
                next.drain(first..).partition(|ended| left.contains(&ended.claim));
            self.claims.recorded(&Vec::from_iter(stored.iter().map(|ended| ended.claim)));
            if has_follow_ups
                || stored.iter().any(|ended| !matches!(ended.ending, Ending::Succeeded))
            {
                self.claims.hint(None);
            }
            if !left.is_empty() {
                retry_at.get_or_insert(Instant::now() + BLOCKED_PAUSE);
                blocked.extend(left);
            }
        }
        released.into_iter().for_each(|task| self.claims.hint(Some(task)));
        Ok(())
    }

    async fn store_endings(&self, endings: &[Ended]) -> Result<Recorded> {
        let error = match self.driver.record(endings).await {
            Err(error) => error,
            left => return left,
        };
        match error.kind() {
            // While it waited it had their rows locked, so the heartbeat will have skipped them.
            ErrorKind::LockTimeout => {
                let claims = Vec::from_iter(endings.iter().map(|ended| ended.claim));
                self.driver.renew(&claims, &[], self.tuning.lease).await?;
                Ok(Recorded { blocked: claims, has_follow_ups: false })
            }
            // The database's encoding may lack a character, and would refuse it for ever.
            ErrorKind::Refused => {
                let mut escaped = endings.to_vec();
                for ended in &mut escaped {
                    if let Ending::Failed { message, .. } = &mut ended.ending
                        && !message.is_ascii()
                    {
                        *message = message.escape_default().to_string();
                    }
                    if let Sequel::Value(value) = &mut ended.sequel {
                        *value = crate::model::json::as_ascii(value);
                    }
                }
                self.driver.record(&escaped).await
            }
            _ => Err(error),
        }
    }
}
