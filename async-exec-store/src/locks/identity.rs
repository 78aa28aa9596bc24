//! Who this replica says that it is.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::model::About;
use crate::model::units::Micros;

pub(crate) struct Identity {
    pub(crate) name: String,
    tasks_and_jobs: OnceLock<[Vec<String>; 2]>,
    started_at: OnceLock<Micros>,
    /// The store has the description, which is too long to go with every heartbeat.
    is_described: AtomicBool,
}

impl Identity {
    pub(crate) fn new(name: Option<String>) -> Self {
        let default = || format!("{}:{}", gethostname::gethostname().display(), std::process::id());
        let (tasks_and_jobs, started_at, is_described) = Default::default();
        Self { name: name.unwrap_or_else(default), tasks_and_jobs, started_at, is_described }
    }

    pub(crate) fn serves(&self, tasks: Vec<String>, jobs: Vec<String>) {
        self.tasks_and_jobs.get_or_init(|| [tasks, jobs]);
    }

    /// What the next heartbeat is to say, if anything.
    pub(super) fn about(&self, now: Micros) -> Option<String> {
        let started_at = *self.started_at.get_or_init(|| now);
        (!self.is_described.load(Relaxed)).then(|| {
            let [tasks, jobs] = self.tasks_and_jobs.get().cloned().unwrap_or_default();
            let about = About { name: self.name.clone(), started_at, tasks, jobs };
            serde_json::to_string(&about).expect("it is all text and numbers")
        })
    }

    pub(super) fn set_described(&self, is_described: bool) {
        self.is_described.store(is_described, Relaxed);
    }
}
