use std::time::Duration;

use async_exec_core::SkipReason;

use super::DurableOutcome;
use crate::time::Now;

#[derive(Clone, Default)]
pub(crate) struct Naming {}

impl Naming {
    pub(crate) fn micrometer() -> Self {
        Self {}
    }
}

pub(crate) struct DurableMeters;

impl DurableMeters {
    pub(crate) fn new(_: &'static str) -> Self {
        Self
    }

    pub(crate) fn started(&self, _: Duration, offered: Stamp) -> Stamp {
        offered
    }

    pub(crate) fn finished(&self, _: DurableOutcome, _: Stamp) {}

    pub(crate) fn step_ended(&self, _: &str, _: &'static str, _: Duration) {}
}

#[derive(Clone, Copy)]
pub(crate) struct Stamp;

impl Stamp {
    pub(crate) fn now() -> Self {
        Self
    }
}

pub(crate) struct ExecutorMeters;

impl ExecutorMeters {
    pub(crate) fn new(_: &str, _: Naming) -> Self {
        Self
    }

    pub(crate) fn started(&self, submitted: Stamp) -> Stamp {
        submitted
    }

    pub(crate) fn finished(&self, _: Stamp) {}
}

pub(crate) struct JobMeters;

impl JobMeters {
    pub(crate) fn new(_: &str, _: &'static str, _: Naming) -> Self {
        Self
    }

    pub(crate) fn started(&self, _: Duration, _: Duration) {}

    pub(crate) fn finished(&self, _: (&str, &str), _: Now, _: Now) {}

    pub(crate) fn skipped(&self, _: SkipReason, _: u64) {}
}
