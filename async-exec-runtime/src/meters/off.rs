use std::sync::Arc;
use std::time::Duration;

use async_exec_core::SkipReason;
use chrono::{DateTime, Utc};

use crate::instance::Instance;
use crate::{Job, Outcome};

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
    pub(crate) fn new(_: &Job) -> Self {
        Self
    }

    pub(crate) fn started(&self, _: Duration) {}

    pub(crate) fn finished(&self, _: &Outcome, _: Duration, _: DateTime<Utc>) {}

    pub(crate) fn skipped(&self, _: SkipReason, _: u64) {}
}

pub(crate) fn publish_periodically(_: &Arc<Instance>) {}
