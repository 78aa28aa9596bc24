use std::time::Duration;

use async_exec_core::SkipReason;
use chrono::{DateTime, Utc};

#[derive(Clone, Copy)]
pub(crate) struct Stamp;

impl Stamp {
    pub(crate) fn now() -> Self {
        Self
    }
}

pub(crate) struct ExecutorMeters;

impl ExecutorMeters {
    pub(crate) fn new(_: &str) -> Self {
        Self
    }

    pub(crate) fn started(&self, submitted: Stamp) -> Stamp {
        submitted
    }

    pub(crate) fn finished(&self, _: Stamp) {}
}

pub(crate) struct JobMeters;

impl JobMeters {
    pub(crate) fn new(_: &str, _: &'static str) -> Self {
        Self
    }

    pub(crate) fn started(&self, _: Duration, _: DateTime<Utc>) {}

    pub(crate) fn finished(&self, _: (&str, &str), _: Duration, _: Duration) {}

    pub(crate) fn skipped(&self, _: SkipReason, _: u64) {}
}
