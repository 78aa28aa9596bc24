//! How the application learns what happened: errors, the error handler, the log and metrics.

mod causes;
mod context;
mod failure;
mod label;
pub(crate) mod log;
pub(crate) mod meters;
mod reporter;
mod setup_error;
mod store_failure;
mod task_error;
pub(crate) mod trace;

pub(crate) use self::causes::shortened;
pub use self::causes::with_causes;
pub use self::context::StoredContext;
pub(crate) use self::failure::Fault;
pub use self::failure::{DurableFailure, ErrorValue, NextTry, TaskFailure};
pub use self::label::sorted;
pub(crate) use self::label::{Label, Site};
pub use self::reporter::RecentFailure;
pub(crate) use self::reporter::{ErrorHandler, Report, Reporter};
pub use self::setup_error::{ControlError, EnableError};
pub(crate) use self::setup_error::{Faults, subject};
pub use self::store_failure::StoreFailure;
pub(crate) use self::task_error::Cause;
pub use self::task_error::TaskError;
