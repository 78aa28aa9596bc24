//! Stored times and tokens.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use chrono::{DateTime, Utc};

/// A span, or a time since the Unix epoch, in microseconds.
pub(crate) type Micros = i64;

/// Longer spans are cut to this, so that adding one to a clock cannot overflow.
pub(crate) const LONGEST: Duration = Duration::from_secs(1000 * 365 * 24 * 3600);

/// A loop that is told of every change idles this long. Tokio's timers reach about two years ahead.
pub(crate) const LONGEST_IDLE: Duration = Duration::from_secs(365 * 24 * 3600);

pub(crate) fn micros(span: Duration) -> Micros {
    span.min(LONGEST).as_micros() as Micros
}

/// Returns zero for a negative span.
pub(crate) fn duration(span: Micros) -> Duration {
    Duration::from_micros(span.max(0).unsigned_abs()).min(LONGEST)
}

pub(crate) fn date(time: Micros) -> DateTime<Utc> {
    DateTime::from_timestamp_micros(time).unwrap_or_default()
}

/// The generator is keyed by the operating system, so replicas differ even if the application seeds its generators.
pub(crate) fn random() -> u64 {
    RandomState::new().hash_one(std::process::id())
}

/// Returns a random id for a claim's token or a schedule's revision.
pub(crate) fn random_id() -> i64 {
    (random() >> 1) as i64
}
