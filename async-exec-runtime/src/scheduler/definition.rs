//! The parts of a started job that never change.

use std::sync::Arc;

use super::cluster::Member;
use super::job::Job;
use crate::executor::{Env, Executor};
use crate::report::meters::JobMeters;
use crate::report::{Cause, Label, Site};

pub(crate) struct Definition {
    /// The job's schedules and body have been taken out, since they can change.
    pub(crate) spec: Arc<Job>,
    pub(super) site: Arc<Site>,
    pub(super) executor: Arc<Executor>,
    pub(super) env: Arc<Env>,
    /// A job has this if there is a store.
    pub(super) member: Option<Arc<Member>>,
    pub(super) meters: JobMeters,
}

impl Definition {
    pub(super) fn label(&self) -> Label {
        Label::Shared(Arc::clone(&self.site))
    }

    pub(super) fn report(&self, cause: Cause) {
        self.env.reporter.report(self.executor.failure(self.label(), cause));
    }
}
