//! The executors of one instance, by name.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_exec_core::suggest;

use super::config::ExecutorConfig;
use super::shared::Executor;
use crate::settings::Settings;

pub(crate) const BLOCKING: &str = "blocking";
pub(crate) const TOKIO: &str = "tokio";
pub(crate) const SCHEDULING: &str = "scheduling";

pub(crate) type Configs = BTreeMap<String, ExecutorConfig>;

#[derive(Clone)]
pub(crate) struct Executors(pub(crate) BTreeMap<String, Arc<Executor>>);

impl Executors {
    pub(crate) fn find(&self, name: &str) -> Result<Arc<Executor>, String> {
        self.0.get(name).cloned().ok_or_else(|| {
            let known: Vec<&str> = self.0.keys().map(String::as_str).collect();
            format!("there is no executor `{name}`{}", suggest::hint(name, &known))
        })
    }

    /// Returns the executor that a task's options name, or the built-in one for its kind of function.
    pub(crate) fn for_task(
        &self,
        named: Option<String>,
        blocking: bool,
        settings: &Settings,
    ) -> Result<Arc<Executor>, String> {
        let default = if blocking && !settings.uses_virtual_threads() { BLOCKING } else { TOKIO };
        self.find(named.as_deref().unwrap_or(default))
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Arc<Executor>> {
        self.0.values()
    }
}
