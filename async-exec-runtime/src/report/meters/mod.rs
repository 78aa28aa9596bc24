//! Metrics, or stand-ins of no size when the feature is off.

#[cfg(feature = "metrics")]
pub(crate) mod descriptions;
#[cfg(feature = "metrics")]
mod micrometer;
#[cfg(not(feature = "metrics"))]
mod off;
#[cfg(feature = "metrics")]
mod on;

#[cfg(not(feature = "metrics"))]
pub(crate) use self::off::*;
#[cfg(feature = "metrics")]
pub(crate) use self::on::*;

/// How an attempt of a durable task ended.
#[derive(Clone, Copy)]
pub(crate) enum DurableOutcome {
    Success,
    Retry,
    Dead,
    Interrupted,
    Suspended,
}
