//! What the attributes register. The linker gathers these constant records from every crate.

use std::borrow::Cow;
use std::panic::Location;
use std::sync::LazyLock;

use crate::executor::config::ExecutorConfig;
use crate::scheduler::job::Body;
use crate::settings::Literals;
use crate::state::{Need, StateMap};
use crate::task::call::TaskDef;
use crate::task::label::Site;

pub struct TaskEntry(pub &'static TaskDef);

pub struct JobEntry(pub &'static JobDef);

pub struct ExecutorDef {
    pub(crate) site: Site,
    pub(crate) config: fn() -> ExecutorConfig,
}

impl ExecutorDef {
    #[track_caller]
    pub const fn new(name: &'static str, config: fn() -> ExecutorConfig) -> Self {
        Self { site: Site { name: Cow::Borrowed(name), location: Location::caller() }, config }
    }
}

pub struct JobDef {
    pub name: &'static str,
    pub module: &'static str,
    pub location: &'static Location<'static>,
    pub blocking: bool,
    pub options: Literals,
    pub triggers: &'static [Literals],
    pub needs: &'static [Need],
    pub body: fn(std::sync::Arc<StateMap>, crate::JobContext) -> Body,
}

inventory::collect!(TaskEntry);
inventory::collect!(ExecutorDef);
inventory::collect!(JobEntry);

/// The linker's order is arbitrary; messages and ties follow the source instead.
pub fn sorted<T: inventory::Collect>(location: fn(&T) -> &Location<'static>) -> Vec<&'static T> {
    let mut all: Vec<&T> = inventory::iter::<T>().collect();
    all.sort_by_key(|item| location(item));
    all
}

/// Every task, each knowing its index in this list.
pub(crate) static TASKS: LazyLock<Vec<&'static TaskDef>> = LazyLock::new(|| {
    let entries = sorted::<TaskEntry>(|entry| entry.0.site.location);
    for (index, entry) in entries.iter().enumerate() {
        entry.0.index.get_or_init(|| index);
    }
    entries.iter().map(|entry| entry.0).collect()
});
