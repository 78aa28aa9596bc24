//! The span of a durable task's attempt, and with OpenTelemetry its place in the caller's trace.

#[cfg(not(feature = "opentelemetry"))]
mod off;
#[cfg(feature = "opentelemetry")]
mod on;

#[cfg(not(feature = "opentelemetry"))]
pub(crate) use self::off::{Caller, attempt_span, capture, mark_failed};
#[cfg(feature = "opentelemetry")]
pub(crate) use self::on::{Caller, attempt_span, capture, mark_failed};

/// Makes the span of an attempt, with any further fields.
macro_rules! durable_task_span {
    ($name:ident, $id:ident, $attempt:ident, $context:ident $(, $($more:tt)+)?) => {
        tracing::info_span!(
            target: $crate::report::log::TARGET, parent: None, "durable_task",
            name = %$name, id = $id, attempt = $attempt,
            context = $context.shown().map(tracing::field::display) $(, $($more)+)?
        )
    };
}
use durable_task_span;
