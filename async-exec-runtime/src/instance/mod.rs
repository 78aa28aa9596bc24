//! One enabled set of executors and jobs, from start-up to shutdown.

pub(crate) mod builder;
pub(crate) mod handle;
pub(crate) mod locate;
pub(crate) mod owner;
pub(crate) mod shutdown;
pub(crate) mod startup;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_exec_core::suggest;

use crate::backend::Backend;
use crate::env::Env;
use crate::executor::Executor;
use crate::scheduler::Scheduler;
use crate::task::call::Route;

pub(crate) struct Instance {
    pub(crate) env: Arc<Env>,
    pub(crate) executors: Executors,
    /// By the index of each `TaskDef`.
    pub(crate) routes: Vec<Route>,
    pub(crate) scheduler: Arc<Scheduler>,
    pub(crate) backend: Option<Arc<dyn Backend>>,
    pub(crate) task_drain: Duration,
    pub(crate) job_drain: Duration,
}

#[derive(Clone)]
pub(crate) struct Executors(pub(crate) BTreeMap<String, Arc<Executor>>);

impl Executors {
    pub(crate) fn find(&self, name: &str) -> Result<Arc<Executor>, String> {
        self.0.get(name).cloned().ok_or_else(|| {
            let known: Vec<&str> = self.0.keys().map(String::as_str).collect();
            format!("there is no executor `{name}`{}", suggest::hint(name, &known))
        })
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Arc<Executor>> {
        self.0.values()
    }
}
