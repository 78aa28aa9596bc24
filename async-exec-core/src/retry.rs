use std::time::Duration;

use crate::ParseError;
use crate::duration::LONGEST;

/// How often a failed run is tried again, and how long it waits in between.
///
/// The wait before retry `n` is `delay × multiplier^(n-1)`, plus a random part of `jitter`, and
/// never more than `max_delay`. Where the jitter has no room below that, it spreads the waits
/// downwards from it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Retry {
    retries: u32,
    delay: Duration,
    multiplier: f64,
    jitter: Duration,
    max_delay: Duration,
}

impl Retry {
    /// Allows up to `retries` more attempts after the first, one second apart.
    pub const fn times(retries: u32) -> Self {
        let delay = Duration::from_secs(1);
        Self { retries, delay, multiplier: 1.0, jitter: Duration::ZERO, max_delay: LONGEST }
    }

    /// Sets the wait before the first retry.
    pub const fn delay(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Sets the factor by which each wait grows: at least 1, which is the default.
    pub const fn multiplier(self, multiplier: f64) -> Self {
        Self { multiplier, ..self }
    }

    /// Sets the most that is added at random to each wait.
    pub const fn jitter(self, jitter: Duration) -> Self {
        Self { jitter, ..self }
    }

    /// Sets the longest wait, jitter included.
    pub const fn max_delay(self, max_delay: Duration) -> Self {
        Self { max_delay, ..self }
    }

    #[doc(hidden)]
    pub const fn with_retries(self, retries: u32) -> Self {
        Self { retries, ..self }
    }

    #[doc(hidden)]
    pub fn check(&self) -> Result<(), ParseError> {
        crate::options::multiplier(&self.multiplier.to_string()).map(drop)
    }

    /// Returns the wait after attempt number `attempt` (from 1) has failed, or `None` if it was the
    /// last. `random` is in `0.0..1.0`.
    #[doc(hidden)]
    pub fn back_off(&self, attempt: u32, random: f64) -> Option<Duration> {
        if attempt > self.retries {
            return None;
        }
        let growth = self.multiplier.powf(f64::from(attempt.saturating_sub(1))).min(f64::MAX);
        let grown = Duration::try_from_secs_f64(self.delay.as_secs_f64() * growth);
        let longest = self.max_delay.min(LONGEST);
        let jitter = self.jitter.min(longest);
        Some(grown.unwrap_or(LONGEST).min(longest - jitter) + jitter.mul_f64(random))
    }
}
