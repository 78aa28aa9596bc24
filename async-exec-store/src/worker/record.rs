//! From the endings of tasks to rows in the store.

use std::time::Duration;

use async_exec_runtime::spi::Ending;
use tokio::time::Instant;

use super::Worker;
use crate::model::{BATCH, Claim, Ended, ErrorKind, Result};

/// Before an ending is tried again whose row was locked.
const BLOCKED_PAUSE: Duration = Duration::from_millis(250);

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
        let mut ended = std::mem::take(&mut self.claims.state().ended);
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
        while !next.is_empty() {
            let first = next.len().saturating_sub(BATCH);
            let left = self.store_endings(&next[first..]).await?;
            let (left, stored): (Vec<_>, Vec<_>) =
                next.drain(first..).partition(|ended| left.contains(&ended.claim));
            self.claims.recorded(&Vec::from_iter(stored.iter().map(|ended| ended.claim)));
            if stored.iter().any(|ended| !matches!(ended.ending, Ending::Succeeded)) {
                self.claims.hint(None);
            }
            if !left.is_empty() {
                retry_at.get_or_insert(Instant::now() + BLOCKED_PAUSE);
                blocked.extend(left);
            }
        }
        Ok(())
    }

    async fn store_endings(&self, endings: &[Ended]) -> Result<Vec<Claim>> {
        let error = match self.driver.record(endings).await {
            Err(error) => error,
            left => return left,
        };
        match error.kind() {
            // While it waited it had their rows locked, so the heartbeat will have skipped them.
            ErrorKind::LockTimeout => {
                let claims = Vec::from_iter(endings.iter().map(|ended| ended.claim));
                self.driver.renew(&claims, &[], self.tuning.lease).await.map(|_| claims.clone())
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
                }
                self.driver.record(&escaped).await
            }
            _ => Err(error),
        }
    }
}
