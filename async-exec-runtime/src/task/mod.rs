//! Calls of `#[async_task]` functions: finding their executor, their context and their handle.

mod after_commit;
mod call;
mod caller_context;
mod decorator;
mod executor;
mod handle;
pub(crate) mod locate;
mod stored_local;

pub use self::after_commit::AfterCommit;
pub(crate) use self::call::{Routes, TASKS};
pub use self::call::{TaskDef, TaskEntry};
pub(crate) use self::decorator::{Decorator, Decorators};
pub use self::decorator::{Step, TaskDecorator, TaskLocal, ThreadLocal};
pub use self::executor::TaskExecutor;
pub use self::handle::TaskHandle;
pub use self::stored_local::{Locals, StoredLocal};
