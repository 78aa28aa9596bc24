use tracing::Span;

use super::durable_task_span;
use crate::report::StoredContext;

pub(crate) fn capture(_: &mut StoredContext) {}

pub(crate) fn attempt_span(name: &str, id: i64, attempt: u32, context: &StoredContext) -> Span {
    durable_task_span!(name, id, attempt, context)
}

pub(crate) fn mark_failed(_: &Span, _error_type: &'static str) {}

#[derive(Default)]
pub(crate) struct Caller(());

impl Caller {
    pub(crate) fn of(_: &StoredContext) -> Self {
        Self(())
    }

    pub(crate) fn around<R>(&self, poll: impl FnOnce() -> R) -> R {
        poll()
    }
}
