use std::collections::HashMap;

use opentelemetry::Context;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Status, TraceContextExt};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::durable_task_span;
use crate::report::StoredContext;

/// The global propagator does nothing until someone sets it, so this uses W3C's directly.
pub(crate) fn capture(context: &mut StoredContext) {
    let is_traced = |caller: &Context| caller.span().span_context().is_valid();
    // The second is for a program that makes its spans without `tracing`.
    let Some(caller) = [Span::current().context(), Context::current()].into_iter().find(is_traced)
    else {
        return;
    };
    let mut headers = HashMap::new();
    TraceContextPropagator::new().inject_context(&caller, &mut headers);
    context.forget_trace();
    context.0.extend(headers.into_iter().filter(|(_, value)| !value.is_empty()));
}

/// Makes the "process" span of the conventions for messaging. They ask for a link to the caller,
/// and allow it as the parent too, which keeps the whole story in one trace.
pub(crate) fn attempt_span(name: &str, id: i64, attempt: u32, context: &StoredContext) -> Span {
    let span = durable_task_span!(
        name, id, attempt, context, otel.name = %format_args!("process {name}"), otel.kind = "consumer"
    );
    if span.is_disabled() {
        return span;
    }
    let caller = extract(context);
    span.add_link(caller.span().span_context().clone());
    if span.set_parent(caller).is_ok() {
        span.set_attribute("messaging.system", "async_exec");
        span.set_attribute("messaging.operation.name", "process");
        span.set_attribute("messaging.operation.type", "process");
        span.set_attribute("messaging.destination.name", name.to_owned());
        span.set_attribute("messaging.message.id", id.to_string());
    }
    span
}

pub(crate) fn mark_failed(span: &Span, error_type: &'static str) {
    span.set_attribute("error.type", error_type);
    span.set_status(Status::error(error_type));
}

fn extract(context: &StoredContext) -> Context {
    let headers = HashMap::<_, _>::from_iter(context.0.clone());
    TraceContextPropagator::new().extract_with_context(&Context::new(), &headers)
}

/// Keeps the task's own spans and calls in the caller's trace where a filter drops the attempt's span.
#[derive(Default)]
pub(crate) struct Caller(Option<Context>);

impl Caller {
    pub(crate) fn of(context: &StoredContext) -> Self {
        Self(context.trace_id().map(|_| extract(context)))
    }

    pub(crate) fn around<R>(&self, poll: impl FnOnce() -> R) -> R {
        let _attached = self.0.clone().map(Context::attach);
        poll()
    }
}
