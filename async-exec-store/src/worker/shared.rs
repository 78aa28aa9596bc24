//! What each of the worker's loops works from.

use std::sync::Arc;
use std::time::Duration;

use async_exec_runtime::spi::Host;
use tokio::time::Instant;

use super::activity::Tallies;
use super::claims::Claims;
use super::definition::{Retentions, Task};
use crate::backend::{Backend, Writes};
use crate::steps::Journal;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Tuning {
    pub(crate) lease: Duration,
    pub(crate) poll_interval: Duration,
    pub(crate) concurrency: usize,
    pub(crate) retention: Duration,
    pub(crate) dead_retention: Duration,
}

pub(crate) struct Worker {
    pub(super) backend: Arc<dyn Backend>,
    pub(super) tuning: Tuning,
    pub(super) replica: String,
    pub(super) tasks: Vec<Task>,
    pub(super) retentions: Retentions,
    pub(super) host: Host,
    pub(super) claims: Arc<Claims>,
    pub(super) tallies: Tallies,
    pub(super) writes: Writes,
    pub(super) journal: Arc<Journal>,
}

impl Worker {
    /// Returns how often to poll for what nothing has announced. A store that tells of every change needs no polling.
    pub(super) fn poll_interval(&self) -> Option<Duration> {
        self.backend.watches().is_none().then(|| self.tuning.poll_interval.min(self.tuning.lease))
    }

    /// Returns the longest wait for rows that others keep locked.
    pub(super) fn longest_rest(&self) -> Duration {
        self.tuning.poll_interval.min(BackOff::LONGEST)
    }
}

/// A wait that doubles while something keeps failing.
pub(super) struct BackOff(Duration);

impl Default for BackOff {
    fn default() -> Self {
        Self(Self::SHORTEST)
    }
}

impl BackOff {
    pub(super) const SHORTEST: Duration = Duration::from_millis(20);
    pub(super) const LONGEST: Duration = Duration::from_secs(1);

    pub(super) fn next(&mut self, longest: Duration) -> Duration {
        let doubled = (self.0 * 2).min(longest).max(Self::SHORTEST);
        std::mem::replace(&mut self.0, doubled)
    }
}

/// Warns of a lasting fault once a minute.
#[derive(Default)]
pub(crate) struct Warner(Option<Instant>);

impl Warner {
    pub(super) const EVERY: Duration = Duration::from_secs(60);

    pub(crate) fn warn(&mut self, host: &Host, message: impl std::fmt::Display) {
        self.warn_each(Self::EVERY, host, message);
    }

    pub(crate) fn warn_each(
        &mut self,
        period: Duration,
        host: &Host,
        message: impl std::fmt::Display,
    ) {
        if self.0.is_none_or(|at| at.elapsed() >= period) {
            host.warn(message);
            self.0 = Some(Instant::now());
        }
    }
}
