use async_exec_runtime::__private::inventory;

use super::DurableCall;
use crate::worker::{DurableEntry, all_definitions};

/// A [`durable_task`](crate::durable_task) that this program has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TaskDefinition {
    /// The task's stored name.
    pub name: &'static str,
    /// The task has `report_args`, which allows its arguments to be shown.
    pub reports_args: bool,
}

impl TaskDefinition {
    /// Returns the definition with this stored name.
    pub fn find(name: &str) -> Option<Self> {
        let mut all = inventory::iter::<DurableEntry>().map(|DurableEntry(task)| &task.signature);
        all.find(|task| task.name == name)
            .map(|task| Self { name: task.name, reports_args: task.reports_args })
    }
}

/// Returns the stored name of a [`durable_task`](crate::durable_task), so that the compiler checks it.
///
/// ```
/// use async_exec_store::{durable_task, task_name};
///
/// #[durable_task(name = "send-invoice")]
/// async fn send_invoice(order: u64, email: &str) {}
///
/// assert_eq!(task_name(send_invoice), "send-invoice");
/// ```
///
/// # Panics
///
/// The argument is some other function that returns a call.
#[track_caller]
pub fn task_name<F: TaskFunction<Arguments>, Arguments>(_function: F) -> &'static str {
    let path = std::any::type_name::<F>();
    let is_it = |inner: &str| inner.rsplit_once("::").is_some_and(|(function, _)| function == path);
    match all_definitions().find(|task| is_it((task.shape)().inner_path)) {
        Some(task) => task.signature.name,
        None => panic!("`{path}` is not the function of a `#[durable_task]`"),
    }
}

#[doc(hidden)]
#[diagnostic::on_unimplemented(message = "`{Self}` is not a `#[durable_task]`")]
pub trait TaskFunction<Arguments> {}

macro_rules! task_functions {
    ($($first:ident $($rest:ident)*)?) => {
        impl<Function, T $(, $first $(, $rest)*)?> TaskFunction<($($first, $($rest,)*)?)> for Function
        where
            Function: Fn($($first $(, $rest)*)?) -> DurableCall<T>,
        {
        }
        $(task_functions!($($rest)*);)?
    };
}

task_functions!(A B C D E F G H I J K L M N O P);
