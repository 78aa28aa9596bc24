use async_exec_runtime::__private::inventory;

use crate::worker::DurableEntry;

/// A [`durable_task`](crate::durable_task) that this program has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TaskDefinition {
    /// Its stored name.
    pub name: &'static str,
    /// Whether it has `report_args`, which allows its arguments to be shown.
    pub reports_args: bool,
}

impl TaskDefinition {
    /// The one with this stored name.
    pub fn find(name: &str) -> Option<Self> {
        let mut all = inventory::iter::<DurableEntry>().map(|DurableEntry(task)| &task.signature);
        all.find(|task| task.name == name)
            .map(|task| Self { name: task.name, reports_args: task.reports_args })
    }
}
